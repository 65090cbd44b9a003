//! Copying the entries and the cursors of one plain topic or one partition, and comparing the result.

use anyhow::ensure;
use cursor::Position;
use indicatif::ProgressBar;

use super::reader::{Mode, Reader};
use super::source::{Source, Subscription, TopicState};
use super::target::Target;
use crate::admin::imports::{ENTRIES_MAX, put_entry};
use crate::model::name::TopicName;
use crate::shard::importing::ForeignCursor;
use crate::shard::storage::imports::ImportMark;
use crate::wire::message::checksum_of;

const REQUEST_BYTES: usize = 4 << 20;
/// Half-acknowledged batches are looked for until this many entries in a row show no acknowledgement.
const UNTOUCHED_ENTRIES_MAX: usize = 10_000;
const ANOTHER_TOPIC: &str = "Ebbline has entries of another topic under this name; delete it there to copy this one";
/// A copy only ever adds acknowledgements.
const CURSOR_IS_AHEAD: &str = "; if it was moved back in Pulsar, delete the topic in Ebbline to copy it anew";

pub struct TopicCopy<'a> {
    pub source: &'a Source,
    pub target: &'a Target,
    pub topic: &'a TopicName,
    pub progress: &'a ProgressBar,
}

impl TopicCopy<'_> {
    /// Copies what follows `mark` and lies before `end`, and moves the mark.
    fn entries_from(&self, mode: Mode, mark: &mut Option<ImportMark>, end: Position) -> anyhow::Result<u64> {
        // Compaction rewrites batches.
        let (has_original_bytes, resumed) = (matches!(mode, Mode::Log(_)), *mark);
        let mut reader = Reader::open(self.source, self.topic, mode)?;
        let (mut body, mut sent, mut copied) = (Vec::new(), mark.map(|mark| mark.source), 0);
        while let Some(entry) = reader.next()?.filter(|entry| entry.id < end) {
            let next = ImportMark { source: entry.id, checksum: checksum_of(&entry.bytes) };
            if let Some(resumed) = resumed.filter(|resumed| entry.id <= resumed.source) {
                ensure!(entry.id < resumed.source || next == resumed || !has_original_bytes, ANOTHER_TOPIC);
                continue;
            }
            put_entry(&mut body, entry.id, &entry.bytes);
            self.progress.inc(entry.bytes.len() as u64);
            (*mark, copied) = (Some(next), copied + 1);
            if body.len() >= REQUEST_BYTES || copied % ENTRIES_MAX == 0 {
                self.target.import(self.topic, sent.replace(entry.id), std::mem::take(&mut body))?;
            }
        }
        if !body.is_empty() {
            self.target.import(self.topic, sent, body)?;
        }
        Ok(copied as u64)
    }

    /// Returns how many were new.
    pub fn entries(&self, state: &TopicState) -> anyhow::Result<u64> {
        let (mut mark, mut copied) = (self.target.last_imported(self.topic)?, 0);
        let last = |mark: Option<ImportMark>| mark.map(|mark| mark.source);
        ensure!(last(mark) < Some(state.end) || state.entries == 0, ANOTHER_TOPIC);
        if state.is_compacted && mark.is_none() {
            self.target.compact(self.topic)?;
        }
        if state.is_compacted && last(mark) < Some(state.start) {
            copied += self.entries_from(Mode::Compacted, &mut mark, state.start)?;
        }
        if state.entries > 0 {
            copied += self.entries_from(Mode::Log(last(mark)), &mut mark, state.end)?;
        }
        Ok(copied)
    }

    fn half_acknowledged(&self, name: &str, subscription: &Subscription) -> anyhow::Result<Vec<(Position, Vec<u64>)>> {
        let mut reader = Reader::open(self.source, self.topic, Mode::Backlog(name))?;
        let last_hole = subscription.acknowledged.last().map(|ids| *ids.end());
        let (mut found, mut untouched) = (Vec::new(), 0);
        for _ in 0..subscription.backlog {
            let Some(entry) = reader.next()?.filter(|_| untouched < UNTOUCHED_ENTRIES_MAX) else { break };
            untouched = if entry.open.is_empty() && Some(entry.id) > last_hole { untouched + 1 } else { 0 };
            found.extend((!entry.open.is_empty()).then_some((entry.id, entry.open)));
        }
        Ok(found)
    }

    pub fn cursors(&self, state: &TopicState, with_batches: bool) -> anyhow::Result<()> {
        for (name, subscription) in &state.subscriptions {
            let mut cursor = ForeignCursor { acknowledged: subscription.acknowledged.clone(), batches: Vec::new() };
            if with_batches && subscription.backlog > 0 && !subscription.has_consumers {
                cursor.batches = self.half_acknowledged(name, subscription)?;
            }
            self.target.acknowledge(self.topic, name, &cursor)?;
        }
        Ok(())
    }

    /// The entries that a consumer of Pulsar would still get, counted by reading them.
    fn deliverable(&self, subscription: &Subscription) -> anyhow::Result<u64> {
        let floor = subscription.acknowledged.first().filter(|ids| *ids.start() == Position::MIN).map(|ids| *ids.end());
        let (mut reader, mut count) = (Reader::open(self.source, self.topic, Mode::Log(floor))?, 0);
        while let Some(entry) = reader.next()? {
            count += u64::from(!subscription.has_acknowledged(entry.id));
        }
        Ok(count)
    }

    /// Whether a new reader still finds an entry that was not copied. The one that copied may have ended on a stall.
    fn lacks_entries(&self, state: &TopicState) -> anyhow::Result<bool> {
        let last = self.target.last_imported(self.topic)?.map(|mark| mark.source);
        if state.entries == 0 || last.map(Position::next) == Some(state.end) {
            return Ok(false);
        }
        let mut reader = Reader::open(self.source, self.topic, Mode::Log(last))?;
        while let Some(entry) = reader.next()? {
            if Some(entry.id) > last {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// `copied` is what Pulsar had when the copy began.
    pub fn differences(&self, copied: &TopicState) -> anyhow::Result<Vec<String>> {
        let (theirs, ours, mut found) = (self.source.state(self.topic)?, self.target.stats(self.topic)?, Vec::new());
        if theirs.end != copied.end {
            found.push("messages are still being published to Pulsar".into());
        } else if self.lacks_entries(&theirs)? {
            found.push("Pulsar has messages that Ebbline lacks".into());
        }
        if theirs.open_transactions > 0 {
            found.push("an open transaction holds messages back in Pulsar".into());
        }
        for (name, subscription) in &theirs.subscriptions {
            match ours["subscriptions"][name]["backlogEntries"].as_u64() {
                None => found.push(format!("only Pulsar has the subscription {name:?}")),
                Some(own) if own == subscription.backlog => {}
                Some(own) => match self.deliverable(subscription)? {
                    backlog if backlog == own => {}
                    backlog => {
                        let remedy = if own < backlog { CURSOR_IS_AHEAD } else { "" };
                        found.push(format!(
                            "{name:?} has {backlog} entries left in Pulsar, and {own} in Ebbline{remedy}"
                        ))
                    }
                },
            }
        }
        Ok(found)
    }
}
