//! One pass over everything that is to be copied, and the order of its steps.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use anyhow::{Context, bail};
use indicatif::{BinaryBytes, ProgressBar, ProgressFinish, ProgressStyle};
use parking_lot::Mutex;
use serde_json::Value;

use super::copy::TopicCopy;
use super::policies::{self, Setting};
use super::report::Findings;
use super::source::{Source, TopicState};
use super::target::Target;
use crate::cli::output::{self, counted, items};
use crate::cli::paths::{schema_path, topic_path};
use crate::client::encode;
use crate::model::name::{Namespace, TopicName};

const WORKERS: usize = 8;
const ATTEMPTS: u32 = 4;
const RETRY_PAUSE: Duration = Duration::from_millis(500);
/// So many failures mean that a broker is away, and the rest is not tried.
const FAILURES_MAX: usize = 20;
/// The settings of `broker.conf` that decide what is kept, and that both sides tell.
const DEFAULTS: [&str; 3] = ["brokerDeduplicationEnabled", "ttlDurationDefaultInSeconds", "maxMessageSize"];

/// A plain topic, or a partitioned one with those of its partitions that exist.
struct Family {
    name: TopicName,
    /// 0 for a plain topic.
    partitions: u64,
    parts: Vec<(TopicName, TopicState)>,
}

/// What Pulsar has in one namespace.
struct Survey {
    namespace: Namespace,
    description: Value,
    families: Vec<Family>,
}

fn with_retries<T>(work: impl Fn() -> anyhow::Result<T>) -> anyhow::Result<T> {
    for attempt in 1..ATTEMPTS {
        match work() {
            Err(_) => std::thread::sleep(RETRY_PAUSE * attempt),
            done => return done,
        }
    }
    work()
}

/// The results of those that succeed, in no order. The others are added to `failures` under their names.
fn in_parallel<'a, T: Sync, R: Send>(
    all: &'a [T],
    name: fn(&T) -> &TopicName,
    failures: &Findings,
    work: impl Fn(&'a T) -> anyhow::Result<R> + Sync,
) -> Vec<R> {
    let (next, failed, results) = (AtomicUsize::new(0), AtomicUsize::new(0), Mutex::new(Vec::new()));
    let worker = || {
        while let Some(item) = all.get(next.fetch_add(1, Relaxed)).filter(|_| failed.load(Relaxed) < FAILURES_MAX) {
            match with_retries(|| work(item)) {
                Ok(result) => results.lock().push(result),
                Err(error) => {
                    failed.fetch_add(1, Relaxed);
                    failures.add(name(item), format!("{error:#}"));
                }
            }
        }
    };
    std::thread::scope(|scope| {
        for _ in 0..WORKERS.min(all.len()) {
            scope.spawn(worker);
        }
    });
    results.into_inner()
}

impl Family {
    fn subscriptions(&self) -> BTreeSet<&String> {
        self.parts.iter().flat_map(|(_, state)| state.subscriptions.keys()).collect()
    }

    fn settings(&self, source: &Source, description: &Value, left_out: &Findings) -> anyhow::Result<Vec<Setting>> {
        for (name, _) in
            self.parts.iter().flat_map(|(_, state)| &state.subscriptions).filter(|(_, it)| it.is_replicated)
        {
            left_out.add(&self.name, format!("{name:?} is copied as a subscription that is not replicated"));
        }
        policies::of_topic(source, &self.name, description, self.subscriptions().into_iter(), left_out)
    }

    fn schemas(&self, source: &Source) -> anyhow::Result<Value> {
        Ok(source.get_unless(&format!("{}/schemas", schema_path(&self.name)), &[404])?["getSchemaResponses"].take())
    }
}

