"""Transactions on a bare socket, since Apache's Python client has none."""

import raw_client as wire

NEW, ADD_PARTITIONS, ADD_SUBSCRIPTIONS, END, CONNECT = 50, 52, 54, 56, 62
INVALID_STATUS, CONFLICT, NOT_FOUND = 21, 23, 24
ROUTES = "/admin/v3/transactions"


def ask(raw, number, fields):
    """Returns the fields of the answer. Messages that arrive meanwhile are dropped."""
    raw.write(number, fields)
    while (reply := raw.read())[0] != (wire.ACK_RESPONSE if number == wire.ACK else number + 1):
        assert reply[0] == wire.MESSAGE, reply
    return reply[1]


class Transaction:
    """Each method but `send` returns the error code, or None."""

    def __init__(self, raw, seconds=600, coordinator=0):
        answer = ask(raw, NEW, {1: next(raw.ids), 2: int(seconds * 1000), 3: coordinator})
        assert 4 not in answer, answer
        self.raw, self.low, self.high = raw, answer[2], answer[3]
        self.name, self.path = f"({self.high},{self.low})", f"{self.high}/{self.low}"

    def request(self, number, value, raw=None):
        raw = raw or self.raw
        return ask(raw, number, {1: next(raw.ids), 2: self.low, 3: self.high, 4: value}).get(4)

    def add_topic(self, topic, raw=None):
        return self.request(ADD_PARTITIONS, topic, raw)

    def add_subscription(self, topic, name="s", raw=None):
        return self.request(ADD_SUBSCRIPTIONS, {1: topic, 2: name}, raw)

    def commit(self, raw=None):
        return self.request(END, 0, raw)

    def abort(self, raw=None):
        return self.request(END, 1, raw)

    def send(self, text, metadata=None, raw=None, sequence_id=None, answer=wire.SEND_RECEIPT):
        """With `answer` None it does not wait."""
        raw = raw or self.raw
        sequence_id = sequence_id or next(raw.ids)
        entry = wire.entry(text.encode(), {2: sequence_id, 22: self.low, 23: self.high, **(metadata or {})})
        raw.write(wire.SEND, {1: 1, 2: sequence_id, 4: self.low, 5: self.high}, entry)
        return answer and raw.expect(answer)

    def acknowledge(self, places, raw=None, cumulative=False):
        raw, ids = raw or self.raw, [{1: ledger, 2: number} for ledger, number in places]
        return ask(raw, wire.ACK, {1: 1, 2: int(cumulative), 3: ids, 6: self.low, 7: self.high, 8: next(raw.ids)}).get(
            4
        )
