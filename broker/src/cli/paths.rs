//! The paths of the routes that commands call.

use crate::client::encode;
use crate::model::name::{Namespace, TopicName};

pub fn namespace_path(namespace: &Namespace) -> String {
    format!("/admin/v2/namespaces/{namespace}")
}

pub fn topic_path(topic: &TopicName) -> String {
    format!("/admin/v2/{}/{}/{}", topic.domain(), topic.namespace, encode(&topic.local))
}

/// Pulsar's routes decode a subscription's name twice.
pub fn subscription_path(topic: &TopicName, subscription: &str) -> String {
    format!("{}/subscription/{}", topic_path(topic), encode(&encode(subscription)))
}

pub fn schema_path(topic: &TopicName) -> String {
    format!("/admin/v2/schemas/{}/{}", topic.namespace, encode(&topic.local))
}

pub fn own_topic_path(topic: &TopicName) -> String {
    format!("/ebbline/v1/topics/{}/{}", topic.namespace, encode(&topic.local))
}

pub fn own_namespace_path(namespace: &Namespace) -> String {
    format!("/ebbline/v1/namespaces/{namespace}")
}

/// The path under Ebbline's own routes of `tenant/namespace`, or of a topic.
pub fn own_path(name: &str) -> anyhow::Result<String> {
    if name.matches('/').count() == 1 {
        return Ok(own_namespace_path(&name.parse()?));
    }
    Ok(own_topic_path(&name.parse()?))
}
