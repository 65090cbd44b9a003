"""Tokens that are signed elsewhere: with a private key, or by an OpenID Connect provider."""

import base64
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pulsar
import pytest
from cryptography.hazmat.primitives.serialization import Encoding
from harness import BINARY, receive, texts
from roles import SECRET, Role, key_file, token
from signers import Provider, Signer
from traffic import NAMESPACE, subscribe

PROVIDERS = "org.apache.pulsar.broker.authentication"


def status(broker, token):
    return Role(broker, "", token).status("GET", "/admin/v2/tenants")


@pytest.fixture
def provider():
    with closing(Provider()) as provider:
        yield provider


@pytest.fixture
def with_provider(start_broker, provider):
    return lambda *flags: start_broker("--oidc-issuer", provider.url, "--token-audience", "broker", *flags)


@pytest.mark.parametrize("algorithm", ["RS256", "RS512", "PS384", "ES256", "ES384", "ES512", "EdDSA"])
def test_a_public_key_takes_only_what_its_private_key_has_signed(start_broker, tmp_path, algorithm):
    signer, file = Signer(algorithm), tmp_path / "public.key"
    file.write_bytes(signer.public())
    broker = start_broker("--token-public-key", file)
    Role(broker, "", signer.token()).client().create_producer("t").send(b"x")
    head, _, signature = signer.token(sub="guest").split(".")
    forged = [Signer(algorithm).token(), f"{head}.{signer.token().split('.')[1]}.{signature}", signer.token(exp=1)]
    # Anyone has the public key, so it must not work as a secret.
    forged += [token("admin", signer.public(form)) for form in (Encoding.DER, Encoding.PEM)]
    forged += [token("admin", algorithm="none"), token("admin", algorithm=algorithm)]
    assert [status(broker, each) for each in [signer.token(), *forged]] == [200] + [401] * len(forged)


@pytest.mark.parametrize("form", ["pem", "windows pem", "base64 file", "file url", "data url", "base64"])
def test_a_public_key_comes_in_each_of_pulsars_forms(start_broker, tmp_path, form):
    signer, file = Signer("RS256"), tmp_path / "public.key"
    pem, text = signer.public(Encoding.PEM), base64.b64encode(signer.public())
    contents = {"pem": pem, "windows pem": b"\xef\xbb\xbf" + pem.replace(b"\n", b"\r\n"), "base64 file": text + b"\n"}
    file.write_bytes(contents.get(form, signer.public()))
    values = {"file url": file.as_uri(), "data url": f"data:;base64,{text.decode()}", "base64": text.decode()}
    lines = ["authenticationEnabled=true", f"authenticationProviders={PROVIDERS}.AuthenticationProviderToken"]
    (tmp_path / "broker.conf").write_text("\n".join([*lines, f"tokenPublicKey={values.get(form, file)}"]))
    assert status(start_broker("--config", tmp_path / "broker.conf"), signer.token()) == 200


def test_what_is_no_usable_public_key_stops_the_start(pem, tmp_path):
    (tmp_path / "short.key").write_bytes(Signer("RS256", bits=1024).public())
    for file, cause in [
        (pem / "app.key", "no public key"),
        (tmp_path / "short.key", "1024"),
        (tmp_path / "no.key", "read"),
    ]:
        command = [BINARY, "serve", "--data-dir", tmp_path / "data", "--token-public-key", file]
        result = subprocess.run(
            [*command, "--port", "0", "--http-port", "0"], capture_output=True, text=True, timeout=20
        )
        assert result.returncode == 1 and cause in result.stderr and file.name in result.stderr


def test_a_providers_token_needs_its_issuer_audience_and_expiry(with_provider, provider):
    broker = with_provider("--token-role-claim", "groups")
    client = Role(broker, "", provider.token(groups=["admin"], aud=["other", "broker"])).client()
    consumer = subscribe(client, "t")
    client.create_producer("t").send(b"hello")
    assert texts(receive(consumer, 1)) == ["hello"]
    with closing(Provider()) as stranger:
        wrong = [{"aud": "other"}, {"aud": None}, {"exp": None}, {"exp": 1}, {"groups": None}, {"algorithm": "RS512"}]
        tokens = [provider.token(**{"groups": "admin", **claims}) for claims in wrong]
        tokens += [stranger.token(groups="admin"), provider.token(groups="admin", iss=stranger.url)]
        assert {status(broker, each) for each in tokens} == {401}
        assert stranger.requests == []


def test_keys_rotate_without_a_restart(with_provider, provider):
    broker, new = with_provider(), Signer("ES256", "new")
    assert status(broker, provider.token()) == 200
    provider.key_set["keys"] = [new.web_key()]
    assert [status(broker, provider.token(new)), status(broker, provider.token())] == [200, 401]


