//! Names in the paths of Pulsar's routes. Its clients form-encode a topic's name. They form-encode a
//! subscription's name too, and then percent-encode the result.

use std::collections::HashMap;

use percent_encoding::percent_decode_str;

use crate::broker::Broker;
use crate::name::{Namespace, TopicName};

fn form_decode(text: &str) -> String {
    percent_decode_str(&text.replace('+', " ")).decode_utf8_lossy().into_owned()
}

/// Turns the percent-decoded names in `path` into Pulsar's reading of them.
///
/// A script may have written a name with percent-encoding alone. So with `takes_plain`, a name that
/// exists as it stands is kept, unless Pulsar's reading of it exists too.
pub fn decode(broker: &Broker, path: &mut HashMap<String, String>, route: &str, raw_path: &str, takes_plain: bool) {
    let raw_topic = route.split('/').zip(raw_path.split('/')).find(|(pattern, _)| *pattern == "{topic}");
    let Some((_, raw_topic)) = raw_topic.filter(|_| !route.starts_with("/ebbline/")) else { return };
    let choose = |plain: &str, decoded: String, exists: &dyn Fn(&str) -> bool| {
        if takes_plain && plain != decoded && exists(plain) && !exists(&decoded) { plain.into() } else { decoded }
    };
    let part = |name: &str| path.get(name).map_or("", String::as_str);
    let topics_named = |local: &str| {
        let namespace = Namespace::new(part("tenant"), part("namespace")).ok()?;
        broker.topic_or_partitions(&TopicName::new(namespace, part("domain") != "non-persistent", local).ok()?).ok()
    };

    let topic = choose(part("topic"), form_decode(raw_topic), &|local| topics_named(local).is_some());
    let has_subscription = |name: &str| {
        let handles = topics_named(&topic).unwrap_or_default();
        handles.iter().any(|handle| handle.peek(|topic| topic.has_subscription(name)))
    };
    let subscription = path.get("subscription").map(|plain| choose(plain, form_decode(plain), &has_subscription));
    path.insert("topic".into(), topic);
    path.extend(subscription.map(|name| ("subscription".into(), name)));
}
