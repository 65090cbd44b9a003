//! The whole broker on the fake disk and clock, from one seed, against a plain model.
//!
//! After each step the broker must look exactly like the model. After a fault it must look like the
//! model before or after the step, and like the one after if the step had been confirmed.
//! `EBBLINE_SEEDS=0..10000` chooses the seeds.

mod model;
mod world;

use ebbline::broker::OpenError;
use model::{Message, Model, Step};
use world::{SEGMENT_BYTES, SUBSCRIPTIONS, World, rest, simulate};

const STEPS: usize = 40;
const HOUR: u64 = 60;
/// Long enough for a sweep, a move of dead letters and the saving of cursors.
const SETTLING_MS: u64 = 700;

#[derive(Clone, Copy, Debug)]
enum Fault {
    None,
    PowerCut { after: u64, again_in_recovery: Option<u64> },
    IoError { after: u64 },
}

struct Run {
    world: World,
    model: Model,
    history: Vec<(Step, Fault)>,
}

impl Run {
    async fn new(seed: u64) -> Run {
        Run { world: World::new(seed).await, model: Model::default(), history: Vec::new() }
    }

    /// Returns whether the fault came in time to interrupt anything.
    async fn step(&mut self, step: Step, fault: Fault) -> bool {
        self.history.push((step.clone(), fault));
        match fault {
            Fault::None => {}
            Fault::PowerCut { after, .. } => self.world.disk.cut_power_after(after),
            Fault::IoError { after } => self.world.disk.fail_after(after),
        }
        let (mut confirmed_messages, mut is_confirmed) = (0, false);
        let work = async {
            let outcome = World::unless_stopped(
                self.world.broker.store().clone(),
                self.world.perform(&step, &mut confirmed_messages),
            )
            .await;
            is_confirmed = outcome.is_ok() || matches!(step, Step::Wait(_));
            outcome?;
            World::unless_stopped(self.world.broker.store().clone(), self.world.churn("churn", 2)).await?;
            rest(SETTLING_MS).await;
            anyhow::Ok(())
        };
        let outcome = work.await;
        let was_interrupted = outcome.is_err() || !self.world.disk.has_power();
        if let Fault::None = fault {
            outcome.unwrap_or_else(|error| panic!("{error:#} after {:#?}", self.history));
        } else {
            if let Fault::PowerCut { again_in_recovery: Some(steps), .. } = fault {
                _ = self.world.reboot(Some(steps)).await;
                rest(20).await;
            }
            self.world.reboot(None).await.unwrap_or_else(|error| panic!("{error} after {:#?}", self.history));
            rest(SETTLING_MS).await;
        }

        let mut possible = vec![self.model.after(&step)];
        match &step {
            _ if is_confirmed => {}
            Step::Publish(messages) => possible.extend(
                (confirmed_messages..messages.len())
                    .map(|count| self.model.after(&Step::Publish(messages[..count].to_vec()))),
            ),
            _ if confirmed_messages > 0 => {}
            // The backlog and the scheduled messages that only it held go in two steps.
            Step::ClearBacklog(name) => {
                possible.extend([self.model.clone(), self.model.after(&Step::Subscribe(name, false))])
            }
            _ => possible.push(self.model.clone()),
        }
        let view = self.world.view().await.unwrap();
        let expected = possible[0].view();
        self.model = possible
            .into_iter()
            .find(|model| model.view() == view)
            .unwrap_or_else(|| panic!("found {view:?}\nnot   {expected:?}\nafter {:?}", self.history));
        was_interrupted
    }

