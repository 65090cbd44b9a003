//! Measuring and printing.

use std::io::Write;
use std::time::Duration;

use hdrhistogram::Histogram;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use serde_json::{Value, json};

pub const MIB: f64 = (1 << 20) as f64;

pub struct Latency(Histogram<u64>);

impl Default for Latency {
    fn default() -> Latency {
        Latency(Histogram::new_with_max(3_600_000_000, 3).expect("the bounds are valid"))
    }
}

impl Latency {
    pub fn record(&mut self, latency: Duration, count: u64) {
        self.0.saturating_record_n(latency.as_micros() as u64, count);
    }

    pub fn count(&self) -> u64 {
        self.0.len()
    }

    pub fn microseconds(&self, percentile: f64) -> u64 {
        self.0.value_at_percentile(percentile)
    }

    pub fn describe(&self) -> Value {
        let at = |percentile| self.microseconds(percentile);
        json!({ "p50": at(50.0), "p90": at(90.0), "p99": at(99.0), "p999": at(99.9), "max": self.0.max() })
    }
}

pub fn rounded(number: f64) -> f64 {
    (number * 1000.0).round() / 1000.0
}

pub fn mib(bytes: u64) -> f64 {
    rounded(bytes as f64 / MIB)
}

pub fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    rounded((values[values.len() / 2] + values[(values.len() - 1) / 2]) / 2.0)
}

/// A bar on stderr, if that is a terminal, which goes when it is dropped.
pub fn progress(what: &str, length: u64) -> ProgressBar {
    let style = ProgressStyle::with_template("{msg:32} {wide_bar} {percent:>3}%").expect("the template is valid");
    ProgressBar::new(length).with_style(style).with_message(what.to_owned()).with_finish(ProgressFinish::AndClear)
}

pub fn seconds(text: &str) -> Result<Duration, &'static str> {
    let seconds = text.parse::<f64>().ok().filter(|seconds| (0.01..=86_400.0).contains(seconds));
    seconds.map(Duration::from_secs_f64).ok_or("give a number of seconds, up to a day")
}

/// Every figure under its dotted path.
pub fn flatten(results: &Value) -> Vec<(String, &Value)> {
    let Value::Object(fields) = results else { return vec![(String::new(), results)] };
    let within = |(key, value)| {
        flatten(value)
            .into_iter()
            .map(move |(rest, value)| (format!("{key}.{rest}").trim_end_matches('.').into(), value))
    };
    fields.iter().flat_map(within).collect()
}

pub fn print(results: &Value, as_json: bool) -> anyhow::Result<()> {
    let lines = || flatten(results).iter().map(|(name, value)| format!("{name:52} {value}\n")).collect();
    let text: String = if as_json { format!("{results}\n") } else { lines() };
    Ok(std::io::stdout().write_all(text.as_bytes())?)
}
