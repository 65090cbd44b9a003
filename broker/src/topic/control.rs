//! What operators do to a topic and its subscriptions.

use std::collections::BTreeMap;

use cursor::{AckSet, Position, PositionSet};
use ledger::Row;

use super::subscription::{Resume, Subscription, SubscriptionRecord};
use super::{Topic, TopicRecord, no_subscription};
use crate::clock::Deadline;
use crate::name::{check_properties, check_subscription};
use crate::policy::capped;
use crate::refusal::{Refusal, Result};
use crate::storage::catalogue::Changes;
use crate::storage::{Entries, Holds, RowExt, tags};
use crate::wire::SubscriptionType;

const SUBSCRIPTIONS_MAX: usize = 10_000;
/// The ledger in the id that clients call "latest".
const LATEST_LEDGER: u64 = i64::MAX as u64;

/// Where a subscription is to start.
#[derive(Clone, Copy, Debug)]
pub enum Start {
    /// At the first entry from this position on.
    At(Position),
    /// At the first entry whose producer published it at or after this time.
    PublishedAt(u64),
}

impl Topic {
    /// Never past the end: what is published next must not count as acknowledged.
    pub fn resolve(&self, start: Start) -> Position {
        let content = &self.content;
        let position = match start {
            Start::At(position) => Some(position),
            Start::PublishedAt(0) => Some(Position::MIN),
            Start::PublishedAt(time) => content.stored.ledgers().find_map(|(ledger, entries)| {
                Some(Position::new(
                    ledger,
                    content.store().select(ledger, entries, tags::PUBLISHED, time..=u64::MAX).min()?,
                ))
            }),
        };
        position.map_or(content.end, |position| position.min(content.end))
    }

    /// Refuses an id that no message of this topic can have had. Going there would skip messages in silence.
    fn check_id(&self, position: Position) -> Result<()> {
        self.check_id_was_given_out(position)?;
        let store = self.content.store();
        let is_anothers = || {
            let owner = store.ledger_owner(position.ledger);
            owner.is_some_and(|owner| owner != Holds::Messages.owner(self.record.id, 0))
        };
        // From before the first entry there is nothing to skip.
        if self.content.stored.first().is_some_and(|first| first < position) && is_anothers() {
            return Err(Refusal::precondition(format!("ledger {} does not belong to {}", position.ledger, self.name)));
        }
        Ok(())
    }

    fn check_id_was_given_out(&self, position: Position) -> Result<()> {
        if (self.content.store().next_ledger_id()..LATEST_LEDGER).contains(&position.ledger) {
            return Err(Refusal::precondition(format!("there has never been a ledger {}", position.ledger)));
        }
        Ok(())
    }

    pub fn subscription_names(&self) -> Vec<String> {
        self.subscriptions.keys().cloned().collect()
    }

    pub fn has_subscription(&self, name: &str) -> bool {
        self.subscriptions.contains_key(name)
    }

    pub fn subscription_record(&self, name: &str) -> Result<SubscriptionRecord> {
        let subscription = self.subscription(name).ok().filter(|subscription| subscription.is_durable());
        subscription.map(|subscription| subscription.record().clone()).ok_or_else(|| no_subscription(&self.name, name))
    }

    pub fn create_subscription(
        &mut self,
        name: &str,
        start: Start,
        properties: BTreeMap<String, String>,
        kind: Option<SubscriptionType>,
    ) -> Result<()> {
        self.check_exists()?;
        check_subscription(name).and(check_properties(&properties))?;
        if !self.name.persistent {
            return Err(Refusal::invalid(
                "a non-persistent topic has subscriptions only while consumers are connected",
            ));
        }
        if self.subscriptions.contains_key(name) {
            return Err(Refusal::conflict(format!("Subscription {name:?} already exists on {}", self.name)));
        }
        if let Start::At(position) = start {
            self.check_id_was_given_out(position)?;
        }
        self.add_subscription(name, start, true, properties, kind)
    }

