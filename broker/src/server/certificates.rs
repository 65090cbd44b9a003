//! The certificates that a broker shows and trusts, each of which can be replaced while it runs.

use std::path::Path;
use std::sync::Arc;

use parking_lot::RwLock;
use tokio::sync::watch;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::sign::CertifiedKey;

use super::reloading::{KeyFiles, Reloader};
use crate::config::tls_client::OwnCertificate;
use crate::config::{ClusterSettings, Security, tls};

pub type SharedAcceptor = Arc<RwLock<TlsAcceptor>>;

#[derive(Clone)]
pub struct ServerTls {
    pub own: Arc<OwnCertificate>,
    pub for_clients: SharedAcceptor,
    pub for_https: SharedAcceptor,
}

fn read(security: &Security, certificate: &Path, key: &Path) -> anyhow::Result<(Arc<CertifiedKey>, [TlsAcceptor; 2])> {
    let (credentials, is_required) = (tls::credentials(certificate, key)?, security.tls_client_cert_required);
    let client_ca = security.tls_client_ca.as_deref().map(|path| tls::ClientCa { path, is_required });
    let acceptor = |handshakes| tls::acceptor(&credentials, client_ca, handshakes);
    let acceptors = [acceptor(&security.tls_handshakes)?, acceptor(&security.https_handshakes)?];
    Ok((credentials, acceptors))
}

impl ServerTls {
    /// `None` without TLS.
    pub fn load(security: &Security, reloader: &mut Reloader) -> anyhow::Result<Option<ServerTls>> {
        let (certificate, key) = match (&security.tls_cert, &security.tls_key, &security.tls_client_ca) {
            (Some(certificate), Some(key), _) => (certificate.clone(), key.clone()),
            (None, None, None) => return Ok(None),
            _ => anyhow::bail!("TLS needs both a certificate and its key"),
        };
        let paths = [&security.tls_cert, &security.tls_key, &security.tls_client_ca].map(Clone::clone);
        let files = KeyFiles::new("the TLS certificates", paths);
        let (credentials, acceptors) = read(security, &certificate, &key)?;
        let [for_clients, for_https] = acceptors.map(|acceptor| Arc::new(RwLock::new(acceptor)));
        let tls = ServerTls { own: Arc::new(OwnCertificate(watch::Sender::new(credentials))), for_clients, for_https };
        let (security, in_use) = (security.clone(), tls.clone());
        reloader.add(files, move || {
            let (credentials, [for_clients, for_https]) = read(&security, &certificate, &key)?;
            *in_use.for_clients.write() = for_clients;
            *in_use.for_https.write() = for_https;
            in_use.own.0.send_replace(credentials);
            Ok(())
        });
        Ok(Some(tls))
    }
}

pub fn for_etcd(settings: &ClusterSettings, reloader: &mut Reloader) -> anyhow::Result<Option<Arc<OwnCertificate>>> {
    let Some((certificate, key)) = settings.etcd_cert.clone().zip(settings.etcd_key.clone()) else { return Ok(None) };
    let files =
        KeyFiles::new("the certificate and key for etcd", [settings.etcd_cert.clone(), settings.etcd_key.clone()]);
    let own = Arc::new(OwnCertificate(watch::Sender::new(tls::credentials(&certificate, &key)?)));
    let in_use = own.clone();
    reloader.add(files, move || tls::credentials(&certificate, &key).map(|new| drop(in_use.0.send_replace(new))));
    Ok(Some(own))
}
