"""Sends to each of some topics once a second: `steady_producers.py URL TOPICS`.

For each line on stdin it prints the longest wait for a receipt among the sends since the last, in seconds.
"""

import itertools
import os
import queue
import sys
import threading
import time
from functools import partial

import pulsar  # type: ignore[import-untyped]

PAYLOAD = bytes(1024)
# For each send in order, the place where its wait will appear.
waits: queue.SimpleQueue[queue.SimpleQueue[float]] = queue.SimpleQueue()


def note(wait: queue.SimpleQueue[float], sent: float, result: pulsar.Result, _: object) -> None:
    if result != pulsar.Result.Ok:
        print(f"a send has failed: {result}", file=sys.stderr, flush=True)
        os._exit(1)
    wait.put(time.monotonic() - sent)


def send_steadily(producers: list[pulsar.Producer]) -> None:
    began = time.monotonic()
    for count, producer in enumerate(itertools.cycle(producers)):
        time.sleep(max(0, began + count / len(producers) - time.monotonic()))
        wait: queue.SimpleQueue[float] = queue.SimpleQueue()
        waits.put(wait)
        producer.send_async(PAYLOAD, partial(note, wait, time.monotonic()))


def main(url: str, topics: int) -> None:
    client = pulsar.Client(url, logger=pulsar.FileLogger(pulsar.LoggerLevel.Error, os.devnull))
    producers = [client.create_producer(f"t{number}", send_timeout_millis=0) for number in range(topics)]
    threading.Thread(target=send_steadily, args=[producers], daemon=True).start()
    for _ in sys.stdin:
        print(max((waits.get().get() for _ in range(waits.qsize())), default=0), flush=True)


main(sys.argv[1], int(sys.argv[2]))
