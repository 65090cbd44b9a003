"""The coordinator's answers, conflicts between acknowledgements, and the routes about transactions."""

import time
from types import SimpleNamespace

import raw_client as wire
from raw_client import RawClient
from raw_transactions import CONNECT, ROUTES, Transaction, ask

GET_LAST_MESSAGE_ID, EXCLUSIVE, SHARED = 29, 0, 1
COORDINATOR = "persistent://pulsar/system/transaction_coordinator_assign-partition-0"


def connect(target, topic, kind=SHARED):
    """It produces to the topic, and has the subscription `s` there."""
    raw = RawClient(SimpleNamespace(port=int(target.url.rsplit(":", 1)[1])))
    for name in [COORDINATOR, topic]:
        ask(raw, wire.LOOKUP, {1: name, 2: next(raw.ids)})
    assert 2 not in ask(raw, CONNECT, {1: next(raw.ids), 2: 0})
    raw.create_producer(topic)
    raw.write(wire.SUBSCRIBE, {1: topic, 2: "s", 3: kind, 4: 1, 5: next(raw.ids), 13: 1})
    raw.expect(wire.SUCCESS)
    return raw


def begin(raw, topic, **options):
    transaction = Transaction(raw, **options)
    assert [transaction.add_topic(topic), transaction.add_subscription(topic)] == [None, None]
    return transaction


def received(raw, count):
    for _ in range(count):
        raw.send(wire.entry(b"plain"))
    return raw.receive(count)


def endings(target, topic):
    raw = connect(target, topic)
    for first in ["commit", "abort", "time-out"]:
        transaction = begin(raw, topic, seconds=1 if first == "time-out" else 60)
        transaction.send(first)
        answer = time.sleep(3) if first == "time-out" else getattr(transaction, first)()
        time.sleep(0.5)
        afterwards = [transaction.commit(), transaction.abort(), transaction.add_topic(topic)]
        target.observe(f"{first}, and then a commit, an abort and a new topic", [answer, *afterwards])
    raw.send(wire.entry(b"plain"))
    raw.flow(10)
    target.observe("what a consumer gets", [raw.read()[2][-5:].decode() for _ in range(2)])


def last_message(target, topic):
    raw = connect(target, topic)
    places = {wire.place_in(raw.send(wire.entry(b"before"))[3]): "before"}
    transaction = begin(raw, topic)
    places[wire.place_in(transaction.send("within")[3])] = "within"
    places[wire.place_in(raw.send(wire.entry(b"behind"))[3])] = "behind"
    for moment in ["open", "aborted"]:
        last = wire.place_in(ask(raw, GET_LAST_MESSAGE_ID, {1: 1, 2: next(raw.ids)})[1])
        target.observe(f"the last message while a transaction is {moment}", places.get(last))
        transaction.abort()


def conflicts(target, topic):
    raw = connect(target, topic)
    places, first, second = received(raw, 3), begin(raw, topic), begin(raw, topic)
    raw.acknowledge(places[:1])
    target.observe("acknowledging what is acknowledged", first.acknowledge(places[:1]))
    answers = [transaction.acknowledge(places[1:2]) for transaction in [first, first, second]]
    target.observe("acknowledging once, again, and in another transaction", answers)
    target.observe("acknowledging after the other's commit", [first.commit(), second.acknowledge(places[1:2])])
    target.observe("acknowledging and aborting", [second.acknowledge(places[2:]), second.abort(connect(target, topic))])
    raw.flow(1)
    target.observe("the redelivery count after an abort", raw.expect(wire.MESSAGE).get(3))


def cumulative_conflicts(target, topic):
    raw = connect(target, topic, EXCLUSIVE)
    places, first, second = received(raw, 4), begin(raw, topic), begin(raw, topic)
    attempts = [(first, 1), (first, 1), (first, 0), (first, 2), (second, 3)]
    answers = [transaction.acknowledge([places[index]], cumulative=True) for transaction, index in attempts]
    target.observe("cumulative: once, again, earlier, later, and in another transaction", answers)
    answers = [first.commit(), *(second.acknowledge([places[index]], cumulative=True) for index in [2, 3])]
    target.observe("cumulative after the other's commit", [*answers, second.commit()])


def routes(target, topic):
    raw, path = connect(target, topic, EXCLUSIVE), topic.removeprefix("persistent://")
    places, transaction = received(raw, 2), begin(raw, topic)
    transaction.acknowledge(places[:1])
    transaction.send("within")
    lookups = {
        "coordinatorStats": "?coordinatorId=0",
        "transactionMetadata": f"/{transaction.path}",
        "transactionBufferStats": f"/{path}",
        "transactionInBufferStats": f"/{path}/{transaction.path}",
        "pendingAckStats": f"/{path}/s",
        "transactionInPendingAckStats": f"/{path}/s/{transaction.path}",
    }
    for route, rest in lookups.items():
        reply = target.call("GET", f"{ROUTES}/{route}{rest}")
        target.observe_fields(route, reply)
        target.observe(route, {name: reply.get(name) for name in ["state", "status", "timeoutAt", "ongoingTxnSize"]})
    for name, (ledger, entry) in zip(["claimed", "unclaimed"], places, strict=True):
        target.observe(name, target.call("GET", f"{ROUTES}/positionStatsInPendingAck/{path}/s/{ledger}/{entry}"))
    target.observe_fields("coordinators", target.call("GET", f"{ROUTES}/coordinators"))
    slow = [list(target.call("GET", f"{ROUTES}/slowTransactions/{ms}")) == [transaction.name] for ms in [0, 600_000]]
    target.observe("slow transactions", slow)
    for moment in ["open", "aborted"]:
        requests = [("GET", "transactionMetadata"), ("POST", "abortTransaction")]
        statuses = [target.request(method, f"{ROUTES}/{route}/{transaction.path}")[0] for method, route in requests]
        target.observe(f"reading and aborting a transaction that is {moment}", statuses)


def transactions(target):
    namespace = target.new_namespace("transactions")
    for scenario in [endings, last_message, conflicts, cumulative_conflicts, routes]:
        scenario(target, f"persistent://{namespace}/{scenario.__name__}")