impl Survey {
    fn of(source: &Source, namespace: Namespace, failures: &Findings) -> anyhow::Result<Survey> {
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

    fn parts(&self) -> impl Iterator<Item = &(TopicName, TopicState)> {
        self.families.iter().flat_map(|family| &family.parts)
    }

    fn row(&self) -> [String; 5] {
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

const COLUMNS: [&str; 5] = ["NAMESPACE", "TOPICS", "SUBSCRIPTIONS", "ENTRIES", "SIZE"];

pub fn dry_run(source: &Source) -> anyhow::Result<()> {
    let (left_out, failures, mut rows) = (Findings::default(), Findings::default(), Vec::new());
    for namespace in source.namespaces()? {
        let survey = Survey::of(source, namespace, &failures)?;
        policies::of_namespace(source, &survey.namespace, &survey.description, &left_out);
        let settings = |family: &Family| family.settings(source, &survey.description, &left_out);
        in_parallel(&survey.families, |family| &family.name, &failures, settings);
        rows.push(survey.row());
    }
    output::table(COLUMNS, rows)?;
    left_out.add("everywhere", "message ids change, and redelivery counts start again");
    left_out.add("everywhere", "without --batch-acks, a half-acknowledged batch is delivered again whole");
    left_out.add("everywhere", "broker.conf, functions and connectors");
    left_out.show("This will not carry over:")?;
    failures.show("This cannot be read:")?;
    if failures.is_empty() { output::line("Nothing was changed.") } else { bail!("not every topic can be read") }
}

pub struct Migration {
    source: Source,
    target: Target,
    left_out: Findings,
    entries_copied: AtomicU64,
    /// What earlier passes have copied. A pass that follows skips whatever is still the same.
    descriptions: BTreeMap<Namespace, Value>,
    states: BTreeMap<TopicName, TopicState>,
}

fn progress_bar(survey: &Survey) -> ProgressBar {
    let style = ProgressStyle::with_template("{msg} {wide_bar} {bytes}/{total_bytes} {binary_bytes_per_sec}");
    ProgressBar::new(survey.parts().map(|(_, state)| state.bytes).sum())
        .with_style(style.expect("the template is valid"))
        .with_message(survey.namespace.to_string())
        .with_finish(ProgressFinish::AndClear)
}

impl Migration {
    pub fn new(source: Source, target: Target) -> Migration {
        let (left_out, entries_copied, descriptions, states) = Default::default();
        Migration { source, target, left_out, entries_copied, descriptions, states }
    }

    /// Returns those that have to wait for the end.
    fn set(&self, settings: Vec<Setting>) -> anyhow::Result<Vec<Setting>> {
        let (last, now): (Vec<_>, Vec<_>) = settings.into_iter().partition(|setting| setting.is_last);
        now.iter().try_for_each(|setting| self.target.set(setting, &self.left_out))?;
        Ok(last)
    }

    fn create_namespace(&self, Survey { namespace, description, .. }: &Survey) -> anyhow::Result<Vec<Setting>> {
        let tenant = self.source.get(&format!("/admin/v2/tenants/{}", encode(&namespace.tenant)))?;
        self.target.create_namespace(namespace, &tenant["adminRoles"])?;
        self.set(policies::of_namespace(&self.source, namespace, description, &self.left_out))
    }

    /// Everything that has to be there before its first message.
    fn create_topic(&self, family: &Family, description: &Value) -> anyhow::Result<Vec<Setting>> {
        self.target.create_topic(&family.name, family.partitions)?;
        self.target.add_schemas(&family.name, items(&family.schemas(&self.source)?))?;
        for (part, state) in &family.parts {
            for (name, subscription) in &state.subscriptions {
                self.target.create_subscription(part, name, &subscription.properties)?;
            }
        }
        // Its policies take thirty requests, so a pass that follows leaves those of a known topic to the last one.
        if family.parts.iter().any(|(part, _)| self.states.contains_key(part)) {
            return Ok(Vec::new());
        }
        self.set(family.settings(&self.source, description, &self.left_out)?)
    }

    fn copy_of<'a>(&'a self, topic: &'a TopicName, progress: &'a ProgressBar) -> TopicCopy<'a> {
        TopicCopy { source: &self.source, target: &self.target, topic, progress }
    }

    /// Returns the settings that have to wait for the end. All topics are created before any gets entries, because
    /// a dead-letter topic is known by the subscription that it is named after.
    fn copy(&mut self, survey: &Survey, with_batches: bool, failures: &Findings) -> anyhow::Result<Vec<Setting>> {
        let mut last = Vec::new();
        if self.descriptions.get(&survey.namespace) != Some(&survey.description) {
            last = with_retries(|| self.create_namespace(survey)).with_context(|| survey.namespace.to_string())?;
            self.descriptions.insert(survey.namespace.clone(), survey.description.clone());
        }
        let is_copied = |(name, state): &(TopicName, TopicState)| self.states.get(name) == Some(state);
        let changed: Vec<_> =
            survey.families.iter().filter(|it| it.parts.is_empty() || !it.parts.iter().all(is_copied)).collect();
        let mut parts = Vec::new();
        for (family, settings) in
            in_parallel(&changed, |it| &it.name, failures, |&it| Ok((it, self.create_topic(it, &survey.description)?)))
        {
            parts.extend(family.parts.iter().filter(|part| !is_copied(part)));
            last.extend(settings);
        }
        let progress = if self.states.is_empty() { progress_bar(survey) } else { ProgressBar::hidden() };
        let copy = |&(name, state): &&(TopicName, TopicState)| {
            let copy = self.copy_of(name, &progress);
            self.entries_copied.fetch_add(copy.entries(state)?, Relaxed);
            copy.cursors(state, with_batches)?;
            Ok((name.clone(), state.clone()))
        };
        let copied = in_parallel(&parts, |part| &part.0, failures, copy);
        self.states.extend(copied);
        Ok(last)
    }

    pub fn catch_up(&mut self) -> anyhow::Result<()> {
        let failures = Findings::default();
        for namespace in self.source.namespaces()? {
            self.copy(&Survey::of(&self.source, namespace, &failures)?, false, &failures)?;
        }
        failures.show("This has failed, and will be tried again:")
    }

    /// Compares a topic. If both sides agree, it is also compacted and terminated where Pulsar's is.
    fn settle(&self, family: &Family, differences: &Findings) -> anyhow::Result<()> {
        let versions =
            |all: Value| Vec::from_iter(items(&all).iter().map(|it| (it["version"].clone(), it["type"].clone())));
        let ours = versions(self.target.schemas(&family.name)?);
        if !versions(family.schemas(&self.source)?).iter().all(|version| ours.contains(version)) {
            differences.add(&family.name, "Pulsar has a schema version that Ebbline lacks");
        }
        for (name, state) in &family.parts {
            let found = self.copy_of(name, &ProgressBar::hidden()).differences(state)?;
            if found.is_empty() && state.is_compacted {
                self.target.compact(name)?;
            }
            if found.is_empty() && state.is_terminated {
                self.target.terminate(name)?;
            }
            for difference in found {
                differences.add(name, difference);
            }
        }
        Ok(())
    }

    /// Returns whether both sides agree on the namespace.
    fn finish_namespace(&mut self, survey: &Survey, with_batches: bool, problems: &Findings) -> anyhow::Result<bool> {
        self.states.clear();
        let last = self.copy(survey, with_batches, problems)?;
        let is_copied = |family: &&Family| family.parts.iter().all(|(name, _)| self.states.contains_key(name));
        let copied: Vec<_> = survey.families.iter().filter(is_copied).collect();
        in_parallel(&copied, |family| &family.name, problems, |family| self.settle(family, problems));
        if problems.is_empty() {
            last.iter().try_for_each(|setting| with_retries(|| self.target.set(setting, &self.left_out)))?;
        } else if !last.is_empty() {
            problems.add(&survey.namespace, "its TTLs, quotas, expiry and caps are not set until both sides agree");
        }
        Ok(problems.is_empty())
    }

    /// The last pass looks at everything again, and compares.
    pub fn finish(mut self, with_batches: bool) -> anyhow::Result<()> {
        self.descriptions.clear();
        let (mut rows, mut differing) = (Vec::new(), 0);
        for namespace in self.source.namespaces()? {
            let problems = Findings::default();
            let survey = Survey::of(&self.source, namespace, &problems)?;
            differing += u64::from(!self.finish_namespace(&survey, with_batches, &problems)?);
            problems.show(&format!("{} differs:", survey.namespace))?;
            rows.push(survey.row());
        }
        let (theirs, ours) = (&self.source.settings, self.target.default_settings()?);
        for key in DEFAULTS.into_iter().filter(|&key| theirs[key].is_string() && theirs[key] != ours[key]) {
            self.left_out
                .add("broker.conf", format!("{key} is {} in Pulsar, and {} in Ebbline", theirs[key], ours[key]));
        }
        output::table(COLUMNS, rows)?;
        self.left_out.show("This has not carried over:")?;
        let copied = counted(self.entries_copied.into_inner(), "entry", "entries");
        match differing {
            0 => output::line(format!("Copied {copied}. Both sides agree.")),
            _ => bail!(
                "copied {copied}, and the two sides differ in {}; running it again goes on from here",
                counted(differing, "namespace", "namespaces")
            ),
        }
    }
}
