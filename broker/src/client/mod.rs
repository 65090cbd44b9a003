//! Small clients of the broker, for the command line and the benchmarks.

mod brokers;
mod credentials;
mod failure;
mod http;
mod pulsar;
mod transactions;

pub use brokers::Brokers;
pub use credentials::Credentials;
pub use failure::Refused;
pub use http::{AdminClient, Reply, encode};
pub use pulsar::{Connection, Event};
