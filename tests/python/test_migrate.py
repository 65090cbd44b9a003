"""`ebbline migrate`. The source is a second Ebbline, or with `--from-pulsar` Apache Pulsar itself."""

import json
import random
import signal
import subprocess
import sys
import time
import uuid
from contextlib import closing
from functools import partial

import pulsar
import pytest
import raw_client as wire
from harness import BINARY, ROOT, Broker, drain, eventually, receive, texts
from pulsar.schema import AvroSchema, Integer, Record, String
from raw_client import RawClient
from raw_transactions import Transaction
from roles import Role, key_file
from scenarios import batching_producer, read_all, send, send_batch
from traffic import KIB, numbered, numbers, publish, subscribe

pytestmark = pytest.mark.timeout(400)
EARLIEST = {"ledgerId": -1, "entryId": -1}
PULSAR_SETTINGS = """
systemTopicEnabled=true
topicLevelPoliciesEnabled=true
transactionCoordinatorEnabled=true
journalSyncData=false
managedLedgerMaxEntriesPerLedger=100
"""


class Pulsar(Broker):
    def __init__(self, site):
        self.port, self.clients = site.port, []
        self.url, self.admin_url = f"pulsar://{site.address}", f"http://127.0.0.1:{site.second_port}"


@pytest.fixture(scope="session")
def real_pulsar(tmp_path_factory):
    sys.path.append(str(ROOT / "bench/peers"))
    import servers

    if not (servers.INSTALLED / "pulsar").exists():
        servers.install_jars("pulsar")
    with closing(
        servers.Server(tmp_path_factory.mktemp("pulsar"), lambda site: servers.pulsar(site, PULSAR_SETTINGS))
    ) as server:
        yield Pulsar(server.site)


class Move:
    """A new namespace of a new tenant on the source, and the broker that it goes to."""

    def __init__(self, source, target):
        self.source, self.target, self.client = source, target, source.client()
        self.is_from_pulsar, self.tenant = isinstance(source, Pulsar), f"t{uuid.uuid4().hex[:8]}"
        self.name = f"{self.tenant}/apps"
        self.namespace, self.topics = f"/admin/v2/namespaces/{self.name}", f"/admin/v2/persistent/{self.name}"
        source.call(
            "PUT", f"/admin/v2/tenants/{self.tenant}", {"adminRoles": ["boss"], "allowedClusters": ["standalone"]}
        )
        source.call("PUT", self.namespace)

    def topic(self, local, *subscriptions):
        for name in subscriptions:
            self.source.call("PUT", f"{self.topics}/{local}/subscription/{name}", EARLIEST)
        return f"persistent://{self.name}/{local}"

    def arguments(self, *flags):
        return ["migrate", "--from-url", self.source.url, "--from-admin-url", self.source.admin_url, self.name, *flags]

    def run(self, *flags, **options):
        return self.target.cli(*self.arguments(*flags), **options)

    def start(self, *flags):
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        return subprocess.Popen([BINARY, *self.arguments(*flags)], env=self.target.environment, **pipes)

    def cursors(self, local):
        stats = self.source.call("GET", f"{self.topics}/{local}/internalStats")
        places = {
            name: (each["markDeletePosition"], each["individuallyDeletedMessages"])
            for name, each in stats["cursors"].items()
        }
        return stats["lastConfirmedEntry"], places

    def backlog(self, local, name="s"):
        status, stats = self.target.request("GET", f"{self.topics}/{local}/stats")
        return stats["subscriptions"].get(name, {}).get("msgBacklog") if status == 200 else None

    def consume(self, topic, name, count, acknowledges, **options):
        """On the source. Closing the consumer sends its acknowledgements."""
        with closing(subscribe(self.client, topic, name, **options)) as consumer:
            for message in receive(consumer, count):
                if acknowledges(numbers([message])[0]):
                    consumer.acknowledge(message)

    def rest(self, topic, name, count):
        """All that a consumer gets on the target."""
        with closing(subscribe(self.target.client(), topic, name)) as consumer:
            return receive(consumer, count) + drain(consumer, 150)


