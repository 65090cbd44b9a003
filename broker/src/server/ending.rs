//! Why a connection ends.

use crate::model::refusal::Refusal;
use crate::wire::frame::Malformed;

#[derive(Debug, thiserror::Error)]
pub enum Ending {
    #[error(transparent)]
    Malformed(#[from] Malformed),
    #[error("the client has stopped answering")]
    Silent,
    #[error("the client has stalled inside a frame")]
    Stalled,
    #[error(transparent)]
    Refused(Refusal),
    #[error("a shard of its topics has been closed")]
    ShardClosed,
    #[error("a transaction's coordinator cannot be reached: {0}")]
    NoCoordinator(Refusal),
    #[error("closed")]
    Closed,
}
