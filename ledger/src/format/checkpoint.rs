//! A checkpoint: the manifest as one snapshot, which objects hold each segment, and where the log goes on.

use std::collections::BTreeMap;

use super::bucket::{EPOCHS_MAX, ObjectName, unwrap, wrap};
use super::codec::{Reader, put_varint, put_varints};
use super::manifest::{Edit, SegmentKind};
use super::{FileName, VERSION};
use crate::Error;
use crate::options::is_segment_size;
use crate::types::SegmentId;

const MAGIC: &[u8; 8] = b"EBBLCHKP";

/// Some bytes of a file, and the object that has them.
#[derive(Clone, Copy, Debug)]
pub struct Piece {
    pub object: ObjectName,
    pub offset: u64,
    pub length: u64,
}

impl Piece {
    pub fn end(&self) -> u64 {
        self.offset + self.length
    }
}

/// What the bucket has of one segment.
#[derive(Clone, Debug, Default)]
pub struct SegmentObjects {
    /// In order: the log objects that had its frames, or one object with the whole file.
    pub data: Vec<Piece>,
    pub index: Option<Piece>,
    pub index_copy: Option<Piece>,
}

impl SegmentObjects {
    pub fn pieces(&self) -> impl Iterator<Item = &Piece> {
        self.data.iter().chain(&self.index).chain(&self.index_copy)
    }

    pub fn bytes(&self) -> u64 {
        self.pieces().map(|piece| piece.length).sum()
    }
}

#[derive(Debug)]
pub struct Checkpoint {
    pub identity: u64,
    pub segment_bytes: u64,
    /// That of the last edit in it.
    pub manifest_sequence: u64,
    /// The first log object that an opener has to read.
    pub first_object: u64,
    pub snapshot: Edit,
    /// For each segment that is not open.
    pub objects: BTreeMap<SegmentId, SegmentObjects>,
}

fn put_pieces(out: &mut Vec<u8>, pieces: &[Piece]) {
    put_varint(out, pieces.len() as u64);
    for piece in pieces {
        let number = if let ObjectName::Log { number, .. } = piece.object { number } else { 0 };
        put_varints(out, &[piece.object.epoch(), number, piece.offset, piece.length]);
    }
}

fn pieces(reader: &mut Reader, file: FileName) -> Option<Vec<Piece>> {
    reader.list(|reader| {
        let (epoch, number) = (reader.varint().filter(|&epoch| epoch < EPOCHS_MAX)?, reader.counter()?);
        let object = if number == 0 { ObjectName::File { epoch, file } } else { ObjectName::Log { epoch, number } };
        Some(Piece { object, offset: reader.varint::<u32>()?.into(), length: reader.varint::<u32>()?.into() })
    })
}

impl Checkpoint {
    pub fn encode(&self) -> Vec<u8> {
        let (snapshot, mut body) = (self.snapshot.encode(), Vec::new());
        put_varint(&mut body, snapshot.len() as u64);
        body.extend(snapshot);
        for segment in self.snapshot.segments.iter().filter(|segment| segment.kind != SegmentKind::Open) {
            let objects = &self.objects[&segment.id];
            for pieces in [&objects.data, objects.index.as_slice(), objects.index_copy.as_slice()] {
                put_pieces(&mut body, pieces);
            }
        }
        wrap(MAGIC, &[self.identity, self.segment_bytes, self.manifest_sequence, self.first_object], &body)
    }

    pub fn decode(name: ObjectName, bytes: &[u8]) -> Result<Checkpoint, Error> {
        unwrap(name, MAGIC, bytes, |[identity, segment_bytes, manifest_sequence, first_object], body| {
            let reader = &mut Reader::new(body);
            let length = reader.varint()?;
            let (snapshot, mut objects) = (Edit::decode(reader.bytes(length)?, VERSION)?, BTreeMap::new());
            for segment in snapshot.segments.iter().filter(|segment| segment.kind != SegmentKind::Open) {
                let data = pieces(reader, segment.file())?;
                let index = pieces(reader, FileName::Index(segment.id))?.pop();
                let index_copy = pieces(reader, FileName::IndexCopy(segment.id))?.pop();
                data.windows(2).all(|pair| pair[0].end() <= pair[1].offset).then_some(())?;
                objects.insert(segment.id, SegmentObjects { data, index, index_copy });
            }
            (is_segment_size(segment_bytes) && manifest_sequence < 1 << 61 && (1..1 << 62).contains(&first_object))
                .then_some(Checkpoint { identity, segment_bytes, manifest_sequence, first_object, snapshot, objects })
        })
    }
}
