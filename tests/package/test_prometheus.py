"""The metrics and the alert rules, as Prometheus's own tool judges them."""

import re
import subprocess
from urllib.parse import quote

from harness import ROOT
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
    pulsars = r'pulsar_\w+_count .*"_count"|pulsar_txn_tb_\w+ .*abbreviated units'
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
