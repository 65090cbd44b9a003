//! Reading what earlier writers have left in the bucket, and sealing their epochs so that it is final.
//!
//! An epoch's log is its unbroken run of objects. Whoever creates the first missing one ends it there.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, stream};

use super::bucket::Bucket;
use super::client::Client;
use crate::format::bucket::{
    Begin, CHECKPOINTS, CLAIMS, EPOCHS_MAX, FrameRun, LOG, LOG_HEADER_BYTES, LogHeader, LogKind, ObjectName,
};
use crate::format::checkpoint::Checkpoint;
use crate::{Damage, Durability, Error};

/// A writer sends no object this far ahead of the first that it has not had confirmed.
pub(crate) const UPLOADS_IN_FLIGHT_MAX: u64 = 16;
const READS_IN_FLIGHT: usize = 32;
/// An object up to this size is read whole for its header, which saves a second request for its frames.
const SMALL_OBJECT_BYTES: u64 = 64 << 10;
const KEPT_OBJECTS_MAX: usize = 512;
/// How often an epoch is read again because its writer has moved on meanwhile.
const ATTEMPTS_MAX: usize = 100;
const LOST_OBJECTS_MAX: usize = 1000;

pub(crate) const UPLOAD_IS_UNFINISHED: &str =
    "the first upload of a data directory is unfinished, so only that one can go on";
pub(crate) const STOP_WAS_NOT_CLEAN: &str =
    "the last writer did not stop cleanly, so its disk may have confirmed entries that the bucket lacks";

/// A checkpoint that counts, and the frames since.
pub(crate) struct Recoverable {
    pub epoch: u64,
    pub checkpoint: Rc<Checkpoint>,
    pub tail: Vec<(ObjectName, FrameRun)>,
    /// The frames of some of those objects.
    pub frames: BTreeMap<ObjectName, Bytes>,
    /// The objects of the tail that are missing or unreadable.
    pub lost: Vec<Damage>,
}

#[derive(Default)]
pub(crate) struct Found {
    /// The last epoch that began.
    pub last: Option<(u64, Begin)>,
    /// Its writer stopped with everything uploaded.
    pub is_clean: bool,
    pub state: Option<Recoverable>,
    /// What has cost no entry.
    pub damage: Vec<Damage>,
}

impl Found {
    pub fn state_epoch(&self) -> u64 {
        self.state.as_ref().map_or(0, |state| state.epoch)
    }

    /// Where the log ends.
    pub fn next_frame(&self) -> u64 {
        let Some(state) = &self.state else { return 0 };
        state
            .tail
            .iter()
            .map(|(_, run)| run.next_frame)
            .fold(state.checkpoint.snapshot.counters.first_open_frame, u64::max)
    }

    /// Whether the last writer's directory may have confirmed entries that the bucket lacks.
    pub fn may_lack_entries(&self) -> bool {
        let Some((epoch, begin)) = self.last.filter(|_| !self.is_clean) else { return false };
        begin.durability == Durability::Disk || begin.holds_more && self.state_epoch() < epoch
    }

    /// Fails unless a start on an empty directory may go on from here.
    pub fn check_nothing_is_lacking(&self, bucket: &Bucket) -> Result<(), Error> {
        if self.last.is_some_and(|(_, begin)| begin.holds_more) && self.state.is_none() {
            return Err(Error::Bucket(UPLOAD_IS_UNFINISHED.into()));
        }
        if self.may_lack_entries() && !bucket.take_over {
            return Err(Error::NeedsTakeOver(STOP_WAS_NOT_CLEAN.into()));
        }
        Ok(())
    }
}

/// Some of an epoch's log.
#[derive(Default)]
struct Walk {
    objects: Vec<(u64, Result<LogHeader, Damage>)>,
    is_clean: bool,
}

pub(crate) struct History {
    client: Client,
    /// No object ever changes, so each is read once.
    headers: BTreeMap<(u64, u64), Result<LogHeader, Damage>>,
    frames: BTreeMap<ObjectName, Bytes>,
    checkpoint: Option<((u64, u64), Rc<Checkpoint>)>,
    damage: Vec<Damage>,
}

