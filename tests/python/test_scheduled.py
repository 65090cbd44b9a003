"""Listing, cancelling and rescheduling delayed messages."""

import json

import pulsar
import pytest
from harness import eventually, receive, texts
from letterbox import (
    ADMIN,
    CHUNKED,
    EXCLUSIVE,
    HOUR_MS,
    KEY_SHARED,
    NAMESPACE,
    SHARED,
    TOPICS,
    Box,
    id_text,
    now_ms,
    sleep_until,
    stays_quiet,
    type_name,
)

SCHEDULED = f"{TOPICS}/orders/scheduled"


def schedule(box, *keys, due=None):
    """Sends a message for each key, with the key as its payload, and returns their ids."""
    producer, due = box.producer(), due or now_ms() + HOUR_MS
    return [id_text(producer.send(key.encode(), partition_key=key, deliver_at=due)) for key in keys]


def keys(broker):
    return [message["key"] for message in broker.call("GET", SCHEDULED)["messages"]]


@pytest.mark.parametrize("partitions", [0, 3])
@pytest.mark.parametrize("by", ["id", "next"])
def test_the_list_pages_soonest_first(broker, partitions, by):
    box, start = Box(broker, partitions=partitions), now_ms() + HOUR_MS
    plan, producer = {str(n): start + n * 7 % 5 for n in range(20)}, box.producer()
    ids = {key: id_text(producer.send(b"", partition_key=key, deliver_at=due)) for key, due in plan.items()}
    box.send("plain")
    listed, after = [], ""
    while (page := broker.call("GET", f"{SCHEDULED}?limit=4{after}"))["messages"]:
        assert (page["total"], len(page["messages"])) == (20, 4)
        listed += page["messages"]
        after = f"&after={page['next'] if by == 'next' else listed[-1]['id']}"
    assert [message["deliverAt"] for message in listed] == sorted(plan.values())
    assert {m["key"]: (m["id"], m["deliverAt"]) for m in listed} == {key: (ids[key], plan[key]) for key in plan}


@pytest.mark.parametrize("partitions", [0, 2])
def test_what_is_cancelled_by_id_or_key_reaches_nobody_after_a_crash(broker, partitions):
    box = Box(broker, partitions=partitions)
    first, *_ = schedule(box, "by-id", "a b/é&", "a b/é&", "kept")
    assert broker.call("DELETE", f"{SCHEDULED}/{first}") == {"cancelled": 1, "alreadyDue": 0}
    assert broker.cli("scheduled", "cancel", "orders", "--key", "a b/é&").stdout == "2 cancelled, 0 already due\n"
    broker.crash()
    assert keys(broker) == ["kept"]
    assert broker.request("DELETE", f"{SCHEDULED}/{first}")[0] == 404
    consumer = Box(broker, name="at-once", create=False).subscribe(EXCLUSIVE)
    assert texts(receive(consumer, 1)) == ["kept"]
    assert stays_quiet(consumer, 200)


def test_what_is_due_or_unknown_cannot_be_changed(broker):
    box, due = Box(broker), now_ms() + 500
    [gone] = schedule(box, "k", due=due)
    schedule(box, "k")
    sleep_until(due + 1)
    later = {"deliverAt": due + 2 * HOUR_MS}
    for method, body in (("PUT", later), ("DELETE", None)):
        for selector, expected in ((f"/{gone}", 409), ("/999:0", 404), ("/x", 400), ("", 400)):
            status, reply = broker.request(method, SCHEDULED + selector, body)
            assert status == expected and reply["reason"], (method, selector)
        assert broker.request(method, f"{TOPICS}/none/scheduled?key=k", body)[0] == 404
    for body in (None, {}, {"deliverAt": "soon"}, {"deliverAt": 2**63}, {"deliverAfter": 5}):
        assert broker.request("PUT", f"{SCHEDULED}?key=k", body)[0] == 400
    for query in ("limit=x", "after=x", "after=1:1@x"):
        assert broker.request("GET", f"{SCHEDULED}?{query}")[0] == 400
    assert broker.request("GET", f"{TOPICS}/none/scheduled")[0] == 404
    assert broker.call("PUT", f"{SCHEDULED}?key=k", later)["rescheduled"] == 1
    assert broker.call("DELETE", f"{SCHEDULED}?key=other") == {"cancelled": 0, "alreadyDue": 0}
    assert broker.call("DELETE", f"{SCHEDULED}?key=k") == {"cancelled": 1, "alreadyDue": 1}


@pytest.mark.parametrize("kind", [SHARED, KEY_SHARED], ids=type_name)
def test_rescheduling_moves_a_message_either_way_and_keeps_its_id(broker, kind):
    box = Box(broker)
    consumer, due = box.subscribe(kind), now_ms() + 700
    schedule(box, "later", due=due)
    assert broker.call("PUT", f"{SCHEDULED}?key=later", {"deliverAt": due + HOUR_MS})["rescheduled"] == 1
    [sooner] = schedule(box, "sooner")
    assert broker.call("PUT", f"{SCHEDULED}/{sooner}", {"deliverAt": due + 100})["rescheduled"] == 1
    assert id_text(receive(consumer, 1)[0].message_id()) == sooner
    assert now_ms() >= due + 100
    broker.crash()
    assert [message["deliverAt"] for message in broker.call("GET", SCHEDULED)["messages"]] == [due + HOUR_MS]
    assert texts(receive(box.subscribe(kind), 1)) == ["sooner"]
    assert box.stats["msgDelayed"] == 1


