//! A message's id as users write it: `ledger:entry`, with `:index` inside a batch.

use cursor::Position;

use crate::refusal::{Refusal, Result};

/// An entry, and the message within it if it is a batch.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct MessageRef(pub Position, pub Option<u32>);

impl std::str::FromStr for MessageRef {
    type Err = Refusal;
    fn from_str(text: &str) -> Result<MessageRef> {
        let parse = || match text.trim().split(':').collect::<Vec<_>>()[..] {
            [ledger, entry] => Some(MessageRef(Position::new(ledger.parse().ok()?, entry.parse().ok()?), None)),
            [ledger, entry, index] => {
                Some(MessageRef(Position::new(ledger.parse().ok()?, entry.parse().ok()?), Some(index.parse().ok()?)))
            }
            _ => None,
        };
        parse().ok_or_else(|| Refusal::invalid(format!("{text:?} is not a message id, which looks like 12:345")))
    }
}

impl std::fmt::Display for MessageRef {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}", self.0)?;
        self.1.map_or(Ok(()), |index| write!(f, ":{index}"))
    }
}
