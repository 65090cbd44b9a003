//! `ebbline admin schemas`.

use std::path::PathBuf;

use anyhow::Context;
use serde_json::Value;

use super::request::{Request, request};
use crate::cli::paths::schema_path;
use crate::model::name::TopicName;

#[derive(clap::Args)]
pub struct Definition {
    topic: TopicName,
    /// JSON with the fields type, schema and properties
    #[arg(short, long, value_name = "FILE")]
    filename: PathBuf,
}

impl Definition {
    fn post(self, route: &str) -> anyhow::Result<Request> {
        let name = self.filename.display();
        let text =
            std::fs::read_to_string(&self.filename).with_context(|| format!("cannot read {name} as UTF-8 text"))?;
        let body: Value =
            serde_json::from_str(text.trim_start_matches('\u{feff}')).with_context(|| format!("{name} is not JSON"))?;
        Ok(request("POST", format!("{}/{route}", schema_path(&self.topic))).with(body))
    }
}

#[derive(clap::Subcommand)]
pub enum Schemas {
    /// Show a topic's latest schema
    Get {
        topic: TopicName,
        /// Show this version
        #[arg(short, long)]
        version: Option<u64>,
        /// Show every version
        #[arg(short, long, conflicts_with = "version")]
        all_version: bool,
    },
    /// List a topic's versions
    Metadata { topic: TopicName },
    /// Add a version
    Upload(Definition),
    /// Say whether a schema could be added
    Compatibility(Definition),
    /// Delete every version
    Delete {
        topic: TopicName,
        #[arg(short, long, hide = true)]
        force: bool,
    },
}

impl Schemas {
    pub(super) fn request(self) -> anyhow::Result<Request> {
        let at = |method, topic: &TopicName, route: &str| request(method, format!("{}/{route}", schema_path(topic)));
        Ok(match self {
            Schemas::Get { topic, version: Some(version), .. } => at("GET", &topic, &format!("schema/{version}")),
            Schemas::Get { topic, all_version: true, .. } => at("GET", &topic, "schemas"),
            Schemas::Get { topic, .. } => at("GET", &topic, "schema"),
            Schemas::Metadata { topic } => at("GET", &topic, "metadata"),
            Schemas::Upload(definition) => definition.post("schema")?,
            Schemas::Compatibility(definition) => definition.post("compatibility")?,
            Schemas::Delete { topic, .. } => at("DELETE", &topic, "schema"),
        })
    }
}
