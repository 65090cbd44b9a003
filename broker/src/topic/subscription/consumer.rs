//! One consumer of a subscription.

use std::ops::RangeInclusive;
use std::sync::Arc;

use cursor::{Position, PositionSet};

use crate::model::client::Client;
use crate::model::ids::LinkId;
use crate::model::records::Properties;
use crate::model::time::{Steady, Wall};
use crate::topic::meter::Meter;
use crate::topic::policy::dead_letter::AckTimer;
use crate::topic::policy::delay::{DueKey, DueQueue};

/// What a consumer says of itself.
#[derive(Default)]
pub struct ConsumerRequest {
    pub link: LinkId,
    pub client: Arc<Client>,
    /// The client's number for it.
    pub number: u64,
    pub name: String,
    /// Lower goes first.
    pub priority: i32,
    pub metadata: Properties,
    pub takes_any_schema: bool,
    pub reads_compacted: bool,
    /// The slots that it claims, if it chose them itself.
    pub ranges: Option<Vec<RangeInclusive<u16>>>,
    pub allows_out_of_order: bool,
    /// Stamped on messages, so that the client can drop those from before a rewind.
    pub epoch: Option<u64>,
}

#[derive(Default)]
pub struct Consumer {
    pub info: ConsumerRequest,
    pub since: Wall,
    pub last_flow: Wall,
    pub last_delivered: Wall,
    pub last_acknowledged: Wall,
    pub delivered: Meter,
    /// In messages. A batch may overdraw it.
    pub permits: i64,
    /// Its connection has no room.
    pub is_stalled: bool,
    /// What it was sent and has not acknowledged, and how many messages that is.
    pub held: PositionSet,
    pub held_messages: u64,
    /// Entries that only it may have, and that it cannot take yet.
    pub parked: PositionSet,
    /// The same for delayed entries, which keep the order of their times.
    pub parked_due: DueQueue,
    /// An entry on its last attempt: nothing else is sent while the consumer holds it.
    pub alone: Option<Position>,
    /// The first entry of a reader, which its client drops without refunding the permit.
    pub free_entry: Option<Position>,
    pub timer: AckTimer,
    pub was_told_of_end: bool,
    /// Where it stands in its subscription's lists.
    pub is_listed_as_ready: bool,
    pub listed_as_overdue_at: Option<Steady>,
}

impl Consumer {
    pub fn link(&self) -> LinkId {
        self.info.link
    }

    /// The rest of a chunked message needs no more than this.
    pub fn is_listening(&self) -> bool {
        self.permits > 0 && !self.is_stalled
    }

    pub fn has_parked(&self) -> bool {
        !(self.parked.is_empty() && self.parked_due.members().is_empty())
    }

    /// Whether an entry comes before all that is parked. `due` is its key if it was delayed.
    pub fn is_next(&self, position: Position, due: Option<DueKey>) -> bool {
        match due {
            Some(key) => self.parked_due.soonest().next().is_none_or(|parked| key < parked),
            None => self.parked.first().is_none_or(|parked| position < parked),
        }
    }

    pub fn claims(&self, slot: u16) -> bool {
        self.info.ranges.as_ref().is_none_or(|ranges| ranges.iter().any(|range| range.contains(&slot)))
    }
}
