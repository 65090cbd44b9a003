"""Two processes that want one producer name."""

import raw_client as wire
from raw_client import RawClient

PRODUCER_BUSY = 16


def holder_and_challenger(broker):
    first, second = RawClient(broker), RawClient(broker)
    first.create_producer("t", more={4: "p"})
    second.write(wire.PRODUCER, {1: "t", 2: 1, 3: 1, 4: "p", 8: 5})
    first.expect(wire.PING)
    return first, second


def test_the_name_stays_with_a_producer_that_answers(broker):
    first, second = holder_and_challenger(broker)
    first.write(wire.PONG, {})
    assert second.expect(wire.ERROR)[2] == PRODUCER_BUSY
    first.send(wire.entry(b"still here"))


def test_one_that_does_not_answer_loses_it_and_is_told(broker):
    first, second = holder_and_challenger(broker)
    second.expect(wire.PRODUCER_SUCCESS)
    first.expect(wire.CLOSE_PRODUCER)
    second.send(wire.entry(b"taken over"))


def test_one_that_hangs_up_frees_it_at_once(broker):
    first, second = holder_and_challenger(broker)
    first.close()
    second.socket.settimeout(4)
    second.expect(wire.PRODUCER_SUCCESS)
