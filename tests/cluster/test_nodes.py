"""Nodes that come and go, and features that span them."""

import os
import random
import re
import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import pulsar
import pytest
from harness import BINARY, HTTP, ROOT, drain, eventually, receive, texts
from letterbox import SHARED, Box, nack, payloads
from nodes import name_of
from scenarios import NAMESPACE, TOPICS


def counts(cluster):
    return sorted(map(len, cluster.shards().values()))


def metric(node, name):
    lines = node.call("GET", "/metrics").decode().splitlines()
    return sum(float(line.split()[-1]) for line in lines if line.startswith(name + "{"))


def take_over(cluster, node):
    node.kill()
    cluster.use(cluster.running()[0])
    cluster.settle()


def test_shards_spread_evenly_with_few_moves(cluster):
    before = cluster.shards()
    assert counts(cluster) == [2, 2, 2]
    fourth = cluster.add_node("3")
    assert len(cluster.status(fourth)["nodes"]) == 4 and metric(fourth, "ebbline_shard_owned") == 1
    cluster.settle()
    assert counts(cluster) == [1, 1, 2, 2]
    assert all(set(cluster.shards()[name]) <= set(shards) for name, shards in before.items())

    cluster.cli("cluster", "drain", name_of(fourth))
    assert counts(cluster) == [0, 2, 2, 2]
    assert re.search(rf"{name_of(fourth)} +drained", cluster.cli("cluster", "status").stdout)
    eventually(lambda: not any((fourth.data_dir / "shards").iterdir()))
    assert fourth.stop() == 0
    assert "no node is named" in cluster.cli("cluster", "drain", "nobody", check=False).stderr
    assert sum(metric(node, "ebbline_shard_takeovers_total") for node in cluster.running()) == 0

    take_over(cluster, cluster.nodes[0])
    assert counts(cluster) == [3, 3]
    assert sum(metric(node, "ebbline_shard_takeovers_total") for node in cluster.running()) == 2


def test_new_shards_get_the_new_topics(cluster):
    cluster.call("PUT", f"{TOPICS}/old/partitions", 12)
    assert "can only grow" in cluster.cli("cluster", "set-shards", 5, check=False).stderr
    cluster.cli("cluster", "set-shards", 9)
    cluster.settle()
    for number in range(6):
        cluster.call("PUT", f"{TOPICS}/new-{number}")
    assert counts(cluster) == [3, 3, 3]
    assert [each["topics"] for each in cluster.status(cluster.nodes[0])["shards"]] == [2] * 9


def test_any_node_answers_for_all_partitions_and_counts_only_its_own(cluster):
    cluster.call("PUT", f"{TOPICS}/t/partitions", 3)
    assert {cluster.owner(f"t-partition-{index}").url for index in range(3)} == {node.url for node in cluster.nodes}
    cluster.call("PUT", f"{TOPICS}/t/subscription/s", {})
    cluster.cli("produce", "t", "-m", "x", "-n", 9)
    for node in cluster.nodes:
        assert node.call("GET", f"{TOPICS}/t/partitioned-stats")["subscriptions"]["s"]["msgBacklog"] == 9
        assert node.call("GET", "/ebbline/v1/totals")["msgInCounter"] == 9
        assert node.call("GET", "/ebbline/v1/storage")["total"] == 3
        assert node.call("GET", "/admin/v2/brokers/standalone") == sorted(map(name_of, cluster.nodes))
        assert node.call("GET", "/status.html") == b"OK"
        assert metric(node, "pulsar_in_messages_total") == 3
        for alarm in ["ebbline_unserved_shards", "ebbline_etcd_failing", "ebbline_metadata_outdated"]:
            assert f'{alarm}{{cluster="standalone"}} 0' in node.call("GET", "/metrics").decode()
    assert cluster.cli("consume", "t", "-s", "s", "-n", 9).stdout == "x\n" * 9
    assert "snapshot of etcd" in cluster.cli("backup", cluster.data_dir / "backup", check=False).stderr


def test_the_command_line_follows_a_topic_that_moves(cluster):
    cluster.call("PUT", f"{TOPICS}/t/subscription/s", {})
    owner = cluster.owner("t")
    cluster.use(next(node for node in cluster.nodes if node is not owner))
    with ThreadPoolExecutor() as pool:
        consumed = pool.submit(cluster.cli, "consume", "t", "-s", "s")
        eventually(lambda: cluster.stats("t")["subscriptions"]["s"]["consumers"])
        owner.kill()
        cluster.cli("produce", "t", "-m", "after")
        assert consumed.result().stdout == "after\n"


def test_a_node_is_not_healthy_before_it_can_serve(start_cluster, etcd, minio):
    cluster = start_cluster(etcd, count=1)
    first, seen = cluster.nodes[0], []
    second = cluster.add_node("1")
    assert second.stop() == 0
    # It keeps its shards until its lease runs out.
    first.process.send_signal(signal.SIGSTOP)
    with ThreadPoolExecutor() as pool:
        started = pool.submit(second.start)
        while not seen or seen[-1] != 200:
            try:
                seen.append(second.request("GET", "/status.html")[0])
            except OSError:
                assert not started.done()
            time.sleep(0.05)
        started.result()
    assert seen[0] == 503 and metric(second, "ebbline_shard_owned") >= 3


