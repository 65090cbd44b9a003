//! Reading a connection's frames within the memory limit.
//!
//! Each connection has a buffer, which is smaller the less memory is left. A frame that does not fit it
//! waits for memory of its own, and the rest of it stays in the socket meanwhile.

use std::sync::Arc;
use std::time::Duration;

use bytes::BytesMut;
use futures_util::future::BoxFuture;
use tokio::io::{AsyncRead, AsyncReadExt};
use tokio::time::{Instant, timeout_at};

use super::ending::Ending;
use crate::shard::{Memory, Reservation, Share};
use crate::wire::frame::{self, Decoder, Frame, Malformed};

const READ_BYTES_MIN: usize = 4 << 10;
const READ_BYTES_MAX: usize = 512 << 10;
/// However short memory is, a frame up to this size is read.
const SMALL_FRAME_BYTES: usize = 8 << 10;
/// So is one without a message up to this size, such as thousands of acknowledgements.
const SMALL_COMMAND_BYTES: usize = 256 << 10;
/// A client that sends nothing for this long inside a frame is closed, so that it cannot keep its memory.
pub const STALL_TIME: Duration = Duration::from_secs(10);

/// The memory of a frame that is too large for the connection's own buffer.
enum LargeFrame {
    None,
    Waiting(BoxFuture<'static, Reservation>),
    Arriving(Reservation),
}

pub struct Input<R> {
    socket: R,
    decoder: Decoder,
    buffer: BytesMut,
    /// How much to ask the socket for. It grows for a busy client and shrinks for a quiet one.
    read_bytes: usize,
    last_progress: Instant,
    memory: Arc<Memory>,
    share: Share,
    large_frame: LargeFrame,
    /// The memory of a large frame that has been handed out.
    handed_out: Option<Reservation>,
}

impl<R: AsyncRead + Unpin> Input<R> {
    pub fn new(socket: R, memory: &Arc<Memory>, message_bytes_max: usize) -> Input<R> {
        Input {
            socket,
            decoder: Decoder::new(message_bytes_max),
            buffer: BytesMut::new(),
            read_bytes: READ_BYTES_MIN,
            last_progress: Instant::now(),
            memory: memory.clone(),
            share: memory.read_buffer(),
            large_frame: LargeFrame::None,
            handed_out: None,
        }
    }

    pub fn set_message_bytes_max(&mut self, bytes: usize) {
        self.decoder = Decoder::new(bytes);
    }

    /// The next frame, if all of it has been read.
    pub fn next_frame(&mut self) -> Result<Option<Frame>, Malformed> {
        let frame = self.decoder.next(&mut self.buffer)?;
        if frame.is_some()
            && let LargeFrame::Arriving(reservation) = std::mem::replace(&mut self.large_frame, LargeFrame::None)
        {
            self.handed_out = Some(reservation);
            // What was read beyond it must not keep its memory alive.
            self.move_to_buffer_of(self.buffer.len());
        }
        Ok(frame)
    }

    /// Call this once the store has room for what the frames so far carried.
    pub fn release_frames(&mut self) {
        self.handed_out = None;
    }

    pub fn is_busy(&self) -> bool {
        self.read_bytes == READ_BYTES_MAX
    }

    pub fn is_waiting_for_memory(&self) -> bool {
        matches!(self.large_frame, LargeFrame::Waiting(_))
    }

    pub fn has_large_frame(&self) -> bool {
        !matches!(self.large_frame, LargeFrame::None)
    }

    /// Gives back the buffer of a client that has nothing to say.
    pub fn shrink(&mut self) {
        if self.buffer.is_empty() {
            self.buffer = BytesMut::new();
            self.read_bytes = READ_BYTES_MIN;
            self.share.set(0);
        }
    }

    /// Reads more, after [`Input::next_frame`] has found no frame. It can be cancelled at any point.
    pub async fn fill(&mut self) -> Result<(), Ending> {
        self.make_room().await;
        let is_inside_a_frame = !self.buffer.is_empty();
        let reading = self.socket.read_buf(&mut self.buffer);
        let read = match is_inside_a_frame {
            true => timeout_at(self.last_progress + STALL_TIME, reading).await.map_err(|_| Ending::Stalled)?,
            false => reading.await,
        };
        let length = read.ok().filter(|&length| length > 0).ok_or(Ending::Closed)?;
        self.last_progress = Instant::now();
        self.read_bytes =
            (4 * length).max(self.read_bytes - self.read_bytes / 16).clamp(READ_BYTES_MIN, READ_BYTES_MAX);
        Ok(())
    }

    async fn make_room(&mut self) {
        let missing = self.decoder.missing(&self.buffer);
        let frame_bytes = self.buffer.len() + missing;
        if let LargeFrame::None = self.large_frame {
            // A buffer has room for one frame and one read, so it takes at most a quarter of what is left.
            let allowed = (self.share.most() as usize / 8).clamp(SMALL_FRAME_BYTES, READ_BYTES_MAX);
            let read_bytes = self.read_bytes.min(allowed);
            let spare = self.buffer.capacity() - self.buffer.len();
            if spare >= missing.max(read_bytes / 8) || self.buffer.try_reclaim(missing + read_bytes / 2) {
                return;
            }
            let is_small_command = frame_bytes <= SMALL_COMMAND_BYTES && frame::is_only_a_command(&self.buffer);
            if frame_bytes <= allowed || missing == 0 || is_small_command {
                self.share.set((frame_bytes + read_bytes) as u64);
                return self.move_to_buffer_of(frame_bytes + read_bytes);
            }
            self.large_frame = LargeFrame::Waiting(Box::pin(self.memory.reserve_frame(frame_bytes)));
        }
        if let LargeFrame::Waiting(reserving) = &mut self.large_frame {
            self.large_frame = LargeFrame::Arriving(reserving.await);
            self.last_progress = Instant::now();
            self.share.set(READ_BYTES_MIN as u64);
            self.move_to_buffer_of(frame_bytes + READ_BYTES_MIN);
        }
    }

    fn move_to_buffer_of(&mut self, capacity: usize) {
        let mut buffer = BytesMut::with_capacity(capacity);
        buffer.extend_from_slice(&self.buffer);
        self.buffer = buffer;
    }
}
