//! Prometheus's text format.

use std::fmt::{Display, Write};

use crate::shard::Histogram;

/// `_total` makes it a counter.
pub fn heading(name: &str, help: &str) -> String {
    format!("# HELP {name} {help}\n# TYPE {name} {}\n", if name.ends_with("_total") { "counter" } else { "gauge" })
}

pub fn label(value: impl ToString) -> String {
    value.to_string().replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n")
}

/// Each row is its labels and its figure. A metric without a row is left out.
pub fn metric<F: Display>(name: &str, help: &str, rows: impl IntoIterator<Item = (String, F)>) -> String {
    let lines: String = rows.into_iter().map(|(labels, figure)| format!("{name}{{{labels}}} {figure}\n")).collect();
    if lines.is_empty() { lines } else { heading(name, help) + &lines }
}

pub fn histogram(name: &str, help: &str, histogram: &Histogram) -> String {
    let (mut text, mut total) = (format!("# HELP {name} {help}\n# TYPE {name} histogram\n"), 0);
    for (bound, count) in histogram.cumulative() {
        let bound = if bound.is_finite() { bound.to_string() } else { "+Inf".into() };
        _ = writeln!(text, "{name}_bucket{{le=\"{bound}\"}} {count}");
        total = count;
    }
    text + &format!("{name}_sum {}\n{name}_count {total}\n", histogram.sum_seconds())
}
