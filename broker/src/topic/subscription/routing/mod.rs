//! Which consumer gets an entry: one router for each subscription type.

mod key_shared;
mod router;
mod shared;
mod single;

use crate::model::subscription_type::SubscriptionType;
pub use router::{Regrouping, Route, Router, slot_of};

pub fn router_for(kind: SubscriptionType, partition: Option<u32>) -> Box<dyn Router> {
    match kind {
        SubscriptionType::Exclusive => Box::new(single::Single::new(false, partition)),
        SubscriptionType::Failover => Box::new(single::Single::new(true, partition)),
        SubscriptionType::Shared => Box::<shared::Shared>::default(),
        SubscriptionType::KeyShared => Box::<key_shared::KeyShared>::default(),
    }
}
