//! The catalogue: tenants, namespaces, topics, subscriptions, policies and schemas, as JSON by key.
//!
//! A change is visible at once and durable with its ticket. The log keeps one order, so whatever is
//! written because of a change is never durable without it. Since nothing can be opened without
//! the catalogue, it keeps a second copy of itself in a later segment.

use std::collections::BTreeMap;

use cursor::PositionSet;
use ledger::{Damage, Store, Tag, Tags, Ticket};
use parking_lot::Mutex;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;

use super::journal::Journal;
use super::writer::Writer;
use super::{Holds, Inventory};

/// Set on a snapshot that only repeats what the entries before it say.
const IS_COPY: Tag = Tag::new(1);

/// A kind of record. Its keys share a prefix.
pub trait Record: Serialize + DeserializeOwned {
    const PREFIX: &'static str;

    /// Says what is wrong with a stored record or with the rest of its key.
    fn check_stored(&self, _key: &str) -> Result<(), String> {
        Ok(())
    }
}

type Json = Box<RawValue>;

struct State {
    records: BTreeMap<String, Json>,
    journal: Journal,
    writer: Writer,
    /// What the journal held before its last snapshot: the first of the two copies.
    older_copy: PositionSet,
    /// The last change, until it has been copied.
    uncopied: Option<Ticket>,
    last_change: Ticket,
}

pub struct Catalogue {
    store: Store,
    state: Mutex<State>,
}

impl Catalogue {
    /// Also returns the damage, if the latest changes may have been lost to it.
    pub async fn load(store: &Store, inventory: &mut Inventory) -> Result<(Catalogue, Option<Damage>), ledger::Error> {
        let owner = Holds::Catalogue.owner(0, 0);
        let mut journal = Journal::new(store, owner);
        let recovered = journal.recover(store, inventory.claim(owner)).await?;
        let lost_only_a_copy = !recovered.records.is_empty() && recovered.lost.iter().all(|row| row.tags[IS_COPY] != 0);
        let mut damage = recovered.damage.filter(|_| !lost_only_a_copy);
        let mut records = BTreeMap::new();
        for record in &recovered.records {
            match serde_json::from_slice::<BTreeMap<String, Option<Json>>>(record) {
                Ok(changes) => apply(&mut records, changes),
                Err(error) => damage = Some(Damage::new("the catalogue", 0, error.to_string())),
            }
        }
        let state = State {
            records,
            journal,
            writer: Writer::new(store, None),
            older_copy: recovered.superseded,
            uncopied: None,
            last_change: Ticket::default(),
        };
        Ok((Catalogue { store: store.clone(), state: Mutex::new(state) }, damage))
    }

    pub fn is_empty(&self) -> bool {
        self.state.lock().records.is_empty()
    }

    pub fn get<R: Record>(&self, key: impl std::fmt::Display) -> Option<R> {
        serde_json::from_str(self.state.lock().records.get(&format!("{}{key}", R::PREFIX))?.get()).ok()
    }

    /// The records whose keys start with `prefix`, each with the rest of its key.
    pub fn list<R: Record>(&self, prefix: impl std::fmt::Display) -> Vec<(String, R)> {
        let (state, prefix) = (self.state.lock(), format!("{}{prefix}", R::PREFIX));
        let within =
            state.records.range(prefix.clone()..).map_while(|(key, json)| Some((key.strip_prefix(&prefix)?, json)));
        within.filter_map(|(rest, json)| Some((rest.to_owned(), serde_json::from_str(json.get()).ok()?))).collect()
    }

    /// Fails if a record of this kind cannot be read. Ignoring it could release what it protects.
    pub fn check<R: Record>(&self) -> Result<(), String> {
        let state = self.state.lock();
        let mut records = state.records.range(R::PREFIX.to_owned()..).take_while(|(key, _)| key.starts_with(R::PREFIX));
        records.try_for_each(|(key, json)| {
            let record = serde_json::from_str::<R>(json.get()).map_err(|error| error.to_string());
            record
                .and_then(|record| record.check_stored(&key[R::PREFIX.len()..]))
                .map_err(|why| format!("{key:?}: {why}"))
        })
    }

    pub fn put<R: Record>(&self, key: impl std::fmt::Display, record: &R) -> Ticket {
        self.commit(Changes::default().put(key, record))
    }

    pub fn remove<R: Record>(&self, key: impl std::fmt::Display) -> Ticket {
        self.commit(Changes::default().remove::<R>(key))
    }

    /// Applies the changes as one.
    pub fn commit(&self, changes: Changes) -> Ticket {
        let state = &mut *self.state.lock();
        let delta = serde_json::to_vec(&changes.0).expect("keys are strings");
        apply(&mut state.records, changes.0);
        if state.journal.wants_snapshot() {
            state.write_snapshot(Tags::default());
        } else {
            state.journal.append(&mut state.writer, &delta);
        }
        state.last_change = state.writer.submit();
        state.uncopied = Some(state.last_change);
        state.last_change
    }

    /// Everything that the catalogue says now is durable with this ticket.
    pub fn last_change(&self) -> Ticket {
        self.state.lock().last_change
    }

    /// Writes the second copy, if there is a change to copy and the log has left its segment.
    pub fn keep_second_copy(&self) {
        let state = &mut *self.state.lock();
        if state.uncopied.take_if(|change| self.store.has_left_segment_of(*change)).is_some() {
            state.write_copy();
        }
    }

    /// Writes a copy now. A start does, since it always begins a new segment.
    pub fn copy(&self) {
        self.state.lock().write_copy();
    }
}

impl State {
    fn write_copy(&mut self) {
        let mut tags = Tags::default();
        tags[IS_COPY] = 1;
        self.write_snapshot(tags);
        self.writer.submit();
    }

    fn write_snapshot(&mut self, tags: Tags) {
        let snapshot = serde_json::to_vec(&self.records).expect("keys are strings");
        let earlier = self.journal.add_snapshot(&mut self.writer, tags, &snapshot) - &self.older_copy;
        self.journal.release(&mut self.writer, &std::mem::replace(&mut self.older_copy, earlier));
        if tags[IS_COPY] == 0 {
            self.journal.release(&mut self.writer, &std::mem::take(&mut self.older_copy));
        }
    }
}

fn apply(records: &mut BTreeMap<String, Json>, changes: BTreeMap<String, Option<Json>>) {
    for (key, json) in changes {
        match json {
            Some(json) => records.insert(key, json),
            None => records.remove(&key),
        };
    }
}

#[derive(Default)]
pub struct Changes(BTreeMap<String, Option<Json>>);

impl Changes {
    pub fn put<R: Record>(mut self, key: impl std::fmt::Display, record: &R) -> Changes {
        let json = serde_json::value::to_raw_value(record).expect("records are plain data");
        self.0.insert(format!("{}{key}", R::PREFIX), Some(json));
        self
    }

    pub fn remove<R: Record>(mut self, key: impl std::fmt::Display) -> Changes {
        self.0.insert(format!("{}{key}", R::PREFIX), None);
        self
    }
}
