//! Why a topic's bytes are on disk, and the command that frees each part.

use cursor::PositionSet;
use serde::Serialize;

use super::{Origin, Topic};
use crate::policy::limit;
use crate::storage::Entries;

#[derive(Debug, Serialize)]
pub struct Holder {
    pub kind: &'static str,
    pub name: String,
    pub bytes: u64,
    pub messages: u64,
    pub remedy: String,
    /// Whose dead letters these are.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub origin: Option<Origin>,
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
        let holder = |kind, name: &str, entries: &PositionSet, remedy: String| {
            let (size, remedy) = (content.size_of(entries), format!("ebbline {remedy}"));
            Holder { kind, name: name.into(), bytes: size.bytes, messages: size.weight, remedy, origin: None }
        };
        let cancel = format!("scheduled cancel {topic} --all -f");
        let mut holders = vec![holder("scheduled", "not due yet", content.schedule.waiting(), cancel)];
        for origin in &self.record.origins {
            let name = format!("{} {}", origin.topic, origin.subscription);
            let discard = format!("dlq discard -f -- {} {}", quoted(&origin.topic), quoted(&origin.subscription));
            let letters = holder("dead-letter", &name, &self.letters_of(origin.owner()), discard);
            holders.push(Holder {
                messages: self.letter_count(origin.owner()),
                origin: Some(origin.clone()),
                ..letters
            });
        }
        for (name, subscription) in &self.subscriptions {
            let open = subscription.unacknowledged(content) - content.schedule.waiting();
            let clear = format!("admin topics clear-backlog {topic} --subscription={}", quoted(name));
            holders.push(if subscription.is_durable() {
                let messages = content.open_size(subscription.cursor(), &open).weight;
                Holder { messages, ..holder("subscription", name, &open, clear) }
            } else {
                holder("reader", name, &(&open & self.retention.held_for_readers()), clear)
            });
        }
        let policies = &content.policy.policies;
        let turn_off = limit(policies.compaction_threshold_bytes).map(|_| {
            format!("admin topicPolicies set-compaction-threshold {} -t 0 && ebbline ", quoted(self.name.parent()))
        });
        let drop_compaction = format!("{}admin topics drop-compaction {topic}", turn_off.unwrap_or_default());
        let keep_nothing = format!("admin topicPolicies set-retention {topic} -s 0 -t 0");
        holders.extend([
            holder("retention", "compaction", &content.compaction.holds(policies, &content.stored), drop_compaction),
            holder("retention", "retention policy", &self.retention.retained, keep_nothing),
            holder("grace", "recently released", self.retention.in_grace(), format!("admin topics trim-topic {topic}")),
        ]);
        holders.retain(|holder| holder.bytes > 0 || holder.messages > 0);
        holders.sort_by_key(|holder| std::cmp::Reverse(holder.bytes));
        holders
    }
}
