//! How the disk, sockets and alarms call a topic, without taking the topic's lock.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::task::{Wake, Waker};

use bytes::Bytes;
use cursor::Position;
use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::model::ids::{LinkId, SubscriptionId, TopicId};
use crate::model::refusal::Result;
use crate::topic::{ReadPurpose, Superseded, Unread};

/// The answer to something that the topic has asked for, and waits for before it asks again.
pub enum Completion {
    Room(LinkId),
    Pong(LinkId),
    Read(SubscriptionId, ReadPurpose, Vec<(Position, Result<Bytes, Unread>)>),
    IndexLoaded(SubscriptionId),
    Compaction(Result<Superseded>),
}

/// The topics of one lane that have been called, each at most once.
#[derive(Default)]
pub struct Calls {
    topics: Mutex<Vec<TopicId>>,
    arrived: Notify,
}

impl Calls {
    pub fn is_anyone_waiting(&self) -> bool {
        !self.topics.lock().is_empty()
    }

    pub async fn take(&self) -> Vec<TopicId> {
        self.arrived.notified().await;
        std::mem::take(&mut self.topics.lock())
    }
}

pub struct Wakeup {
    topic: TopicId,
    calls: Arc<Calls>,
    is_called: AtomicBool,
    completions: Mutex<Vec<Completion>>,
}

impl Wakeup {
    /// It takes no calls before [`Wakeup::start`], since its lane does not know it yet.
    pub fn new(topic: TopicId, calls: Arc<Calls>) -> Arc<Wakeup> {
        Arc::new(Wakeup { topic, calls, is_called: AtomicBool::new(true), completions: Mutex::default() })
    }

    pub fn start(&self) {
        self.is_called.store(false, SeqCst);
        self.call();
    }

    pub fn call(&self) {
        if !self.is_called.swap(true, SeqCst) {
            let mut topics = self.calls.topics.lock();
            topics.push(self.topic);
            let is_first = topics.len() == 1;
            drop(topics);
            if is_first {
                self.calls.arrived.notify_one();
            }
        }
    }

    pub fn complete(&self, completion: Completion) {
        self.completions.lock().push(completion);
        self.call();
    }

    /// Answers the call. Whatever happens from now on calls again.
    pub fn take_completions(&self) -> Vec<Completion> {
        self.is_called.swap(false, SeqCst);
        std::mem::take(&mut self.completions.lock())
    }

    pub fn waker(self: &Arc<Self>) -> Waker {
        self.clone().into()
    }

    /// A waker that completes something for a link.
    pub fn waker_for(self: &Arc<Self>, link: LinkId, completion: fn(LinkId) -> Completion) -> Waker {
        Arc::new(LinkWaker { wakeup: self.clone(), link, completion }).into()
    }
}

impl Wake for Wakeup {
    fn wake(self: Arc<Self>) {
        self.call();
    }
}

struct LinkWaker {
    wakeup: Arc<Wakeup>,
    link: LinkId,
    completion: fn(LinkId) -> Completion,
}

impl Wake for LinkWaker {
    fn wake(self: Arc<Self>) {
        self.wakeup.complete((self.completion)(self.link));
    }
}
