//! One run: each step is taken under some fault, and the broker is then held against the model.

use ebbline::shard::OpenError;
use serde_json::json;

use crate::brokers::Brokers;
use crate::judge::Judge;
use crate::model::Model;
use crate::step::{Setup, Step};
use crate::user::{TOPICS, User, churn};
use crate::world::{MINUTE_MS, SEGMENT_BYTES, World, rest};

/// Long enough for a sweep, a move of dead letters and the saving of cursors.
pub const SETTLING_MS: u64 = 700;

#[derive(Clone, Copy, Debug)]
pub enum Fault {
    None,
    /// After this many operations of the disk.
    PowerCut {
        after: u64,
        again_in_recovery: Option<u64>,
    },
    IoError {
        after: u64,
    },
    /// In the instant in which the step is confirmed.
    PowerCutOnAnswer,
    StopOnAnswer,
}

pub struct Run {
    pub world: World,
    pub user: User,
    pub judge: Judge,
}

impl Run {
    pub async fn new(seed: u64, setup: Setup) -> Run {
        Run::within(World::new(seed, setup.grace * MINUTE_MS).await, setup).await
    }

    pub async fn within(world: World, setup: Setup) -> Run {
        let user = User::new(setup);
        user.create_topic(&world).await.unwrap();
        Run { world, user, judge: Judge::new(setup) }
    }

    fn arm(&self, fault: Fault) {
        self.user.reads_may_fail.set(matches!(fault, Fault::IoError { .. }));
        match fault {
            Fault::PowerCut { after, .. } => self.world.disk.cut_power_after(after),
            Fault::IoError { after } => self.world.disk.fail_after(after),
            Fault::None | Fault::PowerCutOnAnswer | Fault::StopOnAnswer => {}
        }
    }

    /// Returns whether the step was confirmed, and whether all that followed went well.
    async fn attempt(&self, step: &Step, fault: Fault) -> (bool, anyhow::Result<()>) {
        let (world, user) = (&self.world, &self.user);
        // Grace and idleness run only while the broker does. A crash as they end may leave any part of
        // that undone, so the fault comes after it.
        let has_timers = user.setup.grace > 0 || self.judge.models[0].policies.subscription_lifetime.is_some();
        let settles_first = matches!(step, Step::Wait(_)) && has_timers;
        if !settles_first {
            self.arm(fault);
        }
        let consumers = match world.unless_stopped(user.take(world, step)).await {
            Ok(consumers) => consumers,
            Err(error) => return (false, Err(error)),
        };
        world.check_invariants().await;
        if settles_first {
            rest(SETTLING_MS).await;
            self.arm(fault);
        }
        let afterwards = async {
            match (fault, consumers) {
                (Fault::PowerCutOnAnswer, _consumers) => {
                    world.disk.reboot();
                    return Ok(());
                }
                (Fault::StopOnAnswer, _consumers) => {
                    world.stop().await;
                    return Ok(());
                }
                (_, Some((connection, subscription))) => user.leave(connection, subscription).await?,
                (_, None) => {}
            }
            churn(world, "churn", 2).await?;
            rest(SETTLING_MS).await;
            Ok(())
        };
        (true, if let Fault::StopOnAnswer = fault { afterwards.await } else { world.unless_stopped(afterwards).await })
    }

    async fn restart(&mut self, fault: Fault) {
        if let Fault::PowerCut { again_in_recovery: Some(steps), .. } = fault {
            _ = self.world.reboot(Some(steps)).await;
            rest(20).await;
        }
        self.user.reads_may_fail.set(false);
        let started = self.world.reboot(None).await;
        self.judge.expect(started);
        rest(SETTLING_MS).await;
    }

