"""The scenarios in groups, each of which needs no other, and what Pulsar was last seen to do in them."""

import json
import subprocess
from pathlib import Path

import admin_namespaces
import admin_policies
import admin_topics
import avro_pairs
import live_clients
import pulsar_admin
import transactions
from harness import ROOT

from target import Target

RECORDINGS = Path(__file__).parent / "recorded"
PULSAR_JARS = ROOT / "target/peers/pulsar"


def java_client(target):
    source = ROOT / "tests/clients/java/src/test/java/ebbline/Comparison.java"
    command = ["java", "-cp", f"{PULSAR_JARS}/*", source, target.url, target.admin_url]
    output = subprocess.run(command, check=True, capture_output=True, text=True, encoding="utf-8").stdout
    # The client's log goes to the same place.
    for line in output.splitlines():
        if "(Java)\t" in line:
            target.observe(*line.split("\t"))


PYTHON_GROUPS = [
    admin_namespaces.cluster_routes,
    admin_namespaces.namespace_routes,
    admin_namespaces.schema_routes,
    admin_policies.namespace_policies,
    admin_policies.topic_policies,
    admin_topics.topic_routes,
    admin_topics.creating_topics,
    admin_topics.statistics,
    live_clients.deleting,
    live_clients.partitions,
    live_clients.unloading,
    live_clients.refused_sends,
    live_clients.refused_clients,
    live_clients.redelivery_counts,
    live_clients.compaction,
    live_clients.schema_types,
    avro_pairs.avro_pairs,
    transactions.transactions,
]
GROUPS = {group.__name__: group for group in [*PYTHON_GROUPS, java_client, pulsar_admin.pulsar_admin]}


def observe(group, url, admin_url, policy_lag_seconds=0):
    target = Target(url, admin_url, policy_lag_seconds)
    GROUPS[group](target)
    return target


def recorded(group):
    return json.loads((RECORDINGS / f"{group}.json").read_text())


def record(group, observed):
    """One observation on each line, so that a change shows well."""
    lines = [f"{json.dumps(name)}: {json.dumps(value)}" for name, value in observed.items()]
    (RECORDINGS / f"{group}.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")
