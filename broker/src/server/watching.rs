//! Telling a pattern consumer of topics that come and go, so that it need not poll.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::broadcast::Receiver;
use tokio::sync::broadcast::error::{RecvError, TryRecvError};
use tokio::task::{AbortHandle, coop};

use super::pattern::Pattern;
use super::session::Session;
use crate::model::name::Namespace;
use crate::model::refusal::{Refusal, Result};
use crate::node::{ANY_ACTION, ListHash, TopicChange};
use crate::wire::commands;

const WATCHERS_MAX: usize = 100;
const PATTERN_BYTES_MAX: usize = 4096;
/// Changes wait while the client has this much to read.
const UNSENT_BYTES_MAX: usize = 1 << 20;
/// Changes are gathered for this long, so that a topic's partitions arrive together.
const GATHER: Duration = Duration::from_millis(100);

/// The topics that match at one moment, and the changes after it.
struct Listing {
    matching: BTreeSet<String>,
    hash: ListHash,
    changes: Receiver<Arc<TopicChange>>,
}

async fn list(session: &Session, namespace: &Namespace, pattern: &Pattern) -> Listing {
    let (topics, hash, changes) = session.node.directory.watch(namespace);
    let mut matching = BTreeSet::new();
    for topic in topics {
        coop::consume_budget().await;
        if pattern.matches(&topic.name) {
            matching.insert(topic.name.to_string());
        }
    }
    Listing { matching, hash, changes }
}

struct Watcher {
    id: u64,
    session: Session,
    namespace: Namespace,
    pattern: Pattern,
    /// What the client has been told.
    known: Listing,
    /// Changes were missed, so only a new listing can tell what is different.
    is_behind: bool,
}

impl Watcher {
    async fn run(mut self) {
        loop {
            let mut first = None;
            if !self.is_behind {
                match self.known.changes.recv().await {
                    Ok(change) => first = Some(change),
                    Err(RecvError::Lagged(_)) => self.is_behind = true,
                    Err(RecvError::Closed) => return,
                }
            }
            tokio::time::sleep(GATHER).await;
            if self.session.peer.outbox.exceeds(UNSENT_BYTES_MAX)
                || self.session.authorize(&self.namespace, ANY_ACTION).is_err()
            {
                self.is_behind = true;
                continue;
            }
            let changed = match first.and_then(|first| self.gather(first)) {
                Some(changed) => changed,
                None => self.list_again().await,
            };
            self.tell(changed);
        }
    }

    /// Whether each matching topic that has changed exists now. `None` if changes were missed.
    fn gather(&mut self, first: Arc<TopicChange>) -> Option<BTreeMap<String, bool>> {
        let (mut changed, mut change) = (BTreeMap::new(), first);
        loop {
            self.known.hash = change.hash;
            if self.pattern.matches(&change.name) {
                changed.insert(change.name.to_string(), change.exists);
            }
            match self.known.changes.try_recv() {
                Ok(next) => change = next,
                Err(TryRecvError::Lagged(_)) => return None,
                Err(TryRecvError::Empty | TryRecvError::Closed) => return Some(changed),
            }
        }
    }

    async fn list_again(&mut self) -> BTreeMap<String, bool> {
        let Listing { matching, hash, changes } = list(&self.session, &self.namespace, &self.pattern).await;
        self.known.hash = hash;
        self.known.changes = changes;
        self.is_behind = false;
        matching
            .symmetric_difference(&self.known.matching)
            .map(|name| (name.clone(), matching.contains(name)))
            .collect()
    }

    fn tell(&mut self, changed: BTreeMap<String, bool>) {
        let (mut added, mut deleted) = (Vec::new(), Vec::new());
        for (name, exists) in changed {
            if exists && self.known.matching.insert(name.clone()) {
                added.push(name);
            } else if !exists && self.known.matching.remove(&name) {
                deleted.push(name);
            }
        }
        if !(added.is_empty() && deleted.is_empty()) {
            let hash = self.known.hash.to_string();
            self.session.peer.outbox.send(&commands::WatchTopicsUpdate { watcher_id: self.id, added, deleted, hash });
        }
    }
}

/// Stops its task when dropped.
struct Running(AbortHandle);

impl Drop for Running {
    fn drop(&mut self) {
        self.0.abort();
    }
}

#[derive(Default)]
pub struct Watchers(BTreeMap<u64, Running>);

impl Watchers {
    pub async fn watch(&mut self, session: &Session, command: &commands::WatchTopics) -> Result<()> {
        let namespace: Namespace = command.namespace.parse()?;
        session.authorize(&namespace, ANY_ACTION)?;
        if self.0.len() >= WATCHERS_MAX || command.pattern.len() > PATTERN_BYTES_MAX {
            return Err(Refusal::invalid(format!(
                "a connection may watch {WATCHERS_MAX} patterns of {PATTERN_BYTES_MAX} bytes"
            )));
        }
        let pattern = Pattern::new(&command.pattern)?;
        let mut known = list(session, &namespace, &pattern).await;
        let (id, hash) = (command.watcher_id, known.hash.to_string());
        // What the client missed between its listing and now is not known, so it is told of all.
        let is_behind = command.hash.as_ref().is_some_and(|theirs| *theirs != hash);
        let topics = known.matching.iter().cloned().collect();
        session.peer.outbox.send(&commands::WatchTopicsSuccess {
            request_id: command.request_id,
            watcher_id: id,
            topics,
            hash,
        });
        if is_behind {
            known.matching.clear();
        }
        let watcher = Watcher { id, session: session.clone(), namespace, pattern, known, is_behind };
        self.0.insert(id, Running(tokio::spawn(watcher.run()).abort_handle()));
        Ok(())
    }

    pub fn stop(&mut self, id: u64) {
        self.0.remove(&id);
    }
}
