//! The effects that wait for the disk. Each runs in a task of its own, and ends in a completion.

use std::sync::Arc;

use cursor::Position;
use ledger::ReadError;

use super::compactor;
use super::services::Services;
use super::wakeup::{Completion, Wakeup};
use crate::model::ids::SubscriptionId;
use crate::topic::{CompactionInput, ReadPurpose, Unread};

pub struct Background {
    pub services: Arc<Services>,
    pub wakeup: Arc<Wakeup>,
}

impl Background {
    fn start<F: Future<Output = Completion> + Send + 'static>(&self, work: impl FnOnce(Arc<Services>) -> F) {
        let (work, wakeup) = (work(self.services.clone()), self.wakeup.clone());
        tokio::spawn(async move { wakeup.complete(work.await) });
    }

    pub fn read(&self, subscription: SubscriptionId, positions: Vec<Position>, purpose: ReadPurpose) {
        self.start(|services| async move {
            let payloads = match purpose {
                ReadPurpose::Backlog => services.read(&positions).await,
                ReadPurpose::Due | ReadPurpose::Redelivery => services.read_copies(&positions).await,
            };
            let why = |error| match error {
                ReadError::Corrupt(_) | ReadError::Released => Unread::Lost,
                ReadError::Unavailable(error) => Unread::Unavailable(error.to_string()),
            };
            let payloads = payloads.into_iter().map(|payload| payload.map_err(why));
            Completion::Read(subscription, purpose, positions.into_iter().zip(payloads).collect())
        });
    }

    pub fn load_index(&self, subscription: SubscriptionId, position: Position) {
        self.start(|services| async move {
            services.load_index(position).await;
            Completion::IndexLoaded(subscription)
        });
    }

    pub fn compact(&self, input: CompactionInput) {
        self.start(
            |services| async move { Completion::Compaction(compactor::find_superseded(&services, input).await) },
        );
    }
}
