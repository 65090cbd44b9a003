//! A store in a bucket that misbehaves, while its writers crash, lose their disks and are paused.
//!
//! `EBBLINE_SEEDS=0..10000` chooses the seeds.

mod cases;
#[path = "../common/mod.rs"]
mod common;
mod world;

use std::time::Duration;

use common::{Workload, rest, simulate};
use ebbline_ledger::{Durability, Error, FakeDisk, Store};
use tokio::time::{sleep, timeout};
use world::{Process, World};

const LIVES: usize = 5;
const PATIENCE: Duration = Duration::from_secs(600);

/// A writer that was paused, and its copy of the workload if it was in the middle of that.
struct Sleeper {
    process: Process,
    store: Option<(Store, Workload)>,
}

struct Run {
    world: World,
    workload: Workload,
    disk: FakeDisk,
    sleepers: Vec<Sleeper>,
    ledgers_end: u64,
    /// Some entry has reached the bucket.
    has_state: bool,
}

impl Run {
    fn moment(&mut self, ms_max: u64) -> Duration {
        Duration::from_millis(self.world.random.u64(..ms_max))
    }

    fn is_lossless(&self) -> bool {
        self.world.bucket.durability == Durability::Bucket
    }

    fn has_state(&mut self, store: &Store) -> bool {
        self.has_state |= store.ledgers().iter().any(|it| store.first_unuploaded(it.id).is_none());
        self.has_state
    }

    fn lose_disk(&mut self) {
        self.disk = self.world.new_disk();
        if !self.is_lossless() {
            self.world.bucket.take_over = true;
            self.workload.forget_confirmations();
        }
    }

    /// A start on an empty disk that is paused at any step.
    async fn start_and_pause(&mut self) {
        let (process, disk) = (Process::default(), self.world.new_disk());
        let open = self.world.open_in(&process, &disk);
        process.spawn(async move {
            match open.await {
                // A pause can outlast its patience with the bucket.
                Err(Error::Fenced | Error::NeedsTakeOver(_) | Error::Bucket(_)) => {}
                store => drop(store.unwrap().stopped().await),
            }
        });
        // Paused before it has claimed, it would wake as a rightful successor.
        let claims = self.world.names("epochs/").len();
        for _ in 0..20_000 {
            if self.world.names("epochs/").len() > claims {
                sleep(self.moment(300)).await;
                process.set_paused(true);
                return self.sleepers.push(Sleeper { process, store: None });
            }
            sleep(Duration::from_millis(1)).await;
        }
        panic!("it has claimed no epoch");
    }

    async fn open(&mut self) -> (Process, Store) {
        let process = Process::default();
        let store = self.world.open_in(&process, &self.disk).await.unwrap();
        self.world.bucket.take_over = false;
        assert!(store.next_ledger_id() >= self.ledgers_end, "an id could be used twice");
        self.workload.check(&store, "after a start").await;
        assert_eq!(store.damage(), []);
        (process, store)
    }

    async fn live_and_end(&mut self) {
        let (process, store) = self.open().await;
        if self.world.random.bool() {
            self.wake_sleepers().await;
        }
        let (length, rounds) = (self.moment(3000), self.world.random.usize(1..30));
        let work = async {
            loop {
                self.workload.run(&store, rounds).await.unwrap();
                sleep(length / 3).await;
            }
        };
        _ = timeout(length, work).await;
        self.ledgers_end = self.workload.ledgers_end();
        match self.world.random.u8(..6) {
            0 => {
                store.close().await.unwrap();
                self.disk = if self.world.random.bool() { self.disk.reboot() } else { self.world.new_disk() };
            }
            1 | 2 => {
                process.set_paused(true);
                self.disk = self.disk.reboot();
                if self.world.random.bool() {
                    self.disk.cut_power_after(self.world.random.u64(..40));
                    let interrupted = Process::default();
                    _ = self.world.open_in(&interrupted, &self.disk).await;
                    interrupted.set_paused(true);
                    self.disk = self.disk.reboot();
                }
            }
            // Until then, a directory that has restarted is the only one that may go on.
            _ if !self.has_state(&store) => {
                process.set_paused(true);
                self.disk = self.disk.reboot();
            }
            ending => {
                // A successor may also meet it while it runs.
                process.set_paused(ending != 3);
                self.sleepers.push(Sleeper { process, store: Some((store, self.workload.clone())) });
                self.lose_disk();
                if self.world.random.bool() {
                    self.start_and_pause().await;
                }
            }
        }
    }

    /// Each has been overtaken, and must find that out.
    async fn wake_sleepers(&mut self) {
        for Sleeper { process, store } in std::mem::take(&mut self.sleepers) {
            process.set_paused(false);
            let Some((store, mut workload)) = store else { continue };
            if self.is_lossless() {
                assert!(workload.run(&store, 1).await.is_err(), "two writers have confirmed");
            }
            let outcome = store.stopped().await;
            assert!(matches!(outcome, Err(Error::Fenced)), "{outcome:?}");
        }
    }
}

async fn run_seed(seed: u64) {
    let mut world = World::new(seed, if seed.is_multiple_of(2) { Durability::Bucket } else { Durability::Disk });
    world.objects.set_faults([0, 3, 10][world.random.usize(..3)]);
    let mut workload = Workload::new(seed);
    workload.releases_in_ten = world.random.usize(5..=10);
    let mut run =
        Run { disk: world.new_disk(), world, workload, sleepers: Vec::new(), ledgers_end: 0, has_state: false };
    for _ in 0..LIVES {
        run.live_and_end().await;
    }
    let (_, store) = run.open().await;
    rest(5).await;
    run.wake_sleepers().await;
    run.world.objects.set_faults(0);
    rest(100).await;
    run.workload.check(&store, "at the end").await;
    run.world.check_nothing_is_left_behind(&store);
    store.close().await.unwrap();
    run.disk = run.world.new_disk();
    run.open().await;
}

#[test]
fn no_writer_loses_what_it_has_promised_and_none_confirms_after_its_successor() {
    let seeds = std::env::var("EBBLINE_SEEDS").unwrap_or("0..100".into());
    let (first, end) = seeds.split_once("..").expect("EBBLINE_SEEDS looks like 0..200");
    for seed in first.parse::<u64>().unwrap()..end.parse().unwrap() {
        let run = || simulate(async { timeout(PATIENCE, run_seed(seed)).await.expect("no progress") });
        assert!(std::panic::catch_unwind(run).is_ok(), "seed {seed} failed");
    }
}
