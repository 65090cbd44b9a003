//! Released bytes come back, also on a full disk, and queries agree with a scan wherever entries lie.

mod common;

use common::{SEGMENT, SORTED, Workload, append_noise, contents, open, open_with, release, rest, simulate};
use ebbline_ledger::FakeDisk;
use ebbline_ledger::{Access, Error, Log, Owner, Position, Rollover, Store};

/// Open, ready and spare segments, the reserve, the manifest and the tolerated waste.
const FIXED_SEGMENTS: u64 = 8;

async fn append(store: &Store, log: &mut Log, count: usize) -> Vec<Position> {
    append_noise(store, log, count, 1000).await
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
    // Large enough for the rounding of small files to blocks not to count.
    const SEGMENT: u64 = 256 << 10;
    for (keep, of, moves) in [(1, 10, true), (120, 240, false)] {
        simulate(async {
            let disk = FakeDisk::new(1);
            open_with(&disk, Access::Write, SEGMENT).await.unwrap().close().await.unwrap();
            let (store, _, positions) = filled(&disk, 1200).await;
            for chunk in positions.chunks(600) {
                release(&store, chunk.iter().filter(|position| position.entry % of >= keep)).await;
            }
            let before = contents(&store).await;
            rest(10).await;
            let stats = store.stats();
            assert!(
                disk.used_bytes() <= stats.live.bytes * 5 / 4 + FIXED_SEGMENTS * SEGMENT,
                "{} bytes for {stats:?}",
                disk.used_bytes()
            );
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
            assert!(disk.used_bytes() < 2 * FIXED_SEGMENTS * SEGMENT);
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

#[test]
fn small_entries_take_no_more_than_their_stated_cost() {
    const SEGMENT: u64 = 512 << 10;
    simulate(async {
        let disk = FakeDisk::new(5);
        let store = open_with(&disk, Access::Write, SEGMENT).await.unwrap();
        let (mut log, mut positions) = (Log::new(&store, Owner::default(), Rollover::default()), Vec::new());
        while positions.len() < 600_000 {
            positions.extend(append_noise(&store, &mut log, 2000, 16).await);
        }
        for chunk in positions.chunks(20_000) {
            release(&store, chunk.iter().step_by(5)).await;
        }
        rest(10).await;
        let live = store.stats().live;
        assert!(
            disk.used_bytes() <= live.bytes * 5 / 4 + 24 * live.entries + FIXED_SEGMENTS * SEGMENT,
            "{} for {live:?}",
            disk.used_bytes()
        );
    });
}

#[test]
fn a_light_load_writes_little_more_than_a_block_for_each_commit() {
    const SEGMENT: u64 = 4 << 20;
    simulate(async {
        let store = open_with(&FakeDisk::new(6), Access::Write, SEGMENT).await.unwrap();
        let mut log = Log::new(&store, Owner::default(), Rollover::default());
        let mut run = async |commits: u64| {
            let written = store.stats().written_bytes;
            for _ in 0..commits / 100 {
                let mut positions = Vec::new();
                for _ in 0..99 {
                    positions.extend(append(&store, &mut log, 1).await);
                }
                release(&store, positions.iter()).await;
            }
            (store.stats().written_bytes - written) as f64 / (commits * 4096) as f64
        };
        run(4000).await;
        let blocks = run(8000).await;
        assert!(blocks < 1.05, "{blocks}");
    });
}

#[test]
fn a_disk_that_another_program_keeps_full_restarts_again_and_again_and_drains() {
    const SEGMENT: u64 = 2 << 20;
    simulate(async {
        let (mut disk, mut workload) = (FakeDisk::new(7), Workload::new(7));
        let mut store = open_with(&disk, Access::Write, SEGMENT).await.unwrap();
        workload.releases_in_ten = 0;
        workload.run(&store, 500).await.unwrap();
        disk.keep_full(true);
        for restart in 0..10 {
            disk.cut_power_after(5 + 3 * restart);
            assert!(matches!(workload.run(&store, 1000).await, Err(Error::Io { .. } | Error::Closed)));
            disk = disk.reboot();
            store = open_with(&disk, Access::Write, SEGMENT).await.unwrap();
            workload.check(&store, &format!("restart {restart}")).await;
        }
        // Past the end of a segment, whose index then has no room.
        workload.run(&store, 150).await.unwrap();
        rest(1).await;
        disk = disk.reboot();
        store = open_with(&disk, Access::Write, SEGMENT).await.unwrap();
        workload.check(&store, "without an index").await;
        assert!(store.is_full() && store.damage().is_empty());

        let kept = workload.confirmed.split_off(workload.confirmed.clone().keys().nth_back(100).unwrap());
        release(&store, workload.confirmed.keys()).await;
        rest(10).await;
        assert!(store.stats().reclaimed_bytes >= 2 * SEGMENT);
        disk.keep_full(false);
        rest(10).await;
        assert!(!store.is_full());
        assert_eq!(contents(&open_with(&disk.reboot(), Access::Write, SEGMENT).await.unwrap()).await, kept);
    });
}
