//! Transfers of coins between accounts, in transactions. Each account is a topic, and its owner's backlog is its money.
//!
//! A round makes two transfers at once under some fault. Afterwards the accounts must be as if each had happened whole
//! or not at all, and as its answer said if it had one. An auditor reads all accounts meanwhile, and must never see
//! a coin of a transfer that does not commit.

mod books;
mod coins;
mod transfer;

pub use books::Books;

use crate::brokers::Brokers;
use crate::run::Fault;
use crate::seeds;
use crate::world::{World, rest, simulate};

pub const ROUNDS: usize = 10;

async fn round(world: &mut World, books: &mut Books, random: &mut fastrand::Rng) {
    let (round, fault) = (books.plan(random), crate::fault(random));
    // A round writes more than a step of the other simulation does.
    let stretch = random.u64(1..4);
    match fault {
        Fault::PowerCut { after, .. } => world.disk.cut_power_after(after * stretch),
        Fault::IoError { after } => world.disk.fail_after(after * stretch),
        Fault::None | Fault::PowerCutOnAnswer | Fault::StopOnAnswer => {}
    }
    let may_fail = matches!(fault, Fault::PowerCut { .. } | Fault::IoError { .. });
    let outcome = world.unless_stopped(round.run(&*world, may_fail)).await;
    assert!(outcome.is_ok() || may_fail, "{outcome:?}");
    match fault {
        Fault::StopOnAnswer => world.stop().await,
        Fault::PowerCut { again_in_recovery: Some(steps), .. } => {
            _ = world.reboot(Some(steps)).await;
            rest(20).await;
        }
        _ => {}
    }
    if !matches!(fault, Fault::None) {
        world.reboot(None).await.unwrap();
    }
    world.check_invariants().await;
    books.close(&*world, round).await.unwrap();
    world.check_invariants().await;
}

#[test]
fn transfers_on_one_broker_keep_the_total_through_faults() {
    seeds::for_each_seed(0..200, |seed| {
        simulate(async {
            let random = &mut fastrand::Rng::with_seed(seed);
            let mut world = if seed % 4 == 3 { World::with_bucket(seed, 0).await } else { World::new(seed, 0).await };
            let mut books = Books::open(&world).await.unwrap();
            for _ in 0..ROUNDS {
                round(&mut world, &mut books, random).await;
            }
            books.check_nothing_is_left(&world).await.unwrap();
        });
    });
}
