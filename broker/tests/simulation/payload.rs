//! The bytes of simulated messages. Each names its message, and is checked whenever it comes back.

use bytes::{Bytes, BytesMut};
use ebbline::wire::message::{Entry, Metadata, SingleMetadata};
use prost::Message;

use crate::step::{Name, Publication, Shape};
use crate::world::{MINUTE_MS, wall_ms};

const PAYLOAD_BYTES: usize = 2000;
/// More than a message or a chunk takes, by less than an eighth: a quota of n of these fits exactly n.
pub const STORED_BYTES: usize = 2200;
pub const REPLAYS_PROPERTY: &str = "DLQ_REPLAY_COUNT";

fn payload(number: u64) -> Bytes {
    let mut bytes = vec![0; PAYLOAD_BYTES];
    fastrand::Rng::with_seed(number).fill(&mut bytes);
    bytes[..8].copy_from_slice(&number.to_le_bytes());
    bytes.into()
}

pub fn name_of(bytes: &[u8], replays: Option<&str>) -> Name {
    let number = u64::from_le_bytes(*bytes.first_chunk().unwrap());
    assert!(bytes == payload(number), "damaged bytes were served");
    (number, replays.map_or(0, |count| count.parse().unwrap()))
}

pub fn names_in(entry: &Entry) -> Vec<Name> {
    let replays = entry.metadata.property(REPLAYS_PROPERTY);
    entry.open().unwrap().iter().map(|message| name_of(&message.payload, replays)).collect()
}

/// The entries that a client sends for a publication.
pub fn entries(publication: &Publication) -> Vec<Entry> {
    let key = |key: Option<u8>| key.map(|key| Bytes::from(key.to_string()));
    let ((number, _), first_key) = publication.messages[0];
    let mut metadata = Metadata {
        sequence_id: number,
        highest_sequence_id: publication.names().last().map(|name| name.0),
        key: key(first_key),
        deliver_at: publication.due.map(|due| wall_ms(due) as i64),
        ..Metadata::default()
    };
    if let Some(ttl) = publication.own_ttl {
        metadata.set_property("ebbline-ttl-ms", ttl * MINUTE_MS);
    }
    match publication.shape {
        Shape::Single => vec![Entry { metadata, payload: payload(number) }],
        Shape::Batch => {
            let mut batch = BytesMut::new();
            for &((number, _), own_key) in &publication.messages {
                let head =
                    SingleMetadata { key: key(own_key), payload_size: PAYLOAD_BYTES as i32, ..Default::default() };
                batch.extend((head.encoded_len() as u32).to_be_bytes());
                batch.extend(head.encode_to_vec());
                batch.extend(payload(number));
            }
            metadata.batch_size = Some(publication.messages.len() as i32);
            vec![Entry { metadata, payload: batch.freeze() }]
        }
        Shape::Chunked { of, .. } => {
            (metadata.uuid, metadata.chunks) = (Some(number.to_string().into()), Some(of as i32));
            let chunk = |index| Entry {
                metadata: Metadata { chunk_id: Some(index), ..metadata.clone() },
                payload: payload(number),
            };
            (0..of as i32).map(chunk).collect()
        }
    }
}
