"""Configuration files, in TOML and as Pulsar's `broker.conf`, read through `serve --check`."""

import json
import subprocess

import pytest
from harness import BINARY
from traffic import TOPICS, create_subscription, numbered, publish

TOML = """\
# Réglages
port = 7000
ttl = "1h"
deduplication = true

[retention]
size = "16G"
time = "3h"

[backlog-quota]
size = "2G"
policy = "producer_exception"

[ledger]
max-entries = 1000
"""
CONF = """\
# Réglages
brokerServicePort=7000
ttlDurationDefaultInSeconds=3600
brokerDeduplicationEnabled=true
defaultRetentionSizeInMB=16384
defaultRetentionTimeInMinutes=180
backlogQuotaDefaultLimitGB=2
backlogQuotaDefaultRetentionPolicy=producer_exception
managedLedgerMaxEntriesPerLedger=1000
"""
SAMPLES = {"ebbline.toml": TOML, "broker.conf": CONF}


@pytest.fixture
def check(tmp_path):
    def check(name, content, *flags):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        command = [BINARY, "serve", "--check", "--config", name, *flags]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)

    return check


def settings(result):
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


def test_both_formats_give_the_same_settings(check):
    read = settings(check("ebbline.toml", TOML))
    assert read == settings(check("broker.conf", CONF))
    assert (read["port"], read["ledger"]["maxEntries"]) == (7000, 1000)
    policies = read["policies"]
    assert policies["retention"] == {"retentionTimeInMinutes": 180, "retentionSizeInMB": 16384}
    assert (policies["ttl_seconds"], policies["deduplication"]) == (3600, True)
    assert (policies["size_quota"]["limitSize"], policies["size_quota"]["policy"]) == (2 << 30, "producer_exception")


@pytest.mark.parametrize("name", SAMPLES)
def test_a_file_saved_by_windows_or_typed_loosely_reads_like_a_clean_one(check, name):
    text = SAMPLES[name]
    clean = settings(check(name, text))
    for variant in [
        text.replace("\n", "\r\n").encode("utf-8-sig"),
        text.replace("\n", "\r\n").encode("utf-16"),
        text.encode("cp1252"),
        text.replace("=", " \t=  ").replace("\n", "  \n\n  ").rstrip(),
        text.replace("producer_exception", "Producer_Exception").replace("16G", "16 g").replace("3h", "3H"),
        text.replace("true", "True"),
        text.replace("true", "TRUE"),
    ]:
        assert settings(check(name, variant)) == clean, variant


def test_a_broker_conf_may_use_colons(check):
    assert settings(check("broker.conf", CONF.replace("=", ": "))) == settings(check("broker.conf", CONF))


def test_flags_override_the_file(check):
    read = settings(check("ebbline.toml", 'port = 1\nhttp-port = 2\nreclaim-grace = "5s"', "--port", "3"))
    assert (read["port"], read["httpPort"], read["reclaimGraceMs"]) == (3, 2, 5000)


def test_pulsars_other_keys_are_named_in_one_warning(check):
    result = check("broker.conf", CONF + "zookeeperServers=zk:2181\nnumIOThreads=8\n")
    [warning] = result.stderr.splitlines()
    assert settings(result)["port"] == 7000 and "zookeeperServers, numIOThreads" in warning


@pytest.mark.parametrize("indent", ["", "  "])
def test_the_dead_letter_block_turns_dead_letters_on(check, indent):
    block = f'deadLetterMessage:\n{indent}enabled: true\n{indent}dlqTopicName: "my-prefix"\n'
    for text, count in [(block, 5), (f"{block}{indent}maxRedeliverCount: 2\n{CONF}", 2)]:
        policy = settings(check("broker.conf", text))["policies"]["dead_letter"]
        assert (policy["maxRedeliverCount"], policy["topic"]) == (count, "my-prefix-{topic}-{subscription}-DLQ")


@pytest.mark.parametrize(
    ("name", "right", "wrong", "where"),
    [
        ("ebbline.toml", '"16G"', '"lots"', "line 7: retention.size"),
        ("ebbline.toml", "7000", "70000", "line 2: port"),
        ("ebbline.toml", "ttl", "tll", "line 3: tll"),
        ("ebbline.toml", '"3h"', '"3h', "line 8: time"),
        ("broker.conf", "=true", "=maybe", "line 4: brokerDeduplicationEnabled"),
        ("broker.conf", "=180", "=-2", "line 6: defaultRetentionTimeInMinutes"),
        ("broker.conf", "=producer_exception", "=drop", "line 8: backlogQuotaDefaultRetentionPolicy"),
    ],
)
def test_a_wrong_value_is_named_by_file_line_and_key(check, name, right, wrong, where):
    result = check(name, SAMPLES[name].replace(right, wrong))
    [line] = result.stderr.splitlines()
    assert result.returncode == 1 and f"{name}, {where}" in line


def test_a_running_broker_follows_its_file(start_broker, tmp_path):
    config = tmp_path / "broker.conf"
    config.write_text(CONF.replace("PerLedger=1000", "PerLedger=4"))
    broker = start_broker("--config", config)
    create_subscription(broker, "t")
    publish(broker.client(), "t", numbered(range(10)))
    assert [ledger["entries"] for ledger in broker.call("GET", f"{TOPICS}/t/internalStats")["ledgers"]] == [4, 4, 2]
    assert broker.call("GET", f"{TOPICS}/t/messageTTL?applied=true") == 3600
