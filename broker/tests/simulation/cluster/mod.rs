//! Three nodes on a fake etcd and the fake bucket, against the same model as one broker.

mod etcd;
mod fault;
mod nodes;
mod process;
mod wires;

use std::time::Duration;

use anyhow::Context;

use crate::bank::{self, Books};
use crate::judge::Judge;
use crate::run::SETTLING_MS;
use crate::step::{Policies, Publication, Setup, Step};
use crate::user::User;
use crate::world::{rest, simulate};
use crate::{choice, seeds};
use fault::{Fault, Kind, Victim};
use nodes::Nodes;

const STEPS: usize = 20;
const PATIENCE: Duration = Duration::from_secs(120);
/// Long enough for a move of dead letters that has failed to be tried again.
const RETRYING_MS: u64 = 3000;

struct Run {
    nodes: Nodes,
    user: User,
    judge: Judge,
}

impl Run {
    /// It has no grace, which would begin again on some shards and not on others.
    async fn new(seed: u64, setup: Setup) -> Run {
        let setup = Setup { grace: 0, ..setup };
        let (nodes, user) = (Nodes::new(seed, 3 + seed as u16 % 2).await, User::new(setup));
        user.create_topic(&nodes).await.unwrap();
        Run { nodes, user, judge: Judge::new(setup) }
    }

    /// It succeeds if the step has been confirmed.
    async fn attempt(&self, step: &Step, faults: &[Fault]) -> anyhow::Result<()> {
        let (nodes, user) = (&self.nodes, &self.user);
        // As on one broker, a crash may leave any part of the end of an idle time undone.
        let settles_first =
            matches!(step, Step::Wait(_)) && self.judge.models[0].policies.subscription_lifetime.is_some();
        self.judge.expect(nodes.arm(faults, &user.topic(step.partition())).await);
        if !(step.has_consumers() || settles_first) {
            nodes.begin_faults().await;
        }
        let taken = tokio::time::timeout(PATIENCE, user.take(nodes, step)).await.context("no progress");
        if let Some((connection, subscription)) = self.judge.expect(taken)? {
            let left = user.leave(connection, subscription).await;
            assert!(left.is_ok() || !faults.is_empty(), "{left:?}");
        }
        if settles_first {
            rest(SETTLING_MS).await;
            nodes.begin_faults().await;
        }
        Ok(())
    }

    async fn step(&mut self, step: Step, faults: &[Fault]) {
        let is_an_outage = matches!(step, Step::Outage(_));
        let faults = if is_an_outage { &[] } else { faults };
        self.judge.note(&step, faults);
        let mut outcome = self.attempt(&step, faults).await;
        if is_an_outage || !faults.is_empty() {
            self.judge.expect(self.nodes.recover().await);
            rest(RETRYING_MS).await;
        }
        let is_repeated = outcome.is_err() && !faults.is_empty() && step.is_repeated_after_a_crash();
        if is_repeated {
            outcome = self.attempt(&step, &[]).await;
        }
        // A nack has no answer, and is dropped if its consumer has just been sent away.
        let is_confirmed = outcome.is_ok() && (faults.is_empty() || !matches!(step, Step::Nack(..)));
        if faults.is_empty() || is_repeated {
            self.judge.expect(outcome);
        }
        rest(SETTLING_MS).await;
        let outcomes = self.judge.models.iter().flat_map(|model| match is_confirmed {
            true => vec![model.after(&step)],
            false => model.after_any_parts_of(&step, self.user.receipts.get()),
        });
        let possible = outcomes.collect();
        self.nodes.check_invariants().await;
        self.judge.keep_those_that_fit(possible, self.user.view(&self.nodes).await);
    }
}

#[test]
fn three_nodes_follow_the_model_through_faults() {
    seeds::for_each_seed(0..50, |seed| {
        simulate(async {
            let random = &mut fastrand::Rng::with_seed(seed);
            let mut run = Run::new(seed, choice::setup(random)).await;
            while let Some(step) = run.judge.next_step(STEPS, random) {
                let faults: Vec<_> = (0..[0, 0, 1, 1, 2][random.usize(..5)]).map(|_| Fault::choose(random)).collect();
                run.step(step, &faults).await;
            }
        });
    });
}

#[test]
fn letters_cross_between_shards_exactly_once_whenever_a_node_dies() {
    seeds::for_each_seed(0..30, |seed| {
        simulate(async {
            let random = &mut fastrand::Rng::with_seed(seed);
            let mut run = Run::new(seed, Setup { partitions: 2, ..Setup::PLAIN }).await;
            run.step(Step::Subscribe { name: "a", earliest: true }, &[]).await;
            run.step(Step::Set(Policies { max_redeliveries: Some(0), ..Policies::default() }), &[]).await;
            for (partition, number) in [(0, 1), (1, 2)] {
                run.step(Step::Publish(partition, vec![Publication::single(number, None)]), &[]).await;
            }
            for step in [Step::Nack((0, "a"), (1, 0)), Step::Nack((1, "a"), (2, 0)), Step::Replay("a")] {
                let kind = [Kind::Kill, Kind::Pause, Kind::LostReplies][random.usize(..3)];
                let victim = Victim::Node(random.usize(..3));
                run.step(step, &[Fault { kind, victim, after_ms: random.i64(0..150), lasts_ms: 6000 }]).await;
            }
        });
    });
}

#[test]
fn transfers_across_shards_keep_the_total_through_faults() {
    seeds::for_each_seed(0..30, |seed| {
        simulate(async {
            let random = &mut fastrand::Rng::with_seed(seed);
            let nodes = Nodes::new(seed, 3 + seed as u16 % 2).await;
            let mut books = Books::open(&nodes).await.unwrap();
            for _ in 0..bank::ROUNDS {
                let round = books.plan(random);
                let faults: Vec<_> = (0..[0, 1, 1, 2][random.usize(..4)]).map(|_| Fault::choose(random)).collect();
                nodes.arm(&faults, &format!("bank-partition-{}", random.usize(..4))).await.unwrap();
                nodes.begin_faults().await;
                round.run(&nodes, !faults.is_empty()).await.unwrap();
                nodes.recover().await.unwrap();
                rest(RETRYING_MS).await;
                books.close(&nodes, round).await.unwrap();
                nodes.check_invariants().await;
            }
            books.check_nothing_is_left(&nodes).await.unwrap();
        });
    });
}

#[test]
fn a_seed_always_runs_the_same_way() {
    let run = || {
        fastrand::seed(7);
        simulate(async {
            let (random, began) = (&mut fastrand::Rng::with_seed(7), tokio::time::Instant::now());
            let mut run = Run::new(7, Setup::PLAIN).await;
            while let Some(step) = run.judge.next_step(STEPS, random) {
                run.step(step, &[Fault::choose(random)]).await;
            }
            (began.elapsed(), fastrand::get_seed())
        })
    };
    assert_eq!(run(), run());
}
