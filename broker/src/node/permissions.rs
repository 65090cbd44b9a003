//! What a role may do. A superuser may do anything, and a tenant's admin anything within it.

use std::sync::Arc;

use super::auth::Identity;
use super::metadata::Metadata;
use crate::model::name::Namespace;
use crate::model::records::Action;
use crate::model::refusal::{Refusal, Result};

/// Either of these lets a client find its topics and their schemas.
pub const ANY_ACTION: &[Action] = &[Action::Produce, Action::Consume];

pub struct Permissions {
    pub(super) metadata: Arc<Metadata>,
}

impl Permissions {
    pub fn is_admin(&self, who: &Identity, tenant: &str) -> bool {
        who.is_superuser || self.metadata.tenant(tenant).is_ok_and(|tenant| tenant.admin_roles.contains(&who.role))
    }

    fn is_granted(&self, who: &Identity, namespace: &Namespace, actions: &[Action]) -> bool {
        let Ok(record) = self.metadata.namespace(namespace) else { return false };
        record.permissions.get(&who.role).is_some_and(|granted| actions.iter().any(|action| granted.contains(action)))
    }

    /// Passes an admin, and a role that has been granted one of `actions`.
    pub fn authorize(&self, who: &Identity, namespace: &Namespace, actions: &[Action]) -> Result<()> {
        if self.is_admin(who, &namespace.tenant) || self.is_granted(who, namespace, actions) {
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
}