    pub(super) fn add_subscription(
        &mut self,
        name: &str,
        start: Start,
        durable: bool,
        properties: BTreeMap<String, String>,
        kind: Option<SubscriptionType>,
    ) -> Result<()> {
        let restrictions = &self.content.services.settings.restrictions;
        restrictions.check_subscription_name(name)?;
        let most = capped(restrictions.subscriptions_per_topic, SUBSCRIPTIONS_MAX);
        if self.subscriptions.len() >= most {
            return Err(Refusal::precondition(format!("{} has reached the limit of {most} subscriptions", self.name)));
        }
        let start = self.resolve(start);
        let record = SubscriptionRecord {
            id: self.content.services.new_id(),
            start: (start.ledger, start.entry),
            kind,
            properties,
            ..SubscriptionRecord::default()
        };
        let mut subscription = Subscription::new(&self.content, name.into(), record, durable);
        subscription.save_record(&self.content, &mut self.pipeline.writer);
        subscription.recount(&self.content);
        self.subscriptions.insert(name.into(), Box::new(subscription));
        self.hold_backlog_of(name);
        Ok(())
    }

    fn hold_backlog_of(&mut self, name: &str) {
        if let Some(subscription) = self.subscriptions.get(name).filter(|subscription| subscription.is_durable()) {
            self.retention.take_back(&self.content, &subscription.unacknowledged(&self.content));
            // What has expired must go before a quota counts it.
            self.sweep_now();
        }
    }

    pub fn set_subscription_properties(&mut self, name: &str, properties: BTreeMap<String, String>) -> Result<()> {
        let subscription = self.subscriptions.get_mut(name).ok_or_else(|| no_subscription(&self.name, name))?;
        check_properties(&properties)?;
        subscription.set_properties(&self.content, properties, &mut self.pipeline.writer);
        Ok(())
    }

    pub fn delete_subscription(&mut self, name: &str, force: bool) -> Result<()> {
        if !self.subscription(name)?.consumers().is_empty() && !force {
            return Err(Refusal::in_use(format!("Subscription {name:?} has active connected consumers")));
        }
        self.remove_subscription(name);
        Ok(())
    }

    pub(super) fn remove_subscription(&mut self, name: &str) {
        let Some(mut subscription) = self.subscriptions.remove(name) else { return };
        subscription.close_consumers(&self.content, &mut self.pipeline, Resume::AtCursor);
        if subscription.is_durable() {
            self.retention.reconsider(&self.content.stored);
        }
        self.totals.absorb(&subscription);
        subscription.delete(&self.content, &mut self.pipeline.writer);
        self.sweep.wanted = true;
    }

    /// Deletes subscriptions that have been without a consumer for too long.
    pub(super) fn expire_subscriptions(&mut self, deadline: &mut Deadline) {
        let mut expired = Vec::new();
        for (name, subscription) in &mut self.subscriptions {
            if subscription.is_abandoned(&self.content) {
                expired.push(name.clone());
            } else {
                subscription.save_idle_time_if_due(&self.content, deadline);
                deadline.at_steady(self.content.now, subscription.end_of_life(&self.content));
            }
        }
        expired.iter().for_each(|name| self.remove_subscription(name));
    }

    /// Moves a subscription, and makes its consumers come back. `open` is the part of a batch at
    /// the new position that is to be delivered, or empty for all of it.
    pub fn reset_cursor(&mut self, name: &str, start: Start, open: &[u64]) -> Result<()> {
        if let (Start::At(position), true) = (start, self.subscription(name)?.is_durable()) {
            self.check_id(position)?;
        }
        let position = self.resolve(start);
        let subscription = self.subscriptions.get_mut(name).ok_or_else(|| no_subscription(&self.name, name))?;
        subscription.close_consumers(&self.content, &mut self.pipeline, Resume::AtCursor);
        subscription.move_to(&self.content, position);
        if let Some(row) = self.content.row_at(position).filter(|_| !open.is_empty()) {
            subscription.acknowledge_in_batch(
                &self.content,
                &row,
                &AckSet::from_words(open.iter().copied(), row.messages()),
            );
        }
        subscription.save(&mut self.pipeline.writer);
        self.retention.reconsider(&self.content.stored);
        self.hold_backlog_of(name);
        self.sweep.wanted = true;
        Ok(())
    }