def test_a_chunked_message_is_listed_moved_and_cancelled_as_one(broker):
    box = Box(broker)
    producer, due = box.producer(chunking_enabled=True), now_ms() + HOUR_MS
    ids = [id_text(producer.send(CHUNKED, partition_key=key, deliver_at=due)) for key in "abc"]
    assert (keys(broker), broker.call("GET", SCHEDULED)["total"]) == (list("abc"), 3)
    assert broker.call("DELETE", f"{SCHEDULED}/{ids[0]}")["cancelled"] == 1
    assert broker.call("DELETE", f"{SCHEDULED}?key=b")["cancelled"] == 1
    assert broker.call("PUT", f"{SCHEDULED}?key=c", {"deliverAt": 0})["rescheduled"] == 1
    consumer = box.subscribe()
    [message] = receive(consumer, 1)
    assert (message.partition_key(), message.data()) == ("c", CHUNKED)
    consumer.acknowledge(message)
    eventually(lambda: broker.stats("orders")["storageSize"] == 0)


def test_a_cancel_that_races_with_delivery_tells_the_truth(broker):
    box = Box(broker)
    consumer, producer, start = box.subscribe(), box.producer(), now_ms() + 700
    plan = {str(n): start + 4 * n for n in range(200)}
    for key, due in plan.items():
        producer.send_async(key.encode(), None, partition_key=key, deliver_at=due)
    schedule(box, "cancelled")
    missed = set()
    for key, due in plan.items():
        sleep_until(due - int(key) % 3)
        reply = broker.call("DELETE", f"{SCHEDULED}?key={key}")
        assert reply["cancelled"] + reply["alreadyDue"] == 1
        if reply["alreadyDue"]:
            missed.add(key)
    assert broker.call("DELETE", f"{SCHEDULED}?key=cancelled")["cancelled"] == 1
    assert box.stats["msgBacklog"] == box.stats["msgOutCounter"] == len(missed)
    assert set(texts(receive(consumer, len(missed)))) == missed


def test_a_message_held_since_delays_were_off_is_not_reported_as_cancelled(broker):
    box = Box(broker)
    schedule(box, "k")
    consumer = box.subscribe()
    broker.call("POST", f"{ADMIN}/orders/delayedDelivery", {"active": False})
    receive(consumer, 1)
    broker.call("DELETE", f"{ADMIN}/orders/delayedDelivery")
    assert broker.call("DELETE", f"{SCHEDULED}?key=k")["cancelled"] == 0


def test_an_early_delivery_to_an_exclusive_subscription_does_not_prevent_a_cancel(broker):
    box, early = Box(broker), Box(broker, name="early")
    box.subscribe()
    schedule(box, "k")
    receive(early.subscribe(EXCLUSIVE), 1)
    assert broker.call("DELETE", f"{SCHEDULED}?key=k")["cancelled"] == 1
    assert (box.stats["msgBacklog"], early.stats["msgBacklog"], early.stats["unackedMessages"]) == (0, 0, 0)


def test_cancelling_makes_room_under_a_quota(broker):
    box = Box(broker)
    broker.call("POST", f"{ADMIN}/orders/backlogQuota", {"limitSize": 10, "policy": "producer_request_hold"})
    producer, results = box.producer(), []
    producer.send(b"waiting", partition_key="k", deliver_at=now_ms() + HOUR_MS)
    producer.send_async(b"held", lambda result, _: results.append(result))
    eventually(lambda: broker.stats("orders")["publishers"][0]["heldSends"])
    broker.call("DELETE", f"{SCHEDULED}?key=k")
    assert eventually(lambda: results) == [pulsar.Result.Ok]


def test_the_commands_list_move_and_cancel(broker):
    a, b, c = schedule(Box(broker), "a", "b", "c")

    def run(verb, *flags, **options):
        return broker.cli("scheduled", verb, "orders", *flags, **options)

    assert run("reschedule", "--id", a, "--deliver-after", "2h").stdout.startswith("1 rescheduled")
    first = run("list", "--limit", 2)
    assert [line.split()[0] for line in first.stdout.splitlines()] == ["ID", b, c]
    assert run("cancel", c).stdout.startswith("1 cancelled")
    rest = json.loads(run("list", "--after", first.stderr.split()[-1], "--json").stdout)
    assert [message["id"] for message in rest["messages"]] == [a]
    for refused in (["cancel"], ["cancel", c], ["reschedule", a]):
        assert run(*refused, check=False).returncode != 0
    run("cancel", "--all", stdin="n\n", check=False)
    assert run("cancel", "--all", "-f").stdout.startswith("2 cancelled")


def test_the_topic_s_delay_policy_overrides_the_namespace_s(broker):
    box = Box(broker)
    broker.cli("scheduled", "policy", "public/default", "--all-subscription-types")
    assert broker.call("GET", f"{NAMESPACE}/delay-policy") == {"allSubscriptionTypes": True}
    for body in ({}, {"allSubscriptionTypes": "yes"}, {"allSubscriptionTypes": True, "tick": 1}):
        assert broker.request("PUT", f"{TOPICS}/orders/delay-policy", body)[0] == 400
    schedule(box, "a")
    consumer = box.subscribe(EXCLUSIVE)
    assert stays_quiet(consumer)
    broker.cli("scheduled", "policy", "orders", "--all-subscription-types", "false")
    assert json.loads(broker.cli("scheduled", "policy", "orders").stdout) == {"allSubscriptionTypes": False}
    assert texts(receive(consumer, 1)) == ["a"]
    broker.cli("scheduled", "policy", "orders", "--remove")
    schedule(box, "b")
    assert stays_quiet(consumer)
