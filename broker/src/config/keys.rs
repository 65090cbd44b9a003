//! Every setting, under its name in TOML and its name in Pulsar's `broker.conf`.

use std::ops::RangeInclusive;

use super::Config;
use crate::policy::{Backoff, DeadLetterPolicy, DelayPolicy, Policies, Quota, QuotaAction, SubscriptionCreation};
use crate::units;

const DEFAULT_MAX_REDELIVER_COUNT: u32 = 5;
/// The largest message still fits a batch of the store with room to be a dead letter.
const MESSAGE_BYTES: RangeInclusive<i64> = 1024..=16 << 20;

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
    needs_authentication: bool,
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
    "bind", "bindAddress": |d, v| d.config.bind = super::address(v)?;
    "port", "brokerServicePort": |d, v| d.config.port = number(v, 0..=65535)?;
    "http-port", "webServicePort": |d, v| d.config.http_port = number(v, 0..=65535)?;
    "advertised-address", "advertisedAddress": |d, v| d.config.advertised_address = Some(v.into());
    "advertised-port", "": |d, v| d.config.advertised_port = Some(number(v, 1..=65535)?);
    "threads", "": |d, v| d.config.threads = Some(number(v, 1..=1024)?);
    "io-uring", "": |d, v| d.config.io_uring = flag(v)?;
    "reclaim-grace", "": |d, v| d.config.settings.grace_ms = units::duration_ms(v)?;
    "max-message-size", "maxMessageSize": |d, v| d.config.settings.message_bytes_max = within(units::bytes(v)?, MESSAGE_BYTES)?;

    "tls.cert", "tlsCertificateFilePath": |d, v| d.config.security.tls_cert = Some(v.into());
    "tls.key", "tlsKeyFilePath": |d, v| d.config.security.tls_key = Some(v.into());
    "tls.client-ca", "": |d, v| d.config.security.tls_client_ca = Some(v.into());
    "tls.port", "brokerServicePortTls": |d, v| d.config.security.tls_port = number(v, 0..=65535)?;
    "tls.https-port", "webServicePortTls": |d, v| d.config.security.https_port = number(v, 0..=65535)?;
    "auth.token-secret-key", "tokenSecretKey": |d, v| d.config.security.token_secret_key = Some(super::key_file(v)?);
    "auth.superuser-roles", "superUserRoles": |d, v| d.config.security.superuser_roles = list(v);
    "", "authenticationEnabled": |d, v| d.needs_authentication = flag(v)?;

    "ledger.max-entries", "managedLedgerMaxEntriesPerLedger": |d, v| d.config.settings.rollover.entries = number(v, 1..=INT_MAX)?;
    "ledger.max-size", "": |d, v| d.config.settings.rollover.bytes = within(units::bytes(v)?, 1..=i64::MAX)?;
    "", "managedLedgerMaxSizePerLedgerMbytes": |d, v| d.config.settings.rollover.bytes = number::<u64>(v, 1..=INT_MAX)? << 20;
    "ledger.max-age", "managedLedgerMaxLedgerRolloverTimeMinutes": |d, v| d.config.settings.rollover.age_ms = within(units::millis(v, units::MINUTE)?, 1..=i64::MAX)?;

    "retention.time", "defaultRetentionTimeInMinutes": |d, v| d.policies().retention.get_or_insert_default().minutes = units::minutes(v)?;
    "retention.size", "": |d, v| d.policies().retention.get_or_insert_default().megabytes = units::megabytes(v)?;
    "", "defaultRetentionSizeInMB": |d, v| d.policies().retention.get_or_insert_default().megabytes = number(v, -1..=1 << 42)?;
    "ttl", "ttlDurationDefaultInSeconds": |d, v| d.policies().ttl_seconds = Some(within(units::seconds(v)?.into(), 0..=INT_MAX)?);
    "subscription-expiration", "subscriptionExpirationTimeMinutes": |d, v| d.policies().subscription_expiration_minutes = Some(within(units::minutes(v)?.into(), 0..=INT_MAX)?);
    "deduplication", "brokerDeduplicationEnabled": |d, v| d.policies().deduplication = Some(flag(v)?);
    "compaction-threshold", "brokerServiceCompactionThresholdInBytes": |d, v| d.policies().compaction_threshold_bytes = Some(within(units::bytes(v)?, 0..=i64::MAX)?);
    "max-unacked-per-consumer", "maxUnackedMessagesPerConsumer": |d, v| d.policies().unacknowledged_per_consumer = Some(number(v, 0..=INT_MAX)?);
    "max-unacked-per-subscription", "maxUnackedMessagesPerSubscription": |d, v| d.policies().unacknowledged_per_subscription = Some(number(v, 0..=INT_MAX)?);
    "schema-compatibility", "schemaCompatibilityStrategy": |d, v| d.policies().schema_compatibility = Some(serde_json::from_value(v.to_uppercase().into()).map_err(|error| error.to_string())?);

    "auto-create.topics", "allowAutoTopicCreation": |d, v| d.policies().topic_creation.get_or_insert_default().allowed = flag(v)?;
    "auto-create.type", "allowAutoTopicCreationType": |d, v| d.policies().topic_creation.get_or_insert_default().kind = choice(v)?;
    "auto-create.partitions", "defaultNumPartitions": |d, v| d.policies().topic_creation.get_or_insert_default().default_partitions = Some(number(v, 1..=10_000)?);
    "auto-create.subscriptions", "allowAutoSubscriptionCreation": |d, v| d.policies().subscription_creation = Some(SubscriptionCreation { allowed: flag(v)? });

    "backlog-quota.size", "backlogQuotaDefaultLimitBytes": |d, v| d.quota.limit_size = units::bytes(v)?;
    "", "backlogQuotaDefaultLimitGB": |d, v| d.quota_gigabytes = Some(units::bytes(&format!("{v}G")).map_err(|_| format!("{v:?} is not a number"))?);
    "backlog-quota.age", "backlogQuotaDefaultLimitSecond": |d, v| d.quota.limit_time = units::seconds(v)?;
    "backlog-quota.policy", "backlogQuotaDefaultRetentionPolicy": |d, v| d.quota.policy = choice(v)?;
    "backlog-quota.age-policy", "": |d, v| d.age_quota_action = Some(choice(v)?);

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

