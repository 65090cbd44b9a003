//! Pulsar's policies and their routes. The routes, the verbs of `ebbline admin` and `ebbline migrate` all go by these.

use serde_json::Value;

/// One that Ebbline has. An empty text means that Pulsar has no such route or key.
#[derive(Clone, Copy)]
pub struct PolicyRoute {
    /// In [`Policies`](crate::model::policy::Policies).
    pub field: &'static str,
    pub of_namespace: &'static str,
    pub of_topic: &'static str,
    /// In a namespace's description.
    pub key: &'static str,
}

const fn has(
    field: &'static str,
    of_namespace: &'static str,
    of_topic: &'static str,
    key: &'static str,
) -> PolicyRoute {
    PolicyRoute { field, of_namespace, of_topic, key }
}

pub const POLICIES: [PolicyRoute; 31] = [
    has("retention", "retention", "retention", "retention_policies"),
    has("ttl_seconds", "messageTTL", "messageTTL", "message_ttl_in_seconds"),
    has(
        "subscription_expiration_minutes",
        "subscriptionExpirationTime",
        "subscriptionExpirationTime",
        "subscription_expiration_time_minutes",
    ),
    has("delayed_delivery", "delayedDelivery", "delayedDelivery", "delayed_delivery_policies"),
    has("deduplication", "deduplication", "deduplicationEnabled", "deduplicationEnabled"),
    has("compaction_threshold_bytes", "compactionThreshold", "compactionThreshold", "compaction_threshold"),
    has(
        "unacknowledged_per_consumer",
        "maxUnackedMessagesPerConsumer",
        "maxUnackedMessagesOnConsumer",
        "max_unacked_messages_per_consumer",
    ),
    has(
        "unacknowledged_per_subscription",
        "maxUnackedMessagesPerSubscription",
        "maxUnackedMessagesOnSubscription",
        "max_unacked_messages_per_subscription",
    ),
    has("producers_per_topic", "maxProducersPerTopic", "maxProducers", "max_producers_per_topic"),
    has("consumers_per_topic", "maxConsumersPerTopic", "maxConsumers", "max_consumers_per_topic"),
    has(
        "consumers_per_subscription",
        "maxConsumersPerSubscription",
        "maxConsumersPerSubscription",
        "max_consumers_per_subscription",
    ),
    has(
        "subscriptions_per_topic",
        "maxSubscriptionsPerTopic",
        "maxSubscriptionsPerTopic",
        "max_subscriptions_per_topic",
    ),
    has("topics_per_namespace", "maxTopicsPerNamespace", "", "max_topics_per_namespace"),
    has("publish_rate", "publishRate", "publishRate", "publishMaxMessageRate"),
    has("dispatch_rate", "dispatchRate", "dispatchRate", "topicDispatchRate"),
    has(
        "subscription_dispatch_rate",
        "subscriptionDispatchRate",
        "subscriptionDispatchRate",
        "subscriptionDispatchRate",
    ),
    has("subscribe_rate", "subscribeRate", "subscribeRate", "clusterSubscribeRate"),
    has("encryption_required", "encryptionRequired", "", "encryption_required"),
    has("subscription_types", "subscriptionTypesEnabled", "subscriptionTypesEnabled", "subscription_types_enabled"),
    has("inactive_topics", "inactiveTopicPolicies", "inactiveTopicPolicies", "inactive_topic_policies"),
    has(
        "deduplication_snapshot_seconds",
        "deduplicationSnapshotInterval",
        "deduplicationSnapshotInterval",
        "deduplicationSnapshotIntervalSeconds",
    ),
    has("message_bytes", "", "maxMessageSize", ""),
    has("topic_creation", "autoTopicCreation", "", "autoTopicCreationOverride"),
    has(
        "subscription_creation",
        "autoSubscriptionCreation",
        "autoSubscriptionCreation",
        "autoSubscriptionCreationOverride",
    ),
    has(
        "schema_compatibility",
        "schemaCompatibilityStrategy",
        "schemaCompatibilityStrategy",
        "schema_compatibility_strategy",
    ),
    has(
        "older_schema_compatibility",
        "schemaAutoUpdateCompatibilityStrategy",
        "",
        "schema_auto_update_compatibility_strategy",
    ),
    has("schema_required", "schemaValidationEnforced", "schemaValidationEnforced", "schema_validation_enforced"),
    has("schema_auto_update", "isAllowAutoUpdateSchema", "", "is_allow_auto_update_schema"),
    has("persistence", "persistence", "persistence", "persistence"),
    has("replication_clusters", "", "replication", ""),
    has("allowed_clusters", "allowedClusters", "", "allowed_clusters"),
];

