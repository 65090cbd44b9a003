//! One consumer of a subscription.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::sync::Arc;

use cursor::{Position, PositionSet};

use super::ack_timer::AckTimer;
use crate::peer::Link;
use crate::refusal::{Refusal, Result};
use crate::topic::content::Content;
use crate::topic::due::DueQueue;
use crate::topic::meter::Meter;
use crate::wire::commands;

const STICKY: i32 = 1;
/// The type of schema with which a client reads whatever the topic has.
const AUTO_CONSUME: i32 = 21;

pub struct Consumer {
    pub(super) link: Arc<Link>,
    pub(super) name: String,
    /// Lower goes first.
    pub(super) priority: i32,
    pub(super) metadata: BTreeMap<String, String>,
    pub(super) since: u64,
    pub(super) last_flow: u64,
    pub(super) last_delivered: u64,
    pub(super) last_acknowledged: u64,
    takes_any_schema: bool,
    pub(super) reads_compacted: bool,
    /// The slots that it claims, if it chose them itself.
    pub(super) ranges: Option<Vec<RangeInclusive<u16>>>,
    pub(super) allows_out_of_order: bool,
    /// Stamped on messages, so that the client can drop those from before a rewind.
    pub(super) epoch: Option<u64>,
    /// In messages. A batch may overdraw it.
    pub(super) permits: i64,
    /// What it was sent and has not acknowledged, and how many messages that is.
    pub(super) held: PositionSet,
    pub(super) held_messages: u64,
    /// Entries that only it may have, and that it cannot take yet.
    pub(super) parked: PositionSet,
    /// The same for delayed entries, which keep the order of their times.
    pub(super) parked_due: DueQueue,
    /// An entry on its last attempt: nothing else is sent while the consumer holds it.
    pub(super) alone: Option<Position>,
    /// The first entry of a reader, which its client drops without refunding the permit.
    pub(super) free_entry: Option<Position>,
    pub(super) timer: AckTimer,
    pub(super) delivered: Meter,
    pub(super) told_active: Option<bool>,
    told_end: bool,
}

impl Consumer {
    pub(in crate::topic) fn new(content: &Content, link: Arc<Link>, command: &commands::Subscribe) -> Result<Consumer> {
        let range = |range: &commands::HashRange| {
            Some(u16::try_from(range.start).ok()?..=u16::try_from(range.end).ok()?).filter(|range| !range.is_empty())
        };
        let ranges = command.key_shared.as_ref().filter(|meta| meta.mode == STICKY).map(|meta| {
            let ranges: Option<Vec<_>> = meta.ranges.iter().map(range).collect();
            ranges
                .filter(|ranges| !ranges.is_empty())
                .ok_or_else(|| Refusal::bad_ranges("a sticky consumer needs hash ranges within 0 to 65535"))
        });
        Ok(Consumer {
            name: command.consumer_name().into(),
            priority: command.priority(),
            metadata: commands::to_map(command.metadata.clone()),
            since: content.now.wall,
            reads_compacted: command.read_compacted(),
            ranges: ranges.transpose()?,
            allows_out_of_order: command.key_shared.as_ref().is_some_and(|meta| meta.allow_out_of_order()),
            epoch: command.epoch,
            last_flow: 0,
            last_delivered: 0,
            last_acknowledged: 0,
            takes_any_schema: command.schema.as_ref().is_some_and(|schema| schema.kind == AUTO_CONSUME),
            permits: 0,
            held: PositionSet::default(),
            held_messages: 0,
            parked: PositionSet::default(),
            parked_due: DueQueue::new(PositionSet::default()),
            alone: None,
            free_entry: None,
            timer: AckTimer::default(),
            delivered: Meter::default(),
            told_active: None,
            told_end: false,
            link,
        })
    }

    pub fn takes_any_schema(&self) -> bool {
        self.takes_any_schema
    }

    pub fn host(&self) -> &str {
        self.link.peer.host()
    }

    pub(super) fn take_parked(&mut self) -> PositionSet {
        let mut parked = std::mem::take(&mut self.parked);
        parked |= std::mem::replace(&mut self.parked_due, DueQueue::new(PositionSet::default())).members();
        parked
    }

    pub(super) fn claims(&self, slot: u16) -> bool {
        self.ranges.as_ref().is_none_or(|ranges| ranges.iter().any(|range| range.contains(&slot)))
    }

    pub(super) fn tell_end_of_topic(&mut self) {
        // Only once it has permits: before that, its client may not know that it is subscribed.
        if self.permits > 0 && !std::mem::replace(&mut self.told_end, true) && self.link.peer.understands_end_of_topic()
        {
            self.link.peer.outbox.send(&commands::ReachedEndOfTopic { consumer_id: self.link.id });
        }
    }
}
