"""The differences from Pulsar that are meant. Each belongs to a row of docs/compatibility.md, named by its first cell.

A rule gives the observations that it covers, and what each broker may do there. Anything else is unexplained.
"""

import json
import re
from dataclasses import dataclass

from harness import ROOT

ABSENT = "absent"
FIELD_TYPE = "boolean|number|string|list|object|present"
OK, REFUSED = r"20\d", r"4\d\d"
# An argument that is not of the kind that its route takes.
MALFORMED = (
    r"soon|now\b|first\b|/all\b|/one/|many|last$|SOME|weight|round|ROUND|/-1\b|position/0|schema\": \"{\"|odd18|eternal"
    r"|(properties|expireMessages|resetcursor|tenants/acme)( \(\w+\))?$"
)

LACKED = (
    r"replicator-?[dD]ispatch|dispatcher-?[pP]ause|offload(Policies|Threshold|Deletion)|entryFilters|resourcegroup|"
    r"[aA]ffinity|KeysForMetrics|shadowTopics|/persistence\b"
)

# The row; then patterns for the observation's name, for what Pulsar does, and for what Ebbline does.
RULES = [
    ("Fields that only Pulsar gives", r"^field \w+Stats \.(recover|.*[sS]napshot|totalAborted)", FIELD_TYPE, ABSENT),
    ("Aborting a transaction that has ended", r"a transaction that is aborted", r".404, 500.", r".404, 404."),
    ("Geo-replication", r"replicated=true", OK, "405"),
    ("Geo-replication", r"replication.*elsewhere|with replication_clusters", "403", "412|404"),
    ("Further clusters", r"/brokers/elsewhere", "200|list|string", f"405|{ABSENT}"),
    ("Further clusters", r"/elsewhere/failureDomains", "200|object", f"404|{ABSENT}"),
    ("Policies that Ebbline would not enforce", rf"^(POST|PUT|pulsar-admin \w+ set-).*({LACKED})", ".*", "405|failed"),
    ("Policies that Ebbline would not enforce", rf"^(GET|DELETE) .*({LACKED})", ".*", r"204|null|.*Rate.: 0.0}"),
    ("Other statuses", rf"({LACKED}) \(missing|/missing/(permissions|removeOffload|migration)", ".*", r"404|\[404.*"),
    ("Other statuses", r"^GET none/metadata|allowedClusters \[|DELETE \S+AuthMode", "200|403|412", "204|404|405|412"),
    ("Requests that only Ebbline takes", r"get-cluster-migration|ns-isolation-policy list", "failed", "ok"),
    ("Requests that only Ebbline takes", r"^DELETE NAMESPACE/(encryptionRequired|allowedClusters)", "412", OK),
    ("Requests that only Ebbline takes", r"^GET clusters/standalone/(migrate|namespaceIsolation)", "404", "200"),
    ("A schema's `metadata`", r"^GET t/metadata", "200", "200"),
    ("A subscription's own dispatch rate without a limit", r"^POST TOPIC/s/dispatchRate .*Msg.: (0|-1),", OK, OK),
    ("Malformed arguments", r"TypesEnabled ..SIDEWAYS", "500", "400"),
    ("Fields that only Ebbline gives", r"^DELETE TOPIC/subscriptionTypesEnabled", OK, OK),
    (
        "`?applied=true`",
        r"/(subscriptionTypesEnabled|publishRate|maxSubscriptionsPerTopic)\?applied",
        r"null|\[]",
        ".*",
    ),
    ("Retention with just one limit at 0", r"retention.*(10, .*: 0|: 0, .*: 5)", "400", OK),
    ("A Python send that is refused", r"^refused for its .*Python", '.*"no answer".*', r'.*"Ok"\], "stored": 1.'),
    ("Superseded messages in a batch", r"^compacting batched", r'.*"", .*', r'\["4", "5", "6", "7"\]'),
    ("An id in a ledger that never existed", r"1234567|ledger that never", "204|409|ok .*", "412|NotAllowedExc.*"),
    ("A listener that does not exist", r"unknown listener|listenerName", "Timeout|500", "NotAllowedError|400"),
    ("A consumer under `ALWAYS_INCOMPATIBLE`", r"^(\w+) after \1 under ALWAYS_INC", '.*Schema", "ok".', '."ok", "ok".'),
    ("Schema versions after a deletion", r"^DELETE t/schema|^POST t/schema.*string.*time 2", "200", "200"),
    ("Looking up a schema's version", r"^POST t/version", "200", "200"),
    ("Testing a schema's compatibility", r"^POST t/compatibility", "202|500", "200"),
    ("Expiring messages when none is old enough", r"expireMessages/(0|1000) \(partitioned", "409", OK),
    ("Peeking at a subscription that does not exist", r"missing/position/1 \(plain", "200", "404"),
    (
        "A place past the last message",
        r"messageid/4000000000000|messagePosition=9",
        f"200|{FIELD_TYPE}",
        f"4..|{ABSENT}",
    ),
    ("A policy posted without its value", r"^POST (NAMESPACE|TOPIC)/\w+( {})?$", OK, "400"),
    ("A quota without `limitTime`", r'backlogQuota.* {"limit": 7', OK, OK),
    ("`?applied=true`", r"^GET NAMESPACE/\w+\?applied", "null|UNDEFINED", ".*"),
    ("`?applied=true`", r"^GET TOPIC/(maxConsumersPerSubscription|backlogQuota)\?applied", "null|.*-1.*", "0|{}"),
    ("Unknown actions and strategies, and negative counts", r"fly|SIDEWAYS|/-1 \(plain|max_producers", OK, "400|412"),
    ("Unknown actions and strategies, and negative counts", r"^GET .*/permissions", "200", "200"),
    ("Unknown actions and strategies, and negative counts", r"^DELETE TOPIC/properties \(partitioned", OK, "400"),
    ("Malformed arguments", MALFORMED, r"[45]\d\d|no answer|\[404.*", r"400|405|422|\[400.*"),
    ("Malformed arguments", r"fly", "404", "400"),
    ("Requests that only Ebbline takes", r"tenants/no-|r-partition-x|100%25|clearBacklog/missing", "412|500", OK),
    ("Requests that only Ebbline takes", r"^GET TOPICS(/partitioned|/plain/subscriptions)?$", "200", "200"),
    ("Requests that only Ebbline takes", r"^DELETE (NAMESPACE|TOPIC)/(dedup|schema|isAllow)", "412|405", OK),
    ("Requests that only Ebbline takes", r"maxMessageSize 1073741824|expireMessages .SECOND. \(partition\)", "412", OK),
    ("Requests that only Ebbline takes", r"/compaction \(|terminate/partitions \(", "404|405", f"{OK}|404"),
    ("Requests that only Ebbline takes", r"resetcursor \{.*\(partitioned", "405", OK),
    ("Routes on a non-persistent topic", r"^[A-Z]+ TOPIC.*\(non-persistent\)$", r"[245]\d\d", r"[24]\d\d"),
    ("Other statuses", r"/property/missing|/replication .*standalone|/trim ", "200", "204"),
    (
        "Other statuses",
        r"-partition-\d/subscription|missing/replication \[\]|/partitions 3 \(missing",
        "409|412",
        REFUSED,
    ),
    ("Other statuses", r"lastMessageId \(partitioned|partitioned-internalStats \(partition\)", "404", "405|412"),
    ("Fields that only Ebbline gives", r"^field ", ABSENT, FIELD_TYPE),
    ("Fields that only Ebbline gives", r"TOPIC/properties \(partitioned|autoTopicCreation .*false}$", OK, OK),
    ("Fields that only Pulsar gives", r"^GET TOPICS?\S*/partitions", "200", "200"),
]

