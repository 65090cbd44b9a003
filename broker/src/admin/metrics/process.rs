//! The metrics of the process and of its connections, under the names that Pulsar's dashboards use.

use std::fs;
use std::sync::atomic::Ordering::Relaxed;

use rustix::param::{clock_ticks_per_second, page_size};
use rustix::process::{Resource, getrlimit};

use super::text::metric;
use crate::node::site::Site;

/// A field of `/proc/self/stat`, by its number in proc(5).
fn field(stat: &str, number: usize) -> Option<f64> {
    stat.rsplit_once(") ")?.1.split(' ').nth(number - 3)?.parse().ok()
}

fn boot_time() -> Option<f64> {
    fs::read_to_string("/proc/stat").ok()?.lines().find_map(|line| line.strip_prefix("btime "))?.parse().ok()
}

/// What the kernel does not tell is left out.
pub fn metrics(site: &Site, labels: &str) -> String {
    let stat = fs::read_to_string("/proc/self/stat").unwrap_or_default();
    let seconds = |number| Some(field(&stat, number)? / clock_ticks_per_second() as f64);
    let sum = |first: Option<f64>, second: Option<f64>| Some(first? + second?);
    let closed = site.connections_closed.load(Relaxed) as f64;
    let opened = site.connections_opened.load(Relaxed) as f64;
    [
        ("process_cpu_seconds_total", "CPU time, in user and kernel mode.", sum(seconds(14), seconds(15))),
        ("process_start_time_seconds", "When the process started.", sum(boot_time(), seconds(22))),
        ("process_virtual_memory_bytes", "Address space.", field(&stat, 23)),
        ("process_resident_memory_bytes", "Memory in use.", field(&stat, 24).map(|pages| pages * page_size() as f64)),
        ("process_open_fds", "Open files.", fs::read_dir("/proc/self/fd").ok().map(|files| files.count() as f64)),
        ("process_max_fds", "The limit on open files.", getrlimit(Resource::Nofile).current.map(|most| most as f64)),
        ("pulsar_active_connections", "Connections of Pulsar clients.", Some(opened - closed)),
        ("pulsar_connection_created_total_count", "Connections accepted.", Some(opened)),
        ("pulsar_connection_closed_total_count", "Connections that have ended.", Some(closed)),
    ]
    .map(|(name, help, figure)| metric(name, help, figure.map(|figure| (labels.into(), figure))))
    .concat()
}
