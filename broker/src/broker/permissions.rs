//! What a role may do. A superuser may do anything, and a tenant's admin anything within it.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::{Broker, NamespaceRecord};
use crate::auth::Identity;
use crate::name::{NAME_BYTES_MAX, Namespace};
use crate::refusal::{Refusal, Result};

const ROLES_MAX: usize = 1000;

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

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(untagged, expecting = "an action is produce, consume, functions, sources, sinks or packages")]
pub enum Grant {
    Own(Action),
    Other(OtherAction),
}

impl std::str::FromStr for Grant {
    type Err = serde_json::Error;

    fn from_str(name: &str) -> Result<Grant, serde_json::Error> {
        serde_json::from_value(name.to_lowercase().into())
    }
}

impl NamespaceRecord {
    /// Every role's grants.
    pub fn grants(&self) -> BTreeMap<&str, Vec<Grant>> {
        let mut grants = BTreeMap::<&str, Vec<Grant>>::new();
        for (role, actions) in &self.permissions {
            grants.entry(role).or_default().extend(actions.iter().copied().map(Grant::Own));
        }
        for (role, actions) in &self.other_permissions {
            grants.entry(role).or_default().extend(actions.iter().copied().map(Grant::Other));
        }
        grants
    }

    /// Replaces a role's grants. Returns whether it may now do less.
    pub fn set_grants(&mut self, role: &str, grants: &[Grant]) -> bool {
        let before = self.permissions.remove(role).unwrap_or_default();
        self.other_permissions.remove(role);
        for grant in grants {
            match *grant {
                Grant::Own(action) => self.permissions.entry(role.into()).or_default().insert(action),
                Grant::Other(action) => self.other_permissions.entry(role.into()).or_default().insert(action),
            };
        }
        !before.is_subset(self.permissions.get(role).unwrap_or(&BTreeSet::new()))
    }

    pub(super) fn check_grants(&self) -> Result<()> {
        let grants = self.grants();
        if grants.len() > ROLES_MAX || grants.keys().any(|role| role.len() > NAME_BYTES_MAX) {
            return Err(Refusal::precondition(format!(
                "a namespace has at most {ROLES_MAX} roles, of {NAME_BYTES_MAX} bytes each"
            )));
        }
        Ok(())
    }
}

/// Either of these lets a client find its topics and their schemas.
pub const ANY_ACTION: &[Action] = &[Action::Produce, Action::Consume];

impl Broker {
    pub fn is_admin(&self, who: &Identity, tenant: &str) -> bool {
        who.is_superuser || self.tenant(tenant).is_ok_and(|tenant| tenant.admin_roles.contains(&who.role))
    }

    /// Passes an admin, and a role that has been granted one of `actions`.
    pub fn authorize(&self, who: &Identity, namespace: &Namespace, actions: &[Action]) -> Result<()> {
        let is_granted = |granted: &BTreeSet<Action>| actions.iter().any(|action| granted.contains(action));
        if self.is_admin(who, &namespace.tenant)
            || self.namespace(namespace).is_ok_and(|record| record.permissions.get(&who.role).is_some_and(is_granted))
        {
            return Ok(());
        }
        let what = match actions {
            [] => "administer",
            [Action::Produce] => "produce in",
            [Action::Consume] => "consume in",
            _ => "use",
        };
        Err(Refusal::forbidden(format!("the role {:?} may not {what} {namespace}", who.role)))
    }

    /// Replaces a role's grants. If any is taken away, clients have to connect, and ask, again.
    pub fn grant(&self, namespace: &Namespace, role: &str, grants: &[Grant]) -> Result<()> {
        let mut is_reduced = false;
        self.update_namespace(namespace, |record| is_reduced = record.set_grants(role, grants))?;
        if is_reduced {
            self.unload_namespace(namespace);
        }
        Ok(())
    }

    pub fn unload_namespace(&self, namespace: &Namespace) {
        self.topics_in(namespace).iter().for_each(|handle| handle.with(|topic| topic.unload()));
    }
}
