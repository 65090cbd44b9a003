"""Every policy, on a namespace and on a topic: unset, set, at 0 and below, malformed, and removed."""

from admin_topics import describe

from target import settled

COUNTS = [5, 0, -1, "7", "many", None]
FLAGS = [True, False, "maybe", None]
QUOTAS = [
    {"limitSize": size, "limitTime": seconds, "policy": "producer_exception"}
    for size, seconds in [(1000, 60), (0, 0), (-1, -1)]
] + [{"limitSize": 1000}, {"limitSize": 1000, "policy": "drop"}, {"limit": 7, "policy": "producer_request_hold"}]
RETENTIONS = [
    {"retentionTimeInMinutes": minutes, "retentionSizeInMB": megabytes}
    for minutes, megabytes in [(10, 5), (0, 0), (-1, -1), (10, 0), (0, 5), (-2, 5)]
] + [{"retentionTimeInMinutes": 10}, {}, None]
DELAYS = [
    {"active": True, "tickTime": 500, "maxDeliveryDelayInMillis": 9000},
    {"active": False, "tickTime": 0, "maxDeliveryDelayInMillis": 0},
    {"active": True, "tickTime": 1, "maxDeliveryDelayInMillis": -1},
    {"active": "maybe"},
    None,
]
INACTIVE = [
    {
        "inactiveTopicDeleteMode": "delete_when_no_subscriptions",
        "maxInactiveDurationSeconds": 600,
        "deleteWhileInactive": deletes,
    }
    for deletes in (False, True)
]
CREATIONS = [
    {"allowAutoTopicCreation": True, "topicType": "partitioned", "defaultNumPartitions": 3},
    {"allowAutoTopicCreation": True, "topicType": "partitioned", "defaultNumPartitions": 0},
    {"allowAutoTopicCreation": True, "topicType": "non-partitioned"},
    {"allowAutoTopicCreation": True, "topicType": "round"},
    {"allowAutoTopicCreation": False},
    None,
]
SUBSCRIPTION_CREATIONS = [{"allowAutoSubscriptionCreation": allowed} for allowed in (True, False)] + [{}, None]
STRATEGIES = ["BACKWARD", "FULL_TRANSITIVE", "UNDEFINED", "SIDEWAYS", None]
PUBLISH_RATES = [{"publishThrottlingRateInMsg": count, "publishThrottlingRateInByte": 1000} for count in (10, 0, -1)]
DISPATCH_RATES = [
    {
        "dispatchThrottlingRateInMsg": count,
        "dispatchThrottlingRateInByte": -1,
        "relativeToPublishRate": count < 0,
        "ratePeriodInSecond": 2,
    }
    for count in (10, 0, -1)
]
SUBSCRIBE_RATES = [{"subscribeThrottlingRatePerConsumer": count, "ratePeriodInSecond": 30} for count in (10, -1)]
PERSISTENCES = [
    {
        "bookkeeperEnsemble": copies,
        "bookkeeperWriteQuorum": copies,
        "bookkeeperAckQuorum": copies,
        "managedLedgerMaxMarkDeleteRate": 0.0,
    }
    for copies in (1, 3)
]

