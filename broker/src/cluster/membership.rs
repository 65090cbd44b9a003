//! This node's lease, and its record among the members.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::{Instant, sleep_until, timeout};

use super::etcd::{Etcd, Lease, Write};
use super::mirror::Mirror;
use super::records::{Availability, CLUSTER, Member, member_key};
use crate::model::refusal::{Refusal, Result};

/// How long the others wait for a node that has gone silent.
const LEASE_TIME: Duration = Duration::from_secs(4);
const RENEWAL_INTERVAL: Duration = Duration::from_secs(1);
const RETRY_PAUSE: Duration = Duration::from_millis(200);

#[derive(Default)]
struct Standing {
    /// With the time before which it cannot have run out.
    lease: Option<(Lease, Instant)>,
    last_trouble: Option<Instant>,
    has_joined: bool,
}

pub struct Membership {
    etcd: Arc<dyn Etcd>,
    mirror: Arc<Mirror>,
    own: watch::Sender<Member>,
    standing: Mutex<Standing>,
}

pub fn no_lease() -> Refusal {
    Refusal::try_again("etcd does not answer, and changes of the metadata wait for it")
}

impl Membership {
    pub fn new(etcd: Arc<dyn Etcd>, mirror: Arc<Mirror>, own: Member) -> Membership {
        Membership { etcd, mirror, own: watch::Sender::new(own), standing: Mutex::default() }
    }

    pub fn own(&self) -> Member {
        self.own.borrow().clone()
    }

    pub fn availability(&self) -> Availability {
        self.own.borrow().availability
    }

    /// A node that is stopping stays so.
    pub fn set_availability(&self, availability: Availability) {
        self.own.send_if_modified(|own| {
            let changes = own.availability != availability && own.availability != Availability::Stopping;
            if changes {
                own.availability = availability;
            }
            changes
        });
    }

    /// Other nodes trust the new one once they have seen it in etcd.
    pub fn set_certificate(&self, certificate: Option<String>) {
        self.own.send_modify(|own| own.certificate = certificate);
    }

    /// `None` if it may have run out, and others may have taken this node's shards.
    pub fn lease(&self) -> Option<Lease> {
        self.standing.lock().lease.filter(|(_, until)| Instant::now() < *until).map(|(lease, _)| lease)
    }

    pub async fn until_without_lease(&self) {
        loop {
            let lease = self.standing.lock().lease;
            match lease.filter(|(_, until)| Instant::now() < *until) {
                Some((_, until)) => sleep_until(until).await,
                None => return,
            }
        }
    }

    /// If this node has just had trouble with etcd, another that is missing has probably had the same, and comes back.
    pub fn has_had_trouble(&self) -> bool {
        self.standing.lock().last_trouble.is_some_and(|time| time.elapsed() < LEASE_TIME)
    }

    /// Ends only if another process has taken this node's name.
    pub async fn run(&self) -> Refusal {
        let mut own = self.own.subscribe();
        loop {
            if self.has_been_replaced() {
                return Refusal::conflict(format!("another node has joined as {}", self.own().name()));
            }
            let was_late = self.standing.lock().has_joined && self.lease().is_none();
            let outcome = timeout(LEASE_TIME, self.renew()).await;
            let has_failed = !matches!(outcome, Ok(Ok(())));
            if was_late || has_failed {
                self.standing.lock().last_trouble = Some(Instant::now());
            }
            _ = timeout(if has_failed { RETRY_PAUSE } else { RENEWAL_INTERVAL }, own.changed()).await;
        }
    }

    fn has_been_replaced(&self) -> bool {
        let own = self.own();
        let is_anothers = self.mirror.roster().members.get(own.name()).is_some_and(|it| it.instance != own.instance);
        is_anothers && self.standing.lock().has_joined
    }

    async fn renew(&self) -> Result<()> {
        let (asked, old) = (Instant::now(), self.standing.lock().lease.map(|(lease, _)| lease));
        let lease = match old {
            Some(lease) if self.etcd.renew(lease).await? => lease,
            _ => {
                self.standing.lock().lease = None;
                self.etcd.grant(LEASE_TIME).await?
            }
        };
        let (own, roster) = (self.own(), self.mirror.roster());
        if old != Some(lease) || roster.members.get(own.name()) != Some(&own) {
            let key = member_key(own.name());
            let conditions = vec![roster.unchanged(CLUSTER), roster.unchanged(&key)];
            let written = self.etcd.write(conditions, vec![Write::put(key, &own, Some(lease))]).await?;
            // By then it has also seen whatever was taken from it while it had no lease.
            self.mirror.until_version(written.ok_or_else(no_lease)?).await;
        }
        let mut standing = self.standing.lock();
        (standing.lease, standing.has_joined) = (Some((lease, asked + LEASE_TIME)), true);
        Ok(())
    }

    /// For after [`Membership::run`] has been dropped. If it fails, the lease runs out by itself.
    pub async fn resign(&self) {
        let lease = self.standing.lock().lease.take();
        if let Some((lease, _)) = lease {
            _ = self.etcd.revoke(lease).await;
        }
    }
}
