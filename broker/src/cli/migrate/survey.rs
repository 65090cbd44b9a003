//! What Pulsar has in one namespace, with the partitions of a topic together.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Context;
use indicatif::BinaryBytes;
use serde_json::Value;

use super::policies::{self, Setting};
use super::report::Findings;
use super::source::{Source, TopicState};
use super::workers::in_parallel;
use crate::cli::paths::{schema_path, topic_path};
use crate::model::name::{Namespace, TopicName};

/// A plain topic, or a partitioned one with those of its partitions that exist.
pub struct Family {
    pub name: TopicName,
    /// 0 for a plain topic.
    pub partitions: u64,
    pub parts: Vec<(TopicName, TopicState)>,
}

pub struct Survey {
    pub namespace: Namespace,
    pub description: Value,
    pub families: Vec<Family>,
}

impl Family {
    pub fn subscriptions(&self) -> BTreeSet<&String> {
        self.parts.iter().flat_map(|(_, state)| state.subscriptions.keys()).collect()
    }

    pub fn settings(&self, source: &Source, description: &Value, left_out: &Findings) -> anyhow::Result<Vec<Setting>> {
        for (name, _) in
            self.parts.iter().flat_map(|(_, state)| &state.subscriptions).filter(|(_, it)| it.is_replicated)
        {
            left_out.add(&self.name, format!("{name:?} is copied as a subscription that is not replicated"));
        }
        policies::of_topic(source, &self.name, description, self.subscriptions().into_iter(), left_out)
    }

    pub fn schemas(&self, source: &Source) -> anyhow::Result<Value> {
        Ok(source.get_unless(&format!("{}/schemas", schema_path(&self.name)), &[404])?["getSchemaResponses"].take())
    }
}

impl Survey {
    pub fn of(source: &Source, namespace: Namespace, failures: &Findings) -> anyhow::Result<Survey> {
        let (description, topics) = (source.description(&namespace)?, source.topics(&namespace)?);
        // After the topics, so that no partition is listed without its parent.
        let partitioned = source.partitioned_topics(&namespace)?;
        let count = |name: &TopicName| {
            let partitions = source.get(&format!("{}/partitions", topic_path(name)))?["partitions"].as_u64();
            let family = Family {
                name: name.clone(),
                partitions: partitions.context("Pulsar gives no count")?,
                parts: Vec::new(),
            };
            Ok((name.clone(), family))
        };
        let mut families = BTreeMap::from_iter(in_parallel(&partitioned, |name| name, failures, count));
        for (name, state) in in_parallel(&topics, |name| name, failures, |name| Ok((name.clone(), source.state(name)?)))
        {
            let owner = if families.get(&name.parent()).is_some_and(|it| it.partitions > 0) {
                name.parent()
            } else {
                name.clone()
            };
            let plain = || Family { name: name.clone(), partitions: 0, parts: Vec::new() };
            families.entry(owner).or_insert_with(plain).parts.push((name, state));
        }
        Ok(Survey { namespace, description, families: families.into_values().collect() })
    }

    pub fn parts(&self) -> impl Iterator<Item = &(TopicName, TopicState)> {
        self.families.iter().flat_map(|family| &family.parts)
    }

    pub fn row(&self) -> [String; 5] {
        let sum = |figure: fn(&TopicState) -> u64| self.parts().map(|(_, state)| figure(state)).sum::<u64>();
        [
            self.namespace.to_string(),
            self.families.len().to_string(),
            self.families.iter().map(|family| family.subscriptions().len()).sum::<usize>().to_string(),
            sum(|state| state.entries).to_string(),
            BinaryBytes(sum(|state| state.bytes)).to_string(),
        ]
    }
}

pub const COLUMNS: [&str; 5] = ["NAMESPACE", "TOPICS", "SUBSCRIPTIONS", "ENTRIES", "SIZE"];
