//! Claiming shards in etcd, and giving them up, as the plan says.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::{sleep, timeout};

use super::etcd::{Etcd, Unchanged, Write};
use super::membership::Membership;
use super::mirror::Mirror;
use super::records::{Availability, Owner, member_key, owner_key};
use super::roster::Roster;
use crate::model::ids::ShardId;

/// How often the conditions are looked at that time alone changes.
const TICK: Duration = Duration::from_millis(250);
const WRITE_TIME: Duration = Duration::from_secs(1);

/// How a shard has come to this node.
#[derive(Clone, Copy, PartialEq)]
pub enum Claim {
    /// Its last owner gave it up, or it is new.
    Handover,
    Takeover,
}

pub struct Ownership {
    etcd: Arc<dyn Etcd>,
    mirror: Arc<Mirror>,
    membership: Arc<Membership>,
    name: String,
    instance: u64,
}

impl Ownership {
    pub fn new(etcd: Arc<dyn Etcd>, mirror: Arc<Mirror>, membership: Arc<Membership>) -> Ownership {
        let own = membership.own();
        Ownership { name: own.name().into(), instance: own.instance, etcd, mirror, membership }
    }

    pub fn is_own(&self, roster: &Roster, shard: ShardId) -> bool {
        roster.owner(shard).is_some_and(|owner| owner.instance == self.instance)
    }

    /// Whether no other node can have taken it.
    pub fn is_surely_own(&self, shard: ShardId) -> bool {
        self.membership.lease().is_some() && self.is_own(&self.mirror.roster(), shard)
    }

    /// A node that is no member is in no plan. It keeps what it has until another takes it.
    fn is_to_be_given_up(&self, roster: &Roster, shard: ShardId) -> bool {
        let is_anothers = roster.members.contains_key(&self.name) && roster.planned(shard) != Some(&self.name);
        is_anothers || self.membership.availability() == Availability::Stopping
    }

    async fn until_next_look(&self, seen: &Arc<Roster>) {
        _ = timeout(TICK, self.mirror.until(|roster| (!Arc::ptr_eq(roster, seen)).then_some(()))).await;
    }

    /// Returns whether it was written, and the roster has it.
    async fn write(&self, conditions: Vec<Unchanged>, write: Write) -> bool {
        let write = async {
            let version = self.etcd.write(conditions, vec![write]).await.ok()??;
            Some(self.mirror.until_version(version).await)
        };
        matches!(timeout(WRITE_TIME, write).await, Ok(Some(_)))
    }

    fn put(&self, shard: ShardId, is_open: bool) -> Write {
        Write::put(owner_key(shard), &Owner { node: self.name.clone(), instance: self.instance, is_open }, None)
    }

    /// For a shard that is not open here. Returns once it is this node's to open.
    pub async fn claim(&self, shard: ShardId) -> Claim {
        let mut claim = Claim::Handover;
        loop {
            let roster = self.mirror.roster();
            let (owner, mut conditions) = (roster.owner(shard), vec![roster.unchanged(owner_key(shard))]);
            let is_wanted = roster.planned(shard) == Some(&self.name) && !self.is_to_be_given_up(&roster, shard);
            let may_take = |owner: &Owner| {
                roster.live_owner(shard).is_none() && (owner.node == self.name || !self.membership.has_had_trouble())
            };
            if self.is_own(&roster, shard) {
                if self.is_to_be_given_up(&roster, shard) {
                    self.write(conditions, Write::delete(owner_key(shard))).await;
                } else if self.is_surely_own(shard) {
                    return claim;
                }
            } else if is_wanted && self.membership.lease().is_some() && owner.is_none_or(may_take) {
                claim = if owner.is_some() { Claim::Takeover } else { Claim::Handover };
                conditions.extend(owner.map(|owner| roster.unchanged(member_key(&owner.node))));
                self.write(conditions, self.put(shard, false)).await;
            }
            self.until_next_look(&roster).await;
        }
    }

    /// For a shard that is open here: has clients sent to it. Returns once it is another's, or should be.
    pub async fn announce(&self, shard: ShardId) {
        loop {
            let roster = self.mirror.roster();
            if !self.is_own(&roster, shard) || self.is_to_be_given_up(&roster, shard) {
                return;
            }
            if roster.owner(shard).is_some_and(|owner| !owner.is_open) {
                self.write(vec![roster.unchanged(owner_key(shard))], self.put(shard, true)).await;
            }
            self.until_next_look(&roster).await;
        }
    }

    /// Has lookups wait for the next owner, so that the clients which are about to be sent away do not come back.
    pub async fn withdraw(&self, shard: ShardId) {
        let roster = self.mirror.roster();
        if self.is_surely_own(shard) {
            self.write(vec![roster.unchanged(owner_key(shard))], self.put(shard, false)).await;
        }
    }

    /// Waits for `time`, or less if the shard should go to another node.
    pub async fn pause(&self, shard: ShardId, time: Duration) {
        tokio::select! {
            biased;
            () = sleep(time) => {}
            () = self.mirror.until(|roster| self.is_to_be_given_up(roster, shard).then_some(())) => {}
        }
    }
}
