"""What the Grafana dashboard asks Prometheus for."""

import json
import re

from harness import ROOT

TEXT = (ROOT / "packaging/grafana.json").read_text()


def queries():
    return [target["expr"] for panel in json.loads(TEXT)["panels"] for target in panel.get("targets", [])]


def missing_from(scrape):
    named = set(re.findall(r"\b(?:ebbline|pulsar|process)_\w+", TEXT))
    assert len(named) > 30
    return named - set(re.findall(r"^\w+", scrape, re.M))
