//! The requests to Ebbline. Each can be repeated, and none deletes anything.

use std::time::Duration;

use anyhow::{Context, bail, ensure};
use cursor::Position;
use serde_json::{Value, json};

use super::policies::Setting;
use super::report::Findings;
use crate::cli::output::items;
use crate::cli::paths::{
    namespace_path, own_namespace_path, own_topic_path, schema_path, subscription_path, topic_path,
};
use crate::client::{AdminClient, encode};
use crate::model::name::{Namespace, TopicName};
use crate::shard::importing::ForeignCursor;
use crate::shard::storage::imports::ImportMark;

const CONFLICT: u16 = 409;
const STATUS_INTERVAL: Duration = Duration::from_millis(50);

pub struct Target {
    client: AdminClient,
    cluster: Value,
}

pub fn import_path(namespace: &Namespace) -> String {
    format!("{}/import", own_namespace_path(namespace))
}

impl Target {
    pub fn connect(client: AdminClient) -> anyhow::Result<Target> {
        // Pulsar has no such route, so nothing is written to one that was named here by mistake.
        let status =
            client.get("/ebbline/v1/cluster").context("--admin-url has to name Ebbline, with a superuser's token")?;
        Ok(Target { cluster: status["name"].clone(), client })
    }

    /// Returns whether it is new.
    fn create(&self, path: &str, body: &Value) -> anyhow::Result<bool> {
        match self.client.send("PUT", path, body)? {
            reply if reply.status == CONFLICT => Ok(false),
            reply => reply.accepted().map(|_| true),
        }
    }

    /// A tenant that exists keeps its admins, and gains Pulsar's.
    pub fn create_namespace(&self, namespace: &Namespace, admins: &Value) -> anyhow::Result<()> {
        let path = format!("/admin/v2/tenants/{}", encode(&namespace.tenant));
        if !self.create(&path, &json!({ "adminRoles": admins, "allowedClusters": [self.cluster] }))? {
            let mut tenant = self.client.get(&path)?;
            let known = items(&tenant["adminRoles"]);
            let all: Vec<_> = known.iter().chain(items(admins).iter().filter(|role| !known.contains(role))).collect();
            if all.len() > known.len() {
                tenant["adminRoles"] = json!(all);
                self.client.call("POST", &path, &tenant)?;
            }
        }
        self.create(&namespace_path(namespace), &Value::Null).map(drop)
    }

    /// Until the import ends, no policy of any level removes or refuses what is copied into the namespace.
    pub fn begin_import(&self, namespace: &Namespace) -> anyhow::Result<()> {
        self.client.call("PUT", &import_path(namespace), &Value::Null).map(drop)
    }

    pub fn end_import(&self, namespace: &Namespace) -> anyhow::Result<()> {
        self.client.call("DELETE", &import_path(namespace), &Value::Null).map(drop)
    }

    pub fn get(&self, path: &str) -> anyhow::Result<Value> {
        self.client.get(path)
    }

    /// `partitions` is 0 for a plain topic.
    pub fn create_topic(&self, topic: &TopicName, partitions: u64) -> anyhow::Result<()> {
        let counted = format!("{}/partitions", topic_path(topic));
        let is_new = match partitions {
            0 => self.create(&topic_path(topic), &Value::Null)?,
            _ => self.create(&counted, &partitions.into())?,
        };
        if is_new {
            return Ok(());
        }
        match self.client.get(&counted)?["partitions"].as_u64().unwrap_or(0) {
            0 if partitions == 0 => Ok(()),
            own if own == 0 || own > partitions => {
                bail!("it has {own} partitions in Ebbline, and {partitions} in Pulsar")
            }
            own if own < partitions => self.client.call("POST", &counted, &partitions.into()).map(drop),
            _ => self
                .client
                .call("POST", &format!("{}/createMissedPartitions", topic_path(topic)), &Value::Null)
                .map(drop),
        }
    }

