//! Every setting, under its name in TOML and its name in Pulsar's `broker.conf`.

use std::ops::RangeInclusive;

use super::bucket::{local_size, upload_interval};
use super::cluster::{cluster_name, shard_count};
use super::security::PulsarSecurity;
use super::values::{
    INT_MAX, address, cap, count, filled_list, flag, list, listeners, memory_limit, number, or_never, or_off, port,
    subscription_types, within,
};
use super::{Config, Security};
use crate::model::named::Named;
use crate::model::policy::{
    Backoff, Compatibility, DeadLetterPolicy, DelayPolicy, DeleteMode, InactiveTopics, Policies, Quota, QuotaAction,
    Restrictions, SubscriptionCreation,
};
use crate::model::subscription_type::SubscriptionType;
use crate::model::units;
use crate::node::auth::KeySource;

const DEFAULT_MAX_REDELIVER_COUNT: u32 = 5;
/// The largest message still fits a batch of the store with room to be a dead letter.
const MESSAGE_BYTES: RangeInclusive<i64> = 1024..=16 << 20;

/// An empty value turns these off. Any other key is left at its default by one.
const OFF_WHEN_EMPTY: [&str; 6] =
    ["port", "http-port", "tls.port", "tls.https-port", "auth.superuser-roles", "allow.subscription-types"];

/// A configuration being read. Some settings mean something only together, in any order.
pub struct Draft<'a> {
    config: &'a mut Config,
    quota: Quota,
    quota_gigabytes: Option<i64>,
    age_quota_action: Option<QuotaAction>,
    letters: DeadLetterPolicy,
    /// Whether dead letters were turned on or off in so many words, or else configured at all.
    letters_switch: Option<bool>,
    letters_mentioned: bool,
    allows_key_shared: bool,
    pulsar_security: PulsarSecurity,
}

type Setter = fn(&mut Draft, &str) -> Result<(), String>;

macro_rules! keys {
    ($($own:literal, $pulsar:literal: |$draft:ident, $value:ident| $set:expr;)*) => {
        const KEYS: &[(&str, &str, Setter)] = &[$(($own, $pulsar, |$draft, $value| {
            $set;
            Ok(())
        }),)*];
    };
}

