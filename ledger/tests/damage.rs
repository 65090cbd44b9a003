//! Damage is reported, costs only what it hit, and is never passed off as a shorter log.

mod common;

use common::{Workload, contents, open, open_as, rest, simulate};
use ebbline_ledger::FakeDisk;
use ebbline_ledger::{Access, Error, Position, ReadError, Store, inspect};

async fn written(seed: u64, rounds: usize) -> (FakeDisk, Workload) {
    let (disk, mut workload) = (FakeDisk::new(seed), Workload::new(seed));
    workload.releases_in_ten = 0;
    let store = open(&disk).await.unwrap();
    workload.run(&store, rounds).await.unwrap();
    rest(1).await;
    (disk.reboot(), workload)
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
                    assert_eq!(damage.file, file.name, "seed {seed}");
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
    for (file, length) in [("MANIFEST", 8192), ("MANIFEST", 0), ("0000000001.seg", 8192)] {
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
            bytes[8] = 2;
            let checksum = crc32fast::hash(&bytes[..60]);
            bytes[60..64].copy_from_slice(&checksum.to_le_bytes());
        };
        disk.damage("MANIFEST", raise_version).unwrap();
        assert!(matches!(open(&disk).await, Err(Error::Version { version: 2, .. })));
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
    let harms: [fn(&mut Vec<u8>); 2] = [|bytes| bytes[2 * 4096 + 20] ^= 1, |bytes| bytes.truncate(2 * 4096)];
    let mut salvaged = 0;
    for (seed, harm) in (0..40).zip(harms.into_iter().cycle()) {
        simulate(async {
            let (disk, mut workload) = written(seed, 8 + seed as usize / 2).await;
            if disk.files().iter().any(|file| file.name == "MANIFEST" && file.length <= 4 * 4096) {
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
