//! An entry as a producer sends it and a consumer gets it: a checksum, metadata and a payload.

use std::borrow::Cow;
use std::collections::BTreeMap;

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::{Buf, BufMut, Bytes, BytesMut};
use prost::Message as _;

use super::compression;

const MAGIC: [u8; 2] = [0x0e, 0x01];
const CHECKSUM_END: usize = 6;
pub const BATCH_MESSAGES_MAX: i32 = 1 << 20;
const CHUNKS_MAX: i32 = 1 << 19;

// Text is kept as bytes: that needs no copy, and a key that is not UTF-8 passes through unharmed.
super::messages! {
    Property { 1 key: Bytes [bytes = "bytes", required], 2 value: Bytes [bytes = "bytes", required] }
    Metadata {
        1 producer_name: Bytes [bytes = "bytes", required], 2 sequence_id: u64 [uint64, required],
        3 publish_time: u64 [uint64, required], 4 properties: Vec<Property> [message, repeated],
        5 replicated_from: Option<Bytes> [bytes = "bytes", optional], 20 marker_type: Option<i32> [int32, optional],
        6 key: Option<Bytes> [bytes = "bytes", optional], 7 replicate_to: Vec<Bytes> [bytes = "bytes", repeated],
        8 compression: Option<i32> [int32, optional], 9 uncompressed_size: Option<u32> [uint32, optional],
        11 batch_size: Option<i32> [int32, optional], 12 event_time: Option<u64> [uint64, optional],
        13 encryption_keys: Vec<Bytes> [bytes = "bytes", repeated], 14 encryption_algorithm: Option<Bytes> [bytes = "bytes", optional],
        15 encryption_parameter: Option<Bytes> [bytes = "bytes", optional], 16 schema_version: Option<Bytes> [bytes = "bytes", optional],
        17 key_is_base64: Option<bool> [bool, optional], 18 ordering_key: Option<Bytes> [bytes = "bytes", optional],
        19 deliver_at: Option<i64> [int64, optional], 24 highest_sequence_id: Option<u64> [uint64, optional],
        25 null_value: Option<bool> [bool, optional],
        26 uuid: Option<Bytes> [bytes = "bytes", optional], 27 chunks: Option<i32> [int32, optional],
        28 chunked_size: Option<i32> [int32, optional], 29 chunk_id: Option<i32> [int32, optional],
        30 null_key: Option<bool> [bool, optional], 32 schema_id: Option<Bytes> [bytes = "bytes", optional],
    }
    SingleMetadata {
        1 properties: Vec<Property> [message, repeated], 2 key: Option<Bytes> [bytes = "bytes", optional],
        3 payload_size: i32 [int32, required], 5 event_time: Option<u64> [uint64, optional],
        6 key_is_base64: Option<bool> [bool, optional], 7 ordering_key: Option<Bytes> [bytes = "bytes", optional],
        8 sequence_id: Option<u64> [uint64, optional], 9 null_value: Option<bool> [bool, optional],
        10 null_key: Option<bool> [bool, optional],
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum BadEntry {
    #[error("the message fails its CRC32C checksum")]
    Checksum,
    #[error("the message's metadata is unreadable")]
    Metadata,
}

/// One part of a message that was too large for one entry.
#[derive(Clone, Copy)]
pub struct Chunk {
    pub index: u32,
    pub is_last: bool,
}

pub fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into_owned()
}

impl Metadata {
    /// Takes its fields from an entry that has passed [`checked`], and returns where the payload starts.
    pub fn read_from(&mut self, entry: &Bytes) -> Result<usize, BadEntry> {
        let mut rest = entry.get(CHECKSUM_END..).unwrap_or_default();
        let length = rest.try_get_u32().ok().map(|length| length as usize).filter(|&length| length <= rest.len());
        let encoded = length.map(|length| CHECKSUM_END + 4..CHECKSUM_END + 4 + length).ok_or(BadEntry::Metadata)?;
        self.merge(entry.slice(encoded.clone())).map_err(|_| BadEntry::Metadata)?;
        let chunks = self.chunks.filter(|&chunks| chunks > 1).unwrap_or(1);
        let is_sane = (1..=BATCH_MESSAGES_MAX).contains(&self.batch_size.unwrap_or(1))
            && (chunks == 1 || (chunks <= CHUNKS_MAX && (0..chunks).contains(&self.chunk_id())));
        if is_sane { Ok(encoded.end) } else { Err(BadEntry::Metadata) }
    }

    pub fn messages(&self) -> u32 {
        self.batch_size.map_or(1, |size| size as u32)
    }

    pub fn chunk(&self) -> Option<Chunk> {
        let (chunks, index) = (self.chunks.filter(|&chunks| chunks > 1)?, self.chunk_id.unwrap_or(0));
        Some(Chunk { index: index as u32, is_last: index == chunks - 1 })
    }

    pub fn property(&self, key: &str) -> Option<&str> {
        str::from_utf8(&self.properties.iter().rfind(|property| property.key == key)?.value).ok()
    }

    pub fn set_property(&mut self, key: &str, value: impl ToString) {
        self.properties.retain(|property| property.key != key);
        self.properties.push(Property { key: key.to_owned().into(), value: value.to_string().into() });
    }

    pub fn property_map(&self) -> BTreeMap<String, String> {
        self.properties.iter().map(|property| (text(&property.key), text(&property.value))).collect()
    }

    pub fn key_text(&self) -> Option<String> {
        self.key.as_deref().map(text)
    }

    /// What Key_Shared subscriptions route by.
    pub fn routing_key(&self) -> Option<Cow<'_, [u8]>> {
        match (&self.ordering_key, &self.key) {
            (Some(key), _) => Some(Cow::Borrowed(key)),
            (None, Some(key)) if self.key_is_base64() => {
                Some(BASE64_STANDARD.decode(key).map_or(Cow::Borrowed(&**key), Cow::Owned))
            }
            (None, key) => key.as_deref().map(Cow::Borrowed),
        }
    }
}