def test_an_empty_key_set_withdraws_every_key(with_provider, provider):
    broker = with_provider()
    assert status(broker, provider.token()) == 200
    provider.key_set["keys"] = []
    assert [status(broker, provider.token(Signer(key_id="new"))), status(broker, provider.token())] == [503, 503]


def test_a_variable_outranks_the_files_audience(start_broker, provider, tmp_path, monkeypatch):
    lines = ["authenticationEnabled=true", "authorizationEnabled=true", "superUserRoles=admin"]
    lines += ["authenticationProviders=org.apache.pulsar.broker.authentication.oidc.AuthenticationProviderOpenID"]
    lines += [f"openIDAllowedTokenIssuers={provider.url}", "openIDAllowedAudiences=staging"]
    (tmp_path / "broker.conf").write_text("\n".join(lines))
    monkeypatch.setenv("EBBLINE_TOKEN_AUDIENCE", "broker")
    broker = start_broker("--config", tmp_path / "broker.conf")
    assert [status(broker, provider.token()), status(broker, provider.token(aud="staging"))] == [200, 401]


def test_a_published_secret_signs_nothing(with_provider, provider):
    provider.key_set["keys"].append({"kty": "oct", "k": base64.urlsafe_b64encode(SECRET).decode()})
    assert status(with_provider(), token("admin", iss=provider.url, aud="broker", exp=time.time() + 60)) == 401


def test_unknown_keys_do_not_flood_the_provider(with_provider, provider):
    broker, began = with_provider(), time.monotonic()
    tokens = [provider.token(Signer(key_id=str(number))) for number in range(60)]
    with ThreadPoolExecutor(30) as pool:
        assert set(pool.map(lambda each: status(broker, each), tokens)) == {401}
    assert provider.requests.count("/keys") <= time.monotonic() - began + 2


def test_a_provider_that_is_away_stops_only_tokens_with_unknown_keys(with_provider, provider):
    provider.is_up = False
    broker = with_provider()
    assert status(broker, provider.token()) == 503 and "cannot get the keys" in broker.log
    provider.is_up = True
    assert status(broker, provider.token()) == 200
    provider.is_up = False
    assert [status(broker, provider.token(Signer(key_id="new"))), status(broker, provider.token())] == [503, 200]


def test_a_provider_that_gives_another_name_is_not_believed(with_provider, provider):
    provider.discovery["issuer"] += "-other"
    broker = with_provider()
    assert status(broker, provider.token()) == 503 and "calls itself" in broker.log


def test_a_provider_with_tls_in_a_broker_conf(start_broker, pem, tmp_path):
    with closing(Provider(pem)) as provider:
        lines = ["authenticationEnabled=true", f"authenticationProviders={PROVIDERS}.oidc.AuthenticationProviderOpenID"]
        lines += [
            f"openIDAllowedTokenIssuers={provider.url}",
            "openIDAllowedAudiences=a,broker",
            "openIDRoleClaim=name",
        ]
        for ca, expected in [("ca", 200), ("other-ca", 503)]:
            (tmp_path / "broker.conf").write_text(
                "\n".join([*lines, f"openIDTokenIssuerTrustCertsFilePath={pem}/{ca}.crt"])
            )
            assert status(start_broker("--config", tmp_path / "broker.conf"), provider.token(name="admin")) == expected


def test_an_issuer_elsewhere_needs_tls():
    result = subprocess.run([BINARY, "serve", "--check", "--oidc-issuer", "http://id.invalid"], capture_output=True)
    assert result.returncode == 1 and b"https://" in result.stderr


def test_the_anonymous_role_has_its_grants_and_is_not_for_a_bad_token(start_broker, tmp_path):
    broker = start_broker("--token-secret-key", key_file(tmp_path), "--anonymous-role", "guest")
    Role(broker, "admin").call("POST", f"{NAMESPACE}/permissions/guest", ["produce"])
    broker.client().create_producer("t").send(b"x")
    with pytest.raises(pulsar.AuthorizationError):
        subscribe(broker.client(), "t")
    assert [broker.request("GET", "/metrics")[0], status(broker, token("admin", b"x" * 32))] == [403, 401]


def test_a_metrics_role_may_scrape_and_nothing_else(start_broker, tmp_path):
    broker = start_broker("--token-secret-key", key_file(tmp_path), "--metrics-roles", "prometheus")
    paths = ["/metrics", "/metrics/", "/ebbline/v1/topics", "/ebbline/v1/backup", NAMESPACE]
    assert [Role(broker, "prometheus").status("GET", path) for path in paths] == [200, 200, 403, 403, 403]
    assert [Role(broker, "app").status("GET", "/metrics"), broker.request("GET", "/metrics")[0]] == [403, 401]
