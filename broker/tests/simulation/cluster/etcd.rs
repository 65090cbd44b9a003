//! An etcd in memory, which never fails by itself.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use ebbline::cluster::etcd::{Entry, Lease, Listing, Unchanged, Version, Write};
use ebbline::shard::Watched;
use parking_lot::Mutex;
use tokio::time::Instant;

use crate::world::rest;

#[derive(Default)]
struct Keys {
    now: BTreeMap<String, (Entry, Option<Lease>)>,
    /// How long each lasts, and when it ends.
    leases: BTreeMap<Lease, (Duration, Instant)>,
    last_lease: Lease,
}

#[derive(Default)]
pub struct FakeEtcd {
    keys: Mutex<Keys>,
    /// The changes of each version, from 1 on.
    history: Watched<Vec<Vec<Entry>>>,
}

impl FakeEtcd {
    pub fn start() -> Arc<FakeEtcd> {
        let etcd = Arc::<FakeEtcd>::default();
        let expiring = etcd.clone();
        tokio::spawn(async move {
            loop {
                rest(500).await;
                let leases = expiring.keys.lock().leases.clone();
                for (lease, _) in leases.into_iter().filter(|(_, (_, end))| *end <= Instant::now()) {
                    expiring.revoke(lease);
                }
            }
        });
        etcd
    }

    pub fn list(&self, prefix: &str, at: Option<Version>) -> Listing {
        let history = self.history.read();
        let version = at.unwrap_or(history.len() as Version);
        let changes = history[..version as usize].iter().flatten().filter(|entry| entry.key.starts_with(prefix));
        let latest: BTreeMap<_, _> = changes.map(|entry| (&entry.key, entry)).collect();
        Listing { version, entries: latest.into_values().filter(|entry| entry.value.is_some()).cloned().collect() }
    }

    /// The error is for a lease that has ended.
    pub fn write(&self, conditions: Vec<Unchanged>, writes: Vec<Write>) -> Result<Option<Version>, Lease> {
        let keys = &mut *self.keys.lock();
        let version_of = |key| keys.now.get(key).map_or(0, |(entry, _)| entry.version);
        if conditions.iter().any(|Unchanged(key, version)| version_of(key) != *version) {
            return Ok(None);
        }
        for write in &writes {
            if let Write::Put { lease: Some(lease), .. } = write
                && !keys.leases.contains_key(lease)
            {
                return Err(*lease);
            }
        }
        let (version, mut changes) = (self.history.read().len() as Version + 1, Vec::new());
        for write in writes {
            match write {
                Write::Put { key, value, lease } => {
                    let entry = Entry { key: key.clone(), value: Some(value), version };
                    keys.now.insert(key, (entry.clone(), lease));
                    changes.push(entry);
                }
                Write::Delete { first, last } => {
                    let deleted = keys.now.extract_if(first..=last, |_, _| true);
                    changes.extend(deleted.map(|(key, _)| Entry { key, value: None, version }));
                }
            }
        }
        if !changes.is_empty() {
            self.history.change(|history| history.push(changes));
        }
        Ok(Some(self.history.read().len() as Version))
    }

    pub async fn changes_after(&self, version: Version) -> Vec<Entry> {
        self.history.until(|history| history.get(version as usize).cloned()).await
    }

    pub fn grant(&self, time: Duration) -> Lease {
        let keys = &mut *self.keys.lock();
        keys.last_lease += 1;
        keys.leases.insert(keys.last_lease, (time, Instant::now() + time));
        keys.last_lease
    }

    pub fn renew(&self, lease: Lease) -> bool {
        self.keys.lock().leases.get_mut(&lease).map(|(time, end)| *end = Instant::now() + *time).is_some()
    }

    pub fn revoke(&self, lease: Lease) {
        let mut keys = self.keys.lock();
        keys.leases.remove(&lease);
        let held = keys.now.iter().filter(|(_, (_, held_by))| *held_by == Some(lease));
        let deletions = held.map(|(key, _)| Write::delete(key.clone())).collect();
        drop(keys);
        self.write(Vec::new(), deletions).unwrap();
    }
}
