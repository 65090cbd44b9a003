//! What the kernel says of a process.

use std::time::Duration;

use anyhow::Context;

const MEMORY_SAMPLE_INTERVAL: Duration = Duration::from_millis(20);
/// `/proc` counts CPU time in these on every Linux.
const TICKS_PER_SECOND: f64 = 100.0;

#[derive(Clone, Copy)]
pub struct Process(pub u32);

impl Process {
    fn proc_file(&self, name: &str) -> anyhow::Result<String> {
        Ok(std::fs::read_to_string(format!("/proc/{}/{name}", self.0))?)
    }

    fn proc_number(&self, file: &str, label: &str) -> anyhow::Result<u64> {
        let number = self
            .proc_file(file)?
            .lines()
            .find_map(|line| line.strip_prefix(label)?.split_whitespace().next()?.parse().ok());
        number.with_context(|| format!("/proc has no {label}"))
    }

    pub fn anonymous_bytes(&self) -> anyhow::Result<u64> {
        Ok(self.proc_number("status", "RssAnon:")? << 10)
    }

    /// What the process has sent to the block layer.
    pub fn written_bytes(&self) -> anyhow::Result<u64> {
        self.proc_number("io", "write_bytes:")
    }

    pub fn cpu_seconds(&self) -> anyhow::Result<f64> {
        let stat = self.proc_file("stat")?;
        let user_and_system = stat.rsplit(") ").next().unwrap_or_default().split(' ').skip(11).take(2);
        Ok(user_and_system.map(str::parse::<f64>).sum::<Result<f64, _>>()? / TICKS_PER_SECOND)
    }

    /// Runs `work`, and also returns the CPU seconds that the process used meanwhile.
    pub async fn with_cpu<T>(&self, work: impl Future<Output = anyhow::Result<T>>) -> anyhow::Result<(T, f64)> {
        let before = self.cpu_seconds()?;
        Ok((work.await?, self.cpu_seconds()? - before))
    }

    /// Runs `work`, and also returns the most anonymous memory that the process had meanwhile.
    pub async fn with_peak_memory<T>(&self, work: impl Future<Output = anyhow::Result<T>>) -> anyhow::Result<(T, u64)> {
        let (mut work, mut peak) = (std::pin::pin!(work), 0);
        loop {
            let outcome = tokio::time::timeout(MEMORY_SAMPLE_INTERVAL, &mut work).await;
            peak = peak.max(self.anonymous_bytes()?);
            if let Ok(outcome) = outcome {
                return Ok((outcome?, peak));
            }
        }
    }
}
