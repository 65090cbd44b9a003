//! Records as JSON by key: what the catalogue stores, and what a node caches of its metadata.

use std::collections::BTreeMap;
use std::fmt::Display;

use parking_lot::RwLock;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use crate::model::ids::TopicId;
use crate::model::name::TopicName;
use crate::model::records::{SubscriptionRecord, TopicRecord};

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

type Json = Box<RawValue>;

/// Changes that are made as one. `None` removes a record.
#[derive(Default, Serialize, Deserialize)]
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
