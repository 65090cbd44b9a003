//! The ports of one broker, and who is let in at them.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::sync::Arc;

use super::certificates::{self, ServerTls, SharedAcceptor};
use super::listen::{self, Limits, Ports};
use super::reloading::{KeyFiles, Reloader};
use crate::admin;
use crate::config::tls_client::OwnCertificate;
use crate::config::{Config, Port, Security};
use crate::node::Node;
use crate::node::auth::Authenticator;
use crate::node::site::Site;

pub struct Entrances {
    clients: Ports,
    admins: Ports,
    pub site: Arc<Site>,
    /// That of the HTTPS port, if it is on.
    pub https_certificate: Option<Arc<OwnCertificate>>,
    pub etcd_certificate: Option<Arc<OwnCertificate>>,
}

fn authenticator(security: &Security) -> anyhow::Result<Authenticator> {
    Ok(Authenticator {
        keys: security.token_keys()?.into(),
        rules: security.token_rules.clone(),
        openid: security.oidc.build(&security.token_rules)?,
        takes_certificates: security.takes_certificates(),
        anonymous_role: security.anonymous_role.clone(),
        superusers: security.superuser_roles.clone(),
        metrics_roles: security.metrics_roles.clone(),
    })
}

impl Entrances {
    /// Reads keys and binds ports, so that a mistake in either shows before the data is touched.
    pub fn bind(config: &Config, reloader: &mut Reloader) -> anyhow::Result<Entrances> {
        let security = &config.security;
        let (tls, etcd_certificate) =
            (ServerTls::load(security, reloader)?, certificates::for_etcd(&config.cluster, reloader)?);
        let key_paths =
            [&security.token_secret_key, &security.token_public_key].map(|key| key.as_ref()?.path().map(Into::into));
        let (key_files, authenticator) = (KeyFiles::new("the keys for tokens", key_paths), authenticator(security)?);
        let bind = |port: Port, flag: &str| {
            port.number().map(|number| listen::bind((config.bind, number).into(), flag)).transpose()
        };
        let bind_secure = |port: Port, flag: &str, acceptor: Option<&SharedAcceptor>| {
            let Some(acceptor) = acceptor else { return anyhow::Ok(None) };
            Ok(bind(port, flag)?.map(|listener| (listener, acceptor.clone())))
        };
        let clients = Ports {
            plain: bind(config.port, "--port")?,
            secure: bind_secure(security.tls_port, "--tls-port", tls.as_ref().map(|tls| &tls.for_clients))?,
        };
        let admins = Ports {
            plain: bind(config.http_port, "--http-port")?,
            secure: bind_secure(security.https_port, "--https-port", tls.as_ref().map(|tls| &tls.for_https))?,
        };
        let site = Arc::new(Site {
            host: config.advertised_host(),
            port: clients.plain_address().map(|address| config.advertised_port.unwrap_or(address.port())),
            http_port: admins.plain_address().map(|address| address.port()),
            tls_port: clients.secure_address().map(|address| address.port()),
            https_port: admins.secure_address().map(|address| address.port()),
            listeners: config.advertised_listeners.clone(),
            is_loopback: config.bind.is_loopback(),
            authenticator,
            ..Site::default()
        });
        let (security, in_use) = (security.clone(), site.clone());
        reloader.add(key_files, move || security.token_keys().map(|keys| *in_use.authenticator.keys.write() = keys));
        let https_certificate = tls.map(|tls| tls.own).filter(|_| admins.secure.is_some());
        Ok(Entrances { clients, admins, site, https_certificate, etcd_certificate })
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
