//! The schema routes.

use std::collections::BTreeMap;

use axum::routing::{get, post, put};
use serde::Deserialize;
use serde_json::{Value, json};

use super::request::{Call, Reply, done, json};
use super::routes::{OWN_TOPIC, Routes};
use crate::model::refusal::{Refusal, Result};
use crate::node::SchemaRecord;
use crate::wire::message::text;

pub fn routes() -> Routes {
    let at = |route: &str| format!("/admin/v2/schemas/{{tenant}}/{{namespace}}/{{topic}}/{route}");
    Routes::new()
        .route(&at("schema"), get(latest).post(upload).delete(delete))
        .route(&at("schema/{version}"), get(by_version))
        .route(&at("schemas"), get(all))
        .route(&at("metadata"), get(metadata))
        .route(&format!("{OWN_TOPIC}/import/schemas/{{version}}"), put(import))
        .route(&at("version"), post(version))
        .route(&at("compatibility"), post(compatibility))
}

async fn latest(call: Call) -> Reply {
    json(describe(call.node.schemas.get(&call.topic_name()?, None)?))
}

async fn by_version(call: Call) -> Reply {
    json(describe(call.node.schemas.get(&call.topic_name()?, Some(call.part("version")?))?))
}

async fn all(call: Call) -> Reply {
    let schemas: Vec<_> = call.node.schemas.all(&call.topic_name()?).into_iter().map(describe).collect();
    json(json!({ "getSchemaResponses": schemas }))
}

/// Pulsar keeps each version in a ledger. Here none is in one.
async fn metadata(call: Call) -> Reply {
    let name = call.topic_name()?;
    call.node.schemas.get(&name, None)?;
    let place = |(version, _)| json!({ "ledgerId": -1, "entryId": -1, "version": version });
    let index: Vec<_> = call.node.schemas.all(&name).into_iter().map(place).collect();
    json(json!({ "info": index.last(), "index": index }))
}

async fn import(call: Call) -> Reply {
    let schema = SchemaRecord { timestamp: call.query("timestamp")?.unwrap_or(0), ..posted(&call)? };
    done(call.node.schemas.import(&call.topic_name()?, call.part("version")?, schema).await?)
}

async fn version(call: Call) -> Reply {
    let version = call.node.schemas.version_of(&call.topic_name()?, &posted(&call)?);
    json(json!({ "version": version.map_or(-1, |version| version as i64) }))
}

async fn delete(call: Call) -> Reply {
    let version = call.node.schemas.delete(&call.topic_name()?).await?;
    json(json!({ "version": version }))
}

/// Over HTTP, a key-value schema is a JSON object of its two parts.
fn describe((version, schema): (u64, SchemaRecord)) -> Value {
    let part =
        |part: &SchemaRecord| serde_json::from_slice(&part.data).unwrap_or_else(|_| Value::from(text(&part.data)));
    let parts = schema.key_and_value().ok().filter(|_| schema.kind == "KEY_VALUE");
    let data = parts.map_or_else(
        || text(&schema.data),
        |[key, value]| json!({ "key": part(&key), "value": part(&value) }).to_string(),
    );
    json!({ "version": version, "type": schema.kind, "timestamp": schema.timestamp, "data": data, "properties": schema.properties })
}

#[derive(Deserialize)]
struct Posted {
    #[serde(rename = "type")]
    kind: String,
    schema: Option<String>,
    properties: Option<BTreeMap<String, String>>,
}

fn posted(call: &Call) -> Result<SchemaRecord> {
    let posted: Posted = call.body()?;
    let (kind, mut data) = (posted.kind.to_uppercase(), posted.schema.unwrap_or_default().into_bytes());
    if kind == "KEY_VALUE" {
        let parts: Value = serde_json::from_slice(&data).map_err(Refusal::invalid_schema)?;
        let part = |name: &str| match &parts[name] {
            Value::Null => Vec::new(),
            Value::String(text) => text.clone().into_bytes(),
            definition => definition.to_string().into_bytes(),
        };
        data = SchemaRecord::join_key_and_value(["key", "value"].map(part));
    }
    SchemaRecord::new(&kind, data, posted.properties.unwrap_or_default())
}

async fn upload(call: Call) -> Reply {
    let name = call.topic_name()?;
    let version = call.node.schemas.register(&name, posted(&call)?).await?;
    json(json!({ "version": { "version": version } }))
}

async fn compatibility(call: Call) -> Reply {
    let name = call.topic_name()?;
    let strategy = call.node.schemas.strategy(&name);
    let schema = posted(&call)?;
    call.node.schemas.validate(&schema)?;
    let fits = call.node.schemas.check(&name, &schema, strategy).is_ok();
    json(json!({ "compatibility": fits, "isCompatibility": fits, "schemaCompatibilityStrategy": strategy }))
}
