//! The names of a bucket's objects, and the bytes of its small ones.

use std::fmt;

use super::codec::Reader;
use super::{BLOCK, FileName, VERSION};
use crate::types::SegmentId;
use crate::{Damage, Durability, Error};

/// Ids are made from an epoch by shifting it, and must not overflow.
pub const EPOCHS_MAX: u64 = 1 << 27;
/// An epoch's ids of ledgers and segments start at the epoch shifted by this.
pub const ID_BITS: u32 = 32;
/// What precedes the frames of a log object. A seal is nothing more, and no other log object is this short.
pub const LOG_HEADER_BYTES: u64 = 104;

pub const CLAIMS: &str = "epochs";
pub const LOG: &str = "log";
pub const FILES: &str = "cold";
pub const CHECKPOINTS: &str = "checkpoints";
pub const PROBES: &str = "probes";

/// Each carries the epoch of its writer, so no name is used twice.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum ObjectName {
    Claim {
        epoch: u64,
    },
    /// Number 0 is the epoch's [`Begin`], or its seal.
    Log {
        epoch: u64,
        number: u64,
    },
    File {
        epoch: u64,
        file: FileName,
    },
    Checkpoint {
        epoch: u64,
        number: u64,
        is_copy: bool,
    },
    Probe {
        epoch: u64,
        nonce: u64,
    },
    /// Only a shard of a cluster has it.
    Membership,
}

impl ObjectName {
    /// `None` for an object that is not the store's.
    pub fn parse(name: &str) -> Option<ObjectName> {
        let (folder, rest) = name.split_once('/')?;
        let (epoch, rest) = rest.split_once(['/', '-']).unwrap_or((rest, ""));
        let epoch = epoch.parse().ok().filter(|&epoch| epoch < EPOCHS_MAX)?;
        let number = || rest.trim_end_matches(".copy").parse().ok().filter(|&number: &u64| number < 1 << 62);
        let parsed = match folder {
            CLAIMS => ObjectName::Claim { epoch },
            LOG => ObjectName::Log { epoch, number: number()? },
            FILES => ObjectName::File { epoch, file: FileName::parse(rest).filter(|it| it.segment().is_some())? },
            CHECKPOINTS => ObjectName::Checkpoint { epoch, number: number()?, is_copy: rest.ends_with(".copy") },
            PROBES => ObjectName::Probe { epoch, nonce: number()? },
            _ => return None,
        };
        (parsed.to_string() == name).then_some(parsed)
    }

    pub fn epoch(self) -> u64 {
        use ObjectName::*;
        match self {
            Claim { epoch }
            | Log { epoch, .. }
            | File { epoch, .. }
            | Checkpoint { epoch, .. }
            | Probe { epoch, .. } => epoch,
            Membership => 0,
        }
    }

    pub fn checkpoint_copies(epoch: u64, number: u64) -> [ObjectName; 2] {
        [false, true].map(|is_copy| ObjectName::Checkpoint { epoch, number, is_copy })
    }

    /// Where in the object a segment's bytes start.
    pub fn data_offset(self) -> u64 {
        if let ObjectName::Log { .. } = self { LOG_HEADER_BYTES } else { 0 }
    }
}

impl fmt::Display for ObjectName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            ObjectName::Claim { epoch } => write!(f, "{CLAIMS}/{epoch:010}"),
            ObjectName::Log { epoch, number } => write!(f, "{LOG}/{epoch:010}/{number:015}"),
            ObjectName::File { epoch, file } => write!(f, "{FILES}/{epoch:010}-{file}"),
            ObjectName::Checkpoint { epoch, number, is_copy } => {
                write!(f, "{CHECKPOINTS}/{epoch:010}-{number:015}{}", if is_copy { ".copy" } else { "" })
            }
            ObjectName::Probe { epoch, nonce } => write!(f, "{PROBES}/{epoch:010}-{nonce}"),
            ObjectName::Membership => f.write_str("cluster"),
        }
    }
}

/// A magic, the format version, `fields`, `rest` and a checksum.
pub fn wrap(magic: &[u8; 8], fields: &[u64], rest: &[u8]) -> Vec<u8> {
    let mut bytes = [&magic[..], &VERSION.to_le_bytes()].concat();
    bytes.extend(fields.iter().flat_map(|field| field.to_le_bytes()));
    bytes.extend(rest);
    bytes.extend(crc32fast::hash(&bytes).to_le_bytes());
    bytes
}

