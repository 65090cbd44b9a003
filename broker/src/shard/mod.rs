//! A shard: one store with its topics. Each topic has a driver, which performs its effects.

mod background;
mod blocking;
mod budget;
mod clock;
mod commons;
mod compactor;
pub mod describe;
mod driver;
mod handle;
mod histogram;
mod lane;
mod links;
mod loading;
mod memory;
pub mod operations;
mod peer;
mod pipeline;
mod services;
pub mod storage;
mod topics;
pub mod transfer;
mod turn_lock;
mod wakeup;

pub use blocking::{let_other_tasks_move, off_the_workers};
pub use budget::Share;
pub use clock::Clock;
pub use commons::Commons;
pub use driver::Driver;
pub use handle::TopicHandle;
pub use histogram::Histogram;
pub use links::error;
pub use loading::{Loaded, OpenError, Unloaded};
pub use memory::{MEMORY_BYTES_MAX, MEMORY_BYTES_MIN, Memory, Reservation, store_part_bytes};
pub use peer::{Link, Peer, Unflushed};
pub use services::{Errands, Services};
pub use topics::Shard;
