//! The settings of the bucket.

use std::time::Duration;

use anyhow::ensure;
use ledger::{Bucket, Durability};

use crate::model::named::Named;
use crate::model::units;

/// Eight segments.
pub const LOCAL_BYTES_MIN: u64 = 256 << 20;
const INTERVAL_MS_MAX: u64 = 60_000;

impl Named for Durability {
    const NAMES: &[(&str, Durability)] = &[("disk", Durability::Disk), ("bucket", Durability::Bucket)];
}

#[derive(Clone, Debug, Default)]
pub struct BucketSettings {
    /// As it was typed, and not to be shown before it has been checked.
    pub url: Option<String>,
    pub durability: Option<Durability>,
    pub upload_interval_ms: Option<u64>,
    pub local_bytes: Option<u64>,
    pub take_over: bool,
}

pub fn local_size(text: &str) -> Result<u64, String> {
    match u64::try_from(units::bytes(text)?) {
        Ok(bytes @ LOCAL_BYTES_MIN..) => Ok(bytes),
        _ => Err(format!("{text:?} is less than {}M", LOCAL_BYTES_MIN >> 20)),
    }
}

pub fn upload_interval(text: &str) -> Result<u64, String> {
    Some(units::duration_ms(text)?)
        .filter(|&ms| ms <= INTERVAL_MS_MAX)
        .ok_or_else(|| format!("{text:?} is more than 60s"))
}

impl BucketSettings {
    pub fn check(&self) -> anyhow::Result<()> {
        self.url.as_deref().map(Bucket::check_url).transpose()?;
        for (is_set, flag) in [
            (self.durability == Some(Durability::Bucket), "--durability bucket"),
            (self.upload_interval_ms.is_some(), "--upload-interval"),
            (self.local_bytes.is_some(), "--local-size"),
            (self.take_over, "--take-over"),
        ] {
            ensure!(!is_set || self.url.is_some(), "{flag} needs --object-store");
        }
        Ok(())
    }

    pub fn checked_url(&self) -> Option<String> {
        Bucket::check_url(self.url.as_deref()?).ok()
    }

    /// `None` without one.
    pub fn bucket(&self) -> Result<Option<Bucket>, ledger::Error> {
        let Some(mut bucket) = self.url.as_deref().map(Bucket::new).transpose()? else { return Ok(None) };
        (bucket.durability, bucket.local_bytes, bucket.take_over) =
            (self.durability.unwrap_or_default(), self.local_bytes, self.take_over);
        bucket.upload_interval = self.upload_interval_ms.map(Duration::from_millis);
        Ok(Some(bucket))
    }
}
