"""`ebbline migrate` with a cluster as its target, whose partitions lie on different nodes."""

from harness import drain, receive
from test_migrate import EARLIEST, Move
from traffic import numbered, numbers, publish, subscribe


def test_each_partition_goes_on_where_it_was_also_after_its_node_is_lost(start_broker, cluster):
    move = Move(start_broker(), cluster)
    move.source.call("PUT", f"{move.topics}/p/partitions", 3)
    move.source.call("PUT", f"{move.topics}/p/subscription/s", EARLIEST)
    topic = f"persistent://{move.name}/p"
    for index in range(3):
        publish(move.client, f"{topic}-partition-{index}", numbered(range(index, 90, 3)))
    move.consume(topic, "s", 90, lambda number: number % 2 == 0)
    assert "Both sides agree" in move.run().stdout
    cluster.crash()
    assert "Copied 0 entries" in move.run().stdout
    consumer = subscribe(cluster.client(), topic)
    assert sorted(numbers(receive(consumer, 45) + drain(consumer, 150))) == list(range(1, 90, 2))
