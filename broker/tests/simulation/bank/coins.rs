//! Coins as messages, and reading them.

use std::time::Duration;

use anyhow::{Context, bail};
use bytes::{Bytes, BytesMut};
use cursor::AckSet;
use ebbline::client::{Connection, Event};
use ebbline::model::subscription_type::SubscriptionType::{self, Failover, Shared};
use ebbline::wire::commands::MessageId;
use ebbline::wire::message::{Entry, Metadata};
use tokio::time::timeout;

use crate::brokers::Brokers;
use crate::user::TOPICS;

pub const ACCOUNTS: usize = 4;
pub const OWNER: &str = "owner";
pub const AUDITOR: &str = "auditor";
const QUIET: Duration = Duration::from_millis(150);
/// From the bucket, after a takeover.
const READING_TIME: Duration = Duration::from_secs(3);

/// No two have the same number. One without a value is sent outside any transaction.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Coin {
    pub number: u64,
    pub value: u64,
}

/// A coin with its place: its entry, and its index among so many there.
#[derive(Clone, Debug)]
pub struct Held {
    pub coin: Coin,
    id: MessageId,
    index: u32,
    among: u32,
}

impl Held {
    /// As the Java client writes it.
    pub fn acknowledgement(&self, is_cumulative: bool) -> MessageId {
        let mut remaining = AckSet::full(self.among);
        (if is_cumulative { 0 } else { self.index }..=self.index).for_each(|index| remaining.remove(index));
        MessageId {
            ack_set: if remaining.remaining() == 0 { Vec::new() } else { remaining.words().to_vec() },
            ..self.id.clone()
        }
    }
}

pub fn topic(account: usize) -> String {
    format!("bank-partition-{account}")
}

pub fn kind_of(account: usize) -> SubscriptionType {
    if account.is_multiple_of(2) { Failover } else { Shared }
}

/// Several make a batch. Some are large, so that segments fill.
pub fn entry(coins: &[Coin]) -> Bytes {
    let text =
        |coin: &Coin| format!("{} {} {}", coin.number, coin.value, "x".repeat([0, 9000][coin.number as usize % 2]));
    let [coin] = coins else {
        let mut batch = BytesMut::new();
        coins.iter().for_each(|coin| Entry::put_in_batch(&mut batch, text(coin).as_bytes()));
        let metadata = Metadata { batch_size: Some(coins.len() as i32), ..Metadata::default() };
        return Entry { metadata, payload: batch.freeze() }.encode();
    };
    Entry { metadata: Metadata::default(), payload: text(coin).into() }.encode()
}

pub fn delivered(event: Event) -> anyhow::Result<Vec<Held>> {
    let Event::Message(command, bytes) = event else { bail!("not a message: {event:?}") };
    let messages = Entry::parse(bytes)?.open().context("a batch cannot be opened")?;
    let held = |(index, message): (u32, &Entry)| {
        let mut words = str::from_utf8(&message.payload).unwrap().split(' ').map(|word| word.parse().unwrap());
        let coin = Coin { number: words.next().unwrap(), value: words.next().unwrap() };
        Held { coin, id: command.id.clone(), index, among: messages.len() as u32 }
    };
    let is_open = |held: &Held| command.ack_set.first().is_none_or(|word| word >> held.index & 1 == 1);
    Ok((0..).zip(&messages).map(held).filter(is_open).collect())
}

pub async fn subscribe(brokers: &impl Brokers, account: usize, name: &str, permits: u32) -> anyhow::Result<Connection> {
    let mut connection = brokers.connect_for(&topic(account)).await?;
    connection.subscribe(&topic(account), name, if name == OWNER { kind_of(account) } else { Failover }, 0).await?;
    connection.flow(0, permits);
    Ok(connection)
}

/// All that a subscription delivers, in that order. The auditor acknowledges it.
pub async fn read(brokers: &impl Brokers, account: usize, name: &str) -> anyhow::Result<Vec<Held>> {
    let (mut connection, mut all) = (subscribe(brokers, account, name, 1000).await?, Vec::new());
    let stats = brokers.get(&format!("{TOPICS}/{}/stats", topic(account))).await?;
    let backlog = stats["subscriptions"][name]["msgBacklog"].as_u64().context("no backlog")? as usize;
    while let Ok(event) = timeout(if all.len() < backlog { READING_TIME } else { QUIET }, connection.event()).await {
        all.extend(delivered(event?)?);
    }
    assert_eq!(all.len(), backlog, "{name} of account {account} is not delivered its backlog");
    assert!(all.is_sorted_by_key(|held| (held.id.position(), held.index)), "{name} got {all:?}, out of order");
    if name == AUDITOR {
        connection.acknowledge(0, all.iter().map(|held| held.id.clone()).collect());
    }
    connection.close_consumer(0).await?;
    Ok(all)
}
