//! Records as JSON by key: what the catalogue stores, and what a node caches of its metadata.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::ops::Bound::Excluded;

use parking_lot::RwLock;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use crate::model::ids::{Revision, TopicId};
use crate::model::name::TopicName;
use crate::model::records::{SubscriptionRecord, TopicRecord};
use crate::model::time::Wall;

/// A kind of record. Its keys share a prefix.
pub trait Record: Serialize + DeserializeOwned {
    const PREFIX: &'static str;

    /// Says what is wrong with a stored record or with the rest of its key.
    fn check_stored(&self, _key: &str) -> Result<(), String> {
        Ok(())
    }
}

impl Record for TopicRecord {
    const PREFIX: &'static str = "topic/";

    fn check_stored(&self, key: &str) -> Result<(), String> {
        TopicName::from_stored(key)?;
        if self.id == TopicId(0) { Err("it has no id".into()) } else { Ok(()) }
    }
}

pub fn subscription_key(topic: TopicId, name: &str) -> String {
    format!("{}/{name}", topic.0)
}

impl Record for SubscriptionRecord {
    const PREFIX: &'static str = "subscription/";

    fn check_stored(&self, key: &str) -> Result<(), String> {
        match key.split_once('/').and_then(|(topic, name)| Some((TopicId(topic.parse().ok()?), name))) {
            Some((topic, name)) if subscription_key(topic, name) == key => Ok(()),
            _ => Err("it is not a topic's id and a subscription's name".into()),
        }
    }
}

/// What a shard of a cluster keeps of itself.
#[derive(Default, Serialize, Deserialize)]
pub struct ShardRecord {
    /// The newest metadata that it has acted on.
    pub revision: Revision,
}

impl Record for ShardRecord {
    const PREFIX: &'static str = "shard/";
}

/// A single broker has this once it has sent a whole backup.
#[derive(Serialize, Deserialize)]
pub struct BackupRecord {
    /// When the latest one began, so that it holds all that was confirmed by then.
    pub began: Wall,
}

impl Record for BackupRecord {
    const PREFIX: &'static str = "backup/";
}

pub type Json = Box<RawValue>;

/// Changes that are made as one. `None` removes a record.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Changes(BTreeMap<String, Option<Json>>);

impl Changes {
    pub fn put<R: Record>(mut self, key: impl Display, record: &R) -> Changes {
        let json = serde_json::value::to_raw_value(record).expect("records are plain data");
        self.0.insert(format!("{}{key}", R::PREFIX), Some(json));
        self
    }

    pub fn remove<R: Record>(mut self, key: impl Display) -> Changes {
        self.0.insert(format!("{}{key}", R::PREFIX), None);
        self
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn insert(&mut self, whole_key: String, json: Option<Json>) {
        self.0.insert(whole_key, json);
    }

    /// In order of their whole keys.
    pub fn iter(&self) -> impl Iterator<Item = (&str, Option<&RawValue>)> {
        self.0.iter().map(|(key, json)| (key.as_str(), json.as_deref()))
    }

    /// Those of one kind of record, each with the rest of its key.
    pub fn of<R: Record>(&self) -> Vec<(String, Option<R>)> {
        let within =
            self.0.range(R::PREFIX.to_owned()..).map_while(|(key, json)| Some((key.strip_prefix(R::PREFIX)?, json)));
        let parse = |json: &Json| serde_json::from_str(json.get()).ok();
        within.map(|(rest, json)| (rest.to_owned(), json.as_ref().and_then(parse))).collect()
    }

    pub fn without<R: Record>(mut self) -> Changes {
        self.0.retain(|key, _| !key.starts_with(R::PREFIX));
        self
    }

    pub fn keys(&self) -> impl Iterator<Item = &String> {
        self.0.keys()
    }

    pub fn encode(&self) -> Vec<u8> {
        serde_json::to_vec(self).expect("keys are strings")
    }
}

#[derive(Default)]
pub struct Records(RwLock<BTreeMap<String, Json>>);

impl Records {
    pub fn is_empty(&self) -> bool {
        self.0.read().is_empty()
    }

    pub fn get<R: Record>(&self, key: impl Display) -> Option<R> {
        serde_json::from_str(self.0.read().get(&format!("{}{key}", R::PREFIX))?.get()).ok()
    }

    pub fn contains<R: Record>(&self, key: impl Display) -> bool {
        self.0.read().contains_key(&format!("{}{key}", R::PREFIX))
    }

    /// The records whose keys start with `prefix`, each with the rest of its key.
    pub fn list<R: Record>(&self, prefix: impl Display) -> Vec<(String, R)> {
        let (records, prefix) = (self.0.read(), format!("{}{prefix}", R::PREFIX));
        let within = records.range(prefix.clone()..).map_while(|(key, json)| Some((key.strip_prefix(&prefix)?, json)));
        within.filter_map(|(rest, json)| Some((rest.to_owned(), serde_json::from_str(json.get()).ok()?))).collect()
    }

    /// Adds the removal of every record whose key starts with `prefix`.
    pub fn without_all<R: Record>(&self, mut changes: Changes, prefix: impl Display) -> Changes {
        let (records, prefix) = (self.0.read(), format!("{}{prefix}", R::PREFIX));
        for (key, _) in records.range(prefix.clone()..).take_while(|(key, _)| key.starts_with(&prefix)) {
            changes.0.insert(key.clone(), None);
        }
        changes
    }

    /// Fails if a record of this kind cannot be read. Ignoring it could release what it protects.
    pub fn check<R: Record>(&self) -> Result<(), String> {
        let records = self.0.read();
        for (key, json) in records.range(R::PREFIX.to_owned()..) {
            let Some(rest) = key.strip_prefix(R::PREFIX) else { break };
            let record = serde_json::from_str::<R>(json.get()).map_err(|error| error.to_string());
            record.and_then(|record| record.check_stored(rest)).map_err(|why| format!("{key:?}: {why}"))?;
        }
        Ok(())
    }

    pub fn apply(&self, changes: Changes) {
        let mut records = self.0.write();
        for (key, json) in changes.0 {
            match json {
                Some(json) => records.insert(key, json),
                None => records.remove(&key),
            };
        }
    }

    /// The changes that leave it with exactly the records of `all`.
    pub fn changes_to(&self, mut all: Changes) -> Changes {
        for (key, json) in self.0.read().iter() {
            match all.0.get(key) {
                Some(Some(new)) if new.get() == json.get() => drop(all.0.remove(key)),
                Some(_) => {}
                None => all.insert(key.clone(), None),
            }
        }
        all
    }

    /// Whether no record lies between these two whole keys.
    pub fn are_neighbours(&self, first: &str, second: &str) -> bool {
        self.0.read().range::<str, _>((Excluded(first), Excluded(second))).next().is_none()
    }

    /// Every record of one kind, under its whole key.
    pub fn stored<R: Record>(&self) -> Vec<(String, Json)> {
        let records = self.0.read();
        let within = records.range(R::PREFIX.to_owned()..).take_while(|(key, _)| key.starts_with(R::PREFIX));
        within.map(|(key, json)| (key.clone(), json.clone())).collect()
    }

    /// The changes that give these keys the values that they have now.
    pub fn values_of(&self, keys: impl IntoIterator<Item = String>) -> Changes {
        let (records, mut changes) = (self.0.read(), Changes::default());
        for key in keys {
            let json = records.get(&key).cloned();
            changes.0.insert(key, json);
        }
        changes
    }

    /// Every record, in the form of [`Changes`].
    pub fn encode(&self) -> Vec<u8> {
        serde_json::to_vec(&*self.0.read()).expect("keys are strings")
    }
}
