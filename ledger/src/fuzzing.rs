//! An entry point for fuzzers. It puts valid checksums around its input, which a fuzzer could not
//! find by itself, so that the parsers behind them are reached.

use crate::Tag;
use crate::format::bucket::{self, LogHeader, ObjectName};
use crate::format::checkpoint::Checkpoint;
use crate::format::index::{self, Index, Table};
use crate::format::manifest::{self, Edit};
use crate::format::{FileName, Header, cold, frame};
use crate::layout::Layout;

/// Parses `bytes` as a frame's table of contents, an index, a manifest record, a cold block and the bucket's objects.
pub fn parse_stored(bytes: &[u8]) {
    let (entry_bytes, contents) = bytes.split_first().unwrap_or((&0, &[]));
    let segment = frame::around(contents, usize::from(*entry_bytes));
    frame::decode(&segment, 0, 0).into_iter().for_each(|frame| _ = frame.entries_are_intact(&segment, 0));

    let file = FileName::Index(0);
    let mut index = [&Header::default().encode(file), bytes].concat();
    index.extend(crc32fast::hash(&index).to_le_bytes());
    let index = Index::verify(file, 0, index.into()).expect("its checksums are right");
    if let Some(table) = index.table(crate::format::HEADER_BYTES as u32) {
        for row in [0, table.len() / 2, table.len() - 1] {
            _ = (
                table.row_of(table.entry(row)),
                table.place(row).span(),
                table.tags(row),
                table.ranked(Tag::WEIGHT, row),
            );
        }
    }

    for version in 1..=crate::format::VERSION {
        _ = Edit::decode(bytes, version).and_then(|edit| Layout::from_edits(vec![edit]));
    }
    _ = index::decode_copy(
        FileName::IndexCopy(0),
        0,
        &[&Header::default().encode(FileName::IndexCopy(0)), bytes].concat(),
    );
    let name = ObjectName::Claim { epoch: 0 };
    _ = Checkpoint::decode(name, &bucket::wrap(b"EBBLCHKP", &[0, 1 << 20, 0, 1], bytes));
    _ = LogHeader::decode(0, 0, &bucket::wrap(b"EBBLLOGO", &[0, 0], bytes));
    _ = std::str::from_utf8(bytes).map(ObjectName::parse);
    _ = (manifest::decode_file(bytes), cold::unpack(bytes));
}
