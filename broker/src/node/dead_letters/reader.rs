//! A subscription's dead letters, gathered from every topic that holds some.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::held::{
    CountLetters, DiscardLetters, LISTING_BYTES, Letter, LetterFilter, ListLetters, OldestLetter, listed_bytes,
};
use crate::model::ids::MessageRef;
use crate::model::records::Origin;
use crate::model::refusal::Result;
use crate::model::time::Wall;
use crate::node::asking::TopicRequest;
use crate::node::directory::Directory;
use crate::node::requests::Settle;
use crate::node::router::Router;

pub struct LetterReader {
    pub(in crate::node) directory: Arc<Directory>,
    pub(in crate::node) router: Arc<Router>,
}

impl LetterReader {
    /// Waits for the letters that are being written. Statistics count a letter as moved before that.
    pub async fn catch_up(&self, origin: &Origin) -> Result<()> {
        let sources = self.directory.topic_or_partitions(&origin.topic).unwrap_or_default();
        let shards: BTreeSet<_> = sources.iter().map(|topic| topic.address.shard).collect();
        for shard in shards {
            self.router.ask_shard(shard, &Settle {}).await?;
        }
        Ok(())
    }

    async fn ask_holders<R: TopicRequest>(
        &self,
        origin: &Origin,
        request: R,
    ) -> Result<impl Iterator<Item = R::Reply> + use<R>> {
        Ok(self.router.gather(&self.directory.holders_of(origin), request).await?.into_iter().map(|(_, reply)| reply))
    }

    pub async fn count(&self, origin: &Origin) -> Result<u64> {
        Ok(self.ask_holders(origin, CountLetters { origin: origin.clone() }).await?.sum())
    }

    pub(super) async fn oldest(&self, origin: &Origin, filter: LetterFilter) -> Result<Option<Wall>> {
        Ok(self.ask_holders(origin, OldestLetter { origin: origin.clone(), filter }).await?.flatten().min())
    }

    /// The first `limit` letters after `after`, in order of id.
    pub async fn list(
        &self,
        origin: &Origin,
        filter: LetterFilter,
        after: Option<MessageRef>,
        limit: usize,
    ) -> Result<Vec<Letter>> {
        let request = ListLetters { origin: origin.clone(), filter, after, limit };
        let mut listed: Vec<_> = self.ask_holders(origin, request).await?.flatten().collect();
        listed.sort_by_key(|(id, _)| *id);
        // It must end where one topic's list may have ended, or the next page would pass over the rest of that.
        let (mut letters, mut bytes) = (Vec::new(), 0);
        for letter in listed.into_iter().take(limit) {
            if bytes >= LISTING_BYTES {
                break;
            }
            let letter = Letter::parse(letter)?;
            bytes += listed_bytes(&letter.message);
            letters.push(letter);
        }
        Ok(letters)
    }

    pub async fn discard(&self, origin: &Origin, filter: LetterFilter) -> Result<u64> {
        Ok(self.ask_holders(origin, DiscardLetters { origin: origin.clone(), filter }).await?.sum())
    }
}
