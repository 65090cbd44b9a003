//! How the disk, sockets and alarms call a topic's task, without taking the topic's lock.

use std::sync::Arc;
use std::task::{Wake, Waker};

use bytes::Bytes;
use cursor::Position;
use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::model::ids::{LinkId, SubscriptionId};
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

#[derive(Default)]
pub struct Wakeup {
    called: Notify,
    completions: Mutex<Vec<Completion>>,
}

impl Wakeup {
    pub fn call(&self) {
        self.called.notify_one();
    }

    pub async fn called(&self) {
        self.called.notified().await;
    }

    pub fn complete(&self, completion: Completion) {
        self.completions.lock().push(completion);
        self.call();
    }

    pub fn take_completions(&self) -> Vec<Completion> {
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
