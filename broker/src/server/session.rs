//! What every handler of a connection's commands needs: who the client is, and the way back to it.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::model::ids::LinkId;
use crate::model::name::{Namespace, TopicName};
use crate::model::records::Action;
use crate::model::refusal::{Refusal, Result};
use crate::model::transaction::names_coordinators;
use crate::node::Node;
use crate::node::auth::Identity;
use crate::node::site::Site;
use crate::shard::{Link, Peer, TopicHandle, error};
use crate::wire::commands;

/// The most producers, and the most consumers, on one connection.
const LINKS_MAX: usize = 100_000;

#[derive(Clone)]
pub struct Session {
    pub node: Arc<Node>,
    pub site: Arc<Site>,
    pub peer: Arc<Peer>,
    pub identity: Identity,
    /// The address that the client reached.
    pub local_address: String,
}

impl Session {
    pub fn authorize(&self, namespace: &Namespace, actions: &[Action]) -> Result<()> {
        self.node.permissions.authorize(&self.identity, namespace, actions)
    }

    pub fn authorize_topic(&self, topic: &TopicName, actions: &[Action]) -> Result<()> {
        self.node.permissions.authorize_topic(&self.identity, topic, actions)
    }

    pub fn authorize_subscription(&self, topic: &TopicName, subscription: &str) -> Result<()> {
        self.authorize_topic(topic, &[Action::Consume])?;
        self.node.permissions.authorize_subscription(&self.identity, &topic.namespace, Some(subscription))
    }

    /// The topic, if this client may do one of `actions` with it.
    pub fn permitted_topic(&self, text: &str, actions: &[Action]) -> Result<TopicName> {
        let name: TopicName = text.parse()?;
        if names_coordinators(&name) {
            return Err(Refusal::invalid(format!("{name} stands for the transaction coordinators, and is no topic")));
        }
        self.authorize_topic(&name, actions)?;
        Ok(name)
    }

    pub fn new_link(&self, topic: &TopicHandle, number: u64) -> Arc<Link> {
        Link::new(&self.peer, number, LinkId(topic.services.new_id()))
    }

    pub fn succeed(&self, request_id: u64) {
        self.peer.outbox.send(&commands::Success { request_id });
    }

    /// Answers a request that failed. One that succeeded has been answered in its own way.
    pub fn report(&self, request_id: u64, outcome: Result<()>) {
        if let Err(refusal) = outcome {
            self.peer.outbox.send(&error(&refusal, request_id));
        }
    }
}

/// The two error fields of a reply.
pub fn error_fields<T>(outcome: &Result<T>) -> (Option<i32>, Option<String>) {
    outcome.as_ref().err().map(|refusal| (refusal.code as i32, refusal.reason.clone())).unzip()
}

/// Makes room for one more producer or consumer among `links`, or says that there is none.
pub fn check_room<T>(links: &mut BTreeMap<u64, T>, is_closed: impl Fn(&T) -> bool, what: &str) -> Result<()> {
    if links.len() >= LINKS_MAX {
        links.retain(|_, link| !is_closed(link));
    }
    if links.len() >= LINKS_MAX {
        return Err(Refusal::precondition(format!("a connection may have {LINKS_MAX} {what}")));
    }
    Ok(())
}
