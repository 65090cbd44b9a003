//! The bucket: how it is reached, what it holds, and what waits for it. The engine's `mirror` does the writing.

mod address;
mod backlog;
mod bucket;
mod client;
mod cluster;
mod downloads;
mod failures;
mod fake;
mod folder;
mod history;
mod holdings;
mod objects;
mod outbox;
mod real;
mod state;

pub(crate) use backlog::STALL;
pub use bucket::{Bucket, BucketStats};
pub(crate) use client::Client;
pub use cluster::ClusterBucket;
pub(crate) use cluster::read_membership;
pub use fake::FakeBucket;
pub(crate) use history::{
    Found, History, Recoverable, STOP_WAS_NOT_CLEAN, UPLOAD_IS_UNFINISHED, UPLOADS_IN_FLIGHT_MAX,
};
pub(crate) use holdings::{Holdings, Stage};
pub(crate) use outbox::{Parcel, Urgency};
pub(crate) use state::Remote;
