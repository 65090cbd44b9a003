//! Finding the node to send a shard's clients to.
//!
//! A node that has died keeps its shards until its lease ends. A client that is sent there meanwhile doubles its pause
//! with each attempt, and so comes back long after the takeover. So a lookup waits while the node does not answer.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

use super::asking::ask_node;
use super::metadata::Ping;
use super::router::MOVING_TIME;
use crate::cluster::Cluster;
use crate::cluster::records::Member;
use crate::model::ids::ShardId;
use crate::model::refusal::Result;

const PING_INTERVAL: Duration = Duration::from_millis(50);
const PING_TIME: Duration = Duration::from_secs(1);
/// A node that still has its lease after so long a silence is only cut off from this one.
const SILENCE_MAX: Duration = Duration::from_secs(6);

#[derive(Default)]
struct Contact {
    last_ping: Option<Instant>,
    silent_since: Option<Instant>,
}

#[derive(Default)]
pub struct Lookups {
    /// By the member's instance. Lookups that come together share one ping.
    contacts: Mutex<BTreeMap<u64, Arc<tokio::sync::Mutex<Contact>>>>,
}

impl Lookups {
    async fn may_be_dead(&self, cluster: &Cluster, member: &Member) -> bool {
        let contact = {
            let (mut contacts, roster) = (self.contacts.lock(), cluster.roster());
            contacts.retain(|&instance, _| roster.members.values().any(|member| member.instance == instance));
            contacts.entry(member.instance).or_default().clone()
        };
        let mut contact = contact.lock().await;
        if contact.last_ping.is_none_or(|time| time.elapsed() >= PING_INTERVAL) {
            let (asked, answer) = (Instant::now(), ask_node(cluster, member, &Ping {}, PING_TIME).await);
            contact.silent_since = answer.is_err().then(|| contact.silent_since.unwrap_or(asked));
            contact.last_ping = Some(Instant::now());
        }
        contact.silent_since.is_some_and(|time| time.elapsed() < SILENCE_MAX)
    }

    pub async fn node_of(&self, cluster: &Cluster, shard: ShardId) -> Result<Member> {
        let deadline = Instant::now() + MOVING_TIME;
        loop {
            let member = cluster.server_of(shard, deadline.saturating_duration_since(Instant::now())).await?;
            if cluster.ownership.is_surely_own(shard) || !self.may_be_dead(cluster, &member).await {
                return Ok(member);
            }
            sleep(PING_INTERVAL).await;
        }
    }
}