/// Also returns what follows the header in the object's first `length` bytes.
async fn read_start(
    client: &Client,
    epoch: u64,
    number: u64,
    length: u64,
) -> Result<Option<(Result<LogHeader, Damage>, Bytes)>, Error> {
    let found = client.get(ObjectName::Log { epoch, number }, Some(0..length.max(LOG_HEADER_BYTES + 1))).await?;
    let Some(bytes) = found else { return Ok(None) };
    let header = match LogHeader::decode(epoch, number, &bytes) {
        Err(Error::Damaged(_)) if bytes.len() as u64 == LOG_HEADER_BYTES => Ok(LogHeader::seal()),
        Err(Error::Damaged(damage)) => Err(damage),
        header => Ok(header?),
    };
    Ok(Some((header, bytes.slice(bytes.len().min(LOG_HEADER_BYTES as usize)..))))
}

impl History {
    pub fn new(client: Client) -> History {
        History { client, headers: BTreeMap::new(), frames: BTreeMap::new(), checkpoint: None, damage: Vec::new() }
    }

    /// All that have been claimed.
    pub async fn epochs(&self) -> Result<BTreeSet<u64>, Error> {
        // Those of checkpoints too, so that a lost claim cannot hide one.
        let (claims, checkpoints) =
            tokio::try_join!(self.client.list(CLAIMS, None), self.client.list(CHECKPOINTS, None))?;
        Ok(claims.iter().chain(&checkpoints).map(|(name, _)| name.epoch()).collect())
    }

    /// `None` unless that epoch has begun, readably.
    pub async fn begin(&self, epoch: u64) -> Result<Option<Begin>, Error> {
        let name = ObjectName::Log { epoch, number: 0 };
        match self.client.get(name, None).await?.map(|bytes| Begin::decode(name, &bytes)) {
            None | Some(Err(Error::Damaged(_))) => Ok(None),
            Some(begin) => begin.map(Some),
        }
    }

    /// Writes nothing, so a running writer may have outdated what it finds.
    ///
    /// Such a writer deletes a checkpoint before anything that it needs. So whatever is missing counts as damage
    /// only if the checkpoints have stayed the same meanwhile.
    pub async fn look(&mut self) -> Result<Found, Error> {
        let (mut found, mut listed) = (self.read(EPOCHS_MAX, false).await, None);
        for _ in 0..ATTEMPTS_MAX {
            let has_gaps = |found: &Found| found.state.as_ref().is_some_and(|state| !state.lost.is_empty());
            if !(found.as_ref().is_ok_and(has_gaps) || matches!(found, Err(Error::Damaged(_)))) {
                break;
            }
            let now = self.client.list(CHECKPOINTS, None).await?;
            if listed.replace(now) == listed {
                break;
            }
            found = self.read(EPOCHS_MAX, false).await;
        }
        found
    }

    /// Ends the epochs below `own`, so that what it finds is final.
    pub async fn seal_and_read(&mut self, own: u64) -> Result<Found, Error> {
        self.read(own, true).await
    }

    /// Goes back through the epochs below `own` to the last checkpoint that counts.
    async fn read(&mut self, own: u64, seals: bool) -> Result<Found, Error> {
        let (mut found, mut built_on) = (Found::default(), 0);
        for &epoch in self.epochs().await?.range(..own).rev() {
            let mut begin = self.begin(epoch).await?;
            if begin.is_none() && seals && !self.seal(epoch, 0).await? {
                begin = self.begin(epoch).await?;
            }
            if begin.is_none() && self.checkpoints(epoch).await?.is_empty() {
                continue;
            }
            let (state, is_clean) = self.read_epoch(epoch, seals).await?;
            if let (None, Some(state)) = (begin, &state) {
                self.damage.push(Damage::new(ObjectName::Log { epoch, number: 0 }, 0, "it is missing or unreadable"));
                let (identity, durability) = (state.checkpoint.identity, Durability::Disk);
                begin = Some(Begin { identity, durability, holds_more: true, found_epoch: 0, found_frames: 0 });
            }
            if found.last.is_none() {
                (found.last, found.is_clean) = (begin.map(|begin| (epoch, begin)), is_clean);
            }
            if state.is_some() {
                found.state = state;
                break;
            }
            built_on = built_on.max(begin.map_or(0, |begin| begin.found_epoch));
        }
        if found.state_epoch() < built_on {
            return Err(no_checkpoint(built_on));
        }
        Ok(Found { damage: self.damage.clone(), ..found })
    }

