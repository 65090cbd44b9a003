"""The store on ext4, XFS and btrfs, each on a loop device. These are skipped where that may not be mounted."""

import pytest
from harness import eventually
from traffic import (
    MIB,
    assert_keeps_messages_across_a_crash,
    backlog,
    create_subscription,
    exactly,
    numbers,
    publish,
    subscribe,
)
from volumes import acknowledge, await_disk_for, kept_full, noisy, on_new_volume, send_until_refused


@pytest.fixture(params=["ext4", "xfs", "btrfs"], autouse=True)
def volume(request, broker, tmp_path):
    with on_new_volume(broker, request.param, tmp_path):
        yield


def storage(broker):
    return broker.call("GET", "/ebbline/v1/storage")


def test_it_writes_directly_and_survives_a_crash(broker):
    assert "direct writes" in broker.log
    assert_keeps_messages_across_a_crash(broker)


def test_a_full_volume_gets_its_space_back_around_survivors(broker):
    create_subscription(broker, "t")
    places = send_until_refused(broker, "t")
    kept = [number for number in range(len(places)) if number % 30 < 2]
    acknowledge(broker, "t", [at for number, at in enumerate(places) if number % 30 >= 2])
    await_disk_for(broker, len(kept) * MIB)
    # As the file system counts it, and not only as the files do.
    eventually(lambda: storage(broker)["freeBytes"] > len(places) * MIB / 2 and not storage(broker)["full"], 25)
    broker.crash()
    messages = exactly(subscribe(broker.client(), "t"), len(kept))
    assert [message.data() for message in messages] == [noisy(number, MIB) for number in kept]


def test_a_volume_that_another_program_keeps_full_restarts_and_drains(broker):
    create_subscription(broker, "t")
    places = publish(broker.client(), "t", (noisy(number, MIB) for number in range(200)))
    with kept_full(broker):
        for restart in range(5):
            broker.crash()
            assert backlog(broker, "t") == 200 - 10 * restart
            acknowledge(broker, "t", places[10 * restart : 10 * restart + 10])
        acknowledge(broker, "t", places[:-3])
        eventually(lambda: storage(broker)["liveBytes"] < 4 * MIB and storage(broker)["reclaimedBytes"] > 96 * MIB, 30)
        broker.crash()
    eventually(lambda: broker.cli("produce", "t", "-m", "200", check=False).returncode == 0, 60)
    assert numbers(exactly(subscribe(broker.client(), "t"), 4)) == [197, 198, 199, 200]
