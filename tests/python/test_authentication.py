"""Tokens: who is let in, for how long, and that secrets and data stay where they belong."""

import base64
import time

import pulsar
import pytest
import raw_client as wire
from harness import eventually, receive, texts
from raw_client import RawClient
from roles import AUTHENTICATION_ERROR, METHODS, SECRET, Role, commands, connect_fields, key_file, routes, token
from traffic import TOPICS, subscribe

AUTH_CHALLENGE, AUTH_RESPONSE = 36, 37
HEALTH = "/admin/v2/brokers/health"
INLINE = base64.b64encode(SECRET).decode()


@pytest.fixture
def broker(start_broker, tmp_path):
    return start_broker("--token-secret-key", key_file(tmp_path))


def refusal_of(broker, bad_token):
    """The reason that both ports give."""
    client = RawClient(broker, connect=False)
    client.write(wire.CONNECT, connect_fields(bad_token))
    error = client.expect(wire.ERROR)
    assert error[2] == AUTHENTICATION_ERROR and client.read() is None
    headers = {"Authorization": f"Bearer {bad_token}"} if bad_token else {}
    assert broker.request("GET", TOPICS, headers=headers) == (401, {"reason": error[3].decode()})
    return error[3].decode()


def short_lived():
    """A superuser's token, and the second at which it expires."""
    expiry = int(time.time() + 1.7)
    return token("admin", exp=expiry), expiry


@pytest.mark.parametrize("form", [[], ["--base64"]], ids=["binary", "base64"])
def test_a_key_and_a_token_from_the_command_line_let_clients_in(start_broker, broker, tmp_path, form):
    key = tmp_path / "made.key"
    broker.cli("tokens", "create-secret-key", "-o", key, *form)
    content = key.read_bytes()
    assert key.stat().st_mode & 0o077 == 0
    assert broker.cli("tokens", "create-secret-key", "-o", key, check=False).returncode == 1
    assert key.read_bytes() == content

    made = broker.cli("tokens", "create", "-k", key, "-s", "admin", "-e", "1h").stdout.strip()
    admin = Role(start_broker("--token-secret-key", f"file://{key}"), "admin", made)
    consumer = subscribe(admin.client(), "t")
    admin.cli("produce", "t", "-m", "hello")
    assert texts(receive(consumer, 1)) == ["hello"]
    assert "public/default/t" in admin.cli("admin", "topics", "list", "public/default").stdout
    assert "not signed with this broker's key" in refusal_of(broker, made)


def test_a_bad_token_is_refused_with_its_reason_and_never_repeated(broker, tmp_path):
    head, _, signature = token("guest").split(".")
    bad = {
        token("admin", secret=bytes(32)): "not signed",
        f"{head}.{token('admin').split('.')[1]}.{signature}": "not signed",
        token("admin", algorithm="none"): "malformed",
        token(None): "malformed",
        "not-a-token": "malformed",
        token("admin", exp=int(time.time()) - 1): "expired",
        token("admin", nbf=int(time.time()) + 3600): "not valid yet",
        broker.cli("tokens", "create", "-k", key_file(tmp_path), "-s", "admin").stdout.strip()[:-2]: "the token",
    }
    assert "give a token" in refusal_of(broker, None)
    for bad_token, why in bad.items():
        reason = refusal_of(broker, bad_token)
        assert why in reason and bad_token not in reason + broker.log


def test_clients_without_a_good_token_are_refused_with_a_reason(broker):
    # Apache's client drops the reason, and tries again until its time is up.
    wrong = pulsar.AuthenticationToken(token("admin", secret=bytes(32)))
    with pytest.raises(pulsar.PulsarException):
        broker.client(operation_timeout_seconds=1, authentication=wrong).create_producer("t")
    assert "not signed with this broker's key" in broker.log
    for command in [["produce", "t", "-m", "x"], ["consume", "t", "-s", "s"], ["why"]]:
        result = broker.cli(*command, check=False)
        assert result.returncode == 1 and "give a token" in result.stderr


