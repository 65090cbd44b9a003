//! Deleting topics together with what the metadata has under their names.
//!
//! The two are stored apart. So the intent is recorded with the change of the metadata, then each shard deletes its
//! topics as it follows that, and then the intent is cleared. A shard that is opened finishes any that it finds.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::asking::{ShardRequest, topic_of};
use super::directory::PlacedTopic;
use super::metadata::{DeletionRecord, Edit, PlacementRecord};
use super::router::Router;
use super::schema_record::SchemaRecord;
use super::scope::Scope;
use crate::cluster::peers::{Kind, Request};
use crate::model::ids::{ShardId, TopicId};
use crate::model::policy::Policies;
use crate::model::records::Grants;
use crate::model::refusal::{Refusal, Result, is_not_found};
use crate::shard::Shard;
use crate::shard::storage::records::{Changes, Records};

/// It is answered once the shard has deleted them, and that is in order before whatever clears the intent.
#[derive(Serialize, Deserialize)]
pub struct ConfirmDeletion {
    pub topics: Vec<TopicId>,
}

impl Request for ConfirmDeletion {
    const NAME: &str = "ConfirmDeletion";
    const KIND: Kind = Kind::Change;
    type Reply = ();
}

impl ShardRequest for ConfirmDeletion {
    async fn perform(&self, shard: Arc<Shard>) -> Result<Self::Reply> {
        let is_done = self.topics.iter().all(|&id| is_not_found(&topic_of(&shard, id)));
        if is_done {
            Ok(())
        } else {
            Err(Refusal::try_again("the deletion is recorded, and its shard has yet to carry it out"))
        }
    }
}

/// Adds the removal of the policies, schemas and grants on topics at `scope` and at every level below it.
pub fn without_attachments(records: &Records, changes: Changes, scope: &Scope) -> Changes {
    let changes = records.without_all::<Policies>(changes, scope);
    records.without_all::<Grants>(records.without_all::<SchemaRecord>(changes, scope), scope)
}

/// Deletes `topics` as one with `changes`.
pub async fn delete(
    router: &Router,
    edit: &mut Edit<'_>,
    topics: &[Arc<PlacedTopic>],
    mut changes: Changes,
) -> Result<()> {
    let mut by_shard = BTreeMap::<ShardId, Vec<TopicId>>::new();
    for topic in topics {
        changes = without_attachments(edit.records(), changes, &Scope::Topic(topic.name.clone()));
        changes = changes.remove::<PlacementRecord>(&topic.name);
        by_shard.entry(topic.address.shard).or_default().push(topic.address.id);
    }
    for (&shard, topics) in &by_shard {
        changes = changes.put(topics[0].0, &DeletionRecord { topics: topics.clone(), shard });
    }
    edit.commit(changes).await?;
    let mut cleared = Changes::default();
    for (shard, topics) in by_shard {
        cleared = cleared.remove::<DeletionRecord>(topics[0].0);
        router.ask_shard(shard, &ConfirmDeletion { topics }).await?;
    }
    edit.commit(cleared).await
}