# What Pulsar's replies have and Ebbline's lack, by the last part of the path.
ONLY_PULSARS_FIELDS = r"""
    brokerClient\w+ tlsAllowInsecureConnection brokerUrlSsl is_allow_auto_update_schema batchIndex batchSize deleted
    systemTopicBytesInCounter bytesOutInternalCounter msgChunkPublished chunkedMessageRate publishRateLimitedTimes
    \w*[oO]ffload\w+ \w+TxnCount supportsPartialProducer messageAckRate msgInReplay lastMarkDeleteAdvancedTimestamp
    msgRateRedeliver avgMessagesPerEntry drainingHashes\w+ first\w+Timestamp \w+SerializedSize filter\w+MsgCount
    delayedMessageIndexSizeInBytes dispatchThrottled\w+ compaction lastCompaction\w+ ownerBroker underReplicated
    lastLedger\w+Timestamp waiting(CursorsCount|ReadOp) pending\w+ cursorLedger\w* subscriptionHavePending\w+
    numberOfEntriesSinceFirstNotAckedMessage schemaLedgers x-pulsar-is-encrypted x-pulsar-txn-uncommitted
""".split()
RULES.append(
    ("Fields that only Pulsar gives", rf"^(field|header).*[. ]({'|'.join(ONLY_PULSARS_FIELDS)})$", FIELD_TYPE, ABSENT)
)

INVALID_SCHEMA, INVALID_DEFAULT = "An invalid Avro schema", "An Avro default that does not fit its field"
ROWS = list(dict.fromkeys([*(row for row, *_ in RULES), INVALID_SCHEMA, INVALID_DEFAULT]))


@dataclass
class Difference:
    name: str
    pulsar: object
    ebbline: object

    @property
    def row(self):
        if self.name.startswith("Avro history"):
            return avro_row(self.pulsar.split(), self.ebbline.split())
        for row, name, pulsar, ebbline in RULES:
            if re.search(name, self.name) and fits(pulsar, self.pulsar) and fits(ebbline, self.ebbline):
                return row
        return None

    def __str__(self):
        return f"{self.name}\n  Pulsar:  {json.dumps(self.pulsar)}\n  Ebbline: {json.dumps(self.ebbline)}"


def fits(pattern, seen):
    """The reply to a request goes by its status."""
    if isinstance(seen, dict) and "status" in seen:
        seen = seen["status"]
    return re.fullmatch(pattern, seen if isinstance(seen, str) else json.dumps(seen))


def avro_row(pulsar, ebbline):
    """Where Avro's parser throws, Pulsar's error is one that the client retries until its time is up."""
    if [outcome.replace("Timeout", "IncompatibleSchema") for outcome in pulsar] == ebbline:
        return INVALID_SCHEMA
    # The outcomes alternate between a consumer and a producer, and end with the number of versions.
    is_only_the_last_producer = pulsar[4:5] == ["Timeout"] and ebbline[4:5] == ["ok"] and pulsar[:3] == ebbline[:3]
    return INVALID_DEFAULT if is_only_the_last_producer else None


def between(pulsar, ebbline):
    differences = [Difference(name, pulsar.get(name, ABSENT), ebbline.get(name, ABSENT)) for name in pulsar | ebbline]
    return [difference for difference in differences if difference.pulsar != difference.ebbline]


def undocumented_rows():
    page = (ROOT / "docs/compatibility.md").read_text()
    return [row for row in ROWS if f"\n| {row}" not in page]
