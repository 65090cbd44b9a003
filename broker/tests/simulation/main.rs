//! The whole broker on the fake disk and clock, from one seed, against a plain model.
//!
//! After each step the broker must look exactly like the model. After a fault it must look like
//! something that the step can leave behind, and like the whole step if that had been confirmed.
//! `EBBLINE_SEEDS=0..10000` chooses the seeds.

mod bank;
mod brokers;
mod choice;
mod cluster;
mod corners;
mod judge;
mod model;
mod payload;
mod run;
mod seeds;
mod step;
mod user;
mod view;
mod world;

use std::time::Duration;

use run::{Fault, Run};
use step::{Policies, Publication, Setup, Shape, Step};
use world::{MINUTE_MS, World, simulate};

const STEPS: usize = 40;

fn fault(random: &mut fastrand::Rng) -> Fault {
    let after = if random.bool() { random.u64(..6) } else { random.u64(..30) };
    match random.u8(..20) {
        0..5 => Fault::PowerCut { after, again_in_recovery: random.bool().then(|| random.u64(..25)) },
        5 => Fault::IoError { after },
        6 | 7 => Fault::PowerCutOnAnswer,
        8 => Fault::StopOnAnswer,
        _ => Fault::None,
    }
}

fn run_seed(seed: u64) {
    simulate(async {
        let random = &mut fastrand::Rng::with_seed(seed);
        let setup = choice::setup(random);
        let mut run = match seed % 4 {
            3 => Run::within(World::with_bucket(seed, setup.grace * MINUTE_MS).await, setup).await,
            _ => Run::new(seed, setup).await,
        };
        while let Some(step) = run.judge.next_step(STEPS, random) {
            run.step(step, fault(random)).await;
        }
        if run.world.bucket.is_none() {
            run.fill_the_disk().await;
            run.flip_a_bit(random).await;
        }
    });
}

#[test]
fn the_broker_follows_the_model_through_faults() {
    seeds::for_each_seed(0..100, run_seed);
}

#[test]
fn a_power_cut_at_every_step_of_a_move_a_replay_or_a_cancel_leaves_each_message_exactly_once() {
    let (single, a) = (Publication::single, (0, "a"));
    let chunked = Publication { shape: Shape::Chunked { stored: 8, of: 8 }, ..single(2, None) };
    let script = [
        Step::Subscribe { name: "a", earliest: true },
        Step::Subscribe { name: "b", earliest: true },
        Step::Set(Policies { max_redeliveries: Some(0), ..Policies::default() }),
        Step::Publish(0, vec![single(1, None), chunked, single(3, Some(20)), single(4, Some(20))]),
        Step::Nack(a, (1, 0)),
        Step::Nack(a, (2, 0)),
        Step::Replay("a"),
        Step::Cancel(0, (3, 0)),
        Step::Reschedule(0, (4, 0), 80),
    ];
    for interrupted in 3..script.len() {
        for after in 0.. {
            let was_interrupted = simulate(async {
                let mut run = Run::new(after, Setup::PLAIN).await;
                for step in &script[..interrupted] {
                    run.step(step.clone(), Fault::None).await;
                }
                run.step(script[interrupted].clone(), Fault::PowerCut { after, again_in_recovery: None }).await
            });
            if !was_interrupted {
                assert!(after > 2);
                break;
            }
        }
    }
}

#[test]
fn a_step_of_the_clock_either_way_loses_nothing_and_delivers_nothing_early() {
    simulate(async {
        let mut run = Run::new(1, Setup::PLAIN).await;
        run.step(Step::Subscribe { name: "a", earliest: true }, Fault::None).await;
        let delayed = vec![Publication::single(1, Some(20)), Publication::single(2, Some(80))];
        run.step(Step::Publish(0, delayed), Fault::None).await;
        let (mut consumer, _) = run.user.receive(&run.world, (0, "a")).await.unwrap();
        let mut arrives = async || tokio::time::timeout(Duration::from_secs(1), consumer.event()).await.is_ok();
        for (minutes, arrivals) in [(-1000, 0), (1010, 0), (20, 1), (-30, 0), (79, 0), (2, 1)] {
            run.world.clock.step(minutes * 60_000);
            for _ in 0..arrivals {
                assert!(arrives().await, "nothing came after a step of {minutes} minutes");
            }
            assert!(!arrives().await, "a message came early after a step of {minutes} minutes");
        }
    });
}
