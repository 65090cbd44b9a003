//! A bucket in memory that misbehaves as real ones do, repeatably from a seed.
//!
//! Requests and their replies take a random time on tokio's clock. Some fail before they have any effect, some
//! after it, and some take effect when their sender has long given up.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use tokio::time::sleep;

use super::bucket::Bucket;
use super::objects::{Failure, IfPresent, Objects, Reply};

const LATENCY_MS_MAX: u64 = 8;
const SLOW_MS_MAX: u64 = 300;
const LATE_MS_MAX: u64 = 5000;
/// A listing is not a snapshot: it is read in pages of this many names.
const PAGE: usize = 16;

type Contents = BTreeMap<String, Bytes>;

struct State {
    random: fastrand::Rng,
    objects: Contents,
    faults_in_100: u8,
    has_atomic_creates: bool,
}

/// A simulated bucket. Clones share the same objects.
#[derive(Clone)]
pub struct FakeBucket {
    state: Arc<Mutex<State>>,
    is_away: Arc<AtomicBool>,
}

impl FakeBucket {
    /// An empty bucket in which no request fails.
    pub fn new(seed: u64) -> FakeBucket {
        let (random, objects) = (fastrand::Rng::with_seed(seed), Contents::new());
        let state = State { random, objects, faults_in_100: 0, has_atomic_creates: true };
        FakeBucket { state: Arc::new(Mutex::new(state)), is_away: Arc::default() }
    }

    /// The same objects as another machine reaches them, which can be away by itself.
    pub fn from_elsewhere(&self) -> FakeBucket {
        FakeBucket { state: self.state.clone(), is_away: Arc::default() }
    }

    /// What a store takes to use it.
    pub fn bucket(&self) -> Bucket {
        Bucket::over(Arc::new(self.clone()), "fake://bucket".into())
    }

    /// Has this many requests in 100 be slow, fail, lose their reply or arrive late.
    pub fn set_faults(&self, in_100: u8) {
        self.state.lock().faults_in_100 = in_100;
    }

    /// Has every request fail, or not.
    pub fn set_away(&self, is_away: bool) {
        self.is_away.store(is_away, Relaxed);
    }

    /// Has every create succeed, as some stores do.
    pub fn ignore_conditions(&self) {
        self.state.lock().has_atomic_creates = false;
    }

    /// Shows the objects by name, or changes them behind the store's back.
    pub fn with_objects<T>(&self, act: impl FnOnce(&mut BTreeMap<String, Bytes>) -> T) -> T {
        act(&mut self.state.lock().objects)
    }

    fn request<T: Send + 'static>(&self, act: impl FnOnce(&mut State) -> T + Send + 'static) -> Reply<T> {
        let failure = || Failure { reason: "the connection was reset".into(), is_refusal: false };
        let mut state = self.state.lock();
        let State { random, faults_in_100, .. } = &mut *state;
        let fault = (random.u8(..100) < *faults_in_100).then(|| random.u8(..4));
        let [there, back] =
            [(); 2].map(|()| random.u64(1..=if fault == Some(0) { SLOW_MS_MAX } else { LATENCY_MS_MAX }));
        let (there, bucket) = (if fault == Some(1) { random.u64(..LATE_MS_MAX) } else { there }, self.clone());
        let effect = async move {
            sleep(Duration::from_millis(there)).await;
            act(&mut bucket.state.lock())
        };
        let outcome: Reply<T> = match fault {
            _ if self.is_away.load(Relaxed) => std::future::ready(Err(failure())).boxed(),
            Some(1) => {
                tokio::spawn(effect);
                std::future::ready(Err(failure())).boxed()
            }
            Some(2) => std::future::ready(Err(failure())).boxed(),
            Some(3) => effect.map(move |_| Err(failure())).boxed(),
            // It has left the sender, and arrives even if that is paused or dead.
            _ if random.bool() => tokio::spawn(effect).map(move |joined| joined.map_err(|_| failure())).boxed(),
            _ => effect.map(Ok).boxed(),
        };
        Box::pin(async move {
            let outcome = outcome.await;
            sleep(Duration::from_millis(back)).await;
            outcome
        })
    }
}

impl Objects for FakeBucket {
    fn put(&self, name: String, parts: Vec<Bytes>, if_present: IfPresent) -> Reply<bool> {
        self.request(move |state| {
            let is_conditional = if_present == IfPresent::Refuse && state.has_atomic_creates;
            // As S3's 409, which says only that another write was under way.
            let is_conflict = state.random.u8(..200) < state.faults_in_100;
            let is_refused = is_conditional && (is_conflict || state.objects.contains_key(&name));
            if !is_refused {
                state.objects.insert(name, parts.concat().into());
            }
            !is_refused
        })
    }

    fn get(&self, name: String, range: Option<Range<u64>>) -> Reply<Option<Bytes>> {
        self.request(move |state| {
            let object = state.objects.get(&name)?;
            let within = |offset: u64| offset.min(object.len() as u64) as usize;
            Some(range.map_or(object.clone(), |range| object.slice(within(range.start)..within(range.end))))
        })
    }

    fn get_blocking(&self, name: String) -> Result<Option<Bytes>, Failure> {
        // It cannot wait for a simulated clock, and so always answers.
        Ok(self.state.lock().objects.get(&name).cloned())
    }

    fn list(&self, folder: String, after: Option<String>) -> Reply<Vec<(String, u64)>> {
        let (bucket, folder) = (self.clone(), format!("{folder}/"));
        let mut after = after.unwrap_or_default().max(folder.clone());
        Box::pin(async move {
            bucket.request(|_| ()).await?;
            let mut listed = Vec::new();
            loop {
                let page: Vec<_> = bucket.with_objects(|objects| {
                    let rest = objects.range(after.clone()..).filter(|(name, _)| **name != after);
                    let within = rest.take_while(|(name, _)| name.starts_with(&folder));
                    within.take(PAGE).map(|(name, object)| (name.clone(), object.len() as u64)).collect()
                });
                let last = page.get(PAGE - 1).map(|(name, _)| name.clone());
                listed.extend(page);
                let Some(last) = last else { return Ok(listed) };
                after = last;
                sleep(Duration::from_millis(2)).await;
            }
        })
    }

    fn delete(&self, names: Vec<String>) -> Reply<()> {
        self.request(move |state| names.iter().for_each(|name| drop(state.objects.remove(name))))
    }

    fn spawn(&self, task: BoxFuture<'static, ()>) {
        tokio::spawn(task);
    }
}
