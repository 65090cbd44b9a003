//! Time, and alarms that follow the wall clock even when it is stepped.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicI64, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Weak};
use std::task::Waker;
use std::time::{Duration, SystemTime};

use parking_lot::{Condvar, Mutex};
use tokio::time::Instant;

/// A step of the wall clock is noticed within this time.
const WATCH_INTERVAL: Duration = Duration::from_millis(250);
/// The two clocks differ by less than this between two looks, unless one was stepped.
const STEP_MS_MIN: u64 = 20;

/// One instant on both clocks, in milliseconds.
#[derive(Clone, Copy, Debug, Default)]
pub struct Now {
    /// Since the Unix epoch. For whatever is stored, or is promised to a client.
    pub wall: u64,
    /// Never stepped. For intervals within one run.
    pub steady: u64,
}

impl Now {
    /// Whether the wall clock was stepped between `earlier` and this instant.
    pub fn was_stepped_since(self, earlier: Now) -> bool {
        let elapsed = self.steady.saturating_sub(earlier.steady);
        self.wall.abs_diff(earlier.wall + elapsed) > STEP_MS_MIN + elapsed / 1000
    }
}

/// The earliest of the times at which something must be looked at again, on the wall clock.
#[derive(Clone, Copy, Debug, Default)]
pub struct Deadline(pub Option<u64>);

impl Deadline {
    pub fn at_wall(&mut self, wall: impl Into<Option<u64>>) {
        self.0 = self.0.into_iter().chain(wall.into()).min();
    }

    pub fn at_steady(&mut self, now: Now, steady: impl Into<Option<u64>>) {
        self.at_wall(steady.into().map(|steady| now.wall.saturating_add(steady.saturating_sub(now.steady))));
    }

    pub fn has_passed(self, now: Now) -> bool {
        self.0.is_some_and(|wall| wall <= now.wall)
    }
}

#[derive(Default)]
struct Alarms {
    by_time: BTreeMap<(u64, u64), Waker>,
    by_owner: BTreeMap<u64, u64>,
    last_look: Now,
}

pub struct Clock {
    origin: Instant,
    /// For a simulated clock, the wall time at `origin`.
    simulated_wall: Option<AtomicI64>,
    skipped_ms: AtomicU64,
    alarms: Mutex<Alarms>,
    earlier_alarm: Condvar,
    earlier_simulated_alarm: tokio::sync::Notify,
}

impl Clock {
    fn new(simulated_wall: Option<AtomicI64>) -> Arc<Clock> {
        let (alarms, earlier_alarm, earlier_simulated_alarm, skipped_ms) = Default::default();
        Arc::new(Clock {
            origin: Instant::now(),
            simulated_wall,
            skipped_ms,
            alarms,
            earlier_alarm,
            earlier_simulated_alarm,
        })
    }

    /// The system's clock. Alarms ring from a thread, since tokio's timers round up to a millisecond.
    pub fn system() -> std::io::Result<Arc<Clock>> {
        let clock = Clock::new(None);
        let weak = Arc::downgrade(&clock);
        std::thread::Builder::new().name("alarms".into()).spawn(move || {
            while let Some(clock) = weak.upgrade() {
                let mut alarms = clock.alarms.lock();
                let (rung, pause) = clock.take_due(&mut alarms);
                if rung.is_empty() {
                    clock.earlier_alarm.wait_for(&mut alarms, pause);
                }
                drop(alarms);
                rung.into_iter().for_each(Waker::wake);
            }
        })?;
        Ok(clock)
    }

    /// A clock that starts at `wall` and follows tokio's, which a test can pause.
    pub fn simulated(wall: u64) -> Arc<Clock> {
        let clock = Clock::new(Some(AtomicI64::new(wall as i64)));
        let weak: Weak<Clock> = Arc::downgrade(&clock);
        tokio::spawn(async move {
            while let Some(clock) = weak.upgrade() {
                let (rung, pause) = clock.take_due(&mut clock.alarms.lock());
                rung.into_iter().for_each(Waker::wake);
                _ = tokio::time::timeout(pause, clock.earlier_simulated_alarm.notified()).await;
            }
        });
        clock
    }

    /// Steps a simulated wall clock, as an operator would.
    pub fn step(&self, ms: i64) {
        self.simulated_wall.iter().for_each(|wall| _ = wall.fetch_add(ms, Relaxed));
        self.earlier_simulated_alarm.notify_one();
    }

    /// Lets simulated time pass at once.
    pub fn skip(&self, ms: u64) {
        self.skipped_ms.fetch_add(ms, Relaxed);
        self.step(ms as i64);
    }

    fn since_epoch(&self) -> Duration {
        match &self.simulated_wall {
            Some(wall) => Duration::from_millis(wall.load(Relaxed).max(0) as u64) + self.origin.elapsed(),
            None => SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default(),
        }
    }

    pub fn now(&self) -> Now {
        Now {
            wall: self.since_epoch().as_millis() as u64,
            steady: self.origin.elapsed().as_millis() as u64 + self.skipped_ms.load(Relaxed),
        }
    }

    /// Sets the one alarm that `owner` has. It also rings when the wall clock is stepped.
    pub fn wake_at(&self, owner: u64, wall: u64, waker: Waker) {
        let mut alarms = self.alarms.lock();
        if let Some(old) = alarms.by_owner.insert(owner, wall) {
            alarms.by_time.remove(&(old, owner));
        }
        alarms.by_time.insert((wall, owner), waker);
        if alarms.by_time.first_key_value().is_some_and(|(first, _)| *first == (wall, owner)) {
            self.earlier_alarm.notify_one();
            self.earlier_simulated_alarm.notify_one();
        }
    }

    /// The alarms that ring now, and how long until the next look.
    fn take_due(&self, alarms: &mut Alarms) -> (Vec<Waker>, Duration) {
        let now = self.now();
        let stepped = now.was_stepped_since(std::mem::replace(&mut alarms.last_look, now));
        let mut rung = Vec::new();
        while let Some(first) = alarms.by_time.first_entry().filter(|first| stepped || first.key().0 <= now.wall) {
            alarms.by_owner.remove(&first.key().1);
            rung.push(first.remove());
        }
        let next = alarms
            .by_time
            .keys()
            .next()
            .map(|&(wall, _)| Duration::from_millis(wall).saturating_sub(self.since_epoch()));
        (rung, next.unwrap_or(WATCH_INTERVAL).min(WATCH_INTERVAL))
    }
}

/// A time as ISO 8601, or as its number if no calendar reaches that far.
pub fn timestamp(wall: u64) -> String {
    let time = i64::try_from(wall).ok().and_then(|ms| jiff::Timestamp::from_millisecond(ms).ok());
    time.map_or_else(|| wall.to_string(), |time| format!("{time:.3}"))
}
