"""What the broker answers to frames that a well-behaved client never sends."""

import json
import random
import struct
import zlib

import pytest
import raw_client as wire
from harness import eventually
from letterbox import Box
from raw_client import RawClient, entry, frame, sized, with_checksum
from traffic import MIB, backlog, create_subscription, exactly, numbered, publish, subscribe

MALFORMED = {
    "an empty frame": sized(b""),
    "a frame of 4 GiB": b"\xff\xff\xff\xff\0\0\0\4",
    "a command longer than its frame": struct.pack(">II", 10, 100) + bytes(6),
    "a command that is not protobuf": sized(sized(b"\xff" * 20)),
    "a command without a type": sized(sized(wire.encode({18: {}}))),
    "an HTTP request": b"GET / HTTP/1.1\r\nHost: localhost\r\n\r\n",
    "a send without a producer": frame(wire.SEND, {1: 7, 2: 0}, entry(b"x")),
}


@pytest.fixture
def raw(broker):
    """A connection with a producer on `t`, which has the subscription `s`."""
    create_subscription(broker, "t")
    raw = RawClient(broker)
    raw.create_producer("t")
    return raw


@pytest.mark.parametrize("connect", [False, True])
def test_a_malformed_frame_closes_only_its_own_connection(broker, raw, connect):
    for what, data in MALFORMED.items():
        offender = RawClient(broker, connect)
        offender.socket.sendall(data)
        assert offender.read() is None, what
        raw.send(entry(b"unharmed"))
    assert backlog(broker, "t") == len(MALFORMED)


def test_commands_with_random_fields_do_no_harm(broker, raw):
    chance = random.Random(1)
    values = [0, 1, 2, -1, 1 << 31, 1 << 63, "", "other", b"\xff", {1: 0, 2: -1}, {1: -1, 2: 1 << 40, 4: 1 << 30}]
    for number in [*range(2, 70)] * 4:
        offender = RawClient(broker)
        offender.create_producer("other")
        offender.subscribe("other", str(number))
        fields = {tag: chance.choice([1, 1, chance.choice(values)]) for tag in range(1, chance.randrange(1, 9))}
        offender.write(number, fields, chance.randbytes(chance.choice([0, 3, 40])))
        offender.close()
    raw.send(entry(b"unharmed"))


def test_frames_may_arrive_a_byte_at_a_time(raw):
    for byte in frame(wire.SEND, {1: 1, 2: 5, 6: 9}, with_checksum(entry(b"slow"))):
        raw.socket.sendall(bytes([byte]))
    receipt = raw.expect(wire.SEND_RECEIPT)
    assert (receipt[2], receipt[4]) == (5, 9)


def test_a_bad_checksum_is_refused_and_the_next_send_is_taken(client, raw):
    assert raw.send(with_checksum(entry(b"bad"), 1), wire.SEND_ERROR)[3] == wire.CHECKSUM_ERROR
    raw.send(with_checksum(entry(b"good")))
    raw.send(entry(b"no checksum"))
    assert [message.data() for message in exactly(subscribe(client, "t"), 2)] == [b"good", b"no checksum"]


def test_an_oversized_message_is_refused_with_the_limit(broker, raw):
    refusal = raw.send(entry(bytes(6 * MIB)), wire.SEND_ERROR)
    assert refusal[3] == wire.NOT_ALLOWED and str(5 * MIB).encode() in refusal[4]
    raw.send(entry(bytes(5 * MIB)))
    assert backlog(broker, "t") == 1


@pytest.mark.parametrize(
    "data",
    [b"", sized(b"\xff\xff"), struct.pack(">I", 1000) + b"short", entry(b"", {11: -1}), entry(b"", {11: 2**31 - 1})],
    ids=["nothing", "metadata not protobuf", "metadata past the end", "negative batch", "enormous batch"],
)
def test_an_entry_that_makes_no_sense_is_refused(broker, raw, data):
    assert raw.send(data, wire.SEND_ERROR)[3] == wire.NOT_ALLOWED
    assert backlog(broker, "t") == 0


