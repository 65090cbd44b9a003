//! A real etcd, through the JSON gateway that it has had since 3.4. That needs no generated code.

mod connection;
mod messages;

use std::sync::Arc;
use std::time::Duration;

use futures_util::stream::{self, BoxStream};
use futures_util::{StreamExt, TryStreamExt};
use serde_json::{Value, json};

use super::etcd::{Entry, Etcd, Lease, Listing, Reply, Unchanged, Version, Write};
use crate::model::refusal::{Refusal, Result};
pub use connection::Login;
use connection::{Connection, Lines};
use messages::{encode, end_of_prefix, entry, items, number, transaction};

const PAGE_KEYS: usize = 1000;
const LISTING_TIME: Duration = Duration::from_secs(10);
const WRITE_TIME: Duration = Duration::from_secs(3);
/// Short, so that another member of etcd can be asked before the lease runs out.
const LEASE_TIME: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub struct Gateway {
    connection: Arc<Connection>,
    /// It ends in a slash.
    prefix: String,
}

impl Gateway {
    /// Sends no request.
    pub fn new(client: reqwest::Client, urls: Vec<String>, prefix: &str, login: Option<Login>) -> Gateway {
        let prefix = format!("{}/", prefix.trim_end_matches('/'));
        Gateway { connection: Arc::new(Connection::new(client, urls, login)), prefix }
    }

    fn call<T: 'static>(&self, path: &'static str, body: Value, time: Duration, read: fn(Value) -> T) -> Reply<T> {
        let connection = self.connection.clone();
        Box::pin(async move { connection.call(path, &body, time).await.map(read) })
    }

    async fn list_in_pages(self, start: String, at: Option<Version>) -> Result<Listing> {
        let (end, mut from) = (encode(end_of_prefix(&start)), start);
        let mut listing = Listing { version: at.unwrap_or(0), entries: Vec::new() };
        loop {
            let request =
                json!({ "key": encode(&from), "range_end": end, "limit": PAGE_KEYS, "revision": listing.version });
            let page = self.connection.call("kv/range", &request, LISTING_TIME).await?;
            if listing.version == 0 {
                listing.version = number(&page["header"]["revision"]);
            }
            for pair in items(&page["kvs"]) {
                listing.entries.push(entry(&self.prefix, pair, false)?);
            }
            match listing.entries.last().filter(|_| page["more"] == true) {
                Some(last) => from = format!("{}{}\0", self.prefix, last.key),
                None => return Ok(listing),
            }
        }
    }

    async fn next_events(&self, lines: &mut Lines) -> Result<Vec<Entry>> {
        let result = lines.next().await?;
        if result["canceled"] == true {
            let why = result["cancel_reason"].as_str().unwrap_or("its history was compacted");
            self.connection.forget_token();
            return Err(Refusal::try_again(format!("etcd has ended the watch: {why}")));
        }
        items(&result["events"])
            .iter()
            .map(|event| entry(&self.prefix, &event["kv"], event["type"] == "DELETE"))
            .collect()
    }
}

impl Etcd for Gateway {
    fn list(&self, prefix: &str, at: Option<Version>) -> Reply<Listing> {
        Box::pin(self.clone().list_in_pages(format!("{}{prefix}", self.prefix), at))
    }

    fn write(&self, conditions: Vec<Unchanged>, writes: Vec<Write>) -> Reply<Option<Version>> {
        let version = |reply: Value| (reply["succeeded"] == true).then(|| number(&reply["header"]["revision"]));
        self.call("kv/txn", transaction(&self.prefix, &conditions, &writes), WRITE_TIME, version)
    }

    fn watch(&self, after: Version) -> BoxStream<'static, Result<Vec<Entry>>> {
        let (gateway, key, end) = (self.clone(), encode(&self.prefix), encode(end_of_prefix(&self.prefix)));
        let request = json!({ "create_request": { "key": key, "range_end": end, "start_revision": after + 1 } });
        let next = async |(gateway, mut lines): (Gateway, Lines)| {
            let events = gateway.next_events(&mut lines).await?;
            Ok(Some((events, (gateway, lines))))
        };
        let open = async move {
            let lines = gateway.connection.stream("watch", &request, WRITE_TIME).await?;
            Result::<_>::Ok(stream::try_unfold((gateway, lines), next))
        };
        stream::once(open).try_flatten().boxed()
    }

    fn grant(&self, time: Duration) -> Reply<Lease> {
        self.call("lease/grant", json!({ "TTL": time.as_secs() }), WRITE_TIME, |reply| number(&reply["ID"]))
    }

    fn renew(&self, lease: Lease) -> Reply<bool> {
        self.call("lease/keepalive", json!({ "ID": lease.to_string() }), LEASE_TIME, |reply| number(&reply["TTL"]) > 0)
    }

    fn revoke(&self, lease: Lease) -> Reply<()> {
        self.call("lease/revoke", json!({ "ID": lease.to_string() }), LEASE_TIME, drop)
    }
}
