//! What a role may do. A superuser may do anything, and a tenant's admin anything within it.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::Broker;
use crate::auth::Identity;
use crate::name::{NAME_BYTES_MAX, Namespace};
use crate::refusal::{Refusal, Result};

const ROLES_MAX: usize = 1000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Action {
    Produce,
    Consume,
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
    pub fn grant(&self, namespace: &Namespace, role: &str, actions: BTreeSet<Action>) -> Result<()> {
        let others = self.namespace(namespace)?.permissions.into_keys().filter(|other| other != role).count();
        if !actions.is_empty() && (role.len() > NAME_BYTES_MAX || others >= ROLES_MAX) {
            return Err(Refusal::precondition(format!(
                "a namespace has at most {ROLES_MAX} roles, of {NAME_BYTES_MAX} bytes each"
            )));
        }
        let mut is_reduced = false;
        self.update_namespace(namespace, |record| {
            is_reduced = record.permissions.remove(role).is_some_and(|old| !old.is_subset(&actions));
            record.permissions.extend((!actions.is_empty()).then(|| (role.into(), actions)));
        })?;
        if is_reduced {
            self.unload_namespace(namespace);
        }
        Ok(())
    }

    pub fn unload_namespace(&self, namespace: &Namespace) {
        self.topics_in(namespace).iter().for_each(|handle| handle.with(|topic| topic.unload()));
    }
}
