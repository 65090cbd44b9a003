//! Transactions over a connection. Any node takes the requests for any coordinator.

use anyhow::bail;
use bytes::Bytes;

use super::failure::Refused;
use super::pulsar::Connection;
use crate::model::transaction::{Outcome, TransactionId};
use crate::wire::commands::{self, MessageId};

fn check(error: Option<i32>, message: Option<String>) -> anyhow::Result<()> {
    match error {
        Some(code) => bail!(Refused { code, reason: message.unwrap_or_default() }),
        None => Ok(()),
    }
}

impl Connection {
    pub async fn begin(&mut self, coordinator: u64, timeout_ms: u64) -> anyhow::Result<TransactionId> {
        let command = |request_id| commands::NewTransaction { request_id, timeout_ms, coordinator };
        let commands::NewTransactionResponse { low, high, error, message, .. } = self.request(command).await?;
        check(error, message).map(|()| TransactionId { coordinator: high, number: low })
    }

    pub async fn add_topic(&mut self, id: TransactionId, topic: &str) -> anyhow::Result<()> {
        let (low, high, topics) = (id.number, id.coordinator, vec![topic.into()]);
        let command = |request_id| commands::AddPartitions { request_id, low, high, topics };
        let commands::AddPartitionsResponse { error, message, .. } = self.request(command).await?;
        check(error, message)
    }

    pub async fn add_subscription(&mut self, id: TransactionId, topic: &str, name: &str) -> anyhow::Result<()> {
        let subscriptions = vec![commands::NamedSubscription { topic: topic.into(), subscription: name.into() }];
        let (low, high) = (id.number, id.coordinator);
        let command = |request_id| commands::AddSubscriptions { request_id, low, high, subscriptions };
        let commands::AddSubscriptionsResponse { error, message, .. } = self.request(command).await?;
        check(error, message)
    }

    pub fn publish_in(&self, id: TransactionId, producer_id: u64, sequence_id: u64, entry: &Bytes) {
        let (transaction_low, transaction_high) = (Some(id.number), Some(id.coordinator));
        self.send_with(
            &commands::Send { producer_id, sequence_id, transaction_low, transaction_high, ..Default::default() },
            entry,
        );
    }

    /// Its answer comes as an event.
    pub fn acknowledge_in(&self, id: TransactionId, consumer_id: u64, ids: Vec<MessageId>, cumulative: bool) {
        let (transaction_low, transaction_high) = (Some(id.number), Some(id.coordinator));
        self.send(&commands::Ack {
            consumer_id,
            cumulative,
            ids,
            transaction_low,
            transaction_high,
            request_id: Some(0),
        });
    }

    pub async fn end(&mut self, id: TransactionId, outcome: Outcome) -> anyhow::Result<()> {
        let action = if outcome == Outcome::Commit { commands::COMMIT } else { commands::ABORT };
        let command =
            |request_id| commands::EndTransaction { request_id, low: id.number, high: id.coordinator, action };
        let commands::EndTransactionResponse { error, message, .. } = self.request(command).await?;
        check(error, message)
    }
}