@pytest.fixture
def move(request, start_broker):
    source = request.getfixturevalue("real_pulsar") if request.config.getoption("from_pulsar") else start_broker()
    yield Move(source, start_broker("--cluster-name", "new"))
    source.drop_clients()


def test_each_consumer_goes_on_where_it_was_and_the_source_is_unchanged(move):
    wanted = {
        "s": lambda n: n >= 150 and n % 3 == 0,
        "new": lambda n: True,
        "done": lambda n: False,
        "a+b c/ü": lambda n: n in (0, 499),
    }
    topic = move.topic("t", "s", "new", "done", "a%252Bb%2520c%252F%25C3%25BC")
    publish(move.client, topic, numbered(range(500)))
    for name, is_left in wanted.items():
        move.consume(topic, name, 500, lambda n, is_left=is_left: not is_left(n))
    before = move.cursors("t")
    assert "Both sides agree" in move.run().stdout
    assert "Copied 0 entries" in move.run().stdout
    eventually(lambda: move.cursors("t") == before)
    move.target.crash()
    for name, is_left in wanted.items():
        expected = list(filter(is_left, range(500)))
        assert numbers(move.rest(topic, name, len(expected))) == expected


def test_messages_keep_their_metadata_batches_chunks_and_encryption(move, pem, tmp_path):
    topic, large, due = move.topic("t", "s"), random.Random(0).randbytes(11 << 20), int(time.time()) + 3600
    subprocess.run(["openssl", "rsa", "-in", pem / "broker.key", "-pubout", "-out", tmp_path / "public"], check=True)
    keys, producer = (
        pulsar.CryptoKeyReader(str(tmp_path / "public"), str(pem / "broker.key")),
        move.client.create_producer(topic),
    )
    producer.send(b"full", partition_key="k", ordering_key="o", properties={"a": "ü"}, event_timestamp=77)
    producer.send(b"later", deliver_at=due * 1000)
    send_batch(
        batching_producer(move.client, topic, compression_type=pulsar.CompressionType.ZSTD), "abc", key=str.upper
    )
    move.client.create_producer(topic, chunking_enabled=True).send(large)
    move.client.create_producer(topic, encryption_key="k", crypto_key_reader=keys).send(b"secret")
    move.run()

    def seen(client):
        messages = receive(subscribe(client, topic, crypto_key_reader=keys), 6)
        fields = [
            "data",
            "partition_key",
            "ordering_key",
            "properties",
            "event_timestamp",
            "publish_timestamp",
            "producer_name",
        ]
        return [[getattr(message, field)() for field in fields] for message in messages]

    ours = seen(move.target.client())
    assert ours == seen(move.client) and [fields[0] for fields in ours] == [b"full", b"a", b"b", b"c", large, b"secret"]
    [scheduled] = move.target.call("GET", f"/ebbline/v1/topics/{move.name}/t/scheduled")["messages"]
    assert scheduled["deliverAt"] == due * 1000


