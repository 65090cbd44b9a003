//! etcd's messages as its gateway writes them: bytes in Base64, long numbers as text, and no field that is 0.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use crate::cluster::etcd::{Entry, Unchanged, Write};
use crate::model::refusal::{Refusal, Result};

/// etcd allows 128 operations in a transaction, of which one within it may have what the outer one leaves.
const WRITES_PER_TRANSACTION: usize = 64;

pub fn encode(bytes: impl AsRef<[u8]>) -> String {
    BASE64_STANDARD.encode(bytes)
}

/// The first key after all that start with `prefix`. UTF-8 has no byte 255.
pub fn end_of_prefix(prefix: &str) -> Vec<u8> {
    let mut end = prefix.as_bytes().to_vec();
    if let Some(last) = end.last_mut() {
        *last += 1;
    }
    end
}

pub fn number(value: &Value) -> i64 {
    value.as_str().and_then(|text| text.parse().ok()).unwrap_or(0)
}

pub fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

pub fn entry(prefix: &str, pair: &Value, is_deleted: bool) -> Result<Entry> {
    let bytes = |field: &str| BASE64_STANDARD.decode(pair[field].as_str().unwrap_or_default()).ok();
    let read = || {
        let key = String::from_utf8(bytes("key")?).ok()?.strip_prefix(prefix)?.into();
        Some(Entry {
            key,
            value: Some(bytes("value")?).filter(|_| !is_deleted),
            version: number(&pair["mod_revision"]),
        })
    };
    read().ok_or_else(|| Refusal::storage(format!("etcd has a key under {prefix} that is not Ebbline's")))
}

pub fn transaction(prefix: &str, conditions: &[Unchanged], writes: &[Write]) -> Value {
    let whole = |key: &str| encode(format!("{prefix}{key}"));
    let compare = |Unchanged(key, version): &Unchanged| json!({ "key": whole(key), "target": "MOD", "result": "EQUAL", "mod_revision": version.to_string() });
    let operation = |write: &Write| match write {
        Write::Put { key, value, lease } => {
            json!({ "request_put": { "key": whole(key), "value": encode(value), "lease": lease.unwrap_or(0).to_string() } })
        }
        Write::Delete { first, last } => {
            json!({ "request_delete_range": { "key": whole(first), "range_end": whole(&format!("{last}\0")) } })
        }
    };
    let group = |some: &[Write]| json!({ "request_txn": { "success": Vec::from_iter(some.iter().map(operation)) } });
    let success: Vec<_> = if writes.len() <= WRITES_PER_TRANSACTION {
        writes.iter().map(operation).collect()
    } else {
        writes.chunks(WRITES_PER_TRANSACTION).map(group).collect()
    };
    json!({ "compare": Vec::from_iter(conditions.iter().map(compare)), "success": success })
}
