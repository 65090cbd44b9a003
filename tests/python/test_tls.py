"""TLS on both ports, and client certificates."""

import contextlib
import re
import socket
import subprocess

import pulsar
import pytest
import raw_client as wire
from harness import eventually, receive, texts
from raw_client import RawClient
from roles import Role, key_file
from secure import Secure
from traffic import MIB, NAMESPACE, TOPICS, subscribe

LOOKUP = "/lookup/v2/topic/persistent/public/default/t"


@pytest.fixture
def secure(start_broker, pem):
    return Secure(start_broker, pem)


@pytest.fixture
def mutual(start_broker, pem):
    return Secure(start_broker, pem, "--tls-client-ca", pem / "ca.crt")


@pytest.mark.parametrize("flags", [[], ["--advertised-address", "127.0.0.1"]], ids=["as reached", "advertised"])
@pytest.mark.parametrize("lookup", ["url", "admin_url"])
def test_a_client_sends_and_receives_whichever_port_it_looks_up_on(start_broker, pem, flags, lookup):
    secure = Secure(start_broker, pem, *flags)
    client = secure.client(url=getattr(secure, lookup))
    consumer, producer = subscribe(client, "t"), client.create_producer("t")
    for payload in [b"small", bytes(range(256)) * (4 * MIB // 256), b"small again"]:
        producer.send(payload)
        assert consumer.receive(15_000).data() == payload


def test_lookups_name_the_tls_ports(secure):
    status, found = secure.request(None, "GET", LOOKUP)
    assert (status, found["brokerUrlTls"], found["httpUrlTls"]) == (200, secure.url, secure.admin_url)
    client = RawClient(secure.broker)
    client.write(wire.LOOKUP, {1: "t", 2: 1})
    found = client.expect(wire.LOOKUP_RESPONSE)
    assert (found[1].decode(), found[2].decode()) == (secure.broker.url, secure.url)


def test_the_command_line_checks_the_broker_against_its_ca(secure, tmp_path):
    secure.cli("admin", "subscriptions", "create", "t", "s")
    secure.cli("produce", "t", "-m", "hello")
    assert "hello" in secure.cli("consume", "t", "-s", "s").stdout
    assert "entries" in secure.cli("backup", tmp_path / "backup").stdout
    for command in [["produce", "t", "-m", "x"], ["why"]]:
        for ca, why in [("other-ca.crt", "certificate"), ("missing.crt", "missing.crt"), (None, "certificate|tls-ca")]:
            result = secure.cli(*command, ca=ca, check=False)
            [line] = result.stderr.splitlines()
            assert result.returncode == 1 and re.search(why, line)


@pytest.mark.parametrize("is_ca", ["FALSE", "TRUE"])
def test_a_self_signed_certificate_works_unless_it_is_a_cas(start_broker, tmp_path, is_ca):
    command = "openssl req -x509 -nodes -newkey rsa:2048 -subj /CN=localhost -keyout broker.key -out broker.crt"
    command += f" -addext basicConstraints=CA:{is_ca} -addext subjectAltName=DNS:localhost,IP:127.0.0.1"
    subprocess.run(command.split(), cwd=tmp_path, check=True, capture_output=True)
    secure = Secure(start_broker, tmp_path)
    for arguments in [["produce", "t", "-m", "x"], ["why"]]:
        result = secure.cli(*arguments, ca="broker.crt", check=False)
        assert (result.returncode, "CA:FALSE" in result.stderr) == ((1, True) if is_ca == "TRUE" else (0, False))


def test_a_plain_or_silent_client_on_a_tls_port_holds_up_nobody(secure):
    with contextlib.ExitStack() as sockets:
        for port in [secure.port, secure.https_port]:
            sockets.enter_context(socket.create_connection(("127.0.0.1", port)))
        plain = secure.broker.cli("produce", "t", "-m", "x", "--url", f"pulsar://127.0.0.1:{secure.port}", check=False)
        assert plain.returncode == 1
        eventually(lambda: "the TLS handshake failed" in secure.broker.log)
        secure.cli("produce", "t", "-m", "x")
        assert secure.request(None, "GET", TOPICS) == (200, ["persistent://public/default/t"])


def test_the_common_name_of_a_client_certificate_is_its_role(mutual):
    status, refusal = mutual.request("app", "GET", TOPICS)
    assert status == 403 and '"app"' in refusal["reason"]
    assert mutual.request("admin", "POST", f"{NAMESPACE}/permissions/app", ["produce"])[0] == 204
    consumer, app = subscribe(mutual.client("admin"), "t"), mutual.client("app")
    app.create_producer("t").send(b"hello")
    assert texts(receive(consumer, 1)) == ["hello"]
    with pytest.raises(pulsar.AuthorizationError):
        subscribe(app, "t")


def test_without_a_trusted_certificate_that_names_a_role_nobody_gets_in(mutual):
    assert [mutual.request(name, "GET", TOPICS)[0] for name in [None, "nameless"]] == [401, 401]
    with pytest.raises(OSError):
        mutual.request("stranger", "GET", TOPICS)
    assert Role(mutual.broker, "admin").status("GET", TOPICS) == 401
    assert "give a client certificate" in mutual.cli("produce", "t", "-m", "x", check=False).stderr


def test_where_both_are_taken_a_token_counts_before_a_certificate(start_broker, pem, tmp_path):
    both = Secure(start_broker, pem, "--tls-client-ca", pem / "ca.crt", "--token-secret-key", key_file(tmp_path))
    admin, app = (Role(both.broker, name).token for name in ["admin", "app"])
    both.cli("produce", "t", "-m", "x", "--token", admin)
    assert both.request("admin", "GET", TOPICS)[0] == 200
    for given, status in [(app, 403), ("junk", 401)]:
        assert both.request("admin", "GET", TOPICS, headers={"Authorization": f"Bearer {given}"})[0] == status


def test_bad_files_stop_the_start_with_one_line_that_quotes_no_key(broker, pem, tmp_path):
    key = (pem / "broker.key").read_text()
    (pem / "cut.key").write_text(key[:500])
    (pem / "cut.crt").write_text((pem / "broker.crt").read_text()[:500])
    (pem / "one-line.key").write_text(key.replace("\n", " "))
    for files, named in [
        ({"cert": "missing.crt", "key": "broker.key"}, "missing.crt"),
        ({"cert": "broker.crt", "key": "missing.key"}, "missing.key"),
        ({"cert": "broker.key", "key": "broker.key"}, "broker.key holds no PEM certificate"),
        ({"cert": "broker.crt", "key": "broker.crt"}, "broker.crt holds no PEM private key"),
        ({"cert": "broker.crt", "key": "admin.key"}, "admin.key does not fit"),
        ({"cert": "broker.crt", "key": "cut.key"}, "cut.key"),
        ({"cert": "cut.crt", "key": "broker.key"}, "cut.crt"),
        ({"cert": "broker.crt", "key": "broker.key", "client-ca": "ca.key"}, "ca.key"),
        ({"cert": "p521.crt", "key": "p521.key"}, "P-521 key, which is not supported; reissue"),
        ({"cert": "broker.crt", "key": "broker.key", "client-ca": "p521.crt"}, "P-521"),
        ({"cert": "broker.crt"}, "both a certificate and its key"),
        ({"client-ca": "ca.crt"}, "both a certificate and its key"),
        ({"cert": "one-line.key", "key": "broker.key"}, "one-line.key"),
    ]:
        flags = [f"--tls-{flag}={pem / name}" for flag, name in files.items()]
        ports = [f"--{flag}=0" for flag in ["port", "http-port", "tls-port", "https-port"]]
        result = broker.cli("serve", "--data-dir", tmp_path / "other", *ports, *flags, check=False)
        [line] = result.stderr.splitlines()
        assert result.returncode == 1 and named in line and key.splitlines()[3] not in line
        assert not re.search(r"\[\d+, \d+, ", line), "the file's bytes are quoted as numbers"
    assert not (tmp_path / "other").exists()


def test_of_several_common_names_the_most_specific_is_the_role(mutual):
    status, refusal = mutual.request("alice", "GET", TOPICS)
    assert status == 403 and '"alice"' in refusal["reason"]


def test_a_v1_certificate_works_for_the_broker_and_a_clients_is_explained(start_broker, pem, tmp_path):
    for name in ["ca.crt", "broker.key", "admin.key"]:
        (tmp_path / name).write_bytes((pem / name).read_bytes())
    for name, common_name in [("broker", "localhost"), ("admin", "admin")]:
        request = f"openssl req -new -key {name}.key -subj /CN={common_name}"
        sign = f"openssl x509 -req -CA ca.crt -CAkey {pem}/ca.key -set_serial 1 -out {name}.crt"
        subprocess.run(f"{request} | {sign}", shell=True, cwd=tmp_path, check=True, capture_output=True)
    text = subprocess.run("openssl x509 -text -in admin.crt".split(), cwd=tmp_path, capture_output=True, text=True)
    if "Version: 1" not in text.stdout:
        pytest.skip("this OpenSSL makes only v3 certificates")
    secure = Secure(start_broker, tmp_path, "--tls-client-ca", tmp_path / "ca.crt")

    def greet(name):
        with secure.context(name).wrap_socket(socket.socket(), server_hostname="localhost") as connection:
            connection.connect(("127.0.0.1", secure.https_port))
            connection.sendall(b"GET /admin/v2/brokers/health HTTP/1.0\r\n\r\n")
            return connection.recv(100)

    assert b"200 OK" in greet(None)
    with pytest.raises(OSError):
        greet("admin")
    eventually(lambda: "X.509 v1: reissue it" in secure.broker.log)
