"""Schemas as the Python client declares them."""

import enum
import json

import pulsar
import pytest
from google.protobuf.duration_pb2 import Duration
from google.protobuf.timestamp_pb2 import Timestamp
from harness import QUIET, receive
from pulsar import schema
from pulsar.schema import AvroSchema, JsonSchema, Record
from scenarios import EARLIEST, NAMESPACE, TOPICS, standalone

broker = pytest.fixture(standalone, name="broker")
avro_and_json = pytest.mark.parametrize("encoding", [AvroSchema, JsonSchema])


def user(**fields):
    """A version of one record, whose name stays the same."""
    return type("User", (Record,), {"name": schema.String(), **fields})


FIRST = user()
WITH_DEFAULT = user(age=schema.Integer(default=7, required=True, required_default=True))
WITH_REQUIRED = user(age=schema.Integer(required=True))


class Color(enum.Enum):
    red = 1
    green = 2


class Inner(Record):
    _avro_namespace = "shop.parts"
    _sorted_fields = True
    size = schema.Long()


class Everything(Record):
    _avro_namespace = "shop"
    flag = schema.Boolean(required_default=True)
    count = schema.Integer(default=5, required_default=True)
    ratio = schema.Double(default=1.5, required=True, required_default=True)
    small = schema.Float(required_default=True)
    text = schema.String(default="hello", required_default=True)
    color = schema.CustomEnum(Color, required_default=True)
    inner = Inner(required_default=True)
    again = Inner(required=True)
    many = schema.Array(Inner(), required_default=True)
    named = schema.Map(schema.Array(schema.String()), required_default=True)


@avro_and_json
def test_schemas(broker, client, encoding):
    consumer = client.subscribe("t", "s", schema=encoding(FIRST))
    client.create_producer("t", schema=encoding(FIRST)).send(FIRST(name="old"))
    client.create_producer("t", schema=encoding(WITH_DEFAULT)).send(WITH_DEFAULT(name="new", age=1))
    client.create_producer("t", schema=encoding(FIRST)).send(FIRST(name="old again"))
    messages = receive(consumer, 3)
    assert [message.value().name for message in messages] == ["old", "new", "old again"]
    assert [message.schema_version()[-1] for message in messages] == ["\0", "\1", "\0"]
    for misfit in (encoding(user(name=schema.Integer())), schema.StringSchema()):
        with pytest.raises(pulsar.IncompatibleSchema):
            client.create_producer("t", schema=misfit)
        with pytest.raises(pulsar.IncompatibleSchema):
            client.subscribe("t", "other", schema=misfit)
    assert broker.call("GET", f"{TOPICS}/t/subscriptions") == ["s"]


@pytest.mark.parametrize("url", ["url", "admin_url"])
def test_a_new_reader_fetches_the_schema_of_an_old_writer(broker, url):
    broker.call("PUT", f"{TOPICS}/t/partitions", 2)
    client = pulsar.Client(getattr(broker, url), logger=QUIET)
    broker.clients.append(client)
    client.create_producer("t", schema=AvroSchema(FIRST)).send(FIRST(name="old"))
    [message] = receive(client.subscribe("t", "s", schema=AvroSchema(WITH_DEFAULT), initial_position=EARLIEST), 1)
    assert (message.value().name, message.value().age) == ("old", 7)


@avro_and_json
def test_every_field_type_is_accepted_and_can_evolve(client, encoding):
    consumer = client.subscribe("t", "s", schema=encoding(Everything))
    value = Everything(ratio=0.5, color=Color.green, again=Inner(size=1), many=[Inner(size=2)], named={"a": ["b"]})
    client.create_producer("t", schema=encoding(Everything)).send(value)
    assert receive(consumer, 1)[0].value().many[0].size == 2
    fields = {**Everything._fields, "_avro_namespace": "shop", "more": schema.String(required_default=True)}
    client.create_producer("t", schema=encoding(type("Everything", (Record,), fields)))


