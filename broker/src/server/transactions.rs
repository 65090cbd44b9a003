//! What a connection asks of coordinators. Any node takes these requests, since the Go client never looks for a
//! coordinator again while its connection lasts.

use std::collections::HashSet;

use super::ending::Ending;
use super::session::{Session, error_fields};
use crate::model::ids::LinkId;
use crate::model::name::check_subscription;
use crate::model::records::Action;
use crate::model::refusal::{Refusal, Result, ServerError};
use crate::model::transaction::{Outcome, TransactionId};
use crate::shard::coordinator::Parts;
use crate::shard::{Link, TopicHandle};
use crate::wire::commands;

/// Beyond this many, the coordinators are asked again.
const JOINED_MAX: usize = 16_384;

/// The code for a coordinator that is away is the one at which the Java client asks again.
fn coordinator_error<T>(outcome: Result<T>) -> (Option<i32>, Option<String>) {
    let code = |refusal: &Refusal| if refusal.status >= 500 { ServerError::CoordinatorNotFound } else { refusal.code };
    error_fields(&outcome.map_err(|refusal| Refusal { code: code(&refusal), ..refusal }))
}

pub fn connect(session: &Session, command: &commands::ConnectToCoordinator) {
    let found = session.node.coordinators.shard_of(command.coordinator).map_err(Refusal::invalid);
    let (error, message) = error_fields(&found);
    session.peer.outbox.send(&commands::ConnectToCoordinatorResponse {
        request_id: command.request_id,
        error,
        message,
    });
}

pub async fn begin(session: Session, command: commands::NewTransaction) {
    let commands::NewTransaction { request_id, timeout_ms, coordinator: high } = command;
    let begun = session.node.coordinators.begin(high, &session.identity, timeout_ms).await;
    let low = begun.as_ref().map_or(0, |id| id.number);
    let (error, message) = coordinator_error(begun);
    session.peer.outbox.send(&commands::NewTransactionResponse { request_id, low, high, error, message });
}

async fn announce(session: &Session, id: TransactionId, mut parts: Parts) -> Result<()> {
    let produced = parts.produced.iter().map(|topic| (topic, Action::Produce));
    for (topic, action) in produced.chain(parts.acknowledged.iter().map(|(topic, _)| (topic, Action::Consume))) {
        let name = session.permitted_topic(topic, &[action])?;
        parts.topics.extend(session.node.directory.get(&name).map(|topic| topic.address));
    }
    parts.acknowledged.iter().try_for_each(|(_, subscription)| check_subscription(subscription))?;
    session.node.coordinators.announce(id, &session.identity, parts).await
}

pub async fn add_partitions(session: Session, command: commands::AddPartitions) {
    let commands::AddPartitions { request_id, low, high, topics } = command;
    let parts = Parts { produced: topics.into_iter().collect(), ..Parts::default() };
    let (error, message) =
        coordinator_error(announce(&session, TransactionId { coordinator: high, number: low }, parts).await);
    session.peer.outbox.send(&commands::AddPartitionsResponse { request_id, low, high, error, message });
}

pub async fn add_subscriptions(session: Session, command: commands::AddSubscriptions) {
    let commands::AddSubscriptions { request_id, low, high, subscriptions } = command;
    let acknowledged = subscriptions.into_iter().map(|each| (each.topic, each.subscription)).collect();
    let parts = Parts { acknowledged, ..Parts::default() };
    let (error, message) =
        coordinator_error(announce(&session, TransactionId { coordinator: high, number: low }, parts).await);
    session.peer.outbox.send(&commands::AddSubscriptionsResponse { request_id, low, high, error, message });
}

pub async fn end(session: Session, command: commands::EndTransaction) {
    let commands::EndTransaction { request_id, low, high, action } = command;
    let (id, coordinators) = (TransactionId { coordinator: high, number: low }, &session.node.coordinators);
    let (error, message) = coordinator_error(match action {
        commands::COMMIT => coordinators.end(id, &session.identity, Outcome::Commit).await,
        commands::ABORT => coordinators.end(id, &session.identity, Outcome::Abort).await,
        _ => Err(Refusal::invalid("a transaction ends with a commit or an abort")),
    });
    session.peer.outbox.send(&commands::EndTransactionResponse { request_id, low, high, error, message });
}

/// The producers and consumers that a coordinator has let work in a transaction.
#[derive(Default)]
pub struct Joined(HashSet<(LinkId, TransactionId), foldhash::fast::RandomState>);

impl Joined {
    /// Whether the coordinator has to be asked before this command is taken.
    pub fn lacks(&self, attached: Option<(&Link, &TopicHandle)>, id: TransactionId) -> bool {
        attached.is_some_and(|(link, _)| !link.is_closed() && !self.0.contains(&(link.id, id)))
    }

    /// The result is the coordinator's answer. Without one the connection ends, and its client sends the command again.
    pub async fn join(
        &mut self,
        session: &Session,
        attached: Option<(&Link, &TopicHandle)>,
        id: Option<TransactionId>,
    ) -> Result<Result<()>, Ending> {
        let Some(((link, topic), id)) = attached.zip(id) else { return Ok(Ok(())) };
        match session.node.coordinators.join(id, &session.identity, topic).await {
            Err(refusal) if refusal.status >= 500 => Err(Ending::NoCoordinator(refusal)),
            Err(refusal) => Ok(Err(refusal)),
            Ok(()) => {
                if self.0.len() == JOINED_MAX {
                    self.0.clear();
                }
                self.0.insert((link.id, id));
                Ok(Ok(()))
            }
        }
    }
}
