//! Time, and alarms that follow the wall clock even when it is stepped.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicI64, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Weak};
use std::task::Waker;
use std::time::{Duration, SystemTime};

use parking_lot::{Condvar, Mutex};
use tokio::time::Instant;

use crate::model::time::{Now, Steady, Wall};

/// A step of the wall clock is noticed within this time.
const WATCH_INTERVAL: Duration = Duration::from_millis(250);

#[derive(Default)]
struct Alarms {
    /// By time, and then by a number that each alarm has.
    by_time: BTreeMap<(Wall, u64), Waker>,
    count: u64,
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
                for waker in rung {
                    waker.wake();
                }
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
                for waker in rung {
                    waker.wake();
                }
                _ = tokio::time::timeout(pause, clock.earlier_simulated_alarm.notified()).await;
            }
        });
        clock
    }

    /// Steps a simulated wall clock, as an operator would.
    pub fn step(&self, ms: i64) {
        if let Some(wall) = &self.simulated_wall {
            wall.fetch_add(ms, Relaxed);
        }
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
            wall: Wall(self.since_epoch().as_millis() as u64),
            steady: Steady(self.origin.elapsed().as_millis() as u64 + self.skipped_ms.load(Relaxed)),
        }
    }

    pub fn new_alarm(self: &Arc<Self>, waker: Waker) -> Alarm {
        let mut alarms = self.alarms.lock();
        alarms.count += 1;
        Alarm { clock: self.clone(), number: alarms.count, waker, set_for: None }
    }

    /// The alarms that ring now, and how long until the next look.
    fn take_due(&self, alarms: &mut Alarms) -> (Vec<Waker>, Duration) {
        let now = self.now();
        let stepped = now.was_stepped_since(std::mem::replace(&mut alarms.last_look, now));
        let mut rung = Vec::new();
        while let Some(first) = alarms.by_time.first_entry().filter(|first| stepped || first.key().0 <= now.wall) {
            rung.push(first.remove());
        }
        let next = alarms
            .by_time
            .keys()
            .next()
            .map(|&(wall, _)| Duration::from_millis(wall.0).saturating_sub(self.since_epoch()));
        (rung, next.unwrap_or(WATCH_INTERVAL).min(WATCH_INTERVAL))
    }
}

/// Wakes its owner at a time, and whenever the wall clock is stepped while it is set.
pub struct Alarm {
    clock: Arc<Clock>,
    number: u64,
    waker: Waker,
    set_for: Option<Wall>,
}

impl Alarm {
    /// Ringing too early costs less than moving the alarm after every event.
    pub fn ring_by(&mut self, time: Wall) {
        if self.set_for.is_some_and(|earlier| earlier <= time) {
            return;
        }
        let (clock, key) = (&self.clock, (time, self.number));
        let mut alarms = clock.alarms.lock();
        if let Some(old) = self.set_for.replace(time) {
            alarms.by_time.remove(&(old, self.number));
        }
        alarms.by_time.insert(key, self.waker.clone());
        if alarms.by_time.keys().next() == Some(&key) {
            clock.earlier_alarm.notify_one();
            clock.earlier_simulated_alarm.notify_one();
        }
    }

    /// Its owner calls this when it has been woken, perhaps by this alarm.
    pub fn note_wakeup(&mut self) {
        self.set_for.take_if(|time| !self.clock.alarms.lock().by_time.contains_key(&(*time, self.number)));
    }
}

impl Drop for Alarm {
    fn drop(&mut self) {
        if let Some(time) = self.set_for {
            self.clock.alarms.lock().by_time.remove(&(time, self.number));
        }
    }
}
