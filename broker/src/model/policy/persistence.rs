//! Pulsar's policy on how many bookies keep a message. It is taken only where it asks for one copy.

use serde::{Deserialize, Serialize};

use crate::model::refusal::{Refusal, Result};

/// 0 leaves a field to the broker.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Persistence {
    bookkeeper_ensemble: u32,
    bookkeeper_write_quorum: u32,
    bookkeeper_ack_quorum: u32,
    managed_ledger_max_mark_delete_rate: f64,
}

impl Persistence {
    pub const ONE_COPY: Persistence = Persistence {
        bookkeeper_ensemble: 1,
        bookkeeper_write_quorum: 1,
        bookkeeper_ack_quorum: 1,
        managed_ledger_max_mark_delete_rate: 0.0,
    };

    pub(super) fn check(self) -> Result<()> {
        let copies = self.bookkeeper_ensemble.max(self.bookkeeper_write_quorum).max(self.bookkeeper_ack_quorum);
        if copies > 1 || self.managed_ledger_max_mark_delete_rate > 0.0 {
            return Err(Refusal::unsupported(
                "quorums above 1 and a mark-delete rate are not supported by Ebbline: it has no bookies, and keeps its \
                 copies in a bucket",
            ));
        }
        Ok(())
    }
}
