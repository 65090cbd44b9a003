//! Writing the manifest: adding an edit, or replacing the file with a snapshot.
//!
//! The file is allocated well beyond its end, so that edits go on when the disk is full.

use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::files::Files;
use super::headers::Headers;
use super::space::Space;
use crate::Error;
use crate::format::manifest::{self, Counters};
use crate::format::{BLOCK, FileName, Header};
use crate::shared::Shared;

/// A file that edits can be added to.
#[derive(Clone, Copy)]
struct OpenManifest {
    salt: u64,
    end: u64,
    /// It is replaced once it has grown to this, if the disk has room for that.
    replace_at: u64,
}

pub(super) struct Manifest {
    shared: Arc<Shared>,
    files: Rc<Files>,
    headers: Rc<Headers>,
    space: Rc<Space>,
    open: Option<OpenManifest>,
    disk_bytes: u64,
}

impl Manifest {
    pub fn new(
        shared: &Arc<Shared>,
        files: &Rc<Files>,
        headers: &Rc<Headers>,
        space: &Rc<Space>,
        disk_bytes: u64,
    ) -> Manifest {
        let (shared, files, headers, space) = (shared.clone(), files.clone(), headers.clone(), space.clone());
        Manifest { shared, files, headers, space, open: None, disk_bytes }
    }

    /// Goes on from the file that a start has found, once all that the start relies on is there twice.
    pub async fn adopt(&mut self, salt: u64, end: u64, owed: &[u8]) -> Result<(), Error> {
        self.files.sync(FileName::Manifest).await?;
        match self.files.write(FileName::Manifest, end, owed).await {
            Ok(()) => self.open = Some(OpenManifest { salt, end: end + owed.len() as u64, replace_at: 0 }),
            Err(error) if error.is_disk_full() => {}
            Err(error) => return Err(error),
        }
        Ok(())
    }

    pub fn disk_bytes(&self) -> u64 {
        self.disk_bytes.max(self.open.map_or(0, |open| open.end))
    }

    pub fn counters(&self, first_open_frame: u64) -> Counters {
        Counters {
            epoch: self.shared.epoch,
            next_ledger: self.shared.next_ledger.load(Relaxed),
            next_segment: self.headers.next_segment(),
            first_open_frame,
        }
    }

    /// Makes an edit durable. If that fails for lack of space, it may be tried again with the same edit.
    pub async fn write(&mut self, edit: &[u8], first_open_frame: u64) -> Result<(), Error> {
        let is_full = |outcome: &Result<(), Error>| outcome.as_ref().is_err_and(Error::is_disk_full);
        let Some(open) = self.open else { return self.replace_in_any_file(first_open_frame).await };
        if open.end >= open.replace_at {
            let outcome = self.replace(None, first_open_frame).await;
            // Unless it has already taken the old one's place.
            if !is_full(&outcome) || self.open.is_none() {
                return outcome;
            }
        }
        let outcome = self.append(open, edit).await;
        if is_full(&outcome) { self.replace_in_any_file(first_open_frame).await } else { outcome }
    }

    async fn append(&mut self, mut open: OpenManifest, edit: &[u8]) -> Result<(), Error> {
        let sequence = self.headers.manifest_sequence() + 1;
        // One after the other, so that a power cut cannot tear both.
        for _copy in 0..2 {
            let record = manifest::encode_record(open.salt, open.end, sequence, edit);
            self.files.write(FileName::Manifest, open.end, &record).await?;
            open.end += record.len() as u64;
        }
        self.open = Some(open);
        self.headers.set_manifest_sequence(sequence);
        Ok(())
    }

    async fn replace_in_any_file(&mut self, first_open_frame: u64) -> Result<(), Error> {
        match self.replace(None, first_open_frame).await {
            Err(error) if error.is_disk_full() => match self.space.take_spare() {
                // Its space is ours already. If we freed it first, another program could take it.
                Some(spare) => self.replace(Some(spare), first_open_frame).await,
                None => Err(error),
            },
            outcome => outcome,
        }
    }

    async fn replace(&mut self, spare: Option<FileName>, first_open_frame: u64) -> Result<(), Error> {
        let header = Header { manifest_sequence: self.headers.manifest_sequence() + 1, ..self.headers.of(0) };
        let contents =
            manifest::encode_file(&header, &self.shared.layout.snapshot(self.counters(first_open_frame)).encode());
        let (end, segment_bytes) = (contents.len() as u64, self.shared.options.segment_bytes);
        let replace_at = 3 * end + segment_bytes / 16;
        let mut disk_bytes = (replace_at + segment_bytes / 16).next_multiple_of(BLOCK as u64);
        let write = async {
            match spare {
                Some(spare) => {
                    disk_bytes = segment_bytes;
                    self.files.rename(spare, FileName::NewManifest).await?;
                }
                None => self.files.create(FileName::NewManifest, disk_bytes).await?,
            }
            self.files.write(FileName::NewManifest, 0, &contents).await?;
            self.files.rename(FileName::NewManifest, FileName::Manifest).await
        };
        if let Err(error) = write.await {
            self.files.remove(FileName::NewManifest).await?;
            return Err(error);
        }
        self.open = None;
        self.files.sync_directory().await?;
        (self.open, self.disk_bytes) = (Some(OpenManifest { salt: header.salt, end, replace_at }), disk_bytes);
        self.headers.set_manifest_sequence(header.manifest_sequence);
        self.shared.forget_damage(FileName::Manifest);
        Ok(())
    }
}