#[derive(Clone, Debug, Default)]
pub struct Entry {
    pub metadata: Metadata,
    pub payload: Bytes,
}

/// Verifies the checksum of what a SEND carried, or adds one: consumers insist on it.
pub fn checked(sent: Bytes) -> Result<Bytes, BadEntry> {
    let Some(mut rest) = sent.strip_prefix(&MAGIC) else {
        return Ok([&MAGIC[..], &crc_fast::crc32_iscsi(&sent).to_be_bytes(), &sent].concat().into());
    };
    if rest.try_get_u32().ok() == Some(crc_fast::crc32_iscsi(rest)) { Ok(sent) } else { Err(BadEntry::Checksum) }
}

/// That of an entry which has passed [`checked`].
pub fn checksum_of(entry: &[u8]) -> u32 {
    entry.get(MAGIC.len()..).and_then(|mut rest| rest.try_get_u32().ok()).unwrap_or(0)
}

impl Entry {
    /// Reads bytes that have passed [`checked`].
    pub fn parse(mut bytes: Bytes) -> Result<Entry, BadEntry> {
        let mut metadata = Metadata::default();
        let payload_start = metadata.read_from(&bytes)?;
        bytes.advance(payload_start);
        Ok(Entry { metadata, payload: bytes })
    }

    pub fn encode(&self) -> Bytes {
        let length = self.metadata.encoded_len();
        let mut out = BytesMut::with_capacity(CHECKSUM_END + 4 + length + self.payload.len());
        out.put_slice(&MAGIC);
        out.put_u32(0);
        out.put_u32(length as u32);
        self.metadata.encode_raw(&mut out);
        out.put_slice(&self.payload);
        let checksum = crc_fast::crc32_iscsi(&out[CHECKSUM_END..]);
        out[MAGIC.len()..CHECKSUM_END].copy_from_slice(&checksum.to_be_bytes());
        out.freeze()
    }

    /// Adds a message to a batch.
    pub fn put_in_batch(out: &mut BytesMut, payload: &[u8]) {
        let single = SingleMetadata { payload_size: payload.len() as i32, ..SingleMetadata::default() };
        out.put_u32(single.encoded_len() as u32);
        single.encode_raw(out);
        out.put_slice(payload);
    }

    /// The payload, uncompressed. `None` if it is encrypted, damaged or too large, or is a
    /// compressed chunk, which means nothing by itself.
    pub fn unpacked(&self) -> Option<Bytes> {
        let metadata = &self.metadata;
        match metadata.compression() {
            _ if !metadata.encryption_keys.is_empty() => None,
            0 => Some(self.payload.clone()),
            _ if metadata.chunk().is_some() => None,
            codec => compression::unpack(codec, &self.payload, metadata.uncompressed_size() as usize).map(Bytes::from),
        }
    }

    /// Its messages, each as an uncompressed entry of its own; `None` if it cannot be opened.
    pub fn open(&self) -> Option<Vec<Entry>> {
        let mut payload = self.unpacked()?;
        let mut shared =
            Metadata { compression: None, batch_size: None, highest_sequence_id: None, ..self.metadata.clone() };
        if self.metadata.batch_size.is_some() {
            // Lists of any length, which must not be copied for each message.
            (shared.properties, shared.replicate_to) = Default::default();
        }
        let plain = |length: usize| Metadata { uncompressed_size: Some(length as u32), ..shared.clone() };
        let Some(count) = self.metadata.batch_size else {
            let metadata = if self.metadata.chunk().is_some() { self.metadata.clone() } else { plain(payload.len()) };
            return Some(vec![Entry { metadata, payload }]);
        };
        let message = |index: i32| {
            let single = SingleMetadata::decode(take_sized(&mut payload)?).ok()?;
            let length = usize::try_from(single.payload_size).ok().filter(|&length| length <= payload.len())?;
            let metadata = Metadata {
                sequence_id: single.sequence_id.unwrap_or(self.metadata.sequence_id.wrapping_add(index as u64)),
                properties: single.properties,
                key: single.key,
                key_is_base64: single.key_is_base64,
                null_key: single.null_key,
                ordering_key: single.ordering_key,
                event_time: single.event_time,
                null_value: single.null_value,
                ..plain(length)
            };
            Some(Entry { metadata, payload: payload.split_to(length) })
        };
        (0..Some(count).filter(|&count| count <= OPENED_MESSAGES_MAX)?).map(message).collect()
    }

    /// Its messages with their batch indexes or, if it cannot be opened, itself without one.
    pub fn into_messages(self) -> Vec<(Option<u32>, Entry)> {
        let is_batch = self.metadata.batch_size.is_some();
        match self.open() {
            Some(messages) => (0..).map(|index| is_batch.then_some(index)).zip(messages).collect(),
            None => vec![(None, self)],
        }
    }
}

/// A batch of more messages is not opened: each opened message takes half a kilobyte.
const OPENED_MESSAGES_MAX: i32 = 100_000;

fn take_sized(bytes: &mut Bytes) -> Option<Bytes> {
    let length = bytes.try_get_u32().ok()? as usize;
    (length <= bytes.len()).then(|| bytes.split_to(length))
}
