//! TLS for a node's own requests: to etcd, to other nodes, and to an OpenID provider.

use std::net::IpAddr;
use std::path::Path;
use std::sync::Arc;

use reqwest::Url;
use tokio::sync::watch;
use tokio_rustls::rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use tokio_rustls::rustls::client::{ResolvesClientCert, WantsClientCert};
use tokio_rustls::rustls::crypto::{
    WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature_with_raw_key,
};
use tokio_rustls::rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use tokio_rustls::rustls::sign::CertifiedKey;
use tokio_rustls::rustls::{
    CertificateError, ClientConfig, ConfigBuilder, DigitallySignedStruct, Error, RootCertStore, SignatureScheme,
};
use x509_cert::Certificate;
use x509_cert::der::{Decode, Encode};

use super::tls::{provider, roots};

pub fn is_loopback(url: &Url) -> bool {
    let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']);
    host == "localhost" || host.parse::<IpAddr>().is_ok_and(|address| address.is_loopback())
}

/// A certificate with its key. Each new connection shows the latest.
#[derive(Debug)]
pub struct OwnCertificate(pub watch::Sender<Arc<CertifiedKey>>);

impl ResolvesClientCert for OwnCertificate {
    fn resolve(&self, _: &[&[u8]], _: &[SignatureScheme]) -> Option<Arc<CertifiedKey>> {
        Some(self.0.borrow().clone())
    }

    fn has_certs(&self) -> bool {
        true
    }
}

/// It goes only where it is sent: through no proxy, and after no redirect.
pub fn http_client(tls: ClientConfig) -> reqwest::ClientBuilder {
    reqwest::Client::builder().tls_backend_preconfigured(tls).no_proxy().redirect(reqwest::redirect::Policy::none())
}

fn showing(builder: ConfigBuilder<ClientConfig, WantsClientCert>, own: Option<Arc<OwnCertificate>>) -> ClientConfig {
    match own {
        Some(own) => builder.with_client_cert_resolver(own),
        None => builder.with_no_client_auth(),
    }
}

/// Without a CA it trusts nobody.
pub fn trusting_ca(ca: Option<&Path>, own: Option<Arc<OwnCertificate>>) -> anyhow::Result<ClientConfig> {
    let roots = ca.map(roots).transpose()?.unwrap_or_else(RootCertStore::empty);
    let builder = ClientConfig::builder_with_provider(provider()).with_safe_default_protocol_versions()?;
    Ok(showing(builder.with_root_certificates(roots), own))
}

/// Without a CA it trusts those that browsers do.
pub fn trusting_ca_or_the_web(ca: Option<&Path>) -> anyhow::Result<ClientConfig> {
    let roots = ca.map(roots).transpose()?.unwrap_or_else(|| webpki_roots::TLS_SERVER_ROOTS.iter().cloned().collect());
    let builder = ClientConfig::builder_with_provider(provider()).with_safe_default_protocol_versions()?;
    Ok(builder.with_root_certificates(roots).with_no_client_auth())
}

/// For a node, whose certificate is known from etcd. Its names and its issuer then do not matter.
pub fn trusting_only(certificate: Option<Vec<u8>>, own: Option<Arc<OwnCertificate>>) -> anyhow::Result<ClientConfig> {
    let pinned = Pinned { certificate, algorithms: provider().signature_verification_algorithms };
    let builder = ClientConfig::builder_with_provider(provider()).with_safe_default_protocol_versions()?;
    Ok(showing(builder.dangerous().with_custom_certificate_verifier(Arc::new(pinned)), own))
}

#[derive(Debug)]
struct Pinned {
    certificate: Option<Vec<u8>>,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for Pinned {
    fn verify_server_cert(
        &self,
        shown: &CertificateDer,
        _: &[CertificateDer],
        _: &ServerName,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        match self.certificate.as_deref() == Some(shown) {
            true => Ok(ServerCertVerified::assertion()),
            false => Err(Error::General("its certificate is not the one that the node has put in etcd".into())),
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    /// By the key alone, because rustls cannot read an X.509 v1 certificate, and a broker may have one.
    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        let key = Certificate::from_der(certificate)
            .and_then(|certificate| certificate.tbs_certificate.subject_public_key_info.to_der())
            .map_err(|_| CertificateError::BadEncoding)?;
        verify_tls13_signature_with_raw_key(message, &key.into(), signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
