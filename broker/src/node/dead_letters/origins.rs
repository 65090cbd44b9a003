//! Making a topic the holder of a subscription's dead letters.

use std::sync::Arc;

use crate::model::name::TopicName;
use crate::model::records::Origin;
use crate::model::refusal::Result;
use crate::node::directory::Directory;
use crate::node::letter_topics::{LetterTopics, is_exempt};
use crate::node::metadata::Metadata;
use crate::node::policies::PolicyLevels;
use crate::shard::TopicHandle;

pub struct Origins {
    pub(in crate::node) metadata: Arc<Metadata>,
    pub(in crate::node) directory: Arc<Directory>,
    pub(in crate::node) letter_topics: Arc<LetterTopics>,
    pub(in crate::node) policies: Arc<PolicyLevels>,
}

impl Origins {
    /// Notes that `holder` gets dead letters of `origin`, which changes what it inherits.
    pub async fn add(&self, holder: &Arc<TopicHandle>, origin: &Origin) -> Result<()> {
        if self.letter_topics.holders_of(origin).iter().any(|known| known.id == holder.id) {
            return Ok(());
        }
        let edit = self.metadata.edit().await?;
        // The exemption comes in the same turn, so that no letter can arrive under an inherited TTL.
        let is_exempt =
            self.letter_topics.is_exempt(&holder.name) || is_exempt(&holder.name, std::slice::from_ref(origin));
        let policy = self.policies.of_topic(&holder.name, is_exempt);
        holder.apply(|topic, cx| topic.add_origin(cx, origin).map(|()| topic.set_policy(cx, policy))).await?;
        self.letter_topics.add(holder, origin.clone());
        drop(edit);
        Ok(())
    }

    /// The existing subscription whose default dead-letter topic has this name, if there is one.
    pub async fn of_default_topic(&self, name: &TopicName) -> Option<Origin> {
        let parent = name.parent();
        let stem = parent.local.strip_suffix("-DLQ").filter(|_| name.persistent)?;
        for (at, _) in stem.match_indices('-') {
            let (name, subscription) = (TopicName { local: stem[..at].into(), ..parent.clone() }, &stem[at + 1..]);
            for topic in self.directory.topic_or_partitions(&name).unwrap_or_default() {
                if topic.inspect(|topic| topic.subscription_record(subscription).is_ok()).await {
                    return Some(Origin::new(&name, subscription));
                }
            }
        }
        None
    }
}
