//! What goes into the header of each new file.

use std::cell::{Cell, RefCell};

use crate::format::Header;
use crate::types::SegmentId;

pub(super) struct Headers {
    /// Its `manifest_sequence` counts the manifest's durable edits, and its `segment` is the next id.
    current: Cell<Header>,
    random: RefCell<fastrand::Rng>,
}

impl Headers {
    pub fn new(current: Header, seed: u64) -> Headers {
        Headers { current: Cell::new(current), random: RefCell::new(fastrand::Rng::with_seed(seed)) }
    }

    /// For a new use of a file, with a fresh salt.
    pub fn of(&self, segment: SegmentId) -> Header {
        Header { segment, salt: self.random.borrow_mut().u64(..), ..self.current.get() }
    }

    pub fn of_new_segment(&self) -> Header {
        let id = self.next_segment();
        self.current.update(|header| Header { segment: id + 1, ..header });
        self.of(id)
    }

    pub fn next_segment(&self) -> SegmentId {
        self.current.get().segment
    }

    pub fn identity(&self) -> u64 {
        self.current.get().identity
    }

    pub fn manifest_sequence(&self) -> u64 {
        self.current.get().manifest_sequence
    }

    pub fn set_manifest_sequence(&self, manifest_sequence: u64) {
        self.current.update(|header| Header { manifest_sequence, ..header });
    }
}