    /// The clock moves in hours, and every limit lies well between them, so the seconds that the
    /// simulation itself takes never decide anything.
    fn choose(&self, random: &mut fastrand::Rng) -> Option<Step> {
        let (model, now) = (&self.model, self.model.now);
        let name = random.choice(SUBSCRIPTIONS)?;
        let (later, span) = (now + random.u64(1..4) * HOUR - 40, random.u64(1..5) * HOUR - 30);
        let deliverable: Vec<_> = model.view().deliveries.remove(name).unwrap_or_default().into_keys().collect();
        let waiting: Vec<u64> =
            model.messages.iter().filter(|message| message.is_waiting(now)).map(|message| message.name.0).collect();
        if !model.backlogs.contains_key(name) && random.u8(..3) == 0 {
            return Some(Step::Subscribe(name, random.bool()));
        }
        let existing = model.backlogs.contains_key(name).then_some(name);
        Some(match random.u8(..32) {
            0..8 => {
                let may_wait = model.eviction.is_none();
                let message = |index: u64| Message {
                    name: (self.history.len() as u64 * 10 + index, 0),
                    stored: now,
                    due: (may_wait && random.u8(..3) == 0).then_some(later),
                    own_ttl: (random.u8(..8) == 0).then_some(span),
                    audience: None,
                };
                Step::Publish((0..1 + self.history.len() as u64 % 5).map(message).collect())
            }
            8..11 => Step::Acknowledge(existing?, deliverable.into_iter().filter(|_| random.bool()).collect()),
            11..17 => Step::Nack(existing?, *deliverable.first()?),
            17..20 => Step::Wait(random.u64(1..3) * HOUR),
            20 => Step::Cancel(random.choice(waiting)?),
            21 => Step::Reschedule(random.choice(waiting)?, later),
            // Twins would be told apart by nothing that the model knows.
            22..24 if !self.would_replay_twins(name) => Step::Replay(existing?),
            24 => Step::SetTtl(random.bool().then_some(span)),
            25 => Step::SetRetention(random.bool().then_some(span)),
            26 => Step::SetEviction(random.bool().then(|| random.usize(2..8))),
            27..29 => Step::SetMaxRedeliveries((random.u8(..5) > 0).then(|| random.u32(..2))),
            29 => Step::Rewind(existing?),
            30 => random.choice([Step::ClearBacklog(existing?), Step::Discard(name)])?,
            _ => random.choice([Step::Unsubscribe(existing?), Step::Unsubscribe(existing?), Step::DeleteTopic])?,
        })
    }

    fn would_replay_twins(&self, subscription: &str) -> bool {
        let mut names: Vec<_> = self
            .model
            .letters
            .get(subscription)
            .into_iter()
            .flatten()
            .map(|letter| (letter.name.0, letter.name.1 + 1))
            .collect();
        names.extend(self.model.messages.iter().map(|message| message.name));
        names.iter().collect::<std::collections::BTreeSet<_>>().len() < names.len()
    }

    /// Fills the disk, restarts on it, and expects everything to be there and the space to return.
    async fn fill_the_disk(&mut self) {
        let (world, bulk) = (&mut self.world, "bulk".parse().unwrap());
        world.disk.set_capacity(world.disk.used_bytes() + 10 * SEGMENT_BYTES);
        let start = ebbline::topic::Start::At(cursor::Position::MIN);
        world
            .broker
            .ensure_topic(&bulk)
            .unwrap()
            .with(|topic| topic.create_subscription("s", start, Default::default(), None))
            .unwrap();
        let refusal = World::unless_stopped(world.broker.store().clone(), world.churn("bulk", 1000)).await.unwrap_err();
        assert!(refusal.to_string().contains("disk full"), "{refusal}");
        world.reboot(None).await.unwrap();
        rest(SETTLING_MS).await;
        assert_eq!(world.view().await.unwrap(), self.model.view());
        world.broker.delete_topic(&bulk, false, true).unwrap();
        rest(10_000).await;
        world.churn("churn", 1).await.unwrap();
        assert!(
            world.disk.used_bytes() <= world.broker.store().stats().live.bytes * 5 / 4 + 8 * SEGMENT_BYTES,
            "the disk did not drain"
        );
    }

