//! What all topics of a shard share.

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64};

use bytes::Bytes;
use cursor::Position;
use futures_util::future::BoxFuture;
use ledger::{ReadError, Store};
use tokio::sync::mpsc;

use super::blocking::off_the_workers;
use super::budget::Budget;

use super::clock::Clock;
use super::commons::Commons;
use super::coordinator::Coordinator;
use super::histogram::Histogram;
use super::memory::{Memory, Reservation};
use super::storage::catalogue::Catalogue;
use super::storage::outboxes::Outboxes;
use super::storage::{StoreIndex, in_store, position_of, rows_at};
use crate::model::ids::{ShardId, TopicId};
use crate::model::refusal::Refusal;
use crate::model::settings::Settings;
use crate::topic::{Errand, Index};
use crate::wire::outbox::EntrySource;

/// The most disk that released messages keep, in all topics of a shard together.
const GRACE_BYTES: u64 = 256 << 20;

/// Unbounded, but a subscription or a topic has at most one errand of each kind under way.
pub type Errands = mpsc::UnboundedReceiver<(TopicId, Errand)>;

pub struct Services {
    pub shard: ShardId,
    pub store: Store,
    pub index: StoreIndex,
    pub catalogue: Arc<Catalogue>,
    pub outboxes: Outboxes,
    pub coordinator: Coordinator,
    pub clock: Arc<Clock>,
    pub settings: Arc<Settings>,
    pub memory: Arc<Memory>,
    pub(super) commit_latency: Arc<Histogram>,
    pub(super) lateness: Arc<Histogram>,
    pub(super) grace: Arc<Budget>,

    errands: mpsc::UnboundedSender<(TopicId, Errand)>,
    next_id: AtomicU64,
    is_closing: AtomicBool,
}

/// A payload that counts against the memory limit for as long as any part of it is kept.
struct Counted {
    payload: Bytes,
    _reservation: Arc<Reservation>,
}

impl AsRef<[u8]> for Counted {
    fn as_ref(&self) -> &[u8] {
        &self.payload
    }
}

impl Services {
    pub(super) fn new(
        shard: ShardId,
        store: Store,
        catalogue: Arc<Catalogue>,
        outboxes: Outboxes,
        coordinator: Coordinator,
        commons: &Commons,
    ) -> (Arc<Services>, Errands) {
        let Commons { clock, settings, memory, commit_latency, lateness } = commons.clone();
        let (errands, receiver) = mpsc::unbounded_channel();
        let services = Services {
            next_id: AtomicU64::new(store.epoch() << 36),
            index: StoreIndex(store.clone()),
            is_closing: AtomicBool::new(false),
            grace: Budget::new(GRACE_BYTES),

            shard,
            store,
            catalogue,
            outboxes,
            coordinator,
            clock,
            settings,
            memory,
            commit_latency,
            lateness,
            errands,
        };
        (Arc::new(services), receiver)
    }

    /// A number that no shard gives out again. A later one is higher.
    pub fn new_id(&self) -> u64 {
        self.next_id.fetch_add(1, Relaxed)
    }

    pub(super) fn begin_closing(&self) {
        self.is_closing.store(true, SeqCst);
    }

    pub fn is_closing(&self) -> bool {
        self.is_closing.load(SeqCst)
    }

    /// Waits until every change made so far is durable.
    pub async fn sync(&self) -> Result<(), Refusal> {
        self.store.durable(self.store.last_ticket()).await?;
        // A closed store takes nothing, so its last ticket says nothing of later changes.
        if self.is_closing() {
            return Err(Refusal::try_again(format!(
                "shard {} was closed meanwhile, so a change may or may not have been made",
                self.shard
            )));
        }
        Ok(())
    }

    /// The most that the entries of one transfer may take, before the one that crosses this line. With the
    /// acknowledgements, and with batches opened, that still fits one batch of the store.
    pub fn transfer_bytes_max(&self) -> usize {
        self.store.batch_bytes_max() / 16
    }

    pub(super) fn ask_for(&self, topic: TopicId, errand: Errand) {
        // Nobody listens once the shard has stopped.
        _ = self.errands.send((topic, errand));
    }

    /// Afterwards a question about this entry does not make a topic's turn wait for the disk.
    pub async fn load_index(&self, position: Position) {
        if !self.index.is_loaded(position) {
            let store = self.store.clone();
            off_the_workers(move || store.load_index(in_store(position))).await;
        }
    }

    /// Waits for memory, and reads a payload for each position. The caller must not wait for another read
    /// while it keeps these.
    pub async fn read(&self, positions: &[Position]) -> Vec<Result<Bytes, ReadError>> {
        self.read_and(positions, |payload| payload).await
    }

    /// For payloads that lie far apart, and would each keep a whole cached frame alive.
    pub async fn read_copies(&self, positions: &[Position]) -> Vec<Result<Bytes, ReadError>> {
        self.read_and(positions, |payload| Bytes::copy_from_slice(&payload)).await
    }

    async fn read_and(&self, positions: &[Position], keep: fn(Bytes) -> Bytes) -> Vec<Result<Bytes, ReadError>> {
        let rows = rows_at(&self.store, positions.iter().copied());
        let reservation =
            Arc::new(self.memory.reserve_payloads(rows.iter().map(|row| row.length() as u64).sum()).await);
        let mut read = rows.iter().map(position_of).zip(self.store.read(&rows).await).peekable();
        let count = |payload| Bytes::from_owner(Counted { payload: keep(payload), _reservation: reservation.clone() });
        let payload_at = |position: &Position| match read.next_if(|(next, _)| next == position) {
            Some((_, payload)) => payload.map(count),
            None => Err(ReadError::Released),
        };
        positions.iter().map(payload_at).collect()
    }

    pub async fn read_one(&self, position: Position) -> Result<Bytes, ReadError> {
        self.read(&[position]).await.pop().expect("there is a result for each position")
    }
}

impl EntrySource for Services {
    fn is_lightly_loaded(&self) -> bool {
        self.store.is_lightly_loaded()
    }

    fn read_again(&self, position: Position) -> BoxFuture<'_, io::Result<Bytes>> {
        Box::pin(async move { self.read_one(position).await.map_err(io::Error::other) })
    }
}
