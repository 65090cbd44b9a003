//! Damage is reported, costs only what it hit, and is never passed off as a shorter log.

mod common;

use common::{BLOCK, Workload, append_noise, contents, open, open_as, open_with, release, rest, simulate};
use ebbline_ledger::FakeDisk;
use ebbline_ledger::{Access, Error, Log, Owner, Position, ReadError, Rollover, Store, inspect};

async fn written(seed: u64, rounds: usize) -> (FakeDisk, Workload) {
    let (disk, mut workload) = (FakeDisk::new(seed), Workload::new(seed));
    workload.releases_in_ten = 0;
    let store = open(&disk).await.unwrap();
    workload.run(&store, rounds).await.unwrap();
    rest(1).await;
    (disk.reboot(), workload)
}

fn bytes_of(disk: &FakeDisk, file: &str) -> Vec<u8> {
    let mut copy = Vec::new();
    disk.damage(file, |bytes| copy = bytes.clone()).unwrap();
    copy
}

/// How many confirmed entries fail as corrupt. Every other one must be served unchanged.
async fn count_corrupt(store: &Store, workload: &Workload) -> usize {
    let mut corrupt = 0;
    for (&position, (_, payload)) in &workload.confirmed {
        match store.read_one(position).await {
            Ok(read) => assert_eq!(&read, payload),
            Err(ReadError::Corrupt(_)) => corrupt += 1,
            Err(other) => panic!("{position} vanished: {other}"),
        }
    }
    corrupt
}

#[test]
fn a_flipped_bit_anywhere_is_harmless_or_reported() {
    let (mut refused, mut corrupt) = (0, 0);
    for seed in 0..400 {
        simulate(async {
            let (disk, workload) = written(seed, 10).await;
            let mut random = fastrand::Rng::with_seed(seed);
            let file = random.choice(disk.files()).unwrap();
            let flip = |bytes: &mut Vec<u8>| {
                let used: Vec<usize> = (0..bytes.len()).filter(|&at| bytes[at] != 0).collect();
                bytes[random.choice(used).unwrap()] ^= 1 << random.u8(..8);
            };
            disk.damage(&file.name, flip).unwrap();
            match open(&disk).await {
                Ok(store) => {
                    let lost = count_corrupt(&store, &workload).await;
                    assert!(lost <= 1, "seed {seed}: one bit cost {lost} entries");
                    assert!(lost == 0 || !store.damage().is_empty(), "seed {seed}");
                    corrupt += lost.min(1);
                }
                Err(Error::Damaged(damage)) => {
                    assert!(damage.file == file.name && file.name.ends_with(".seg"), "seed {seed}: {damage}");
                    refused += 1;
                }
                Err(other) => panic!("seed {seed}: {other}"),
            }
        });
    }
    assert!(refused > 20 && corrupt > 20, "{refused} refusals, {corrupt} with corrupt entries");
}

#[test]
fn salvage_keeps_the_entries_around_damage_in_the_open_segment() {
    simulate(async {
        let (disk, mut workload) = written(1, 3).await;
        let (_, payload) = workload.confirmed.values().find(|entry| entry.1.len() > 100).unwrap();
        let flip = |bytes: &mut Vec<u8>| {
            let at = bytes.windows(payload.len()).position(|window| window == payload).unwrap();
            bytes[at] ^= 1;
        };
        disk.damage("0000000001.seg", flip).unwrap();
        assert!(matches!(open(&disk).await, Err(Error::Damaged(_))));
        assert_eq!(open_as(&disk, Access::Read).await.unwrap().damage().len(), 1);
        open_as(&disk, Access::Salvage).await.unwrap().close().await.unwrap();
        let store = open(&disk).await.unwrap();
        assert_eq!(count_corrupt(&store, &workload).await, 1);
        workload.run(&store, 2).await.unwrap();
    });
}

#[test]
fn a_missing_or_shortened_manifest_or_open_segment_stops_the_start() {
    for (file, length) in [("MANIFEST", 4 * BLOCK), ("MANIFEST", 0), ("0000000001.seg", 2 * BLOCK)] {
        simulate(async {
            let (disk, _) = written(2, 2).await;
            disk.damage(file, |bytes| bytes.truncate(length)).unwrap();
            assert!(
                matches!(open(&disk).await, Err(Error::Damaged(damage)) if damage.file == file),
                "{file} cut to {length}"
            );
        });
    }
}

#[test]
fn an_emptied_sealed_segment_costs_only_its_entries() {
    simulate(async {
        let (disk, workload) = written(3, 12).await;
        disk.damage("0000000001.seg", Vec::clear).unwrap();
        let store = open(&disk).await.unwrap();
        let first = &inspect::segments(&store)[0];
        let lost: Vec<Position> =
            inspect::verify(&store, first).await.unwrap().into_iter().map(|(position, _)| position).collect();
        assert_eq!(lost.len() as u64, first.live.entries);
        assert_eq!(count_corrupt(&store, &workload).await, lost.len());
        assert!(lost.len() < workload.confirmed.len());
    });
}

