//! What each account has, and holding a round's outcome against that.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::convert::Infallible;
use std::time::Duration;

use anyhow::{Context, ensure};
use ebbline::client::Event;
use ebbline::model::transaction::Outcome;
use fastrand::Rng;
use futures_util::future::join_all;
use serde_json::json;

use super::coins::{self, ACCOUNTS, AUDITOR, Coin, Held, OWNER, kind_of, topic};
use super::transfer::{Ending, Progress, TIMEOUT_MS, Transfer};
use crate::brokers::Brokers;
use crate::user::TOPICS;
use crate::world::rest;

const TOTAL: u64 = 4000;
const PATIENCE: Duration = Duration::from_secs(100);

pub struct Books {
    accounts: Vec<Vec<Held>>,
    coordinators: u64,
    last_number: u64,
}

#[derive(Debug)]
pub struct Round {
    transfers: Vec<Transfer>,
    /// A message beside the transactions, for some account, and whether it has its receipt.
    plain: (usize, Coin, RefCell<bool>),
    /// What the auditor has seen of each account while it ran.
    seen: [RefCell<Vec<Coin>>; ACCOUNTS],
}

impl Round {
    async fn send_plain(&self, brokers: &impl Brokers) -> anyhow::Result<()> {
        let (account, coin, is_confirmed) = &self.plain;
        let mut producer = brokers.connect_for(&topic(*account)).await?;
        producer.create_producer(&topic(*account), 0, None).await?;
        rest(fastrand::u64(..20)).await;
        producer.publish(0, 0, &coins::entry(&[*coin]));
        ensure!(matches!(producer.event().await?, Event::Receipt(_)), "a plain send was refused");
        is_confirmed.replace(true);
        Ok(())
    }

    async fn watch(&self, brokers: &impl Brokers, account: usize) -> anyhow::Result<Infallible> {
        let mut auditor = coins::subscribe(brokers, account, AUDITOR, 1000).await?;
        loop {
            let delivered = coins::delivered(auditor.event().await?)?;
            self.seen[account].borrow_mut().extend(delivered.iter().map(|held| held.coin));
        }
    }

    pub async fn run(&self, brokers: &impl Brokers, may_fail: bool) -> anyhow::Result<()> {
        let work = async {
            let transfers = join_all(self.transfers.iter().map(|transfer| transfer.run(brokers)));
            let (transfers, plain) = tokio::join!(biased; transfers, self.send_plain(brokers));
            transfers.into_iter().chain([plain]).collect::<anyhow::Result<()>>()
        };
        let watch = async {
            join_all((0..ACCOUNTS).map(|account| self.watch(brokers, account))).await;
            std::future::pending().await
        };
        let outcome = tokio::select! {
            biased;
            outcome = tokio::time::timeout(PATIENCE, work) => outcome.context("no progress").flatten(),
            () = watch => unreachable!(),
        };
        if may_fail { Ok(()) } else { outcome }
    }
}

fn with_value(coins: impl IntoIterator<Item = Coin>) -> BTreeSet<Coin> {
    coins.into_iter().filter(|coin| coin.value > 0).collect()
}

async fn read_all(brokers: &impl Brokers, subscription: &str) -> anyhow::Result<Vec<Vec<Held>>> {
    join_all((0..ACCOUNTS).map(|account| coins::read(brokers, account, subscription))).await.into_iter().collect()
}

impl Books {
    pub async fn open(brokers: &impl Brokers) -> anyhow::Result<Books> {
        brokers.call("PUT", &format!("{TOPICS}/bank/partitions"), ACCOUNTS).await?;
        for name in [OWNER, AUDITOR] {
            brokers.call("PUT", &format!("{TOPICS}/bank/subscription/{name}"), json!({})).await?;
        }
        let coordinators =
            brokers.get("/admin/v3/transactions/coordinators").await?.as_array().context("no list")?.len() as u64;
        let mut books = Books { accounts: Vec::new(), coordinators, last_number: 0 };
        for account in 0..ACCOUNTS {
            let mut producer = brokers.connect_for(&topic(account)).await?;
            producer.create_producer(&topic(account), 0, None).await?;
            for count in [4, 1] {
                producer.publish(0, count, &coins::entry(&Vec::from_iter((0..count).map(|_| books.mint(TOTAL / 20)))));
                producer.event().await?;
            }
        }
        read_all(brokers, AUDITOR).await?;
        books.accounts = read_all(brokers, OWNER).await?;
        Ok(books)
    }

    fn mint(&mut self, value: u64) -> Coin {
        self.last_number += 1;
        Coin { number: self.last_number, value }
    }

