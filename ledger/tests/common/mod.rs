//! A seeded workload on the fake disk, and a plain record of what the store confirmed to it.
#![allow(dead_code)]

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use bytes::Bytes;
use ebbline_ledger::FakeDisk;
use ebbline_ledger::roaring::RoaringBitmap;
use ebbline_ledger::{Access, Batch, Error, Log, Options, Owner, Position, Rollover, Store, Tag, Tags};

pub const BLOCK: usize = 4096;
pub const SEGMENT: u64 = 64 << 10;
pub const SORTED: Tag = Tag::new(3);

/// Runs `test` on a clock that jumps whenever everything waits.
pub fn simulate<T>(test: impl Future<Output = T>) -> T {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
    tokio::task::LocalSet::new().block_on(&runtime, test)
}

pub async fn open_as(disk: &FakeDisk, access: Access) -> Result<Store, Error> {
    open_with(disk, access, SEGMENT).await
}

pub async fn open_with(disk: &FakeDisk, access: Access, segment_bytes: u64) -> Result<Store, Error> {
    let mut options = Options::default();
    (options.access, options.segment_bytes, options.seed) = (access, segment_bytes, Some(7));
    (options.cache_bytes, options.sorted_tags) = (16 << 10, vec![SORTED]);
    let (store, engine) = Store::open_on(disk.clone(), options, None).await?;
    tokio::task::spawn_local(engine);
    Ok(store)
}

pub async fn open(disk: &FakeDisk) -> Result<Store, Error> {
    open_as(disk, Access::Write).await
}

pub async fn rest(seconds: u64) {
    tokio::time::sleep(Duration::from_secs(seconds)).await;
}

/// Bytes that do not compress, and are the same for the same `seed`.
pub fn noise(seed: u64, length: usize) -> Bytes {
    let mut bytes = vec![0; length];
    fastrand::Rng::with_seed(seed).fill(&mut bytes);
    bytes.into()
}

pub async fn append_noise(store: &Store, log: &mut Log, count: usize, length: usize) -> Vec<Position> {
    let mut batch = Batch::default();
    let mut append = |_| {
        let seed = log.next_position().map_or(0, |next| next.ledger << 32 | u64::from(next.entry));
        log.append(&mut batch, Tags::default(), noise(seed, length), 0).unwrap()
    };
    let positions = (0..count).map(&mut append).collect();
    store.commit(batch).await.unwrap();
    positions
}

pub async fn release(store: &Store, positions: impl Iterator<Item = &Position>) {
    let (mut batch, mut ledgers) = (Batch::default(), BTreeMap::<u64, RoaringBitmap>::new());
    for position in positions {
        ledgers.entry(position.ledger).or_default().insert(position.entry);
    }
    for (ledger, entries) in ledgers {
        batch.release(ledger, entries);
    }
    store.commit(batch).await.unwrap();
}

pub type Entries = BTreeMap<Position, (Tags, Bytes)>;

/// Everything that the store holds.
pub async fn contents(store: &Store) -> Entries {
    let ledgers = store.ledgers();
    let rows = store
        .rows(ledgers.iter().flat_map(|ledger| ledger.live.iter().map(|entry| Position { ledger: ledger.id, entry })));
    let payloads = store.read(&rows).await;
    let entries: Entries =
        rows.iter().zip(payloads).map(|(row, payload)| (row.position, (row.tags, payload.unwrap()))).collect();
    let live = store.stats().live;
    assert_eq!(live.entries, entries.len() as u64);
    assert_eq!(live.bytes, entries.values().map(|entry| entry.1.len() as u64).sum::<u64>());
    assert_eq!(live.weight, entries.values().map(|entry| entry.0[Tag::WEIGHT]).sum::<u64>());
    entries
}

#[derive(Clone, Default)]
struct Change {
    added: Entries,
    released: Vec<Position>,
}

#[derive(Clone)]
pub struct Workload {
    /// All that has been confirmed.
    history: Vec<Change>,
    random: fastrand::Rng,
    pub confirmed: Entries,
    unconfirmed: VecDeque<Change>,
    highest_confirmed_ledger: u64,
    /// Of ten confirmed entries, about this many are released.
    pub releases_in_ten: usize,
}

