//! Feeds bytes to one of the parsers of what clients, disks and operators give the broker.
//! The fuzzer and the test of its findings share this file.

use bytes::{Bytes, BytesMut};
use cursor::{Cursor, PositionSet};
use ebbline::config::Config;
use ebbline::model::tags;
use ebbline::model::time::Wall;
use ebbline::shard::describe;
use ebbline::topic::decode_cursor_records;
use ebbline::wire::commands;
use ebbline::wire::frame::Decoder;
use ebbline::wire::message::{Entry, checked};

/// The first byte chooses the parser.
pub fn feed(input: &[u8]) {
    let Some((choice, bytes)) = input.split_first() else { return };
    match choice % 6 {
        0 => frames(bytes),
        1 => batch(Bytes::copy_from_slice(bytes)),
        2 => ledger::fuzzing::parse_stored(bytes),
        3 => cursor(bytes),
        4 => drop(Config::default().read_bytes("broker.conf", bytes)),
        _ => drop(Config::default().read_bytes("ebbline.toml", bytes)),
    }
}

fn frames(bytes: &[u8]) {
    let (mut decoder, mut buffer) = (Decoder::new(100), BytesMut::from(bytes));
    while let Ok(Some(frame)) = decoder.next(&mut buffer) {
        _ = (
            frame.command::<commands::Subscribe>(),
            frame.command::<commands::Producer>(),
            frame.command::<commands::Ack>(),
        );
        frame.into_entry().into_iter().for_each(batch);
    }
}

fn batch(bytes: Bytes) {
    let Ok(entry) = checked(bytes).and_then(Entry::parse) else { return };
    tags::describe(&describe::own_entry(&entry).description, Wall(1), Wall(1));
    for (_, message) in entry.into_messages() {
        let again = checked(message.encode()).and_then(Entry::parse).expect("what was written can be read");
        assert_eq!(again.payload, message.payload);
    }
}

fn cursor(bytes: &[u8]) {
    _ = decode_cursor_records(&Default::default(), &[Bytes::copy_from_slice(bytes)]);
    let mut cursor = Cursor::default();
    if cursor.apply(bytes).is_ok() {
        let log: PositionSet =
            cursor.individually_acknowledged().iter().take(100).map(|position| position.next()).collect();
        cursor.acknowledge(&log, &log);
        cursor.forget_released(&log);
        Cursor::default().apply(&cursor.take_snapshot()).expect("what was written can be read");
    }
}
