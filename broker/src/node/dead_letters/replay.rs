//! Putting a subscription's dead letters back on their topic.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tokio::time::{Instant, sleep_until, timeout};

use super::carrier::SchemaCarrier;
use super::format::{self, ENTRIES_PER_COMMIT, REAL_TOPIC};
use super::held::{Letter, LetterFilter, Pass};
use super::reader::LetterReader;
use super::transfers::Transfers;
use crate::cluster::peers::{Kind, Request};
use crate::model::ids::{MessageRef, TopicId};
use crate::model::message::NewEntry;
use crate::model::name::TopicName;
use crate::model::records::Origin;
use crate::model::refusal::{Refusal, Result, is_not_found};
use crate::model::time::Wall;
use crate::node::asking::topic_of;
use crate::node::directory::{Directory, PlacedTopic};
use crate::node::requests::SubscriptionProperties;
use crate::node::router::{MOVING_TIME, Router};
use crate::node::schemas::Schemas;
use crate::shard::transfer::{Replayed, replay_letters};
use crate::shard::{Shard, TopicHandle, describe};

/// Automatic replays of one subscription are at least this far apart.
const REPLAY_INTERVAL_MS: u64 = 100;
/// A replay at a set rate sends this many groups a second.
const GROUPS_PER_SECOND: f64 = 20.0;

/// The letters that one topic holds. It stops when whoever has asked hangs up.
#[derive(Serialize, Deserialize)]
pub struct ReplayLetters {
    pub holder: TopicId,
    pub origin: Origin,
    pub filter: LetterFilter,
    pub per_second: Option<f64>,
    pub to_all: bool,
}

impl Request for ReplayLetters {
    const NAME: &str = "ReplayLetters";
    const KIND: Kind = Kind::Change;
    type Reply = Replayed;
}

pub struct Replayer {
    pub(in crate::node) router: Arc<Router>,
    pub(in crate::node) transfers: Arc<Transfers>,
    pub(in crate::node) directory: Arc<Directory>,
    pub(in crate::node) schemas: Arc<Schemas>,
    pub(in crate::node) letters: Arc<LetterReader>,
}

/// One replay under way.
struct Replay<'a> {
    origin: &'a Origin,
    /// The origin's topic, or its partitions.
    targets: Vec<Arc<PlacedTopic>>,
    to_all: bool,
    replayed: u64,
}

impl Replay<'_> {
    /// The letter's property only chooses among the origin's own partitions, whoever wrote it.
    fn target_of(&self, letter: &Letter) -> usize {
        let topic = letter.message.metadata.property(REAL_TOPIC).and_then(|name| name.parse::<TopicName>().ok());
        let index = topic.and_then(|topic| topic.partition_index());
        self.targets.binary_search_by_key(&index, |target| target.name.partition_index()).unwrap_or(0)
    }
}

impl Replayer {
    fn targets(&self, name: &TopicName) -> Result<Vec<Arc<PlacedTopic>>> {
        let targets = self.directory.topic_or_partitions(name)?;
        if targets.is_empty() {
            return Err(Refusal::not_found(format!("every partition of {name} was deleted")));
        }
        Ok(targets)
    }

    /// Puts letters back on their topic, at most `per_second`, and returns how many.
    pub async fn replay(
        &self,
        origin: &Origin,
        filter: &LetterFilter,
        per_second: Option<f64>,
        to_all: bool,
    ) -> Result<u64> {
        let Origin { topic: name, subscription } = origin;
        let (targets, mut replayed) = (self.targets(name)?, 0);
        if !to_all
            && self.router.gather(&targets, SubscriptionProperties { name: subscription.clone() }).await?.is_empty()
        {
            return Err(Refusal::no_subscription(format!(
                "{name} has no subscription {subscription:?} to replay to; toAll replays to the others"
            )));
        }
        for holder in self.directory.holders_of(origin) {
            let request = ReplayLetters {
                holder: holder.address.id,
                origin: origin.clone(),
                filter: filter.clone(),
                per_second,
                to_all,
            };
            let done =
                self.router.ask_with(holder.address.shard, &request, |shard| self.replay_here(shard, &request)).await;
            if is_not_found(&done) {
                continue;
            }
            let Replayed { messages, outcome } = done?;
            replayed += messages;
            outcome.map_err(|refusal| Refusal {
                reason: format!("stopped after {replayed} were replayed: {refusal}"),
                ..refusal
            })?;
        }
        Ok(replayed)
    }

