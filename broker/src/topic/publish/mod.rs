//! A message's way in: who may publish, and whether each send is stored, held or refused.

mod intake;
mod producer;
mod producers;

pub use intake::{Intake, Label, Unstored};
pub use producer::{AccessMode, ProducerRequest};
