//! The ports of one broker, and who is let in at them.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::sync::Arc;

use tokio_rustls::rustls::sign::CertifiedKey;

use super::listen::{self, Limits, Ports};
use crate::admin;
use crate::config::{Config, Port, tls};
use crate::node::Node;
use crate::node::auth::{Authenticator, TokenChecker};
use crate::node::site::Site;

pub struct Entrances {
    clients: Ports,
    admins: Ports,
    pub site: Arc<Site>,
    /// Those of the HTTPS port, if it is on.
    pub https_credentials: Option<Arc<CertifiedKey>>,
}

impl Entrances {
    /// Reads keys and binds ports, so that a mistake in either shows before the data is touched.
    pub fn bind(config: &Config) -> anyhow::Result<Entrances> {
        let security = &config.security;
        let credentials = match (&security.tls_cert, &security.tls_key, &security.tls_client_ca) {
            (Some(certificate), Some(key), _) => Some(tls::credentials(certificate, key)?),
            (None, None, None) => None,
            _ => anyhow::bail!("TLS needs both a certificate and its key"),
        };
        let is_required = security.tls_client_cert_required;
        let client_ca = security.tls_client_ca.as_deref().map(|path| tls::ClientCa { path, is_required });
        let tokens = match &security.token_secret_key {
            Some(key) => Some(TokenChecker::new(&key.readings()?, security.token_rules.clone())),
            None => None,
        };

        let bind = |port: Port, flag: &str| {
            port.number().map(|number| listen::bind((config.bind, number).into(), flag)).transpose()
        };
        let bind_secure = |port: Port, flag: &str, handshakes: &tls::Handshakes| {
            let Some(credentials) = &credentials else { return anyhow::Ok(None) };
            let acceptor = tls::acceptor(credentials, client_ca, handshakes)?;
            Ok(bind(port, flag)?.map(|listener| (listener, acceptor)))
        };
        let clients = Ports {
            plain: bind(config.port, "--port")?,
            secure: bind_secure(security.tls_port, "--tls-port", &security.tls_handshakes)?,
        };
        let admins = Ports {
            plain: bind(config.http_port, "--http-port")?,
            secure: bind_secure(security.https_port, "--https-port", &security.https_handshakes)?,
        };
        let site = Site {
            host: config.advertised_host(),
            port: clients.plain_address().map(|address| config.advertised_port.unwrap_or(address.port())),
            http_port: admins.plain_address().map(|address| address.port()),
            tls_port: clients.secure_address().map(|address| address.port()),
            https_port: admins.secure_address().map(|address| address.port()),
            listeners: config.advertised_listeners.clone(),
            is_loopback: config.bind.is_loopback(),
            authenticator: Authenticator::new(tokens, security.takes_certificates(), security.superuser_roles.clone()),
        };
        let https_credentials = credentials.filter(|_| admins.secure.is_some());
        Ok(Entrances { clients, admins, site: Arc::new(site), https_credentials })
    }

    /// Says how it is secured, and returns the line that says that the broker is ready.
    pub fn announce(&self, config: &Config) -> String {
        let Entrances { clients, admins, site, .. } = self;
        let url = |scheme: &str, address: Option<SocketAddr>| address.map(|address| format!("{scheme}://{address}"));
        let join = |urls: [Option<String>; 2]| urls.into_iter().flatten().collect::<Vec<_>>().join(" and ");
        let (secure, secure_http) =
            (url("pulsar+ssl", clients.secure_address()), url("https", admins.secure_address()));
        if secure.is_some() || secure_http.is_some() {
            tracing::info!("TLS on {}", join([secure.clone(), secure_http.clone()]));
        }
        if !(site.is_loopback || site.authenticator.is_on()) {
            tracing::warn!(
                "NO AUTHENTICATION: anyone who can reach {} can read, write and delete everything",
                config.bind
            );
        }
        let (plain, plain_http) = (url("pulsar", clients.plain_address()), url("http", admins.plain_address()));
        format!("listening on {}", join([plain.or(secure), plain_http.or(secure_http)]))
    }

    pub async fn serve(self, node: Arc<Node>) -> Infallible {
        let limits = Limits::for_this_process(&node.settings().restrictions, node.router.shard_ids().count());
        let routes = admin::routes(node.clone(), self.site.clone());
        tokio::select! {
            never = self.clients.serve_clients(node, self.site, limits) => never,
            never = self.admins.serve_http(routes, limits) => never,
        }
    }
}
