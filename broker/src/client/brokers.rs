//! The connections of producers or consumers whose topics may be on several nodes, and may move.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use anyhow::Context;
use futures_util::future::select_all;
use tokio::time::{Instant, sleep};

use super::credentials::Credentials;
use super::failure::{Closed, Refused};
use super::pulsar::{Connection, Event};
use crate::model::refusal::ServerError;

const MOVING_TIME: Duration = Duration::from_secs(30);
const RETRY_PAUSE: Duration = Duration::from_millis(100);

pub struct Brokers {
    credentials: Credentials,
    /// The one that was given, and then those that lookups have named.
    urls: Vec<String>,
    connections: BTreeMap<String, Connection>,
    /// The URL of each producer or consumer, by its number.
    homes: BTreeMap<u64, String>,
    /// The event that tells of one whose connection has ended.
    closed: fn(u64) -> Event,
    homeless: VecDeque<u64>,
}

impl Brokers {
    pub fn new(url: &str, first: Connection, credentials: &Credentials, closed: fn(u64) -> Event) -> Brokers {
        Brokers {
            credentials: credentials.clone(),
            urls: vec![url.into()],
            connections: [(url.into(), first)].into(),
            homes: BTreeMap::new(),
            closed,
            homeless: VecDeque::new(),
        }
    }

    /// `None` from the end of a connection until the next [`Brokers::attach`].
    pub fn of(&mut self, number: u64) -> Option<&mut Connection> {
        self.connections.get_mut(self.homes.get(&number)?)
    }

    fn forget(&mut self, url: &str) {
        self.connections.remove(url);
        self.homeless.extend(self.homes.extract_if(.., |_, home| home == url).map(|(number, _)| number));
    }

    async fn ask<T>(
        &mut self,
        url: &str,
        request: impl AsyncFnOnce(&mut Connection) -> anyhow::Result<T>,
    ) -> anyhow::Result<T> {
        if !self.connections.contains_key(url) {
            self.connections.insert(url.into(), Connection::connect(url, &self.credentials).await?);
        }
        let outcome = request(self.connections.get_mut(url).ok_or(Closed)?).await;
        if outcome.as_ref().is_err_and(|error| !error.is::<Refused>()) {
            self.forget(url);
        }
        outcome
    }

    /// Asks the first node that answers.
    async fn look_up(&mut self, topic: &str) -> anyhow::Result<String> {
        let mut outcome = Err(Closed.into());
        for url in self.urls.clone() {
            outcome = self.ask(&url, async |connection| connection.look_up(topic).await).await;
            if outcome.as_ref().err().is_none_or(anyhow::Error::is::<Refused>) {
                break;
            }
        }
        let owner = outcome?;
        let url = if self.urls[0].starts_with("pulsar+ssl:") { owner.tls_url } else { owner.url };
        let url =
            url.with_context(|| format!("the node that serves {topic} has no port like that of {}", self.urls[0]))?;
        if !self.urls.contains(&url) {
            self.urls.push(url.clone());
        }
        Ok(url)
    }

    /// Runs the request that creates a producer or consumer, on the node that serves its topic.
    ///
    /// The given URL is tried first, because a single broker may advertise one that leads nowhere from here.
    pub async fn attach<T>(
        &mut self,
        number: u64,
        topic: &str,
        request: impl AsyncFn(&mut Connection) -> anyhow::Result<T>,
    ) -> anyhow::Result<T> {
        let (began, mut is_a_cluster) = (Instant::now(), self.urls.len() > 1);
        loop {
            let attempt = async {
                let url = if is_a_cluster { self.look_up(topic).await? } else { self.urls[0].clone() };
                let answer = self.ask(&url, &request).await?;
                self.homes.insert(number, url);
                anyhow::Ok(answer)
            };
            let error = match attempt.await {
                Ok(answer) => return Ok(answer),
                Err(error) => error,
            };
            let refusal = error.downcast_ref::<Refused>();
            let may_pass = refusal.is_none_or(|refusal| refusal.code == ServerError::ServiceNotReady as i32);
            if !is_a_cluster && refusal.is_some_and(|refusal| refusal.reason.contains("redo the lookup")) {
                is_a_cluster = true;
            } else if is_a_cluster && may_pass && began.elapsed() < MOVING_TIME {
                sleep(RETRY_PAUSE).await;
            } else {
                return Err(error);
            }
        }
    }

    /// The next event of any connection. Dropping the future loses nothing.
    pub async fn event(&mut self) -> anyhow::Result<Event> {
        loop {
            if let Some(number) = self.homeless.pop_front() {
                return Ok((self.closed)(number));
            }
            anyhow::ensure!(!self.connections.is_empty(), Closed);
            let mut waits: Vec<_> = (self.connections.iter_mut())
                .map(|(url, connection)| Box::pin(async move { (connection.event().await, url) }))
                .collect();
            // So that a busy node does not keep the others waiting.
            fastrand::shuffle(&mut waits);
            let (outcome, url) = select_all(waits).await.0;
            match outcome {
                Err(error) if error.is::<Closed>() => {
                    let url = url.clone();
                    self.forget(&url);
                }
                outcome => return outcome,
            }
        }
    }
}
