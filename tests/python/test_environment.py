"""Settings from environment variables."""

import json
import os
import subprocess

import pytest
from harness import BINARY
from roles import Role, key_file


def check(*flags, **variables):
    environment = os.environ | {f"EBBLINE_{name}": str(value) for name, value in variables.items()}
    return subprocess.run([BINARY, "serve", "--check", *flags], env=environment, capture_output=True, text=True)


def test_flags_outrank_the_environment_which_outranks_the_file(tmp_path):
    lines = ["brokerServicePort=1", "webServicePort=1", "defaultRetentionTimeInMinutes=5", "defaultRetentionSizeInMB=1"]
    lines += ["backlogQuotaDefaultLimitGB=1", "backlogQuotaDefaultRetentionPolicy=producer_exception"]
    (tmp_path / "broker.conf").write_text("\n".join([*lines, "deadLetterMessage.enabled=false", "webServicePortTls="]))
    variables = {"PORT": 2, "HTTP_PORT": 2, "RETENTION_SIZE": "16G", "BACKLOG_QUOTA_SIZE": "1K", "DATA_DIR": "/d"}
    found = json.loads(
        check("--port", "3", CONFIG=tmp_path / "broker.conf", DEAD_LETTER_MAX_REDELIVER_COUNT=2, **variables).stdout
    )
    assert (found["port"], found["httpPort"], found["dataDir"]) == (3, 2, "/d")
    policies = found["policies"]
    assert policies["retention"] == {"retentionTimeInMinutes": 5, "retentionSizeInMB": 16384}
    assert (policies["size_quota"]["limitSize"], policies["size_quota"]["policy"]) == (1024, "producer_exception")
    assert policies["dead_letter"]["maxRedeliverCount"] == 2


@pytest.mark.parametrize("name", ["TOKEN_SECRET_KEY", "AUTH_TOKEN_SECRET_KEY"])
def test_a_variable_is_named_after_its_flag_or_its_key(start_broker, tmp_path, monkeypatch, name):
    monkeypatch.setenv(f"EBBLINE_{name}", str(key_file(tmp_path)))
    broker = start_broker()
    assert [broker.request("GET", "/metrics")[0], Role(broker, "admin").status("GET", "/metrics")] == [401, 200]


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("RETENTION_SIZE", "lots"),
        ("TOKEN_PUBLIC_KEY", ""),
        ("PORT", 70000),
        ("OIDC_ISSUER", ","),
        ("TOKEN_PUBLIC_KEY_FILE", "key"),
    ],
)
def test_a_bad_value_is_named_by_its_variable(name, value):
    result = check(**{name: value})
    assert result.returncode == 1 and f"EBBLINE_{name}: " in result.stderr


def test_an_unknown_variable_gets_a_warning_unless_kubernetes_or_a_client_has_set_it():
    of_a_service = {"PORT": "tcp://10.0.0.1:6650", "SERVICE_HOST": "10.0.0.1", "PORT_6650_TCP_PORT": 6650}
    result = check(RETENTON_SIZE="secret", TOKEN="secret", MY_SCRIPT=1, **of_a_service)
    assert json.loads(result.stdout)["port"] == 6650
    [warning] = result.stderr.splitlines()
    assert "EBBLINE_RETENTON_SIZE: no such setting" in warning and "secret" not in warning
