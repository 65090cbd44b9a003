//! The bytes on disk, as `docs/formats.md` describes them. No I/O happens here, and no input panics.

pub mod bucket;
pub mod checkpoint;
pub mod codec;
pub mod cold;
pub mod frame;
pub mod index;
pub mod manifest;

use std::fmt;

use crate::types::SegmentId;
use crate::{Damage, Error, Position};
use codec::Reader;

/// Every write starts and ends on a multiple of this.
pub const BLOCK: usize = 4096;
/// What is written. Every earlier version is read too.
pub const VERSION: u32 = 2;
pub const ENTRY_CHECKSUM_BYTES: usize = 4;
pub const HEADER_BYTES: usize = 64;

/// A file of the store.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum FileName {
    Lock,
    Manifest,
    NewManifest,
    NewIndexCopy,
    Reserve,
    Marker,
    NewMarker,
    /// Not in a data directory.
    Backup,
    Log(SegmentId),
    Cold(SegmentId),
    Index(SegmentId),
    IndexCopy(SegmentId),
}

impl FileName {
    /// `None` for a file that is not the store's.
    pub fn parse(name: &str) -> Option<FileName> {
        let id = name.split('.').next().and_then(|id| id.parse().ok()).filter(|&id| id < 1 << 62).unwrap_or(0);
        use FileName::*;
        [
            Lock,
            Manifest,
            NewManifest,
            NewIndexCopy,
            Reserve,
            Marker,
            NewMarker,
            Log(id),
            Cold(id),
            Index(id),
            IndexCopy(id),
        ]
        .into_iter()
        .find(|file| file.to_string() == name)
    }

    /// The kind of a file that has lost its name.
    pub fn by_magic(bytes: &[u8]) -> Option<FileName> {
        use FileName::*;
        [Manifest, Log(0), Cold(0), Index(0), IndexCopy(0), Backup]
            .into_iter()
            .find(|file| bytes.starts_with(file.magic()))
    }

    pub fn segment(self) -> Option<SegmentId> {
        match self {
            FileName::Log(id) | FileName::Cold(id) | FileName::Index(id) | FileName::IndexCopy(id) => Some(id),
            _ => None,
        }
    }

    fn magic(self) -> &'static [u8; 8] {
        match self {
            FileName::Lock => b"EBBLLOCK",
            FileName::Manifest | FileName::NewManifest => b"EBBLMANI",
            FileName::Reserve => b"EBBLRESV",
            FileName::Marker | FileName::NewMarker => b"EBBLBUCK",
            FileName::Backup => b"EBBLBACK",
            FileName::Log(_) => b"EBBLSEGM",
            FileName::Cold(_) => b"EBBLCOLD",
            FileName::Index(_) => b"EBBLINDX",
            FileName::IndexCopy(_) | FileName::NewIndexCopy => b"EBBLICPY",
        }
    }
}

impl fmt::Display for FileName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            FileName::Lock => f.write_str("LOCK"),
            FileName::Manifest => f.write_str("MANIFEST"),
            FileName::NewManifest => f.write_str("MANIFEST.new"),
            FileName::NewIndexCopy => f.write_str("INDEX-COPY.new"),
            FileName::Reserve => f.write_str("RESERVE"),
            FileName::Marker => f.write_str("BUCKET"),
            FileName::NewMarker => f.write_str("BUCKET.new"),
            FileName::Backup => f.write_str("the backup"),
            FileName::Log(id) => write!(f, "{id:010}.seg"),
            FileName::Cold(id) => write!(f, "{id:010}.cold"),
            FileName::Index(id) => write!(f, "{id:010}.idx"),
            FileName::IndexCopy(id) => write!(f, "{id:010}.idx-copy"),
        }
    }
}

/// What every file starts with, after its magic and format version.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Header {
    /// Tells this store's files from another's.
    pub identity: u64,
    pub segment: SegmentId,
    /// Fresh for each use of a file, so that what an earlier use left fails its checksums.
    pub salt: u64,
    pub segment_bytes: u64,
    /// The manifest record that was durable when the file was written.
    pub manifest_sequence: u64,
}

impl Header {
    pub fn encode(&self, file: FileName) -> Vec<u8> {
        let mut bytes = file.magic().to_vec();
        bytes.extend(VERSION.to_le_bytes());
        for field in [self.identity, self.segment, self.salt, self.segment_bytes, self.manifest_sequence] {
            bytes.extend(field.to_le_bytes());
        }
        bytes.resize(HEADER_BYTES - 4, 0);
        bytes.extend(crc32fast::hash(&bytes).to_le_bytes());
        bytes
    }

    pub fn decode(file: FileName, bytes: &[u8]) -> Result<Header, Error> {
        Header::decode_with_version(file, bytes).map(|(_, header)| header)
    }

    pub fn decode_with_version(file: FileName, bytes: &[u8]) -> Result<(u32, Header), Error> {
        let parse = || {
            let (checked, checksum) = bytes.get(..HEADER_BYTES)?.split_last_chunk()?;
            let mut reader = Reader::new(checked.strip_prefix(file.magic())?);
            let version = reader.u32()?;
            let header = Header {
                identity: reader.u64()?,
                segment: reader.u64()?,
                salt: reader.u64()?,
                segment_bytes: reader.u64()?,
                manifest_sequence: reader.u64()?,
            };
            (crc32fast::hash(checked) == u32::from_le_bytes(*checksum)).then_some((version, header))
        };
        match parse() {
            Some(found @ (1..=VERSION, _)) => Ok(found),
            Some((version, _)) => Err(Error::Version { file: file.to_string(), version }),
            None => Err(Damage::new(file, 0, "the file header is unreadable").into()),
        }
    }
}

pub fn lock_file() -> Vec<u8> {
    Header::default().encode(FileName::Lock)
}

/// Covers the position too, so that a read from the wrong place cannot pass.
pub fn entry_checksum(position: Position, payload: &[u8]) -> u32 {
    let seed = (position.ledger as u32).wrapping_mul(0x9E37_79B1) ^ (position.ledger >> 32) as u32 ^ position.entry;
    let mut hasher = crc32fast::Hasher::new_with_initial(seed);
    hasher.update(payload);
    hasher.finalize()
}

/// The bytes that precede a payload in a segment with this salt.
pub fn stored_checksum(checksum: u32, salt: u64) -> [u8; ENTRY_CHECKSUM_BYTES] {
    (checksum ^ salt as u32).to_le_bytes()
}

/// Whether `stored`, a checksum and a payload, is the entry at `position`.
pub fn entry_is_intact(position: Position, salt: u64, stored: &[u8]) -> bool {
    stored
        .split_first_chunk()
        .is_some_and(|(checksum, payload)| *checksum == stored_checksum(entry_checksum(position, payload), salt))
}

/// A checksum that holds only at this offset of this use of a file.
fn salted_checksum(salt: u64, offset: u64, parts: &[&[u8]]) -> u32 {
    let mut hasher = crc32fast::Hasher::new();
    hasher.update(&salt.to_le_bytes());
    hasher.update(&offset.to_le_bytes());
    parts.iter().for_each(|part| hasher.update(part));
    hasher.finalize()
}
