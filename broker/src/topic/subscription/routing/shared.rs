//! Shared: in turns, among the consumers of the best priority that can take a message.

use super::{Route, Router};
use crate::topic::subscription::Consumer;

#[derive(Default)]
pub(super) struct Shared {
    next: usize,
}

impl Router for Shared {
    fn route(&mut self, _slot: u16, consumers: &[Consumer], can_take: &dyn Fn(&Consumer) -> bool) -> Route {
        let mut chosen: Option<usize> = None;
        for index in (0..consumers.len()).map(|turn| (self.next + turn) % consumers.len()) {
            if chosen.is_none_or(|chosen| consumers[index].priority < consumers[chosen].priority)
                && can_take(&consumers[index])
            {
                chosen = Some(index);
            }
        }
        chosen.map_or(Route::Wait, |index| {
            self.next = index + 1;
            Route::To(index)
        })
    }
}
