"""Pulsar's admin REST API: its statuses, its bodies and its limits."""

import contextlib
import json
import socket

import pytest
from harness import HTTP, eventually
from raw_client import RawClient, entry
from traffic import (
    KIB,
    MIB,
    NAMESPACE,
    TOPICS,
    backlog,
    consume,
    create_subscription,
    exactly,
    numbered,
    numbers,
    publish,
    set_retention,
    subscribe,
)

T, S = f"{TOPICS}/t", f"{TOPICS}/t/subscription/s"


def assert_statuses(broker, steps):
    for status, method, path, *body in steps:
        got, reply = broker.request(method, path, *body)
        assert got == status, (method, path, reply)
        assert status < 400 or reply["reason"]


def test_tenants_and_namespaces_answer_with_pulsars_statuses(broker):
    tenant, namespace = "/admin/v2/tenants/acme", "/admin/v2/namespaces/acme/app"
    assert_statuses(
        broker,
        [
            (404, "GET", tenant),
            (404, "PUT", namespace),
            (412, "PUT", tenant, {"allowedClusters": ["elsewhere"]}),
            (204, "PUT", tenant, {"adminRoles": ["ops"], "allowedClusters": ["standalone"]}),
            (409, "PUT", tenant, {"allowedClusters": ["standalone"]}),
            (412, "PUT", "/admin/v2/namespaces/acme/a%20b"),
            (204, "PUT", namespace),
            (409, "PUT", namespace),
            (409, "DELETE", tenant),
            (204, "PUT", "/admin/v2/persistent/acme/app/t"),
            (409, "DELETE", namespace),
            (204, "DELETE", "/admin/v2/persistent/acme/app/t"),
            (204, "DELETE", namespace),
            (404, "GET", f"{namespace}/retention"),
            (204, "DELETE", tenant),
            (404, "GET", "/admin/v2/namespaces/acme"),
        ],
    )


def test_topics_and_subscriptions_answer_with_pulsars_statuses(broker, client):
    subscribe(client, "busy")
    assert_statuses(
        broker,
        [
            (404, "GET", f"{T}/stats"),
            (404, "PUT", f"{T}/unload"),
            (404, "PUT", "/admin/v2/persistent/public/missing/t"),
            (204, "PUT", T),
            (409, "PUT", T),
            (404, "POST", f"{S}/skip_all"),
            (404, "POST", f"{S}/expireMessages/1"),
            (404, "POST", f"{S}/resetcursor/0"),
            (404, "DELETE", S),
            (204, "PUT", S),
            (409, "PUT", S),
            (404, "GET", f"{S}/position/1"),
            (400, "POST", f"{S}/skip/many"),
            (204, "DELETE", S),
            (204, "DELETE", T),
            (404, "DELETE", T),
            (412, "DELETE", f"{TOPICS}/busy/subscription/s"),
            (412, "DELETE", f"{TOPICS}/busy"),
            (204, "DELETE", f"{TOPICS}/busy?force=true"),
        ],
    )


@pytest.mark.parametrize("level", [NAMESPACE, T], ids=["namespace", "topic"])
def test_an_invalid_policy_is_refused_and_the_old_one_stays_across_a_crash(broker, level):
    retention = {"retentionTimeInMinutes": 10, "retentionSizeInMB": 1}
    quota = {"limitSize": 5 * MIB, "policy": "producer_exception"}
    assert_statuses(
        broker,
        [
            (204, "PUT", T),
            (204, "GET", f"{level}/messageTTL"),
            (204, "POST", f"{level}/retention", retention),
            (204, "POST", f"{level}/backlogQuota", quota),
            (204, "POST", f"{level}/messageTTL", 60),
            (400, "POST", f"{level}/retention", {**retention, "retentionSizeInMB": -2}),
            (400, "POST", f"{level}/retention", {**retention, "retentionSizeInMB": "big"}),
            (400, "POST", f"{level}/retention"),
            (400, "POST", f"{level}/backlogQuota", {**quota, "policy": "drop"}),
            (400, "POST", f"{level}/backlogQuota?backlogQuotaType=weight", quota),
            (412, "POST", f"{level}/messageTTL", -1),
            (400, "POST", f"{level}/messageTTL", "soon"),
            (412, "POST", f"{level}/subscriptionExpirationTime", -1),
        ],
    )
    broker.crash()
    assert broker.call("GET", f"{level}/retention") == retention
    assert broker.call("GET", f"{level}/backlogQuotaMap")["destination_storage"].items() >= quota.items()
    assert broker.call("GET", f"{level}/messageTTL") == 60


def test_a_topic_made_again_has_nothing_of_the_deleted_one(broker, client):
    create_subscription(broker, "t")
    set_retention(broker, -1, -1, T)
    publish(client, "t", numbered(range(3)))
    broker.call("DELETE", f"{T}?force=true")
    broker.call("PUT", T)
    broker.crash()
    stats = broker.stats("t")
    assert (stats["storageSize"], stats["subscriptions"], broker.call("GET", f"{T}/retention")) == (0, {}, None)


