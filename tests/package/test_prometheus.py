"""The metrics, the alert rules and the dashboard, as Prometheus's own tool judges them."""

import json
import re
import subprocess
from urllib.parse import quote

import dashboard
from harness import ROOT, eventually
from traffic import create_subscription

RULES = ROOT / "packaging/alerts.yml"
ODD = 'a"b\\c\nd{e}'


def scrape(broker):
    create_subscription(broker, quote(ODD), quote(ODD))
    broker.cli("produce", ODD, "-m", "hello", "-n", 3)
    return broker.call("GET", "/metrics").decode()


def test_promtool_objects_only_to_names_that_are_pulsars(broker):
    text = scrape(broker)
    assert re.search(r'^pulsar_subscription_back_log\{.*subscription="a\\"b\\\\c\\nd\{e\}"\} 3$', text, re.M)
    checked = subprocess.run(["promtool", "check", "metrics"], input=text, capture_output=True, text=True)
    # Dashboards rely on Pulsar's gauges that end in _count, and on its "tb", which promtool takes for terabytes.
    # So it is with its storage buckets, which are no Prometheus histograms.
    pulsars = r'pulsar_\w+_(count|sum) .*"_(count|sum)"|pulsar_(txn_tb|entry_size_le)_\w+ .*abbreviated units'
    objections = [line for line in checked.stderr.splitlines() if not re.match(pulsars, line)]
    assert objections == []
    assert checked.returncode in (0, 3)


def test_the_rules_are_valid_and_use_metrics_that_exist(broker):
    subprocess.run(["promtool", "check", "rules", RULES], check=True)
    used = set(re.findall(r"\b(?:ebbline|pulsar)_\w+", RULES.read_text()))
    assert len(used) >= 7
    # Only a broker with a bucket has the first two, and only a node the others. Their own tests look for them.
    assert used - set(re.findall(r"^\w+", scrape(broker), re.M)) == {
        "ebbline_bucket_failing",
        "ebbline_unuploaded_bytes",
        "ebbline_unserved_shards",
        "ebbline_etcd_failing",
        "ebbline_metadata_outdated",
    }


def test_the_dashboards_queries_are_valid_and_use_metrics_that_exist(broker, tmp_path):
    queries = [query.replace("$__rate_interval", "1m") for query in dashboard.queries()]
    rules = [{"record": f"panel:query{number}", "expr": query} for number, query in enumerate(queries)]
    (tmp_path / "rules.yml").write_text(json.dumps({"groups": [{"name": "dashboard", "rules": rules}]}))
    subprocess.run(["promtool", "check", "rules", tmp_path / "rules.yml"], check=True)
    # The tests of a cluster look for these.
    assert dashboard.missing_from(scrape(broker)) == {
        *(f"ebbline_bucket_{name}" for name in ("bytes", "puts_total", "gets_total", "failures_total")),
        *("ebbline_unuploaded_bytes", "ebbline_shard_owned", "ebbline_unserved_shards"),
    }


def test_the_figures_that_pulsars_dashboards_draw(broker):
    def figures():
        lines = broker.call("GET", "/metrics").decode().splitlines()
        return {re.match(r"\w+", line)[0]: float(line.split()[-1]) for line in lines if not line.startswith("#")}

    create_subscription(broker, "t", "idle")
    client = broker.client()
    consumer, producer = client.subscribe("t", "s"), client.create_producer("t")
    for size in (1, 300, 300, 3000):
        producer.send(bytes(size))
        consumer.receive(15_000)
    found = figures()
    expected = {"msg_backlog": 8, "broker_msg_backlog": 8, "consumers_count": 1, "storage_write_latency_count": 4}
    expected |= {"entry_size_le_128": 1, "entry_size_le_512": 2, "entry_size_le_1_kb": 0, "entry_size_le_4_kb": 1}
    assert {name: found[f"pulsar_{name}"] for name in expected} == expected
    assert sum(value for name, value in found.items() if re.search("write_latency_(le|over)", name)) == 4
    assert (
        min(found[f"pulsar_{name}"] for name in ("storage_write_rate", "storage_read_rate", "active_connections")) > 0
    )
    status = open(f"/proc/{broker.process.pid}/status").read()
    assert 0.5 < found["process_resident_memory_bytes"] / 1024 / int(re.search(r"VmRSS:\s*(\d+)", status)[1]) < 2
    broker.drop_clients()
    eventually(lambda: figures()["pulsar_active_connections"] == 0)