/// The two fields that share the route `backlogQuota`, each with its `backlogQuotaType`.
pub const QUOTAS: [(&str, &str); 2] = [("size_quota", "destination_storage"), ("age_quota", "message_age")];

/// Pulsar's name for a compatibility strategy that is not set.
pub const UNDEFINED: &str = "UNDEFINED";

impl PolicyRoute {
    /// # Panics
    /// If there is no such field.
    pub fn of(field: &str) -> PolicyRoute {
        POLICIES.into_iter().find(|policy| policy.field == field).expect("every policy has a row")
    }

    /// Its key in the reply of the route `policies`.
    pub fn name(self) -> &'static str {
        if self.of_namespace.is_empty() { self.of_topic } else { self.of_namespace }
    }

    /// A namespace's description has one of these for each cluster.
    pub fn is_by_cluster(self) -> bool {
        self.field.ends_with("_rate")
    }

    /// What Pulsar answers where it is not set.
    pub fn unset(self, is_on_a_topic: bool) -> Value {
        match self.field {
            "schema_required" | "encryption_required" => false.into(),
            "schema_auto_update" => true.into(),
            _ if is_on_a_topic => Value::Null,
            "schema_compatibility" => UNDEFINED.into(),
            "topics_per_namespace" => 0.into(),
            "subscription_types" | "allowed_clusters" => Value::Array(Vec::new()),
            _ => Value::Null,
        }
    }
}

/// Whether a value is one of Pulsar's ways to say "not set".
pub fn means_unset(value: &Value) -> bool {
    value.is_null() || value == UNDEFINED || value == "" || value.as_array().is_some_and(Vec::is_empty)
}

/// One that Ebbline lacks. It reads as not set, and can be set only to what asks for nothing.
#[derive(Clone, Copy)]
pub struct AbsentPolicy {
    pub of_namespace: &'static str,
    pub of_topic: &'static str,
    pub key: &'static str,
    /// What Ebbline does instead.
    pub why: &'static str,
}

const fn lacks(
    of_namespace: &'static str,
    of_topic: &'static str,
    key: &'static str,
    why: &'static str,
) -> AbsentPolicy {
    AbsentPolicy { of_namespace, of_topic, key, why }
}

const UPLOADS_ALL: &str = "with --object-store, every message goes to the bucket";

pub const ABSENT_POLICIES: [AbsentPolicy; 12] = [
    lacks("offloadPolicies", "offloadPolicies", "offload_policies", UPLOADS_ALL),
    lacks("offloadThreshold", "", "offload_threshold", UPLOADS_ALL),
    lacks("offloadThresholdInSeconds", "", "offload_threshold_in_seconds", UPLOADS_ALL),
    lacks("offloadDeletionLagMs", "", "offload_deletion_lag_ms", UPLOADS_ALL),
    lacks("replicatorDispatchRate", "replicatorDispatchRate", "replicatorDispatchRate", "it has no geo-replication"),
    lacks("", "shadowTopics", "", "it has no shadow topics"),
    lacks("entryFilters", "entryFilters", "entryFilters", "it runs no Java plug-ins"),
    lacks("resourcegroup", "", "resource_group_name", "its rates are set on namespaces and topics"),
    lacks("antiAffinity", "", "", "it spreads shards evenly over its nodes"),
    lacks("persistence/bookieAffinity", "", "", "it has no bookies"),
    lacks(
        "allowedTopicPropertyKeysForMetrics",
        "",
        "allowed_topic_property_keys_for_metrics",
        "metrics have fixed labels",
    ),
    lacks(
        "dispatcherPauseOnAckStatePersistent",
        "dispatcherPauseOnAckStatePersistent",
        "dispatcherPauseOnAckStatePersistentEnabled",
        "it stores every acknowledgement, so it never has to pause",
    ),
];

impl AbsentPolicy {
    pub fn name(self) -> &'static str {
        if self.of_namespace.is_empty() { self.of_topic } else { self.of_namespace }
    }
}

/// Admin clients send every field. Those that the user left alone are null, empty, off or not above 0.
pub fn asks_for_something(value: &Value) -> bool {
    match value {
        Value::Null => false,
        Value::Bool(is_on) => *is_on,
        Value::Number(number) => number.as_f64().is_some_and(|number| number > 0.0),
        Value::String(text) => !text.is_empty(),
        Value::Array(items) => !items.is_empty(),
        Value::Object(fields) => {
            fields.iter().any(|(name, value)| name != "ratePeriodInSecond" && asks_for_something(value))
        }
    }
}