    pub(in crate::node) async fn replay_here(&self, shard: Arc<Shard>, request: &ReplayLetters) -> Result<Replayed> {
        let ReplayLetters { holder, ref origin, ref filter, per_second, to_all } = *request;
        let holder = topic_of(&shard, holder)?;
        let mut replay = Replay { origin, targets: Vec::new(), to_all, replayed: 0 };
        let outcome = self.replay_all(&mut replay, &holder, filter, per_second).await;
        Ok(Replayed { messages: replay.replayed, outcome })
    }

    async fn replay_all(
        &self,
        replay: &mut Replay<'_>,
        holder: &TopicHandle,
        filter: &LetterFilter,
        per_second: Option<f64>,
    ) -> Result<()> {
        replay.targets = self.targets(&replay.origin.topic)?;
        let (start, group) =
            (Instant::now(), per_second.map_or(usize::MAX, |rate| ((rate / GROUPS_PER_SECOND) as usize).max(1)));
        let mut pass = Pass::begin(holder, replay.origin, filter).await;
        while let Some(letters) = pass.next(ENTRIES_PER_COMMIT).await? {
            let mut letters = letters.into_iter();
            while letters.len() > 0 {
                if let Some(rate) = per_second {
                    sleep_until(start + Duration::from_secs_f64(replay.replayed as f64 / rate)).await;
                }
                self.replay_some(replay, holder, letters.by_ref().take(group).collect()).await?;
                holder.services.store.room().await?;
            }
        }
        Ok(())
    }

    async fn replay_some(&self, replay: &mut Replay<'_>, holder: &TopicHandle, letters: Vec<Letter>) -> Result<()> {
        let (origin, wall) = (replay.origin, holder.services.clock.now().wall);
        let mut schemas = SchemaCarrier::new(&self.schemas, &holder.name, &origin.topic, true);
        let mut by_target: BTreeMap<usize, Vec<(MessageRef, NewEntry)>> = BTreeMap::new();
        for mut letter in letters {
            let target = replay.target_of(&letter);
            format::unmake_letter(&mut letter.message.metadata, wall);
            schemas.carry(&mut letter.message.metadata).await?;
            by_target.entry(target).or_default().push((letter.id, describe::own_entry(&letter.message)));
        }
        for (target, letters) in by_target {
            let target = &replay.targets[target];
            if target.address.id == holder.id {
                return Err(Refusal::conflict("these dead letters are on their own topic already"));
            }
            let needed_subscription = Some(origin.subscription.as_str()).filter(|_| !replay.to_all);
            let destination = self.transfers.destination(holder, target, needed_subscription).await?;
            let done = replay_letters(holder, destination, &origin.subscription, replay.to_all, letters).await;
            replay.replayed += done.messages;
            let late = |_| Refusal::try_again(format!("the last of them are still on their way to {}", target.name));
            timeout(2 * MOVING_TIME, holder.services.outboxes.until_delivered(target.address))
                .await
                .map_err(late)??;
            done.outcome?;
        }
        Ok(())
    }

    /// Replays what a subscription's policy asks for. Returns up to when, and when to look again.
    pub(in crate::node) async fn replay_by_policy(
        &self,
        topic: &TopicHandle,
        subscription: &str,
    ) -> Option<(Wall, Wall)> {
        let order = topic.inspect(|topic| topic.replay_order(subscription)).await?;
        let origin = Origin::new(&topic.name, subscription);
        let at_any_time = LetterFilter { replays_below: Some(order.replays_below), ..LetterFilter::default() };
        self.replay(&origin, &LetterFilter { before: Some(order.before), ..at_any_time.clone() }, None, false)
            .await
            .ok()?;

        let oldest = self.letters.oldest(&origin, at_any_time).await.ok()?;
        let wall = topic.services.clock.now().wall;
        let oldest = oldest.map_or(wall, |born| born.min(wall));
        Some((order.before, (oldest + order.after_ms.unwrap_or(0)).max(wall + REPLAY_INTERVAL_MS)))
    }
}
