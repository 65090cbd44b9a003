//! Who holds a topic's bytes, in words, with the command that frees them.

use serde::Serialize;

use crate::model::name::TopicName;
use crate::model::records::Origin;
use crate::model::stats::{HeldBy, Hold};

#[derive(Serialize)]
pub struct ExplainedHold {
    kind: &'static str,
    name: String,
    pub bytes: u64,
    messages: u64,
    remedy: String,
    /// Whose dead letters these are.
    #[serde(skip_serializing_if = "Option::is_none")]
    origin: Option<Origin>,
}

/// As one word of a shell command.
fn quoted(word: impl ToString) -> String {
    let word = word.to_string();
    let is_plain = word.chars().all(|c| c.is_ascii_alphanumeric() || "-_./:=@,+".contains(c));
    if is_plain { word } else { format!("'{}'", word.replace('\'', r"'\''")) }
}

pub fn explain(name: &TopicName, Hold { by, bytes, messages }: Hold) -> ExplainedHold {
    let topic = quoted(name);
    let clear = |subscription| format!("admin topics clear-backlog {topic} --subscription={}", quoted(subscription));
    let drop_compaction = format!("admin topics drop-compaction {topic}");
    let (kind, name, remedy) = match &by {
        HeldBy::Schedule => ("scheduled", "not due yet".into(), format!("scheduled cancel {topic} --all -f")),
        HeldBy::DeadLetters(Origin { topic, subscription }) => {
            let discard = format!("dlq discard -f -- {} {}", quoted(topic), quoted(subscription));
            ("dead-letter", format!("{topic} {subscription}"), discard)
        }
        HeldBy::Subscription(subscription) => ("subscription", subscription.clone(), clear(subscription)),
        HeldBy::Reader(reader) => ("reader", reader.clone(), clear(reader)),
        HeldBy::Compaction { has_threshold: false } => ("retention", "compaction".into(), drop_compaction),
        HeldBy::Compaction { has_threshold: true } => {
            let turn_off = format!("admin topicPolicies set-compaction-threshold {} -t 0", quoted(name.parent()));
            ("retention", "compaction".into(), format!("{turn_off} && ebbline {drop_compaction}"))
        }
        HeldBy::Retention => {
            ("retention", "retention policy".into(), format!("admin topicPolicies set-retention {topic} -s 0 -t 0"))
        }
        HeldBy::Transaction(id) => {
            let abort = format!("admin transactions abort-transaction -m {} -l {}", id.coordinator, id.number);
            ("transaction", id.to_string(), abort)
        }
        HeldBy::Grace => ("grace", "recently released".into(), format!("admin topics trim-topic {topic}")),
    };
    let origin = if let HeldBy::DeadLetters(origin) = by { Some(origin) } else { None };
    ExplainedHold { kind, name, bytes, messages, remedy: format!("ebbline {remedy}"), origin }
}