    async fn seal(&self, epoch: u64, number: u64) -> Result<bool, Error> {
        self.client
            .create(ObjectName::Log { epoch, number }, vec![LogHeader::seal().encode(epoch, number).into()])
            .await
    }

    async fn checkpoints(&self, of_epoch: u64) -> Result<BTreeSet<u64>, Error> {
        let number = |(name, _)| match name {
            ObjectName::Checkpoint { epoch, number, .. } if epoch == of_epoch => Some(number),
            _ => None,
        };
        Ok(self.client.list(CHECKPOINTS, None).await?.into_iter().filter_map(number).collect())
    }

    /// `None` if it has been deleted.
    async fn load(&mut self, epoch: u64, number: u64) -> Result<Option<Rc<Checkpoint>>, Error> {
        if let Some((_, known)) = self.checkpoint.as_ref().filter(|(name, _)| *name == (epoch, number)) {
            return Ok(Some(known.clone()));
        }
        let mut damaged = None;
        for name in ObjectName::checkpoint_copies(epoch, number) {
            match self.client.get(name, None).await?.map(|bytes| Checkpoint::decode(name, &bytes)) {
                None => {}
                Some(Err(Error::Damaged(damage))) => damaged = Some(damage),
                Some(checkpoint) => {
                    self.damage.extend(damaged);
                    return Ok(Some(self.checkpoint.insert(((epoch, number), Rc::new(checkpoint?))).1.clone()));
                }
            }
        }
        damaged.map_or(Ok(None), |damage| Err(damage.into()))
    }

    /// Also returns whether the epoch ended cleanly.
    async fn read_epoch(&mut self, epoch: u64, seals: bool) -> Result<(Option<Recoverable>, bool), Error> {
        for _ in 0..ATTEMPTS_MAX {
            let listed = self.checkpoints(epoch).await?;
            let Some(&newest) = listed.last() else {
                // A writer sends no frames before its first checkpoint.
                let walk = self.walk(epoch, 1, None, seals).await;
                match self.checkpoints(epoch).await?.is_empty() {
                    true if walk?.objects.is_empty() => return Ok((None, false)),
                    true => return Err(no_checkpoint(epoch)),
                    false => continue,
                }
            };
            let Some(mut checkpoint) = self.load(epoch, newest).await? else { continue };
            let mut walk = self.walk(epoch, checkpoint.first_object, None, seals).await?;
            let headers = walk.objects.iter().filter_map(|(_, header)| header.as_ref().ok());
            let named = headers.map(|header| header.checkpoint).max().unwrap_or(0);
            // A checkpoint is deleted before any object that it needs. So if it is still there, the seal lies at
            // the end of the log, and not in a gap that has been collected.
            if seals && (named > newest || !self.checkpoints(epoch).await?.contains(&newest)) {
                continue;
            }
            if named < newest && newest == 1 {
                return Ok((None, false));
            }
            // The one before is deleted only once this one counts.
            if named < newest && listed.contains(&(newest - 1)) {
                let Some(older) = self.load(epoch, newest - 1).await? else { continue };
                let earlier = self.walk(epoch, older.first_object, Some(checkpoint.first_object), false).await?;
                walk.objects.splice(..0, earlier.objects);
                checkpoint = older;
            }
            let (mut tail, mut lost) = (Vec::new(), Vec::new());
            for (number, header) in walk.objects {
                match header {
                    Ok(header) if header.run.length == 0 => {}
                    Ok(header) => tail.push((ObjectName::Log { epoch, number }, header.run)),
                    Err(damage) => lost.push(damage),
                }
            }
            return Ok((
                Some(Recoverable { epoch, checkpoint, tail, frames: self.frames.clone(), lost }),
                walk.is_clean,
            ));
        }
        Err(no_checkpoint(epoch))
    }

