//! The lock around a topic, and the task that runs it when the disk, a socket or an alarm calls.

use std::sync::Arc;
use std::task::{Wake, Waker};

use parking_lot::{Mutex, MutexGuard};
use tokio::sync::Notify;
use tokio::time::{Duration, Instant};

use super::{Services, Topic, TopicPolicy, TopicRecord};
use crate::name::TopicName;
use crate::storage::Inventory;

/// After a turn this long, the other tasks of its thread go first.
const LONG_TURN: Duration = Duration::from_micros(200);

#[derive(Default)]
struct Wakeup(Notify);

impl Wake for Wakeup {
    fn wake(self: Arc<Self>) {
        self.0.notify_one();
    }
}

struct Driven {
    topic: Topic,
    /// When the topic's alarm is set for.
    alarm: Option<u64>,
}

pub struct TopicHandle {
    pub name: TopicName,
    pub id: u64,
    driven: Mutex<Driven>,
}

impl TopicHandle {
    pub fn create(
        services: &Arc<Services>,
        name: TopicName,
        record: TopicRecord,
        policy: TopicPolicy,
    ) -> Arc<TopicHandle> {
        let wakeup = Arc::<Wakeup>::default();
        let mut topic = Topic::new(services, name, record, Waker::from(wakeup.clone()));
        topic.content.policy = policy;
        topic.save_record();
        TopicHandle::start(topic, wakeup)
    }

    pub async fn recover(
        services: &Arc<Services>,
        name: TopicName,
        record: TopicRecord,
        policy: TopicPolicy,
        inventory: Inventory,
    ) -> Result<Arc<TopicHandle>, ledger::Error> {
        let wakeup = Arc::<Wakeup>::default();
        let mut topic = Topic::new(services, name, record, Waker::from(wakeup.clone()));
        topic.content.policy = policy;
        topic.recover(inventory).await?;
        Ok(TopicHandle::start(topic, wakeup))
    }

    fn start(topic: Topic, wakeup: Arc<Wakeup>) -> Arc<TopicHandle> {
        let handle = Arc::new(TopicHandle {
            name: topic.name.clone(),
            id: topic.record.id,
            driven: Mutex::new(Driven { topic, alarm: None }),
        });
        let driven = handle.clone();
        tokio::spawn(async move {
            loop {
                // Its alarm may be what woke it, also early, after a step of the clock.
                driven.lock().alarm = None;
                let began = Instant::now();
                if driven.with(|topic| topic.deleted && topic.pipeline.submitted.is_empty()) {
                    return;
                }
                if began.elapsed() > LONG_TURN {
                    tokio::task::yield_now().await;
                }
                wakeup.0.notified().await;
            }
        });
        handle
    }

    fn lock(&self) -> MutexGuard<'_, Driven> {
        let mut driven = self.driven.lock();
        driven.topic.look_at_clock();
        driven
    }

    /// Runs `event` on the topic, and then whatever follows from it.
    pub fn with<T>(self: &Arc<Self>, event: impl FnOnce(&mut Topic) -> T) -> T {
        let mut driven = self.lock();
        driven.topic.flush();
        driven.topic.confirm();
        let result = event(&mut driven.topic);
        self.advance(&mut driven);
        result
    }

    /// As [`TopicHandle::with`] for two different topics at once.
    pub fn with_both<T>(self: &Arc<Self>, other: &Arc<Self>, event: impl FnOnce(&mut Topic, &mut Topic) -> T) -> T {
        assert_ne!(self.id, other.id);
        // Always in the order of their ids, so that two callers cannot wait for each other.
        let (mut first, mut second) = if self.id < other.id {
            (self.lock(), other.lock())
        } else {
            let second = other.lock();
            (self.lock(), second)
        };
        first.topic.flush();
        second.topic.flush();
        let result = event(&mut first.topic, &mut second.topic);
        self.advance(&mut first);
        other.advance(&mut second);
        result
    }

    /// Runs `event` and nothing more, so that many can share one commit. The caller follows the
    /// last with [`TopicHandle::settle`].
    pub fn stage<T>(&self, event: impl FnOnce(&mut Topic) -> T) -> T {
        event(&mut self.lock().topic)
    }

    pub fn settle(self: &Arc<Self>) {
        self.advance(&mut self.lock());
    }

    /// Looks at the topic without running it.
    pub fn peek<T>(&self, look: impl FnOnce(&Topic) -> T) -> T {
        look(&self.lock().topic)
    }

    fn advance(self: &Arc<Self>, driven: &mut Driven) {
        let deadline = driven.topic.advance();
        let content = &driven.topic.content;
        if let Some(wall) = deadline.0.filter(|&wall| driven.alarm.is_none_or(|alarm| wall < alarm)) {
            content.services.clock.wake_at(self.id, wall, content.waker.clone());
            driven.alarm = Some(wall);
        }
        for chore in driven.topic.chores.drain(..) {
            drop(content.services.chores.send((self.clone(), chore)));
        }
    }
}
