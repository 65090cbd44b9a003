//! A disk in memory that misbehaves as real ones do, repeatably from a seed.
//!
//! Operations take a random time on tokio's clock, so they complete out of order. A power cut
//! keeps any subset of the sectors being written and of the name changes not yet synced.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::FutureExt;
use parking_lot::Mutex;

use super::{Buffer, Change, Disk, FileInfo, Mapper, Pending};
use crate::format::BLOCK;

const SECTOR: usize = 512;
const LATENCY_MS_MAX: u64 = 4;

type InodeId = usize;

#[derive(Default)]
struct Inode {
    data: Vec<u8>,
    holes: BTreeSet<usize>,
    /// Blocks that fail to be read until they are written again.
    bad_blocks: BTreeSet<usize>,
}

impl Inode {
    fn allocated(&self) -> u64 {
        ((self.data.len().div_ceil(BLOCK) - self.holes.len()) * BLOCK) as u64
    }

    fn write(&mut self, offset: usize, bytes: &[u8]) {
        let end = offset + bytes.len();
        self.data.resize(self.data.len().max(end), 0);
        self.data[offset..end].copy_from_slice(bytes);
        for blocks in [&mut self.holes, &mut self.bad_blocks] {
            blocks.retain(|block| !(offset / BLOCK..end.div_ceil(BLOCK)).contains(block));
        }
    }
}

/// Removes a name, adds one, or both at once.
struct NameChange {
    unlink: Option<String>,
    link: Option<(String, InodeId)>,
}

impl NameChange {
    fn apply(&self, names: &mut BTreeMap<String, InodeId>) {
        if let Some(name) = &self.unlink {
            names.remove(name);
        }
        if let Some((name, inode)) = &self.link {
            names.retain(|_, other| other != inode);
            names.insert(name.clone(), *inode);
        }
    }
}

struct State {
    random: fastrand::Rng,
    inodes: Vec<Inode>,
    names: BTreeMap<String, InodeId>,
    durable_names: BTreeMap<String, InodeId>,
    unsynced_names: Vec<NameChange>,
    /// By the step that submitted them.
    writes_in_flight: BTreeMap<u64, (InodeId, usize, Vec<u8>)>,
    capacity: u64,
    /// Another program takes all space as soon as it is free.
    is_kept_full: bool,
    steps: u64,
    cut_at_step: Option<u64>,
    fail_at_step: Option<u64>,
    /// Rises at each power cut, which kills the handles of the earlier generation.
    generation: u64,
}

impl State {
    fn inode(&self, name: &str) -> io::Result<InodeId> {
        self.names.get(name).copied().ok_or(io::ErrorKind::NotFound.into())
    }

    fn used(&self) -> u64 {
        self.names.values().map(|&inode| self.inodes[inode].allocated()).sum()
    }

    fn free(&self) -> u64 {
        if self.is_kept_full { 0 } else { self.capacity.saturating_sub(self.used()) }
    }

    fn allocate(&self, bytes: usize) -> io::Result<()> {
        if bytes as u64 <= self.free() { Ok(()) } else { Err(io::ErrorKind::StorageFull.into()) }
    }

    fn change_name(&mut self, unlink: Option<String>, link: Option<(String, InodeId)>) {
        let change = NameChange { unlink, link };
        change.apply(&mut self.names);
        self.unsynced_names.push(change);
    }

    fn begin_write(&mut self, inode: InodeId, offset: usize, bytes: Vec<u8>) -> io::Result<()> {
        self.allocate((offset + bytes.len()).saturating_sub(self.inodes[inode].data.len()))?;
        self.writes_in_flight.insert(self.steps, (inode, offset, bytes));
        Ok(())
    }

    fn begin_file(&mut self, name: String, contents: Vec<u8>) -> io::Result<()> {
        self.inodes.push(Inode::default());
        let inode = self.inodes.len() - 1;
        self.change_name(None, Some((name, inode)));
        self.begin_write(inode, 0, contents)
    }

    fn tear(&mut self, (inode, offset, bytes): (InodeId, usize, Vec<u8>)) {
        let kept_in_four = [0, 2, 3, 4][self.random.usize(..4)];
        for (index, sector) in bytes.chunks(SECTOR).enumerate() {
            if self.random.u8(..4) < kept_in_four {
                self.inodes[inode].write(offset + index * SECTOR, sector);
            }
        }
    }

