"""Runs the same workloads on Ebbline and its peers, in turns, and prints medians with their spread."""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import servers
import tables
from drivers import Driver, Figures, JavaDriver, KafkaToolsDriver, NativeDriver, bench
from servers import Launch, Server, Site
from tables import Results
from workloads import AT_FULL_SPEED, HEADLINE, LATENCY_TITLE, SUSTAINED, UNBATCHED, Workload

WARM_UP_SECONDS = 5
# Long enough that one stall does not decide the 99th percentile.
LATENCY_SECONDS = 10


@dataclass(frozen=True)
class System:
    name: str
    launch: Callable[[Site], Launch]
    driver: Callable[[Server], Driver]
    # A second client, which runs the headline workload alone, and its title.
    second: tuple[str, Callable[[Server], Driver]] | None = None
    # Of two ways to run the same server, only the faster gets the minute of load.
    is_sustained: bool = True


PULSAR, KAFKA, NATS = (partial(JavaDriver, client=client) for client in ("pulsar", "kafka", "nats"))
KAFKA_TOOLS = ("perf tools", KafkaToolsDriver)
SYSTEMS = [
    System("Ebbline", servers.ebbline, NativeDriver),
    System("Ebbline, Java client", servers.ebbline, PULSAR, is_sustained=False),
    System("Pulsar", servers.pulsar, PULSAR, ("our client", NativeDriver)),
    System("Kafka, flush", partial(servers.kafka, syncs=True), KAFKA, KAFKA_TOOLS, is_sustained=False),
    System("Kafka, no fsync", partial(servers.kafka, syncs=False), KAFKA, KAFKA_TOOLS),
    System("NATS, sync always", partial(servers.nats, syncs=True), NATS, is_sustained=False),
    System("NATS, default", partial(servers.nats, syncs=False), NATS),
]


def note(results: Results, title: str, system: str, figures: Figures) -> None:
    results.setdefault(title, {}).setdefault(system, []).append(figures)
    print(f"{system}: {title}: {figures['mibPerSecond']:.1f} MiB/s", file=sys.stderr)


def take_turn(system: System, scratch: Path, plan: Sequence[Workload], seconds: float, results: Results) -> None:
    with (
        tempfile.TemporaryDirectory(dir=scratch) as directory,
        closing(Server(Path(directory), system.launch)) as server,
        closing(system.driver(server)) as driver,
    ):
        # Not only for a JVM: the drive stalls while it discards the last turn's files.
        driver.run(UNBATCHED, WARM_UP_SECONDS)
        driver.run(HEADLINE, WARM_UP_SECONDS)
        for workload in plan:
            # What one run left in the page cache is not written out at the next one's cost.
            os.sync()
            note(results, workload.title, system.name, driver.run(workload, workload.seconds or seconds))
            if workload == HEADLINE and system.second:
                with closing(system.second[1](server)) as second:
                    note(results, workload.title, f"{system.name}, {system.second[0]}", second.run(workload, seconds))


def compare_engines(scratch: Path, seconds: float, results: Results) -> None:
    os.sync()
    paired = bench("fio", f"--dir={scratch}", "--rounds=1", "--only-bulk-write")["bulkWriteMibPerSecond"]
    note(results, tables.ENGINES, "fio", {"mibPerSecond": paired["reference"]})
    note(results, tables.ENGINES, "ledger", {"mibPerSecond": paired["engine"]})
    with tempfile.TemporaryDirectory(dir=scratch) as directory:
        settings = Site(Path(directory), 0, 0).settings("bookie.conf")
        command = servers.java("bookie", "ebbline.BookieLoad", settings, WARM_UP_SECONDS, seconds)
        report = subprocess.run(command, check=True, capture_output=True, text=True).stdout
        note(results, tables.ENGINES, "BookKeeper", {"mibPerSecond": float(report.splitlines()[-1])})


def compare(systems: Sequence[System], scratch: Path, rounds: int, seconds: float, results: Results) -> list[str]:
    """Returns who failed. The first round finds the rate for latency; a last, shorter one has the sustained load."""
    failures: list[str] = []
    latency: list[Workload] = []
    for number in range(rounds + 1):
        is_last = number == rounds
        compare_engines(scratch, seconds, results)
        for system in systems[::-1] if number % 2 else systems:
            plan = [HEADLINE, *[SUSTAINED] * system.is_sustained] if is_last else AT_FULL_SPEED
            try:
                take_turn(system, scratch, latency + plan, seconds, results)
            except (RuntimeError, subprocess.CalledProcessError) as failure:
                # The other systems' runs are worth finishing.
                failures.append(system.name)
                print(f"{system.name} failed: {failure}", file=sys.stderr)
        if not latency:
            peaks = (tables.median(runs, "messagesPerSecond") for runs in results[UNBATCHED.title].values())
            latency = [replace(UNBATCHED, title=LATENCY_TITLE, rate=int(min(peaks) / 2), seconds=LATENCY_SECONDS)]
    return failures


def main() -> None:
    parser = argparse.ArgumentParser(prog="bench/compare", description=__doc__)
    parser.add_argument(
        "--dir", type=Path, default=Path(), help="on the disk to measure; a new directory is made in it"
    )
    parser.add_argument("--rounds", type=int, default=2, choices=range(1, 100), metavar="N", help="default: 2")
    parser.add_argument("--seconds", type=float, default=3, metavar="S", help="how long a run measures; default: 3")
    parser.add_argument("--only", nargs="+", default=[""], metavar="NAME", help="the systems whose names start so")
    arguments = parser.parse_args()
    systems = [each for each in SYSTEMS if each.name.lower().startswith(tuple(map(str.lower, arguments.only)))]
    if not systems:
        parser.error(f"--only names none of: {'; '.join(system.name for system in SYSTEMS)}")
    if not arguments.dir.is_dir():
        parser.error(f"{arguments.dir} is not a directory")
    if missing := [tool for tool in ("cargo", "fio", "go", "java", "mvn") if not shutil.which(tool)]:
        parser.error(f"not on the PATH: {', '.join(missing)}")
    servers.install()

    results: Results = {}
    output = Path(tempfile.mkdtemp(prefix="results-", dir=servers.INSTALLED))
    try:
        with tempfile.TemporaryDirectory(prefix="ebbline-compare-", dir=arguments.dir.resolve()) as scratch:
            failures = compare(systems, Path(scratch), arguments.rounds, arguments.seconds, results)
    finally:
        (output / "runs.json").write_text(json.dumps(results))
        print(f"every run is in {output}", file=sys.stderr)
    print(tables.report(results))
    (output / "headline.json").write_text(json.dumps(tables.headline(results)))
    bench("plot", output / "headline.json", f"--dir={output}", f"--plots={output / 'plots'}")
    if failures:
        sys.exit(f"runs are missing for: {'; '.join(failures)}")


if __name__ == "__main__":
    main()
