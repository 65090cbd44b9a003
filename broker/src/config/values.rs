//! Reading the value of one setting.

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr};
use std::ops::RangeInclusive;

use serde::Serialize;

use crate::model::listener::Listener;
use crate::model::subscription_type::SubscriptionType;
use crate::model::units;

use crate::shard::{MEMORY_BYTES_MAX, MEMORY_BYTES_MIN};

pub const INT_MAX: i64 = i32::MAX as i64;

/// A port to listen on, where 0 picks a free one, or none.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(untagged)]
pub enum Port {
    Number(u16),
    Off,
}

impl Port {
    pub fn number(self) -> Option<u16> {
        match self {
            Port::Number(number) => Some(number),
            Port::Off => None,
        }
    }
}

pub fn port(text: &str) -> Result<Port, String> {
    if text.is_empty() || text.eq_ignore_ascii_case("off") {
        return Ok(Port::Off);
    }
    number(text, 0..=65535).map(Port::Number).map_err(|problem| format!("{problem}, nor is it \"off\""))
}

pub fn address(text: &str) -> Result<IpAddr, String> {
    if text.eq_ignore_ascii_case("localhost") {
        return Ok(Ipv4Addr::LOCALHOST.into());
    }
    text.parse().map_err(|_| format!("{text:?} is not an IP address"))
}

pub fn within<T: TryFrom<i64>>(value: i64, range: RangeInclusive<i64>) -> Result<T, String> {
    match T::try_from(value) {
        Ok(converted) if range.contains(&value) => Ok(converted),
        _ if *range.end() >= INT_MAX && value < *range.start() => {
            Err(format!("{value} is not {} or more", range.start()))
        }
        _ => Err(format!("{value} is not from {} to {}", range.start(), range.end())),
    }
}

pub fn number<T: TryFrom<i64>>(text: &str, range: RangeInclusive<i64>) -> Result<T, String> {
    within(text.replace('_', "").parse().map_err(|_| format!("{text:?} is not a whole number"))?, range)
}

/// For a policy that 0 turns off. Pulsar takes -1 for that too.
pub fn or_off(value: impl Into<i64>) -> Result<i32, String> {
    within(value.into(), -1..=INT_MAX).map(|value: i32| value.max(0))
}

/// A count that 0 and -1 turn off.
pub fn count(text: &str) -> Result<i32, String> {
    or_off(number::<i64>(text, -1..=INT_MAX)?)
}

/// A cap that 0 and -1 lift.
pub fn cap(text: &str) -> Result<Option<usize>, String> {
    let cap: i64 = number(text, -1..=i64::MAX)?;
    Ok(usize::try_from(cap).ok().filter(|&cap| cap > 0))
}

/// For a limit at which a ledger rolls over. 0 and -1 lift it.
pub fn or_never(value: i64) -> Result<i64, String> {
    within(value, -1..=i64::MAX).map(|value: i64| if value > 0 { value } else { i64::MAX })
}

/// `a,b`, or a TOML array of strings.
pub fn list(text: &str) -> Vec<String> {
    let items = text.trim_matches(['[', ']']).split(',').map(|item| item.trim().trim_matches(['"', '\'']));
    items.filter(|item| !item.is_empty()).map(String::from).collect()
}

/// For a list that turns a protection on, which a lone comma must not leave off.
pub fn filled_list(text: &str) -> Result<Vec<String>, String> {
    Some(list(text)).filter(|items| !items.is_empty()).ok_or_else(|| "the list is empty".into())
}

pub fn flag(text: &str) -> Result<bool, String> {
    match &*text.to_lowercase() {
        "true" | "yes" | "on" => Ok(true),
        "false" | "no" | "off" => Ok(false),
        _ => Err(format!("{text:?} is neither true nor false")),
    }
}

pub fn memory_limit(text: &str) -> Result<u64, String> {
    match u64::try_from(units::bytes(text)?) {
        Ok(bytes) if (MEMORY_BYTES_MIN..=MEMORY_BYTES_MAX).contains(&bytes) => Ok(bytes),
        _ => Err(format!("{text:?} is not from {}M to {}T", MEMORY_BYTES_MIN >> 20, MEMORY_BYTES_MAX >> 40)),
    }
}

/// Whether each type is in the list, by its number on the wire.
pub fn subscription_types(text: &str) -> Result<[bool; 4], String> {
    let mut allowed = [false; 4];
    for name in list(text) {
        allowed[name.parse::<SubscriptionType>()? as usize] = true;
    }
    Ok(allowed)
}

/// `inside:pulsar://10.0.0.1:6650,outside:pulsar+ssl://example.com:6651`.
pub fn listeners(text: &str) -> Result<BTreeMap<String, Listener>, String> {
    let mut listeners = BTreeMap::<String, Listener>::new();
    for item in list(text) {
        let malformed = || format!("{item:?} is not NAME:pulsar://HOST:PORT or NAME:pulsar+ssl://HOST:PORT");
        let (name, url) = item.split_once(':').ok_or_else(malformed)?;
        let (listener, url) = (listeners.entry(name.trim().into()).or_default(), url.trim());
        match url.split_once("://") {
            Some(("pulsar", _)) => listener.url = Some(url.into()),
            Some(("pulsar+ssl", _)) => listener.tls_url = Some(url.into()),
            // Only a cluster's brokers use these, among themselves.
            Some(("http" | "https", _)) => {}
            _ => return Err(malformed()),
        }
    }
    Ok(listeners)
}