    fn cut_power(&mut self) {
        for write in std::mem::take(&mut self.writes_in_flight).into_values() {
            self.tear(write);
        }
        for change in std::mem::take(&mut self.unsynced_names) {
            if self.random.bool() {
                change.apply(&mut self.durable_names);
            }
        }
        self.names = self.durable_names.clone();
        (self.cut_at_step, self.fail_at_step) = (None, None);
        self.generation += 1;
    }

    fn apply(&mut self, change: Change) -> io::Result<()> {
        match change {
            Change::Create(name, length) => self.begin_file(name, vec![0; length as usize])?,
            Change::Put(name, contents) => self.begin_file(name, contents)?,
            Change::Rename(from, to) => {
                let inode = self.inode(&from)?;
                self.change_name(Some(from), Some((to, inode)));
            }
            Change::Remove(name) => self.change_name(Some(name), None),
            Change::Punch(name, range) => {
                let inode = self.inode(&name)?;
                let inode = &mut self.inodes[inode];
                let end = inode.data.len().min(range.end as usize);
                let start = end.min(range.start as usize);
                inode.data[start..end].fill(0);
                inode.holes.extend(start.div_ceil(BLOCK)..end / BLOCK);
            }
            Change::Sync(name) => drop(self.inode(&name)?),
            Change::SyncDirectory | Change::CountFreed => {}
        }
        Ok(())
    }
}

/// A simulated [`Disk`]. Clones share the same files.
#[derive(Clone)]
pub struct FakeDisk {
    state: Arc<Mutex<State>>,
    generation: u64,
}

impl FakeDisk {
    /// An empty disk without a size limit.
    pub fn new(seed: u64) -> FakeDisk {
        let state = State {
            random: fastrand::Rng::with_seed(seed),
            inodes: Vec::new(),
            names: BTreeMap::new(),
            durable_names: BTreeMap::new(),
            unsynced_names: Vec::new(),
            writes_in_flight: BTreeMap::new(),
            capacity: u64::MAX,
            is_kept_full: false,
            steps: 0,
            cut_at_step: None,
            fail_at_step: None,
            generation: 0,
        };
        FakeDisk { state: Arc::new(Mutex::new(state)), generation: 0 }
    }

    /// Cuts the power while the operation after the next `steps` is in flight.
    pub fn cut_power_after(&self, steps: u64) {
        let mut state = self.state.lock();
        state.cut_at_step = Some(state.steps + steps + 1);
    }

    /// Fails the operation after the next `steps` with an I/O error; if it writes, it is torn.
    pub fn fail_after(&self, steps: u64) {
        let mut state = self.state.lock();
        state.fail_at_step = Some(state.steps + steps + 1);
    }

    /// Cuts the power, unless it is off already, and returns the disk as the next boot finds it.
    pub fn reboot(&self) -> FakeDisk {
        let mut state = self.state.lock();
        if state.generation == self.generation {
            state.cut_power();
        }
        FakeDisk { state: self.state.clone(), generation: state.generation }
    }

    /// Whether this handle's power is still on.
    pub fn has_power(&self) -> bool {
        self.state.lock().generation == self.generation
    }

    /// Limits the space that files may take.
    pub fn set_capacity(&self, bytes: u64) {
        self.state.lock().capacity = bytes;
    }

    /// Has another program take all free space, and whatever is freed later, or give it back.
    pub fn keep_full(&self, is_kept_full: bool) {
        self.state.lock().is_kept_full = is_kept_full;
    }

    /// Makes reads of one block of a file fail, as those of a bad sector do.
    pub fn spoil_block(&self, name: &str, block: usize) -> io::Result<()> {
        let mut state = self.state.lock();
        let inode = state.inode(name)?;
        let inode = &mut state.inodes[inode];
        inode.data.iter_mut().skip(block * BLOCK).take(BLOCK).for_each(|byte| *byte = 0);
        inode.bad_blocks.insert(block);
        Ok(())
    }

    /// The space that files take.
    pub fn used_bytes(&self) -> u64 {
        self.state.lock().used()
    }

    /// The files, by name.
    pub fn files(&self) -> Vec<FileInfo> {
        let state = self.state.lock();
        let describe = |(name, &inode): (&String, &InodeId)| {
            let inode = &state.inodes[inode];
            FileInfo { name: name.clone(), length: inode.data.len() as u64, allocated: inode.allocated() }
        };
        state.names.iter().map(describe).collect()
    }