impl Workload {
    pub fn new(seed: u64) -> Workload {
        let random = fastrand::Rng::with_seed(seed);
        Workload {
            random,
            history: Vec::new(),
            confirmed: Entries::new(),
            unconfirmed: VecDeque::new(),
            highest_confirmed_ledger: 0,
            releases_in_ten: 9,
        }
    }

    fn fill(&mut self, logs: &mut [Log], batch: &mut Batch) -> Change {
        let (random, mut change) = (&mut self.random, Change::default());
        for _ in 0..random.usize(1..8) {
            let mut tags = Tags::default();
            (tags[Tag::WEIGHT], tags[SORTED]) = (random.u64(..100), if random.bool() { random.u64(..50) } else { 0 });
            let alphabet = if random.bool() { 255 } else { 1 };
            let payload: Bytes = (0..random.usize(..2000)).map(|_| random.u8(..=alphabet)).collect();
            let position = logs[random.usize(..logs.len())].append(batch, tags, payload.clone(), 0).unwrap();
            change.added.insert(position, (tags, payload));
        }
        for _ in 0..change.added.len() {
            if !self.confirmed.is_empty() && random.usize(..10) < self.releases_in_ten {
                let position = *self.confirmed.keys().nth(random.usize(..self.confirmed.len())).unwrap();
                batch.release(position.ledger, [position.entry].into());
                change.released.push(position);
            }
        }
        change
    }

    fn confirm_oldest(&mut self) {
        let change = self.unconfirmed.pop_front().unwrap();
        self.highest_confirmed_ledger =
            change.added.keys().map(|position| position.ledger).fold(self.highest_confirmed_ledger, u64::max);
        self.history.push(change.clone());
        self.confirmed.extend(change.added);
        change.released.iter().for_each(|position| drop(self.confirmed.remove(position)));
    }

    /// The ledgers that it has ever appended to end below this.
    pub fn ledgers_end(&self) -> u64 {
        let unconfirmed = self.unconfirmed.iter().flat_map(|change| change.added.keys());
        unconfirmed.map(|position| position.ledger).fold(self.highest_confirmed_ledger, u64::max) + 1
    }

    /// Commits `rounds` groups of batches that are in flight together.
    pub async fn run(&mut self, store: &Store, rounds: usize) -> Result<(), Error> {
        let rollover = Rollover { entries: 40, ..Rollover::default() };
        let mut logs: Vec<Log> = (0..3).map(|owner| Log::new(store, Owner([owner, 0, 0]), rollover)).collect();
        let used_ledgers = self.highest_confirmed_ledger;
        for _ in 0..rounds {
            let mut tickets = Vec::new();
            for _ in 0..self.random.usize(1..5) {
                let mut batch = Batch::default();
                let change = self.fill(&mut logs, &mut batch);
                assert!(
                    change.added.keys().all(|position| position.ledger > used_ledgers),
                    "a ledger id was used again"
                );
                tickets.push(store.submit(batch, None)?);
                self.unconfirmed.push_back(change);
                tokio::task::yield_now().await;
            }
            for ticket in tickets {
                store.durable(ticket).await?;
                self.confirm_oldest();
            }
        }
        Ok(())
    }

    /// For a lost disk: any number of the last batches may be gone too.
    pub fn forget_confirmations(&mut self) {
        self.unconfirmed = self.history.drain(..).chain(self.unconfirmed.drain(..)).collect();
        self.confirmed.clear();
    }

    /// The store must hold what it confirmed, plus whole batches from the front of the rest.
    pub async fn check(&mut self, store: &Store, context: &str) {
        let found = contents(store).await;
        while found != self.confirmed {
            assert!(
                !self.unconfirmed.is_empty(),
                "{context}: the store holds {} entries, not the {} confirmed",
                found.len(),
                self.confirmed.len()
            );
            self.confirm_oldest();
        }
        self.unconfirmed.clear();
    }
}
