//! Bytes on their way to one socket. Any thread adds to them; one task writes them.

use std::collections::VecDeque;
use std::io::{self, IoSlice};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::task::Waker;

use bytes::{Buf, Bytes, BytesMut};
use parking_lot::Mutex;
use tokio::io::{AsyncWrite, AsyncWriteExt};
use tokio::sync::Notify;

use crate::wire::frame::{self, Command};

/// No message is added while this much is unsent.
pub const DELIVERY_BYTES_MAX: usize = 1 << 20;
/// A smaller entry is copied: that is as fast, and does not keep the buffer around it alive.
const COPIED_BYTES_MAX: usize = 32 << 10;
const SLICES_PER_WRITE: usize = 64;

#[derive(Default)]
struct Queue {
    parts: VecDeque<Bytes>,
    tail: BytesMut,
    waiting_for_room: Vec<Waker>,
    closed: bool,
}

#[derive(Default)]
pub struct Outbox {
    queue: Mutex<Queue>,
    unsent: AtomicUsize,
    filled: Notify,
    drained: Notify,
}

impl Outbox {
    pub fn send(&self, command: &impl Command) {
        self.send_with(command, &Bytes::new());
    }

    /// Sends a command followed by an entry.
    pub fn send_with(&self, command: &impl Command, entry: &Bytes) {
        self.add(|tail| frame::put_command(tail, command, entry.len()), entry);
    }

    pub fn send_frame(&self, frame: &Bytes) {
        self.add(|_| {}, frame);
    }

    fn add(&self, put_head: impl FnOnce(&mut BytesMut), rest: &Bytes) {
        let queue = &mut *self.queue.lock();
        if queue.closed {
            return;
        }
        let (was_empty, before) = (queue.parts.is_empty() && queue.tail.is_empty(), queue.tail.len());
        put_head(&mut queue.tail);
        self.unsent.fetch_add(queue.tail.len() - before + rest.len(), Relaxed);
        if rest.len() <= COPIED_BYTES_MAX {
            queue.tail.extend_from_slice(rest);
        } else {
            queue.parts.extend([queue.tail.split().freeze(), rest.clone()]);
        }
        if was_empty {
            self.filled.notify_one();
        }
    }

    /// Whether a message may be added. If not, `waker` is woken when one may.
    pub fn has_room(&self, waker: &Waker) -> bool {
        if self.unsent.load(Relaxed) < DELIVERY_BYTES_MAX {
            return true;
        }
        let mut queue = self.queue.lock();
        if !queue.waiting_for_room.iter().any(|waiting| waiting.will_wake(waker)) {
            queue.waiting_for_room.push(waker.clone());
        }
        self.unsent.load(Relaxed) < DELIVERY_BYTES_MAX
    }

    pub fn exceeds(&self, bytes: usize) -> bool {
        self.unsent.load(Relaxed) > bytes
    }

    /// Waits until at most `bytes` are unsent.
    pub async fn drained_to(&self, bytes: usize) {
        while self.exceeds(bytes) {
            self.drained.notified().await;
        }
    }

    /// Takes nothing more. [`Outbox::write_to`] ends once the rest is written.
    pub fn close(&self) {
        self.queue.lock().closed = true;
        self.filled.notify_one();
    }

    pub async fn write_to(&self, mut socket: impl AsyncWrite + Unpin) -> io::Result<()> {
        let mut parts: VecDeque<Bytes> = VecDeque::new();
        loop {
            let closed = {
                let queue = &mut *self.queue.lock();
                parts.append(&mut queue.parts);
                parts.extend(Some(queue.tail.split().freeze()).filter(|tail| !tail.is_empty()));
                queue.closed
            };
            if parts.is_empty() {
                if closed {
                    return socket.shutdown().await;
                }
                socket.flush().await?;
                self.filled.notified().await;
            }
            while !parts.is_empty() {
                let slices: Vec<IoSlice> = parts.iter().take(SLICES_PER_WRITE).map(|part| IoSlice::new(part)).collect();
                let written = socket.write_vectored(&slices).await?;
                if written == 0 {
                    return Err(io::ErrorKind::WriteZero.into());
                }
                let mut left = written;
                while let Some(first) = parts.front_mut() {
                    let taken = left.min(first.len());
                    first.advance(taken);
                    left -= taken;
                    if !first.is_empty() {
                        break;
                    }
                    parts.pop_front();
                }
                self.note_written(written);
            }
        }
    }

    fn note_written(&self, bytes: usize) {
        if self.unsent.fetch_sub(bytes, Relaxed) - bytes < DELIVERY_BYTES_MAX / 2 {
            let waiting = std::mem::take(&mut self.queue.lock().waiting_for_room);
            waiting.into_iter().for_each(Waker::wake);
        }
        self.drained.notify_one();
    }
}
