//! The cursor against plain sets of messages.

use std::collections::BTreeSet;

use ebbline_cursor::{AckSet, Cursor, Position, PositionSet};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

const BATCH: u32 = 70;

#[derive(Clone, Debug)]
enum Step {
    Append(bool),
    Acknowledge(Vec<Position>),
    Cumulative(Position),
    InBatch(Position, [u64; 2]),
    Release(Vec<Position>),
    SaveAndRecover { snapshot: bool },
}

fn position() -> impl Strategy<Value = Position> {
    (0..5u64, 0..8u32).prop_map(|(ledger, entry)| Position::new(ledger, entry))
}

fn step() -> impl Strategy<Value = Step> {
    let positions = || prop::collection::vec(position(), 0..6);
    let word = || prop_oneof![Just(0), any::<u64>()];
    prop_oneof![
        8 => prop::bool::weighted(0.15).prop_map(Step::Append),
        4 => positions().prop_map(Step::Acknowledge),
        1 => position().prop_map(Step::Cumulative),
        6 => (position(), [word(), word()]).prop_map(|(position, words)| Step::InBatch(position, words)),
        1 => positions().prop_map(Step::Release),
        3 => any::<bool>().prop_map(|snapshot| Step::SaveAndRecover { snapshot }),
    ]
}

fn open_messages(cursor: &Cursor, log: &PositionSet) -> BTreeSet<(Position, u32)> {
    let messages = |position| {
        let bits = cursor.batches().get(&position).cloned().unwrap_or(AckSet::full(BATCH));
        bits.indexes().map(|index| (position, index)).collect::<Vec<_>>()
    };
    cursor.unacknowledged(log).iter().flat_map(messages).collect()
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, cases: 200, ..ProptestConfig::default() })]

    #[test]
    fn cursor_agrees_with_a_plain_set(steps in prop::collection::vec(step(), 0..120)) {
        let (mut cursor, mut log, mut next) = (Cursor::default(), PositionSet::default(), Position::new(1, 0));
        let mut model: BTreeSet<(Position, u32)> = BTreeSet::new();
        let mut records = Vec::new();
        for step in steps {
            let entries_before: PositionSet = model.iter().map(|message| message.0).collect();
            match step {
                Step::Append(roll) => {
                    log.insert(next);
                    model.extend((0..BATCH).map(|index| (next, index)));
                    next = if roll { Position::new(next.ledger + 1, 0) } else { next.next() };
                }
                Step::Acknowledge(positions) => {
                    let set: PositionSet = positions.into_iter().collect();
                    prop_assert_eq!(cursor.acknowledge(&set, &log), &set & &entries_before);
                    model.retain(|message| !set.contains(message.0));
                }
                Step::Cumulative(last) => {
                    cursor.acknowledge_through(last, &log);
                    model.retain(|message| message.0 > last);
                }
                Step::InBatch(position, words) => {
                    let (bits, before) = (AckSet::from_words(words, BATCH), model.len());
                    model.retain(|&(other, index)| other != position || words[index as usize / 64] >> (index % 64) & 1 == 1);
                    prop_assert_eq!(cursor.acknowledge_in_batch(position, BATCH, &bits, &log) as usize, before - model.len());
                }
                Step::Release(positions) => {
                    log -= &positions.iter().copied().collect();
                    cursor.forget_released(&log);
                    model.retain(|message| !positions.contains(&message.0));
                }
                Step::SaveAndRecover { snapshot } => {
                    if snapshot { records = vec![cursor.take_snapshot()] } else { records.extend(cursor.take_delta()) }
                    cursor = Cursor::default();
                    records.iter().for_each(|record| cursor.apply(record).unwrap());
                    cursor.forget_released(&log);
                }
            }
            prop_assert_eq!(&open_messages(&cursor, &log), &model);
            let first_open = model.first().map(|message| message.0);
            prop_assert_eq!(log.iter_from(cursor.floor()).next(), first_open, "the mark is as high as it can be");
        }
    }

    #[test]
    fn sets_agree_with_plain_sets(a in prop::collection::btree_set(position(), 0..30), b in prop::collection::btree_set(position(), 0..30), at in position(), to in position()) {
        let (x, y): (PositionSet, PositionSet) = (a.iter().copied().collect(), b.iter().copied().collect());
        prop_assert!((&x & &y).iter().eq(&a & &b));
        prop_assert!((x.clone() - &y).iter().eq(&a - &b));
        prop_assert!(x.between(at, to).iter().eq(a.iter().copied().filter(|p| (at..=to).contains(p))));
        prop_assert_eq!(x.last_before(at), a.range(..at).next_back().copied());
        prop_assert_eq!(x.nth(at.entry.into()), a.iter().nth(at.entry as usize).copied());
        let mut union = x;
        union |= &y;
        prop_assert!(union.iter().eq(&a | &b));
    }

    #[test]
    fn a_damaged_record_never_panics(at in 0..200usize, byte: u8, cut in 0..200usize) {
        let log: PositionSet = (0..500).map(|entry| Position::new(3, entry)).collect();
        let mut cursor = Cursor::default();
        cursor.acknowledge(&log.iter().skip(1).step_by(9).collect(), &log);
        cursor.acknowledge_in_batch(Position::new(3, 2), BATCH, &AckSet::from_words([5], BATCH), &log);
        let mut record = cursor.take_snapshot();
        prop_assert!(Cursor::default().apply(&record[..cut % record.len()]).is_err());
        let at = at % record.len();
        record[at] = byte;
        _ = Cursor::default().apply(&record);
    }
}

#[test]
fn one_old_hole_does_not_make_the_cursor_grow() {
    let (mut cursor, mut log) = (Cursor::default(), PositionSet::from(Position::new(1, 0)));
    let empty = cursor.take_snapshot().len();
    for ledger in 2..200 {
        let added: PositionSet = (0..1000).map(|entry| Position::new(ledger, entry)).collect();
        log |= &added;
        cursor.acknowledge(&added, &log);
        log -= &added;
        cursor.forget_released(&log);
    }
    assert_eq!(cursor.take_snapshot().len(), empty);
    assert_eq!(cursor.unacknowledged(&log), log);
}

#[test]
fn a_delta_is_small_however_many_holes_there_are() {
    let log: PositionSet = (0..1_000_000).map(|entry| Position::new(1, entry)).collect();
    let mut cursor = Cursor::default();
    cursor.acknowledge(&log.iter().skip(1).step_by(2).collect(), &log);
    assert!(cursor.take_snapshot().len() > 100_000);
    cursor.acknowledge(&Position::new(1, 500_000).into(), &log);
    assert!(cursor.take_delta().unwrap().len() < 64);
}
