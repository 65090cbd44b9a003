//! Names in the paths of Pulsar's routes. Its clients form-encode a topic's name. They form-encode a
//! subscription's name too, and then percent-encode the result.

use std::collections::HashMap;
use std::sync::Arc;

use percent_encoding::percent_decode_str;

use crate::model::name::{Namespace, TopicName};
use crate::node::requests::DurableSubscriptions;
use crate::node::{Node, PlacedTopic};

fn form_decode(text: &str) -> String {
    percent_decode_str(&text.replace('+', " ")).decode_utf8_lossy().into_owned()
}

async fn subscriptions_of(node: &Node, topics: &[Arc<PlacedTopic>]) -> Vec<String> {
    let replies = node.router.ask_each(topics, DurableSubscriptions {}).await;
    replies.into_iter().flatten().flatten().map(|(name, _)| name).collect()
}

/// Turns the percent-decoded names in `path` into Pulsar's reading of them.
///
/// A script may have written a name with percent-encoding alone. So with `takes_plain`, a name that
/// exists as it stands is kept, unless Pulsar's reading of it exists too.
pub async fn decode(node: &Node, path: &mut HashMap<String, String>, route: &str, raw_path: &str, takes_plain: bool) {
    let raw_topic = route.split('/').zip(raw_path.split('/')).find(|(pattern, _)| *pattern == "{topic}");
    let Some((_, raw_topic)) = raw_topic.filter(|_| !route.starts_with("/ebbline/")) else { return };
    let part = |name: &str| path.get(name).map_or("", String::as_str);
    let topics_named = |local: &str| {
        let namespace = Namespace::new(part("tenant"), part("namespace")).ok()?;
        node.directory
            .topic_or_partitions(&TopicName::new(namespace, part("domain") != "non-persistent", local).ok()?)
            .ok()
    };

    let (plain, mut topic) = (part("topic"), form_decode(raw_topic));
    if takes_plain && plain != topic && topics_named(plain).is_some() && topics_named(&topic).is_none() {
        topic = plain.into();
    }
    let (plain, subscription) = (part("subscription"), form_decode(part("subscription")));
    if plain != subscription {
        let topics = topics_named(&topic).filter(|_| takes_plain).unwrap_or_default();
        let existing = subscriptions_of(node, &topics).await;
        if !existing.iter().any(|name| name == plain) || existing.contains(&subscription) {
            path.insert("subscription".into(), subscription);
        }
    }
    path.insert("topic".into(), topic);
}