def test_a_connection_ends_with_its_token_unless_that_is_renewed_for_the_same_role(broker):
    expiring, expiry = short_lived()
    role = Role(broker, "admin", expiring)
    plain, renewing, stale, changing = role.raw(), role.raw(True), role.raw(True), role.raw(True)
    plain.subscribe("t")
    tokens = [expiring]
    client = broker.client(authentication=pulsar.AuthenticationToken(lambda: tokens[-1]))
    producer = client.create_producer("t")
    tokens.append(token("admin"))

    assert b"expired" in plain.expect(wire.ERROR)[3] and plain.read() is None
    assert time.time() >= expiry and role.status("GET", TOPICS) == 401
    for connection, answer in [(renewing, token("admin")), (stale, expiring), (changing, token("other"))]:
        connection.expect(AUTH_CHALLENGE)
        connection.write(AUTH_RESPONSE, {2: {1: "token", 2: answer}})
    renewing.create_producer("t")
    for connection in [stale, changing]:
        assert connection.expect(wire.ERROR)[2] == AUTHENTICATION_ERROR and connection.read() is None
    producer.send(b"renewed")
    assert broker.log.count("closing the connection") == 3


def test_every_route_but_health_needs_a_token(broker):
    assert broker.request("GET", HEALTH) == (200, b"ok")
    assert broker.request("GET", "/status.html") == (200, b"OK")
    assert broker.request("POST", "/ebbline/v1/peer")[0] == 403
    paths = [path for path in routes() if path not in (HEALTH, "/status.html")]
    paths += [f"{HEALTH}/", f"{HEALTH}/../version", "/unknown"]
    answers = {(method, path): broker.request(method, path)[0] for path in paths for method in METHODS}
    assert {request: status for request, status in answers.items() if status != 401} == {}


def test_every_command_needs_a_token(broker):
    every = list(commands())
    assert len(every) > 40
    for name, number, fields in every:
        command = wire.frame(number, dict(fields.values()))
        for before in [b"", wire.frame(wire.CONNECT, connect_fields(None))]:
            client = RawClient(broker, connect=False)
            client.socket.sendall(before + command)
            replies = [(number, reply.get(2)) for number, reply, _ in iter(client.read, None)]
            assert replies in ([], [(wire.ERROR, AUTHENTICATION_ERROR)]), name
            client.close()
    assert Role(broker, "admin").call("GET", TOPICS) == []


def test_the_key_and_tokens_reach_no_log_output_or_data_file(broker, tmp_path):
    admin = Role(broker, "admin")
    admin.cli("admin", "subscriptions", "create", "t", "s")
    admin.client().create_producer("t").send(b"x")
    check = broker.cli("serve", "--check", "--token-secret-key", tmp_path / "secret.key")
    assert "secret.key" in check.stdout
    shown = check.stdout + check.stderr + broker.log + str(admin.stats("t")) + str(admin.call("GET", "/metrics"))
    everything = shown.encode() + admin.call("GET", "/ebbline/v1/backup")
    assert not any(secret in everything for secret in [SECRET, INLINE.encode(), admin.token.encode()])


@pytest.mark.parametrize(
    "form",
    [
        *[INLINE, INLINE.rstrip("="), f"data:;base64,{INLINE}", f"data:;base64,{INLINE.rstrip('=')}"],
        *["file:KEY", "file://KEY", "file:./secret.key", "file:secret%2Ekey", "KEY", "secret.key"],
    ],
)
def test_a_key_works_in_every_form_that_pulsar_takes_and_is_never_shown(start_broker, tmp_path, monkeypatch, form):
    monkeypatch.chdir(tmp_path)
    key = form.replace("KEY", str(key_file(tmp_path)))
    (tmp_path / "broker.conf").write_text(f"authenticationEnabled=true\ntokenSecretKey={key}")
    broker = start_broker("--config", "broker.conf")
    made = broker.cli("tokens", "create", "-k", key, "-s", "admin").stdout.strip()
    assert [Role(broker, "admin", given).status("GET", TOPICS) for given in [made, None, "junk"]] == [200, 200, 401]
    check = broker.cli("serve", "--check", "--token-secret-key", key)
    assert INLINE not in check.stdout + check.stderr + broker.log


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("unquoted.toml", f"[auth]\ntoken-secret-key = data:;base64,{INLINE}"),
        ("broker.conf", f"tokenSecretKey=data:;base64,{INLINE}!"),
        ("broker.conf", f"tokenSecretKey={INLINE[:20]}"),
        ("broker.conf", f"brokerServicePort=0\n{INLINE.rstrip('=')}"),
    ],
)
def test_a_key_that_is_mistyped_is_not_repeated(broker, tmp_path, name, text):
    (tmp_path / name).write_text(text)
    result = broker.cli("serve", "--check", "--config", tmp_path / name, check=False)
    assert result.returncode == 1 and INLINE[:20] not in result.stdout + result.stderr


