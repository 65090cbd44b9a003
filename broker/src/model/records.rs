//! What is stored of each tenant, namespace, topic and subscription. The field names are the format.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::ids::{SubscriptionId, TopicId};
use super::name::{NAME_BYTES_MAX, TopicName, check_properties};
use super::refusal::{Refusal, Result};
use super::subscription_type::SubscriptionType;
use super::tags;
use super::time::Wall;

const ROLES_MAX: usize = 1000;

pub type Properties = BTreeMap<String, String>;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct TenantRecord {
    #[serde(deserialize_with = "null_as_empty")]
    pub admin_roles: Vec<String>,
    #[serde(deserialize_with = "null_as_empty")]
    pub allowed_clusters: Vec<String>,
}

fn null_as_empty<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<Vec<String>, D::Error> {
    Ok(Option::deserialize(deserializer)?.unwrap_or_default())
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Action {
    Produce,
    Consume,
}

/// An action on one of Pulsar's features that Ebbline lacks. It allows nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum OtherAction {
    Functions,
    Sources,
    Sinks,
    Packages,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(untagged, expecting = "an action is produce, consume, functions, sources, sinks or packages")]
pub enum Grant {
    Own(Action),
    Other(OtherAction),
}

/// Those of a namespace, or of one topic.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Grants {
    /// What each role has been granted.
    permissions: BTreeMap<String, BTreeSet<Action>>,
    /// Grants that are kept only to be read back.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    other_permissions: BTreeMap<String, BTreeSet<OtherAction>>,
}

impl Grants {
    pub fn by_role(&self) -> BTreeMap<&str, Vec<Grant>> {
        let mut grants = BTreeMap::<&str, Vec<Grant>>::new();
        for (role, actions) in &self.permissions {
            grants.entry(role).or_default().extend(actions.iter().copied().map(Grant::Own));
        }
        for (role, actions) in &self.other_permissions {
            grants.entry(role).or_default().extend(actions.iter().copied().map(Grant::Other));
        }
        grants
    }

    /// Replaces a role's grants.
    pub fn set(&mut self, role: &str, grants: &[Grant]) {
        self.permissions.remove(role);
        self.other_permissions.remove(role);
        for grant in grants {
            match *grant {
                Grant::Own(action) => self.permissions.entry(role.into()).or_default().insert(action),
                Grant::Other(action) => self.other_permissions.entry(role.into()).or_default().insert(action),
            };
        }
    }

    /// Whether some role may do something under this that it may not under `other`.
    pub fn allows_more_than(&self, other: &Grants) -> bool {
        let none = BTreeSet::new();
        self.permissions.iter().any(|(role, actions)| !actions.is_subset(other.permissions.get(role).unwrap_or(&none)))
    }

    pub fn allows_one_of(&self, role: &str, actions: &[Action]) -> bool {
        self.permissions.get(role).is_some_and(|granted| actions.iter().any(|action| granted.contains(action)))
    }

    pub fn check(&self) -> Result<()> {
        check_roles(self.by_role().into_keys(), "roles with grants on a namespace or a topic")
    }
}

fn check_roles<'a>(mut names: impl ExactSizeIterator<Item = &'a str>, what: &str) -> Result<()> {
    if names.len() > ROLES_MAX || names.any(|name| name.len() > NAME_BYTES_MAX) {
        return Err(Refusal::precondition(format!(
            "there are at most {ROLES_MAX} {what}, of {NAME_BYTES_MAX} bytes each"
        )));
    }
    Ok(())
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum SubscriptionAuthMode {
    #[default]
    None,
    /// A role may use only the subscriptions whose names start with its own.
    Prefix,
}

/// Which subscriptions a role that may consume can use.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct SubscriptionAccess {
    /// A subscription that is listed is for those roles only. No list is empty.
    pub roles: BTreeMap<String, BTreeSet<String>>,
    pub mode: SubscriptionAuthMode,
}

impl SubscriptionAccess {
    pub fn is_unrestricted(&self) -> bool {
        *self == SubscriptionAccess::default()
    }

    pub fn allows(&self, role: &str, subscription: &str) -> bool {
        self.roles.get(subscription).is_none_or(|roles| roles.contains(role))
            && (self.mode == SubscriptionAuthMode::None || subscription.starts_with(role))
    }

    fn allows_more_than(&self, other: &SubscriptionAccess) -> bool {
        let is_narrowed =
            |(name, roles): (&String, &BTreeSet<String>)| self.roles.get(name).is_none_or(|own| !own.is_subset(roles));
        other.roles.iter().any(is_narrowed) || self.mode != other.mode && self.mode == SubscriptionAuthMode::None
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct NamespaceRecord {
    pub properties: Properties,
    #[serde(flatten)]
    pub grants: Grants,
    #[serde(skip_serializing_if = "SubscriptionAccess::is_unrestricted")]
    pub subscriptions: SubscriptionAccess,
}

impl NamespaceRecord {
    pub fn allows_more_than(&self, other: &NamespaceRecord) -> bool {
        self.grants.allows_more_than(&other.grants) || self.subscriptions.allows_more_than(&other.subscriptions)
    }

    pub fn check(&self) -> Result<()> {
        check_properties(&self.properties)?;
        let listed = &self.subscriptions.roles;
        let roles: Vec<_> = listed.values().flatten().map(String::as_str).collect();
        check_roles(listed.keys().map(String::as_str), "subscriptions with grants in a namespace")?;
        check_roles(roles.into_iter(), "grants on the subscriptions of a namespace")?;
        self.grants.check()
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct PartitionedRecord {
    pub partitions: u32,
    pub properties: Properties,
}

/// A subscription that sends dead letters.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Origin {
    /// For a partition, the partitioned topic.
    pub topic: TopicName,
    pub subscription: String,
}

impl Origin {
    pub fn new(topic: &TopicName, subscription: &str) -> Origin {
        Origin { topic: topic.parent(), subscription: subscription.into() }
    }

    /// What its letters are tagged with.
    pub fn owner(&self) -> u64 {
        tags::letter_owner(&self.topic, &self.subscription)
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct TopicRecord {
    pub id: TopicId,
    pub created: Wall,
    pub properties: Properties,
    /// Rises with each new exclusive producer.
    pub epoch: Option<u64>,
    pub terminated: bool,
    /// The subscriptions that have sent dead letters here.
    pub origins: Vec<Origin>,
    /// The ledger and entry from which on messages were stored after the clock was set back.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub clock_steps: Vec<(u64, u32)>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct SubscriptionRecord {
    pub id: SubscriptionId,
    /// Where it began. This counts only until its cursor is first saved.
    pub start: (u64, u32),
    /// The only type that its consumers may have, if it was created with one.
    pub kind: Option<SubscriptionType>,
    pub properties: Properties,
    /// How long it has been without a consumer in a running broker. Kept only where subscriptions expire.
    pub idle_ms: u64,
    /// The latest value of the consumer property whose change starts a replay.
    pub version: Option<String>,
    /// The dead letters from before this time are owed such a replay.
    pub replay_owed_before: Option<Wall>,
}
