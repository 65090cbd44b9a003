//! Ledgers that were written in turns end up in long extents, and no crash on the way loses anything.

mod common;

use std::time::Duration;

use common::{Entries, contents, noise, open_with, release, rest, simulate};
use ebbline_ledger::{Access, Batch, FakeDisk, Log, Owner, Rollover, Store, Tags, inspect};

const SEGMENT: u64 = 256 << 10;
const LEDGERS: u64 = 160;
/// Forty of these fill four blocks, so no segment is moved for its padding.
const ENTRY_BYTES: usize = 390;

async fn open(disk: &FakeDisk) -> Store {
    open_with(disk, Access::Write, SEGMENT).await.unwrap()
}

async fn interleaved(disk: &FakeDisk, entries_each: u64) -> (Store, Entries) {
    let store = open(disk).await;
    let mut logs: Vec<_> =
        (0..LEDGERS).map(|owner| Log::new(&store, Owner([owner, 0, 0]), Rollover::default())).collect();
    for first in (0..entries_each * LEDGERS).step_by(40) {
        let mut batch = Batch::default();
        for number in first..first + 40 {
            logs[(number % LEDGERS) as usize]
                .append(&mut batch, Tags::default(), noise(number, ENTRY_BYTES), 0)
                .unwrap();
        }
        store.commit(batch).await.unwrap();
    }
    let written = contents(&store).await;
    (store, written)
}

fn extent_count(store: &Store) -> usize {
    inspect::segments(store).iter().map(|segment| segment.extents.len()).sum()
}

#[test]
fn old_slivers_are_put_together_once_and_within_bounded_space() {
    simulate(async {
        let disk = FakeDisk::new(1);
        let (store, written) = interleaved(&disk, 600).await;
        let (extents, used, mut most_used) = (extent_count(&store), disk.used_bytes(), 0);
        for _ in 0..300 {
            tokio::time::sleep(Duration::from_millis(200)).await;
            most_used = most_used.max(disk.used_bytes());
        }
        let stats = store.stats();
        assert!(extent_count(&store) < extents / 10, "{} of {extents} extents", extent_count(&store));
        assert!(stats.moved_bytes <= stats.live.bytes, "{stats:?}");
        assert!(most_used < used + 40 * SEGMENT, "{most_used} bytes, from {used}");
        assert_eq!(contents(&store).await, written);
        rest(600).await;
        assert_eq!(store.stats().written_bytes, stats.written_bytes);
    });
}

#[test]
fn young_entries_stay_where_they_are() {
    simulate(async {
        let (store, _) = interleaved(&FakeDisk::new(2), 40).await;
        rest(5).await;
        assert_eq!(store.stats().moved_bytes, 0);
    });
}

#[test]
fn a_power_cut_during_regrouping_loses_nothing_and_revives_nothing() {
    for step in (0..).step_by(3) {
        let has_finished = simulate(async {
            let disk = FakeDisk::new(step);
            let (store, mut written) = interleaved(&disk, 36).await;
            let released: Vec<_> = written.keys().copied().step_by(97).collect();
            tokio::time::sleep(Duration::from_millis(9800)).await;
            disk.cut_power_after(step);
            // While some of them are on the move.
            let release_slowly = async {
                for position in released {
                    let mut batch = Batch::default();
                    batch.release(position.ledger, [position.entry].into());
                    tokio::time::sleep(Duration::from_millis(10)).await;
                    if store.commit(batch).await.is_err() {
                        return Some(position);
                    }
                    written.remove(&position);
                }
                None
            };
            let in_doubt = release_slowly.await;
            rest(5).await;
            let has_finished = disk.has_power();
            assert!(!has_finished || extent_count(&store) < 6 * LEDGERS as usize, "it never regrouped");

            let store = open(&disk.reboot()).await;
            release(&store, in_doubt.iter()).await;
            written.retain(|position, _| Some(*position) != in_doubt);
            assert!(contents(&store).await == written && store.damage().is_empty(), "cut at step {step}");
            has_finished
        });
        if has_finished {
            break;
        }
    }
}
