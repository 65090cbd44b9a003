//! Bytes on their way to one socket. Any thread adds to them. One task writes them, unless they are few
//! and that task is idle: then whoever added them does, which saves waking it.
//!
//! A client that stops reading must not keep memory from the others. So when memory is short, its
//! large entries are set aside, and are read from the store again once it goes on.

use std::collections::VecDeque;
use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use bytes::{Buf, Bytes, BytesMut};
use cursor::Position;
use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use tokio::io::{AsyncWrite, AsyncWriteExt};
use tokio::sync::Notify;
use tokio::time::timeout;

use super::frame::{self, Command};

/// No message is added while this much is unsent.
pub const WINDOW_BYTES_MAX: usize = 1 << 20;
/// A smaller entry is copied: that is as fast, and does not keep the buffer around it alive.
const COPIED_BYTES_MAX: usize = 32 << 10;
/// Copies go into blocks of this size, so that none is moved as the queue grows.
const BLOCK_BYTES: usize = 64 << 10;
/// Memory is charged in steps of this size.
const CHARGE_STEP_BYTES: usize = 16 << 10;
const SLICES_PER_WRITE: usize = 64;
/// Writing more at once would keep the thread from others for longer than a commit takes.
const BRIEF_WRITE_BYTES: usize = 256 << 10;
/// A socket that takes nothing for this long counts as stalled.
const STALL_TIME: Duration = Duration::from_millis(250);
/// This much of an entry stays in memory, to find out when a stalled socket goes on.
const PROBE_BYTES: usize = 4 << 10;

type Socket = Pin<Box<dyn AsyncWrite + Send>>;

/// The memory that all outboxes share.
pub trait OutputMemory: Send + Sync {
    fn change_charge(&self, from: usize, to: usize);
    /// How much one outbox may have unsent now.
    fn window(&self) -> usize;
    fn is_short(&self) -> bool;
}

/// Where an entry that was set aside is read again.
pub trait EntrySource: Send + Sync {
    /// Whether others wait for small commits, and would notice a long write to a socket.
    fn is_lightly_loaded(&self) -> bool;

    fn read_again(&self, position: Position) -> BoxFuture<'_, io::Result<Bytes>>;
}

struct Part {
    /// Empty while it is set aside.
    bytes: Bytes,
    /// How much is left to write. Of an entry, that is its end.
    length: usize,
    stored_at: Option<(Arc<dyn EntrySource>, Position)>,
}

impl Part {
    fn plain(bytes: Bytes) -> Part {
        Part { length: bytes.len(), bytes, stored_at: None }
    }

    fn is_set_aside(&self) -> bool {
        self.bytes.len() < self.length
    }

    fn can_be_set_aside(&self) -> bool {
        self.stored_at.is_some() && !self.is_set_aside()
    }

    fn advance(&mut self, bytes: usize) {
        self.bytes.advance(bytes);
        self.length -= bytes;
    }
}

#[derive(Default)]
struct Queue {
    parts: VecDeque<Part>,
    tail: BytesMut,
    waiting_for_room: Vec<Waker>,
    closed: bool,
    /// Its task has ended.
    is_abandoned: bool,
    /// Here while nobody is writing.
    idle_socket: Option<Socket>,
    /// The unsent bytes that are not in memory.
    set_aside: usize,
    charged: usize,
}

impl Queue {
    fn cut_tail(&mut self) {
        if !self.tail.is_empty() {
            self.parts.push_back(Part::plain(self.tail.split().freeze()));
        }
    }
}

/// The first of `parts` that are in memory, up to `most` bytes.
fn slices_of(parts: &VecDeque<Part>, mut most: usize) -> Vec<IoSlice<'_>> {
    let mut slices = Vec::new();
    for part in parts.iter().take(SLICES_PER_WRITE).take_while(|part| !part.is_set_aside()) {
        let length = part.bytes.len().min(most);
        slices.push(IoSlice::new(&part.bytes[..length]));
        most -= length;
        if most == 0 {
            break;
        }
    }
    slices
}

/// Whoever is first has to see to it that the outbox is flushed.
#[must_use]
#[derive(PartialEq)]
pub enum Added {
    First,
    BehindOthers,
}

impl Added {
    fn wake(self, outbox: &Outbox) {
        if self == Added::First {
            outbox.filled.notify_one();
        }
    }
}

enum Written {
    ForNow,
    ForGood,
}

/// The default has no limit on memory but its window.
#[derive(Default)]
pub struct Outbox {
    queue: Mutex<Queue>,
    unsent: AtomicUsize,
    filled: Notify,
    drained: Notify,
    memory: Option<Arc<dyn OutputMemory>>,
}

