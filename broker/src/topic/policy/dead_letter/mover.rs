//! When a subscription asks for its outgoing entries to be moved. One move is under way at a time.

use crate::model::refusal::Refusal;
use crate::model::time::{Deadline, Now, Steady};

/// How soon a move that was refused is tried again.
const RETRY_MS: u64 = 500;
/// After a move that leaves only a trickle, the next entries gather for this long to share a commit.
const TRICKLE_PAUSE_MS: u64 = 10;

#[derive(Default)]
pub struct Mover {
    is_moving: bool,
    next: Steady,
    why_blocked: Option<String>,
}

impl Mover {
    pub fn is_moving(&self) -> bool {
        self.is_moving
    }

    pub fn why_blocked(&self) -> Option<&String> {
        self.why_blocked.as_ref()
    }

    pub fn retry_at_once(&mut self) {
        self.next = Steady(0);
    }

    /// Returns whether a move is to start now.
    pub fn start_if_due(&mut self, has_outgoing: bool, now: Now, deadline: &mut Deadline) -> bool {
        if !has_outgoing {
            self.why_blocked = None;
        }
        if self.is_moving || !has_outgoing {
            return false;
        }
        self.is_moving = self.next <= now.steady;
        if !self.is_moving {
            deadline.at_steady(now, self.next);
        }
        self.is_moving
    }

    /// Returns the reason why the move was refused, if that is news.
    pub fn finish(&mut self, refusal: Option<Refusal>, is_trickle: bool, now: Now) -> Option<&String> {
        let why = refusal.map(|refusal| refusal.reason);
        let pause = match why {
            Some(_) => RETRY_MS,
            None if is_trickle => TRICKLE_PAUSE_MS,
            None => 0,
        };
        let is_news = why != self.why_blocked;
        *self = Mover { is_moving: false, next: now.steady + pause, why_blocked: why };
        self.why_blocked.as_ref().filter(|_| is_news)
    }
}
