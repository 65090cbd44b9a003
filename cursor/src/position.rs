//! The name of an entry.

use std::fmt;

/// An entry of a log. Positions order by ledger, then entry.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub struct Position {
    /// The ledger that holds the entry.
    pub ledger: u64,
    /// The entry within it, from 0.
    pub entry: u32,
}

impl Position {
    /// At or before every entry.
    pub const MIN: Position = Position::new(0, 0);
    /// At or after every entry.
    pub const MAX: Position = Position::new(u64::MAX, u32::MAX);

    /// The position of `entry` in `ledger`.
    pub const fn new(ledger: u64, entry: u32) -> Position {
        Position { ledger, entry }
    }

    /// The next position, whether or not an entry has it. `MAX` stays `MAX`.
    pub fn next(self) -> Position {
        match (self.entry.checked_add(1), self.ledger.checked_add(1)) {
            (Some(entry), _) => Position { entry, ..self },
            (None, Some(ledger)) => Position::new(ledger, 0),
            (None, None) => Position::MAX,
        }
    }

    /// The previous position, whether or not an entry has it.
    pub fn previous(self) -> Option<Position> {
        match self.entry.checked_sub(1) {
            Some(entry) => Some(Position { entry, ..self }),
            None => Some(Position::new(self.ledger.checked_sub(1)?, u32::MAX)),
        }
    }
}

impl fmt::Display for Position {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.ledger, self.entry)
    }
}