    /// A policy that this broker refuses is noted. A refused grant is a failure, since it may be one that narrows others.
    pub fn set(&self, setting: &Setting, left_out: &Findings) -> anyhow::Result<()> {
        let reply = self.client.send(setting.method, &setting.path, &setting.body)?;
        let may_be_left_out = [400, 405, 412].contains(&reply.status) && !setting.path.contains("/permissions/");
        match reply.accepted() {
            Err(refusal) if may_be_left_out => left_out.add(&setting.subject, refusal),
            reply => drop(reply?),
        }
        Ok(())
    }

    /// `versions` is Pulsar's answer for all of a topic's schemas.
    pub fn add_schemas(&self, topic: &TopicName, versions: &[Value]) -> anyhow::Result<()> {
        for schema in versions {
            let timestamp = schema["timestamp"].as_u64().unwrap_or(0);
            let path = format!("{}/import/schemas/{}?timestamp={timestamp}", own_topic_path(topic), schema["version"]);
            let body = json!({ "type": schema["type"], "schema": schema["data"], "properties": schema["properties"] });
            self.client.call("PUT", &path, &body)?;
        }
        Ok(())
    }

    pub fn schemas(&self, topic: &TopicName) -> anyhow::Result<Value> {
        Ok(self.client.get(&format!("{}/schemas", schema_path(topic)))?["getSchemaResponses"].take())
    }

    /// It starts before every message.
    pub fn create_subscription(&self, topic: &TopicName, name: &str, properties: &Value) -> anyhow::Result<()> {
        let (path, start) =
            (subscription_path(topic, name), json!({ "ledgerId": -1, "entryId": -1, "properties": properties }));
        if !self.create(&path, &start)? && properties.as_object().is_some_and(|properties| !properties.is_empty()) {
            self.client.call("PUT", &format!("{path}/properties"), properties)?;
        }
        Ok(())
    }

    pub fn last_imported(&self, topic: &TopicName) -> anyhow::Result<Option<ImportMark>> {
        Ok(serde_json::from_value(self.client.get(&format!("{}/import", own_topic_path(topic)))?)?)
    }

    pub fn import(&self, topic: &TopicName, after: Option<Position>, entries: Vec<u8>) -> anyhow::Result<()> {
        let query = after.map(|id| format!("?after={id}")).unwrap_or_default();
        self.client.post_bytes(&format!("{}/import{query}", own_topic_path(topic)), entries)?.accepted().map(drop)
    }

    pub fn acknowledge(&self, topic: &TopicName, subscription: &str, cursor: &ForeignCursor) -> anyhow::Result<()> {
        let path = format!("{}/subscriptions/{}/import", own_topic_path(topic), encode(subscription));
        self.client.call("POST", &path, &json!(cursor)).map(drop)
    }

    /// From its first run on, compaction holds the latest message of each key.
    pub fn compact(&self, topic: &TopicName) -> anyhow::Result<()> {
        let path = format!("{}/compaction", topic_path(topic));
        self.create(&path, &Value::Null)?;
        loop {
            let status = self.client.get(&path)?;
            if status["status"] != "RUNNING" {
                ensure!(status["status"] == "SUCCESS", "its compaction has failed: {}", status["lastError"]);
                return Ok(());
            }
            std::thread::sleep(STATUS_INTERVAL);
        }
    }

    pub fn terminate(&self, topic: &TopicName) -> anyhow::Result<()> {
        self.client.call("POST", &format!("{}/terminate", topic_path(topic)), &Value::Null).map(drop)
    }

    pub fn stats(&self, topic: &TopicName) -> anyhow::Result<Value> {
        self.client.get(&format!("{}/stats", topic_path(topic)))
    }

    pub fn default_settings(&self) -> anyhow::Result<Value> {
        self.client.get("/admin/v2/brokers/configuration/runtime")
    }
}
