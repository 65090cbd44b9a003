//! The cursor itself.

use std::collections::{BTreeMap, BTreeSet};

use bytes::{Buf, BufMut};

use crate::{AckSet, DecodeError, Position, PositionSet};

const FORMAT_VERSION: u8 = 1;
const SNAPSHOT: u8 = 0;
const DELTA: u8 = 1;

/// What one consumer of a log has acknowledged.
///
/// Every method that takes `log` wants the positions that exist now. An acknowledgement of any
/// other position is ignored, so a cursor never runs ahead of its log.
#[derive(Clone, Debug, Default)]
pub struct Cursor {
    /// Everything below this is acknowledged.
    floor: Position,
    /// What is acknowledged from `floor` on.
    acknowledged: PositionSet,
    /// Batches of which some messages are acknowledged and some are not.
    batches: BTreeMap<Position, AckSet>,
    unsaved: Unsaved,
}

#[derive(Clone, Debug, Default)]
struct Unsaved {
    any: bool,
    acknowledged: PositionSet,
    batches: BTreeSet<Position>,
}

impl Cursor {
    /// A cursor for which everything before `start` is acknowledged, and nothing else.
    pub fn starting_at(start: Position) -> Cursor {
        Cursor { floor: start, ..Cursor::default() }
    }

    /// The position up to which everything is acknowledged. It may name no entry.
    pub fn mark_delete(&self) -> Option<Position> {
        self.floor.previous()
    }

    /// The lowest position that is not known to be acknowledged.
    pub fn floor(&self) -> Position {
        self.floor
    }

    /// What is acknowledged above the mark-delete position.
    pub fn individually_acknowledged(&self) -> &PositionSet {
        &self.acknowledged
    }

    /// The half-acknowledged batches.
    pub fn batches(&self) -> &BTreeMap<Position, AckSet> {
        &self.batches
    }

    /// Whether this entry of the log is wholly acknowledged.
    pub fn is_acknowledged(&self, position: Position) -> bool {
        position < self.floor || self.acknowledged.contains(position)
    }

    /// The ones among `positions` that are not wholly acknowledged.
    pub fn unacknowledged(&self, positions: &PositionSet) -> PositionSet {
        positions.between(self.floor, Position::MAX) - &self.acknowledged
    }

    /// Acknowledges whole entries, and returns those that were not acknowledged before.
    pub fn acknowledge(&mut self, positions: &PositionSet, log: &PositionSet) -> PositionSet {
        let fresh = &self.unacknowledged(positions) & log;
        if let Some(last) = fresh.last().filter(|&last| self.is_next_stretch(&fresh, last)) {
            self.unsaved.any = true;
            self.raise_floor(last.next());
            if !self.acknowledged.is_empty() {
                self.advance(log);
            }
        } else if !fresh.is_empty() {
            self.acknowledged |= &fresh;
            self.unsaved.acknowledged |= &fresh;
            self.unsaved.any = true;
            self.drop_batches(&fresh);
            if fresh.first() <= log.iter_from(self.floor).next() {
                self.advance(log);
            }
        }
        fresh
    }

    /// Whether `fresh` is every position from the floor up to `last`, as it is for a consumer that keeps its order.
    fn is_next_stretch(&self, fresh: &PositionSet, last: Position) -> bool {
        last.ledger == self.floor.ledger && fresh.len() == u64::from(last.entry - self.floor.entry) + 1
    }

    /// Acknowledges everything up to and including `last`, and returns what was not before.
    pub fn acknowledge_through(&mut self, last: Position, log: &PositionSet) -> PositionSet {
        self.acknowledge(&log.between(self.floor, last), log)
    }

    /// Acknowledges the messages that `remaining` leaves out of a batch of `size`, and returns how
    /// many were not acknowledged before. With its last message the entry is acknowledged.
    pub fn acknowledge_in_batch(
        &mut self,
        position: Position,
        size: u32,
        remaining: &AckSet,
        log: &PositionSet,
    ) -> u32 {
        if self.is_acknowledged(position) || !log.contains(position) {
            return 0;
        }
        let mut bits = self.batches.get(&position).cloned().unwrap_or_else(|| AckSet::full(size));
        let before = bits.remaining();
        bits.intersect(remaining);
        let after = bits.remaining();
        if after == 0 {
            self.acknowledge(&position.into(), log);
        } else if after < before {
            self.batches.insert(position, bits);
            self.unsaved.batches.insert(position);
            self.unsaved.any = true;
        }
        before - after
    }

