//! One transfer: it spends some coins of one account, and pays their value to others.

use std::cell::Cell;

use anyhow::{bail, ensure};
use ebbline::client::{Connection, Event};
use ebbline::model::refusal::ServerError;
use ebbline::model::transaction::{Outcome, TransactionId};

use super::coins::{self, Coin, Held, OWNER, topic};
use crate::brokers::Brokers;
use crate::world::{MINUTE_MS, rest};

pub const TIMEOUT_MS: u64 = 10 * MINUTE_MS;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Ending {
    Now(Outcome),
    /// By another client when the faults are over, as Flink does on recovery.
    CommitLater,
    TimeOut,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Progress {
    #[default]
    Working,
    /// All of its work has been confirmed.
    Prepared(TransactionId),
    CommitSent,
    Committed,
}

#[derive(Debug)]
pub struct Transfer {
    pub coordinator: u64,
    pub from: usize,
    pub spent: Vec<Held>,
    pub is_cumulative: bool,
    /// Each is one entry for an account.
    pub payments: Vec<(usize, Vec<Coin>)>,
    /// A client need not name its topics to the coordinator.
    pub announces: bool,
    pub ending: Ending,
    pub progress: Cell<Progress>,
}

async fn next_answer(connection: &mut Connection) -> anyhow::Result<Event> {
    loop {
        match connection.event().await? {
            Event::Message(..) => {}
            event => return Ok(event),
        }
    }
}

impl Transfer {
    /// Returns whether it got the coins, which another transfer may want too.
    async fn spend(&self, consumer: &mut Connection, id: TransactionId) -> anyhow::Result<bool> {
        if self.announces {
            consumer.add_subscription(id, &topic(self.from), OWNER).await?;
        }
        for held in &self.spent[if self.is_cumulative { self.spent.len() - 1 } else { 0 }..] {
            consumer.acknowledge_in(id, 0, vec![held.acknowledgement(self.is_cumulative)], self.is_cumulative);
            match next_answer(consumer).await? {
                Event::AckResponse(response) if response.error.is_none() => {}
                Event::AckResponse(response) if response.error == Some(ServerError::TransactionConflict as i32) => {
                    return Ok(false);
                }
                event => bail!("{event:?}"),
            }
        }
        Ok(true)
    }

    async fn pay(&self, brokers: &impl Brokers, id: TransactionId) -> anyhow::Result<()> {
        for (account, coins) in &self.payments {
            let mut producer = brokers.connect_for(&topic(*account)).await?;
            producer.create_producer(&topic(*account), 0, None).await?;
            if self.announces {
                producer.add_topic(id, &topic(*account)).await?;
            }
            producer.publish_in(id, 0, 0, &coins::entry(coins));
            let event = producer.event().await?;
            ensure!(matches!(event, Event::Receipt(_)), "{event:?}");
            rest(fastrand::u64(..3)).await;
        }
        Ok(())
    }

    pub async fn run(&self, brokers: &impl Brokers) -> anyhow::Result<()> {
        let mut consumer = coins::subscribe(brokers, self.from, OWNER, fastrand::u32(..8)).await?;
        let id = consumer.begin(self.coordinator, TIMEOUT_MS).await?;
        let (has_coins, ()) = tokio::try_join!(biased; self.spend(&mut consumer, id), self.pay(brokers, id))?;
        if !has_coins {
            return consumer.end(id, Outcome::Abort).await;
        }
        self.progress.set(Progress::Prepared(id));
        match self.ending {
            Ending::Now(Outcome::Commit) => self.commit(&mut consumer, id).await,
            Ending::Now(Outcome::Abort) => consumer.end(id, Outcome::Abort).await,
            Ending::CommitLater | Ending::TimeOut => Ok(()),
        }
    }

    pub async fn commit(&self, connection: &mut Connection, id: TransactionId) -> anyhow::Result<()> {
        self.progress.set(Progress::CommitSent);
        connection.end(id, Outcome::Commit).await?;
        self.progress.set(Progress::Committed);
        Ok(())
    }

    pub fn paid_to(&self, account: usize) -> impl Iterator<Item = Coin> {
        self.payments.iter().filter(move |(to, _)| *to == account).flat_map(|(_, coins)| coins.iter().copied())
    }
}
