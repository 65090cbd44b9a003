//! Cuts the power, or fails an operation, at every I/O step of commits, seals, moves and recovery.

mod common;

use common::{Workload, open, rest, simulate};
use ebbline_ledger::FakeDisk;
use ebbline_ledger::{Error, Stats};

/// Long enough to fill, seal, reuse and move segments.
async fn life(disk: &FakeDisk, workload: &mut Workload) -> Result<Stats, Error> {
    let store = open(disk).await?;
    workload.run(&store, 22).await?;
    rest(3).await;
    workload.run(&store, 6).await?;
    store.close().await.map(|()| store.stats())
}

async fn recover_and_go_on(mut disk: FakeDisk, workload: &mut Workload, context: &str) {
    for _ in 0..2 {
        disk = disk.reboot();
        let store = open(&disk).await.unwrap_or_else(|error| panic!("{context}: {error}"));
        workload.check(&store, context).await;
        workload.run(&store, 2).await.unwrap();
        assert_eq!(store.damage(), [], "{context}");
    }
}

#[test]
fn confirmed_entries_survive_a_power_cut_at_every_step() {
    for seed in 0..3 {
        for step in 0.. {
            let finished = simulate(async {
                let (disk, mut workload) = (FakeDisk::new(seed * 10_000 + step), Workload::new(seed));
                disk.cut_power_after(step);
                let outcome = life(&disk, &mut workload).await;
                let finished = outcome.ok().filter(|_| disk.has_power());
                recover_and_go_on(disk, &mut workload, &format!("seed {seed}, cut at step {step}")).await;
                finished
            });
            if let Some(stats) = finished {
                assert!(stats.moved_bytes > 0 && stats.reclaimed_bytes > 0, "the run never reached reclamation");
                break;
            }
        }
    }
}

#[test]
fn a_power_cut_at_every_step_of_recovery_loses_nothing() {
    for first_cut in (10..200).step_by(13) {
        for second_cut in 0.. {
            let recovered = simulate(async {
                let (disk, mut workload) = (FakeDisk::new(first_cut * 100 + second_cut), Workload::new(first_cut));
                disk.cut_power_after(first_cut);
                _ = life(&disk, &mut workload).await;
                let disk = disk.reboot();
                disk.cut_power_after(second_cut);
                let recovered = open(&disk).await.is_ok();
                recover_and_go_on(disk, &mut workload, &format!("cuts at steps {first_cut} and {second_cut}")).await;
                recovered
            });
            if recovered {
                assert!(second_cut > 3);
                break;
            }
        }
    }
}

#[test]
fn a_failed_operation_at_any_step_confirms_nothing_false() {
    let mut stops = 0;
    for step in 0..200 {
        simulate(async {
            let (disk, mut workload) = (FakeDisk::new(step), Workload::new(step));
            disk.fail_after(step);
            if let Err(error) = life(&disk, &mut workload).await {
                assert!(matches!(error, Error::Io { .. } | Error::Closed), "{error}");
                stops += 1;
            }
            recover_and_go_on(disk, &mut workload, &format!("failure at step {step}")).await;
        });
    }
    assert!(stops > 100, "only {stops} failures stopped the store");
}
