//! Keeping the chunks of one message together, and in order, at one consumer.

use cursor::Position;
use ledger::Row;

use super::Dispatcher;
use super::gate::Gate;
use super::routing::Route;
use crate::storage::{Entries, RowExt};
use crate::topic::content::Content;

impl Dispatcher {
    /// Whether a listening consumer holds the start of a chunked message that goes on after `position`.
    pub(super) fn is_within_chunks(&self, content: &Content, position: Position, gate: &Gate) -> bool {
        let Some(next) = content
            .later_chunks
            .iter_from(position)
            .find(|&chunk| self.ready.contains(chunk))
            .and_then(|chunk| content.row_at(chunk))
        else {
            return false;
        };
        let first = content.chunks_of(&next).first();
        !self.kind.is_ordered()
            && self
                .consumers
                .iter()
                .any(|consumer| gate.is_listening(consumer) && first.is_some_and(|first| consumer.held.contains(first)))
    }

    /// A chunk goes where the first chunk of its message went, and nowhere if that one is gone.
    pub(super) fn route_later_chunk(
        &self,
        content: &Content,
        row: &Row,
        gate: &Gate,
        is_dropped: impl Fn(Position) -> bool,
    ) -> Route {
        let earlier = content.chunks_of(row).between(Position::MIN, row.at());
        let first = (earlier.clone() - &content.later_chunks).last();
        let is_open = |first: &Position| !(gate.progress.cursor.is_acknowledged(*first) || is_dropped(*first));
        let Some(first) = first.filter(is_open) else { return Route::Unwanted };
        match self.consumers.iter().position(|consumer| consumer.held.contains(first)) {
            Some(index)
                if gate.is_listening(&self.consumers[index])
                    && (&earlier & &self.consumers[index].parked).first().is_none() =>
            {
                Route::To(index)
            }
            Some(_) if self.kind.is_ordered() => Route::Wait,
            Some(index) => Route::Behind(index),
            None => Route::Blocked,
        }
    }
}
