"""The verbs of Apache's `pulsar-admin`, as one story. Only whether each succeeds is compared."""

import json
import re
import subprocess
import tempfile
from contextlib import closing
from pathlib import Path

from harness import ROOT

JARS = ROOT / "target/peers/pulsar-admin"
BUNDLE = "0x00000000_0xffffffff"
RATE = "-md 10 -bd 1000 -dt 2"
# On namespaces and on topics: the stem of the three verbs, and the flags that set it.
SHARED_POLICIES = f"""
retention -t 1h -s 1G | delayed-delivery -e -t 1s | deduplication -e | compaction-threshold -t 1M | dispatch-rate {RATE}
subscription-dispatch-rate {RATE} | replicator-dispatch-rate {RATE} | publish-rate -m 10 -b 1000
subscribe-rate -sr 5 -st 30 | subscription-types-enabled -t Shared,Exclusive | persistence -e 1 -w 1 -a 1 -r 0
max-consumers-per-subscription -c 5 | auto-subscription-creation -e | dispatcher-pause-on-ack-state-persistent
inactive-topic-policies -e -t 1d -m delete_when_no_subscriptions
"""
NAMESPACE_POLICIES = """
message-ttl -ttl 3600 | subscription-expiration-time -t 600 | max-subscriptions-per-topic -m 9 | auto-topic-creation -e
max-producers-per-topic -p 5 | max-consumers-per-topic -c 5 | max-unacked-messages-per-consumer -c 5
max-unacked-messages-per-subscription -c 5 | deduplication-snapshot-interval -i 5 | max-topics-per-namespace -t 50
"""
TOPIC_POLICIES = """
message-ttl -t 3600 | max-producers -p 5 | max-consumers -c 5 | max-message-size -m 1000
max-subscriptions-per-topic -s 9 | max-unacked-messages-per-consumer -m 5 | max-unacked-messages-per-subscription -m 5
deduplication-snapshot-interval -i 5 | schema-compatibility-strategy -s FULL
"""
BEFORE = """
clusters list | clusters list -c | clusters get standalone | clusters get-peer-clusters standalone
clusters list-failure-domains standalone | clusters get-cluster-migration standalone
ns-isolation-policy list standalone | brokers list standalone | brokers leader-broker | brokers healthcheck
brokers version | brokers backlog-quota-check | brokers list-dynamic-config | brokers get-all-dynamic-config
brokers get-runtime-config | brokers get-internal-config | brokers namespaces standalone -u BROKER | resourcegroups list
tenants create tools -r boss | tenants list | tenants get tools | tenants update tools -r chief
namespaces create NS -b 1 | namespaces list tools | topics create T | topics create-partitioned-topic P -p 2
topics create-subscription T -s s -m earliest -p a=b | topics create-subscription P -s s
"""
AFTER = f"""
broker-stats topics | broker-stats monitoring-metrics | broker-stats mbeans | broker-stats load-report
broker-stats allocator-stats default | namespaces topics NS | namespaces policies NS | namespaces bundles NS
namespaces get-clusters NS | namespaces set-clusters NS -c standalone | namespaces set-allowed-clusters NS -c standalone
namespaces get-allowed-clusters NS | namespaces grant-permission NS --role a --actions produce
namespaces permissions NS | namespaces revoke-permission NS --role a
namespaces grant-subscription-permission NS -s s -rs a,b | namespaces subscription-permission NS
namespaces revoke-subscription-permission NS -s s -r a | namespaces set-subscription-auth-mode NS -m Prefix
namespaces get-subscription-auth-mode NS | namespaces set-encryption-required NS -d
namespaces get-encryption-required NS | namespaces set-backlog-quota NS -l 1M -p producer_exception
namespaces get-backlog-quotas NS | namespaces remove-backlog-quota NS | namespaces get-anti-affinity-group NS
namespaces delete-anti-affinity-group NS | namespaces get-bookie-affinity-group NS
namespaces delete-bookie-affinity-group NS | namespaces get-offload-threshold NS
namespaces set-offload-threshold NS -s -1 -t -1 | namespaces get-offload-deletion-lag NS
namespaces clear-offload-deletion-lag NS | namespaces get-offload-policies NS | namespaces remove-offload-policies NS
namespaces get-resource-group NS | namespaces remove-resource-group NS | namespaces get-entry-filters NS
namespaces remove-entry-filters NS | namespaces update-migration-state NS | namespaces get-schema-autoupdate-strategy NS
namespaces set-schema-autoupdate-strategy NS -c Full | namespaces set-schema-compatibility-strategy NS -c FULL
namespaces get-schema-compatibility-strategy NS | namespaces set-is-allow-auto-update-schema NS -e
namespaces get-is-allow-auto-update-schema NS | namespaces set-schema-validation-enforce NS -d
namespaces get-schema-validation-enforce NS | namespaces set-property NS -k a -v b | namespaces get-property NS -k a
namespaces remove-property NS -k a | namespaces set-properties NS -p a=b | namespaces get-properties NS
namespaces clear-properties NS | topics list NS | topics list NS -b {BUNDLE} | topics list-partitioned-topics NS
topics lookup T | topics partitioned-lookup P | topics bundle-range T | topics grant-permission T -r a -a consume
topics permissions T | topics revoke-permission T -r a | topics stats T -gpb -sbs -etb | topics stats-internal T
topics info-internal T | topics info-internal P | topics partitioned-stats P --per-partition
topics partitioned-stats-internal P | topics get-partitioned-topic-metadata P | topics update-partitioned-topic P -p 3
topics create-missed-partitions P | topics subscriptions T | topics update-properties T -p a=b | topics get-properties T
topics remove-properties T -k a | topics update-subscription-properties T -s s -p c=d
topics get-subscription-properties T -s s | topics peek-messages T -s s -n 2
topics examine-messages T -i earliest -m 1 | topics last-message-id T | topics get-message-id T -d 2020-01-01T00:00:00Z
topics get-backlog-size T | topics analyze-backlog T -s s | topics get-replicated-subscription-status T -s s
topics set-replicated-subscription-status T -s s -d | topics get-replication-clusters T -ap
topics set-replication-clusters T -c standalone | topics remove-replication-clusters T | topics get-shadow-topics T
topics get-shadow-source T | topics remove-shadow-topics T | topics offload-status T
topics get-schema-validation-enforce T -ap | topics set-schema-validation-enforce T
topicPolicies get-offload-policies T -ap | topicPolicies remove-offload-policies T
topicPolicies get-entry-filters-per-topic T -ap | topicPolicies set-backlog-quota T -l 1M -p producer_exception
topicPolicies get-backlog-quota T -ap | topicPolicies remove-backlog-quota T
topicPolicies set-subscription-dispatch-rate T -s s {RATE} | topicPolicies get-subscription-dispatch-rate T -s s
topicPolicies remove-subscription-dispatch-rate T -s s | topics skip T -s s -n 1 | topics reset-cursor T -s s -t 1h
topics expire-messages-all-subscriptions T -t 3600 | topics compact T | topics compaction-status T -w
topics clear-backlog T -s s | topics trim-topic T | schemas upload P -f FILE | schemas get P | schemas get P -a
schemas compatibility P -f FILE | schemas delete P | namespaces clear-backlog NS -force
namespaces clear-backlog NS -b {BUNDLE} -force | namespaces clear-backlog NS -b {BUNDLE} -s s -force
namespaces unsubscribe NS -b {BUNDLE} -s s | topics truncate T | topics terminate T | topics partitioned-terminate P
topics unload T | namespaces unload NS -b {BUNDLE} | topics delete T -f | topics delete-partitioned-topic P -f
namespaces delete NS -f | tenants delete tools
"""
# The routes that only this group reaches. Their replies describe a JVM or a bundle, so only the status is compared.
ROUTES = f"""
GET broker-stats/allocator-stats/default | GET broker-stats/bookieops | GET broker-stats/mbeans
GET broker-stats/metrics | GET broker-stats/topics | GET brokers/configuration | GET brokers/configuration/runtime
GET brokers/internal-configuration | GET brokers/standalone/BROKER/ownedNamespaces | GET clusters/standalone/migrate
GET clusters/standalone/namespaceIsolationPolicies | GET clusters/standalone/namespaceIsolationPolicies/brokers
GET clusters/standalone/peers | GET namespaces/tools/apps/bundles | GET persistent/tools/apps/t/internal-info
GET persistent/tools/apps/t/offload | POST namespaces/tools/apps/{BUNDLE}/clearBacklog
POST namespaces/tools/apps/{BUNDLE}/clearBacklog/s | POST namespaces/tools/apps/{BUNDLE}/unsubscribe/other
PUT namespaces/tools/apps/{BUNDLE}/unload
"""


