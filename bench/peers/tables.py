"""The runs as Markdown tables."""

import statistics
from collections.abc import Callable, Sequence

from drivers import Figures
from workloads import HEADLINE, LATENCY_TITLE, SUSTAINED, UNBATCHED

# Every run, by workload and then by system.
Results = dict[str, dict[str, list[Figures]]]
ENGINES = "durable 1 KiB appends"
PERCENTILES = ("p50", "p90", "p99", "p999", "max")


def median(runs: Sequence[Figures], name: str) -> float:
    return float(statistics.median(run[name] for run in runs))


def number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}" if value >= 10 else f"{value:.2g}"


def spread(runs: Sequence[Figures], name: str) -> str:
    """The median, and half the distance between the extremes as a share of it."""
    values, middle = [run[name] for run in runs], median(runs, name)
    return number(middle) + (f" ±{(max(values) - min(values)) / 2 / middle:.0%}" if len(runs) > 1 and middle else "")


def table(head: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    return "\n".join("| " + " | ".join(row) + " |" for row in (head, ["---"] * len(head), *rows))


def by_system(title: str, runs: dict[str, list[Figures]], columns: dict[str, str]) -> str:
    rows = [[system, *(spread(each, name) for name in columns.values())] for system, each in runs.items()]
    return table([title, *columns], rows)


def by_workload(results: Results, unit: str, cell: Callable[[list[Figures]], str]) -> str:
    systems = list(results[UNBATCHED.title])
    rows = [
        [title, *(cell(runs[each]) if each in runs else "failed" for each in systems)]
        for title, runs in results.items()
        if title not in (ENGINES, LATENCY_TITLE, SUSTAINED.title)
    ]
    return table([unit, *systems], rows)


def latencies(results: Results) -> dict[str, list[Figures]]:
    return {system: [run["publishToConsumeUs"] for run in runs] for system, runs in results[LATENCY_TITLE].items()}


def report(results: Results) -> str:
    costs = {
        "MiB/s": "mibPerSecond",
        "broker cores": "brokerCores",
        "CPU s/GiB": "brokerCpuSecondsPerGib",
        "CPU s/million": "brokerCpuSecondsPerMillionMessages",
        "memory, MiB": "memoryMib",
    }
    rate = median([run for runs in results[LATENCY_TITLE].values() for run in runs], "messagesPerSecond")
    tables = [
        by_system(ENGINES, results[ENGINES], {"MiB/s": "mibPerSecond"}),
        by_system(HEADLINE.title, results[HEADLINE.title], costs),
        by_workload(results, "MiB/s", lambda runs: spread(runs, "mibPerSecond")),
        by_workload(results, "CPU s/GiB", lambda runs: number(median(runs, "brokerCpuSecondsPerGib"))),
        by_system(f"µs at {rate:,.0f} messages/s", latencies(results), {name: name for name in PERCENTILES}),
        by_system(SUSTAINED.title, results.get(SUSTAINED.title, {}), costs | {"disk at the end, MiB": "diskMib"}),
    ]
    return "\n\n".join(tables)


def headline(results: Results) -> Figures:
    """The medians that `ebbline-bench plot` draws."""
    return {
        system: {
            "mibPerSecond": median(results[HEADLINE.title][system], "mibPerSecond"),
            "publishToConsumeUs": {name: median(runs, name) for name in PERCENTILES},
        }
        for system, runs in latencies(results).items()
    }
