//! The `ebbline` program. Its interface is the command line, the wire protocol and the HTTP routes.
//!
//! This library exists so that the binary, the benchmarks and the tests share code. Nothing in it
//! is a promised Rust API. Each module uses only those listed before it, which `tests/layering.rs` checks.
#![doc(hidden)]

pub mod wire;

pub mod model;

pub mod topic;

pub mod shard;

pub mod cluster;

pub mod node;

pub mod config;

pub mod admin;

pub mod server;

pub mod client;

pub mod cli;
