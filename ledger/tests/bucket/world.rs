//! Writers on fake disks that share one fake bucket.

use std::cell::Cell;
use std::collections::BTreeSet;
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Poll, Waker};

use ebbline_ledger::{Bucket, Durability, Error, FakeBucket, FakeDisk, Options, Store, inspect};

use crate::common::{SEGMENT, SORTED};

const SEAL_BYTES: usize = 104;

/// Stops all tasks of one writer between any two of their steps, as a frozen machine would.
#[derive(Clone, Default)]
pub struct Process(Rc<(Cell<bool>, Cell<Vec<Waker>>)>);

impl Process {
    pub fn set_paused(&self, is_paused: bool) {
        self.0.0.set(is_paused);
        self.0.1.take().into_iter().for_each(Waker::wake);
    }

    pub fn spawn<T: 'static>(&self, task: impl Future<Output = T> + 'static) -> tokio::task::JoinHandle<T> {
        let (state, mut task) = (self.0.clone(), Box::pin(task));
        tokio::task::spawn_local(std::future::poll_fn(move |context| {
            if !state.0.get() {
                return Pin::new(&mut task).poll(context);
            }
            state.1.set([state.1.take(), vec![context.waker().clone()]].concat());
            Poll::Pending
        }))
    }

    pub async fn open(self, disk: FakeDisk, bucket: Option<Bucket>, seed: u64) -> Result<Store, Error> {
        let mut options = Options::default();
        (options.segment_bytes, options.seed, options.cache_bytes) = (SEGMENT, Some(seed), 16 << 10);
        options.sorted_tags = vec![SORTED];
        let (store, engine) = Store::open_on(disk, options, bucket).await?;
        self.spawn(engine);
        store.caught_up().await.map(|()| store)
    }
}

pub struct World {
    pub random: fastrand::Rng,
    pub objects: FakeBucket,
    pub bucket: Bucket,
}

impl World {
    pub fn new(seed: u64, durability: Durability) -> World {
        let objects = FakeBucket::new(seed);
        let mut bucket = objects.bucket();
        (bucket.durability, bucket.local_bytes) = (durability, Some(10 * SEGMENT));
        World { random: fastrand::Rng::with_seed(seed), objects, bucket }
    }

    pub fn new_disk(&mut self) -> FakeDisk {
        FakeDisk::new(self.random.u64(..))
    }

    pub fn open_in(
        &mut self,
        process: &Process,
        disk: &FakeDisk,
    ) -> impl Future<Output = Result<Store, Error>> + use<> {
        process.clone().open(disk.clone(), Some(self.bucket.clone()), self.random.u64(..))
    }

    pub async fn open(&mut self, disk: &FakeDisk) -> Result<Store, Error> {
        self.open_in(&Process::default(), disk).await
    }

    pub async fn take_over(&mut self, disk: &FakeDisk) -> Result<Store, Error> {
        self.bucket.take_over = true;
        let opened = self.open(disk).await;
        self.bucket.take_over = false;
        opened
    }

    pub fn names(&self, folder: &str) -> BTreeSet<String> {
        self.objects.with_objects(|objects| objects.keys().filter(|name| name.starts_with(folder)).cloned().collect())
    }

    /// Beside what is kept for good, the bucket has one checkpoint, and what the store's segments need.
    pub fn check_nothing_is_left_behind(&self, store: &Store) {
        let (mut bytes, mut frameless) = (0, 0);
        self.objects.with_objects(|objects| {
            for (name, object) in objects.iter().filter(|(name, _)| !name.ends_with("/000000000000000")) {
                if name.starts_with("log/") {
                    bytes += object.len().saturating_sub(SEAL_BYTES) / 4096 * 4096;
                    let is_earlier = !name.starts_with(&format!("log/{:010}/", store.epoch()));
                    frameless += usize::from(is_earlier && object.len() == SEAL_BYTES + 1);
                } else if name.starts_with("cold/") {
                    bytes += object.len();
                }
            }
        });
        let needed: u64 = inspect::segments(store).iter().map(|segment| segment.bucket_bytes).sum();
        assert_eq!((bytes as u64, frameless), (needed, 0));
        assert_eq!((self.names("checkpoints/").len(), self.names("probes/").len()), (2, 0));
    }
}