def split(text):
    return re.split(r"\s*[|\n]\s*", text.strip())


def policy_verbs(group, name, policies):
    for stem, _, flags in (policy.partition(" ") for policy in split(SHARED_POLICIES) + split(policies)):
        yield from (
            f"{group} set-{stem} {name} {flags}".strip(),
            f"{group} get-{stem} {name}",
            f"{group} remove-{stem} {name}",
        )


def run(target, commands, names):
    lines = [" ".join(names.get(word, word) for word in command.split()) for command in commands]
    command = ["java", "-cp", f"{JARS}/*", Path(__file__).with_name("PulsarAdminLines.java"), target.admin_url]
    output = subprocess.run(
        command, input="\n".join(lines), capture_output=True, text=True, errors="replace", check=True
    ).stderr
    for name, outcome in zip(commands, re.findall(r"^outcome\t(\w+)$", output, re.M), strict=True):
        target.observe(f"pulsar-admin {name}", outcome)


def pulsar_admin(target):
    names = {
        "NS": "tools/apps",
        "T": "tools/apps/t",
        "P": "tools/apps/p",
        "BROKER": target.call("GET", "/admin/v2/brokers")[0],
    }
    run(target, split(BEFORE), names)
    for route in split(ROUTES):
        method, path = route.replace("BROKER", names["BROKER"]).split()
        target.observe(route, target.request(method, f"/admin/v2/{path}")[0])
    with closing(target.client()) as client, closing(client.create_producer(names["T"])) as producer:
        for number in range(3):
            producer.send(b"x", partition_key=str(number))
    policies = [
        *policy_verbs("namespaces", "NS", NAMESPACE_POLICIES),
        *policy_verbs("topicPolicies", "T", TOPIC_POLICIES),
    ]
    with tempfile.NamedTemporaryFile("w") as file:
        json.dump({"type": "STRING", "schema": "", "properties": {}}, file)
        file.flush()
        run(target, policies + split(AFTER), {**names, "FILE": file.name})
