"""Whose a transaction is, its limits, and where an operator sees it."""

import re

import raw_client as wire
import raw_transactions as protocol
from raw_client import RawClient
from raw_transactions import NOT_FOUND, ROUTES, Transaction, ask
from roles import AUTHORIZATION_ERROR, Role, key_file
from traffic import NAMESPACE, TOPICS, create_subscription, dump, numbered, publish

END_OF_TOPIC = 27
COORDINATORS = "persistent/pulsar/system/transaction_coordinator_assign"


def test_a_transaction_belongs_to_the_role_that_began_it(start_broker, tmp_path):
    broker = start_broker("--token-secret-key", key_file(tmp_path), "--superuser-roles", "root")
    root, owner, other, stranger = (Role(broker, name) for name in ["root", "owner", "other", "stranger"])
    for role in [owner, other]:
        root.call("POST", f"{NAMESPACE}/permissions/{role.name}", ["produce", "consume"])
    own, intruder = owner.raw(), other.raw()
    for raw in [own, intruder]:
        raw.create_producer("t")
        raw.subscribe("t")
    place, transaction = wire.place_in(own.send(wire.entry(b"plain"))[3]), Transaction(own)
    transaction.send("own")
    assert b"neither the owner" in transaction.send("foreign", raw=intruder, answer=wire.SEND_ERROR)[4]
    attempts = [transaction.acknowledge([place], intruder), transaction.add_topic("t", intruder)]
    assert [*attempts, transaction.commit(intruder), transaction.abort(intruder)] == [NOT_FOUND] * 4
    assert other.status("POST", f"{ROUTES}/abortTransaction/{transaction.path}") == 403
    assert root.call("GET", f"{ROUTES}/transactionMetadata/{transaction.path}")["owner"] == "owner"
    assert transaction.commit(root.raw()) is None and root.stats("t")["msgInCounter"] == 2

    assert stranger.call("GET", f"/admin/v2/{COORDINATORS}/partitions") == {"partitions": 1}
    assert stranger.status("GET", f"/lookup/v2/topic/{COORDINATORS}-partition-0") == 200
    assert stranger.status("PUT", f"/admin/v2/{COORDINATORS}/partitions", 2) == 403
    strange = Transaction(stranger.raw())
    assert [strange.add_topic("t"), strange.add_subscription("t")] == [AUTHORIZATION_ERROR] * 2


def test_what_is_beyond_a_limit_or_makes_no_sense_is_refused_with_its_reason(broker):
    raw = RawClient(broker)
    assert b"30 days" in ask(raw, protocol.NEW, {1: 1, 2: 2**64 - 1})[5]
    assert b"no coordinator 7" in ask(raw, protocol.NEW, {1: 1, 2: 1000, 3: 7})[5]
    assert b"no coordinator 300" in ask(raw, protocol.CONNECT, {1: 1, 2: 300})[3]
    assert b"is no topic" in raw.create_producer(COORDINATORS.replace("/", "://", 1), wire.ERROR)[3]
    transaction = Transaction(raw)
    assert transaction.add_topic([str(number) for number in range(10_001)]) == wire.NOT_ALLOWED
    assert [transaction.add_topic("a/b"), transaction.request(protocol.END, 2)] == [wire.INVALID_TOPIC_NAME, 22]
    raw.create_producer("non-persistent://public/default/t")
    assert b"non-persistent" in transaction.send("x", answer=wire.SEND_ERROR)[4]
    for _ in range(9999):
        Transaction(raw)
    assert b"10000 open transactions" in ask(raw, protocol.NEW, {1: 1, 2: 1000})[5]
    broker.crash()
    raw = RawClient(broker)
    assert transaction.abort(raw) is None and Transaction(raw).commit() is None


def test_dump_and_the_metrics_show_transactions(broker, client):
    create_subscription(broker, "t")
    places, raw = publish(client, "t", numbered(range(2))), RawClient(broker)
    raw.create_producer("t")
    raw.subscribe("t")
    assert Transaction(raw).abort() is None
    transaction = Transaction(raw)
    assert transaction.acknowledge(places) is None
    first = "{}:{}".format(*wire.place_in(transaction.send("open")[3]))
    report = dump(broker)
    assert [(each["number"], each["status"]) for each in report["transactions"]] == [(str(transaction.low), "OPEN")]
    expected = {"id": transaction.name, "firstEntry": first, "sentEntries": 1, "acknowledgedEntries": {"s": 2}}
    assert report["topics"][0]["transactions"] == [expected]
    assert transaction.name in broker.cli("dump", broker.data_dir).stdout
    metrics = dict(re.findall(r"^(\w+){.*} (\d+)$", broker.call("GET", "/metrics").decode(), re.M))
    names = ["pulsar_txn_created_total", "pulsar_txn_aborted_total", "pulsar_txn_active_count"]
    assert [metrics[name] for name in [*names, "ebbline_withheld_messages"]] == ["2", "1", "1", "1"]
    assert transaction.commit() is None
    assert [ledger for ledger in dump(broker)["ledgers"] if ledger["holds"] in ("transactions", "coordinator")] == []


def test_the_end_of_a_terminated_topic_comes_after_what_is_withheld(broker):
    sending, reading = RawClient(broker), RawClient(broker)
    reading.subscribe("t")
    sending.create_producer("t")
    transaction = Transaction(sending)
    transaction.send("last")
    broker.call("POST", f"{TOPICS}/t/terminate")
    reading.flow(5)
    for _ in range(2):
        reading.ping()
    assert transaction.commit(RawClient(broker)) is None
    reading.write(wire.ACK, {1: 1, 2: 0, 3: reading.expect(wire.MESSAGE)[2]})
    reading.expect(END_OF_TOPIC)