def test_policies_grants_and_partitions_carry_over_and_the_dry_run_names_what_does_not(move):
    source, namespace, topic = move.source, move.namespace, f"{move.topics}/p"
    source.call("PUT", f"{topic}/partitions", 3)
    source.call("PUT", f"{topic}/subscription/s", {**EARLIEST, "properties": {"a": "b"}})
    publish(move.client, move.topic("p"), numbered(range(30)))
    rate = {
        "dispatchThrottlingRateInMsg": 900,
        "dispatchThrottlingRateInByte": -1,
        "relativeToPublishRate": False,
        "ratePeriodInSecond": 1,
    }
    policies = {
        f"{namespace}/retention": {"retentionTimeInMinutes": 10, "retentionSizeInMB": 5},
        f"{namespace}/messageTTL": 3600,
        f"{namespace}/dispatchRate": rate,
        f"{namespace}/maxSubscriptionsPerTopic": 7,
        f"{namespace}/subscriptionTypesEnabled": ["Failover"],
        f"{topic}/maxProducers": 4,
        f"{topic}/s/dispatchRate": rate,
    }
    grants = {
        f"{namespace}/permissions/app": ["produce"],
        f"{topic}/permissions/one": ["consume"],
        f"{namespace}/permissions/subscription/s": ["one"],
    }
    quota = {"limitSize": 1 << 20, "limitTime": -1, "policy": "producer_exception"}
    for path, value in {**policies, **grants, f"{topic}/backlogQuota": quota}.items():
        source.call("POST", path, value)
    for path in (namespace, topic):
        source.call("PUT", f"{path}/properties", {"team": "billing"})
    if move.is_from_pulsar:
        source.call("PUT", f"{namespace}/offloadThreshold", 1000)
    eventually(lambda: source.call("GET", f"{topic}/backlogQuotaMap"))

    said = move.run("--dry-run").stdout
    assert said.splitlines()[1].split()[:4] == [move.name, "1", "1", "30"]
    assert (f"{move.name}: offload" in said) == move.is_from_pulsar and "message ids change" in said
    assert move.target.call("GET", "/admin/v2/tenants") == ["public"]
    move.run()
    get = partial(move.target.call, "GET")
    assert {path: get(path) for path in policies} == policies
    assert get(namespace)["auth_policies"] == source.call("GET", namespace)["auth_policies"]
    assert get(f"/admin/v2/tenants/{move.tenant}") == {"adminRoles": ["boss"], "allowedClusters": ["new"]}
    assert get(f"{topic}/backlogQuotaMap")["destination_storage"]["limitSize"] == 1 << 20
    assert get(f"{namespace}/properties") == get(f"{topic}/properties") == {"team": "billing"}
    assert get(f"{topic}/subscription/s/properties") == {"a": "b"}
    for part in (f"p-partition-{index}" for index in range(3)):
        assert (
            move.backlog(part) == source.call("GET", f"{move.topics}/{part}/stats")["subscriptions"]["s"]["msgBacklog"]
        )


def test_schemas_keep_their_versions(move):
    topic, path = move.topic("t", "s"), f"/admin/v2/schemas/{move.name}/t"
    move.source.call("POST", f"{path}/schema", {"type": "STRING", "schema": "", "properties": {}})
    move.source.call("DELETE", f"{path}/schema")
    first, second = (
        type("R", (Record,), {"id": Integer()}),
        type("R", (Record,), {"id": Integer(), "name": String(default=None, required_default=True)}),
    )
    move.source.call("PUT", f"{move.namespace}/schemaCompatibilityStrategy", "ALWAYS_COMPATIBLE")
    move.client.create_producer(topic, schema=AvroSchema(first)).send(first(id=1))
    move.client.create_producer(topic, schema=AvroSchema(second)).send(second(id=2, name="b"))
    move.run()
    theirs, ours = (each.call("GET", f"{path}/schemas")["getSchemaResponses"] for each in (move.source, move.target))
    assert ours == theirs and ours[0]["version"] > 0
    messages = receive(subscribe(move.target.client(), topic, schema=AvroSchema(second)), 2)
    assert [(message.value().id, message.value().name) for message in messages] == [(1, None), (2, "b")]


def test_killing_either_process_at_any_point_loses_and_doubles_nothing(move):
    topic, count, chance = move.topic("t", "s"), 3000, random.Random(1)
    publish(move.client, topic, numbered(range(count), 20 * KIB))
    move.consume(topic, "s", 600, lambda n: n % 2)
    reached = []
    for turn in range(6):
        before, process = move.backlog("t") or 0, move.start()
        eventually(
            lambda before=before, process=process: (move.backlog("t") or 0) != before or process.poll() is not None, 60
        )
        time.sleep(chance.random() * 0.02)
        if turn % 2:
            move.target.crash()
        process.kill()
        process.communicate()
        reached.append(move.backlog("t"))
    move.run()
    expected = [n for n in range(count) if n >= 600 or n % 2 == 0]
    assert numbers(move.rest(topic, "s", len(expected))) == expected, reached