const INT_MAX: i64 = i32::MAX as i64;

fn within<T: TryFrom<i64>>(value: i64, range: RangeInclusive<i64>) -> Result<T, String> {
    let bounds = if *range.end() >= INT_MAX && value < *range.start() {
        format!("{} or more", range.start())
    } else {
        format!("from {} to {}", range.start(), range.end())
    };
    Some(value)
        .filter(|value| range.contains(value))
        .and_then(|value| value.try_into().ok())
        .ok_or_else(|| format!("{value} is not {bounds}"))
}

fn number<T: TryFrom<i64>>(text: &str, range: RangeInclusive<i64>) -> Result<T, String> {
    within(text.replace('_', "").parse().map_err(|_| format!("{text:?} is not a whole number"))?, range)
}

/// `a,b`, or a TOML array of strings.
fn list(text: &str) -> Vec<String> {
    let items = text.trim_matches(['[', ']']).split(',').map(|item| item.trim().trim_matches(['"', '\'']));
    items.filter(|item| !item.is_empty()).map(String::from).collect()
}

fn flag(text: &str) -> Result<bool, String> {
    match &*text.to_lowercase() {
        "true" | "yes" | "on" => Ok(true),
        "false" | "no" | "off" => Ok(false),
        _ => Err(format!("{text:?} is neither true nor false")),
    }
}

fn choice<T: clap::ValueEnum>(text: &str) -> Result<T, String> {
    let names = || {
        T::value_variants()
            .iter()
            .filter_map(T::to_possible_value)
            .map(|value| value.get_name().to_owned())
            .collect::<Vec<_>>()
    };
    T::from_str(text, true).map_err(|_| format!("{text:?} is not one of {}", names().join(", ")))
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
            needs_authentication: false,
        }
    }

    fn policies(&mut self) -> &mut Policies {
        &mut self.config.policies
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
        let (.., setter) =
            KEYS.iter().find(|(own, pulsar, _)| is_own_name(own, key) || is_pulsars_name(pulsar, key))?;
        // The back-off's bounds are checked against each other once both are known.
        let alone = |letters: &DeadLetterPolicy| Policies {
            dead_letter: Some(DeadLetterPolicy { backoff: None, ..letters.clone() }),
            ..Policies::default()
        };
        Some(setter(self, value).and_then(|()| alone(&self.letters).check().map_err(|refusal| refusal.reason)))
    }

    pub fn finish(self) -> Result<(), String> {
        // Ignoring this would open a broker that its operator believes to be closed.
        if self.needs_authentication && self.config.security.token_secret_key.is_none() {
            return Err("authenticationEnabled needs tokenSecretKey".into());
        }
        let (policies, mut quota) = (&mut self.config.policies, self.quota);
        quota.limit_size = self.quota_gigabytes.filter(|&bytes| bytes > 0).unwrap_or(quota.limit_size);
        policies.size_quota = (quota.limit_size >= 0).then_some(Quota { limit_time: -1, ..quota });
        policies.age_quota = (quota.limit_time >= 0).then_some(Quota {
            limit_size: -1,
            policy: self.age_quota_action.unwrap_or(quota.policy),
            ..quota
        });
        policies.dead_letter = self.letters_switch.unwrap_or(self.letters_mentioned).then_some(self.letters);
        policies.topic_creation.iter_mut().for_each(|creation| _ = creation.default_partitions.get_or_insert(1));
        policies.check().map_err(|refusal| refusal.reason)
    }
}
