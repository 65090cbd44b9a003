"""What is kept once it is acknowledged: retention, the grace period, readers, and the levels of a policy."""

import time

import pulsar
import pytest
from harness import eventually
from traffic import (
    KIB,
    MIB,
    NAMESPACE,
    TOPICS,
    await_backlog,
    consume,
    create_subscription,
    exactly,
    holders,
    numbered,
    numbers,
    publish,
    read,
    set_retention,
    stored,
    subscribe,
)


def await_stored(broker, topic, count):
    eventually(lambda: stored(broker, topic) == count)


def test_a_message_is_kept_until_every_subscription_has_acknowledged_it(broker, client):
    quick, slow = subscribe(client, "t", "quick"), subscribe(client, "t", "slow")
    publish(client, "t", numbered(range(10)))
    consume(quick, 10)
    await_backlog(broker, "t", 0, "quick")
    assert stored(broker, "t") == 10
    consume(slow, 10, lambda number: number not in (0, 7))
    await_stored(broker, "t", 2)
    assert numbers(read(client, "t", 2)) == [0, 7]


@pytest.mark.parametrize("limits", [None, (0, 10), (10, 0)], ids=["by default", "size 0", "time 0"])
def test_without_retention_or_subscription_nothing_is_kept(broker, client, limits):
    if limits:
        set_retention(broker, *limits)
    publish(client, "t", numbered(range(10)))
    await_stored(broker, "t", 0)
    read(client, "t", 0)


def test_retention_by_size_keeps_the_newest_and_a_backlog_does_not_push_them_out(broker, client):
    set_retention(broker, 1, -1)
    consumer = subscribe(client, "t")
    publish(client, "t", numbered(range(60), 100 * KIB))
    consume(consumer, 30)
    await_stored(broker, "t", 10 + 30)
    publish(client, "t", numbered(range(60, 90), 100 * KIB))
    assert numbers(read(client, "t", 70)) == [*range(20, 90)]


def test_retained_messages_survive_a_crash_and_go_when_the_policy_shrinks(broker, client):
    set_retention(broker, -1, -1)
    publish(client, "t", numbered(range(30), 100 * KIB))
    broker.crash()
    assert numbers(read(broker.client(), "t", 30)) == [*range(30)]
    set_retention(broker, 1, 60)
    await_stored(broker, "t", 10)
    broker.call("DELETE", f"{NAMESPACE}/retention")
    await_stored(broker, "t", 0)


def test_released_messages_do_not_return_with_a_larger_policy_and_a_crash(broker, client):
    publish(client, "t", numbered(range(10)))
    await_stored(broker, "t", 0)
    set_retention(broker, -1, -1)
    broker.crash()
    assert stored(broker, "t") == 0


def test_the_most_specific_policy_wins_and_removing_it_uncovers_the_next(start_broker, tmp_path):
    config = tmp_path / "ebbline.toml"
    config.write_text('retention = { size = "1M", time = -1 }')
    broker = start_broker("--config", config)
    broker.call("PUT", f"{TOPICS}/t/partitions", 2)
    levels = [NAMESPACE, f"{TOPICS}/t", f"{TOPICS}/t-partition-0"]
    for megabytes, level in enumerate(levels, 2):
        set_retention(broker, megabytes, -1, level)
    broker.crash()
    publish(broker.client(), "t-partition-0", numbered(range(50), 100 * KIB))
    for megabytes in [4, 3, 2, 1]:
        assert broker.call("GET", f"{TOPICS}/t-partition-0/retention?applied=true")["retentionSizeInMB"] == megabytes
        await_stored(broker, "t-partition-0", 10 * megabytes)
        if levels:
            broker.call("DELETE", f"{levels.pop()}/retention")


def test_in_the_grace_period_a_late_subscriber_still_gets_the_messages(start_broker):
    broker = start_broker("--reclaim-grace", "2s")
    client, started = broker.client(), time.monotonic()
    for topic in ["unwanted", "wanted"]:
        publish(client, topic, numbered(range(3)))
    create_subscription(broker, "wanted")
    await_stored(broker, "unwanted", 0)
    assert time.monotonic() - started > 1.9
    broker.crash()
    assert numbers(exactly(subscribe(broker.client(), "wanted"), 3)) == [0, 1, 2]


def test_in_the_grace_period_a_consumer_can_seek_back(start_broker):
    broker = start_broker("--reclaim-grace", "60s")
    consumer = subscribe(broker.client(), "t")
    publish(broker.client(), "t", numbered(range(3)))
    consume(consumer, 3)
    await_backlog(broker, "t", 0)
    consumer.seek(pulsar.MessageId.earliest)
    assert numbers(exactly(consumer, 3)) == [0, 1, 2]


def test_grace_is_limited_for_a_topic_and_for_the_broker(start_broker):
    broker = start_broker("--reclaim-grace", "10m")
    client = broker.client()
    publish(client, "small", [b"spared"])
    publish(client, "t0", numbered(range(70), MIB))
    await_stored(broker, "t0", 63)
    assert numbers(read(client, "t0", 63)) == [*range(7, 70)]
    for index in range(1, 5):
        publish(client, f"t{index}", numbered(range(60), MIB))
    eventually(lambda: 128 < sum(stored(broker, f"t{index}") for index in range(5)) < 256)
    assert stored(broker, "small") == 1


def test_a_connected_reader_keeps_what_it_has_not_read(broker, client):
    reader = client.create_reader("t", pulsar.MessageId.earliest, receiver_queue_size=2)
    publish(client, "t", numbered(range(100)))
    assert holders(broker, "t")["reader"]["messages"] > 90
    assert numbers(reader.read_next(15_000) for _ in range(50)) == [*range(50)]
    eventually(lambda: 40 < stored(broker, "t") < 60)
    reader.close()
    await_stored(broker, "t", 0)


def test_ids_never_repeat_after_everything_is_reclaimed_or_deleted(broker):
    places = []
    for upset in [broker.crash, lambda: broker.call("DELETE", f"{TOPICS}/t"), broker.crash, lambda: None]:
        places += publish(broker.client(), "t", numbered(range(3)))
        await_stored(broker, "t", 0)
        upset()
    assert places == sorted(set(places))