#[test]
fn junk_after_the_end_of_every_log_file_is_ignored() {
    simulate(async {
        let (disk, workload) = written(4, 12).await;
        for file in disk.files().iter().filter(|file| !file.name.ends_with(".idx")) {
            disk.damage(&file.name, |bytes| bytes.extend(b"EBFR junk".repeat(1000))).unwrap();
        }
        assert_eq!(contents(&open(&disk).await.unwrap()).await, workload.confirmed);
    });
}

#[test]
fn a_later_format_is_refused_by_name() {
    simulate(async {
        let (disk, _) = written(5, 1).await;
        let raise_version = |bytes: &mut Vec<u8>| {
            bytes[8] = inspect::FORMAT_VERSION as u8 + 1;
            let checksum = crc32fast::hash(&bytes[..60]);
            bytes[60..64].copy_from_slice(&checksum.to_le_bytes());
        };
        disk.damage("MANIFEST", raise_version).unwrap();
        assert!(
            matches!(open(&disk).await, Err(Error::Version { version, .. }) if version == inspect::FORMAT_VERSION + 1)
        );
    });
}

#[test]
fn a_lost_index_costs_nothing_and_heals() {
    simulate(async {
        let (disk, workload) = written(6, 12).await;
        disk.damage("0000000001.idx", Vec::clear).unwrap();
        let store = open(&disk).await.unwrap();
        assert_eq!(contents(&store).await, workload.confirmed);
        rest(5).await;
        assert!(store.stats().moved_bytes > 0);
        assert_eq!((contents(&store).await, store.damage()), (workload.confirmed, Vec::new()));
    });
}

#[test]
fn salvage_takes_back_the_segments_that_lost_manifest_records_listed() {
    // The header and the snapshot take four blocks, and the two copies of the first edit the next two.
    let harms: [fn(&mut Vec<u8>); 2] = [|bytes| bytes[4 * BLOCK..6 * BLOCK].fill(1), |bytes| bytes.truncate(4 * BLOCK)];
    let mut salvaged = 0;
    for (seed, harm) in (0..40).zip(harms.into_iter().cycle()) {
        simulate(async {
            let (disk, mut workload) = written(seed, 8 + seed as usize / 2).await;
            if !bytes_of(&disk, "MANIFEST")[8 * BLOCK..].starts_with(b"EBMR") {
                return;
            }
            disk.damage("MANIFEST", harm).unwrap();
            assert!(matches!(open(&disk).await, Err(Error::Damaged(_))), "seed {seed}");
            open_as(&disk, Access::Salvage).await.unwrap().close().await.unwrap();
            let store = open(&disk).await.unwrap();
            assert!(contents(&store).await == workload.confirmed, "seed {seed}");
            workload.run(&store, 2).await.unwrap();
            salvaged += 1;
        });
    }
    assert!(salvaged > 10, "{salvaged}");
}

/// A stopped store with whole, punched and cold segments, whose entries take a quarter of a block each.
async fn with_every_kind_of_segment() -> (FakeDisk, Workload) {
    let (disk, mut workload) = (FakeDisk::new(1), Workload::new(1));
    let store = open_with(&disk, Access::Write, 256 << 10).await.unwrap();
    let (mut log, mut positions) = (Log::new(&store, Owner::default(), Rollover::default()), Vec::new());
    while positions.len() < 1600 {
        // One frame to a segment, so that a hole at its start takes its table of contents.
        positions.extend(append_noise(&store, &mut log, 200, 1020).await);
    }
    let is_released = |position: &&Position| match position.entry / 200 {
        0..3 => position.entry % 200 < 80,
        3..7 => !position.entry.is_multiple_of(16),
        _ => false,
    };
    release(&store, positions.iter().filter(is_released)).await;
    rest(8).await;
    workload.confirmed = contents(&store).await;
    store.close().await.unwrap();
    open(&disk).await.unwrap().close().await.unwrap();
    (disk.reboot(), workload)
}

