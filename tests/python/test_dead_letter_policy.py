"""Where a dead-letter policy is set, which one wins, and which are refused."""

import json

import pytest
from harness import receive, texts
from letterbox import ADMIN, NAMESPACE, PREFIX, TOPICS, Box, counts, nack, payloads, topic_names

POLICY = "dead-letter-policy"
LEVELS = [NAMESPACE, f"{TOPICS}/orders", f"{TOPICS}/orders/subscriptions/billing"]
EVERY_FIELD = {
    "maxRedeliverCount": 4,
    "enabled": False,
    "topic": "dead-{topic}",
    "ackTimeoutMs": 30_000,
    "backoff": {"minMs": 100, "maxMs": 60_000, "multiplier": 1.5},
    "expiredToDeadLetter": True,
    "replayAfterMs": 3_600_000,
    "replayOnChangeOf": "version",
    "maxReplays": 7,
}


@pytest.fixture
def configured(start_broker, tmp_path):
    def start(name, text):
        (tmp_path / name).write_text(text)
        return start_broker("--config", tmp_path / name)

    return start


def test_the_most_specific_of_four_levels_wins_and_removing_it_uncovers_the_next(configured):
    broker = configured("ebbline.toml", '[dead-letter]\nmax-redeliver-count = 0\ntopic = "level-0"\n')
    for number, level in enumerate(LEVELS, 1):
        broker.call("PUT", f"{level}/{POLICY}", {"maxRedeliverCount": 0, "topic": f"level-{number}"})
    broker.crash()
    box = Box(broker)
    for number in (3, 2, 1, 0):
        assert broker.call("GET", f"{box.path}/{POLICY}?applied=true")["topic"] == f"level-{number}"
        box.bury(str(number))
        assert broker.stats(f"level-{number}")["deadLettersHeld"] == 1
        if number:
            broker.call("DELETE", f"{LEVELS[number - 1]}/{POLICY}")
    assert payloads(box.await_letters(4)) == list("3210")


def test_every_field_is_read_back_at_every_level_before_the_topic_exists(broker):
    for level in LEVELS:
        assert broker.call("GET", f"{level}/{POLICY}") is None
        broker.call("PUT", f"{level}/{POLICY}", EVERY_FIELD)
        assert broker.call("GET", f"{level}/{POLICY}") == EVERY_FIELD
    assert topic_names(broker) == []


def test_the_command_line_has_a_flag_for_each_field(broker):
    flags = """--max-redeliver-count 4 --enabled false --topic dead-{topic} --ack-timeout 30s --backoff-min 100
        --backoff-max 1m --backoff-multiplier 1.5 --expired-to-dead-letter --replay-after 1h
        --replay-on-change-of version --max-replays 7"""
    for level, path in zip([["public/default"], ["orders"], ["orders", "billing"]], LEVELS, strict=True):
        broker.cli("dlq", "policy", "set", *level, *flags.split())
        assert json.loads(broker.cli("dlq", "policy", "get", *level).stdout) == EVERY_FIELD
        assert broker.call("GET", f"{path}/{POLICY}") == EVERY_FIELD
        broker.cli("dlq", "policy", "remove", *level)
        assert broker.call("GET", f"{path}/{POLICY}") is None


@pytest.mark.parametrize(
    ("text", "attempts", "topic"),
    [
        ('deadLetterMessage:\nenabled: true\ndlqTopicName: "my-prefix"\n', 6, "my-prefix-orders-billing-DLQ"),
        ("deadLetterMessage:\n  enabled: true\n  maxRedeliverCount: 1\n", 2, "orders-billing-DLQ"),
        ("deadLetterMessage.enabled=true\ndeadLetterMessage.dlqTopicName={topic}.dead\n", 6, "orders.dead"),
    ],
    ids=["block", "indented", "dotted"],
)
def test_broker_conf_turns_dead_letters_on_everywhere(configured, text, attempts, topic):
    broker = configured("broker.conf", text)
    box = Box(broker)
    box.send("bad")
    broker.cli("consume", "orders", "-s", "billing", "--nack", "-n", attempts)
    assert box.await_letters(1)[0]["redeliveryCount"] == attempts - 1
    assert topic_names(broker) == sorted(["orders", topic])


def test_broker_conf_with_dead_letters_off_drops_nothing(configured):
    broker = configured("broker.conf", "deadLetterMessage.enabled=false\n")
    box = Box(broker)
    box.send("bad")
    assert broker.cli("consume", "orders", "-s", "billing", "--nack", "-n", 8).stdout == "bad\n" * 8
    assert box.stats["msgBacklog"] == 1