    /// Acknowledges the part of a subscription's backlog that `choose` picks, durably.
    fn skip_chosen(
        &mut self,
        name: &str,
        choose: impl FnOnce(&super::Content, PositionSet) -> PositionSet,
    ) -> Result<u64> {
        let subscription = self.subscriptions.get_mut(name).ok_or_else(|| no_subscription(&self.name, name))?;
        let chosen = self.content.whole_messages(&choose(&self.content, subscription.unacknowledged(&self.content)));
        let skipped = subscription.acknowledge(&self.content, &chosen).weight;
        subscription.save(&mut self.pipeline.writer);
        if subscription.is_durable() {
            self.free_letters(&chosen);
        }
        Ok(skipped)
    }

    /// Skips the next `count` messages, also within a batch. Returns how many there were.
    pub fn skip(&mut self, name: &str, count: u64) -> Result<u64> {
        let (content, subscription) = (&self.content, self.subscription(name)?);
        let (mut whole, mut left, mut partial) = (PositionSet::default(), count, None);
        for row in content.scan(subscription.unacknowledged(content).iter()) {
            let position = row.at();
            let mut open =
                subscription.cursor().batches().get(&position).cloned().unwrap_or_else(|| AckSet::full(row.messages()));
            let messages = if tags::is_later_chunk(&row.tags) { 0 } else { open.remaining().into() };
            if left == 0 || messages > left {
                open.clone().indexes().take(left as usize).for_each(|index| open.remove(index));
                partial = Some((row, open));
                break;
            }
            whole.insert(position);
            left -= messages;
        }
        if let (Some((row, open)), Some(subscription)) = (&partial, self.subscriptions.get_mut(name)) {
            subscription.acknowledge_in_batch(&self.content, row, open);
        }
        Ok(self.skip_chosen(name, |_, _| whole)? + if partial.is_some() { left } else { 0 })
    }

    /// Acknowledges the whole backlog of one subscription, or of all and every held dead letter.
    /// Scheduled messages that no subscription waits for any more are cancelled.
    pub fn clear_backlog(&mut self, name: Option<&str>) -> Result<u64> {
        let names = name.map_or_else(
            || self.durable_subscriptions().map(|subscription| subscription.name().to_owned()).collect(),
            |name| vec![name.to_owned()],
        );
        let mut cleared = names.iter().map(|name| self.skip_chosen(name, |_, backlog| backlog)).sum::<Result<u64>>()?;
        if name.is_some_and(|name| self.subscription_record(name).is_err()) {
            return Ok(cleared);
        }
        let mut unwanted = self.content.schedule.waiting().clone();
        self.durable_subscriptions()
            .for_each(|subscription| unwanted -= &subscription.cursor().unacknowledged(&unwanted));
        if names.is_empty() {
            cleared += self.content.size_of(&unwanted).weight;
        }
        self.release(&unwanted);
        if name.is_none() {
            cleared += self.remove_whole_letters(&self.letters.held().clone());
        }
        Ok(cleared)
    }

    pub fn expire_older_than(&mut self, name: &str, ms: u64) -> Result<u64> {
        self.expire_chosen(name, |content, backlog| content.older_than(&backlog, ms).old)
    }

    pub fn expire_before(&mut self, name: &str, end: Position) -> Result<u64> {
        self.check_id(end)?;
        self.expire_chosen(name, |content, backlog| {
            backlog.clone() - &backlog.between(end, Position::MAX) - content.schedule.waiting()
        })
    }

    fn expire_chosen(
        &mut self,
        name: &str,
        choose: impl FnOnce(&super::Content, PositionSet) -> PositionSet,
    ) -> Result<u64> {
        let expired = self.skip_chosen(name, choose)?;
        self.subscriptions
            .get_mut(name)
            .into_iter()
            .for_each(|subscription| subscription.note_expired(&self.content, expired));
        Ok(expired)
    }

