//! What a start with a bucket does before and after the directory's own recovery.
//!
//! It looks first, and changes nothing if it has to refuse. It then claims an epoch, seals the earlier ones, and
//! either keeps the directory or fills it from the bucket. It serves nothing until its own log has begun, because
//! it too may have been paused and overtaken.

mod decision;
mod directory;
mod filling;

use std::collections::{BTreeMap, BTreeSet};

use futures_util::future::try_join_all;

use crate::disk::Disk;
use crate::format::FileName;
use crate::format::bucket::{self, Begin, Claim, EPOCHS_MAX, FILES, ID_BITS, Marker, ObjectName};
use crate::format::checkpoint::{Piece, SegmentObjects};
use crate::remote::{Client, Found, History, Holdings, Remote, Stage, read_membership};
use crate::types::SegmentId;
use crate::{Access, Bucket, Damage, Durability, Error, Options};
use decision::Plan;
use directory::Local;
pub(super) use directory::read_marker;

const RACERS: u64 = 4;
const LOCAL_SEGMENTS_MIN: u64 = 8;

/// A start whose directory is ready for recovery.
pub(super) struct Joining {
    bucket: Bucket,
    client: Client,
    /// `None` for a store that only reads.
    pub epoch: Option<u64>,
    /// Where the log ends, if the directory has just been filled from the bucket.
    pub filled_to: Option<u64>,
    /// The directory has frames that were never confirmed, and that nobody may see before they are uploaded.
    pub must_catch_up: bool,
    pub damage: Vec<Damage>,
    holdings: Holdings,
    begin: Begin,
    marker: Marker,
}

/// Refuses a store on which two writers could both create one object.
async fn probe(client: &Client, name: ObjectName) -> Result<(), Error> {
    let create = |racer| client.create(name, vec![bucket::probe(racer).into()]);
    let mut won = try_join_all((0..RACERS).map(create)).await?;
    won.push(create(RACERS).await?);
    client.delete(&[name]).await?;
    if won.iter().filter(|&&won| won).count() != 1 {
        return Err(Error::Bucket(
            "the store lets two writers create the same object, so it cannot fence one out".into(),
        ));
    }
    Ok(())
}

/// A shard opens only as that shard of its cluster, and a store that belongs to none only on its own.
async fn check_membership(client: &Client, bucket: &Bucket, found: &Found) -> Result<(), Error> {
    let why_not = match (read_membership(client).await?, bucket.membership) {
        (stored, own) if stored == own => return Ok(()),
        (None, Some(own)) if found.last.is_none() => {
            if client.create(ObjectName::Membership, vec![own.encode().into()]).await? {
                return Ok(());
            }
            "the prefix belongs to another cluster"
        }
        (None, _) => "the prefix holds a store that is no shard of this cluster",
        (Some(_), None) => "the prefix belongs to a cluster, and only its nodes may open it",
        (Some(_), Some(_)) => "the prefix belongs to another cluster",
    };
    Err(Error::Bucket(why_not.into()))
}

async fn claim(client: &Client, bucket: &Bucket, first: u64, claim: Claim) -> Result<u64, Error> {
    let epochs = std::iter::successors(Some(first), |&epoch| Some(bucket.epoch_after(epoch)));
    for epoch in epochs.take_while(|&epoch| epoch < EPOCHS_MAX) {
        if client.create(ObjectName::Claim { epoch }, vec![claim.encode().into()]).await? {
            return Ok(epoch);
        }
    }
    Err(Error::Bucket("its epochs are used up".into()))
}

/// The segments that earlier starts of this directory uploaded whole before they had a checkpoint.
async fn uploaded_since(
    client: &Client,
    found: &Found,
    directory: u64,
) -> Result<BTreeMap<SegmentId, SegmentObjects>, Error> {
    let listed = client.list(FILES, Some(format!("{FILES}/{:010}", found.state_epoch() + 1))).await?;
    let mut own_epochs = BTreeSet::new();
    for epoch in listed.iter().map(|(name, _)| name.epoch()).collect::<BTreeSet<_>>() {
        let name = ObjectName::Claim { epoch };
        let claim = client.get(name, None).await?.and_then(|bytes| Claim::decode(name, &bytes).ok());
        own_epochs.extend(claim.filter(|claim| claim.directory == directory).map(|_| epoch));
    }
    let mut segments: BTreeMap<(SegmentId, u64), SegmentObjects> = BTreeMap::new();
    for (object, length) in listed.into_iter().filter(|(name, _)| own_epochs.contains(&name.epoch())) {
        let ObjectName::File { epoch, file } = object else { continue };
        let (objects, piece) =
            (segments.entry((file.segment().unwrap_or(0), epoch)).or_default(), Piece { object, offset: 0, length });
        match file {
            FileName::Index(_) => objects.index = Some(piece),
            FileName::IndexCopy(_) => objects.index_copy = Some(piece),
            _ => objects.data.push(piece),
        }
    }
    // The data is uploaded last.
    Ok(segments
        .into_iter()
        .filter(|(_, objects)| objects.data.len() == 1)
        .map(|((id, _), objects)| (id, objects))
        .collect())
}

fn checkpointed(found: &Found) -> Holdings {
    let mut holdings = Holdings::default();
    for (&id, objects) in found.state.iter().flat_map(|state| &state.checkpoint.objects) {
        holdings.insert(id, Stage::Anchored, objects.clone());
    }
    holdings
}

