//! The directory as a cache: removing the files that the bucket has too, oldest first, and fetching indexes.
//!
//! Indexes go last, since a query has to wait for one that is not here. Removing a damaged file mends it.

use std::io::ErrorKind::NotFound;
use std::time::Duration;

use futures_util::{StreamExt, stream};
use tokio::time::timeout;

use super::Mirror;
use crate::Error;
use crate::format::FileName;
use crate::format::checkpoint::Piece;
use crate::format::index::Index;
use crate::layout::Segment;
use crate::remote::Stage;

const TICK: Duration = Duration::from_millis(500);
/// This many segments are kept free, or one part in this many of the space if that is more.
const ROOM_SEGMENTS: u64 = 4;
const ROOM_PART: u64 = 10;
/// Indexes may take one part in this many.
const INDEX_PART: u64 = 4;
const INDEXES_IN_FLIGHT: usize = 4;

pub(super) struct Evictor<'a>(pub &'a Mirror);

impl Evictor<'_> {
    pub async fn keep_room(&self) -> Result<(), Error> {
        loop {
            if self.evict().await? {
                self.0.handover.upkeep_due.notify_one();
            }
            _ = timeout(TICK, self.0.handover.eviction_due.notified()).await;
        }
    }

    /// As they are when each one's turn comes.
    fn evictable(&self) -> impl Iterator<Item = Segment> {
        let Mirror { shared, remote, .. } = self.0;
        let is_anchored = |segment: &Segment| remote.holdings.read().stage(segment.id()) == Stage::Anchored;
        shared.layout.segments().filter(is_anchored).filter_map(|segment| shared.layout.segment(segment.id()))
    }

    /// Returns whether it removed anything.
    async fn evict(&self) -> Result<bool, Error> {
        let Mirror { shared, space, .. } = self.0;
        let (capacity, listed) = (space.capacity().await?, space.listed_bytes());
        let room = (ROOM_SEGMENTS * shared.options.segment_bytes).max(capacity / ROOM_PART);
        let (mut excess, mut has_evicted) = ((listed + room).saturating_sub(capacity), false);
        if excess == 0 && shared.damage.lock().is_empty() {
            return Ok(false);
        }
        for segment in self.evictable().filter(Segment::is_local) {
            if excess > 0 || shared.is_damaged(segment.file()) {
                excess = excess.saturating_sub(segment.data_bytes);
                has_evicted = true;
                self.evict_data(segment).await?;
            }
        }
        let mut index_excess = self.index_bytes().saturating_sub(capacity / INDEX_PART);
        for segment in self.evictable().filter(|segment| !segment.is_local() && segment.index_bytes > 0) {
            if index_excess == 0 {
                break;
            }
            index_excess = index_excess.saturating_sub(segment.index_bytes);
            has_evicted = true;
            self.evict_index(segment).await?;
        }
        Ok(has_evicted)
    }

    fn index_bytes(&self) -> u64 {
        self.0.shared.layout.segments().map(|segment| segment.index_bytes).sum()
    }

    async fn evict_data(&self, segment: Segment) -> Result<(), Error> {
        let (Mirror { shared, files, headers, space, .. }, id) = (self.0, segment.id());
        shared.layout.write().resize_segment(id, |segment| (segment.data_bytes, segment.index_copy_bytes) = (0, 0));
        let _counted = space.count_while_leaving(segment.data_bytes);
        // Under its own name, a start would take it for the segment's file, whatever has become of its bytes.
        let unlisted = FileName::Log(headers.of_new_segment().segment);
        match files.rename(segment.file(), unlisted).await {
            // The segment has died meanwhile.
            Err(error) if error.is_io(NotFound) => return Ok(()),
            renamed => renamed?,
        }
        if segment.index_copy_bytes > 0 {
            files.remove(FileName::IndexCopy(id)).await?;
        }
        files.sync_directory().await?;
        space.take_data_file(&segment, unlisted);
        Ok(())
    }

    async fn evict_index(&self, segment: Segment) -> Result<(), Error> {
        let (Mirror { shared, files, .. }, id) = (self.0, segment.id());
        shared.layout.write().resize_segment(id, |segment| segment.index_bytes = 0);
        files.remove(FileName::Index(id)).await?;
        shared.indexes.forget(id);
        Ok(())
    }

    /// Fetches the indexes that a start finds only in the bucket, as far as they fit, and then waits for ever.
    pub async fn fetch_indexes(&self) -> Result<(), Error> {
        let Mirror { remote, client, space, progress, .. } = self.0;
        progress.until(|progress| progress.counted_checkpoint() > 0).await;
        let mut room = (space.capacity().await? / INDEX_PART).saturating_sub(self.index_bytes());
        let piece_of = |segment: Segment| Some((segment, remote.holdings.read().objects(segment.id())?.index?));
        let absent = self.evictable().filter(|segment| segment.index_bytes == 0).filter_map(piece_of);
        let fitting = absent.take_while(|(_, piece)| room.checked_sub(piece.length).map(|left| room = left).is_some());
        let fetch = |(segment, piece): (Segment, Piece)| async move { (segment, client.get(piece.object, None).await) };
        let mut fetched = stream::iter(fitting).map(fetch).buffered(INDEXES_IN_FLIGHT);
        while let Some((segment, bytes)) = fetched.next().await {
            // One that is missing or damaged is dealt with when it is needed.
            let verify = |bytes| Index::verify(FileName::Index(segment.id()), segment.record.salt, bytes).ok();
            if let Some(index) = bytes?.and_then(verify) {
                self.keep_index(segment, index).await?;
            }
        }
        std::future::pending().await
    }

    async fn keep_index(&self, segment: Segment, index: Index) -> Result<(), Error> {
        let (Mirror { shared, files, .. }, id) = (self.0, segment.id());
        let Some(bytes) = files.put_whole(FileName::Index(id), index.bytes().to_vec()).await? else { return Ok(()) };
        if shared.layout.segment(id).is_none() {
            return files.remove(FileName::Index(id)).await;
        }
        shared.layout.write().resize_segment(id, |segment| segment.index_bytes = bytes);
        Ok(())
    }
}
