//! Choosing steps at random.
//!
//! The clock moves in hours, and every limit lies well between them, so the seconds that the
//! simulation itself takes never decide anything.

use std::collections::BTreeSet;

use ebbline::model::subscription_type::SubscriptionType::{Exclusive, Failover, KeyShared, Shared};
use fastrand::Rng;

use crate::model::Model;
use crate::step::{HOUR, Policies, Publication, SUBSCRIPTIONS, Setup, Shape, Step};

pub fn setup(random: &mut Rng) -> Setup {
    let mut kind = || [Shared, KeyShared, Exclusive, Failover][random.usize(..4)];
    Setup { kinds: [kind(), kind()], partitions: [0, 0, 2][random.usize(..3)], grace: [0, 0, 90][random.usize(..3)] }
}

fn span(random: &mut Rng) -> u64 {
    random.u64(1..5) * HOUR - 30
}

fn later(model: &Model, random: &mut Rng) -> u64 {
    model.now + random.u64(1..4) * HOUR - 40
}

/// Its messages are numbered from `first`.
fn publication(model: &Model, random: &mut Rng, first: u64) -> Publication {
    let (shape, count) = match random.u8(..6) {
        0 => (Shape::Batch, random.u64(1..4)),
        1 => (Shape::Chunked { stored: 3, of: 3 }, 1),
        _ => (Shape::Single, 1),
    };
    // Eviction has a rule of its own for delayed messages, which the model lacks.
    let may_wait = shape != Shape::Batch && model.policies.eviction.is_none();
    Publication {
        messages: (first..first + count).map(|number| ((number, 0), random.u8(..4).checked_sub(1))).collect(),
        shape,
        due: (may_wait && random.u8(..3) == 0).then(|| later(model, random)),
        own_ttl: (shape == Shape::Single && random.u8(..6) == 0).then(|| span(random)),
    }
}

fn other_policies(mut policies: Policies, random: &mut Rng) -> Policies {
    match random.u8(..8) {
        0 => policies.ttl = random.bool().then(|| span(random)),
        1 => policies.retention = random.bool().then(|| span(random)),
        2 => policies.eviction = random.bool().then(|| random.usize(2..8)),
        3 => policies.subscription_lifetime = (random.u8(..3) > 0).then(|| span(random)),
        4 | 5 => policies.deduplicates = random.u8(..4) > 0,
        _ => policies.max_redeliveries = (random.u8(..5) > 0).then(|| random.u32(..2)),
    }
    policies
}

/// Twins would be told apart by nothing that the model knows.
fn can_replay(model: &Model, subscription: &str) -> bool {
    model.partitions.iter().all(|partition| {
        let letters = partition.letters.get(subscription).into_iter().flatten();
        let replayed = letters.map(|letter| (letter.name().0, letter.name().1 + 1));
        let names: Vec<_> = replayed.chain(partition.stored.iter().map(|stored| stored.publication.name())).collect();
        partition.subscriptions.contains_key(subscription) && BTreeSet::from_iter(&names).len() == names.len()
    })
}

/// `None` if the draw does not fit the state. `earlier` are the steps so far.
pub fn step(model: &Model, earlier: &[&Step], random: &mut Rng) -> Option<Step> {
    if let Some(Step::Publish(index, publications)) = earlier.last()
        && model.policies.deduplicates
        && random.bool()
    {
        let unchunked = publications.iter().filter(|each| !matches!(each.shape, Shape::Chunked { .. }));
        return Some(Step::Publish(*index, unchunked.cloned().collect()));
    }
    let (index, name) = (random.usize(..model.partitions.len()), random.choice(SUBSCRIPTIONS)?);
    let partition = &model.partitions[index];
    let existing = partition.subscriptions.contains_key(name).then_some(name);
    if existing.is_none() && random.u8(..3) == 0 {
        return Some(Step::Subscribe { name, earliest: random.bool() });
    }
    let (place, is_ordered) = (existing.map(|name| (index, name)), model.setup.kind_of(name).is_ordered());
    let delivered = model.deliveries(index, name);
    let mut waiting = partition.stored.iter().filter(|stored| stored.is_waiting(model.now));
    let waiting = waiting.nth(random.usize(..2)).map(|stored| stored.publication.name());
    Some(match random.u8(..44) {
        0..10 => {
            let first = earlier.len() as u64 * 100;
            let publications = (0..random.u64(1..5)).map(|count| publication(model, random, first + 10 * count));
            Step::Publish(index, publications.collect())
        }
        10..13 => {
            let names = delivered.iter().flat_map(|delivery| delivery.names.iter().copied());
            Step::Acknowledge(place?, names.filter(|_| random.bool()).collect())
        }
        13 if is_ordered => Step::AcknowledgeThrough(place?, random.choice(&delivered)?.names[0]),
        13..20 => Step::Nack(place?, delivered.first()?.names[0]),
        20..23 => Step::Wait(random.u64(1..3) * HOUR),
        23 => Step::Outage(random.u64(..5) * HOUR),
        24 => Step::Cancel(index, waiting?),
        25 => Step::Reschedule(index, waiting?, later(model, random)),
        26..29 if can_replay(model, name) => Step::Replay(name),
        26..29 => return None,
        29..37 => Step::Set(other_policies(model.policies, random)),
        37 => random.choice([Step::Rewind(existing?), Step::Seek(place?)])?,
        38 => random.choice([Step::ClearBacklog(existing?), Step::Discard(existing?)])?,
        39 | 40 => Step::Compact,
        41 => random.choice([Step::DropCompaction, Step::Trim])?,
        42 => Step::Unsubscribe(existing?),
        _ => random.choice([Step::Trim, Step::RecreateTopic])?,
    })
}