impl Joining {
    pub async fn prepare(
        disk: &dyn Disk,
        options: &Options,
        bucket: Bucket,
        random: &mut fastrand::Rng,
    ) -> Result<Joining, Error> {
        let (client, mut local) = (Client::new(&bucket), Local::look(disk).await?);
        let mut history = History::new(client.clone());
        let mut found = history.look().await?;
        let marker = local.marker.as_ref().filter(|marker| !marker.is_being_filled);
        let (mut own_directory, mut epoch) = (marker.map_or_else(|| random.u64(..), |marker| marker.directory), None);
        let (mut plan, has_marker) = (Plan::Fill, marker.is_some());
        if options.access == Access::Read {
            if !local.is_empty() {
                return Err(Error::Options("a bucket is read through an empty directory"));
            }
            found.state.as_ref().ok_or(Error::NoStore)?;
        } else {
            check_membership(&client, &bucket, &found).await?;
            let segment_bytes = local.facts.as_ref().map_or(options.segment_bytes, |facts| facts.segment_bytes);
            if bucket.local_bytes.is_some_and(|bytes| bytes < LOCAL_SEGMENTS_MIN * segment_bytes) {
                return Err(Error::Options("the local size is less than eight segments"));
            }
            if filling::mend(disk, &client, &local, &found).await? {
                local = Local::look(disk).await?;
            }
            decision::decide(&local, &found, &history, &bucket).await?;
            let used = local.facts.as_ref().map_or(0, |facts| facts.epoch.max(facts.next_id >> ID_BITS));
            let first = bucket.epoch_after(history.epochs().await?.last().map_or(0, |&last| last).max(used));
            probe(&client, ObjectName::Probe { epoch: first, nonce: random.u64(..1 << 62) }).await?;
            let own = claim(&client, &bucket, first, Claim { directory: own_directory, nonce: random.u64(..) }).await?;
            let sealed = history.seal_and_read(own).await;
            // What a successor has collected since would look like damage, or like an empty bucket.
            if history.epochs().await?.last() > Some(&own) {
                return Err(Error::Fenced);
            }
            found = sealed?;
            (plan, epoch) = (decision::decide(&local, &found, &history, &bucket).await?, Some(own));
            if plan == Plan::Fill && has_marker {
                // What it uploaded before says nothing of the segments that it gets now.
                own_directory = random.u64(..);
            }
        }

        let kept = local.facts.as_ref().filter(|_| plan == Plan::Keep);
        let identity = found.last.map(|(_, begin)| begin.identity).or(kept.map(|facts| facts.identity));
        let identity = identity.unwrap_or_else(|| random.u64(..));
        let is_ahead = kept.is_some_and(|facts| facts.batch_frames > found.next_frame());
        let holds_more = is_ahead && (found.state.is_none() || found.may_lack_entries() || local.marker.is_none());
        let (durability, found_epoch, found_frames) = (bucket.durability, found.state_epoch(), found.next_frame());
        let mut joining = Joining {
            must_catch_up: is_ahead && !holds_more && durability == Durability::Bucket,
            damage: found.damage.clone(),
            holdings: checkpointed(&found),
            begin: Begin { identity, durability, holds_more, found_epoch, found_frames },
            marker: Marker {
                identity,
                directory: own_directory,
                epoch: found.last.map_or(0, |(epoch, _)| epoch),
                is_being_filled: false,
                url: bucket.url().into(),
            },
            filled_to: kept.is_none().then_some(found_frames),
            bucket,
            client,
            epoch,
        };
        match plan {
            Plan::Keep => {
                for (id, objects) in uploaded_since(&joining.client, &found, own_directory).await? {
                    joining.holdings.insert(id, Stage::Anchored, objects);
                }
            }
            Plan::Fill => joining.fill(disk, &found, options.segment_bytes).await?,
        }
        Ok(joining)
    }

    async fn fill(&mut self, disk: &dyn Disk, found: &Found, segment_bytes: u64) -> Result<(), Error> {
        directory::write_marker(disk, &Marker { is_being_filled: true, ..self.marker.clone() }).await?;
        let (client, identity) = (&self.client, self.marker.identity);
        self.damage.extend(filling::fill(disk, client, found, identity, segment_bytes, &mut self.holdings).await?);
        Ok(())
    }

    /// No id from here on has been given out, not even by a writer whose disk is lost.
    pub fn first_id(&self) -> u64 {
        self.epoch.unwrap_or(0) << ID_BITS
    }

    pub fn remote(&mut self, segment_bytes: u64) -> Remote {
        let holdings = std::mem::take(&mut self.holdings);
        Remote::new(self.bucket.clone(), self.client.clone(), self.epoch, holdings, segment_bytes)
    }

    /// Once the directory has the new epoch.
    pub async fn begin(self, disk: &dyn Disk) -> Result<(), Error> {
        let Some(epoch) = self.epoch else { return Ok(()) };
        if self.filled_to.is_some() {
            directory::write_marker(disk, &self.marker).await?;
        }
        if !self.client.create(ObjectName::Log { epoch, number: 0 }, vec![self.begin.encode().into()]).await? {
            return Err(Error::Fenced);
        }
        match directory::write_marker(disk, &Marker { epoch, ..self.marker }).await {
            // The one that it has says all that matters.
            Err(error) if error.is_disk_full() && read_marker(disk).await?.is_some() => Ok(()),
            written => written,
        }
    }
}
