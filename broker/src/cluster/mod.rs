//! A node's dealings with etcd and with the other nodes. It knows nothing of topics.
//!
//! etcd decides who *should* own a shard, and the bucket's fence decides who *can* write to it. So nothing here has to
//! be right for messages to be safe, and nothing here is needed for them to flow.

mod edit_lock;
pub mod etcd;
mod founding;
pub mod gateway;
mod handle;
mod https;
mod membership;
mod mirror;
mod ownership;
pub mod peers;
mod plan;
pub mod records;
mod roster;

pub use founding::{Wanted, find_or_found};
pub use handle::Cluster;
pub use https::{HttpTransport, root_cause};
pub use mirror::{Update, Updates};
pub use ownership::Claim;
pub use roster::Roster;
