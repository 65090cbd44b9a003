"""A wall clock that was wrong, and time during which the broker was down."""

import pytest
from harness import eventually
from letterbox import restart
from traffic import (
    NAMESPACE,
    await_backlog,
    backlog,
    create_subscription,
    numbered,
    publish,
    set_quota,
    set_retention,
    set_ttl,
    stored,
    subscribe,
)

DAY = 86_400


def publish_one_a_day_ahead_and_100_on_time(broker, step):
    step(DAY)
    publish(broker.client(), "t", [b"ahead"])
    step(0)
    publish(broker.client(), "t", numbered(range(100)))


@pytest.mark.parametrize("restarts", [False, True])
@pytest.mark.parametrize("policy", ["ttl", "quota"])
def test_messages_after_one_from_the_future_age_from_their_real_time(stepped, policy, restarts):
    broker, step = stepped
    create_subscription(broker, "t")
    publish_one_a_day_ahead_and_100_on_time(broker, step)
    if restarts:
        broker.crash()
    if policy == "ttl":
        set_ttl(broker, 1)
    else:
        set_quota(broker, "consumer_backlog_eviction", seconds=1)
    await_backlog(broker, "t", 1)


def test_retention_goes_by_their_real_time_too(stepped):
    broker, step = stepped
    set_retention(broker, -1, 60)
    publish_one_a_day_ahead_and_100_on_time(broker, step)
    assert stored(broker, "t") == 101
    step(2 * 3600)
    eventually(lambda: stored(broker, "t") == 1)


@pytest.mark.parametrize("is_connected", [True, False])
@pytest.mark.parametrize("stop", ["stop", "kill"])
def test_time_that_the_broker_was_down_is_not_idleness(stepped, stop, is_connected):
    broker, step = stepped
    broker.call("POST", f"{NAMESPACE}/subscriptionExpirationTime", 1)
    consumer = subscribe(broker.client(), "t")
    publish(broker.client(), "t", numbered(range(5)))
    if not is_connected:
        consumer.close()
    getattr(broker, stop)()
    broker.drop_clients()
    step(3600)
    broker.start()
    assert backlog(broker, "t") == 5
    step(DAY)
    restart(broker)
    assert backlog(broker, "t") == 5
