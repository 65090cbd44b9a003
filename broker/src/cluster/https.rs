//! Reaching other nodes at their HTTP ports, with TLS where they have it.

use std::time::Duration;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use parking_lot::Mutex;

use super::peers::{PEER_ROUTE, TOKEN_HEADER, Transport, Unanswered};
use super::records::Member;

/// One for each certificate. Beyond this, the oldest goes.
const CLIENTS_MAX: usize = 512;
const CONNECT_TIME: Duration = Duration::from_secs(2);
/// Less than the time after which a node closes a silent connection.
const IDLE_TIME: Duration = Duration::from_secs(30);
const IDLE_CONNECTIONS_MAX: usize = 8;

/// Makes a client that trusts only this certificate, if there is one.
type MakeClient = dyn Fn(Option<&str>) -> anyhow::Result<reqwest::ClientBuilder> + Send + Sync;

pub struct HttpTransport {
    make_client: Box<MakeClient>,
    clients: Mutex<Vec<(Option<String>, reqwest::Client)>>,
}

pub fn root_cause(error: &(dyn std::error::Error + 'static)) -> String {
    std::iter::successors(Some(error), |error| error.source()).last().unwrap_or(error).to_string()
}

impl HttpTransport {
    pub fn new(make_client: Box<MakeClient>) -> HttpTransport {
        HttpTransport { make_client, clients: Mutex::default() }
    }

    fn client_for(&self, member: &Member) -> anyhow::Result<reqwest::Client> {
        let mut clients = self.clients.lock();
        if let Some((_, client)) = clients.iter().find(|(certificate, _)| *certificate == member.certificate) {
            return Ok(client.clone());
        }
        let builder = (self.make_client)(member.certificate.as_deref())?.connect_timeout(CONNECT_TIME);
        let client = builder.pool_idle_timeout(IDLE_TIME).pool_max_idle_per_host(IDLE_CONNECTIONS_MAX).build()?;
        if clients.len() == CLIENTS_MAX {
            clients.remove(0);
        }
        clients.push((member.certificate.clone(), client.clone()));
        Ok(client)
    }
}

impl Transport for HttpTransport {
    fn send(&self, to: &Member, envelope: Bytes) -> BoxFuture<'static, Result<Bytes, Unanswered>> {
        let (client, url, token) = (self.client_for(to), format!("{}{PEER_ROUTE}", to.peer_url()), to.token.clone());
        let refused = |reason: String| Unanswered { may_have_arrived: false, reason };
        let broken =
            |error: reqwest::Error| Unanswered { may_have_arrived: !error.is_connect(), reason: root_cause(&error) };
        Box::pin(async move {
            let request = client.map_err(|error| refused(error.to_string()))?.post(url).header(TOKEN_HEADER, token);
            let response = request.body(envelope).send().await.map_err(broken)?;
            match response.status() {
                reqwest::StatusCode::OK => response.bytes().await.map_err(broken),
                status => Err(refused(format!("what listens there answers {status}"))),
            }
        })
    }
}
