//! Arguments that several commands take.

use clap::builder::{PossibleValuesParser, TypedValueParser};

use super::output;
use crate::model::named::Named;
use crate::model::time::Wall;

/// Takes one of an enumeration's names, which the help and the completions then list.
pub fn by_name<T: Named + Send + Sync>() -> impl TypedValueParser<Value = T> {
    PossibleValuesParser::new(T::NAMES.iter().map(|(name, _)| *name)).try_map(|name| T::from_name(&name))
}

pub fn key_value(text: &str) -> Result<(String, String), String> {
    text.split_once('=')
        .map(|(key, value)| (key.into(), value.into()))
        .ok_or_else(|| format!("{text:?} is not KEY=VALUE"))
}

#[derive(clap::Args)]
pub struct Properties {
    /// A property; may be repeated
    #[arg(short = 'p', long = "property", alias = "properties", value_name = "K=V", value_parser = key_value)]
    pairs: Vec<(String, String)>,
}

impl Properties {
    pub fn by_key(self) -> std::collections::BTreeMap<String, String> {
        self.pairs.into_iter().collect()
    }
}

pub fn now_ms() -> i64 {
    jiff::Timestamp::now().as_millisecond()
}

/// The two ways to say when a message is to be delivered.
#[derive(clap::Args)]
pub struct DeliveryTime {
    /// Deliver after this long, such as 10s or 30m
    #[arg(long, value_name = "TIME", value_parser = crate::model::units::duration_ms, conflicts_with = "deliver_at")]
    deliver_after: Option<u64>,
    /// Deliver at this time: epoch milliseconds, or such as 2030-01-31T09:00:00Z
    #[arg(long, value_name = "WHEN", value_parser = crate::model::units::instant, allow_hyphen_values = true)]
    deliver_at: Option<i64>,
}

impl DeliveryTime {
    pub fn get(&self) -> Option<i64> {
        self.deliver_at.or_else(|| self.deliver_after.map(|ms| now_ms().saturating_add_unsigned(ms)))
    }

    /// Seconds typed for milliseconds land in 1970.
    pub fn warn_if_past(&self) {
        if let Some(at) = self.deliver_at.filter(|&at| at < now_ms()) {
            let time = Wall(at.max(0) as u64);
            output::notice(format!("warning: {time} has passed, so there is no delay"));
        }
    }
}
