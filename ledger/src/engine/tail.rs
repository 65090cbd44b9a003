//! Finding where the log ends after a crash, and telling a torn write from damage.
//!
//! With several writes in flight, a good frame after a bad one proves nothing by itself. But each
//! frame says which were durable when it was submitted. If any says so of the bad one, or lies
//! further ahead than the writer may go, confirmed data is gone and the end must not be cut there.

use crate::Damage;
use crate::format::frame::{self, Frame, WINDOW};
use crate::format::{BLOCK, FileName};

pub(super) struct TailScan {
    pub next_frame: u64,
    /// Where the next frame should be, or failing that at the start of the next segment.
    pub expected_at: Option<(FileName, usize)>,
    /// No later frame can be part of the log.
    ended: bool,
    /// Where the frames are that can be read and are not part of the log.
    pub dropped_frames: Vec<(FileName, usize)>,
    pub damage: Option<Damage>,
}

impl TailScan {
    pub fn new(next_frame: u64) -> TailScan {
        TailScan { next_frame, expected_at: None, ended: false, dropped_frames: Vec::new(), damage: None }
    }

    /// Passes each frame of the log in this segment to `apply`. Segments come in order of id.
    /// With `salvage`, every frame that can be read counts, whatever is missing before it.
    pub fn scan(&mut self, file: FileName, salt: u64, bytes: &[u8], salvage: bool, mut apply: impl FnMut(Frame)) {
        self.expected_at.get_or_insert((file, BLOCK));
        let mut offset = BLOCK;
        while offset < bytes.len() {
            let Some(frame) = frame::decode(bytes, salt, offset) else {
                offset += BLOCK;
                continue;
            };
            let (stamp, length) = (frame.stamp, frame.length);
            let is_next = !self.ended && stamp.sequence == self.next_frame;
            if is_next && frame.entries_are_intact(bytes, salt) {
                self.next_frame += 1;
                self.expected_at = Some((file, offset + length));
                apply(frame);
            } else {
                if is_next {
                    self.expected_at = Some((file, offset));
                }
                self.ended = true;
                self.dropped_frames.push((file, offset));
                if stamp.durable_below > self.next_frame || stamp.sequence >= self.next_frame + WINDOW {
                    let (file, offset) = self.expected_at.unwrap_or((file, offset));
                    let what = format!("frame {} was confirmed and is unreadable", self.next_frame);
                    self.damage.get_or_insert(Damage::new(file, offset as u64, what));
                }
                if salvage {
                    apply(frame);
                }
            }
            offset += length;
        }
    }
}
