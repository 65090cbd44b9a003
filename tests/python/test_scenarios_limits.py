"""The policies that keep tenants from hurting each other. A rate is checked only from below: no time is too long."""

import subprocess
import time

import pulsar
import pytest
import raw_client as wire
from harness import drain, eventually, receive
from letterbox import Box
from raw_client import RawClient
from traffic import (
    KIB,
    MIB,
    NAMESPACE,
    TOPICS,
    backlog,
    create_subscription,
    numbered,
    numbers,
    publish,
    set_retention,
    subscribe,
)

HOUR = 3600


def admin(broker, words):
    return broker.cli("admin", *words.split()).stdout


def test_a_publish_rate_slows_sends_and_keeps_their_order(broker, client):
    consumer = subscribe(client, "t")
    admin(broker, "namespaces set-publish-rate public/default -m 100")
    began = time.monotonic()
    publish(client, "t", numbered(range(300)), batch=10)
    assert time.monotonic() - began > 1.8
    assert numbers(receive(consumer, 300)) == list(range(300))
    assert broker.stats("t")["publishRateLimitedTimes"] > 0


def test_more_than_the_broker_can_hold_back_is_stored_once_and_in_order(broker, client):
    create_subscription(broker, "t")
    admin(broker, "topicPolicies set-publish-rate t -b 16M")
    began = time.monotonic()
    publish(client, "t", numbered(range(120), MIB // 2), send_timeout_millis=0)
    assert time.monotonic() - began > 2.5
    assert numbers(receive(subscribe(client, "t"), 120)) == list(range(120)) and backlog(broker, "t") == 120


def test_a_throttled_producer_holds_up_nothing_else_on_its_connection(broker, client):
    create_subscription(broker, "other")
    publish(client, "other", numbered(range(5)))
    create_subscription(broker, "slow")
    admin(broker, "topicPolicies set-publish-rate slow -b 1")
    # In a cluster the two may be on different nodes, and then share no connection anyway.
    slow, consumer, results = client.create_producer("slow", send_timeout_millis=0), subscribe(client, "other"), []
    for payload in numbered(range(300), 100 * KIB):
        slow.send_async(payload, lambda result, _: results.append(result))
    for message in receive(consumer, 5):
        consumer.acknowledge(message)
    eventually(lambda: backlog(broker, "other") == 0)
    client.create_producer("other").send(b"x")
    assert len(results) <= 1
    admin(broker, "topicPolicies remove-publish-rate slow")
    eventually(lambda: results == [pulsar.Result.Ok] * 300)
    assert backlog(broker, "slow") == 300


def test_a_publish_rate_applies_to_a_topic_that_stores_nothing(broker, client):
    name = "non-persistent://public/default/t"
    consumer = subscribe(client, name)
    admin(broker, "namespaces set-publish-rate public/default -m 20")
    began = time.monotonic()
    publish(client, name, numbered(range(40)))
    assert time.monotonic() - began > 0.9 and numbers(receive(consumer, 40)) == list(range(40))


def test_each_subscription_has_its_own_dispatch_rate(broker, client):
    for name in ("a", "b", "free"):
        create_subscription(broker, "t", name)
    publish(client, "t", numbered(range(20)))
    admin(broker, f"namespaces set-subscription-dispatch-rate public/default -md 5 -dt {HOUR}")
    admin(broker, "topicPolicies set-subscription-dispatch-rate t -s free -md -1")
    consumers = [subscribe(client, "t", name) for name in ("a", "b", "free")]
    for consumer, count in zip(consumers, [5, 5, 20], strict=True):
        assert numbers(receive(consumer, count) + drain(consumer, 150)) == list(range(count))
    assert [each["blockedOnDispatchRate"] for each in broker.stats("t")["subscriptions"].values()] == [
        True,
        True,
        False,
    ]
    admin(broker, "namespaces remove-subscription-dispatch-rate public/default")
    assert numbers(receive(consumers[0], 15)) == list(range(5, 20))


def test_subscriptions_share_a_topics_dispatch_rate_in_turns(broker, client):
    create_subscription(broker, "t", "greedy")
    publish(client, "t", numbered(range(5000), KIB))
    admin(broker, "topicPolicies set-dispatch-rate t -bd 100K")
    began = time.monotonic()
    greedy, late = subscribe(client, "t", "greedy", receiver_queue_size=5000), subscribe(client, "t", "late")
    assert numbers(receive(late, 50)) == list(range(50)) and receive(greedy, 100)
    sent = broker.stats("t")["bytesOutCounter"]
    assert sent <= 100 * KIB * (time.monotonic() - began + 1) + 2 * KIB and sent < 5000 * KIB


def test_the_subscribe_rate_counts_each_consumer_apart(broker):
    create_subscription(broker, "t")
    admin(broker, f"namespaces set-subscribe-rate public/default -sr 2 -st {HOUR}")
    owner = wire.serving(broker, "t")
    for _ in range(2):
        RawClient(owner).subscribe("t")
    assert b"subscribe rate" in RawClient(owner).subscribe("t", answer=wire.ERROR)[3]
    subscribe(broker.client(), "t", consumer_name="another")


def test_caps_on_topics_and_subscriptions(broker, client):
    admin(broker, "namespaces set-max-topics-per-namespace public/default -t 3")
    admin(broker, "namespaces set-max-subscriptions-per-topic public/default -m 1")
    create_subscription(broker, "t")
    assert [broker.request("PUT", f"{TOPICS}/p/partitions", count)[0] for count in (3, 2)] == [412, 204]
    assert broker.request("POST", f"{TOPICS}/p/partitions", 3)[0] == 412
    for over in (lambda: client.create_producer("u"), lambda: subscribe(client, "t", "second")):
        with pytest.raises(pulsar.NotAllowedError):
            over()
    admin(broker, "topicPolicies set-max-subscriptions-per-topic t -s 2")
    subscribe(client, "t", "second")


def test_a_topic_overrides_its_namespaces_subscription_types(broker, client):
    admin(broker, "namespaces set-subscription-types-enabled public/default -t Exclusive,Failover")
    with pytest.raises(pulsar.NotAllowedError):
        subscribe(client, "t")
    admin(broker, "topicPolicies set-subscription-types-enabled t -t Shared")
    subscribe(client, "t")
    with pytest.raises(pulsar.NotAllowedError):
        client.subscribe("t", "exclusive")


def test_required_encryption_also_stops_a_producer_that_is_connected(broker, client, pem, tmp_path):
    create_subscription(broker, "t")
    plain = client.create_producer("t")
    admin(broker, "namespaces set-encryption-required public/default -e")
    for unencrypted in (lambda: plain.send(b"x"), lambda: client.create_producer("t")):
        with pytest.raises(pulsar.PulsarException):
            unencrypted()
    subprocess.run(["openssl", "rsa", "-in", pem / "broker.key", "-pubout", "-out", tmp_path / "public"], check=True)
    keys = pulsar.CryptoKeyReader(str(tmp_path / "public"), str(pem / "broker.key"))
    client.create_producer("t", encryption_key="k", crypto_key_reader=keys).send(b"x")
    assert backlog(broker, "t") == 1


@pytest.mark.parametrize("mode", ["delete_when_no_subscriptions", "delete_when_subscriptions_caught_up"])
def test_an_inactive_topic_is_deleted_unless_something_needs_it(broker, client, mode):
    for topic in ("caught-up", "behind"):
        create_subscription(broker, topic)
    for topic in ("empty", "retained"):
        broker.call("PUT", f"{TOPICS}/{topic}")
    set_retention(broker, -1, -1, f"{TOPICS}/retained")
    for topic in ("behind", "retained", "unwanted"):
        publish(client, topic, [b"x"])
    broker.cli("produce", "scheduled", "-m", "x", "--deliver-after", "1h")
    box = Box(broker, topic="buried", maxRedeliverCount=0)
    box.bury("x")
    producer, consumer = client.create_producer("produced-to"), subscribe(client, "consumed")

    def left():
        return {name.rsplit("/", 1)[1] for name in broker.call("GET", f"{NAMESPACE}/topics")}

    admin(broker, f"namespaces set-inactive-topic-policies public/default -e -t 1s -m {mode}")
    kept = {"behind", "retained", "scheduled", "consumed", box.topic, box.dlq} | (
        {"caught-up"} if "no_sub" in mode else set()
    )
    eventually(lambda: left() == kept | {"produced-to"})
    producer.close()
    eventually(lambda: left() == kept)
    client.create_producer("consumed").send(b"x")
    assert receive(consumer, 1)
