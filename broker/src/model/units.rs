//! Sizes and times as people type them: `16G`, `3h`, `-1`.

/// Splits `1.5 GB` into its number and its unit in lower case.
fn split(text: &str) -> Option<(f64, String)> {
    let text = text.trim();
    let (number, unit) = text.split_at(text.find(|c: char| c.is_alphabetic()).unwrap_or(text.len()));
    Some((number.trim().replace('_', "").parse().ok()?, unit.to_lowercase()))
}

fn scale(number: f64, unit: Option<u64>) -> Option<i64> {
    match number * unit? as f64 {
        _ if number == -1.0 => Some(-1),
        scaled => (0.0..(1u64 << 62) as f64).contains(&scaled).then_some(scaled as i64),
    }
}

/// Bytes, or -1. A bare number is bytes.
pub fn bytes(text: &str) -> Result<i64, String> {
    let unit = |unit: &str| match unit.trim_end_matches('b').trim_end_matches('i') {
        "" => Some(1),
        letter => ["k", "m", "g", "t"].iter().position(|known| *known == letter).map(|index| 1 << (10 * (index + 1))),
    };
    split(text)
        .and_then(|(number, name)| scale(number, unit(&name)))
        .ok_or_else(|| format!("{text:?} is not a size such as 10M, 16G, 3T or -1"))
}

const SECOND: u64 = 1000;
pub const MINUTE: u64 = 60 * SECOND;

/// Milliseconds, or -1. A bare number counts `bare` milliseconds.
pub fn millis(text: &str, bare: u64) -> Result<i64, String> {
    const DAY: u64 = 24 * 60 * MINUTE;
    let units = [
        ("", bare),
        ("ms", 1),
        ("s", SECOND),
        ("m", MINUTE),
        ("min", MINUTE),
        ("h", 60 * MINUTE),
        ("d", DAY),
        ("w", 7 * DAY),
        ("y", 365 * DAY),
    ];
    let unit = |name: &str| units.iter().find(|(known, _)| *known == name).map(|(_, unit)| *unit);
    split(text)
        .and_then(|(number, name)| scale(number, unit(&name)))
        .ok_or_else(|| format!("{text:?} is not a time such as 30s, 100m, 3h, 2d, 5w or -1"))
}

/// A time in whole `unit`s, or -1. It is rounded up: 0 would mean something else than "short".
pub fn whole(text: &str, unit: u64) -> Result<i32, String> {
    let count = u64::try_from(millis(text, unit)?).map_or(-1, |ms| ms.div_ceil(unit) as i64);
    count.try_into().map_err(|_| format!("{text:?} is too long a time"))
}

pub fn seconds(text: &str) -> Result<i32, String> {
    whole(text, SECOND)
}

pub fn minutes(text: &str) -> Result<i32, String> {
    whole(text, MINUTE)
}

/// A length of time in milliseconds. A bare number is seconds.
pub fn duration_ms(text: &str) -> Result<u64, String> {
    not_negative(millis(text, SECOND)?)
}

/// The same where a bare number is milliseconds, as in the fields of a dead-letter policy.
pub fn bare_ms(text: &str) -> Result<u64, String> {
    not_negative(millis(text, 1)?)
}

fn not_negative(ms: i64) -> Result<u64, String> {
    ms.try_into().map_err(|_| "a time cannot be negative here".into())
}

/// Whole megabytes, or -1. Less than one is 0.
pub fn megabytes(text: &str) -> Result<i64, String> {
    bytes(text).map(|bytes| bytes >> 20)
}

/// Epoch milliseconds, from those or from a time such as `2030-01-31T09:00:00Z`.
pub fn instant(text: &str) -> Result<i64, String> {
    let parsed = text.parse().or_else(|_| text.parse::<jiff::Timestamp>().map(|time| time.as_millisecond()));
    parsed.map_err(|_| {
        format!("{text:?} is neither epoch milliseconds nor a time with a zone, such as 2030-01-31T09:00:00Z")
    })
}
