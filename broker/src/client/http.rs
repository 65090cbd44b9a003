//! A blocking client of the HTTP routes.

use std::time::Duration;

use anyhow::{Context, bail};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::Value;
use ureq::http::{HeaderMap, Request, Response};
use ureq::tls::{Certificate, TlsConfig};

use super::credentials::Credentials;
use super::failure::unreachable;

const CONNECT_TIME: Duration = Duration::from_secs(10);
const REPLY_BYTES_MAX: u64 = 1 << 30;
const PULSAR_ANSWER_TIME: Duration = Duration::from_secs(120);
const REDIRECTS_MAX: usize = 10;
const JSON: &str = "application/json";

/// Makes a name one segment of a path, or one value of a query.
pub fn encode(name: &str) -> String {
    const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_');
    utf8_percent_encode(name, RESERVED).to_string()
}

#[derive(Clone)]
pub struct AdminClient {
    agent: ureq::Agent,
    url: String,
    token: Option<String>,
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

    fn read(response: Response<ureq::Body>) -> anyhow::Result<Reply> {
        let (head, mut body) = response.into_parts();
        Ok(Reply {
            status: head.status.as_u16(),
            headers: head.headers,
            body: body.with_config().limit(REPLY_BYTES_MAX).read_to_vec()?,
        })
    }

    fn refusal(&self) -> anyhow::Error {
        let body = self.json();
        anyhow::anyhow!("{} (HTTP {})", body["reason"].as_str().or(body.as_str()).unwrap_or("refused"), self.status)
    }

    /// Turns a refusal into an error that gives its reason.
    pub fn accepted(self) -> anyhow::Result<Reply> {
        if self.status >= 300 { Err(self.refusal()) } else { Ok(self) }
    }
}

impl AdminClient {
    pub fn new(url: &str, credentials: &Credentials) -> anyhow::Result<AdminClient> {
        let config =
            ureq::Agent::config_builder().http_status_as_error(false).proxy(None).timeout_connect(Some(CONNECT_TIME));
        let mut tls = TlsConfig::builder().unversioned_rustls_crypto_provider(crate::config::tls::provider());
        if let Some(ca) = &credentials.tls_ca {
            let roots =
                crate::config::tls::certificates(ca)?.into_iter().map(|root| Certificate::from_der(&root).to_owned());
            tls = tls.root_certs(roots.into());
        }
        let url = if url.contains("://") { url.trim_end_matches('/').into() } else { format!("http://{url}") };
        Ok(AdminClient { agent: config.tls_config(tls.build()).build().into(), url, token: credentials.token.clone() })
    }

    fn request(&self, method: &str, url: &str, content_type: &str, body: Vec<u8>) -> anyhow::Result<Request<Vec<u8>>> {
        let mut request = Request::builder().method(method).uri(url).header("content-type", content_type);
        if let Some(token) = &self.token {
            request = request.header("authorization", format!("Bearer {}", token.trim()));
        }
        request.body(body).with_context(|| format!("cannot make a request to {:?}", self.url))
    }

    fn run(&self, request: Request<Vec<u8>>) -> anyhow::Result<Response<ureq::Body>> {
        match self.agent.run(request) {
            Ok(response) => Ok(response),
            Err(ureq::Error::Io(error)) => Err(unreachable(&self.url, &error)),
            Err(error) => bail!("cannot reach {}: {error}", self.url),
        }
    }

    /// `body` is not sent if it is `null`.
    pub fn send(&self, method: &str, path: &str, body: &Value) -> anyhow::Result<Reply> {
        let body = if body.is_null() { Vec::new() } else { body.to_string().into() };
        Reply::read(self.run(self.request(method, &format!("{}{path}", self.url), JSON, body)?)?)
    }

    pub fn post_bytes(&self, path: &str, body: Vec<u8>) -> anyhow::Result<Reply> {
        Reply::read(self.run(self.request(
            "POST",
            &format!("{}{path}", self.url),
            "application/octet-stream",
            body,
        )?)?)
    }

    /// Apache Pulsar sends a request on to the broker that owns its topic, which needs the token too.
    pub fn get_from_pulsar(&self, path: &str) -> anyhow::Result<Reply> {
        let mut url = format!("{}{path}", self.url);
        for _ in 0..REDIRECTS_MAX {
            let request = self.agent.configure_request(self.request("GET", &url, JSON, Vec::new())?);
            let reply =
                Reply::read(self.run(request.max_redirects(0).timeout_global(Some(PULSAR_ANSWER_TIME)).build())?)?;
            let Some(next) = reply.header("location").filter(|_| (300..400).contains(&reply.status)) else {
                return Ok(reply);
            };
            if url.starts_with("https:") && !next.starts_with("https:") {
                bail!("{} redirects to {next:?}, which has no TLS", self.url);
            }
            url = next.into();
        }
        bail!("{} redirects more than {REDIRECTS_MAX} times", self.url)
    }

    /// The body of a reply of any length.
    pub fn stream(&self, path: &str) -> anyhow::Result<impl std::io::Read + use<>> {
        let response = self.run(self.request("GET", &format!("{}{path}", self.url), JSON, Vec::new())?)?;
        if !response.status().is_success() {
            return Err(Reply::read(response)?.refusal());
        }
        Ok(response.into_body().into_reader())
    }

    pub fn call(&self, method: &str, path: &str, body: &Value) -> anyhow::Result<Value> {
        Ok(self.send(method, path, body)?.accepted()?.json())
    }

    pub fn get(&self, path: &str) -> anyhow::Result<Value> {
        self.call("GET", path, &Value::Null)
    }
}