keys! {
    "data-dir", "": |d, v| d.config.data_dir = v.into();
    "bind", "bindAddress": |d, v| d.config.bind = address(v)?;
    "port", "brokerServicePort": |d, v| d.config.port = port(v)?;
    "http-port", "webServicePort": |d, v| d.config.http_port = port(v)?;
    "advertised-address", "advertisedAddress": |d, v| d.config.advertised_address = Some(v.into());
    "advertised-port", "": |d, v| d.config.advertised_port = Some(number(v, 1..=65535)?);
    "advertised-listeners", "advertisedListeners": |d, v| d.config.advertised_listeners = listeners(v)?;
    "threads", "": |d, v| d.config.threads = Some(number(v, 1..=1024)?);
    "io-uring", "": |d, v| d.config.io_uring = flag(v)?;
    "object-store", "": |d, v| d.config.bucket.url = Some(v.into());
    "durability", "": |d, v| d.config.bucket.durability = Some(Named::from_name(v)?);
    "upload-interval", "": |d, v| d.config.bucket.upload_interval_ms = Some(upload_interval(v)?);
    "local-size", "": |d, v| d.config.bucket.local_bytes = Some(local_size(v)?);
    "take-over", "": |d, v| d.config.bucket.take_over = flag(v)?;
    "etcd", "": |d, v| d.config.cluster.etcd_urls = list(v);
    "etcd-prefix", "": |d, v| d.config.cluster.etcd_prefix = Some(v.into());
    "etcd-ca", "": |d, v| d.config.cluster.etcd_ca = Some(v.into());
    "etcd-cert", "": |d, v| d.config.cluster.etcd_cert = Some(v.into());
    "etcd-key", "": |d, v| d.config.cluster.etcd_key = Some(v.into());
    "etcd-user", "": |d, v| d.config.cluster.etcd_user = Some(v.into());
    "etcd-password-file", "": |d, v| d.config.cluster.etcd_password_file = Some(v.into());
    "shards", "": |d, v| d.config.cluster.shards = Some(shard_count(v)?);
    "cluster-name", "clusterName": |d, v| d.config.settings.cluster_name = cluster_name(v)?;
    "reclaim-grace", "": |d, v| d.config.settings.grace_ms = units::duration_ms(v)?;
    "memory-limit", "": |d, v| d.config.settings.memory_bytes = memory_limit(v)?;
    "max-message-size", "maxMessageSize": |d, v| d.config.settings.message_bytes_max = within(units::bytes(v)?, MESSAGE_BYTES)?;

    "tls.cert", "tlsCertificateFilePath": |d, v| d.security().tls_cert = Some(v.into());
    "tls.key", "tlsKeyFilePath": |d, v| d.security().tls_key = Some(v.into());
    "tls.client-ca", "": |d, v| d.security().tls_client_ca = Some(v.into());
    "tls.require-client-cert", "tlsRequireTrustedClientCertOnConnect": |d, v| d.security().tls_client_cert_required = flag(v)?;
    "tls.port", "brokerServicePortTls": |d, v| d.security().tls_port = port(v)?;
    "tls.https-port", "webServicePortTls": |d, v| d.security().https_port = port(v)?;
    "tls.protocols", "tlsProtocols": |d, v| d.security().tls_handshakes.limit_protocols(list(v))?;
    "tls.ciphers", "tlsCiphers": |d, v| d.security().tls_handshakes.limit_ciphers(list(v))?;
    "tls.https-protocols", "webServiceTlsProtocols": |d, v| d.security().https_handshakes.limit_protocols(list(v))?;
    "tls.https-ciphers", "webServiceTlsCiphers": |d, v| d.security().https_handshakes.limit_ciphers(list(v))?;
    "auth.token-secret-key", "tokenSecretKey": |d, v| d.security().token_secret_key = Some(KeySource::parse(v)?);
    "auth.token-public-key", "tokenPublicKey": |d, v| d.security().token_public_key = Some(KeySource::parse(v)?);
    "auth.oidc-issuer", "openIDAllowedTokenIssuers": |d, v| d.security().oidc.issuers = filled_list(v)?;
    "auth.oidc-audiences", "openIDAllowedAudiences": |d, v| d.security().oidc.audiences = list(v);
    "auth.oidc-role-claim", "openIDRoleClaim": |d, v| d.security().oidc.role_claim = Some(v.into());
    "auth.oidc-ca", "openIDTokenIssuerTrustCertsFilePath": |d, v| d.security().oidc.ca = Some(v.into());
    "auth.oidc-require-https", "openIDRequireIssuersUseHttps": |d, v| d.security().oidc.allows_http = !flag(v)?;
    "auth.anonymous-role", "": |d, v| d.security().anonymous_role = Some(v.into());
    "auth.metrics-roles", "": |d, v| d.security().metrics_roles = list(v);
    "auth.token-audience", "tokenAudience": |d, v| d.security().token_rules.audience = Some(v.into());
    "auth.token-audience-claim", "tokenAudienceClaim": |d, v| d.security().token_rules.audience_claim = Some(v.into());
    "auth.token-role-claim", "tokenAuthClaim": |d, v| d.security().token_rules.role_claim = Some(v.into());
    "auth.superuser-roles", "superUserRoles": |d, v| d.security().superuser_roles = list(v);
    "", "authenticationEnabled": |d, v| d.pulsar_security.authentication_enabled = flag(v)?;
    "", "authorizationEnabled": |d, v| d.pulsar_security.authorization_enabled = Some(flag(v)?);
    "", "authenticationProviders": |d, v| d.pulsar_security.providers = list(v);
    "", "tlsTrustCertsFilePath": |d, v| d.pulsar_security.trusted_ca = Some(v.into());
    "", "tlsEnabled": |d, v| d.pulsar_security.tls_enabled = flag(v)?;
    "", "anonymousUserRole": |d, v| d.pulsar_security.anonymous_role = Some(v.into());

    "allow.subscription-types", "subscriptionTypesEnabled": |d, v| d.restrictions().subscription_types = subscription_types(v)?;
    "", "subscriptionKeySharedEnable": |d, v| d.allows_key_shared = flag(v)?;
    "allow.persistent-topics", "enablePersistentTopics": |d, v| d.restrictions().persistent_topics = flag(v)?;
    "allow.non-persistent-topics", "enableNonPersistentTopics": |d, v| d.restrictions().non_persistent_topics = flag(v)?;
    "allow.force-delete-tenant", "forceDeleteTenantAllowed": |d, v| d.restrictions().force_delete_tenants = flag(v)?;
    "allow.force-delete-namespace", "forceDeleteNamespaceAllowed": |d, v| d.restrictions().force_delete_namespaces = flag(v)?;
    "allow.topic-policies", "topicLevelPoliciesEnabled": |d, v| d.restrictions().topic_policies = flag(v)?;
    "strict-subscription-names", "strictlyVerifySubscriptionName": |d, v| d.restrictions().strict_subscription_names = flag(v)?;
    "max-consumer-metadata-size", "maxConsumerMetadataSize": |d, v| d.restrictions().consumer_metadata_chars = cap(v)?;
    "encryption-required", "encryptionRequireOnProducer": |d, v| d.restrictions().encryption_required = flag(v)?;
    "max-tenants", "maxTenants": |d, v| d.restrictions().tenants = cap(v)?;
    "max-namespaces-per-tenant", "maxNamespacesPerTenant": |d, v| d.restrictions().namespaces_per_tenant = cap(v)?;
    "max-topics-per-namespace", "maxTopicsPerNamespace": |d, v| d.restrictions().topics_per_namespace = cap(v)?;
    "max-partitions-per-topic", "maxNumPartitionsPerPartitionedTopic": |d, v| d.restrictions().partitions_per_topic = cap(v)?;
    "max-subscriptions-per-topic", "maxSubscriptionsPerTopic": |d, v| d.restrictions().subscriptions_per_topic = cap(v)?;
    "max-producers-per-address", "maxSameAddressProducersPerTopic": |d, v| d.restrictions().producers_per_host = cap(v)?;
    "max-consumers-per-address", "maxSameAddressConsumersPerTopic": |d, v| d.restrictions().consumers_per_host = cap(v)?;
    "max-connections", "brokerMaxConnections": |d, v| d.restrictions().connections = cap(v)?;
    "max-connections-per-address", "brokerMaxConnectionsPerIp": |d, v| d.restrictions().connections_per_host = cap(v)?;
    "max-http-connections", "maxHttpServerConnections": |d, v| d.restrictions().http_connections = cap(v)?;
    "max-http-request-size", "httpMaxRequestSize": |d, v| d.restrictions().http_body_bytes = cap(&units::bytes(v)?.to_string())?;
    "max-producers-per-topic", "maxProducersPerTopic": |d, v| d.policies().producers_per_topic = Some(count(v)?);
    "max-consumers-per-topic", "maxConsumersPerTopic": |d, v| d.policies().consumers_per_topic = Some(count(v)?);
    "max-consumers-per-subscription", "maxConsumersPerSubscription": |d, v| d.policies().consumers_per_subscription = Some(count(v)?);

    "rate.publish-messages", "maxPublishRatePerTopicInMessages":
        |d, v| d.policies().publish_rate.get_or_insert_default().messages = count(v)?;
    "rate.publish-bytes", "maxPublishRatePerTopicInBytes":
        |d, v| d.policies().publish_rate.get_or_insert_default().bytes = units::bytes(v)?;
    "rate.dispatch-messages", "dispatchThrottlingRatePerTopicInMsg":
        |d, v| d.policies().dispatch_rate.get_or_insert_default().messages = count(v)?;
    "rate.dispatch-bytes", "dispatchThrottlingRatePerTopicInByte":
        |d, v| d.policies().dispatch_rate.get_or_insert_default().bytes = units::bytes(v)?;
    "rate.dispatch-relative", "dispatchThrottlingRateRelativeToPublishRate":
        |d, v| d.policies().dispatch_rate.get_or_insert_default().is_relative = flag(v)?;
    "rate.subscription-messages", "dispatchThrottlingRatePerSubscriptionInMsg":
        |d, v| d.policies().subscription_dispatch_rate.get_or_insert_default().messages = count(v)?;
    "rate.subscription-bytes", "dispatchThrottlingRatePerSubscriptionInByte":
        |d, v| d.policies().subscription_dispatch_rate.get_or_insert_default().bytes = units::bytes(v)?;
    "rate.subscribe-times", "subscribeThrottlingRatePerConsumer":
        |d, v| d.policies().subscribe_rate.get_or_insert_default().times = count(v)?;
    "rate.subscribe-period", "subscribeRatePeriodPerConsumerInSecond":
        |d, v| d.policies().subscribe_rate.get_or_insert_default().period_seconds = units::seconds(v)?;
    "inactive-topics.delete", "brokerDeleteInactiveTopicsEnabled": |d, v| d.inactive_topics().deletes = flag(v)?;
    "inactive-topics.mode", "brokerDeleteInactiveTopicsMode":
        |d, v| d.inactive_topics().mode = Some(DeleteMode::from_name(v)?.name().into());
    "inactive-topics.after", "brokerDeleteInactiveTopicsMaxInactiveDurationSeconds":
        |d, v| d.inactive_topics().seconds = units::seconds(v)?;
    "ledger.max-entries", "managedLedgerMaxEntriesPerLedger": |d, v| d.config.settings.rollover.entries = within(or_never(count(v)?.into())?.min(INT_MAX), 1..=INT_MAX)?;
    "ledger.max-size", "": |d, v| d.config.settings.rollover.bytes = or_never(units::bytes(v)?)? as u64;
    "", "managedLedgerMaxSizePerLedgerMbytes": |d, v| d.config.settings.rollover.bytes = or_never(i64::from(count(v)?) << 20)? as u64;
    "ledger.max-age", "managedLedgerMaxLedgerRolloverTimeMinutes": |d, v| d.config.settings.rollover.age_ms = or_never(units::millis(v, units::MINUTE)?)? as u64;

    "retention.time", "defaultRetentionTimeInMinutes": |d, v| d.policies().retention.get_or_insert_default().minutes = units::minutes(v)?;
    "retention.size", "": |d, v| d.policies().retention.get_or_insert_default().megabytes = units::megabytes(v)?;
    "", "defaultRetentionSizeInMB": |d, v| d.policies().retention.get_or_insert_default().megabytes = number(v, -1..=1 << 42)?;
    "ttl", "ttlDurationDefaultInSeconds": |d, v| d.policies().ttl_seconds = Some(or_off(units::seconds(v)?)?);
    "subscription-expiration", "subscriptionExpirationTimeMinutes": |d, v| d.policies().subscription_expiration_minutes = Some(or_off(units::minutes(v)?)?);
    "deduplication", "brokerDeduplicationEnabled": |d, v| d.policies().deduplication = Some(flag(v)?);
    "compaction-threshold", "brokerServiceCompactionThresholdInBytes": |d, v| d.policies().compaction_threshold_bytes = Some(units::bytes(v)?.max(0));
    "compaction-keeps-keyless", "topicCompactionRetainNullKey": |d, v| d.policies().compaction_keeps_keyless = Some(flag(v)?);
    "", "brokerDeduplicationSnapshotIntervalSeconds": |d, v| d.policies().deduplication_snapshot_seconds = Some(count(v)?);
    "max-unacked-per-consumer", "maxUnackedMessagesPerConsumer": |d, v| d.policies().unacknowledged_per_consumer = Some(count(v)?);
    "max-unacked-per-subscription", "maxUnackedMessagesPerSubscription": |d, v| d.policies().unacknowledged_per_subscription = Some(count(v)?);
    "schema-compatibility", "schemaCompatibilityStrategy": |d, v| d.policies().schema_compatibility = compatibility(v)?;
    "schema-required", "isSchemaValidationEnforced": |d, v| d.policies().schema_required = Some(flag(v)?);
    "schema-auto-update", "isAllowAutoUpdateSchemaEnabled": |d, v| d.policies().schema_auto_update = Some(flag(v)?);
    "legacy-json-schemas", "schemaJsonAllowLegacyJacksonFormat": |d, v| d.config.settings.allows_legacy_json_schemas = flag(v)?;

    "auto-create.topics", "allowAutoTopicCreation": |d, v| d.policies().topic_creation.get_or_insert_default().allowed = flag(v)?;
    "auto-create.type", "allowAutoTopicCreationType": |d, v| d.policies().topic_creation.get_or_insert_default().kind = Named::from_name(v)?;
    "auto-create.partitions", "defaultNumPartitions": |d, v| d.policies().topic_creation.get_or_insert_default().default_partitions = Some(number(v, 0..=10_000)?);
    "auto-create.subscriptions", "allowAutoSubscriptionCreation": |d, v| d.policies().subscription_creation = Some(SubscriptionCreation { allowed: flag(v)? });

    "backlog-quota.size", "backlogQuotaDefaultLimitBytes": |d, v| d.quota.limit_size = units::bytes(v)?;
    "", "backlogQuotaDefaultLimitGB": |d, v| d.quota_gigabytes = Some(units::bytes(&format!("{v}G")).map_err(|_| format!("{v:?} is not a number"))?);
    "backlog-quota.age", "backlogQuotaDefaultLimitSecond": |d, v| d.quota.limit_time = units::seconds(v)?;
    "backlog-quota.policy", "backlogQuotaDefaultRetentionPolicy": |d, v| d.quota.policy = Named::from_name(v)?;
    "backlog-quota.enforced", "backlogQuotaCheckEnabled": |d, v| d.policies().quotas_enforced = Some(flag(v)?);
    "backlog-quota.age-policy", "": |d, v| d.age_quota_action = Some(Named::from_name(v)?);

    "delayed-delivery.enabled", "delayedDeliveryEnabled": |d, v| d.policies().delayed_delivery.get_or_insert_default().active = flag(v)?;
    "", "delayedDeliveryTickTimeMillis": |d, v| d.policies().delayed_delivery.get_or_insert_default().tick_time = number(v, 0..=i64::MAX)?;
    "delayed-delivery.max-delay", "delayedDeliveryMaxDelayInMillis": |d, v| d.policies().delayed_delivery.get_or_insert_default().max_delivery_delay_in_millis = units::millis(v, 1)?;
    "delayed-delivery.all-subscription-types", "": |d, v| d.policies().delay = Some(DelayPolicy { all_subscription_types: flag(v)? });

    "", "deadLetterMessage.enabled": |d, v| d.letters_switch = Some(flag(v)?);
    "", "deadLetterMessage.dlqTopicName": |d, v| d.letters.topic = Some(if v.contains('{') { v.into() } else { format!("{v}-{{topic}}-{{subscription}}-DLQ") });
    "dead-letter.max-redeliver-count", "deadLetterMessage.maxRedeliverCount": |d, v| d.letters().max_redeliver_count = number(v, 0..=INT_MAX)?;
    "dead-letter.enabled", "": |d, v| d.letters().enabled = flag(v)?;
    "dead-letter.topic", "": |d, v| d.letters().topic = Some(v.into());
    "dead-letter.ack-timeout", "": |d, v| d.letters().ack_timeout_ms = Some(units::bare_ms(v)?);
    "dead-letter.backoff-min", "": |d, v| d.backoff().min_ms = units::bare_ms(v)?;
    "dead-letter.backoff-max", "": |d, v| d.backoff().max_ms = units::bare_ms(v)?;
    "dead-letter.backoff-multiplier", "": |d, v| d.backoff().multiplier = v.parse().map_err(|_| format!("{v:?} is not a number"))?;
    "dead-letter.expired-to-dead-letter", "": |d, v| d.letters().expired_to_dead_letter = Some(flag(v)?);
    "dead-letter.replay-after", "": |d, v| d.letters().replay_after_ms = Some(units::bare_ms(v)?);
    "dead-letter.replay-on-change-of", "": |d, v| d.letters().replay_on_change_of = Some(v.into());
    "dead-letter.max-replays", "": |d, v| d.letters().max_replays = Some(number(v, 0..=INT_MAX)?);
}

