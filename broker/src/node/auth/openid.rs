//! An OpenID Connect provider, whose keys are found by discovery and followed as they rotate.
//!
//! Only the issuers that the operator has named are ever asked, whatever a token says.

use std::convert::Infallible;
use std::time::Duration;

use anyhow::{Context, anyhow, ensure};
use parking_lot::RwLock;
use reqwest::Url;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use tokio::sync::Mutex;
use tokio::time::{Instant, sleep, sleep_until};

use super::key::{VerifyingKey, WebKey};
use super::token::{Token, refusal};
use crate::cluster::root_cause;
use crate::model::refusal::{Refusal, Result};

/// A key that the provider has withdrawn stops working within this time.
const REFRESH_INTERVAL: Duration = Duration::from_secs(60);
/// However many tokens name unknown keys, the provider is asked no more often.
const FETCH_INTERVAL_MIN: Duration = Duration::from_secs(1);
/// While the provider is away, the last keys are trusted for this long.
const TRUST_TIME: Duration = Duration::from_secs(18 * 3600);
const REQUEST_TIME: Duration = Duration::from_secs(4);
const DOCUMENT_BYTES_MAX: usize = 1 << 20;
const KEYS_MAX: usize = 100;

#[derive(Deserialize)]
struct Discovery {
    issuer: String,
    jwks_uri: String,
}

#[derive(Deserialize)]
struct KeySet {
    keys: Vec<WebKey>,
}

struct Keys {
    fetched: Instant,
    by_id: Vec<(Option<String>, VerifyingKey)>,
}

struct Attempt {
    began: Instant,
    ended: Instant,
    failure: Option<String>,
}

pub struct Issuer {
    url: String,
    client: reqwest::Client,
    keys: RwLock<Option<Keys>>,
    /// Locked while the provider is being asked.
    last_attempt: Mutex<Option<Attempt>>,
}

/// Providers differ in whether their names end with a slash, and operators type both.
fn is_same_issuer(first: &str, second: &str) -> bool {
    first.trim_end_matches('/') == second.trim_end_matches('/')
}

impl Issuer {
    /// Sends no request.
    pub fn new(url: String, client: reqwest::Client) -> Issuer {
        Issuer { url, client, keys: RwLock::default(), last_attempt: Mutex::default() }
    }

    pub(super) fn is_named_by(&self, token: &Token) -> bool {
        token.issuer().is_some_and(|issuer| is_same_issuer(issuer, &self.url))
    }

    async fn get<T: DeserializeOwned>(&self, url: &str) -> anyhow::Result<T> {
        let cause = |error: reqwest::Error| anyhow!("{url:?}: {}", root_cause(&error));
        let mut response = self.client.get(url).timeout(REQUEST_TIME).send().await.map_err(cause)?;
        ensure!(response.status().is_success(), "{url:?} answers {}", response.status());
        let mut body = Vec::new();
        while let Some(piece) = response.chunk().await.map_err(cause)? {
            body.extend_from_slice(&piece);
            ensure!(body.len() <= DOCUMENT_BYTES_MAX, "{url:?} has more than {DOCUMENT_BYTES_MAX} bytes");
        }
        serde_json::from_slice(&body)
            .with_context(|| format!("{url:?} is not the document that OpenID Connect puts there"))
    }

    async fn fetch(&self) -> anyhow::Result<()> {
        let discovery = format!("{}/.well-known/openid-configuration", self.url.trim_end_matches('/'));
        let Discovery { issuer, jwks_uri } = self.get(&discovery).await?;
        ensure!(is_same_issuer(&issuer, &self.url), "it calls itself {issuer:?}");
        let is_as_safe = Url::parse(&jwks_uri)?.scheme() == "https" || Url::parse(&self.url)?.scheme() == "http";
        ensure!(is_as_safe, "its keys are at {jwks_uri:?}, which is not https");
        let KeySet { keys } = self.get(&jwks_uri).await?;
        let usable = keys.iter().filter_map(|web| Some((web.kid.clone(), VerifyingKey::from_web_key(web).ok()?)));
        let by_id: Vec<_> = usable.take(KEYS_MAX).collect();
        // An empty set withdraws the earlier keys too.
        let is_empty = by_id.is_empty();
        *self.keys.write() = Some(Keys { fetched: Instant::now(), by_id });
        ensure!(!is_empty, "{jwks_uri:?} has no key that can check a token");
        Ok(())
    }

    /// Callers that come while the provider is being asked share the next attempt, or that one's failure.
    async fn refresh(&self) -> Result<()> {
        let (asked, mut last) = (Instant::now(), self.last_attempt.lock().await);
        let is_answer = |last: &Attempt| last.began >= asked || last.failure.is_some() && last.ended >= asked;
        if !last.as_ref().is_some_and(is_answer) {
            sleep_until(last.as_ref().map_or(asked, |last| last.began + FETCH_INTERVAL_MIN)).await;
            let (began, failure) = (Instant::now(), self.fetch().await.err().map(|error| format!("{error:#}")));
            if let Some(why) = failure.as_ref().filter(|_| last.as_ref().is_none_or(|last| last.failure != failure)) {
                tracing::warn!("cannot get the keys of the OpenID issuer {}: {why}", self.url);
            }
            *last = Some(Attempt { began, ended: Instant::now(), failure });
        }
        match last.as_ref().and_then(|last| last.failure.as_ref()) {
            Some(_) => Err(Refusal::try_again("the token's issuer does not give its keys; the broker's log says why")),
            None => Ok(()),
        }
    }

    pub(super) async fn keep_fresh(&self) -> Infallible {
        loop {
            _ = self.refresh().await;
            sleep(REFRESH_INTERVAL).await;
        }
    }

    fn has_signed(&self, token: &Token) -> bool {
        let keys = self.keys.read();
        let mut trusted = keys.iter().filter(|keys| keys.fetched.elapsed() < TRUST_TIME).flat_map(|keys| &keys.by_id);
        trusted.any(|(id, key)| (token.key_id.is_none() || *id == token.key_id) && key.has_signed(token))
    }

    pub(super) async fn check_signature(&self, token: &Token<'_>) -> Result<()> {
        if self.has_signed(token) {
            return Ok(());
        }
        self.refresh().await?;
        if self.has_signed(token) { Ok(()) } else { Err(refusal("was not signed with a key of its issuer")) }
    }
}
