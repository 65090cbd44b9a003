//! What a migration has to tell at its end.

use std::collections::BTreeSet;
use std::fmt::Display;

use parking_lot::Mutex;

use crate::cli::output;

/// Lines that any thread adds to. Each is shown once, however many passes find it.
#[derive(Default)]
pub struct Findings(Mutex<BTreeSet<String>>);

impl Findings {
    pub fn add(&self, subject: impl Display, finding: impl Display) {
        self.0.lock().insert(output::printable(&format!("{subject}: {finding}")));
    }

    pub fn is_empty(&self) -> bool {
        self.0.lock().is_empty()
    }

    pub fn show(&self, heading: &str) -> anyhow::Result<()> {
        if !self.is_empty() {
            output::line(heading)?;
        }
        self.0.lock().iter().try_for_each(|line| output::line(format!("  {line}")))
    }
}
