//! The two clocks. Both count milliseconds, and their types keep them apart.

use serde::{Deserialize, Serialize};

/// The two clocks differ by less than this between two looks, unless one was stepped.
const STEP_MS_MIN: u64 = 20;

macro_rules! instant {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
        #[serde(transparent)]
        pub struct $name(pub u64);

        impl $name {
            pub const MAX: $name = $name(u64::MAX);

            /// 0 if `earlier` is in fact later.
            pub fn since(self, earlier: $name) -> u64 {
                self.0.saturating_sub(earlier.0)
            }

            pub fn minus(self, ms: u64) -> $name {
                $name(self.0.saturating_sub(ms))
            }
        }

        /// Users choose lengths of time, so a sum may be "never".
        impl std::ops::Add<u64> for $name {
            type Output = $name;
            fn add(self, ms: u64) -> $name {
                $name(self.0.saturating_add(ms))
            }
        }
    };
}

instant! {
    /// Since the Unix epoch. For whatever is stored, or is promised to a client.
    Wall
}

instant! {
    /// Since the process started, and never stepped. For intervals within one run.
    Steady
}

/// As ISO 8601, or as its number if no calendar reaches that far.
impl std::fmt::Display for Wall {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match i64::try_from(self.0).ok().and_then(|ms| jiff::Timestamp::from_millisecond(ms).ok()) {
            Some(time) => write!(f, "{time:.3}"),
            None => write!(f, "{}", self.0),
        }
    }
}

/// One instant on both clocks.
#[derive(Clone, Copy, Debug, Default)]
pub struct Now {
    pub wall: Wall,
    pub steady: Steady,
}

impl Now {
    /// Whether the wall clock was stepped between `earlier` and this instant.
    pub fn was_stepped_since(self, earlier: Now) -> bool {
        let elapsed = self.steady.since(earlier.steady);
        self.wall.0.abs_diff(earlier.wall.0 + elapsed) > STEP_MS_MIN + elapsed / 1000
    }
}

/// The earliest of the times at which something has to be looked at again.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Deadline(Option<Wall>);

impl Deadline {
    pub fn time(self) -> Option<Wall> {
        self.0
    }

    pub fn at_wall(&mut self, wall: impl Into<Option<Wall>>) {
        if let Some(wall) = wall.into() {
            self.0 = Some(self.0.map_or(wall, |earliest| earliest.min(wall)));
        }
    }

    pub fn at_steady(&mut self, now: Now, steady: impl Into<Option<Steady>>) {
        self.at_wall(steady.into().map(|steady| now.wall + steady.since(now.steady)));
    }

    pub fn has_passed(self, now: Now) -> bool {
        self.0.is_some_and(|wall| wall <= now.wall)
    }
}
