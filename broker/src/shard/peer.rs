//! A connected client, as drivers see it.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::task::Waker;

use parking_lot::Mutex;
use tokio::sync::Notify;

use super::memory::Memory;
use crate::model::client::Client;
use crate::model::ids::LinkId;
use crate::wire::commands;
use crate::wire::outbox::{Added, Outbox};

pub struct Peer {
    pub outbox: Outbox,
    pub client: Arc<Client>,
    waiting_for_pong: Mutex<Vec<Waker>>,
    hung_up: Notify,
}

impl Peer {
    pub fn new(client: Client, memory: &Arc<Memory>) -> Peer {
        Peer {
            outbox: Outbox::within(memory.clone()),
            client: Arc::new(client),
            waiting_for_pong: Mutex::default(),
            hung_up: Notify::new(),
        }
    }

    /// Has its connection end, since it waits for an answer that can never come.
    pub(super) fn hang_up(&self) {
        self.hung_up.notify_one();
    }

    pub async fn until_hung_up(&self) {
        self.hung_up.notified().await;
    }

    /// Asks whether the client is still there, and wakes `waker` at its answer.
    pub fn ping(&self, waker: Waker) {
        self.waiting_for_pong.lock().push(waker);
        self.outbox.send(&commands::Ping {});
    }

    pub fn note_pong(&self) {
        for waker in self.waiting_for_pong.lock().drain(..) {
            waker.wake();
        }
    }
}

/// A producer or a consumer on a connection. Both the connection and the topic's driver hold it.
pub struct Link {
    pub peer: Arc<Peer>,
    /// The client's number for it, unique within the connection.
    pub number: u64,
    pub id: LinkId,
    closed: AtomicBool,
    first_dropped: OnceLock<u64>,
}

impl Link {
    pub fn new(peer: &Arc<Peer>, number: u64, id: LinkId) -> Arc<Link> {
        Arc::new(Link {
            peer: peer.clone(),
            number,
            id,
            closed: AtomicBool::new(false),
            first_dropped: OnceLock::new(),
        })
    }

    /// Tells the connection that the topic has let go of it.
    pub fn close(&self) {
        self.closed.store(true, Relaxed);
    }

    pub fn is_closed(&self) -> bool {
        self.closed.load(Relaxed)
    }

    /// A send was neither stored nor refused.
    pub fn note_dropped(&self, sequence_id: u64) {
        self.first_dropped.get_or_init(|| sequence_id);
    }

    /// The sequence id of the first such send.
    pub fn first_dropped(&self) -> Option<u64> {
        self.first_dropped.get().copied()
    }
}

/// Clients that turns have put something out for. They are written to when this is dropped, so
/// that the output of several turns shares a write, and no topic is locked meanwhile.
#[derive(Default)]
pub struct Unflushed(Vec<Arc<Peer>>);

impl Unflushed {
    pub(super) fn note(&mut self, peer: &Arc<Peer>, added: Added) {
        if added == Added::First {
            self.0.push(peer.clone());
        }
    }

    pub(super) fn take_from(&mut self, other: &mut Unflushed) {
        self.0.append(&mut other.0);
    }
}

impl Drop for Unflushed {
    fn drop(&mut self) {
        for peer in &self.0 {
            peer.outbox.flush();
        }
    }
}
