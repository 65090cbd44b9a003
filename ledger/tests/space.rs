//! Released bytes come back, also on a full disk, and queries agree with a scan wherever entries lie.

mod common;

use common::{SEGMENT, SORTED, Workload, contents, open, rest, simulate};
use ebbline_ledger::FakeDisk;
use ebbline_ledger::{Batch, Log, Owner, Position, Rollover, Store, Tags};

/// Open and ready segments, the reserve, the manifest and the tolerated waste.
const FIXED: u64 = 8 * SEGMENT;

async fn append(store: &Store, log: &mut Log, count: usize) -> Vec<Position> {
    let mut batch = Batch::default();
    let noise = || (0..1000).map(|_| fastrand::u8(..)).collect();
    let positions = (0..count).map(|_| log.append(&mut batch, Tags::default(), noise(), 0).unwrap()).collect();
    store.commit(batch).await.unwrap();
    positions
}

async fn release(store: &Store, positions: impl Iterator<Item = &Position>) {
    let mut batch = Batch::default();
    positions.for_each(|position| batch.release(position.ledger, [position.entry].into()));
    store.commit(batch).await.unwrap();
}

async fn filled(disk: &FakeDisk, batches: usize) -> (Store, Log, Vec<Position>) {
    let store = open(disk).await.unwrap();
    let (mut log, mut positions) = (Log::new(&store, Owner::default(), Rollover::default()), Vec::new());
    while positions.len() < batches * 12 && !store.is_full() {
        positions.extend(append(&store, &mut log, 12).await);
    }
    (store, log, positions)
}

#[test]
fn disk_follows_live_bytes_by_moving_scattered_survivors_and_punching_around_clustered_ones() {
    for (keep, of, moves) in [(1, 10, true), (30, 60, false)] {
        simulate(async {
            let disk = FakeDisk::new(1);
            let (store, _, positions) = filled(&disk, 300).await;
            for chunk in positions.chunks(600) {
                release(&store, chunk.iter().filter(|position| position.entry % of >= keep)).await;
            }
            let before = contents(&store).await;
            rest(10).await;
            let stats = store.stats();
            assert!(disk.used_bytes() <= stats.live.bytes * 5 / 4 + FIXED, "{} bytes for {stats:?}", disk.used_bytes());
            assert_eq!(stats.disk_bytes, disk.used_bytes());
            assert!(!moves || stats.moved_bytes > stats.live.bytes / 2);
            assert_eq!(contents(&open(&disk.reboot()).await.unwrap()).await, before);
        });
    }
}

#[test]
fn a_steady_queue_reuses_its_segments_and_copies_nothing() {
    simulate(async {
        let disk = FakeDisk::new(2);
        let (store, mut log, mut previous) = filled(&disk, 1).await;
        for _ in 0..500 {
            let next = append(&store, &mut log, 12).await;
            release(&store, std::mem::replace(&mut previous, next).iter()).await;
            assert!(disk.used_bytes() < 2 * FIXED);
        }
        assert_eq!(store.stats().moved_bytes, 0);
    });
}

#[test]
fn a_full_disk_restarts_takes_releases_and_recovers_its_space() {
    simulate(async {
        let mut disk = FakeDisk::new(3);
        disk.set_capacity(32 * SEGMENT);
        let (mut store, _, positions) = filled(&disk, 1000).await;
        assert!(store.is_full() && positions.len() as u64 * 1000 > 16 * SEGMENT);
        // Someone else takes whatever is left.
        disk.set_capacity(disk.used_bytes());
        for _ in 0..10 {
            disk = disk.reboot();
            store = open(&disk).await.unwrap();
            release(&store, positions[..1].iter()).await;
            rest(2).await;
        }
        assert_eq!(contents(&store).await.len(), positions.len() - 1);
        for chunk in positions.chunks(600) {
            release(&store, chunk.iter().filter(|position| position.entry % 100 != 1)).await;
        }
        rest(10).await;
        assert!(!store.is_full());
    });
}

#[test]
fn queries_by_tag_agree_with_a_scan() {
    simulate(async {
        let (disk, mut workload) = (FakeDisk::new(4), Workload::new(4));
        workload.releases_in_ten = 6;
        let store = open(&disk).await.unwrap();
        workload.run(&store, 60).await.unwrap();
        rest(6).await;
        workload.run(&store, 10).await.unwrap();
        assert!(store.stats().moved_bytes > 0);

        let ledgers = store.ledgers();
        let mut expected: Vec<_> = workload
            .confirmed
            .iter()
            .map(|(&position, (tags, _))| (tags[SORTED], position))
            .filter(|key| key.0 > 0)
            .collect();
        expected.sort();
        let mut paged = Vec::new();
        loop {
            let after = paged.last().copied().unwrap_or_default();
            let page = store.ascending(ledgers.iter().map(|ledger| (ledger.id, &ledger.live)), SORTED, after, 7);
            if page.is_empty() {
                break;
            }
            paged.extend(page);
        }
        assert_eq!(paged, expected);

        for ledger in &ledgers {
            let selected = store.select(ledger.id, &ledger.live, SORTED, 10..=30);
            let wanted =
                expected.iter().filter(|(value, position)| position.ledger == ledger.id && (10..=30).contains(value));
            assert_eq!(selected, wanted.clone().map(|(_, position)| position.entry).collect());
            assert_eq!(
                store.measure(ledger.id, &selected).bytes,
                wanted.map(|(_, position)| workload.confirmed[position].1.len() as u64).sum::<u64>()
            );
        }
    });
}