pub fn unwrap<const N: usize, T>(
    name: impl ToString,
    magic: &[u8; 8],
    bytes: &[u8],
    parse: impl FnOnce([u64; N], &[u8]) -> Option<T>,
) -> Result<T, Error> {
    let damaged = || Error::from(Damage::new(name.to_string(), 0, "it fails its checksum"));
    let open = || {
        let (checked, checksum) = bytes.split_last_chunk()?;
        let (version, body) = checked.strip_prefix(magic)?.split_first_chunk()?;
        (crc32fast::hash(checked) == u32::from_le_bytes(*checksum)).then_some((u32::from_le_bytes(*version), body))
    };
    let (version, body) = open().ok_or_else(damaged)?;
    if version > VERSION {
        return Err(Error::Version { file: name.to_string(), version });
    }
    let (fields, rest) = body.split_at_checked(8 * N).ok_or_else(damaged)?;
    let mut fields = Reader::new(fields);
    parse(std::array::from_fn(|_| fields.u64().unwrap_or(0)), rest).ok_or_else(damaged)
}

pub fn probe(racer: u64) -> Vec<u8> {
    wrap(b"EBBLPROB", &[racer], &[])
}

/// Which cluster a store is a shard of. Ids are made from epochs, so no two of its shards claim the same one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Membership {
    pub cluster: u64,
    /// Divided by [`Membership::EPOCH_STEP`], it leaves the shard's number.
    pub first_epoch: u64,
}

impl Membership {
    const MAGIC: &[u8; 8] = b"EBBLCLUS";
    pub const EPOCH_STEP: u64 = 256;

    pub fn shard(&self) -> u64 {
        self.first_epoch % Membership::EPOCH_STEP
    }

    /// The shard's first epoch above this one.
    pub fn epoch_after(&self, epoch: u64) -> u64 {
        self.first_epoch + (epoch + 1).saturating_sub(self.first_epoch).next_multiple_of(Membership::EPOCH_STEP)
    }

    pub fn is_another_shards(&self, epoch: u64) -> bool {
        let is_from_before_the_cluster = epoch < self.first_epoch - self.shard();
        self.shard() != if is_from_before_the_cluster { 0 } else { epoch % Membership::EPOCH_STEP }
    }

    pub fn encode(&self) -> Vec<u8> {
        wrap(Membership::MAGIC, &[self.cluster, self.first_epoch], &[])
    }

    pub fn decode(bytes: &[u8]) -> Result<Membership, Error> {
        unwrap(ObjectName::Membership, Membership::MAGIC, bytes, |[cluster, first_epoch], _| {
            (1..EPOCHS_MAX).contains(&first_epoch).then_some(Membership { cluster, first_epoch })
        })
    }
}

/// Who has an epoch.
#[derive(Clone, Copy, Debug)]
pub struct Claim {
    pub directory: u64,
    /// Tells this start's claim from any other's.
    pub nonce: u64,
}

impl Claim {
    const MAGIC: &[u8; 8] = b"EBBLCLAI";

    pub fn encode(&self) -> Vec<u8> {
        wrap(Claim::MAGIC, &[self.directory, self.nonce], &[])
    }

    pub fn decode(name: ObjectName, bytes: &[u8]) -> Result<Claim, Error> {
        unwrap(name, Claim::MAGIC, bytes, |[directory, nonce], _| Some(Claim { directory, nonce }))
    }
}

/// The first object of an epoch's log. Its writer served nothing before it was there.
#[derive(Clone, Copy, Debug)]
pub struct Begin {
    pub identity: u64,
    pub durability: Durability,
    /// Its directory had confirmed entries that the bucket gets only with this epoch's first checkpoint.
    pub holds_more: bool,
    /// The epoch of the checkpoint that it found, or 0.
    pub found_epoch: u64,
    /// Where the bucket's log ended then.
    pub found_frames: u64,
}

impl Begin {
    const MAGIC: &[u8; 8] = b"EBBLBEGN";

    pub fn encode(&self) -> Vec<u8> {
        let waits_for_bucket = self.durability == Durability::Bucket;
        let fields =
            [self.identity, waits_for_bucket.into(), self.holds_more.into(), self.found_epoch, self.found_frames];
        wrap(Begin::MAGIC, &fields, &[])
    }

