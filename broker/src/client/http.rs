//! A blocking client of the HTTP routes.

use std::time::Duration;

use anyhow::{Context, bail};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::Value;
use ureq::http::{HeaderMap, Request};

const CONNECT_TIME: Duration = Duration::from_secs(10);
const REPLY_BYTES_MAX: u64 = 1 << 30;

/// Makes a name one segment of a path, or one value of a query.
pub fn encode(name: &str) -> String {
    const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_');
    utf8_percent_encode(name, RESERVED).to_string()
}

#[derive(Clone)]
pub struct AdminClient {
    agent: ureq::Agent,
    url: String,
}

pub struct Reply {
    pub status: u16,
    pub headers: HeaderMap,
    pub body: Vec<u8>,
}

impl Reply {
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name)?.to_str().ok()
    }

    /// An empty body is `null`, and one that is not JSON is a string.
    pub fn json(&self) -> Value {
        let text = || if self.body.is_empty() { Value::Null } else { String::from_utf8_lossy(&self.body).into() };
        serde_json::from_slice(&self.body).unwrap_or_else(|_| text())
    }

    /// Turns a refusal into an error that gives its reason.
    pub fn accepted(self) -> anyhow::Result<Reply> {
        if self.status >= 300 {
            let body = self.json();
            bail!("{} (HTTP {})", body["reason"].as_str().or(body.as_str()).unwrap_or("refused"), self.status);
        }
        Ok(self)
    }
}

impl AdminClient {
    pub fn new(url: &str) -> AdminClient {
        let config =
            ureq::Agent::config_builder().http_status_as_error(false).proxy(None).timeout_connect(Some(CONNECT_TIME));
        let url = if url.contains("://") { url.trim_end_matches('/').into() } else { format!("http://{url}") };
        AdminClient { agent: config.build().into(), url }
    }

    /// `body` is not sent if it is `null`.
    pub fn send(&self, method: &str, path: &str, body: &Value) -> anyhow::Result<Reply> {
        let request = Request::builder()
            .method(method)
            .uri(format!("{}{path}", self.url))
            .header("content-type", "application/json");
        let request = request.body(if body.is_null() { String::new() } else { body.to_string() });
        let (head, mut body) = match self.agent.run(request.with_context(|| format!("{:?} is not a URL", self.url))?) {
            Ok(response) => response.into_parts(),
            Err(ureq::Error::Io(error)) => return Err(super::unreachable(&self.url, &error)),
            Err(error) => bail!("cannot reach {}: {error}", self.url),
        };
        Ok(Reply {
            status: head.status.as_u16(),
            headers: head.headers,
            body: body.with_config().limit(REPLY_BYTES_MAX).read_to_vec()?,
        })
    }

    pub fn call(&self, method: &str, path: &str, body: &Value) -> anyhow::Result<Value> {
        Ok(self.send(method, path, body)?.accepted()?.json())
    }

    pub fn get(&self, path: &str) -> anyhow::Result<Value> {
        self.call("GET", path, &Value::Null)
    }
}