    /// Reads the headers of the objects from `first` on that a listing shows.
    async fn read_listed(&mut self, epoch: u64, first: u64) -> Result<(), Error> {
        let after = ObjectName::Log { epoch, number: first - 1 }.to_string();
        let listed = self.client.list(&format!("{LOG}/{epoch:010}"), Some(after)).await?;
        let unread = listed.into_iter().filter_map(|(name, size)| match name {
            ObjectName::Log { number, .. } if !self.headers.contains_key(&(epoch, number)) => Some((number, size)),
            _ => None,
        });
        let (client, room) = (&self.client, KEPT_OBJECTS_MAX.saturating_sub(self.frames.len()));
        let read = async |(index, (number, size)): (usize, (u64, u64))| {
            let length = if index < room && size <= SMALL_OBJECT_BYTES { size } else { 0 };
            Ok::<_, Error>((number, read_start(client, epoch, number, length).await?))
        };
        let read: Vec<_> = stream::iter(unread.enumerate()).map(read).buffered(READS_IN_FLIGHT).try_collect().await?;
        for (number, (header, rest)) in read.into_iter().filter_map(|(number, found)| Some((number, found?))) {
            if header.as_ref().is_ok_and(|header| header.run.length > 0 && header.run.length == rest.len() as u64) {
                self.frames.insert(ObjectName::Log { epoch, number }, rest);
            }
            self.headers.insert((epoch, number), header);
        }
        Ok(())
    }

    /// The objects from `first` up to `end`, or else up to the end of the log.
    async fn walk(&mut self, epoch: u64, first: u64, end: Option<u64>, seals: bool) -> Result<Walk, Error> {
        self.read_listed(epoch, first).await?;
        let known = self.headers.range((epoch, first)..(epoch + 1, 0)).filter_map(|(_, header)| header.as_ref().ok());
        let confirmed_below = known.map(|header| header.confirmed_below).chain(end).max().unwrap_or(0);
        let (mut walk, mut number, mut lost) = (Walk::default(), first, 0);
        while end.is_none_or(|end| number < end) {
            let header = match self.headers.get(&(epoch, number)) {
                Some(known) => Some(known.clone()),
                // A listing may leave out what was written while it ran.
                None => read_start(&self.client, epoch, number, 0).await?.map(|(header, _)| header),
            };
            let is_end = |header: &LogHeader| header.kind != LogKind::Frames;
            match header {
                Some(Ok(header)) if is_end(&header) && number >= confirmed_below => {
                    walk.is_clean = header.kind == LogKind::CleanSeal;
                    walk.objects.extend(walk.is_clean.then_some((number, Ok(header))));
                    break;
                }
                Some(header) if !header.as_ref().is_ok_and(is_end) => walk.objects.push((number, header)),
                _ if number < confirmed_below => {
                    let damage = Damage::missing_object(ObjectName::Log { epoch, number });
                    lost += 1;
                    if lost > LOST_OBJECTS_MAX {
                        return Err(damage.into());
                    }
                    walk.objects.push((number, Err(damage)));
                }
                _ if !seals || self.seal(epoch, number).await? => break,
                // The writer was faster, and its object is read next.
                _ => continue,
            }
            number += 1;
            // A writer that stays ahead is stopped further on, and then cannot outrun the real seal.
            if seals && self.is_far_past_listed(epoch, first, number) {
                self.seal(epoch, number + 2 * (number - first) + 2 * UPLOADS_IN_FLIGHT_MAX).await?;
                self.read_listed(epoch, number).await?;
            } else if !seals && end.is_none() && self.is_far_past_listed(epoch, first, number) {
                break;
            }
        }
        Ok(walk)
    }

    fn is_far_past_listed(&self, epoch: u64, first: u64, number: u64) -> bool {
        let last = self.headers.range((epoch, 0)..(epoch + 1, 0)).next_back().map_or(0, |((_, last), _)| *last);
        number > last.max(first) + UPLOADS_IN_FLIGHT_MAX
    }
}

fn no_checkpoint(epoch: u64) -> Error {
    Damage::new(CHECKPOINTS, 0, format!("the checkpoint of epoch {epoch} is missing")).into()
}
