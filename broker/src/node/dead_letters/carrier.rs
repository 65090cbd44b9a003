//! A message names its schema by a version that means something only on its own topic.

use std::collections::HashMap;

use bytes::Bytes;

use crate::model::name::TopicName;
use crate::model::refusal::Result;
use crate::node::schemas::Schemas;
use crate::wire::message::Metadata;

/// The versions that one topic's schemas have on another, found as they are needed.
pub struct SchemaCarrier<'a> {
    schemas: &'a Schemas,
    from: &'a TopicName,
    to: &'a TopicName,
    is_replay: bool,
    known: HashMap<Bytes, Option<Bytes>>,
}

impl<'a> SchemaCarrier<'a> {
    pub fn new(schemas: &'a Schemas, from: &'a TopicName, to: &'a TopicName, is_replay: bool) -> SchemaCarrier<'a> {
        SchemaCarrier { schemas, from, to, is_replay, known: HashMap::new() }
    }

    pub async fn carry(&mut self, metadata: &mut Metadata) -> Result<()> {
        let Some(version) = metadata.schema_version.take() else { return Ok(()) };
        if !self.known.contains_key(&version) {
            let carried = self.schemas.carry(self.from, self.to, &version, self.is_replay).await?;
            self.known.insert(version.clone(), carried);
        }
        metadata.schema_version = self.known[&version].clone();
        Ok(())
    }
}
