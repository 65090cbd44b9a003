//! Drives the broker that `EBBLINE_URL` and `EBBLINE_ADMIN_URL` name with the `pulsar` crate.

mod acknowledgement;
mod dead_letter;
mod harness;
mod producer;
mod reader;
mod subscription;
mod topic;