def test_following_ends_with_a_last_pass(move):
    topic = move.topic("t", "s")
    publish(move.client, topic, numbered(range(10)))
    process = move.start("--follow")
    try:
        assert "following" in process.stderr.readline()
        publish(move.client, topic, numbered(range(10, 20)))
        publish(move.client, move.topic("new", "s"), numbered(range(3)))
        move.consume(topic, "s", 20, lambda n: n < 5)
        eventually(lambda: (move.backlog("t"), move.backlog("new")) == (15, 3), 30)
        publish(move.client, topic, numbered([20]))
        move.consume(topic, "s", 16, lambda n: n != 7 and n < 19)
        process.send_signal(signal.SIGINT)
        assert "Both sides agree" in process.communicate(timeout=60)[0] and process.returncode == 0
    finally:
        process.kill()
    assert numbers(move.rest(topic, "s", 3)) == [7, 19, 20]


def test_a_difference_fails_the_comparison_and_holds_back_the_ttl(move):
    topic = move.topic("t", "s")
    publish(move.client, topic, numbered(range(10)))
    move.run()
    move.target.call("POST", f"{move.topics}/t/subscription/s/skip/4")
    result = move.run(check=False)
    assert result.returncode == 1 and '"s" has 10 entries left in Pulsar, and 6 in Ebbline; if it' in result.stdout
    move.target.call("POST", f"{move.namespace}/messageTTL", 1)
    time.sleep(1.5)
    move.target.crash()
    assert move.backlog("t") == 6
    move.target.call("DELETE", result.stdout.split("DELETE ")[1].split()[0])
    eventually(lambda: move.backlog("t") == 0)


def test_no_stricter_policy_of_a_higher_level_takes_what_is_being_copied(move, start_broker, tmp_path):
    (tmp_path / "broker.conf").write_text("ttlDurationDefaultInSeconds=1\nmaxTopicsPerNamespace=1")
    move.target = start_broker("--config", tmp_path / "broker.conf")
    for local in "ab":
        topic = move.topic(local, "s")
        move.source.call("POST", f"{move.topics}/{local}/messageTTL?messageTTL=3600")
        eventually(lambda local=local: move.source.call("GET", f"{move.topics}/{local}/messageTTL") == 3600)
        publish(move.client, topic, numbered(range(10)))
    move.source.call("POST", f"{move.namespace}/messageTTL", 1)
    time.sleep(1.5)
    assert "Both sides agree" in move.run().stdout
    assert [move.backlog(local) for local in "ab"] == [10, 10]
    assert move.target.request("PUT", f"{move.topics}/c")[0] == 412


def test_what_is_removed_from_the_source_between_runs_is_named(move):
    for local in ("t", "gone", "pay__transaction_log"):
        move.topic(local, "s", "old")
    settings = {
        f"{move.namespace}/permissions/app": ["produce"],
        f"{move.topics}/t/permissions/one": ["consume"],
        f"{move.namespace}/maxProducersPerTopic": 3,
        f"{move.topics}/t/maxConsumers": 3,
    }
    for path, value in settings.items():
        move.source.call("POST", path, value)
    eventually(lambda: move.source.call("GET", f"{move.topics}/t/maxConsumers"))
    assert "Only Ebbline" not in move.run().stdout and move.backlog("pay__transaction_log") == 0
    for path in [*settings, f"{move.topics}/gone?force=true", f"{move.topics}/t/subscription/old"]:
        move.source.call("DELETE", path)
    eventually(lambda: not move.source.call("GET", f"{move.topics}/t/maxConsumers"))
    named = move.run().stdout.split("Only Ebbline has this")[1].splitlines()[1:-1]
    assert {line.split(move.name)[1] for line in named} == {
        ': a grant to the role "app"',
        ": the policy maxProducersPerTopic",
        "/gone: the topic",
        '/t: a grant to the role "one"',
        "/t: the policy maxConsumers",
        '/t: the subscription "old"',
    }