    /// Flips one bit. Whatever then goes missing must be reported, and nothing false is served.
    async fn flip_a_bit(&mut self, random: &mut fastrand::Rng) {
        rest(1000).await;
        let world = &mut self.world;
        world.disk = world.disk.reboot();
        let flip = |bytes: &mut Vec<u8>, random: &mut fastrand::Rng| {
            let used: Vec<usize> = (0..bytes.len()).filter(|&at| ![0, 7].contains(&bytes[at])).collect();
            random.choice(used).into_iter().for_each(|at| bytes[at] ^= 1 << random.u8(..8));
        };
        let file = random.choice(world.disk.files()).unwrap().name;
        world.disk.damage(&file, |bytes| flip(bytes, random)).unwrap();
        match world.reboot(None).await {
            Err(OpenError::Catalogue(_) | OpenError::Store(ledger::Error::Damaged(_))) => return,
            started => started.unwrap(),
        }
        rest(SETTLING_MS).await;
        let (view, store) = (world.view().await, world.broker.store());
        let is_whole = view.as_ref().is_ok_and(|view| *view == self.model.view());
        assert!(is_whole || store.stats().damaged_files > 0, "damage in {file} went unreported");
        // A damaged journal is written anew, and its file then goes. A damaged message is kept.
        let is_readable = view.is_ok() || !store.damage().is_empty();
        assert!(is_readable, "a message is unreadable, and no file is named");
    }
}

fn run_seed(seed: u64) {
    simulate(async {
        let (mut run, mut random) = (Run::new(seed).await, fastrand::Rng::with_seed(seed));
        while run.history.len() < STEPS {
            let Some(step) = run.choose(&mut random) else { continue };
            let after = if random.bool() { random.u64(..6) } else { random.u64(..30) };
            let fault = match random.u8(..10) {
                0..3 => Fault::PowerCut { after, again_in_recovery: random.bool().then(|| random.u64(..25)) },
                3 => Fault::IoError { after },
                _ => Fault::None,
            };
            run.step(step, fault).await;
        }
        run.fill_the_disk().await;
        run.flip_a_bit(&mut random).await;
    });
}

#[test]
fn the_broker_follows_the_model_through_faults() {
    let seeds = std::env::var("EBBLINE_SEEDS").unwrap_or("0..200".into());
    let (first, end) = seeds.split_once("..").expect("EBBLINE_SEEDS looks like 0..200");
    for seed in first.parse().unwrap()..end.parse::<u64>().unwrap() {
        assert!(
            std::panic::catch_unwind(|| run_seed(seed)).is_ok(),
            "seed {seed} failed; run it alone with EBBLINE_SEEDS={seed}..{}",
            seed + 1
        );
    }
}

#[test]
fn a_power_cut_at_every_step_of_a_move_a_replay_or_a_cancel_leaves_each_message_exactly_once() {
    let message = |number, due| Message { name: (number, 0), stored: 0, due, own_ttl: None, audience: None };
    let script = [
        Step::Subscribe("a", true),
        Step::Subscribe("b", true),
        Step::SetMaxRedeliveries(Some(0)),
        Step::Publish(vec![message(1, None), message(2, None), message(3, Some(20)), message(4, Some(20))]),
        Step::Nack("a", (1, 0)),
        Step::Nack("a", (2, 0)),
        Step::Replay("a"),
        Step::Cancel(3),
        Step::Reschedule(4, 80),
    ];
    for interrupted in 3..script.len() {
        for after in 0.. {
            let was_interrupted = simulate(async {
                let mut run = Run::new(after).await;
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
        let mut run = Run::new(1).await;
        let message =
            |number, due| Message { name: (number, 0), stored: 0, due: Some(due), own_ttl: None, audience: None };
        run.step(Step::Subscribe("a", true), Fault::None).await;
        run.step(Step::Publish(vec![message(1, 20), message(2, 80)]), Fault::None).await;
        let (mut consumer, _) = run.world.receive("a").await.unwrap();
        let mut arrives =
            async || tokio::time::timeout(std::time::Duration::from_secs(1), consumer.event()).await.is_ok();
        let step = |minutes: i64| run.world.broker.services.clock.step(minutes * 60_000);
        for (minutes, arrivals) in [(-1000, 0), (1010, 0), (20, 1), (-30, 0), (79, 0), (2, 1)] {
            step(minutes);
            for _ in 0..arrivals {
                assert!(arrives().await, "nothing came after a step of {minutes} minutes");
            }
            assert!(!arrives().await, "a message came early after a step of {minutes} minutes");
        }
    });
}