    /// Changes a file behind the store's back, as rot or a careless operator would.
    pub fn damage(&self, name: &str, edit: impl FnOnce(&mut Vec<u8>)) -> io::Result<()> {
        let mut state = self.state.lock();
        let inode = state.inode(name)?;
        let inode = &mut state.inodes[inode];
        edit(&mut inode.data);
        let blocks = inode.data.len() / BLOCK;
        inode.holes.retain(|&block| block < blocks);
        Ok(())
    }

    /// Runs `begin` now and `finish` after a random time, if the power lasts.
    fn step<T: 'static>(
        &self,
        begin: impl FnOnce(&mut State) -> io::Result<()>,
        finish: impl FnOnce(&mut State) -> io::Result<T> + 'static,
    ) -> Pending<T> {
        let no_power = || io::Error::other("the power is off");
        let mut state = self.state.lock();
        if state.generation != self.generation {
            return std::future::ready(Err(no_power())).boxed_local();
        }
        state.steps += 1;
        let step = state.steps;
        let begun = begin(&mut state);
        if state.cut_at_step == Some(step) {
            state.cut_power();
        }
        let latency = tokio::time::sleep(Duration::from_millis(state.random.u64(1..=LATENCY_MS_MAX)));
        let disk = self.clone();
        Box::pin(async move {
            latency.await;
            let mut state = disk.state.lock();
            if state.generation != disk.generation {
                return Err(no_power());
            }
            begun?;
            let write = state.writes_in_flight.remove(&step);
            if state.fail_at_step == Some(step) {
                write.into_iter().for_each(|write| state.tear(write));
                return Err(io::Error::other("input/output error"));
            }
            if let Some((inode, offset, bytes)) = write {
                state.inodes[inode].write(offset, &bytes);
            }
            finish(&mut state)
        })
    }
}

impl Disk for FakeDisk {
    fn read(&self, file: &str, offset: u64, mut buffer: Buffer) -> Pending<Buffer> {
        let inode = self.state.lock().inode(file);
        self.step(
            |_| Ok(()),
            move |state| {
                let (inode, first_block) = (&state.inodes[inode?], offset as usize / BLOCK);
                if inode.bad_blocks.range(first_block..first_block + buffer.len() / BLOCK).next().is_some() {
                    return Err(io::Error::from_raw_os_error(libc::EIO));
                }
                let bytes = inode.data.get(offset as usize..).unwrap_or_default();
                buffer.truncate(bytes.len());
                let length = buffer.len();
                buffer.copy_from_slice(&bytes[..length]);
                Ok(buffer)
            },
        )
    }

    fn write(&self, file: &str, offset: u64, buffer: Buffer) -> Pending<Buffer> {
        let bytes = buffer.to_vec();
        self.step(|state| state.begin_write(state.inode(file)?, offset as usize, bytes), |_| Ok(buffer))
    }

    fn change(&self, change: Change) -> Pending<()> {
        // A sync covers only the changes made before it was submitted.
        let synced = matches!(change, Change::SyncDirectory).then(|| self.state.lock().unsynced_names.len());
        self.step(
            |state| state.apply(change),
            move |state| {
                let count = synced.unwrap_or(0).min(state.unsynced_names.len());
                for change in state.unsynced_names.drain(..count) {
                    change.apply(&mut state.durable_names);
                }
                Ok(())
            },
        )
    }

    fn list(&self) -> Pending<Vec<FileInfo>> {
        std::future::ready(Ok(self.files())).boxed_local()
    }

    fn free_bytes(&self) -> Pending<u64> {
        std::future::ready(Ok(self.state.lock().free())).boxed_local()
    }

    fn frees_holes(&self) -> bool {
        true
    }

    fn compute(&self, job: Box<dyn FnOnce() + Send>) -> Pending<()> {
        job();
        tokio::time::sleep(Duration::from_millis(1)).map(Ok).boxed_local()
    }

    fn mapper(&self) -> Mapper {
        let state = self.state.clone();
        Arc::new(move |name| {
            let state = state.lock();
            Ok(Bytes::copy_from_slice(&state.inodes[state.inode(name)?].data))
        })
    }

    fn describe(&self) -> String {
        "a simulated disk".into()
    }
}