    /// The row of a subscription's `nth` unacknowledged entry, from 0, and what is open of a batch.
    pub fn peek(&mut self, name: &str, nth: u64) -> Result<(Option<Row>, Option<AckSet>)> {
        self.sweep_now();
        let subscription = self.subscription(name)?;
        let position = subscription.unacknowledged(&self.content).nth(nth);
        let open = position.and_then(|position| subscription.cursor().batches().get(&position).cloned());
        Ok((position.and_then(|position| self.content.row_at(position)), open))
    }

    /// The row of the `nth` entry from the start, or from the end.
    pub fn examine(&self, nth: u64, from_end: bool) -> Option<Row> {
        let stored = &self.content.stored;
        self.content.row_at(stored.nth(if from_end { stored.len().checked_sub(nth + 1)? } else { nth })?)
    }

    /// The row of the first entry from `position` on.
    pub fn row_from(&self, position: Position) -> Option<Row> {
        self.content.row_at(self.content.stored.iter_from(position).next()?)
    }

    /// Runs the policies now, and ends grace.
    pub fn trim(&mut self) {
        self.sweep_now();
        self.limit_grace(0);
    }

    /// Drops every message, whatever holds it.
    pub fn truncate(&mut self) {
        self.release(&self.content.stored.clone());
    }

    /// Closes the open ledger and makes every client connect again. Nothing is charged for it.
    pub fn unload(&mut self) {
        self.close_producers(&Refusal::try_again(format!("{} was unloaded", self.name)));
        for subscription in self.subscriptions.values_mut() {
            subscription.close_consumers(&self.content, &mut self.pipeline, Resume::WhereClientSays);
            subscription.save(&mut self.pipeline.writer);
        }
        self.log.roll();
        self.sweep.wanted = true;
    }

    /// Saves every cursor and lets go of every consumer, so that the broker can stop.
    pub fn stop(&mut self) {
        for subscription in self.subscriptions.values_mut() {
            subscription.save_idle_time(&self.content);
            subscription.detach_all(&self.content);
            subscription.save(&mut self.pipeline.writer);
        }
    }

    /// Takes no more messages, for good. Returns the position after the last.
    pub fn terminate(&mut self) -> Position {
        self.record.terminated = true;
        self.save_record();
        self.close_producers(&Refusal::terminated(format!("{} is terminated", self.name)));
        let next = self.log.next_position().map(|next| Position::new(next.ledger, next.entry));
        next.unwrap_or(self.content.end)
    }

    pub fn set_properties(&mut self, properties: BTreeMap<String, String>) {
        self.record.properties = properties;
        self.save_record();
    }

    pub fn check_unused(&self) -> Result<()> {
        let clients = self.producers.len()
            + self.subscriptions.values().map(|subscription| subscription.consumers().len()).sum::<usize>();
        if clients == 0 {
            Ok(())
        } else {
            Err(Refusal::in_use(format!("{} has {clients} connected producers or consumers", self.name)))
        }
    }

    /// Takes the topic out of the catalogue together with `changes`, then releases its entries.
    /// After a crash in between, the next start finds entries of no topic and releases them.
    pub fn delete(&mut self, changes: Changes) {
        let (services, id) = (self.content.services.clone(), self.record.id);
        self.unload();
        let keys = self.subscriptions.keys().map(|name| SubscriptionRecord::key(id, name));
        let changes = keys.fold(changes, Changes::remove::<SubscriptionRecord>).remove::<TopicRecord>(&self.name);
        self.pipeline.writer.depend_on(services.catalogue.commit(changes));
        self.subscriptions.values_mut().for_each(|subscription| subscription.delete_journal(&mut self.pipeline.writer));
        self.subscriptions.clear();
        self.truncate();
        self.content.schedule.tidy(&mut self.pipeline.writer);
        self.letters.delete(&mut self.pipeline.writer);
        self.dedup.delete(&mut self.pipeline.writer);
        self.content.compaction.delete(&mut self.pipeline.writer);
        self.deleted = true;
    }
}