    pub fn decode(name: ObjectName, bytes: &[u8]) -> Result<Begin, Error> {
        unwrap(name, Begin::MAGIC, bytes, |[identity, durability, holds_more, found_epoch, found_frames], _| {
            let durability = if durability == 1 { Durability::Bucket } else { Durability::Disk };
            Some(Begin { identity, durability, holds_more: holds_more != 0, found_epoch, found_frames })
        })
    }
}

/// Frames that follow one another in one segment.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct FrameRun {
    pub segment: SegmentId,
    pub salt: u64,
    pub offset: u64,
    pub length: u64,
    pub first_frame: u64,
    pub next_frame: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LogKind {
    /// It may have none, and only name a checkpoint.
    Frames = 0,
    /// A successor has ended the epoch here.
    Seal = 1,
    /// The writer has ended it, with everything uploaded.
    CleanSeal = 2,
}

#[derive(Clone, Copy, Debug)]
pub struct LogHeader {
    pub kind: LogKind,
    /// Every object of the epoch below this number was in the bucket when this one was sent.
    pub confirmed_below: u64,
    /// The epoch's newest checkpoint that was in the bucket then, or 0.
    pub checkpoint: u64,
    pub run: FrameRun,
}

impl LogHeader {
    const MAGIC: &[u8; 8] = b"EBBLLOGO";

    pub fn seal() -> LogHeader {
        LogHeader { kind: LogKind::Seal, confirmed_below: 0, checkpoint: 0, run: FrameRun::default() }
    }

    pub fn encode(&self, epoch: u64, number: u64) -> Vec<u8> {
        let FrameRun { segment, salt, offset, length, first_frame, next_frame } = self.run;
        let place = [epoch, number, self.kind as u64, self.confirmed_below, self.checkpoint];
        let run = [segment, salt, offset, length, first_frame, next_frame];
        let mut bytes = wrap(LogHeader::MAGIC, &[&place[..], &run].concat(), &[]);
        if self.kind == LogKind::Frames && length == 0 {
            // So that a listing tells it from a seal.
            bytes.push(0);
        }
        bytes
    }

    pub fn decode(epoch: u64, number: u64, bytes: &[u8]) -> Result<LogHeader, Error> {
        let header = &bytes[..bytes.len().min(LOG_HEADER_BYTES as usize)];
        unwrap(ObjectName::Log { epoch, number }, LogHeader::MAGIC, header, |fields: [u64; 11], _| {
            let [its_epoch, its_number, kind, confirmed_below, checkpoint, run @ ..] = fields;
            let [segment, salt, offset, length, first_frame, next_frame] = run;
            let is_sound = (its_epoch, its_number) == (epoch, number)
                && confirmed_below <= number
                && [offset, length].iter().all(|it| *it <= 1 << 30 && it.is_multiple_of(BLOCK as u64))
                && segment.max(next_frame) < 1 << 62;
            let kind = *[LogKind::Frames, LogKind::Seal, LogKind::CleanSeal].get(usize::try_from(kind).ok()?)?;
            let run = FrameRun { segment, salt, offset, length, first_frame, next_frame };
            is_sound.then_some(LogHeader { kind, confirmed_below, checkpoint, run })
        })
    }
}

/// The file that ties a data directory to its bucket.
#[derive(Clone, Debug)]
pub struct Marker {
    pub identity: u64,
    /// Random, and new whenever the directory is made from the bucket.
    pub directory: u64,
    /// The last epoch that it knows to have begun.
    pub epoch: u64,
    /// The directory is being made from the bucket, and has nothing of its own.
    pub is_being_filled: bool,
    /// Only for messages.
    pub url: String,
}

impl Marker {
    pub fn encode(&self) -> Vec<u8> {
        let fields = [self.identity, self.directory, self.epoch, self.is_being_filled.into()];
        wrap(FileName::Marker.magic(), &fields, self.url.as_bytes())
    }

    pub fn decode(bytes: &[u8]) -> Result<Marker, Error> {
        unwrap(FileName::Marker, FileName::Marker.magic(), bytes, |[identity, directory, epoch, filling], url| {
            let url = String::from_utf8_lossy(url).into_owned();
            Some(Marker { identity, directory, epoch, is_being_filled: filling != 0, url })
        })
    }
}