def test_a_missing_file_whose_path_is_valid_base64_does_not_become_the_key(broker, tmp_path):
    path = "/secrets/pulsar/production/tokens/mysecretkeyone"
    assert len(base64.b64decode(path, validate=True)) >= 32
    result = broker.cli("serve", "--data-dir", tmp_path / "other", "--token-secret-key", path, check=False)
    assert f"cannot read the token key {path}" in result.stderr


@pytest.mark.parametrize("text", [INLINE, INLINE + "\n", SECRET[:32].hex()], ids=["base64", "with a newline", "hex"])
def test_tokens_signed_with_either_reading_of_a_key_file_work(start_broker, tmp_path, text):
    (tmp_path / "text.key").write_text(text)
    broker = start_broker("--token-secret-key", tmp_path / "text.key")
    for secret, status in [(text.encode(), 200), (base64.b64decode(text), 200), (bytes(32), 401)]:
        assert Role(broker, "admin", token("admin", secret)).status("GET", TOPICS) == status


def test_a_time_in_a_token_may_have_a_fraction(broker):
    for claims, status in [({"exp": 4102444800.5, "nbf": 1.5}, 200), ({"exp": 1.5}, 401), ({"exp": "never"}, 401)]:
        assert Role(broker, "admin", token("admin", **claims)).status("GET", TOPICS) == status


def test_a_missing_or_short_key_stops_the_start(broker, tmp_path):
    (tmp_path / "short.key").write_text("hunter2")
    (tmp_path / "broker.conf").write_text("authenticationEnabled=true")
    for flag, name in [
        ("--token-secret-key", "short.key"),
        ("--token-secret-key", "none"),
        ("--config", "broker.conf"),
    ]:
        serve = ["serve", "--data-dir", tmp_path / "other", "--port", 0, "--http-port", 0]
        result = broker.cli(*serve, flag, tmp_path / name, check=False)
        [line] = result.stderr.splitlines()
        assert result.returncode == 1 and name in line and "hunter2" not in line
    assert not (tmp_path / "other").exists()


def test_data_files_are_private_whatever_the_umask(start_broker):
    broker = start_broker(wrapper=["sh", "-c", 'umask 0 && exec "$@"', "sh"])
    subscribe(broker.client(), "t")
    broker.cli("produce", "t", "-m", "x")
    broker.crash()
    eventually(lambda: len(list(broker.data_dir.iterdir())) > 2)
    broker.stop()
    assert [path for path in [broker.data_dir, *broker.data_dir.iterdir()] if path.stat().st_mode & 0o077] == []


def test_it_warns_only_when_open_beyond_loopback_without_authentication(start_broker, tmp_path):
    assert "WARN NO AUTHENTICATION" in start_broker("--bind", "0.0.0.0").log
    assert "AUTHENTICATION" not in start_broker("--bind", "0.0.0.0", "--token-secret-key", key_file(tmp_path)).log
    default = start_broker()
    assert "AUTHENTICATION" not in default.log and "listening on pulsar://127.0.0.1:" in default.log


def test_a_page_on_another_origin_can_neither_read_nor_write(start_broker):
    broker = start_broker()
    rebound = f"elsewhere.example:{broker.http_port}"
    for headers in [
        {"Origin": "null"},
        {"Origin": f"http://127.0.0.1:{broker.port}"},
        {"Host": rebound, "Origin": f"http://{rebound}"},
        {"Host": rebound, "User-Agent": "Mozilla/5.0"},
        {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "script"},
    ]:
        for method, path in [("GET", "/ebbline/v1/backup"), ("PUT", f"{TOPICS}/t"), ("OPTIONS", f"{TOPICS}/t")]:
            assert broker.request(method, path, headers=headers)[0] == 403, headers
    assert broker.request("GET", TOPICS, headers={"Origin": broker.admin_url, "User-Agent": "Mozilla/5.0"}) == (200, [])
