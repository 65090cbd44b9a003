//! Pulsar's storage metrics of one topic. Each bucket counts the entries of the last minute that no lower one has.

use crate::model::time::Now;
use crate::shard::Traffic;

const LATENCY: &str = "Entries of the last minute, by the milliseconds that they took to become durable.";
const SIZE: &str = "Entries of the last minute, by their bytes.";

pub const OF_STORAGE: [(&str, &str); 25] = [
    ("pulsar_storage_write_rate", "Entries stored a second."),
    ("pulsar_storage_read_rate", "Entries delivered a second."),
    ("pulsar_storage_write_latency_le_0_5", LATENCY),
    ("pulsar_storage_write_latency_le_1", LATENCY),
    ("pulsar_storage_write_latency_le_5", LATENCY),
    ("pulsar_storage_write_latency_le_10", LATENCY),
    ("pulsar_storage_write_latency_le_20", LATENCY),
    ("pulsar_storage_write_latency_le_50", LATENCY),
    ("pulsar_storage_write_latency_le_100", LATENCY),
    ("pulsar_storage_write_latency_le_200", LATENCY),
    ("pulsar_storage_write_latency_le_1000", LATENCY),
    ("pulsar_storage_write_latency_overflow", LATENCY),
    ("pulsar_storage_write_latency_count", "Entries stored in the last minute."),
    ("pulsar_storage_write_latency_sum", "The milliseconds that those took together."),
    ("pulsar_entry_size_le_128", SIZE),
    ("pulsar_entry_size_le_512", SIZE),
    ("pulsar_entry_size_le_1_kb", SIZE),
    ("pulsar_entry_size_le_2_kb", SIZE),
    ("pulsar_entry_size_le_4_kb", SIZE),
    ("pulsar_entry_size_le_16_kb", SIZE),
    ("pulsar_entry_size_le_100_kb", SIZE),
    ("pulsar_entry_size_le_1_mb", SIZE),
    ("pulsar_entry_size_le_overflow", SIZE),
    ("pulsar_entry_size_count", "Entries stored in the last minute."),
    ("pulsar_entry_size_sum", "Their bytes."),
];

/// In the order of [`OF_STORAGE`].
pub fn figures(traffic: Traffic, now: Now) -> Box<[f64]> {
    let mut figures = vec![traffic.written.rates(now).0, traffic.delivered.rates(now).0];
    let minute = traffic.last_minute(now.steady);
    for (buckets, unit) in [(&minute.latency_us[..], 1000.0), (&minute.size[..], 1.0)] {
        let (sum, counts) = buckets.split_last().expect("there are buckets");
        figures.extend(counts.iter().map(|&count| count as f64));
        figures.extend([counts.iter().sum::<u64>() as f64, *sum as f64 / unit]);
    }
    figures.into()
}
