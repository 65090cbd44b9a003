"""Data that a release wrote opens whole. Every later release must pass this as it stands."""

import json
import shutil
import subprocess

import pulsar
import pytest
from harness import ROOT, receive, texts
from letterbox import TOPICS as OWN
from letterbox import Box, counts, payloads
from raw_transactions import ROUTES
from sample_data import BULK_BYTES, CHUNKED, MOVED, YEAR_2200_MS, keeps_bulk
from traffic import NAMESPACE, TOPICS, exactly, numbered, numbers, place, subscribe


@pytest.fixture(params=[1, 2], ids="format {}".format)
def version(request):
    return request.param


@pytest.fixture(params=["data", "backup"])
def opened(request, version, broker, tmp_path):
    archive = ROOT / f"tests/data/format-{version}.tar.xz"
    subprocess.run(["tar", "-xf", archive, "--no-same-owner", "-C", tmp_path], check=True)
    kinds = {"", ".seg", ".idx", ".cold"} | ({".idx-copy"} if version > 1 else set())
    assert {path.suffix for path in (tmp_path / "data").iterdir()} == kinds
    broker.kill()
    shutil.rmtree(broker.data_dir)
    if request.param == "data":
        (tmp_path / "data").rename(broker.data_dir)
    else:
        broker.cli("restore", tmp_path / "backup", broker.data_dir)
    survey = json.loads(broker.cli("dump", broker.data_dir, "--verify", "--json").stdout)
    assert request.param == "backup" or survey["formatVersion"] == version
    assert len(survey.get("transactions", [])) == (version > 1)
    broker.start()
    return broker


def check_catalogue(broker, client):
    assert broker.call("GET", "/admin/v2/tenants/acme")["adminRoles"] == ["boss"]
    assert broker.call("GET", "/admin/v2/namespaces/acme/apps/permissions") == {"app": ["produce"]}
    assert broker.call("GET", "/admin/v2/namespaces/acme/apps/messageTTL") == 3600
    assert broker.call("GET", f"{NAMESPACE}/backlogQuotaMap")["destination_storage"]["limitSize"] == 1 << 40
    assert broker.call("GET", f"{TOPICS}/parts/partitions") == {"partitions": 3}
    assert broker.call("GET", f"{TOPICS}/typed/properties") == {"team": "blue"}
    assert broker.call("GET", f"{TOPICS}/typed/internalStats")["state"] == "Terminated"
    assert broker.call("GET", "/admin/v2/schemas/public/default/typed/schema")["type"] == "STRING"
    assert subscribe(client, "typed", schema=pulsar.schema.StringSchema()).receive(15_000).value() == "text"


def check_backlogs(client):
    kept = [*filter(keeps_bulk, range(700))]
    assert [message.data() for message in exactly(subscribe(client, "bulk"), len(kept))] == [
        *numbered(kept, BULK_BYTES)
    ]
    assert numbers(exactly(subscribe(client, "holes", batch_index_ack_enabled=True), 7)) == [*range(1, 20, 3)]
    assert exactly(subscribe(client, "chunked"), 1)[0].data() == CHUNKED


def check_failures(broker):
    box = Box(broker, create=False)
    assert broker.call("GET", f"{box.path}/dead-letter-policy")["maxRedeliverCount"] == 5
    assert payloads(box.page()["messages"]) == ["held"]
    replayed = exactly(box.subscribe(), 1)
    assert (texts(replayed), counts(replayed)) == (["replayed"], [2])


def check_table(client):
    reader = client.create_reader("table", pulsar.MessageId.earliest, is_read_compacted=True)
    latest = [reader.read_next(15_000) for _ in range(2)]
    assert texts(latest) == ["2", "3"]
    assert texts(receive(subscribe(client, "table"), 3)) == ["1", "2", "3"]
    producer = client.create_producer("table", producer_name="writer")
    assert producer.last_sequence_id() == 2
    assert place(producer.send(b"new")) > place(latest[-1].message_id())


def check_kinds_since_format_2(broker, client):
    assert broker.call("GET", f"{NAMESPACE}/publishRate")["publishThrottlingRateInMsg"] == 1_000_000
    assert broker.call("GET", f"{TOPICS}/table/permissions") == {"reader": ["consume"]}
    assert broker.call("GET", "/admin/v2/namespaces/acme/apps/permissions/subscription") == {"audit": ["app"]}
    assert broker.call("GET", "/ebbline/v1/topics/public/moved/t/import") is not None
    assert numbers(exactly(subscribe(client, MOVED), 3)) == [0, 2, 3]
    # Once the sample is a month old, the open transaction times out at the start instead.
    for name in broker.call("GET", f"{ROUTES}/slowTransactions/0"):
        broker.request("POST", f"{ROUTES}/abortTransaction/{name.strip('()').replace(',', '/')}")
    assert sorted(texts(exactly(subscribe(client, "ledger"), 2))) == ["behind", "committed"]


def check_whole(broker, version):
    client = broker.client()
    check_catalogue(broker, client)
    check_backlogs(client)
    check_failures(broker)
    check_table(client)
    if version >= 2:
        check_kinds_since_format_2(broker, client)
    scheduled = [(each["key"], each["deliverAt"]) for each in broker.call("GET", f"{OWN}/later/scheduled")["messages"]]
    assert scheduled == [("moved", YEAR_2200_MS - 1), ("kept", YEAR_2200_MS)]


@pytest.mark.parametrize("is_started_twice", [False, True], ids=["first start", "second start"])
def test_each_format_opens_whole(opened, version, is_started_twice):
    if is_started_twice:
        opened.crash()
    check_whole(opened, version)