/// `UNDEFINED` is Pulsar's word for leaving it unset.
fn compatibility(text: &str) -> Result<Option<Compatibility>, String> {
    match text.to_uppercase().as_str() {
        "UNDEFINED" => Ok(None),
        name => serde_json::from_value(name.into()).map_err(|error| error.to_string()),
    }
}

fn is_own_name(own: &str, key: &str) -> bool {
    !own.is_empty() && own.eq_ignore_ascii_case(&key.replace('_', "-"))
}

fn is_pulsars_name(pulsar: &str, key: &str) -> bool {
    !pulsar.is_empty() && pulsar.eq_ignore_ascii_case(key)
}

pub fn is_own(key: &str) -> bool {
    KEYS.iter().any(|(own, ..)| is_own_name(own, key))
}

pub fn own_names() -> impl Iterator<Item = &'static str> {
    KEYS.iter().map(|(own, ..)| *own).filter(|own| !own.is_empty())
}

pub fn is_pulsars(key: &str) -> bool {
    KEYS.iter().any(|(_, pulsar, _)| is_pulsars_name(pulsar, key))
}

impl<'a> Draft<'a> {
    pub fn new(config: &'a mut Config) -> Draft<'a> {
        let (quota, letters) = (
            Quota { limit_size: -1, limit_time: -1, policy: QuotaAction::Hold },
            DeadLetterPolicy::new(DEFAULT_MAX_REDELIVER_COUNT),
        );
        Draft {
            config,
            quota,
            quota_gigabytes: None,
            age_quota_action: None,
            letters,
            letters_switch: None,
            letters_mentioned: false,
            allows_key_shared: true,
            pulsar_security: PulsarSecurity::default(),
        }
    }

    fn policies(&mut self) -> &mut Policies {
        &mut self.config.policies
    }

    pub fn security(&mut self) -> &mut Security {
        &mut self.config.security
    }

    fn restrictions(&mut self) -> &mut Restrictions {
        &mut self.config.settings.restrictions
    }

    fn inactive_topics(&mut self) -> &mut InactiveTopics {
        self.policies().inactive_topics.get_or_insert_with(InactiveTopics::off)
    }

    fn letters(&mut self) -> &mut DeadLetterPolicy {
        self.letters_mentioned = true;
        &mut self.letters
    }

    fn backoff(&mut self) -> &mut Backoff {
        self.letters().backoff.get_or_insert_default()
    }

    /// `None` if there is no such key.
    pub fn set(&mut self, key: &str, value: &str) -> Option<Result<(), String>> {
        let (own, _, setter) =
            KEYS.iter().find(|(own, pulsar, _)| is_own_name(own, key) || is_pulsars_name(pulsar, key))?;
        if value.is_empty() && !OFF_WHEN_EMPTY.contains(own) {
            // A `broker.conf` lists every key, with or without a value. In TOML it is a template's slip.
            let guards_access =
                is_own_name(own, key) && ["auth.", "tls.", "etcd"].iter().any(|start| own.starts_with(start));
            return Some(if guards_access { Err("the value is empty".into()) } else { Ok(()) });
        }
        // The back-off's bounds are checked against each other once both are known.
        let alone = |letters: &DeadLetterPolicy| Policies {
            dead_letter: Some(DeadLetterPolicy { backoff: None, ..letters.clone() }),
            ..Policies::default()
        };
        Some(setter(self, value).and_then(|()| alone(&self.letters).check().map_err(|refusal| refusal.reason)))
    }

    /// Settles the keys that only a file has, so that the environment can outrank them.
    pub fn end_file(&mut self, file: &str) {
        std::mem::take(&mut self.pulsar_security).apply(file, &mut self.config.security, &mut self.config.ignored);
        self.restrictions().subscription_types[SubscriptionType::KeyShared as usize] &= self.allows_key_shared;
        self.quota.limit_size = self.quota_gigabytes.filter(|&bytes| bytes > 0).unwrap_or(self.quota.limit_size);
        self.letters_mentioned = self.letters_switch.unwrap_or(self.letters_mentioned);
    }

    pub fn ignore(&mut self, key: &str, value: &str) {
        self.config.ignored.add(key, value);
    }

    pub fn finish(self) -> Result<(), String> {
        let (policies, quota) = (&mut self.config.policies, self.quota);
        policies.size_quota = (quota.limit_size >= 0).then_some(Quota { limit_time: -1, ..quota });
        policies.age_quota = (quota.limit_time > 0).then_some(Quota {
            limit_size: -1,
            policy: self.age_quota_action.unwrap_or(quota.policy),
            ..quota
        });
        policies.dead_letter = self.letters_mentioned.then_some(self.letters);
        if let Some(creation) = &mut policies.topic_creation {
            creation.default_partitions.get_or_insert(1);
        }
        policies.check().map_err(|refusal| refusal.reason)
    }
}
