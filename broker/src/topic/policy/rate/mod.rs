//! Rates: how fast a topic is published to, delivered from and subscribed to.

mod dispatch;
mod publish;
mod subscribe;
mod throttle;

pub use dispatch::{DispatchThrottles, TopicDispatch};
pub use publish::PublishThrottle;
pub use subscribe::SubscribeThrottle;
pub use throttle::Throttle;