def test_a_change_is_in_force_on_every_node_when_it_is_answered(cluster):
    for seconds in range(1, 20):
        random.choice(cluster.nodes).call("POST", f"{NAMESPACE}/messageTTL", seconds)
        assert [node.call("GET", f"{NAMESPACE}/messageTTL") for node in cluster.nodes] == [seconds] * 3


def test_deduplication_schemas_delays_quotas_and_patterns_hold_through_a_takeover(cluster):
    cluster.call("POST", f"{NAMESPACE}/deduplication", True)
    cluster.call("PUT", f"{TOPICS}/t/subscription/s", {})
    owner, string = cluster.owner("t"), pulsar.schema.StringSchema()
    cluster.use(next(node for node in cluster.nodes if node is not owner))
    client = cluster.client()
    cluster.call("PUT", f"{TOPICS}/w-spread/partitions", 3)
    watcher = client.subscribe(re.compile("persistent://public/default/w-.*"), "s")
    producer = client.create_producer("t", producer_name="p", schema=string)
    producer.send("first", sequence_id=7)
    due = int(time.time()) + 8
    producer.send("later", sequence_id=8, deliver_at=due * 1000)
    producer.close()
    cluster.call("POST", f"{TOPICS}/t/backlogQuota", {"limitSize": 10_000, "policy": "producer_exception"})
    take_over(cluster, owner)

    with pytest.raises(pulsar.IncompatibleSchema):
        client.create_producer("t", schema=pulsar.schema.AvroSchema(type("R", (pulsar.schema.Record,), {})))
    producer = client.create_producer("t", producer_name="p", schema=string)
    assert producer.last_sequence_id() == 8
    producer.send("again", sequence_id=7)
    assert texts(receive(client.subscribe("t", "s", SHARED), 2)) == ["first", "later"] and time.time() >= due
    with pytest.raises(pulsar.ProducerBlockedQuotaExceededException):
        for number in range(9, 20):
            producer.send("x" * 5000, sequence_id=number)
    cluster.cli("produce", "w-spread", "-m", "seen", "-n", 3)
    assert texts(receive(watcher, 3)) == ["seen"] * 3


def test_a_shard_without_clients_expires_and_reclaims_after_a_takeover(cluster, minio):
    cluster.call("PUT", f"{TOPICS}/t/subscription/s", {})
    cluster.call("POST", f"{TOPICS}/t/messageTTL?messageTTL=8")
    (cluster.data_dir / "big").write_bytes(os.urandom(1 << 20))
    cluster.cli("produce", "t", "-f", cluster.data_dir / "big", "-n", 80)

    def bucket_bytes():
        return int(subprocess.run(["du", "-sb", minio.directory / "data/c"], capture_output=True).stdout.split()[0])

    assert bucket_bytes() > 60 << 20
    take_over(cluster, cluster.owner("t"))
    eventually(lambda: bucket_bytes() < 20 << 20, 90)


def test_letters_and_replays_cross_nodes_exactly_once_under_kills(cluster):
    box, sent = Box(cluster, partitions=3, maxRedeliverCount=0), sorted(map(str, range(60)))
    box.send(*sent)
    consumer = box.subscribe()
    nack(consumer, 60)
    box.await_letters(60)
    consumer.close()
    holder = cluster.owner(box.dlq)
    cluster.use(next(node for node in cluster.nodes if node is not holder))
    with ThreadPoolExecutor() as pool:
        pool.submit(cluster.request, "POST", f"{box.path}/dead-letters/replay", {"ratePerSecond": 20})
        eventually(lambda: box.total < 50)
        holder.kill()
    cluster.settle()
    box.replay()
    cluster.drop_clients()
    consumer = box.subscribe()
    replayed = receive(consumer, 60) + drain(consumer)
    assert sorted(texts(replayed)) == sent and box.total == 0
    for message in replayed:
        consumer.negative_acknowledge(message)
    assert sorted(payloads(box.await_letters(60))) == sent


@pytest.mark.timeout(900)
def test_the_java_scenarios(start_cluster, etcd):
    cluster = start_cluster(etcd, "--reclaim-grace", "60s")
    # These two are about there being one broker, which a port mapping can hide.
    others = "-Dtest=*Test,!AdminTenantsTest#describesOneClusterWithOneBroker,!TopicsTest#advertisedAddress"
    subprocess.run([ROOT / "tests/clients/java/run", others], env=cluster.environment, check=True)


def test_the_local_cluster_starts_and_leaves_nothing():
    offset = random.randrange(10_000, 20_000, 100)
    command, environment = [ROOT / "tools/local-cluster", str(offset)], os.environ | {"EBBLINE_BINARY": str(BINARY)}
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True) as script:
        try:
            said = ""
            while "Ready" not in said:
                assert (line := script.stdout.readline()), said
                said += line
            assert len(re.findall(r" serving ", said)) == 3
            subprocess.run(
                [BINARY, "--url", f"pulsar://127.0.0.1:{6660 + offset}", "produce", "t", "-m", "x"], check=True
            )
        finally:
            script.terminate()
    assert not os.path.exists(re.search(r"logs are in (\S+)\. ", said)[1])
    with pytest.raises(OSError):
        HTTP.open(f"http://127.0.0.1:{8080 + offset}/status.html")
