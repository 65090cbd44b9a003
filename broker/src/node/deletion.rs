//! Deleting topics together with what the metadata has under their names.
//!
//! The two are stored apart. So the intent is recorded with the change of the metadata, then the topics
//! are deleted, and then the intent is cleared. A start finishes any that it finds.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::directory::Directory;
use super::letter_topics::LetterTopics;
use super::metadata::{Edit, Metadata};
use super::schema_record::SchemaRecord;
use super::scope::Scope;
use crate::model::ids::TopicId;

use crate::model::policy::Policies;
use crate::model::refusal::Result;
use crate::shard::storage::records::{Changes, Record, Records};
use crate::shard::{Shard, TopicHandle};

/// By id, so that it cannot hit a later topic of the same name.
#[derive(Serialize, Deserialize)]
pub struct DeletionRecord {
    pub topics: Vec<TopicId>,
}

impl Record for DeletionRecord {
    const PREFIX: &'static str = "deletion/";
}

/// Adds the removal of the policies and schemas at `scope` and at every level below it.
pub fn without_attachments(records: &Records, changes: Changes, scope: &Scope) -> Changes {
    records.without_all::<SchemaRecord>(records.without_all::<Policies>(changes, scope), scope)
}

pub struct Deletions {
    pub(super) shard: Arc<Shard>,
    pub(super) directory: Arc<Directory>,
    pub(super) letter_topics: Arc<LetterTopics>,
}

impl Deletions {
    /// Deletes `topics` as one with `changes`.
    pub async fn delete(&self, edit: &mut Edit<'_>, topics: &[Arc<TopicHandle>], mut changes: Changes) -> Result<()> {
        for topic in topics {
            changes = without_attachments(edit.records(), changes, &Scope::Topic(topic.name.clone()));
        }
        let key = self.shard.services().new_id().to_string();
        let intent = DeletionRecord { topics: topics.iter().map(|topic| topic.id).collect() };
        edit.commit(changes.put(&key, &intent)).await?;
        self.carry_out(edit, &key, intent).await
    }

    pub async fn finish_interrupted(&self, metadata: &Metadata) -> Result<()> {
        for (key, intent) in metadata.records().list::<DeletionRecord>("") {
            self.carry_out(&mut metadata.edit().await?, &key, intent).await?;
        }
        Ok(())
    }

    async fn carry_out(&self, edit: &mut Edit<'_>, key: &str, intent: DeletionRecord) -> Result<()> {
        for id in intent.topics {
            if let Some(topic) = self.shard.topic(id) {
                self.directory.remove(&topic.name);
                self.letter_topics.remove(&topic);
                self.shard.delete_topic(&topic).await;
            }
        }
        edit.commit(Changes::default().remove::<DeletionRecord>(key)).await
    }
}
