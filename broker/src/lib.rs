//! The `ebbline` program. Its interface is the command line, the wire protocol and the HTTP routes.
//!
//! This library exists so that the binary, the benchmarks and the tests share code. Nothing in it
//! is a promised Rust API. Modules depend only on those listed before them.
#![doc(hidden)]

mod avro;
mod budget;
pub mod clock;
mod histogram;
pub mod units;
pub mod wire;

pub mod refusal;

pub mod id;
pub mod name;

pub mod auth;
pub mod site;
mod tls;

mod outbox;
mod peer;
pub mod policy;
pub mod storage;

pub mod topic;

pub mod broker;

pub mod client;
pub mod config;
pub mod http;
pub mod server;

pub mod cli;