    fn plan_transfer(&mut self, from: usize, is_alone: bool, random: &mut Rng) -> Transfer {
        let (own, is_cumulative) = (&self.accounts[from], is_alone && kind_of(from).is_ordered() && random.bool());
        let count = random.usize(1..=own.len().min(4));
        let first = if is_cumulative { 0 } else { random.usize(..=own.len() - count) };
        let spent = own[first..first + count].to_vec();
        let (mut left, mut payments) =
            (spent.iter().map(|held| held.coin.value).sum::<u64>(), Vec::<(usize, Vec<Coin>)>::new());
        while left > 0 {
            let coin = self.mint(if random.u8(..3) == 0 { left } else { random.u64(left.div_ceil(2)..=left) });
            left -= coin.value;
            match payments.last_mut() {
                Some((_, batch)) if batch.len() < 4 && random.bool() => batch.push(coin),
                _ => payments.push((random.usize(..ACCOUNTS), vec![coin])),
            }
        }
        let endings = [Ending::Now(Outcome::Abort), Ending::CommitLater, Ending::TimeOut];
        let ending = endings.get(random.usize(..7)).copied().unwrap_or(Ending::Now(Outcome::Commit));
        let (coordinator, announces) = (random.u64(..self.coordinators), random.bool());
        Transfer { coordinator, from, spent, is_cumulative, payments, announces, ending, progress: Default::default() }
    }

    pub fn plan(&mut self, random: &mut Rng) -> Round {
        self.accounts.iter_mut().for_each(|account| account.retain(|held| held.coin.value > 0));
        let solvent: Vec<_> = (0..ACCOUNTS).filter(|&account| !self.accounts[account].is_empty()).collect();
        let sources = [(); 2].map(|()| solvent[random.usize(..solvent.len())]);
        let transfers = sources.map(|from| self.plan_transfer(from, sources[0] != sources[1], random)).into();
        Round {
            transfers,
            plain: (random.usize(..ACCOUNTS), self.mint(0), RefCell::new(false)),
            seen: Default::default(),
        }
    }

    /// For brokers that are well again. It ends what is still open, and checks all that has come of the round.
    pub async fn close(&mut self, brokers: &impl Brokers, round: Round) -> anyhow::Result<()> {
        for transfer in round.transfers.iter().filter(|transfer| transfer.ending == Ending::CommitLater) {
            if let Progress::Prepared(id) = transfer.progress.get() {
                transfer.commit(&mut brokers.connect_for(&topic(0)).await?, id).await.context("a later commit")?;
            }
        }
        brokers.clock().skip(TIMEOUT_MS);
        rest(2000).await;
        let (owned, audited) = (read_all(brokers, OWNER).await?, read_all(brokers, AUDITOR).await?);
        let coins_of = |held: &[Held]| Vec::from_iter(held.iter().map(|held| held.coin));
        let story = || format!("after {round:#?}\nfrom {:?}\nto {owned:?}", self.accounts);
        assert_eq!(owned.iter().flatten().map(|held| held.coin.value).sum::<u64>(), TOTAL, "{}", story());

        let is_paid =
            |transfer: &&Transfer| coins_of(&owned[transfer.payments[0].0]).contains(&transfer.payments[0].1[0]);
        for transfer in &round.transfers {
            let (progress, is_paid) = (transfer.progress.get(), is_paid(&transfer));
            assert!(progress == Progress::CommitSent || is_paid == (progress == Progress::Committed), "{}", story());
        }
        let committed: Vec<_> = round.transfers.iter().filter(is_paid).collect();
        let spent = with_value(committed.iter().flat_map(|transfer| coins_of(&transfer.spent)));
        for account in 0..ACCOUNTS {
            let paid = with_value(committed.iter().flat_map(|transfer| transfer.paid_to(account)));
            let expected = &(&with_value(coins_of(&self.accounts[account])) - &spent) | &paid;
            let audited = coins_of(&audited[account]);
            assert_eq!(with_value(coins_of(&owned[account])), expected, "account {account} {}", story());
            assert_eq!(with_value(audited.clone()), paid, "the audit of account {account} {}", story());
            assert!(audited.starts_with(&round.seen[account].borrow()), "the auditor saw too much {}", story());
            let (to, plain, is_confirmed) = &round.plain;
            assert!(
                *to != account || !*is_confirmed.borrow() || audited.contains(plain),
                "a message is lost {}",
                story()
            );
        }
        self.accounts = owned;
        Ok(())
    }

    /// No transaction is open, and no aborted message takes space.
    pub async fn check_nothing_is_left(self, brokers: &impl Brokers) -> anyhow::Result<()> {
        assert_eq!(brokers.get("/admin/v3/transactions/slowTransactions/0").await?, json!({}));
        brokers.call("POST", &format!("{TOPICS}/bank/subscription/{OWNER}/skip_all"), ()).await?;
        rest(1000).await;
        let stats = brokers.get(&format!("{TOPICS}/bank/partitioned-stats")).await?;
        assert!(stats["storageSize"] == 0 && stats["ongoingTxnCount"] == 0, "{stats}");
        Ok(())
    }
}
