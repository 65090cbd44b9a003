//! Shared: in turns, among the consumers of the best priority that can take a message.

use std::ops::Bound::{Excluded, Included};

use cursor::Position;

use super::router::{Route, Router};
use crate::model::ids::LinkId;
use crate::topic::subscription::consumer::Consumer;
use crate::topic::subscription::consumers::Consumers;

#[derive(Default)]
pub struct Shared {
    last: LinkId,
}

impl Router for Shared {
    fn route(&mut self, _: Position, _: u16, consumers: &Consumers, can_take: &dyn Fn(&Consumer) -> bool) -> Route {
        let ready = consumers.ready();
        let mut best = ready.first();
        while let Some(&(priority, first)) = best {
            let (last, end) = ((priority, self.last), (priority, LinkId(u64::MAX)));
            let earlier = ready.range((priority, first)..).take_while(|&&other| other <= last);
            let mut in_turn = ready.range((Excluded(last), Included(end))).chain(earlier);
            if let Some(&(_, link)) = in_turn.find(|(_, link)| can_take(consumers.get(*link))) {
                self.last = link;
                return Route::To(link);
            }
            best = ready.range(end..).next();
        }
        Route::Wait
    }
}