def test_acknowledgements_within_batches_are_copied_on_request(move):
    topic = move.topic("t", "s")
    publish(move.client, topic, numbered(range(30)), batch=10)
    move.consume(topic, "s", 30, lambda n: n not in (3, 25, 26), batch_index_ack_enabled=True)
    before = move.cursors("t")
    move.run()
    assert move.backlog("t") == 20
    move.run("--batch-acks")
    consumer = subscribe(move.target.client(), topic, batch_index_ack_enabled=True)
    assert numbers(receive(consumer, 3) + drain(consumer, 150)) == [3, 25, 26]
    eventually(lambda: move.cursors("t") == before)


def test_only_committed_messages_are_copied(move):
    topic, raw = move.topic("t", "s"), RawClient(move.source)
    move.client.create_producer(topic).send(b"plain")
    # Pulsar starts a coordinator when it is looked up.
    move.source.call("GET", "/lookup/v2/topic/persistent/pulsar/system/transaction_coordinator_assign-partition-0")
    raw.write(62, {1: next(raw.ids), 2: 0})
    raw.expect(63)
    raw.create_producer(topic, more={12: 1})
    for text, end in [("aborted", Transaction.abort), ("committed", Transaction.commit), ("last", Transaction.abort)]:
        transaction = Transaction(raw)
        assert transaction.add_topic(topic) is None
        transaction.send(text, answer=wire.SEND_RECEIPT)
        assert end(transaction) is None
    move.run()
    assert texts(move.rest(topic, "s", 2)) == ["plain", "committed"]


def test_a_compacted_topic_keeps_the_keys_that_only_compaction_has(move):
    if not move.is_from_pulsar:
        pytest.skip("only Pulsar keeps a compacted copy")
    topic, path = move.topic("t", "early"), f"{move.topics}/t"
    producer = move.client.create_producer(topic)
    for number in range(250):
        send(producer, [str(number)], partition_key=str(min(number, 3)))
    move.source.call("PUT", f"{path}/compaction")
    eventually(lambda: move.source.call("GET", f"{path}/compaction")["status"] == "SUCCESS", 60)
    move.source.call("DELETE", f"{path}/subscription/early")
    send(producer, ["250"], partition_key="1")
    eventually(
        lambda: (
            move.source.call("POST", f"{path}/trim")
            or move.source.call("GET", f"{path}/internalStats")["numberOfEntries"] < 100
        )
    )
    move.run()
    reader = move.target.client().create_reader(topic, pulsar.MessageId.earliest, is_read_compacted=True)
    assert numbers(read_all(reader)) == [0, 2, 249, 250]


def test_age_deduplication_dead_letters_and_termination_go_on(move):
    move.source.call("POST", f"{move.namespace}/deduplication", True)
    topic, letters = move.topic("t", "s"), move.topic("t-s-DLQ", "keeps")
    move.client.create_producer(topic, producer_name="p").send(b"x", sequence_id=7)
    move.client.create_producer(letters).send(b"failed")
    move.source.call("POST", f"{move.topics}/t-s-DLQ/terminate")
    time.sleep(2)
    move.run()
    assert move.target.call("GET", f"{move.topics}/t/stats")["oldestBacklogMessageAgeSeconds"] >= 2
    assert move.target.client().create_producer(topic, producer_name="p").last_sequence_id() == 7
    assert json.loads(move.target.cli("dlq", "list", topic, "s", "--json").stdout)["total"] == 1
    assert move.target.call("GET", f"{move.topics}/t-s-DLQ/internalStats")["state"] == "Terminated"


def test_each_side_gets_its_own_token_and_a_mistake_is_named(start_broker, tmp_path):
    source, target = start_broker("--token-secret-key", key_file(tmp_path)), start_broker()
    admin = Role(source, "admin")
    admin.cli("admin", "subscriptions", "create", "t", "s")
    admin.cli("produce", "t", "-m", "x")
    command = ["migrate", "--from-url", source.url, "--from-admin-url", source.admin_url]
    assert "authentication is required" in target.cli(*command, check=False).stderr
    assert "acme/apps" in target.cli(*command, "--from-token", admin.token, "acme/apps", check=False).stderr
    assert "Copied 1 entry" in target.cli(*command, "--from-token", admin.token).stdout