impl Outbox {
    pub fn within(memory: Arc<dyn OutputMemory>) -> Outbox {
        let (queue, unsent, filled, drained) = Default::default();
        Outbox { queue, unsent, filled, drained, memory: Some(memory) }
    }

    pub fn send(&self, command: &impl Command) {
        self.send_with(command, &Bytes::new());
    }

    /// Sends a command followed by an entry.
    pub fn send_with(&self, command: &impl Command, entry: &Bytes) {
        self.put(command, entry, None).wake(self);
    }

    pub fn send_frame(&self, frame: &Bytes) {
        self.add(|_| {}, frame, None).wake(self);
    }

    /// Adds a command and its entry, perhaps with the place from which that can be read again.
    pub fn put(
        &self,
        command: &impl Command,
        entry: &Bytes,
        stored_at: Option<(&Arc<dyn EntrySource>, Position)>,
    ) -> Added {
        self.add(|tail| frame::put_command(tail, command, entry.len()), entry, stored_at)
    }

    pub fn put_frame(&self, frame: &Bytes) -> Added {
        self.add(|_| {}, frame, None)
    }

    fn add(
        &self,
        put_head: impl FnOnce(&mut BytesMut),
        rest: &Bytes,
        stored_at: Option<(&Arc<dyn EntrySource>, Position)>,
    ) -> Added {
        const HEAD_BYTES: usize = 256;
        let queue = &mut *self.queue.lock();
        if queue.closed {
            return Added::BehindOthers;
        }
        let (was_empty, is_copied) = (queue.parts.is_empty() && queue.tail.is_empty(), rest.len() <= COPIED_BYTES_MAX);
        if is_copied && queue.tail.len() + HEAD_BYTES + rest.len() > BLOCK_BYTES {
            queue.cut_tail();
            queue.tail = BytesMut::with_capacity(BLOCK_BYTES);
        }
        let before = queue.tail.len();
        put_head(&mut queue.tail);
        self.unsent.fetch_add(queue.tail.len() - before + rest.len(), Relaxed);
        if is_copied {
            queue.tail.extend_from_slice(rest);
        } else {
            queue.cut_tail();
            let stored_at = stored_at.map(|(source, position)| (source.clone(), position));
            queue.parts.push_back(Part { stored_at, ..Part::plain(rest.clone()) });
        }
        self.charge(queue);
        if was_empty { Added::First } else { Added::BehindOthers }
    }

    /// Gets what has been put on its way.
    pub fn flush(&self) {
        let mut queue = self.queue.lock();
        // More than one block is left to the task.
        let is_little = queue.parts.is_empty();
        let Some(mut socket) = queue.idle_socket.take_if(|_| is_little) else {
            drop(queue);
            return self.filled.notify_one();
        };
        let mut bytes = queue.tail.split().freeze();
        drop(queue);
        // The task finds out by itself if the socket is full, or has failed.
        let context = &mut Context::from_waker(Waker::noop());
        let written =
            if let Poll::Ready(Ok(written)) = socket.as_mut().poll_write(context, &bytes) { written } else { 0 };
        let is_done = written == bytes.len() && socket.as_mut().poll_flush(context).is_ready();
        bytes.advance(written);

        let queue = &mut *self.queue.lock();
        if queue.is_abandoned {
            return;
        }
        queue.idle_socket = Some(socket);
        if !bytes.is_empty() {
            queue.parts.push_front(Part::plain(bytes));
        }
        self.note_sent(queue, written);
        if !(is_done && queue.parts.is_empty() && queue.tail.is_empty()) || queue.closed {
            self.filled.notify_one();
        }
    }

    fn charge(&self, queue: &mut Queue) {
        let in_memory = self.unsent.load(Relaxed) - queue.set_aside;
        let charge = in_memory - in_memory % CHARGE_STEP_BYTES;
        if let Some(memory) = self.memory.as_ref().filter(|_| charge != queue.charged) {
            memory.change_charge(std::mem::replace(&mut queue.charged, charge), charge);
        }
    }

    fn window(&self) -> usize {
        self.memory.as_ref().map_or(WINDOW_BYTES_MAX, |memory| memory.window())
    }

    /// How many more bytes of messages may be added. The message that crosses the line may be too.
    pub fn room(&self) -> usize {
        self.window().saturating_sub(self.unsent.load(Relaxed))
    }

