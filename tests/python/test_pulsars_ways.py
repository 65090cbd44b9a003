"""Habits of Pulsar's users and tools that the comparison with Pulsar cannot show."""

import base64
import json

import pulsar
import pytest
import raw_client as wire
from avro_pairs import Definition
from raw_client import RawClient
from traffic import NAMESPACE, TOPICS, backlog, create_subscription, numbered, publish

from target import outcome

WATCH, WATCHING = 64, 65


def record(name="R", **fields):
    return {"type": "record", "name": name, "fields": [{"name": key, "type": kind} for key, kind in fields.items()]}


def enum(name, **more):
    return {"type": "enum", "name": name, "symbols": ["A"], **more}


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        (["int", "long"], "long", "ok"),
        (enum("Old"), enum("New", aliases=["Old"]), "ok"),
        (enum("Old"), enum("New"), "IncompatibleSchema"),
        (
            [record("A", a="int"), record("Empty")],
            [record("A", a="int", b="int"), record("Empty")],
            "IncompatibleSchema",
        ),
    ],
)
def test_backward_compatibility_is_avros(broker, client, old, new, expected):
    broker.call("PUT", f"{NAMESPACE}/schemaCompatibilityStrategy", "BACKWARD")
    client.create_producer("t", schema=Definition(record(f=old)))
    assert outcome(lambda: client.create_producer("t", schema=Definition(record(f=new)))) == expected


def test_a_consumer_need_only_be_able_to_read(client):
    client.create_producer("t", schema=Definition(record(id="int", label="string")))
    client.subscribe("t", "s", schema=Definition(record(id="int")))
    with pytest.raises(pulsar.IncompatibleSchema):
        client.subscribe("t", "other", schema=Definition(record(id="int", more="int")))


def test_an_invalid_json_schema_is_refused(broker):
    posted = {"type": "JSON", "schema": json.dumps(record(id="strng"))}
    status, refusal = broker.request("POST", "/admin/v2/schemas/public/default/t/schema", posted)
    assert status == 422 and "strng" in refusal["reason"]


def test_an_avro_definition_may_have_comments(broker):
    definition = "/* A licence. */ // More.\n" + json.dumps({**record(id="int"), "doc": "http://a/*b"})
    posted = {"type": "AVRO", "schema": definition}
    assert broker.request("POST", "/admin/v2/schemas/public/default/t/schema", posted)[0] == 200


@pytest.mark.parametrize(("root", "status"), [("shop.Order", 200), ("shop.Order.Line", 200), ("shop.Ordr", 422)])
def test_a_native_protobuf_schema_must_define_its_root_message(broker, root, status):
    def field(number, content):
        return bytes([number << 3 | 2, len(content)]) + content

    order = field(1, b"Order") + field(3, field(1, b"Line"))
    descriptors = field(1, field(1, b"shop.proto") + field(2, b"shop") + field(4, order))
    definition = {
        "fileDescriptorSet": base64.b64encode(descriptors).decode(),
        "rootMessageTypeName": root,
        "rootFileDescriptorName": "shop.proto",
    }
    posted = {"type": "PROTOBUF_NATIVE", "schema": json.dumps(definition)}
    assert broker.request("POST", "/admin/v2/schemas/public/default/t/schema", posted)[0] == status


@pytest.mark.parametrize(
    ("pattern", "matching"),
    [
        (r"\p{L}+", ["café", "news"]),
        (r"[\p{L}\p{N}_-]{1,100}", ["café", "n3ws", "news"]),
        (r"\p{javaLowerCase}+", ["café", "news"]),
        (r"\p{InBasicLatin}+", ["a.b", "n3ws", "news"]),
        (r"\p{Alpha}+", ["news"]),
        (r"\w+", ["n3ws", "news"]),
        (r"\Qa.b\E|[\d]", ["a.b"]),
        (r"(?!news)[a-z\d]++", ["n3ws"]),
        (r"\D+\.b", ["a.b"]),
    ],
)
def test_a_pattern_means_what_it_does_in_java(broker, client, pattern, matching):
    for name in ["news", "n3ws", "café", "a.b"]:
        client.create_producer(name)
    found = []
    for name in ["news", "n3ws", "café", "a.b"]:
        watcher, whole = RawClient(broker), rf"persistent://public/default/(?=\Q{name}\E$)(?:{pattern})"
        watcher.write(WATCH, {1: 1, 2: 1, 3: "public/default", 4: whole})
        found += [name] * (3 in watcher.expect(WATCHING))
    assert sorted(found) == matching


def test_a_name_that_a_script_encodes_only_once_is_still_found(broker, client):
    client.subscribe("a+b", "c+d%2F")
    assert broker.call("GET", f"{TOPICS}/a+b/subscriptions") == ["c+d%2F"]
    assert broker.call("GET", f"{TOPICS}/a+b/subscription/c%2Bd%252F/properties") == {}
    broker.cli("admin", "subscriptions", "create", "a+b", "e+f%2F")
    assert broker.call("GET", f"{TOPICS}/a%2Bb/subscriptions") == ["c+d%2F", "e+f%2F"]


@pytest.mark.parametrize("route", ["resetcursor", "expireMessages"])
def test_an_id_of_another_topic_or_a_misspelt_one_skips_nothing(broker, client, route):
    for topic in ["t", "other"]:
        create_subscription(broker, topic)
        [(ledger, entry)] = publish(client, topic, numbered([0]))
    path = f"{TOPICS}/t/subscription/s/{route}"
    for body, status in [({"ledgerId": ledger, "entryId": entry}, 412), ({"ledger": 1}, 204)]:
        assert (broker.request("POST", path, body)[0], backlog(broker, "t")) == (status, 1)


def test_a_route_that_ebbline_lacks_is_refused_by_its_own_name(broker):
    path = f"{NAMESPACE}/scanOffloadedLedgers"
    for method in ["GET", "POST", "PUT", "DELETE"]:
        assert broker.request(method, path) == (405, {"reason": f"{method} {path} is not supported by Ebbline"})


def test_the_backlog_is_given_in_entries_too(broker, client):
    create_subscription(broker, "t")
    publish(client, "t", numbered(range(10)), batch=5)
    stats = broker.stats("t")["subscriptions"]["s"]
    assert (stats["msgBacklog"], stats["backlogEntries"]) == (10, 2)
    lines = broker.call("GET", "/metrics").decode().splitlines()
    assert [line[-2:] for line in lines if line.startswith("ebbline_subscription_backlog_entries{")] == [" 2"]


def test_sequence_ids_from_before_deduplication_was_off_are_forgotten(broker):
    create_subscription(broker, "t")
    for is_on in [True, False, True]:
        broker.call("POST", f"{NAMESPACE}/deduplication", is_on)
        producer = RawClient(broker)
        producer.create_producer("t", more={4: "p"})
        producer.send(wire.entry(b"x"))
        producer.close()
    assert backlog(broker, "t") == 3


def test_a_policy_that_ebbline_lacks_reads_as_not_set_and_takes_only_that(broker):
    path = f"{NAMESPACE}/offloadThreshold"
    assert [broker.request("PUT", path, value)[0] for value in (1000, 0, None, -1)] == [405, 405, 405, 204]
    assert broker.call("GET", path) == -1 and broker.call("GET", f"{NAMESPACE}/offloadPolicies") is None
    assert broker.request("GET", "/admin/v2/namespaces/public/missing/offloadPolicies")[0] == 404
    broker.call("PUT", f"{TOPICS}/local")
    assert broker.call("GET", f"{TOPICS}/local/offload")["status"] == "NOT_RUN"
