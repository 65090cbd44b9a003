"""Pulsar's protocol on a bare socket, for what Apache's client will not send or does not show.

A protobuf message is a dict from field number to value: an int, bytes, str, dict or a list of those.
"""

import contextlib
import itertools
import socket
import struct
import threading
import time

CONNECT, CONNECTED, SUBSCRIBE, PRODUCER, SEND, SEND_RECEIPT, SEND_ERROR, MESSAGE, ACK, FLOW = range(2, 12)
SUCCESS, ERROR, CLOSE_PRODUCER, PRODUCER_SUCCESS, PING, PONG, REDELIVER = 13, 14, 15, 17, 18, 19, 20
LOOKUP, LOOKUP_RESPONSE, ACK_RESPONSE = 23, 24, 38
QUOTA_EXCEEDED, CHECKSUM_ERROR, INVALID_TOPIC_NAME, NOT_ALLOWED = 8, 9, 17, 22


def varint(number):
    number &= (1 << 64) - 1
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def encode(fields):
    parts = []
    for tag, values in fields.items():
        for value in values if isinstance(values, list) else [values]:
            if isinstance(value, int):
                parts += [varint(tag << 3), varint(value)]
            else:
                value = encode(value) if isinstance(value, dict) else value
                value = value.encode() if isinstance(value, str) else value
                parts += [varint(tag << 3 | 2), varint(len(value)), value]
    return b"".join(parts)


def decode(data):
    """Nested messages stay bytes, and of a repeated field the last value is kept."""
    stream, fields = iter(data), {}

    def number(first):
        return first if first < 128 else first & 127 | number(next(stream)) << 7

    for first in stream:
        key, value = number(first), number(next(stream))
        fields[key >> 3] = bytes(itertools.islice(stream, value)) if key & 7 == 2 else value
    return fields


def crc32c(data):
    crc = 0xFFFFFFFF
    for byte in data:
        crc ^= byte
        for _ in range(8):
            crc = crc >> 1 ^ 0x82F63B78 * (crc & 1)
    return crc ^ 0xFFFFFFFF


def sized(data):
    return struct.pack(">I", len(data)) + data


def frame(number, fields, entry=b""):
    return sized(sized(encode({1: number, number: fields})) + entry)


def entry(payload, metadata=None):
    """What follows a SEND, without the optional checksum."""
    return sized(encode({1: "raw", 2: 0, 3: int(time.time() * 1000), **(metadata or {})})) + payload


def with_checksum(data, checksum=None):
    return b"\x0e\x01" + struct.pack(">I", crc32c(data) if checksum is None else checksum) + data


def place_in(message_id):
    fields = decode(message_id)
    return fields[1], fields[2]


def serving(broker, topic):
    """The broker, or the node of a cluster that has the topic."""
    return broker.owner(topic) if hasattr(broker, "owner") else broker


class RawClient:
    """One connection. Its producer and its consumer both have the id 1."""

    def __init__(self, broker, connect=True):
        self.socket = socket.create_connection(("127.0.0.1", broker.port), timeout=15)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.input = self.socket.makefile("rb")
        self.ids = itertools.count(1)
        if connect:
            self.write(CONNECT, {1: "raw", 4: 21})
            self.expect(CONNECTED)

    def close(self):
        self.input.close()
        self.socket.close()

    def write(self, number, fields, entry=b""):
        self.socket.sendall(frame(number, fields, entry))

    def read(self):
        """The next command's number, its fields and its entry; None once the broker has hung up."""
        try:
            sizes = self.input.read(8)
        except ConnectionResetError:
            return None
        if len(sizes) < 8:
            return None
        total, command = struct.unpack(">II", sizes)
        rest = self.input.read(total - 4)
        if len(rest) < total - 4:
            return None
        envelope = decode(rest[:command])
        return envelope[1], decode(envelope[envelope[1]]), rest[command:]

    def expect(self, number):
        reply = self.read()
        if reply is None:
            raise ConnectionError("the broker hung up")
        assert reply[0] == number, reply
        return reply[1]

    def discard_replies(self):
        """Starts a thread that throws away what arrives, until the broker hangs up."""

        def discard():
            with contextlib.suppress(ConnectionResetError):
                while self.input.read1():
                    pass

        self.socket.settimeout(None)
        thread = threading.Thread(target=discard, daemon=True)
        thread.start()
        return thread

    def ping(self):
        self.write(PING, {})
        self.expect(PONG)

    def create_producer(self, topic, answer=PRODUCER_SUCCESS, more=None):
        self.write(PRODUCER, {1: topic, 2: 1, 3: next(self.ids), **(more or {})})
        return self.expect(answer)

    def send(self, entry, answer=SEND_RECEIPT):
        """With `answer` None it does not wait."""
        self.write(SEND, {1: 1, 2: next(self.ids)}, entry)
        return answer and self.expect(answer)

    def subscribe(self, topic, name="s", answer=SUCCESS):
        """Shared, from the earliest message."""
        self.write(SUBSCRIBE, {1: topic, 2: name, 3: 1, 4: 1, 5: next(self.ids), 13: 1})
        return self.expect(answer)

    def flow(self, permits):
        self.write(FLOW, {1: 1, 2: permits})

    def receive(self, count):
        """Asks for `count` unbatched messages, and returns the (ledger, entry) of each."""
        self.flow(count)
        return [place_in(self.expect(MESSAGE)[2]) for _ in range(count)]

    def acknowledge(self, places):
        """Returns once the broker has confirmed it."""
        ids = [{1: ledger, 2: number} for ledger, number in places]
        self.write(ACK, {1: 1, 2: 0, 3: ids, 8: next(self.ids)})
        assert 4 not in self.expect(ACK_RESPONSE)