def test_stats_describe_producers_consumers_and_the_backlog(broker, client):
    consumer = subscribe(client, "t", consumer_name="reads")
    places = publish(client, "t", numbered(range(10), KIB))
    producer = client.create_producer("t", producer_name="writes")
    consume(consumer, 10, lambda number: number in (0, 1, 5))
    eventually(lambda: backlog(broker, "t") == 7)
    stats = broker.stats("t")
    assert (stats["msgInCounter"], stats["msgOutCounter"]) == (10, 10)
    assert stats["backlogSize"] == stats["storageSize"] == pytest.approx(7 * KIB, rel=0.1)
    assert [publisher["producerName"] for publisher in stats["publishers"]] == [producer.producer_name()]
    subscription = stats["subscriptions"]["s"]
    assert (subscription["type"], subscription["unackedMessages"]) == ("Shared", 7)
    assert [consumer["consumerName"] for consumer in subscription["consumers"]] == ["reads"]

    internal, ledger = broker.call("GET", f"{T}/internalStats"), places[0][0]
    cursor = internal["cursors"]["s"]
    assert (internal["lastConfirmedEntry"], cursor["markDeletePosition"]) == (f"{ledger}:9", f"{ledger}:1")
    assert cursor["individuallyDeletedMessages"] == f"[({ledger}:4..{ledger}:5]]"


def test_peek_gives_the_nth_unacknowledged_message_with_its_headers(broker, client):
    create_subscription(broker, "t")
    publish(client, "t", numbered(range(2)))
    sent = client.create_producer("t").send(b"third", partition_key="key", properties={"a": "line\nbreak"})
    broker.call("POST", f"{S}/skip/1")
    with HTTP.open(f"{broker.admin_url}{S}/position/2") as reply:
        assert reply.read() == b"third"
        assert reply.headers["X-Pulsar-Message-ID"] == f"{sent.ledger_id()}:{sent.entry_id()}"
        assert reply.headers["X-Pulsar-partition-key"] == "key"
        assert json.loads(reply.headers["X-Pulsar-PROPERTY"]) == {"a": "line\nbreak"}
    assert backlog(broker, "t") == 2


def test_resetting_a_cursor_brings_a_connected_consumer_back_to_that_message(broker, client):
    set_retention(broker, -1, -1)
    consumer = subscribe(client, "t")
    ledger, entry = publish(client, "t", numbered(range(5)))[3]
    consume(consumer, 5)
    eventually(lambda: backlog(broker, "t") == 0)
    broker.call("POST", f"{S}/resetcursor", {"ledgerId": ledger, "entryId": entry})
    assert numbers(exactly(consumer, 2)) == [3, 4]


def test_a_namespace_clears_and_deletes_one_subscription_on_every_topic(broker, client):
    for topic in ["t", "u"]:
        for name in ["s", "kept"]:
            create_subscription(broker, topic, name)
        publish(client, topic, numbered(range(3)))
    broker.call("POST", f"{NAMESPACE}/clearBacklog/s")
    broker.crash()
    assert [backlog(broker, topic, name) for topic in "tu" for name in ["s", "kept"]] == [0, 3, 0, 3]
    broker.call("POST", f"{NAMESPACE}/unsubscribe/s")
    assert [broker.call("GET", f"{TOPICS}/{topic}/subscriptions") for topic in "tu"] == [["kept"], ["kept"]]


def test_oversized_names_bodies_and_properties_are_refused_with_a_reason(broker):
    assert_statuses(
        broker,
        [
            (204, "PUT", f"{TOPICS}/{'x' * 1024}"),
            (412, "PUT", f"{TOPICS}/{'x' * 1025}"),
            (412, "PUT", f"{T}/subscription/{'x' * 1025}"),
            (413, "PUT", f"{NAMESPACE}/properties", {"a": "x" * 2 * MIB}),
            (400, "PUT", f"{NAMESPACE}/properties", {"a": "x" * MIB}),
            (400, "PUT", f"{TOPICS}/u", {"a": "x" * MIB}),
            (400, "PUT", S, {"properties": {"a": "x" * MIB}}),
        ],
    )


def test_idle_http_connections_cannot_starve_the_log(start_broker):
    broker = start_broker(wrapper=["prlimit", "--nofile=400"])
    producer = RawClient(broker)
    producer.create_producer("t")
    with contextlib.ExitStack() as idle:
        for _ in range(450):
            idle.enter_context(socket.create_connection(("127.0.0.1", broker.http_port)))
        for _ in range(150):
            producer.send(entry(bytes(MIB)))
        RawClient(broker).ping()
    eventually(lambda: broker.cli("why", check=False).returncode == 0)


def test_a_page_on_another_origin_cannot_change_anything(broker):
    assert broker.request("PUT", T, headers={"Origin": "http://elsewhere.example"})[0] == 403
    assert broker.call("GET", TOPICS) == []
    assert broker.request("PUT", T, headers={"Origin": broker.admin_url})[0] == 204
