//! Telling a pattern consumer of topics that come and go, so that it need not poll.

use std::collections::BTreeSet;
use std::time::Duration;

use tokio::task::AbortHandle;

use super::connection::Connection;
use super::pattern::Pattern;
use crate::broker::{ANY_ACTION, Broker};
use crate::name::{Namespace, TopicName};
use crate::refusal::{Refusal, Result};
use crate::wire::commands;

const WATCHERS_MAX: usize = 100;
/// News waits while the client has this much to read.
const UNSENT_BYTES_MAX: usize = 1 << 20;
const PATTERN_BYTES_MAX: usize = 4096;
/// Changes are gathered for this long, so that a topic's partitions arrive together.
const GATHER: Duration = Duration::from_millis(100);

/// Stops its task when dropped.
pub(super) struct Watcher(AbortHandle);

impl Drop for Watcher {
    fn drop(&mut self) {
        self.0.abort();
    }
}

fn persistent_topics(broker: &Broker, namespace: &Namespace) -> Vec<TopicName> {
    broker.topics_in(namespace).iter().map(|handle| handle.name.clone()).filter(|name| name.persistent).collect()
}

/// Stands for a list of topics. Clients only hand it back.
pub(super) fn list_hash(topics: &[TopicName]) -> String {
    format!(
        "{:x}",
        topics.iter().fold(0, |hash, name| xxhash_rust::xxh3::xxh3_64_with_seed(name.local.as_bytes(), hash))
    )
}

impl Connection {
    pub(super) fn watch(&mut self, command: &commands::WatchTopics) {
        let outcome = self.try_watch(command);
        self.answer(command.request_id, outcome);
    }

    fn try_watch(&mut self, command: &commands::WatchTopics) -> Result<()> {
        let namespace: Namespace = command.namespace.parse()?;
        self.broker.authorize(&self.identity, &namespace, ANY_ACTION)?;
        if self.watchers.len() >= WATCHERS_MAX || command.pattern.len() > PATTERN_BYTES_MAX {
            return Err(Refusal::invalid(format!(
                "a connection may watch {WATCHERS_MAX} patterns of {PATTERN_BYTES_MAX} bytes"
            )));
        }
        let pattern = Pattern::new(&command.pattern)?;
        let matching = move |topics: &[TopicName]| -> BTreeSet<String> {
            topics.iter().filter(|name| pattern.matches(name)).map(TopicName::to_string).collect()
        };
        let (broker, peer, watcher_id) = (self.broker.clone(), self.peer.clone(), command.watcher_id);
        let (mut changes, topics) = (broker.topic_changes(), persistent_topics(&broker, &namespace));
        let (mut known, hash) = (matching(&topics), list_hash(&topics));
        let is_outdated = command.hash.as_ref().is_some_and(|theirs| *theirs != hash);
        peer.outbox.send(&commands::WatchTopicsSuccess {
            request_id: command.request_id,
            watcher_id,
            topics: known.iter().cloned().collect(),
            hash,
        });
        // What the client missed between its listing and now is not known, so it is told of all.
        if is_outdated {
            known.clear();
            changes.mark_changed();
        }
        let identity = self.identity.clone();
        let task = tokio::spawn(async move {
            while changes.changed().await.is_ok() {
                tokio::time::sleep(GATHER).await;
                if peer.outbox.exceeds(UNSENT_BYTES_MAX) {
                    changes.mark_changed();
                    continue;
                }
                if broker.authorize(&identity, &namespace, ANY_ACTION).is_err() {
                    continue;
                }
                let topics = persistent_topics(&broker, &namespace);
                let before = std::mem::replace(&mut known, matching(&topics));
                if before != known {
                    let (added, deleted) =
                        (known.difference(&before).cloned().collect(), before.difference(&known).cloned().collect());
                    peer.outbox.send(&commands::WatchTopicsUpdate {
                        watcher_id,
                        added,
                        deleted,
                        hash: list_hash(&topics),
                    });
                }
            }
        });
        self.watchers.insert(watcher_id, Watcher(task.abort_handle()));
        Ok(())
    }

    pub(super) fn stop_watching(&mut self, command: &commands::WatchTopicsClose) {
        self.watchers.remove(&command.watcher_id);
        self.peer.outbox.send(&commands::Success { request_id: command.request_id });
    }
}