# The route under a namespace and the route under a topic, each with the method that sets it; and values to try.
POLICIES = [
    ("POST retention", "POST retention", RETENTIONS),
    ("POST messageTTL", "POST messageTTL", COUNTS),
    ("POST subscriptionExpirationTime", "POST subscriptionExpirationTime", COUNTS),
    ("POST delayedDelivery", "POST delayedDelivery", DELAYS),
    ("POST deduplication", "POST deduplicationEnabled", FLAGS),
    ("PUT compactionThreshold", "POST compactionThreshold", COUNTS),
    ("POST maxUnackedMessagesPerConsumer", "POST maxUnackedMessagesOnConsumer", COUNTS),
    ("POST maxUnackedMessagesPerSubscription", "POST maxUnackedMessagesOnSubscription", COUNTS),
    ("POST maxProducersPerTopic", "POST maxProducers", COUNTS),
    ("POST maxConsumersPerTopic", "POST maxConsumers", COUNTS),
    ("POST maxConsumersPerSubscription", "POST maxConsumersPerSubscription", COUNTS),
    ("POST inactiveTopicPolicies", "POST inactiveTopicPolicies", INACTIVE),
    ("POST deduplicationSnapshotInterval", "POST deduplicationSnapshotInterval", COUNTS),
    (None, "POST maxMessageSize", [*COUNTS, 1 << 30]),
    ("POST autoTopicCreation", None, CREATIONS),
    ("POST autoSubscriptionCreation", "POST autoSubscriptionCreation", SUBSCRIPTION_CREATIONS),
    ("PUT schemaCompatibilityStrategy", "PUT schemaCompatibilityStrategy", STRATEGIES),
    ("POST schemaValidationEnforced", "POST schemaValidationEnforced", FLAGS),
    ("POST isAllowAutoUpdateSchema", None, FLAGS),
    ("POST publishRate", "POST publishRate", PUBLISH_RATES),
    ("POST dispatchRate", "POST dispatchRate", DISPATCH_RATES),
    ("POST subscriptionDispatchRate", "POST subscriptionDispatchRate", DISPATCH_RATES),
    (None, "POST s/dispatchRate", DISPATCH_RATES),
    ("POST subscribeRate", "POST subscribeRate", SUBSCRIBE_RATES),
    ("POST maxSubscriptionsPerTopic", "POST maxSubscriptionsPerTopic", COUNTS),
    ("POST maxTopicsPerNamespace", None, COUNTS),
    ("POST encryptionRequired", None, FLAGS),
    ("POST subscriptionTypesEnabled", "POST subscriptionTypesEnabled", [["Shared"], ["SIDEWAYS"]]),
    ("POST subscriptionAuthMode", None, ["Prefix", "None", "SIDEWAYS"]),
    ("PUT schemaAutoUpdateCompatibilityStrategy", None, ["Backward", "SIDEWAYS"]),
    ("POST persistence", "POST persistence", PERSISTENCES),
    ("POST allowedClusters", "POST replication", [["standalone"], ["elsewhere"]]),
    ("POST backlogQuota", "POST backlogQuota", QUOTAS),
    ("POST backlogQuota?backlogQuotaType=message_age", "POST backlogQuota?backlogQuotaType=message_age", QUOTAS),
    ("POST backlogQuota?backlogQuotaType=weight", "POST backlogQuota?backlogQuotaType=weight", QUOTAS[:1]),
]
# What Ebbline lacks is read, set to something, and removed.
ABSENT_POLICIES = [
    ("POST replicatorDispatchRate", "POST replicatorDispatchRate", DISPATCH_RATES[:1]),
    (
        "POST offloadPolicies",
        "POST offloadPolicies",
        [{"managedLedgerOffloadDriver": "S3", "s3ManagedLedgerOffloadBucket": "b"}],
    ),
    *(
        (f"PUT {route}", None, [1000])
        for route in ("offloadThreshold", "offloadThresholdInSeconds", "offloadDeletionLagMs")
    ),
    ("POST entryFilters", "POST entryFilters", [{"entryFilterNames": "guard"}]),
    ("POST resourcegroup", None, ["group"]),
    ("POST antiAffinity", None, ["group"]),
    ("POST persistence/bookieAffinity", None, [{"bookkeeperAffinityGroupPrimary": "a"}]),
    ("POST allowedTopicPropertyKeysForMetrics", None, [["team"]]),
    ("POST dispatcherPauseOnAckStatePersistent", "POST dispatcherPauseOnAckStatePersistent", [None]),
    (None, "PUT shadowTopics", [["persistent://public/default/shadow"]]),
]
# On a topic, these take their value in the query.
IN_QUERY = ["messageTTL", "subscriptionExpirationTime"]


def read(target, base, route, query=""):
    route = "backlogQuotaMap" if route.startswith("backlogQuota") else route
    status, reply, _ = target.request("GET", f"{base}/{route}{query}")
    return reply if status in (200, 204) else f"status {status}"


def write(target, level, base, method, route, value):
    if level == "TOPIC" and route in IN_QUERY:
        return target.request(method, f"{base}/{route}" + ("" if value is None else f"?{route}={value}"))[0]
    return target.request(method, f"{base}/{route}", value)[0]


def try_policy(target, level, new_base, method, route, values):
    def change(base, action):
        before = read(target, base, route)
        status = action()
        # Pulsar answers before a topic's policy can be read back.
        if level == "TOPIC" and status in (200, 204):
            settled(lambda: read(target, base, route) != before, True, target.policy_lag_seconds)
        return {"status": status, "then": read(target, base, route)}

    base = new_base()
    if "?" not in route:
        target.observe(f"GET {level}/{route}", read(target, base, route))
        target.observe(f"GET {level}/{route}?applied=true", read(target, base, route, "?applied=true"))
    for value in values:
        base = new_base()
        seen = change(base, lambda base=base, value=value: write(target, level, base, method, route, value))
        target.observe(describe(method, f"{level}/{route}", value), seen)
    base = new_base()
    change(base, lambda: write(target, level, base, method, route, values[0]))
    target.observe(f"DELETE {level}/{route}", change(base, lambda: target.request("DELETE", f"{base}/{route}")[0]))
    missing = f"{base}-missing"
    statuses = [write(target, level, missing, method, route, values[0]), read(target, missing, route)]
    target.observe(f"{method} and GET {level}/{route} (missing)", statuses)


def namespace_policies(target):
    def new_namespace():
        return f"/admin/v2/namespaces/{target.new_namespace('policies')}"

    for call, _, values in POLICIES + ABSENT_POLICIES:
        if call:
            try_policy(target, "NAMESPACE", new_namespace, *call.split(), values)


def topic_policies(target):
    namespace = target.new_namespace("topic-policies")

    def new_topic():
        path = f"/admin/v2/persistent/{namespace}/t{next(target.numbers)}"
        target.call("PUT", path)
        return path

    for _, call, values in POLICIES + ABSENT_POLICIES:
        if call:
            try_policy(target, "TOPIC", new_topic, *call.split(), values)