@pytest.mark.parametrize(
    ("strategy", "may_add", "may_drop"),
    [("FULL", False, False), ("BACKWARD", False, True), ("FORWARD", True, False), ("ALWAYS_COMPATIBLE", True, True)],
)
def test_the_strategy_decides_about_a_required_field(broker, client, strategy, may_add, may_drop):
    def may_follow(topic, old, new):
        client.create_producer(topic, schema=AvroSchema(old))
        try:
            return bool(client.create_producer(topic, schema=AvroSchema(new)))
        except pulsar.IncompatibleSchema:
            return False

    broker.call("PUT", f"{NAMESPACE}/schemaCompatibilityStrategy", strategy)
    assert (may_follow("add", FIRST, WITH_REQUIRED), may_follow("drop", WITH_REQUIRED, FIRST)) == (may_add, may_drop)


def test_an_optional_field_without_a_default_is_not_fully_compatible(client):
    client.create_producer("t", schema=AvroSchema(FIRST))
    with pytest.raises(pulsar.IncompatibleSchema):
        client.create_producer("t", schema=AvroSchema(user(age=schema.Integer())))


def record(name="R", **fields):
    """An Avro definition. A field is given as its type, or as its type and its default."""
    described = (
        {"name": key, "type": field[0], "default": field[1]}
        if isinstance(field, tuple)
        else {"name": key, "type": field}
        for key, field in fields.items()
    )
    return {"type": "record", "name": name, "fields": list(described)}


PART = record("Part", x="int")
ENUM = {"type": "enum", "name": "E", "symbols": ["A", "B"]}
DECIMAL = {"type": "bytes", "logicalType": "decimal", "precision": 4, "scale": 2}
OPTIONAL = (["null", "int"], None)
# Each verdict is that of Java Avro's SchemaValidator for mutual reading, which Pulsar applies.
CHANGES = {
    "record renamed": (record("User1", a="int"), record("User2", a="int", z=OPTIONAL), True),
    "optional record renamed": (record(a=["null", PART]), record(a=["null", {**PART, "name": "Piece"}]), True),
    "definition moved": (record(b=PART), record(a=(["null", PART], None), b="Part"), True),
    "recursive": (record(next=["null", "R"]), record(next=["null", "R"], z=OPTIONAL), True),
    "beside a decimal": (record(a=(DECIMAL, "\0")), record(a=(DECIMAL, "\0"), z=OPTIONAL), True),
    "beside a null default": (record(a=(PART, None)), record(a=(PART, None), z=OPTIONAL), True),
    "beside a foreign name": (record(名="int"), record(名="int", z=OPTIONAL), True),
    "symbol added": (record(a=ENUM), record(a={**ENUM, "symbols": ["A", "B", "C"]}), True),
    "enum renamed": (record(a=ENUM), record(a={**ENUM, "name": "F"}), False),
    "widened": (record(a="int"), record(a="long"), False),
    "made optional": (record(a="int"), record(a=["null", "int"]), False),
    "nested field retyped": (record(a=PART), record(a=record("Part", x="string")), False),
}


def test_full_compatibility_has_pulsars_verdicts(broker):
    def upload(topic, definition):
        body = {"type": "AVRO", "schema": json.dumps(definition)}
        return broker.request("POST", f"/admin/v2/schemas/public/default/{topic.replace(' ', '-')}/schema", body)[0]

    statuses = {name: (upload(name, old), upload(name, new)) for name, (old, new, _) in CHANGES.items()}
    assert statuses == {name: (200, 200 if fits else 409) for name, (_, _, fits) in CHANGES.items()}


def test_protobuf_schema_keeps_its_root_message(client):
    consumer = client.subscribe("t", "s", schema=schema.ProtobufNativeSchema(Duration))
    client.create_producer("t", schema=schema.ProtobufNativeSchema(Duration)).send(Duration(seconds=3))
    assert receive(consumer, 1)[0].value().seconds == 3
    with pytest.raises(pulsar.IncompatibleSchema):
        client.create_producer("t", schema=schema.ProtobufNativeSchema(Timestamp))


def test_raw_bytes_are_welcome_until_validation_is_enforced(broker, client):
    client.create_producer("t", schema=schema.StringSchema())
    client.create_producer("t")
    broker.call("POST", f"{NAMESPACE}/schemaValidationEnforced", True)
    with pytest.raises(pulsar.IncompatibleSchema):
        client.create_producer("t")
