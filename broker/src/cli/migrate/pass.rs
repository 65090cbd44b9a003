//! One pass over everything that is to be copied, and the order of its steps.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use anyhow::{Context, bail};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use serde_json::Value;

use super::copy::TopicCopy;
use super::extras::Extras;
use super::policies::{self, Setting};
use super::report::Findings;
use super::source::{Source, TopicState};
use super::survey::{COLUMNS, Family, Survey};
use super::target::{Target, import_path};
use super::workers::{in_parallel, with_retries};
use crate::cli::output::{self, counted, items};
use crate::client::encode;
use crate::model::name::{Namespace, TopicName};

/// The settings of `broker.conf` that decide what is kept, and that both sides tell.
const DEFAULTS: [&str; 3] = ["brokerDeduplicationEnabled", "ttlDurationDefaultInSeconds", "maxMessageSize"];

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
    source.note_unknown_defaults(&left_out);
    left_out.show("This will not carry over:")?;
    failures.show("This cannot be read:")?;
    if failures.is_empty() { output::line("Nothing was changed.") } else { bail!("not every topic can be read") }
}

pub struct Migration {
    source: Source,
    target: Target,
    left_out: Findings,
    extras: Findings,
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
        let (left_out, extras, entries_copied, descriptions, states) = Default::default();
        Migration { source, target, left_out, extras, entries_copied, descriptions, states }
    }

    /// Returns their paths.
    fn set(&self, settings: Vec<Setting>) -> anyhow::Result<BTreeSet<String>> {
        settings.iter().try_for_each(|setting| self.target.set(setting, &self.left_out))?;
        Ok(settings.into_iter().map(|setting| setting.path).collect())
    }

    fn create_namespace(&self, Survey { namespace, description, .. }: &Survey) -> anyhow::Result<BTreeSet<String>> {
        let tenant = self.source.get(&format!("/admin/v2/tenants/{}", encode(&namespace.tenant)))?;
        self.target.create_namespace(namespace, &tenant["adminRoles"])?;
        self.target.begin_import(namespace)?;
        self.set(policies::of_namespace(&self.source, namespace, description, &self.left_out))
    }

    /// Everything that has to be there before its first message.
    fn create_topic(&self, family: &Family, description: &Value) -> anyhow::Result<BTreeSet<String>> {
        self.target.create_topic(&family.name, family.partitions)?;
        self.target.add_schemas(&family.name, items(&family.schemas(&self.source)?))?;
        for (part, state) in &family.parts {
            for (name, subscription) in &state.subscriptions {
                self.target.create_subscription(part, name, &subscription.properties)?;
            }
        }
        // Its policies take thirty requests, so a pass that follows leaves those of a known topic to the last one.
        if family.parts.iter().any(|(part, _)| self.states.contains_key(part)) {
            return Ok(BTreeSet::new());
        }
        self.set(family.settings(&self.source, description, &self.left_out)?)
    }

    fn copy_of<'a>(&'a self, topic: &'a TopicName, progress: &'a ProgressBar) -> TopicCopy<'a> {
        TopicCopy { source: &self.source, target: &self.target, topic, progress }
    }

    /// Returns the paths of the settings that it has copied. All topics are created before any gets entries, because
    /// a dead-letter topic is known by the subscription that it is named after.
    fn copy(&mut self, survey: &Survey, with_batches: bool, failures: &Findings) -> anyhow::Result<BTreeSet<String>> {
        let mut paths = BTreeSet::new();
        if self.descriptions.get(&survey.namespace) != Some(&survey.description) {
            paths = with_retries(|| self.create_namespace(survey)).with_context(|| survey.namespace.to_string())?;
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
            paths.extend(settings);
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
        Ok(paths)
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
        let paths = self.copy(survey, with_batches, problems)?;
        let is_copied = |family: &&Family| family.parts.iter().all(|(name, _)| self.states.contains_key(name));
        let copied: Vec<_> = survey.families.iter().filter(is_copied).collect();
        in_parallel(&copied, |family| &family.name, problems, |family| self.settle(family, problems));
        if problems.is_empty() {
            let extras = Extras { target: &self.target, copied_paths: &paths, found: &self.extras };
            with_retries(|| extras.find_in_namespace(survey))?;
            in_parallel(&copied, |family| &family.name, problems, |family| extras.find_in_topic(family));
        }
        if problems.is_empty() {
            with_retries(|| self.target.end_import(&survey.namespace))?;
        } else {
            let path = import_path(&survey.namespace);
            let finding =
                format!("its TTLs, eviction, expiry and caps stay off until both sides agree, or until DELETE {path}");
            problems.add(&survey.namespace, finding);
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
        self.source.note_unknown_defaults(&self.left_out);
        self.left_out.show("This has not carried over:")?;
        self.extras.show("Only Ebbline has this. If it was removed from Pulsar meanwhile, remove it here too:")?;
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