#[test]
fn no_bad_block_costs_more_than_the_entries_in_it() {
    let files = simulate(async { with_every_kind_of_segment().await.0.files() });
    let has = |ending: &str| files.iter().filter(|file| file.name.ends_with(ending)).count();
    assert!(has(".cold") > 0 && has(".idx-copy") > has(".cold"), "no segment was moved, or none punched");
    let mut costly_blocks = 0;
    for file in &files {
        let step = if file.name.ends_with(".seg") { 5 } else { 1 };
        for (block, is_unreadable) in
            (0..file.length as usize / BLOCK + 1).step_by(step).zip([true, false].into_iter().cycle())
        {
            simulate(async {
                let (disk, workload) = with_every_kind_of_segment().await;
                let zero =
                    |bytes: &mut Vec<u8>| bytes.iter_mut().skip(block * BLOCK).take(BLOCK).for_each(|it| *it = 0);
                if is_unreadable { disk.spoil_block(&file.name, block) } else { disk.damage(&file.name, zero) }
                    .unwrap();
                let store = match open(&disk).await {
                    // An open segment that is empty cannot show that it is the right file.
                    Err(Error::Damaged(_)) if block == 0 && file.name.ends_with(".seg") => {
                        open_as(&disk, Access::Salvage).await
                    }
                    opened => opened,
                };
                let store = store.unwrap_or_else(|error| panic!("block {block} of {}: {error}", file.name));
                let rows = store.rows(workload.confirmed.keys().copied());
                let lost = store.read(&rows).await.iter().filter(|read| read.is_err()).count();
                let holds_entries = file.name.ends_with(".seg") || file.name.ends_with(".cold");
                assert!(lost <= if holds_entries { 5 } else { 0 }, "block {block} of {} cost {lost}", file.name);
                assert_eq!(count_corrupt(&store, &workload).await, lost);
                costly_blocks += lost.min(1);
            });
        }
    }
    assert!(costly_blocks > 20, "{costly_blocks}");
}

#[test]
fn the_loss_of_every_index_or_of_every_copy_costs_nothing_and_heals() {
    for ending in [".idx", ".idx-copy"] {
        simulate(async {
            let (disk, workload) = with_every_kind_of_segment().await;
            let lose_all = |disk: &FakeDisk, ending| {
                for file in disk.files().iter().filter(|file| file.name.ends_with(ending)) {
                    disk.damage(&file.name, Vec::clear).unwrap();
                }
            };
            lose_all(&disk, ending);
            let store = open(&disk).await.unwrap();
            assert_eq!(contents(&store).await, workload.confirmed);
            rest(10).await;
            assert_eq!(store.damage(), []);

            let disk = disk.reboot();
            lose_all(&disk, ".idx");
            assert_eq!(contents(&open(&disk).await.unwrap()).await, workload.confirmed);
        });
    }
}

#[test]
fn a_manifest_that_its_second_copies_mend_is_reported_and_replaced() {
    simulate(async {
        let (disk, workload) = written(7, 12).await;
        disk.damage("MANIFEST", |bytes| bytes[..2 * BLOCK].fill(0xff)).unwrap();
        let reader = open_as(&disk, Access::Read).await.unwrap();
        assert_eq!((reader.damage().len(), reader.needs_salvage()), (1, false));
        let store = open(&disk).await.unwrap();
        assert_eq!((store.stats().damaged_files, store.damage()), (1, Vec::new()));
        assert_eq!(contents(&store).await, workload.confirmed);
    });
}

#[test]
fn an_index_that_is_found_damaged_while_holes_are_planned_keeps_its_segment_whole() {
    simulate(async {
        let disk = FakeDisk::new(1);
        let store = open_with(&disk, Access::Write, 256 << 10).await.unwrap();
        let (mut log, mut positions) = (Log::new(&store, Owner::default(), Rollover::default()), Vec::new());
        while positions.len() < 1600 {
            positions.extend(append_noise(&store, &mut log, 200, 1020).await);
        }
        // Releases are measured, and so the indexes are read, well before anything is punched.
        release(&store, positions.iter().filter(|position| position.entry % 200 < 80)).await;
        let kept = contents(&store).await;
        store.close().await.unwrap();
        let disk = disk.reboot();
        for file in disk.files().iter().filter(|file| file.name.ends_with(".idx")) {
            disk.damage(&file.name, Vec::clear).unwrap();
        }
        let store = open(&disk).await.unwrap();
        rest(10).await;
        assert!(contents(&store).await == kept);
        store.close().await.unwrap();
        assert!(contents(&open(&disk.reboot()).await.unwrap()).await == kept);
    });
}

#[test]
fn a_last_record_that_a_start_finds_once_is_there_twice_before_the_next() {
    simulate(async {
        let (disk, mut workload) = (FakeDisk::new(8), Workload::new(8));
        let store = open_with(&disk, Access::Write, 2 << 20).await.unwrap();
        workload.run(&store, 20).await.unwrap();
        rest(1).await;
        let disk = disk.reboot();
        let last = bytes_of(&disk, "MANIFEST").chunks(BLOCK).rposition(|block| block.starts_with(b"EBMR")).unwrap();
        let zero = |disk: &FakeDisk, block: usize| {
            disk.damage("MANIFEST", |bytes| bytes[block * BLOCK..][..BLOCK].fill(0)).unwrap();
        };
        zero(&disk, last);
        // So that the start adds to this file and does not replace it.
        disk.keep_full(true);
        open_with(&disk, Access::Write, 2 << 20).await.unwrap().close().await.unwrap();
        assert!(bytes_of(&disk, "MANIFEST")[(last + 1) * BLOCK..].starts_with(b"EBMR"));
        zero(&disk, last - 1);
        assert_eq!(contents(&open_with(&disk, Access::Write, 2 << 20).await.unwrap()).await, workload.confirmed);
    });
}
