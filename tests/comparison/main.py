"""Runs the scenarios against both brokers, and lists what differs. See tests/compare-with-pulsar."""

import argparse
import re
import sys
import tempfile
from collections import Counter
from contextlib import closing
from pathlib import Path

import differences
import groups
import servers
from harness import Broker
from roles import route_patterns

# Pulsar's defaults, but for what would make it slow or would delete topics in the middle of a scenario.
PULSAR_SETTINGS = """
systemTopicEnabled=true
transactionCoordinatorEnabled=true
topicLevelPoliciesEnabled=true
forceDeleteTenantAllowed=true
forceDeleteNamespaceAllowed=true
brokerDeleteInactiveTopicsEnabled=false
journalSyncData=false
managedLedgerMinLedgerRolloverTimeMinutes=10
"""
PULSAR_POLICY_LAG_SECONDS = 0.3


def on_ebbline(group, directory):
    directory.mkdir()
    broker = Broker(directory, "--reclaim-grace", "60s")
    try:
        return groups.observe(group, broker.url, broker.admin_url)
    finally:
        broker.kill()


def unvisited_routes(paths):
    """The routes of Pulsar's API that Ebbline serves and no scenario has asked for."""
    patterns = {pattern for pattern in route_patterns() if pattern.startswith(("/admin/", "/lookup/"))}
    as_regex = {pattern: re.compile(re.sub(r"{\w+}", "[^/]+", pattern)) for pattern in patterns}
    return sorted(pattern for pattern, regex in as_regex.items() if not any(map(regex.fullmatch, paths)))


def compare(names, records, scratch):
    problems, rows, paths, count = [], Counter(), set(), 0
    (scratch / "pulsar").mkdir()
    with closing(servers.Server(scratch / "pulsar", lambda site: servers.pulsar(site, PULSAR_SETTINGS))) as server:
        urls = f"pulsar://{server.site.address}", f"http://127.0.0.1:{server.site.second_port}"
        for group in names:
            theirs = groups.observe(group, *urls, PULSAR_POLICY_LAG_SECONDS).observed
            if records:
                groups.record(group, theirs)
            ours = on_ebbline(group, scratch / group)
            found = differences.between(theirs, ours.observed)
            print(f"{group}: {len(theirs)} observations, {len(found)} differ", flush=True)
            problems += [str(difference) for difference in found if not difference.row]
            rows.update(difference.row for difference in found if difference.row)
            paths |= ours.paths
            count += len(theirs)

    print(f"\nOf {count} observations, these differ as docs/compatibility.md says:")
    for row, differing in rows.items():
        print(f"{differing:6}  {row}")
    problems += [f"docs/compatibility.md has no row {row!r}" for row in differences.undocumented_rows()]
    if set(names) == set(groups.GROUPS):
        problems += [f"nothing differs as the row {row!r} says" for row in differences.ROWS if row not in rows]
        problems += [f"no scenario asks for {route}" for route in unvisited_routes(paths)]
    return problems


def main():
    parser = argparse.ArgumentParser(prog="tests/compare-with-pulsar", description=__doc__)
    parser.add_argument("--record", action="store_true", help="save what Pulsar does, for the ordinary tests")
    parser.add_argument("groups", nargs="*", metavar="GROUP", help=f"some of: {', '.join(groups.GROUPS)}")
    arguments = parser.parse_args()
    for unknown in set(arguments.groups) - set(groups.GROUPS):
        parser.error(f"there is no group {unknown!r}")
    for profile in ("pulsar", "pulsar-admin"):
        if not (servers.INSTALLED / profile).exists():
            servers.install_jars(profile)
    with tempfile.TemporaryDirectory() as scratch:
        problems = compare(arguments.groups or list(groups.GROUPS), arguments.record, Path(scratch))
    print("\n" + "\n".join([*problems, f"{len(problems)} unexplained"]))
    sys.exit(1 if problems else 0)


if __name__ == "__main__":
    main()
