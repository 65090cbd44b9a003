//! Reading segments from the bucket in large chunks, which stay in memory for a while.
//!
//! A reader that goes from one chunk to the next has the following ones fetched ahead of it.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared};
use lru::LruCache;
use parking_lot::{Mutex, RwLock};
use tokio::sync::{Semaphore, oneshot};
use tokio::time::Instant;

use super::client::Client;
use super::holdings::Holdings;
use crate::Error;
use crate::format::FileName;
use crate::format::bucket::ObjectName;
use crate::format::checkpoint::Piece;
use crate::types::SegmentId;

const CHUNK_BYTES: u64 = 4 << 20;
const IN_FLIGHT_MAX: usize = 32;
const KEPT_WHILE_UNUSED: Duration = Duration::from_secs(10);

/// `None` if the object is missing.
type Download = Shared<BoxFuture<'static, Result<Option<Bytes>, Error>>>;

/// What one request fetches.
struct Chunk {
    segment: SegmentId,
    /// Of the segment.
    bytes: Range<u64>,
    piece: Piece,
}

impl Chunk {
    fn key(&self) -> (SegmentId, u64) {
        (self.segment, self.bytes.start)
    }
}

fn chunks(segment: SegmentId, &piece: &Piece) -> impl Iterator<Item = Chunk> + use<> {
    let chunk = move |start: u64| Chunk { segment, bytes: start..piece.end().min(start + CHUNK_BYTES), piece };
    (piece.offset..piece.end()).step_by(CHUNK_BYTES as usize).map(chunk)
}

struct Cached {
    download: Download,
    bytes: u64,
    was_read: bool,
}

struct Cache {
    chunks: LruCache<(SegmentId, u64), Cached>,
    bytes: u64,
    unread_bytes: u64,
    last_read: Instant,
    /// The chunks that follow the ones read last.
    expected: LruCache<(SegmentId, u64), ()>,
}

impl Cache {
    fn new() -> Cache {
        let expected = LruCache::new(IN_FLIGHT_MAX.try_into().expect("it is not 0"));
        Cache { chunks: LruCache::unbounded(), bytes: 0, unread_bytes: 0, last_read: Instant::now(), expected }
    }

    fn discount(&mut self, gone: Cached) {
        self.bytes -= gone.bytes;
        self.unread_bytes -= if gone.was_read { 0 } else { gone.bytes };
    }
}

pub(crate) struct Downloads {
    client: Client,
    cache: Mutex<Cache>,
    bytes_max: u64,
    slots: Arc<Semaphore>,
}

impl Downloads {
    pub fn new(client: Client, bytes_max: u64) -> Downloads {
        Downloads { client, cache: Mutex::new(Cache::new()), bytes_max, slots: Arc::new(Semaphore::new(IN_FLIGHT_MAX)) }
    }

    pub fn drop_unused(&self) {
        let mut cache = self.cache.lock();
        if cache.bytes > 0 && cache.last_read.elapsed() > KEPT_WHILE_UNUSED {
            *cache = Cache::new();
        }
    }

    fn start(&self, cache: &mut Cache, chunk: &Chunk) {
        let bytes = chunk.bytes.end - chunk.bytes.start;
        while cache.bytes + bytes > self.bytes_max
            && let Some((_, oldest)) = cache.chunks.pop_lru()
        {
            cache.discount(oldest);
        }
        let (client, slots, object) = (self.client.clone(), self.slots.clone(), chunk.piece.object);
        let (start, (reply, answer)) =
            (object.data_offset() + chunk.bytes.start - chunk.piece.offset, oneshot::channel());
        self.client.spawn(Box::pin(async move {
            let _slot = slots.acquire().await;
            if !reply.is_closed() {
                drop(reply.send(client.get(object, Some(start..start + bytes)).await));
            }
        }));
        let download = answer.map(|answer| answer.unwrap_or(Err(Error::Closed))).boxed().shared();
        cache.chunks.put(chunk.key(), Cached { download, bytes, was_read: false });
        cache.bytes += bytes;
        cache.unread_bytes += bytes;
    }

    fn request(&self, holdings: &Holdings, chunk: &Chunk) -> Download {
        let cache = &mut *self.cache.lock();
        cache.last_read = Instant::now();
        if !cache.chunks.contains(&chunk.key()) {
            self.start(cache, chunk);
        }
        let cached = cache.chunks.get_mut(&chunk.key()).expect("it has been started");
        let download = cached.download.clone();
        if std::mem::replace(&mut cached.was_read, true) {
            return download;
        }
        cache.unread_bytes -= cached.bytes;

        let following = holdings.data_from(chunk.segment, chunk.bytes.end).flat_map(|(id, piece)| chunks(id, piece));
        let mut following = following.filter(|next| next.key() > chunk.key()).take(IN_FLIGHT_MAX).peekable();
        let is_sequential = cache.expected.pop(&chunk.key()).is_some();
        if let Some(next) = following.peek() {
            cache.expected.put(next.key(), ());
        }
        for next in following.take_while(|_| is_sequential) {
            // What is about to be read must outlast what has been.
            if cache.chunks.get(&next.key()).is_none() {
                if cache.unread_bytes + CHUNK_BYTES > self.bytes_max / 2 {
                    break;
                }
                self.start(cache, &next);
            }
        }
        download
    }

    /// These bytes of a segment, with zeros where the bucket lacks them, and the objects that are missing.
    pub async fn read(
        &self,
        holdings: &RwLock<Holdings>,
        file: FileName,
        wanted: Range<u64>,
    ) -> Result<(Bytes, Vec<ObjectName>), Error> {
        let downloads: Vec<_> = {
            let (holdings, id) = (holdings.read(), file.segment().unwrap_or_default());
            let all = holdings.pieces_within(file, &wanted).iter().flat_map(|piece| chunks(id, piece));
            let needed = all.filter(|chunk| chunk.bytes.start < wanted.end && wanted.start < chunk.bytes.end);
            needed.map(|chunk| (self.request(&holdings, &chunk), chunk)).collect()
        };
        let (length, mut missing) = ((wanted.end - wanted.start) as usize, Vec::new());
        let mut bytes = Vec::new();
        for (download, chunk) in downloads {
            let outcome = download.await;
            if !matches!(outcome, Ok(Some(_))) {
                let cache = &mut *self.cache.lock();
                cache.chunks.pop(&chunk.key()).into_iter().for_each(|failed| cache.discount(failed));
            }
            let Some(found) = outcome? else {
                missing.push(chunk.piece.object);
                continue;
            };
            // Copied, so that a payload does not keep a whole chunk alive.
            let start = wanted.start.max(chunk.bytes.start);
            let part = found.get((start - chunk.bytes.start) as usize..).unwrap_or_default();
            bytes.reserve_exact(length - bytes.len());
            bytes.resize((start - wanted.start) as usize, 0);
            bytes.extend_from_slice(&part[..part.len().min(length - bytes.len())]);
        }
        bytes.resize(length, 0);
        Ok((bytes.into(), missing))
    }
}
