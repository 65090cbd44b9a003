//! Printing the messages of an entry that a route has answered with.

use std::collections::BTreeMap;

use anyhow::{Context, bail};
use bytes::Bytes;
use cursor::AckSet;
use serde_json::json;

use crate::cli::output;
use crate::client::Reply;
use crate::wire::message::{Entry, Metadata};

/// Returns how many it has printed, which is no more than `most`.
pub fn print(reply: &Reply, most: usize) -> anyhow::Result<usize> {
    let header = |name: &str| reply.header(&format!("x-pulsar-{name}"));
    let Some(id) = header("message-id") else { bail!("the broker's answer is not a message") };
    let batch_size =
        header("num-batch-message").map(str::parse).transpose().context("the broker's answer is not a message")?;
    let key = header("partition-key").map(|key| percent_encoding::percent_decode_str(key).collect());
    let mut metadata = Metadata { batch_size, key, ..Metadata::default() };
    for (key, value) in serde_json::from_str::<BTreeMap<String, String>>(header("property").unwrap_or("{}"))? {
        metadata.set_property(&key, value);
    }
    let open: Option<Vec<u64>> = reply.header("x-ebbline-ack-set").map(serde_json::from_str).transpose()?;
    let open = open.map(|words| AckSet::from_words(words, metadata.messages()));
    let mut messages = Entry { metadata, payload: Bytes::copy_from_slice(&reply.body) }.into_messages();
    messages.retain(|(index, _)| open.as_ref().zip(*index).is_none_or(|(open, index)| open.contains(index)));
    messages.truncate(most);
    for (index, message) in &messages {
        output::line(format!("Message ID: {id}{}", index.map(|index| format!(":{index}")).unwrap_or_default()))?;
        output::line(format!("Publish time: {}", header("publish-time").unwrap_or("-")))?;
        if let Some(key) = message.metadata.key_text() {
            output::line(format!("Key: {key:?}"))?;
        }
        output::line(format!("Properties: {}", json!(message.metadata.property_map())))?;
        output::line(format!("{}\n", output::printable(&String::from_utf8_lossy(&message.payload))))?;
    }
    Ok(messages.len())
}