def test_a_batch_that_unpacks_to_too_much_is_not_opened(broker, raw):
    raw.send(entry(zlib.compress(bytes(200 * MIB), 1), {8: 2, 9: 200 * MIB, 11: 1}))
    _, reply = broker.request("GET", "/admin/v2/persistent/public/default/t/subscription/s/position/1")
    assert len(reply) < 5 * MIB
    assert len(broker.cli("dump", broker.data_dir, "--topic", "t", "--json").stdout) < 5 * MIB


def test_a_bad_topic_name_gets_the_protocols_error(raw):
    for name in ["", "a/b", "persistent://public/default/", "http://public/default/t", "a b/c/d", "x" * 1025]:
        assert raw.subscribe(name, answer=wire.ERROR)[2] == wire.INVALID_TOPIC_NAME, name
        raw.write(wire.LOOKUP, {1: name, 2: 1})
        assert raw.expect(wire.LOOKUP_RESPONSE)[6] == wire.INVALID_TOPIC_NAME, name


def test_too_many_properties_on_a_producer_are_refused(raw):
    refusal = raw.create_producer("t", wire.ERROR, {6: [{1: str(key), 2: "v" * 1000} for key in range(100)]})
    assert refusal[2] == wire.NOT_ALLOWED and b"properties" in refusal[3]


@pytest.mark.parametrize("number", [58, 99], ids=["between-brokers", "unknown"])
def test_an_unsupported_command_is_refused_and_the_connection_lives(raw, number):
    raw.write(number, {1: 77})
    refusal = raw.expect(wire.ERROR)
    assert (refusal[1], refusal[2]) == (77, wire.NOT_ALLOWED) and b"not supported" in refusal[3]
    raw.ping()


def test_a_consumer_gets_only_what_it_has_permits_for(client, raw):
    places = publish(client, "t", numbered(range(10)))
    raw.subscribe("t")
    assert raw.receive(3) == places[:3]
    raw.ping()
    assert raw.receive(7) == places[3:]


def test_a_consumer_that_stops_reading_is_sent_a_bounded_amount(broker, client, raw):
    raw.subscribe("t")
    raw.flow(1_000_000)
    publish(client, "t", numbered(range(100), MIB))
    assert broker.stats("t")["msgOutCounter"] < 50
    assert len([raw.expect(wire.MESSAGE) for _ in range(100)]) == 100


def test_past_the_limit_a_connection_is_refused_until_another_closes(start_broker):
    broker = start_broker(wrapper=["prlimit", "--nofile=300"])
    admitted = []

    def refusal():
        client = RawClient(broker, connect=False)
        client.write(wire.CONNECT, {1: "raw"})
        number, fields, _ = client.read()
        if number != wire.CONNECTED:
            return fields[3]
        admitted.append(client)

    reason = next(filter(None, (refusal() for _ in range(300))))
    assert b"limit of %d connections" % len(admitted) in reason
    admitted.pop().close()
    eventually(lambda: refusal() is None)


def test_a_batch_with_long_lists_in_its_metadata_is_opened_in_bounded_memory(broker):
    box, client = Box(broker, maxRedeliverCount=0), RawClient(broker)
    client.create_producer("orders")
    client.send(wire.entry(wire.sized(wire.encode({3: 0})) * 20_000, {7: [b""] * 50_000, 11: 20_000}))
    client.subscribe("orders", "billing")
    [(ledger, number)] = client.receive(1)
    client.write(wire.REDELIVER, {1: 1, 2: {1: ledger, 2: number}})
    eventually(lambda: box.total == 20_000)


def test_a_schema_that_expands_beyond_bounds_is_refused(broker):
    wide = {"type": "record", "name": "Wide", "fields": [{"name": "n" * 400_000, "type": "int"}]}
    fields = [{"name": "first", "type": wide}, *({"name": f"f{n}", "type": "Wide"} for n in range(10_000))]
    definition = json.dumps({"type": "record", "name": "All", "fields": fields})
    refusal = RawClient(broker).create_producer("t", wire.ERROR, more={7: {1: "t", 3: definition, 4: 4}})
    assert b"its names take more than" in refusal[3]
