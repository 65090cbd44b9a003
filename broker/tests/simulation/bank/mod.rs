//! Transfers of coins between accounts, in transactions. Each account is a topic, and its owner's backlog is its money.
//!
//! A round makes two transfers at once under some fault. Afterwards the accounts must be as if each had happened whole
//! or not at all, and as its answer said if it had one. An auditor reads all accounts meanwhile, and must never see
//! a coin of a transfer that does not commit.

mod books;
mod coins;
mod transfer;

use std::time::Duration;

use ebbline::client::Event;
use ebbline::model::transaction::Outcome;

pub use books::Books;
use coins::Coin;

use crate::brokers::Brokers;
use crate::run::Fault;
use crate::seeds;
use crate::user::TOPICS;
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
    seeds::for_each_seed(0..100, |seed| {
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

#[test]
fn work_that_reaches_a_topic_after_the_end_is_dropped_once_the_coordinator_has_been_asked() {
    simulate(async {
        let world = World::new(1, 0).await;
        world.call("PUT", &format!("{TOPICS}/bank/partitions"), 1).await.unwrap();
        let (mut client, topic) = (coins::subscribe(&world, 0, coins::OWNER, 10).await.unwrap(), coins::topic(0));
        client.create_producer(&topic, 0, None).await.unwrap();
        let id = client.begin(0, 60_000).await.unwrap();
        client.publish_in(id, 0, 0, &coins::entry(&[Coin { number: 0, value: 1 }]));
        client.event().await.unwrap();
        client.end(id, Outcome::Abort).await.unwrap();
        // As if the end had overtaken the coordinator's answer to another client of the topic.
        world.only_topic().apply(|topic, cx| topic.admit_transaction(cx, id)).await;
        client.publish_in(id, 0, 1, &coins::entry(&[Coin { number: 1, value: 1 }]));
        client.publish(0, 2, &coins::entry(&[Coin { number: 2, value: 0 }]));
        for _ in 0..2 {
            assert!(matches!(client.event().await.unwrap(), Event::Receipt(_)));
        }
        let next = tokio::time::timeout(Duration::from_secs(11), client.event()).await.expect("the topic is stuck");
        assert_eq!(coins::delivered(next.unwrap()).unwrap()[0].coin.number, 2);
    });
}
