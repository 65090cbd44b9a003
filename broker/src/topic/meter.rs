//! Totals of messages and bytes, with a rate that costs nothing while idle.

use crate::model::time::{Now, Steady};

const WINDOW_MS: u64 = 5000;

#[derive(Clone, Copy, Debug, Default)]
struct Reading {
    steady: Steady,
    messages: u64,
    bytes: u64,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Meter {
    pub messages: u64,
    pub bytes: u64,
    /// The totals at the start of the previous window and of this one.
    marks: Option<[Reading; 2]>,
}

impl Meter {
    pub fn add(&mut self, now: Now, messages: u64, bytes: u64) {
        let reading = Reading { steady: now.steady, messages: self.messages, bytes: self.bytes };
        self.marks = Some(match self.marks {
            Some(marks) if now.steady < marks[1].steady + WINDOW_MS => marks,
            Some(marks) if now.steady < marks[1].steady + 2 * WINDOW_MS => [marks[1], reading],
            _ => [reading, reading],
        });
        self.messages += messages;
        self.bytes += bytes;
    }

    pub fn average_size(&self) -> f64 {
        self.bytes as f64 / self.messages.max(1) as f64
    }

    /// Messages and bytes a second, over the last five to ten seconds.
    pub fn rates(&self, now: Now) -> (f64, f64) {
        let Some(since) = self.marks.into_iter().flatten().find(|mark| now.steady < mark.steady + 2 * WINDOW_MS) else {
            return (0.0, 0.0);
        };
        let seconds = now.steady.since(since.steady).max(1000) as f64 / 1000.0;
        ((self.messages - since.messages) as f64 / seconds, (self.bytes - since.bytes) as f64 / seconds)
    }
}
