//! What an operator can forbid or cap for the whole broker. A cap of `None` leaves only Ebbline's own limit.

use serde::Serialize;

use crate::model::refusal::{Refusal, Result};

#[derive(Clone, Copy, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Restrictions {
    /// Whether each type is allowed, by its number on the wire.
    pub subscription_types: [bool; 4],
    pub persistent_topics: bool,
    pub non_persistent_topics: bool,
    pub topic_policies: bool,
    pub strict_subscription_names: bool,
    pub encryption_required: bool,
    pub force_delete_tenants: bool,
    pub force_delete_namespaces: bool,
    pub tenants: Option<usize>,
    pub namespaces_per_tenant: Option<usize>,
    pub topics_per_namespace: Option<usize>,
    pub partitions_per_topic: Option<usize>,
    pub subscriptions_per_topic: Option<usize>,
    /// On one topic.
    pub producers_per_host: Option<usize>,
    pub consumers_per_host: Option<usize>,
    /// The keys and values of one consumer's properties.
    pub consumer_metadata_chars: Option<usize>,
    pub connections: Option<usize>,
    pub connections_per_host: Option<usize>,
    pub http_connections: Option<usize>,
    pub http_body_bytes: Option<usize>,
}

impl Default for Restrictions {
    fn default() -> Restrictions {
        Restrictions {
            subscription_types: [true; 4],
            persistent_topics: true,
            non_persistent_topics: true,
            topic_policies: true,
            strict_subscription_names: false,
            encryption_required: false,
            force_delete_tenants: true,
            force_delete_namespaces: true,
            tenants: None,
            namespaces_per_tenant: None,
            topics_per_namespace: None,
            partitions_per_topic: None,
            subscriptions_per_topic: None,
            producers_per_host: None,
            consumers_per_host: None,
            consumer_metadata_chars: None,
            connections: None,
            connections_per_host: None,
            http_connections: None,
            http_body_bytes: None,
        }
    }
}

impl Restrictions {
    pub fn check_domain(&self, persistent: bool) -> Result<()> {
        match persistent {
            true if !self.persistent_topics => Err(Refusal::unsupported("this broker allows no persistent topics")),
            false if !self.non_persistent_topics => {
                Err(Refusal::unsupported("this broker allows no non-persistent topics"))
            }
            _ => Ok(()),
        }
    }

    pub fn check_subscription_name(&self, name: &str) -> Result<()> {
        let is_plain = name.chars().all(|c| c.is_ascii_alphanumeric() || "-=:._".contains(c));
        if self.strict_subscription_names && !is_plain {
            return Err(Refusal::invalid("this broker allows only letters, digits and -=:._ in a subscription's name"));
        }
        Ok(())
    }

    pub fn check_consumer_metadata<'a>(&self, keys_and_values: impl Iterator<Item = &'a String>) -> Result<()> {
        let chars = || keys_and_values.map(|text| text.chars().count()).sum();
        check_cap(self.consumer_metadata_chars, chars, "characters in a consumer's properties")
    }
}

/// The lower of an operator's cap and Ebbline's own limit.
pub fn capped(cap: Option<usize>, limit: usize) -> usize {
    cap.map_or(limit, |cap| cap.min(limit))
}

/// Refuses a change after which there would be more than `cap` of something.
pub fn check_cap(cap: Option<usize>, count_after: impl FnOnce() -> usize, what: &str) -> Result<()> {
    match cap {
        Some(cap) if count_after() > cap => Err(Refusal::precondition(format!("this broker allows {cap} {what}"))),
        _ => Ok(()),
    }
}