def test_a_bad_policy_is_refused_with_the_reason_and_the_old_one_stays(broker):
    bad = [
        ({"maxRedeliverCount": -1}, "maxRedeliverCount"),
        ({"maxRedeliverCount": "many"}, "maxRedeliverCount"),
        ({"maxRedeliverCounts": 1}, "maxRedeliverCounts"),
        ({"ackTimeoutMs": 0}, "ackTimeoutMs"),
        ({"replayAfterMs": -5}, "replayAfterMs"),
        ({"replayOnChangeOf": ""}, "replayOnChangeOf"),
        ({"backoff": {"minMs": 5, "maxMs": 1}}, "minMs"),
        ({"backoff": {"multiplier": 0.5}}, "multiplier"),
        ({"backoff": {"min": 1}}, "min"),
        ({"topic": ""}, "topic"),
        ({"topic": "{topic}"}, "same topic"),
        ({"topic": "non-persistent://public/default/dead"}, "persistent"),
    ]
    for level in LEVELS:
        broker.call("PUT", f"{level}/{POLICY}", EVERY_FIELD)
        for fields, word in bad:
            status, reply = broker.request("PUT", f"{level}/{POLICY}", {"maxRedeliverCount": 1, **fields})
            assert status == 400 and word in reply["reason"], (fields, reply)
        assert "maxRedeliverCount" in broker.request("PUT", f"{level}/{POLICY}", {})[1]["reason"]
        assert broker.call("GET", f"{level}/{POLICY}") == EVERY_FIELD
    assert broker.request("PUT", f"/ebbline/v1/namespaces/public/none/{POLICY}", EVERY_FIELD)[0] == 404
    refused = broker.cli("dlq", "policy", "set", "orders", "--max-redeliver-count", -1, check=False)
    assert refused.returncode != 0 and "0 or more" in refused.stderr


def test_a_loop_of_dead_letter_topics_is_refused(broker):
    def route(level, target):
        return broker.request("PUT", f"{TOPICS}/{level}/{POLICY}", {"maxRedeliverCount": 1, "topic": target})

    for own in ("a", f"{PREFIX}a", "a-partition-0"):
        assert route("a", own)[0] == 400
    assert route("a", "b")[0] == route("b/subscriptions/s", "c")[0] == 204
    for level in ("c", "c/subscriptions/s"):
        status, reply = route(level, "a")
        assert status == 400 and "loop" in reply["reason"]


def test_a_loop_through_a_partition_s_policy_is_refused(broker):
    Box(broker, "a", partitions=2)
    broker.call("PUT", f"{TOPICS}/b/{POLICY}", {"maxRedeliverCount": 1, "topic": "a"})
    status, reply = broker.request("PUT", f"{TOPICS}/a-partition-0/{POLICY}", {"maxRedeliverCount": 1, "topic": "b"})
    assert status == 400 and "loop" in reply["reason"]


def test_a_named_dead_letter_topic_does_not_inherit_the_namespace_s_policy(broker):
    broker.call("PUT", f"{NAMESPACE}/{POLICY}", {"maxRedeliverCount": 0, "topic": "dead-{topic}"})
    Box(broker).bury("bad")
    assert counts(nack(Box(broker, "dead-orders", create=False).subscribe(), 2)) == [0, 1]
    assert topic_names(broker) == ["dead-orders", "orders"]


def test_letters_can_go_to_another_namespace_once_it_exists(broker):
    box = Box(broker)
    box.set_policy(maxRedeliverCount=0, topic="persistent://public/morgue/{subscription}")
    box.send("bad")
    nack(box.subscribe())
    box.await_stat("deadLettersPending", 1)
    broker.call("PUT", "/admin/v2/namespaces/public/morgue")
    assert payloads(box.await_letters(1)) == ["bad"]
    assert broker.call("GET", "/admin/v2/persistent/public/morgue") == ["persistent://public/morgue/billing"]


def test_letters_move_although_topics_are_not_created_on_first_use(broker):
    box = Box(broker, maxRedeliverCount=0)
    broker.cli("admin", "namespaces", "set-auto-topic-creation", "public/default", "--disable")
    assert payloads(box.bury("bad")) == ["bad"]


def test_a_policy_set_later_judges_the_failures_so_far(broker):
    box = Box(broker)
    box.send("bad")
    consumer = box.subscribe()
    nack(consumer, 2)
    [held] = receive(consumer, 1)
    box.set_policy(maxRedeliverCount=1)
    consumer.negative_acknowledge(held)
    assert box.await_letters(1)[0]["redeliveryCount"] == 2


def test_removing_the_policy_sends_a_blocked_message_to_the_consumer_again(broker):
    box = Box(broker, maxRedeliverCount=0)
    broker.call("PUT", f"{ADMIN}/{box.dlq}")
    broker.call("POST", f"{ADMIN}/{box.dlq}/terminate")
    box.send("bad")
    consumer = box.subscribe()
    nack(consumer)
    box.await_stat("deadLettersPending", 1)
    broker.call("DELETE", f"{box.path}/{POLICY}")
    assert texts(receive(consumer, 1)) == ["bad"]
