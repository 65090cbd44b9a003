//! Requests to the bucket: counted, repeated when they fail, and settled when their outcome is unknown.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

use super::bucket::{Bucket, BucketStats};
use super::objects::{Failure, IfPresent, Objects, Reply};
use crate::Error;
use crate::format::bucket::ObjectName;

/// For how long a request that someone waits for is repeated.
const PATIENCE: Duration = Duration::from_secs(10);
const PAUSE_MIN: Duration = Duration::from_millis(10);
const PAUSE_MAX: Duration = Duration::from_secs(1);
/// A request that has failed for this long is worth a line in the log.
const TROUBLE_AFTER: Duration = Duration::from_secs(1);
const DELETES_AT_ONCE: usize = 1000;

type Counter = fn(&mut BucketStats) -> &mut u64;

#[derive(Default)]
struct Tally {
    stats: BucketStats,
    /// How many requests have been failing for a while.
    troubled: usize,
}

/// Counts a request as troubled while it lives.
struct Troubled<'a>(&'a Mutex<Tally>);

impl<'a> Troubled<'a> {
    fn new(tally: &'a Mutex<Tally>, reason: &str) -> Troubled<'a> {
        let mut locked = tally.lock();
        locked.troubled += 1;
        if locked.stats.trouble.replace(reason.into()).is_none() {
            tracing::warn!("requests to the bucket fail, and are repeated: {reason}");
        }
        Troubled(tally)
    }
}

impl Drop for Troubled<'_> {
    fn drop(&mut self) {
        self.0.lock().troubled -= 1;
    }
}

/// Clones share their counts.
#[derive(Clone)]
pub(crate) struct Client {
    objects: Arc<dyn Objects>,
    tally: Arc<Mutex<Tally>>,
    gives_up: bool,
}

impl Client {
    /// It gives up at a refusal, or after some seconds of failures.
    pub fn new(bucket: &Bucket) -> Client {
        Client { objects: bucket.objects.clone(), tally: Arc::default(), gives_up: true }
    }

    /// One that asks again for as long as it takes.
    pub fn tireless(&self) -> Client {
        Client { gives_up: false, ..self.clone() }
    }

    pub fn requests(&self) -> BucketStats {
        self.tally.lock().stats.clone()
    }

    pub fn spawn(&self, task: BoxFuture<'static, ()>) {
        self.objects.spawn(task);
    }

    fn count<T>(&self, counter: Counter, outcome: &Result<T, Failure>) {
        let tally = &mut *self.tally.lock();
        *counter(&mut tally.stats) += 1;
        tally.stats.failures += u64::from(outcome.is_err());
        if outcome.is_ok() && tally.troubled == 0 && tally.stats.trouble.take().is_some() {
            tracing::info!("the bucket answers again");
        }
    }

    async fn repeat<T>(
        &self,
        counter: Counter,
        action: impl FnOnce() -> String,
        attempt: impl Fn() -> Reply<T>,
    ) -> Result<T, Error> {
        let (began, mut pause, mut troubled) = (Instant::now(), PAUSE_MIN, None);
        loop {
            let outcome = attempt().await;
            troubled.take_if(|_| outcome.is_ok());
            self.count(counter, &outcome);
            let failure = match outcome {
                Ok(result) => return Ok(result),
                Err(failure) => failure,
            };
            if self.gives_up && (failure.is_refusal || began.elapsed() >= PATIENCE) {
                return Err(Error::Bucket(format!("cannot {}: {}", action(), failure.reason)));
            }
            if !self.gives_up && began.elapsed() >= TROUBLE_AFTER {
                troubled.get_or_insert_with(|| Troubled::new(&self.tally, &failure.reason));
            }
            sleep(pause).await;
            pause = (2 * pause).min(PAUSE_MAX);
        }
    }

    async fn write(&self, name: ObjectName, parts: &[Bytes], if_present: IfPresent) -> Result<bool, Error> {
        let attempt = || self.objects.put(name.to_string(), parts.to_vec(), if_present);
        self.repeat(|stats| &mut stats.puts, || format!("write {name} to the bucket"), attempt).await
    }

    /// For a name that nobody else writes.
    pub async fn put(&self, name: ObjectName, contents: Bytes) -> Result<(), Error> {
        self.write(name, &[contents], IfPresent::Replace).await.map(drop)
    }

    /// Returns whether the object has these bytes now. It may be refused because of its own earlier attempt, or of
    /// another that is under way and then fails, so a refusal is settled by reading.
    pub async fn create(&self, name: ObjectName, parts: Vec<Bytes>) -> Result<bool, Error> {
        let began = Instant::now();
        while !self.write(name, &parts, IfPresent::Refuse).await? {
            if let Some(found) = self.get(name, None).await? {
                return Ok(found == parts.concat());
            }
            if self.gives_up && began.elapsed() >= PATIENCE {
                return Err(Error::Bucket(format!("the bucket neither has {name} nor takes it")));
            }
            sleep(began.elapsed().clamp(PAUSE_MIN, PAUSE_MAX)).await;
        }
        Ok(true)
    }

    pub async fn get(&self, name: ObjectName, range: Option<Range<u64>>) -> Result<Option<Bytes>, Error> {
        let attempt = || self.objects.get(name.to_string(), range.clone());
        self.repeat(|stats| &mut stats.gets, || format!("read {name} from the bucket"), attempt).await
    }

    /// It makes one attempt.
    pub fn get_blocking(&self, name: ObjectName) -> Result<Option<Bytes>, Error> {
        let outcome = self.objects.get_blocking(name.to_string());
        self.count(|stats| &mut stats.gets, &outcome);
        outcome.map_err(|failure| Error::Bucket(format!("cannot read {name} from the bucket: {}", failure.reason)))
    }

    /// The store's own objects, in order, with their sizes.
    pub async fn list(&self, folder: &str, after: Option<String>) -> Result<Vec<(ObjectName, u64)>, Error> {
        let attempt = || self.objects.list(folder.into(), after.clone());
        let listed = self.repeat(|stats| &mut stats.lists, || "list the bucket".into(), attempt).await?;
        let mut own: Vec<_> =
            listed.iter().filter_map(|(name, size)| Some((ObjectName::parse(name)?, *size))).collect();
        own.sort_unstable();
        Ok(own)
    }

    pub async fn delete(&self, names: &[ObjectName]) -> Result<(), Error> {
        for names in names.chunks(DELETES_AT_ONCE) {
            let attempt = || self.objects.delete(names.iter().map(ToString::to_string).collect());
            self.repeat(|stats| &mut stats.deletes, || "delete from the bucket".into(), attempt).await?;
        }
        Ok(())
    }
}
