//! Which objects hold each segment.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use crate::Damage;
use crate::format::FileName;
use crate::format::bucket::ObjectName;
use crate::format::checkpoint::{Piece, SegmentObjects};
use crate::types::SegmentId;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Stage {
    /// Frames or the index have yet to follow.
    #[default]
    Partial,
    Uploaded,
    /// The next start would find its objects too, so the local files can go.
    Anchored,
}

/// A segment stays here until a checkpoint has dropped it, which is after the layout has.
#[derive(Default)]
pub(crate) struct Holdings {
    segments: BTreeMap<SegmentId, (Stage, SegmentObjects)>,
    bytes: u64,
}

impl Holdings {
    pub fn bytes(&self) -> u64 {
        self.bytes
    }

    pub fn stage(&self, id: SegmentId) -> Stage {
        self.segments.get(&id).map(|(stage, _)| *stage).unwrap_or_default()
    }

    pub fn objects(&self, id: SegmentId) -> Option<&SegmentObjects> {
        self.segments.get(&id).map(|(_, objects)| objects)
    }

    pub fn ids(&self) -> Vec<SegmentId> {
        self.segments.keys().copied().collect()
    }

    pub fn names(&self) -> BTreeSet<ObjectName> {
        self.segments.values().flat_map(|(_, objects)| objects.pieces()).map(|piece| piece.object).collect()
    }

    pub fn pieces(&self, file: FileName) -> &[Piece] {
        match (file, file.segment().and_then(|id| self.objects(id))) {
            (_, None) => &[],
            (FileName::Index(_), Some(objects)) => objects.index.as_slice(),
            (FileName::IndexCopy(_), Some(objects)) => objects.index_copy.as_slice(),
            (_, Some(objects)) => &objects.data,
        }
    }

    /// How far the file has been uploaded.
    pub fn end(&self, file: FileName) -> u64 {
        self.pieces(file).last().map_or(0, Piece::end)
    }

    pub fn pieces_within(&self, file: FileName, bytes: &Range<u64>) -> &[Piece] {
        let pieces = self.pieces(file);
        let from = &pieces[pieces.partition_point(|piece| piece.end() <= bytes.start)..];
        &from[..from.partition_point(|piece| piece.offset < bytes.end)]
    }

    /// Has the damage in these bytes of a file name their object.
    pub fn blame(&self, file: FileName, bytes: &Range<u64>, missing: &[ObjectName], damage: &mut Damage) {
        let pieces = self.pieces_within(file, bytes);
        if let Some(piece) = pieces.iter().find(|piece| missing.contains(&piece.object)) {
            *damage = Damage::missing_object(piece.object);
        } else if let Some(Piece { object, offset, .. }) = pieces.first() {
            (damage.file, damage.offset) =
                (object.to_string(), object.data_offset() + bytes.start.saturating_sub(*offset));
        }
    }

    /// The data that a reader who goes on from this offset of this segment comes to.
    pub fn data_from(&self, id: SegmentId, offset: u64) -> impl Iterator<Item = (SegmentId, &Piece)> {
        self.segments.range(id..).flat_map(move |(&next, (_, objects))| {
            let passed = if next == id { objects.data.partition_point(|piece| piece.end() <= offset) } else { 0 };
            objects.data[passed..].iter().map(move |piece| (next, piece))
        })
    }

    pub fn insert(&mut self, id: SegmentId, stage: Stage, objects: SegmentObjects) {
        self.remove(id);
        self.bytes += objects.bytes();
        self.segments.insert(id, (stage, objects));
    }

    /// It follows the segment's other data.
    pub fn add_data(&mut self, id: SegmentId, piece: Piece) {
        self.bytes += piece.length;
        self.segments.entry(id).or_default().1.data.push(piece);
    }

    pub fn anchor(&mut self, id: SegmentId) {
        self.segments.entry(id).and_modify(|(stage, _)| *stage = Stage::Anchored);
    }

    pub fn remove(&mut self, id: SegmentId) -> Option<SegmentObjects> {
        let (_, objects) = self.segments.remove(&id)?;
        self.bytes -= objects.bytes();
        Some(objects)
    }
}