    pub fn wake_when_there_is_room(&self, waker: Waker) {
        let mut queue = self.queue.lock();
        if self.room() == 0 { queue.waiting_for_room.push(waker) } else { waker.wake() }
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

    /// After an error the socket is shut down, so that the client comes back.
    pub async fn write_to(&self, socket: impl AsyncWrite + Send + 'static) -> io::Result<()> {
        let _emptied = EmptiedOnDrop(self);
        let mut socket: Socket = Box::pin(socket);
        loop {
            match self.write_everything(&mut socket).await {
                Ok(Written::ForNow) => socket = self.rest(socket).await,
                outcome => return outcome.and(socket.shutdown().await),
            }
        }
    }

    /// Leaves the socket to others until there is something for this task.
    async fn rest(&self, socket: Socket) -> Socket {
        self.queue.lock().idle_socket = Some(socket);
        loop {
            self.filled.notified().await;
            if let Some(socket) = self.queue.lock().idle_socket.take() {
                return socket;
            }
        }
    }

    async fn write_everything(&self, socket: &mut Socket) -> io::Result<Written> {
        let mut parts = VecDeque::new();
        loop {
            let is_closed = self.take_parts(&mut parts);
            let Some(first) = parts.front_mut() else {
                if is_closed {
                    return Ok(Written::ForGood);
                }
                match timeout(STALL_TIME, socket.flush()).await {
                    Ok(flushed) => return flushed.map(|()| Written::ForNow),
                    Err(_) => continue,
                }
            };
            if first.is_set_aside() {
                self.bring_back(first).await?;
            }
            let must_be_brief =
                |part: &Part| part.stored_at.as_ref().is_some_and(|(source, _)| source.is_lightly_loaded());
            let most = if parts.iter().find(|part| part.stored_at.is_some()).is_some_and(must_be_brief) {
                BRIEF_WRITE_BYTES
            } else {
                usize::MAX
            };
            let slices = slices_of(&parts, most);
            match timeout(STALL_TIME, socket.write_vectored(&slices)).await {
                Ok(Ok(0)) => return Err(io::ErrorKind::WriteZero.into()),
                Ok(Ok(written)) => {
                    self.note_written(&mut parts, written);
                    if written == most {
                        tokio::task::yield_now().await;
                    }
                }
                Ok(Err(error)) => return Err(error),
                Err(_) if self.memory.as_ref().is_some_and(|memory| memory.is_short()) => self.set_aside(&mut parts),
                Err(_) => {}
            }
        }
    }

    /// Returns whether there will be no more.
    fn take_parts(&self, parts: &mut VecDeque<Part>) -> bool {
        let mut queue = self.queue.lock();
        // Otherwise a slow socket would get a part for each small command.
        if parts.len() < SLICES_PER_WRITE {
            queue.cut_tail();
        }
        parts.append(&mut queue.parts);
        queue.closed
    }

    fn note_written(&self, parts: &mut VecDeque<Part>, written: usize) {
        let mut left = written;
        while let Some(whole) = parts.pop_front_if(|part| part.length <= left) {
            left -= whole.length;
        }
        if left > 0 {
            parts[0].advance(left);
        }
        self.note_sent(&mut self.queue.lock(), written);
    }

    fn note_sent(&self, queue: &mut Queue, written: usize) {
        let unsent = self.unsent.fetch_sub(written, Relaxed) - written;
        self.charge(queue);
        if unsent < self.window() / 2 {
            for waker in queue.waiting_for_room.drain(..) {
                waker.wake();
            }
        }
        self.drained.notify_one();
    }

    fn set_aside(&self, parts: &mut VecDeque<Part>) {
        if let Some(first) = parts.front_mut().filter(|first| first.can_be_set_aside()) {
            let length = first.length.min(PROBE_BYTES);
            let probe = Part::plain(Bytes::copy_from_slice(&first.bytes[..length]));
            first.advance(length);
            parts.pop_front_if(|first| first.length == 0);
            parts.push_front(probe);
        }
        let queue = &mut *self.queue.lock();
        for part in parts.iter_mut().filter(|part| part.can_be_set_aside()) {
            part.bytes = Bytes::new();
            queue.set_aside += part.length;
        }
        self.charge(queue);
    }

    async fn bring_back(&self, part: &mut Part) -> io::Result<()> {
        let (source, position) = part.stored_at.as_ref().expect("only a stored entry is set aside");
        let entry = source.read_again(*position).await?;
        part.bytes = entry.slice(entry.len() - part.length..);
        let queue = &mut *self.queue.lock();
        queue.set_aside -= part.length;
        self.charge(queue);
        Ok(())
    }
}

/// Gives an outbox's memory back once nobody will write it, also if its task is aborted.
struct EmptiedOnDrop<'a>(&'a Outbox);

impl Drop for EmptiedOnDrop<'_> {
    fn drop(&mut self) {
        let (outbox, mut queue) = (self.0, self.0.queue.lock());
        // It keeps looking as full as it was, so that no topic takes it for a fast client.
        *queue = Queue {
            closed: true,
            is_abandoned: true,
            set_aside: outbox.unsent.load(Relaxed),
            charged: queue.charged,
            ..Queue::default()
        };
        outbox.charge(&mut queue);
    }
}
