"""What every system is asked to do."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Workload:
    title: str
    size: int = 1024
    # Messages to one topic in a row, which may share a batch. 1 is unbatched.
    batch: int = 128
    topics: int = 1
    # Each has one consumer that acknowledges.
    subscriptions: int = 1
    # Messages offered a second; 0 is full speed.
    rate: int = 0
    # If set, up to this many messages are published first, and only reading them is measured.
    backlog: int = 0
    # If set, it replaces the length of a run.
    seconds: float = 0


HEADLINE = Workload("1 KiB batched")
PUBLISH_ONLY = Workload("1 KiB batched, publish only", subscriptions=0)
UNBATCHED = Workload("1 KiB unbatched", batch=1)
MANY_TOPICS = Workload("1,000 topics", topics=1000)
CATCH_UP = Workload("catch-up of a cold backlog", backlog=1 << 19)
SUSTAINED = Workload("a minute of 1 KiB batched", seconds=60)
LATENCY_TITLE = "1 KiB unbatched at a fixed rate"

# The many topics come last, so that what they leave behind slows nothing else.
AT_FULL_SPEED = [
    HEADLINE,
    PUBLISH_ONLY,
    UNBATCHED,
    Workload("100 B batched", size=100, batch=1000),
    Workload("100 B unbatched", size=100, batch=1),
    Workload("64 KiB", size=64 << 10, batch=1),
    Workload("fan-out to five", subscriptions=5),
    CATCH_UP,
    Workload("100 topics", topics=100),
    MANY_TOPICS,
]
