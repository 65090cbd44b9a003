"""Each verb of `ebbline admin` for a policy, a schema, a property or a broker does what it says."""

import json
import re
import shlex

import pytest
from traffic import create_subscription, publish

RATE = {
    "dispatchThrottlingRateInMsg": 5,
    "dispatchThrottlingRateInByte": 1024,
    "relativeToPublishRate": True,
    "ratePeriodInSecond": 2,
}
# Each verb's flags as `pulsar-admin` has them, and what is then read back.
POLICIES = {
    "max-producers-per-topic -p 3": 3,
    "max-consumers --max-consumers 3": 3,
    "max-consumers-per-subscription -c 3": 3,
    "max-subscriptions-per-topic -m 3": 3,
    "max-unacked-messages-on-consumer -m 3": 3,
    "deduplication-snapshot-interval -i 3": 3,
    "publish-rate -m 5": {"publishThrottlingRateInMsg": 5, "publishThrottlingRateInByte": -1},
    "dispatch-rate -md 5 -bd 1K -dt 2 -rp": RATE,
    "subscription-dispatch-rate -md 5 -bd 1K -dt 2 -rp": RATE,
    "subscribe-rate -sr 5 -st 9": {"subscribeThrottlingRatePerConsumer": 5, "ratePeriodInSecond": 9},
    "auto-subscription-creation": {"allowAutoSubscriptionCreation": False},
    "schema-compatibility-strategy -c backward": "BACKWARD",
    "schema-validation-enforce -e": True,
    "delayed-delivery -e -md 5s": {"active": True, "tickTime": 1000, "maxDeliveryDelayInMillis": 5000},
}
ONLY_ON = {
    "namespaces": {
        "max-topics-per-namespace -t 3": 3,
        "encryption-required -e": True,
        "is-allow-auto-update-schema -d": False,
    },
    "topicPolicies": {"max-message-size -m 3000": 3000},
}


@pytest.fixture
def admin(broker):
    create_subscription(broker, "t")
    return lambda words, **options: broker.cli("admin", *shlex.split(words), **options).stdout


@pytest.mark.parametrize(("group", "name"), [("namespaces", "public/default"), ("topicPolicies", "t")])
def test_each_policy_is_set_read_and_removed(admin, group, name):
    for verb, expected in (POLICIES | ONLY_ON[group]).items():
        stem = verb.split()[0]
        unset = admin(f"{group} get-{stem} {name}")
        admin(f"{group} set-{verb} {name}")
        assert json.loads(admin(f"{group} get-{stem} {name}")) == expected != json.loads(unset)
        admin(f"{group} remove-{stem} {name}")
        assert admin(f"{group} get-{stem} {name}") == unset


def test_a_policy_of_the_other_level_is_refused(broker):
    assert (
        "set on a namespace" in broker.cli("admin", "topics", "set-encryption-required", "t", "-e", check=False).stderr
    )


def test_schemas(admin, tmp_path):
    file = tmp_path / "schema.json"
    file.write_text('\ufeff{"type": "STRING", "schema": "",\r\n"properties": {}}')
    admin(f"schemas upload t -f {file}")
    assert json.loads(admin("schemas get t -v 0"))["type"] == "STRING"
    assert json.loads(admin(f"schemas compatibility t -f {file}"))["compatibility"]
    assert json.loads(admin("schemas metadata t"))["info"]["version"] == 0
    admin("schemas delete t")
    assert json.loads(admin("schemas get t -a")) == {"getSchemaResponses": []}


def test_properties(admin):
    for verb in [
        "topics update-properties t",
        "topics update-subscription-properties t -s s",
        "namespaces set-properties public/default",
    ]:
        admin(f"{verb} -p a=1 -p b=2")
        assert json.loads(admin(re.sub("update|set", "get", verb))) == {"a": "1", "b": "2"}
    admin("topics remove-properties t -k a")
    admin("topics update-subscription-properties t -s s --clear")
    admin("namespaces set-property public/default -k 'c/d' -v ''")
    admin("namespaces remove-property public/default -k a")
    shown = [
        "topics get-properties t",
        "topics get-subscription-properties t -s s",
        "namespaces get-properties public/default",
    ]
    assert [json.loads(admin(verb)) for verb in shown] == [{"b": "2"}, {}, {"b": "2", "c/d": ""}]


def test_backlogs_and_single_messages(broker, admin):
    (ledger, entry), *_ = publish(broker.client(), "t", [b"first", b"second", b"third", b"fourth"], batch=2)
    analysis = json.loads(admin("topics analyze-backlog t -s s"))
    assert (analysis["entries"], analysis["messages"], analysis["firstMessageId"]) == (2, 4, f"{ledger}:{entry}")
    whole, part = (int(admin(f"topics get-backlog-size t {flag}")) for flag in ("", f"-m {ledger}:{entry + 1}"))
    assert whole == broker.stats("t")["backlogSize"] > part > 0
    assert "second" in admin(f"topics get-message-by-id t -l {ledger} -e {entry}")
    assert "fourth" in admin("topics examine-messages t")
    assert json.loads(admin("topics get-message-id t -d 2020-01-01T00:00:00Z"))["ledgerId"] == ledger


def test_a_cluster_that_is_renamed_answers_under_its_new_name(broker, admin):
    broker.stop()
    broker.flags += ("--cluster-name", "eu-1")
    broker.start()
    assert (
        admin("clusters list") == "eu-1\n" and json.loads(admin("brokers get-runtime-config"))["clusterName"] == "eu-1"
    )
    broker.call("POST", "/admin/v2/tenants/public", broker.call("GET", "/admin/v2/tenants/public"))
    assert "public/default/" in admin(f"brokers namespaces -u {admin('brokers list eu-1')}")
    [bundle] = json.loads(admin("broker-stats topics"))["public/default"].values()
    assert list(bundle["persistent"]) == ["persistent://public/default/t"]
