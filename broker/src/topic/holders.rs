//! Why a topic's bytes are on disk, and the command that frees each part.

use cursor::PositionSet;
use serde::Serialize;

use super::Topic;
use crate::policy::limit;
use crate::storage::Entries;

#[derive(Debug, Serialize)]
pub struct Holder {
    pub kind: &'static str,
    pub name: String,
    pub bytes: u64,
    pub messages: u64,
    pub remedy: String,
}

fn quoted(word: impl ToString) -> String {
    let word = word.to_string();
    let is_plain = word.chars().all(|c| c.is_ascii_alphanumeric() || "-_./:=@,+".contains(c));
    if is_plain { word } else { format!("'{}'", word.replace('\'', r"'\''")) }
}

impl Topic {
    /// Largest first. Where several hold the same message, each counts it.
    pub fn holders(&mut self) -> Vec<Holder> {
        self.sweep_now();
        let (content, topic) = (&self.content, quoted(&self.name));
        let mut holders = Vec::new();
        let mut add = |kind, name: &str, entries: &PositionSet, messages: Option<u64>, remedy: String| {
            let size = content.size_of(entries);
            if size.entries > 0 {
                holders.push(Holder {
                    kind,
                    name: name.into(),
                    bytes: size.bytes,
                    messages: messages.unwrap_or(size.weight),
                    remedy: format!("ebbline {remedy}"),
                });
            }
        };
        add("scheduled", "not due yet", content.schedule.waiting(), None, format!("scheduled cancel {topic} --all -f"));
        for origin in &self.record.origins {
            let name = format!("{} {}", origin.topic, origin.subscription);
            let remedy = format!("dlq discard -f -- {} {}", quoted(&origin.topic), quoted(&origin.subscription));
            add(
                "dead-letter",
                &name,
                &self.letters_of(origin.owner()),
                Some(self.letter_count(origin.owner())),
                remedy,
            );
        }
        for (name, subscription) in &self.subscriptions {
            let open = subscription.unacknowledged(content) - content.schedule.waiting();
            let flag = format!("--subscription={}", quoted(name));
            if subscription.is_durable() {
                let messages = content.open_size(subscription.cursor(), &open).weight;
                add("subscription", name, &open, Some(messages), format!("admin topics clear-backlog {topic} {flag}"));
            } else {
                add(
                    "reader",
                    name,
                    &(&open & self.retention.held_for_readers()),
                    None,
                    format!("admin topics clear-backlog {topic} {flag}"),
                );
            }
        }
        let policies = &content.policy.policies;
        let turn_off = limit(policies.compaction_threshold_bytes).map(|_| {
            format!("admin topicPolicies set-compaction-threshold {} -t 0 && ebbline ", quoted(self.name.parent()))
        });
        let compacted = content.compaction.holds(policies, &content.stored);
        add(
            "retention",
            "compaction",
            &compacted,
            None,
            format!("{}admin topics drop-compaction {topic}", turn_off.unwrap_or_default()),
        );
        add(
            "retention",
            "retention policy",
            &self.retention.retained,
            None,
            format!("admin topicPolicies set-retention {topic} -s 0 -t 0"),
        );
        add("grace", "recently released", self.retention.in_grace(), None, format!("admin topics trim-topic {topic}"));
        holders.sort_by_key(|holder| std::cmp::Reverse(holder.bytes));
        holders
    }
}
