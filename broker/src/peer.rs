//! A connected client, as topics see it.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::task::Waker;

use parking_lot::Mutex;

use crate::outbox::Outbox;
use crate::wire::{ServerError, commands};

pub struct Peer {
    pub outbox: Outbox,
    pub address: String,
    pub client_version: String,
    pongs: Mutex<Pongs>,
}

#[derive(Default)]
struct Pongs {
    count: u64,
    /// One for each topic that waits for the next.
    waiting: Vec<Waker>,
}

impl Peer {
    pub fn new(address: String, client_version: String) -> Peer {
        Peer { outbox: Outbox::default(), address, client_version, pongs: Mutex::default() }
    }

    /// Asks whether the client is still there. It has answered once [`Peer::pongs`] is above the
    /// number returned, and `waker` is woken then.
    pub fn ping(&self, waker: &Waker) -> u64 {
        let mut pongs = self.pongs.lock();
        if !pongs.waiting.iter().any(|waiting| waiting.will_wake(waker)) {
            pongs.waiting.push(waker.clone());
        }
        self.outbox.send(&commands::Ping {});
        pongs.count
    }

    pub fn pongs(&self) -> u64 {
        self.pongs.lock().count
    }

    pub fn note_pong(&self) {
        let mut pongs = self.pongs.lock();
        pongs.count += 1;
        pongs.waiting.drain(..).for_each(Waker::wake);
    }

    /// Its address without the port.
    pub fn host(&self) -> &str {
        self.address.rsplit_once(':').map_or(&self.address, |(host, _)| host)
    }

    pub fn is_go(&self) -> bool {
        self.client_version.starts_with("Pulsar Go") || self.client_version.starts_with("Pulsar-Go")
    }

    pub fn is_cpp(&self) -> bool {
        self.client_version.starts_with("Pulsar-CPP")
    }

    fn is_cpp_or_go(&self) -> bool {
        self.is_cpp() || self.is_go()
    }

    /// The C++ and Go clients drop the connection when told that a topic has ended.
    pub fn understands_end_of_topic(&self) -> bool {
        !self.is_cpp_or_go()
    }

    /// The C++ client, and so Python's, gives up a single message only for a checksum error. After
    /// any other it reconnects and sends the same message again, for ever.
    pub fn send_error(&self, code: ServerError) -> ServerError {
        if self.is_cpp() { ServerError::Checksum } else { code }
    }

    /// The sequence id by which the client finds a refused batch. The C++ client goes by the first
    /// message. Java goes by the last, which is also what Pulsar names.
    pub fn refused_sequence_id(&self, lowest: u64, highest: Option<u64>) -> u64 {
        if self.is_cpp() { lowest } else { (lowest as i64).max(highest.map_or(i64::MIN, |id| id as i64)) as u64 }
    }

    /// Apache's clients answer most send errors by dropping the connection and sending again. They
    /// report a refusal only if the producer is closed and then cannot be created anew.
    pub fn learns_refusals_by_reconnecting(&self) -> bool {
        self.is_cpp_or_go()
            || self.client_version.starts_with("Pulsar-Java")
            || self.client_version.starts_with(char::is_numeric)
    }
}

/// A producer or a consumer on a connection. Both the connection and the topic hold it.
pub struct Link {
    pub peer: Arc<Peer>,
    /// The client's number for it, unique within the connection.
    pub id: u64,
    /// The broker's number for it, unique among all.
    pub key: u64,
    closed: AtomicBool,
    /// The sequence id of the first send that was neither stored nor refused.
    pub first_dropped: OnceLock<u64>,
}

impl Link {
    pub fn new(peer: &Arc<Peer>, id: u64, key: u64) -> Arc<Link> {
        Arc::new(Link { peer: peer.clone(), id, key, closed: AtomicBool::new(false), first_dropped: OnceLock::new() })
    }

    /// Tells the connection that the topic has let go of it.
    pub fn close(&self) {
        self.closed.store(true, Relaxed);
    }

    pub fn is_closed(&self) -> bool {
        self.closed.load(Relaxed)
    }
}
