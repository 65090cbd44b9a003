//! The nodes of a cluster and who owns what, as etcd had them at one instant.

use std::collections::BTreeMap;

use serde::de::DeserializeOwned;

use super::etcd::{Entry, Unchanged, Version};
use super::plan::plan;
use super::records::{Availability, CLUSTER, ClusterRecord, EDITORS, HEAD, Head, MEMBERS, Member, Owner, owner_key};
use crate::model::ids::ShardId;

pub type Entries = BTreeMap<String, Entry>;

#[derive(Default)]
pub struct Roster {
    pub version: Version,
    pub cluster: ClusterRecord,
    pub head: Head,
    pub members: BTreeMap<String, Member>,
    /// The nodes that want to change the metadata. It is the first one's turn.
    pub editors: Vec<String>,
    /// These two are by the shard's number.
    owners: Vec<Option<Owner>>,
    planned: Vec<Option<String>>,
    pub(super) entries: Entries,
}

pub(super) fn parse<T: DeserializeOwned>(entry: Option<&Entry>) -> Option<T> {
    serde_json::from_slice(entry?.value.as_ref()?).ok()
}

impl Roster {
    pub(super) fn new(version: Version, entries: Entries) -> Roster {
        let under = |prefix: &'static str| {
            entries.values().filter_map(move |entry| Some((entry.key.strip_prefix(prefix)?, entry)))
        };
        let cluster: ClusterRecord = parse(entries.get(CLUSTER)).unwrap_or_default();
        let members: BTreeMap<String, Member> =
            under(MEMBERS).filter_map(|(name, entry)| Some((name.into(), parse(Some(entry))?))).collect();
        let owners: Vec<Option<Owner>> =
            ShardId::all(cluster.shards).map(|shard| parse(entries.get(&owner_key(shard)))).collect();
        let mut editors: Vec<_> = under(EDITORS).collect();
        editors.sort_by_key(|(_, entry)| entry.version);

        let best = members.values().map(|member| member.availability).min().filter(|&it| it != Availability::Stopping);
        let nodes: Vec<&str> =
            members.values().filter(|member| Some(member.availability) == best).map(Member::name).collect();
        let now: Vec<_> = owners.iter().map(|owner| owner.as_ref().map(|owner| owner.node.as_str())).collect();
        Roster {
            head: parse(entries.get(HEAD)).unwrap_or_default(),
            editors: editors.into_iter().map(|(name, _)| name.into()).collect(),
            planned: plan(&nodes, &now).into_iter().map(|node| node.map(String::from)).collect(),
            version,
            cluster,
            members,
            owners,
            entries,
        }
    }

    pub fn shards(&self) -> impl Iterator<Item = ShardId> + Clone + use<> {
        ShardId::all(self.cluster.shards)
    }

    /// Who has claimed it last. That node may be gone.
    pub fn owner(&self, shard: ShardId) -> Option<&Owner> {
        self.owners.get(usize::from(shard.0))?.as_ref()
    }

    /// Its owner, if that is still a member.
    pub fn live_owner(&self, shard: ShardId) -> Option<&Member> {
        let owner = self.owner(shard)?;
        self.members.get(&owner.node).filter(|member| member.instance == owner.instance)
    }

    /// Its owner, if that takes its clients.
    pub fn server_of(&self, shard: ShardId) -> Option<&Member> {
        self.live_owner(shard).filter(|_| self.owner(shard).is_some_and(|owner| owner.is_open))
    }

    pub fn planned(&self, shard: ShardId) -> Option<&str> {
        self.planned.get(usize::from(shard.0))?.as_deref()
    }

    /// Whether the shard is open where it should be.
    pub fn is_settled(&self, shard: ShardId) -> bool {
        self.server_of(shard).map(Member::name) == self.planned(shard)
    }

    /// The condition that this key is still as it is here.
    pub fn unchanged(&self, key: impl Into<String>) -> Unchanged {
        let key = key.into();
        let version = self.entries.get(&key).map_or(0, |entry| entry.version);
        Unchanged(key, version)
    }
}
