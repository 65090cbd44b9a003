//! What a role may do. A superuser may do anything, and a tenant's admin anything within it.

use std::sync::Arc;

use super::auth::Identity;
use super::directory::Directory;
use super::metadata::Metadata;
use super::scope::Scope;
use crate::model::name::{Namespace, TopicName};
use crate::model::records::{Action, Grant, Grants};
use crate::model::refusal::{Refusal, Result};
use crate::shard::storage::records::Changes;

/// Either of these lets a client find its topics and their schemas.
pub const ANY_ACTION: &[Action] = &[Action::Produce, Action::Consume];

pub struct Permissions {
    pub(super) metadata: Arc<Metadata>,
    pub(super) directory: Arc<Directory>,
}

impl Permissions {
    pub fn is_admin(&self, who: &Identity, tenant: &str) -> bool {
        who.is_superuser || self.metadata.tenant(tenant).is_ok_and(|tenant| tenant.admin_roles.contains(&who.role))
    }

    fn is_granted(&self, who: &Identity, namespace: &Namespace, actions: &[Action]) -> bool {
        self.metadata.namespace(namespace).is_ok_and(|record| record.grants.allows_one_of(&who.role, actions))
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

    /// The same where a grant on the topic, or on the partitioned topic that it is part of, is enough.
    pub fn authorize_topic(&self, who: &Identity, topic: &TopicName, actions: &[Action]) -> Result<()> {
        let is_granted = |name: &TopicName| self.grants_on(name).allows_one_of(&who.role, actions);
        self.authorize(who, &topic.namespace, actions)
            .or_else(|refusal| if is_granted(topic) || is_granted(&topic.parent()) { Ok(()) } else { Err(refusal) })
    }

    /// What a role that may consume needs besides. `None` stands for all subscriptions at once.
    pub fn authorize_subscription(
        &self,
        who: &Identity,
        namespace: &Namespace,
        subscription: Option<&str>,
    ) -> Result<()> {
        if self.is_admin(who, &namespace.tenant) {
            return Ok(());
        }
        let access = self.metadata.namespace(namespace)?.subscriptions;
        let what = match subscription {
            Some(name) if !access.allows(&who.role, name) => format!("the subscription {name:?}"),
            None if !access.is_unrestricted() => "every subscription".into(),
            _ => return Ok(()),
        };
        Err(Refusal::forbidden(format!("the role {:?} may not use {what} in {namespace}", who.role)))
    }

    pub fn grants_on(&self, topic: &TopicName) -> Grants {
        self.metadata.records().get(Scope::Topic(topic.clone())).unwrap_or_default()
    }

    /// The topics of a namespace that have grants of their own.
    pub fn grants_in(&self, namespace: &Namespace) -> Vec<(TopicName, Grants)> {
        let stem = Scope::Namespace(namespace.clone());
        let named = |(rest, grants)| match Scope::from_key(&format!("{stem}{rest}"))? {
            Scope::Topic(name) => Some((name, grants)),
            _ => None,
        };
        self.metadata.records().list(&stem).into_iter().filter_map(named).collect()
    }

    /// Replaces a role's grants on a topic. If any is taken away, its clients have to connect, and ask, again.
    pub async fn grant_on(&self, topic: &TopicName, role: &str, granted: &[Grant]) -> Result<()> {
        let mut edit = self.metadata.edit().await?;
        self.directory.topic_or_partitions(topic)?;
        let (mut grants, key) = (self.grants_on(topic), Scope::Topic(topic.clone()));
        grants.set(role, granted);
        grants.check()?;
        if grants == Grants::default() {
            edit.commit(Changes::default().remove::<Grants>(key)).await
        } else {
            edit.put(key, &grants).await
        }
    }
}
