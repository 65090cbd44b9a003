//! Plain data that every layer above shares: names, ids, times, policies, records and refusals.

pub mod client;
pub mod delivery;
pub mod ids;
pub mod listener;
pub mod message;
pub mod name;
pub mod named;
pub mod policy;
pub mod records;
pub mod refusal;
pub mod settings;
pub mod stats;
pub mod subscription_type;
pub mod tags;
pub mod time;
pub mod transaction;
pub mod units;
