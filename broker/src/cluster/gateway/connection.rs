//! Requests to whichever member of etcd answers, with a token if it asks for one. No message has a credential in it.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use bytes::BytesMut;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::time::timeout;

use crate::cluster::https::root_cause;
use crate::model::refusal::{Refusal, Result};

/// A page of keys with the largest values that etcd takes.
const REPLY_BYTES_MAX: usize = 2 << 30;
const REASON_CHARS_MAX: usize = 200;

#[derive(Clone)]
pub struct Login {
    pub user: String,
    pub password: String,
}

pub struct Connection {
    client: reqwest::Client,
    urls: Vec<String>,
    /// It moves on at each failure.
    current: AtomicUsize,
    login: Option<Login>,
    token: Mutex<Option<String>>,
}

/// The messages of a reply, of which a stream has one on each line.
pub struct Lines {
    response: reqwest::Response,
    buffer: BytesMut,
}

fn refusal(text: &str) -> Refusal {
    let why: String = text.trim().trim_start_matches("etcdserver: ").chars().take(REASON_CHARS_MAX).collect();
    let reason = format!("etcd refuses: {why}");
    let says = |words: &[&str]| words.iter().any(|word| why.contains(word));
    if says(&["auth", "user name", "permission denied", "CommonName"]) {
        Refusal { status: 502, ..Refusal::storage(reason) }
    } else if says(&["too large", "larger than max", "too many operations"]) {
        Refusal::precondition(reason)
    } else {
        Refusal::try_again(reason)
    }
}

impl Lines {
    async fn next_line(&mut self) -> Result<BytesMut> {
        let mut searched = 0;
        loop {
            if let Some(at) = self.buffer[searched..].iter().position(|&byte| byte == b'\n') {
                return Ok(self.buffer.split_to(searched + at + 1));
            }
            searched = self.buffer.len();
            let broken = |why: String| Refusal::try_again(format!("the connection to etcd broke: {why}"));
            match self.response.chunk().await.map_err(|error| broken(root_cause(&error)))? {
                Some(_) if searched > REPLY_BYTES_MAX => return Err(broken("a reply is too long".into())),
                Some(chunk) => self.buffer.extend_from_slice(&chunk),
                None if searched > 0 => return Ok(self.buffer.split()),
                None => return Err(broken("it was closed".into())),
            }
        }
    }

    pub async fn next(&mut self) -> Result<Value> {
        let (line, status) = (self.next_line().await?, self.response.status());
        let Ok(Value::Object(mut message)) = serde_json::from_slice(&line) else {
            return Err(match status.as_u16() {
                // Some of etcd's are plain text. Markup comes from another server.
                400 if !line.starts_with(b"<") => refusal(&String::from_utf8_lossy(&line)),
                _ => Refusal::storage(format!(
                    "the answer ({status}) is not that of etcd 3.4 or later with its gateway on"
                )),
            });
        };
        if let Some(error) = message.get("error").or(message.get("message")) {
            return Err(refusal(error.as_str().or(error["message"].as_str()).unwrap_or_default()));
        }
        let result = message.remove("result").unwrap_or(Value::Object(message));
        if !result["header"].is_object() {
            return Err(Refusal::storage(format!("the answer ({status}) is not that of etcd")));
        }
        Ok(result)
    }
}

impl Connection {
    pub fn new(client: reqwest::Client, urls: Vec<String>, login: Option<Login>) -> Connection {
        Connection { client, urls, current: AtomicUsize::new(0), login, token: Mutex::default() }
    }

    pub fn forget_token(&self) {
        *self.token.lock() = None;
    }

    async fn post(&self, url: &str, path: &str, body: &Value, token: Option<String>) -> Result<Lines> {
        // A member that is cut off from the others then says so, instead of going silent.
        let mut request = self.client.post(format!("{url}/v3/{path}")).header("grpc-metadata-hasleader", "true");
        if let Some(token) = token {
            request = request.header("authorization", token);
        }
        match request.body(body.to_string()).send().await {
            Ok(response) => Ok(Lines { response, buffer: BytesMut::new() }),
            Err(error) => Err(Refusal::try_again(format!("cannot reach etcd at {url}: {}", root_cause(&error)))),
        }
    }

    async fn token(&self, url: &str) -> Result<Option<String>> {
        let known = self.token.lock().clone();
        let Some(Login { user, password }) = self.login.as_ref().filter(|_| known.is_none()) else { return Ok(known) };
        let request = json!({ "name": user, "password": password });
        let reply = self.post(url, "auth/authenticate", &request, None).await?.next().await?;
        let token = reply["token"].as_str().map(String::from);
        self.token.lock().clone_from(&token);
        Ok(token)
    }

    /// Returns the first message of the reply, and the rest.
    async fn attempt(&self, path: &str, body: &Value, time: Duration) -> Result<(Value, Lines)> {
        let current = self.current.load(Relaxed);
        let url = &self.urls[current % self.urls.len()];
        let exchange = async {
            let mut lines = self.post(url, path, body, self.token(url).await?).await?;
            Ok((lines.next().await?, lines))
        };
        let silent = |_| Refusal::try_again(format!("etcd at {url} does not answer"));
        let outcome = timeout(time, exchange).await.map_err(silent).flatten();
        if outcome.as_ref().is_err_and(|refusal| refusal.status == 503) {
            _ = self.current.compare_exchange(current, current + 1, Relaxed, Relaxed);
        }
        outcome
    }

    async fn exchange(&self, path: &str, body: &Value, time: Duration) -> Result<(Value, Lines)> {
        match self.attempt(path, body, time).await {
            // A token expires, and a change of etcd's users outdates it.
            Err(refusal) if refusal.status == 502 && self.token.lock().take().is_some() => {
                self.attempt(path, body, time).await
            }
            outcome => outcome,
        }
    }

    pub async fn call(&self, path: &str, body: &Value, time: Duration) -> Result<Value> {
        self.exchange(path, body, time).await.map(|(reply, _)| reply)
    }

    /// `time` is for the first message, which only says that the stream has begun.
    pub async fn stream(&self, path: &str, body: &Value, time: Duration) -> Result<Lines> {
        let (first, lines) = self.exchange(path, body, time).await?;
        if first["canceled"] == true {
            self.forget_token();
            return Err(refusal(first["cancel_reason"].as_str().unwrap_or_default()));
        }
        Ok(lines)
    }
}
