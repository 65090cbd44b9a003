//! A prefix that keeps the shards of one cluster, each a store of its own.

use std::sync::Arc;

use super::bucket::Bucket;
use super::client::Client;
use super::folder::Folder;
use super::history::History;
use crate::Error;
use crate::format::bucket::{Membership, ObjectName};

/// The bucket of a cluster. Shard 0 lies at the prefix itself, and shard N under `shards/N`.
///
/// No two shards give out the same ledger id or epoch, and none opens as a store on its own.
#[derive(Clone, Debug)]
pub struct ClusterBucket {
    root: Bucket,
    membership: Membership,
}

pub(crate) async fn read_membership(client: &Client) -> Result<Option<Membership>, Error> {
    client.get(ObjectName::Membership, None).await?.map(|bytes| Membership::decode(&bytes)).transpose()
}

impl ClusterBucket {
    /// `None` if the prefix belongs to no cluster. It changes nothing.
    pub async fn find(bucket: &Bucket) -> Result<Option<ClusterBucket>, Error> {
        let found = read_membership(&Client::new(bucket)).await?;
        Ok(found.map(|membership| ClusterBucket { root: bucket.clone(), membership }))
    }

    /// Gives the prefix to the cluster `id` for good, unless it belongs to one already. A store that is there
    /// becomes shard 0.
    pub async fn create(bucket: &Bucket, id: u64) -> Result<ClusterBucket, Error> {
        let client = Client::new(bucket);
        let mut history = History::new(client.clone());
        history.look().await?.check_nothing_is_lacking(bucket)?;
        let last_epoch = history.epochs().await?.last().copied().unwrap_or(0);
        let first_epoch = (last_epoch + 1).next_multiple_of(Membership::EPOCH_STEP);
        client.create(ObjectName::Membership, vec![Membership { cluster: id, first_epoch }.encode().into()]).await?;
        ClusterBucket::find(bucket).await?.ok_or_else(|| Error::Bucket("it has lost a new object".into()))
    }

    /// Tells it from every other cluster.
    pub fn id(&self) -> u64 {
        self.membership.cluster
    }

    /// Whether the prefix is the cluster's, and not that of one of its later shards.
    pub fn is_root(&self) -> bool {
        self.membership.shard() == 0
    }

    /// What opens one shard's store, with the settings of the bucket that this was found with.
    pub fn shard(&self, number: u8) -> Bucket {
        let mut bucket = self.root.clone();
        let first_epoch = self.membership.first_epoch + u64::from(number);
        bucket.membership = Some(Membership { first_epoch, ..self.membership });
        if number > 0 {
            let folder = format!("shards/{number}/");
            bucket.url = format!("{}/{}", bucket.url, folder.trim_end_matches('/'));
            bucket.objects = Arc::new(Folder { outer: bucket.objects, folder });
        }
        bucket
    }
}
