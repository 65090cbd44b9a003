//! Putting a subscription's dead letters back on their topic.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep_until};

use super::carrier::SchemaCarrier;
use super::format::{self, ENTRIES_PER_COMMIT, REAL_TOPIC};
use super::reader::{Letter, LetterFilter, LetterReader};
use crate::model::ids::MessageRef;
use crate::model::message::NewEntry;
use crate::model::name::TopicName;
use crate::model::records::Origin;
use crate::model::refusal::{Refusal, Result};
use crate::model::time::Wall;
use crate::node::directory::Directory;
use crate::node::schemas::Schemas;
use crate::shard::{Services, TopicHandle, Transfers, describe};

/// Automatic replays of one subscription are at least this far apart.
const REPLAY_INTERVAL_MS: u64 = 100;
/// A replay at a set rate sends this many groups a second.
const GROUPS_PER_SECOND: f64 = 20.0;

pub struct Replayer {
    pub(in crate::node) services: Arc<Services>,
    pub(in crate::node) transfers: Arc<dyn Transfers>,
    pub(in crate::node) directory: Arc<Directory>,
    pub(in crate::node) schemas: Arc<Schemas>,
    pub(in crate::node) letters: Arc<LetterReader>,
}

/// One replay under way.
struct Replay<'a> {
    origin: &'a Origin,
    /// The origin's topic, or its partitions.
    targets: Vec<Arc<TopicHandle>>,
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
    async fn targets(&self, origin: &Origin, to_all: bool) -> Result<Vec<Arc<TopicHandle>>> {
        let Origin { topic: name, subscription } = origin;
        let targets = self.directory.topic_or_partitions(name)?;
        if targets.is_empty() {
            return Err(Refusal::not_found(format!("every partition of {name} was deleted")));
        }
        for target in &targets {
            if to_all || target.inspect(|topic| topic.subscription_record(subscription).is_ok()).await {
                return Ok(targets);
            }
        }
        Err(Refusal::no_subscription(format!(
            "{name} has no subscription {subscription:?} to replay to; toAll replays to the others"
        )))
    }

    /// Puts letters back on their topic, at most `per_second`, and returns how many.
    pub async fn replay(
        &self,
        origin: &Origin,
        filter: &LetterFilter,
        per_second: Option<f64>,
        to_all: bool,
    ) -> Result<u64> {
        let mut replay = Replay { origin, targets: self.targets(origin, to_all).await?, to_all, replayed: 0 };
        let (start, group) =
            (Instant::now(), per_second.map_or(usize::MAX, |rate| ((rate / GROUPS_PER_SECOND) as usize).max(1)));
        for mut pass in self.letters.passes(origin, &filter.query(origin)).await {
            while let Some(letters) = self.letters.next(&mut pass, filter, ENTRIES_PER_COMMIT).await? {
                let mut letters = letters.into_iter();
                while letters.len() > 0 {
                    if let Some(rate) = per_second {
                        sleep_until(start + Duration::from_secs_f64(replay.replayed as f64 / rate)).await;
                    }
                    let outcome =
                        self.replay_some(&mut replay, &pass.holder, letters.by_ref().take(group).collect()).await;
                    self.services.store.room().await?;
                    if let Err(refusal) = outcome {
                        let reason = format!("stopped after {} were replayed: {refusal}", replay.replayed);
                        return Err(Refusal { reason, ..refusal });
                    }
                }
            }
        }
        Ok(replay.replayed)
    }

    async fn replay_some(&self, replay: &mut Replay<'_>, holder: &TopicHandle, letters: Vec<Letter>) -> Result<()> {
        let (origin, wall) = (replay.origin, self.services.clock.now().wall);
        let mut schemas = SchemaCarrier::new(&self.schemas, &holder.name, &origin.topic, true);
        let mut by_target: BTreeMap<usize, Vec<(MessageRef, NewEntry)>> = BTreeMap::new();
        for mut letter in letters {
            let target = replay.target_of(&letter);
            format::unmake_letter(&mut letter.message.metadata, wall);
            schemas.carry(&mut letter.message.metadata).await?;
            by_target.entry(target).or_default().push((letter.id, describe::own_entry(&letter.message)));
        }
        for (target, letters) in by_target {
            let target = replay.targets[target].id;
            if target == holder.id {
                return Err(Refusal::conflict("these dead letters are on their own topic already"));
            }
            let done =
                self.transfers.replay_letters(holder, target, &origin.subscription, replay.to_all, letters).await;
            replay.replayed += done.messages;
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

        let wall = self.services.clock.now().wall;
        let mut oldest = wall;
        for pass in self.letters.passes(&origin, &at_any_time.query(&origin)).await {
            oldest = oldest.min(pass.holder.inspect(|topic| topic.first_birth(&pass.left)).await.unwrap_or(wall));
        }
        Some((order.before, (oldest + order.after_ms.unwrap_or(0)).max(wall + REPLAY_INTERVAL_MS)))
    }
}
