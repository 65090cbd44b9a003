//! Looking at a store's files, for tools.

use std::io::Read;
use std::path::Path;

use bytes::Bytes;

use crate::format::bucket::Marker;
use crate::format::index::{self, Index};
use crate::format::manifest::{self, SegmentKind};
use crate::format::{ENTRY_CHECKSUM_BYTES, FileName, HEADER_BYTES, Header, entry_is_intact, frame};
use crate::layout::Segment;
use crate::visit::Reach;
use crate::{Damage, Error, Owner, Position, ReadError, Size, Store};

/// The format version that this release writes.
pub const FORMAT_VERSION: u32 = crate::format::VERSION;

/// The format version of a store's manifest. Opening a store for writing raises it to [`FORMAT_VERSION`].
pub fn format_version(store: &Store) -> u32 {
    store.shared().format_version
}

/// Whether the store is a directory that was opened without its bucket, and so may lack segments.
pub fn is_partial(store: &Store) -> bool {
    store.shared().is_partial
}

/// One segment and its index.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct SegmentInfo {
    /// The segment's file.
    pub file: String,
    /// `open`, `sealed` or `cold`.
    pub state: &'static str,
    /// The space that it takes with its index.
    pub disk_bytes: u64,
    /// Whether its file is in the data directory. With a bucket it need not be.
    pub is_local: bool,
    /// What its objects take in the bucket.
    pub bucket_bytes: u64,
    /// Its entries that are not released.
    pub live: Size,
    /// The first and the last position of each ledger's part in it.
    pub extents: Vec<(Position, Position)>,
}

/// Lists the segments in the order in which they were begun.
pub fn segments(store: &Store) -> Vec<SegmentInfo> {
    let (layout, remote) = (&store.shared().layout, store.shared().remote.as_ref());
    store.shared().measure_releases(Reach::Bucket);
    let describe = |segment: Segment| SegmentInfo {
        file: segment.file().to_string(),
        state: match segment.record.kind {
            SegmentKind::Open => "open",
            SegmentKind::Sealed | SegmentKind::Unindexed => "sealed",
            SegmentKind::Cold => "cold",
        },
        disk_bytes: segment.disk_bytes(),
        is_local: segment.is_local(),
        bucket_bytes: remote.and_then(|it| it.holdings.read().objects(segment.id()).map(|it| it.bytes())).unwrap_or(0),
        live: segment.live,
        extents: layout.extents_in(segment.id()).iter().map(|extent| (extent.first, extent.last_position())).collect(),
    };
    layout.segments().map(describe).collect()
}

/// Reads every live entry of a segment and returns the ones that are damaged. Damage that has cost no entry
/// is added to [`Store::damage`].
pub async fn verify(store: &Store, segment: &SegmentInfo) -> Result<Vec<(Position, Damage)>, Error> {
    let (shared, id) = (store.shared(), FileName::parse(&segment.file).and_then(FileName::segment));
    if shared.is_partial && !segment.is_local {
        return Ok(Vec::new());
    }
    if let Some(segment) =
        id.and_then(|id| shared.layout.segment(id)).filter(|it| it.index_copy_bytes > 0 && !it.is_dead())
        && let Err(Error::Damaged(damage)) = shared.indexes.read_copy(segment.record)
    {
        shared.report(&damage);
    }
    let all = |&(first, last): &(Position, Position)| {
        (first.entry..=last.entry).map(move |entry| Position { entry, ..first })
    };
    let rows = store.rows(segment.extents.iter().flat_map(all));
    let mut damaged = Vec::new();
    for (row, result) in rows.iter().zip(store.read(&rows).await) {
        match result {
            Err(ReadError::Corrupt(damage)) => damaged.push((row.position, damage)),
            Err(ReadError::Unavailable(error)) => return Err(error),
            Ok(_) | Err(ReadError::Released) => {}
        }
    }
    Ok(damaged)
}

/// Checks the header of one file in a data directory. `Ok(false)` if its name is not a store's.
pub fn check_header(path: &Path) -> Result<bool, Error> {
    let Some(file) = path.file_name().and_then(|name| FileName::parse(name.to_str()?)) else { return Ok(false) };
    if let FileName::Marker | FileName::NewMarker = file {
        return read_lone_file(path).map(|_| true);
    }
    Header::decode(file, &read_start(path, HEADER_BYTES as u64)?).map(|_| true)
}

/// What one file says by itself.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct LoneFile {
    /// The version that it carries.
    pub format_version: u32,
    /// For a log segment, the intact entries of its frames, released ones included.
    pub entries: Vec<(Position, Owner, Bytes)>,
    /// What fails its checksum. Holes, and a write torn by a crash, look like damage here.
    pub damage: Vec<Damage>,
}

/// Reads a file without the rest of its data directory.
pub fn read_lone_file(path: &Path) -> Result<LoneFile, Error> {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let header = read_start(path, HEADER_BYTES as u64)?;
    let file = FileName::parse(&name).or_else(|| FileName::by_magic(&header));
    let file = file.ok_or_else(|| Damage::new(&name, 0, "this is not a file of a data directory"))?;
    if file == FileName::Backup {
        return Err(Error::IsBackup);
    }
    let (bytes, mut lone) = (Bytes::from(read_start(path, 1 << 30)?), LoneFile::default());
    if let FileName::Manifest | FileName::NewManifest = file {
        let contents = manifest::decode_file(&bytes)?;
        lone.format_version = contents.version;
        lone.damage.extend(contents.loss.or(contents.mended));
        return Ok(lone);
    }
    if let FileName::Marker | FileName::NewMarker = file {
        return Marker::decode(&bytes).map(|_| LoneFile { format_version: FORMAT_VERSION, ..lone });
    }
    let (version, header) = Header::decode_with_version(file, &header)?;
    lone.format_version = version;
    match file {
        FileName::IndexCopy(_) | FileName::NewIndexCopy => drop(index::decode_copy(file, header.salt, &bytes)?),
        FileName::Index(_) => drop(Index::verify(file, header.salt, bytes)?),
        FileName::Log(_) => {
            for frame in frame::all_frames(&bytes, header.salt) {
                for (position, owner, spot, _) in frame.entries.iter() {
                    let stored = bytes.slice(spot.stored());
                    if entry_is_intact(position, header.salt, &stored) {
                        lone.entries.push((position, owner, stored.slice(ENTRY_CHECKSUM_BYTES..)));
                    } else {
                        lone.damage.push(Damage::new(
                            &name,
                            spot.offset.into(),
                            format!("entry {position} fails its checksum"),
                        ));
                    }
                }
            }
        }
        _ => {}
    }
    Ok(lone)
}

fn read_start(path: &Path, length: u64) -> Result<Vec<u8>, Error> {
    let mut bytes = Vec::new();
    let read = std::fs::File::open(path).and_then(|file| file.take(length).read_to_end(&mut bytes));
    read.map(|_| bytes).map_err(|cause| Error::io(format!("read {}", path.display()), cause))
}