    /// Returns whether the fault came in time to interrupt anything.
    pub async fn step(&mut self, step: Step, fault: Fault) -> bool {
        self.judge.note(&step, fault);
        let (mut is_confirmed, outcome) = match step {
            Step::Outage(_) => (true, self.user.take(&self.world, &step).await.map(drop)),
            _ => self.attempt(&step, fault).await,
        };
        let was_interrupted = outcome.is_err() || !self.world.disk.has_power();
        if !matches!(fault, Fault::PowerCut { .. } | Fault::IoError { .. }) {
            self.judge.expect(outcome);
        }
        let restarts = !matches!(fault, Fault::None) || matches!(step, Step::Outage(_));
        if restarts {
            self.restart(fault).await;
        }
        if !is_confirmed && step.is_repeated_after_a_crash() {
            let outcome;
            (is_confirmed, outcome) = self.attempt(&step, Fault::None).await;
            self.judge.expect(outcome);
        }

        let mut possible = Vec::new();
        for model in &self.judge.models {
            let outcomes = if is_confirmed {
                vec![model.after(&step)]
            } else {
                model.after_part_of(&step, self.user.receipts.get())
            };
            possible.extend(outcomes.into_iter().map(|model| if restarts { model.restarted() } else { model }));
        }
        self.keep_those_that_fit(possible).await;
        was_interrupted
    }

    async fn keep_those_that_fit(&mut self, possible: Vec<Model>) {
        self.world.check_invariants().await;
        self.judge.keep_those_that_fit(possible, self.user.view(&self.world).await);
    }

    /// Fills the disk, restarts on it, and expects everything to be there and the space to return.
    pub async fn fill_the_disk(&mut self) {
        // A full disk would end grace too.
        self.step(Step::Trim, Fault::None).await;
        let world = &self.world;
        world.disk.set_capacity(world.disk.used_bytes() + 10 * SEGMENT_BYTES);
        world.call("PUT", &format!("{TOPICS}/bulk/subscription/s"), json!({})).await.unwrap();
        let refusal = world.unless_stopped(churn(world, "bulk", 1000)).await.unwrap_err();
        assert!(refusal.to_string().contains("disk full"), "{refusal}");
        self.restart(Fault::None).await;
        let (world, stored) = (&self.world, self.judge.models[0].clone().take_view().partitions);
        for (index, expected) in stored.into_iter().enumerate() {
            let found = self.user.stored(world, index).await.unwrap();
            assert!(found.into_iter().map(|(_, name)| name).eq(expected.stored), "a full disk lost messages");
        }
        world.call("DELETE", &format!("{TOPICS}/bulk?force=true"), ()).await.unwrap();
        rest(10_000).await;
        churn(world, "churn", 1).await.unwrap();
        let promised = world.store().stats().live.bytes * 5 / 4 + 8 * SEGMENT_BYTES;
        assert!(world.disk.used_bytes() <= promised, "the disk did not drain");
        self.keep_those_that_fit(self.judge.models.clone()).await;
    }

    /// Flips one bit. Whatever then goes missing must be reported, and nothing false is served.
    pub async fn flip_a_bit(&mut self, random: &mut fastrand::Rng) {
        rest(1000).await;
        let world = &mut self.world;
        world.disk = world.disk.reboot();
        let file = random.choice(world.disk.files()).unwrap().name;
        let flip = |bytes: &mut Vec<u8>| {
            let used: Vec<usize> = (0..bytes.len()).filter(|&at| ![0, 7].contains(&bytes[at])).collect();
            if let Some(at) = random.choice(used) {
                bytes[at] ^= 1 << random.u8(..8);
            }
        };
        world.disk.damage(&file, flip).unwrap();
        match world.reboot(None).await {
            Err(OpenError::Catalogue(_) | OpenError::Store(ledger::Error::Damaged(_))) => return,
            started => started.unwrap(),
        }
        rest(SETTLING_MS).await;
        let (view, store) = (self.user.view(world).await, world.store());
        let is_whole = view.as_ref().is_ok_and(|view| *view == self.judge.models[0].take_view());
        assert!(is_whole || store.stats().damaged_files > 0, "damage in {file} went unreported");
        // A damaged journal is written anew, and its file then goes. A damaged message is kept.
        assert!(view.is_ok() || !store.damage().is_empty(), "a message is unreadable, and no file is named");
    }
}