    /// Drops the state for entries that have left the log, so that one old hole does not make the
    /// cursor grow. Store a later snapshot only once their removal is durable.
    pub fn forget_released(&mut self, log: &PositionSet) {
        self.acknowledged.retain_ledgers(|ledger| log.ledger(ledger).is_some());
        self.batches.retain(|&position, _| log.contains(position));
        self.advance(log);
    }

    fn drop_batches(&mut self, done: &PositionSet) {
        let (Some(first), Some(last)) = (done.first(), done.last()) else { return };
        self.batches.extract_if(first..=last, |&position, _| done.contains(position)).for_each(drop);
    }

    /// Moves the floor up to the first unacknowledged entry.
    fn advance(&mut self, log: &PositionSet) {
        /// Most advances are short. A longer one is worth whole bitmaps.
        const STEPS_MAX: usize = 64;
        let acknowledged = log.iter_from(self.floor).take_while(|&position| self.acknowledged.contains(position));
        let Some((steps, mut passed)) = acknowledged.take(STEPS_MAX).enumerate().last() else { return };
        if steps + 1 == STEPS_MAX {
            let reach = log.between(passed, self.acknowledged.last().unwrap_or(passed));
            let first_open = (reach.clone() - &self.acknowledged).first().unwrap_or(Position::MAX);
            passed = reach.last_before(first_open).unwrap_or(passed);
        }
        self.raise_floor(passed.next());
    }

    fn raise_floor(&mut self, floor: Position) {
        self.floor = self.floor.max(floor);
        if let Some(mark) = self.mark_delete() {
            self.acknowledged.remove_through(mark);
            self.unsaved.acknowledged.remove_through(mark);
            self.batches.extract_if(..=mark, |_, _| true).for_each(drop);
        }
    }

    /// Whether [`Cursor::take_delta`] has something to give.
    pub fn has_unsaved(&self) -> bool {
        self.unsaved.any
    }

    /// What changed since the last delta or snapshot. Its size does not depend on the holes.
    pub fn take_delta(&mut self) -> Option<Vec<u8>> {
        let mut unsaved = std::mem::take(&mut self.unsaved);
        unsaved.acknowledged.optimize();
        let batches = unsaved.batches.iter().filter_map(|position| self.batches.get_key_value(position));
        unsaved.any.then(|| self.encode(DELTA, &unsaved.acknowledged, batches.collect()))
    }

    /// The whole state. Earlier records are not needed once this one is stored.
    pub fn take_snapshot(&mut self) -> Vec<u8> {
        self.unsaved = Unsaved::default();
        self.acknowledged.optimize();
        self.encode(SNAPSHOT, &self.acknowledged, self.batches.iter().collect())
    }

    fn encode(&self, kind: u8, acknowledged: &PositionSet, batches: Vec<(&Position, &AckSet)>) -> Vec<u8> {
        let mut out = vec![FORMAT_VERSION, kind];
        self.floor.encode(&mut out);
        acknowledged.encode(&mut out);
        out.put_u32_le(batches.len() as u32);
        for (position, bits) in batches {
            position.encode(&mut out);
            out.put_u32_le(bits.words().len() as u32);
            bits.words().iter().for_each(|&word| out.put_u64_le(word));
        }
        out
    }

    /// Replays a snapshot or a delta, in the order taken. After an error the cursor is unchanged.
    pub fn apply(&mut self, mut record: &[u8]) -> Result<(), DecodeError> {
        let bytes = &mut record;
        let (version, kind) = (bytes.try_get_u8()?, bytes.try_get_u8()?);
        if version != FORMAT_VERSION || kind > DELTA {
            return Err(DecodeError);
        }
        let (floor, acknowledged) = (Position::decode(bytes)?, PositionSet::decode(bytes)?);
        let mut batches = Vec::new();
        for _ in 0..bytes.try_get_u32_le()? {
            let (position, count) = (Position::decode(bytes)?, bytes.try_get_u32_le()?);
            let words = (0..count).map(|_| bytes.try_get_u64_le()).collect::<Result<Vec<u64>, _>>()?;
            batches.push((position, AckSet::from_words(words, count.saturating_mul(64))));
        }
        if kind == SNAPSHOT {
            *self = Cursor::default();
        }
        self.acknowledged |= &acknowledged;
        self.drop_batches(&acknowledged);
        self.batches.extend(batches);
        self.raise_floor(floor);
        Ok(())
    }
}
