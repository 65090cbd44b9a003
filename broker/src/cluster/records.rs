//! What etcd keeps of a cluster, as JSON. The field names are the format.

use serde::{Deserialize, Serialize};

use crate::model::ids::{Revision, ShardId};
use crate::model::listener::Addresses;

/// Of all that is under the cluster's prefix.
pub const FORMAT: u32 = 1;

/// The metadata, under the keys that a single broker's catalogue has.
pub const RECORDS: &str = "records/";
/// Everything else, which is small.
pub const STATE: &str = "state/";
pub const CLUSTER: &str = "state/cluster";
pub const HEAD: &str = "state/head";
/// By the node's name. These end with its lease.
pub const MEMBERS: &str = "state/nodes/";
pub const EDITORS: &str = "state/editors/";
/// By the shard's number. These outlast leases, so that nothing moves when all leases end at once.
pub const OWNERS: &str = "state/owners/";

pub fn member_key(name: &str) -> String {
    format!("{MEMBERS}{name}")
}

pub fn owner_key(shard: ShardId) -> String {
    format!("{OWNERS}{shard}")
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ClusterRecord {
    pub format: u32,
    /// The bucket has the same.
    pub id: u64,
    pub name: String,
    pub shards: u16,
    /// Only for messages.
    pub bucket_url: String,
    /// The bucket is known to have its id.
    pub has_bucket: bool,
}

/// Every change of the metadata changes this too, and is made only if this is unchanged.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Head {
    pub revision: Revision,
    /// Lets the author of a change whose reply was lost recognise it.
    pub author: u64,
}

/// Shards go to the nodes of the first kind that there is.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Availability {
    #[default]
    Serving,
    Drained,
    WithoutBucket,
    /// It gets none.
    Stopping,
}

/// One run of a node.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Member {
    pub addresses: Addresses,
    /// Random, and new at each start.
    pub instance: u64,
    /// What it asks of other nodes. Only those who can read etcd know it.
    pub token: String,
    /// Its TLS certificate in Base64, by which other nodes know it.
    pub certificate: Option<String>,
    pub availability: Availability,
}

impl Member {
    pub fn name(&self) -> &str {
        &self.addresses.name
    }

    pub fn peer_url(&self) -> &str {
        let http = &self.addresses.http;
        http.tls_url.as_deref().or(http.url.as_deref()).unwrap_or_default()
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Owner {
    pub node: String,
    pub instance: u64,
    /// Clients may be sent to it.
    pub is_open: bool,
}
