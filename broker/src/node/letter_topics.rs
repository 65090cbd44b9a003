//! The topics that have received dead letters, and from whom.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::RwLock;

use crate::model::ids::TopicId;
use crate::model::name::TopicName;
use crate::model::records::Origin;
use crate::shard::TopicHandle;

/// Whether a topic inherits no TTL and no quota. Another tenant's letters cannot bring that about.
pub fn is_exempt(name: &TopicName, origins: &[Origin]) -> bool {
    origins.iter().any(|origin| origin.topic.namespace.tenant == name.namespace.tenant)
}

#[derive(Default)]
struct Lists {
    origins: BTreeMap<TopicName, Vec<Origin>>,
    holders: BTreeMap<Origin, BTreeMap<TopicId, Arc<TopicHandle>>>,
}

#[derive(Default)]
pub struct LetterTopics(RwLock<Lists>);

impl LetterTopics {
    pub fn add(&self, holder: &Arc<TopicHandle>, origin: Origin) {
        let lists = &mut *self.0.write();
        if lists.holders.entry(origin.clone()).or_default().insert(holder.id, holder.clone()).is_none() {
            lists.origins.entry(holder.name.clone()).or_default().push(origin);
        }
    }

    pub fn remove(&self, holder: &TopicHandle) {
        let lists = &mut *self.0.write();
        for origin in lists.origins.remove(&holder.name).unwrap_or_default() {
            let holders = lists.holders.get_mut(&origin).expect("the two lists agree");
            holders.remove(&holder.id);
            if holders.is_empty() {
                lists.holders.remove(&origin);
            }
        }
    }

    pub fn is_exempt(&self, name: &TopicName) -> bool {
        self.0.read().origins.get(name).is_some_and(|origins| is_exempt(name, origins))
    }

    /// By name, since letters carry only a hash, and someone else can choose a name with the same one.
    pub fn holders_of(&self, origin: &Origin) -> Vec<Arc<TopicHandle>> {
        self.0.read().holders.get(origin).map(|holders| holders.values().cloned().collect()).unwrap_or_default()
    }
}
