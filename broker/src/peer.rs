//! A connected client, as topics see it.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use crate::outbox::Outbox;
use crate::wire::ServerError;

pub struct Peer {
    pub outbox: Outbox,
    pub address: String,
    pub client_version: String,
}

impl Peer {
    pub fn is_go(&self) -> bool {
        self.client_version.starts_with("Pulsar Go") || self.client_version.starts_with("Pulsar-Go")
    }

    fn is_cpp_or_go(&self) -> bool {
        self.client_version.starts_with("Pulsar-CPP") || self.is_go()
    }

    /// The C++ and Go clients drop the connection when told that a topic has ended.
    pub fn understands_end_of_topic(&self) -> bool {
        !self.is_cpp_or_go()
    }

    /// The C++ client, and so Python's, gives up a single message only for a checksum error. After
    /// any other it reconnects and sends the same message again, for ever.
    pub fn send_error(&self, code: ServerError) -> ServerError {
        if self.client_version.starts_with("Pulsar-CPP") { ServerError::Checksum } else { code }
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
