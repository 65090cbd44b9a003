//! TLS settings from PEM files, for the broker and for its command line.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, anyhow, ensure};
use tokio_rustls::rustls::crypto::{CryptoProvider, ring};
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::rustls::server::WebPkiClientVerifier;
use tokio_rustls::rustls::{ClientConfig, RootCertStore, ServerConfig};
use tokio_rustls::{TlsAcceptor, TlsConnector};
use x509_cert::der::Decode;

pub fn certificates(path: &Path) -> anyhow::Result<Vec<CertificateDer<'static>>> {
    let pem = std::fs::read(path).with_context(|| format!("cannot read the certificates in {}", path.display()))?;
    // The parser's own error quotes the file, which may be a key given by mistake.
    let certificates = CertificateDer::pem_slice_iter(&pem).collect::<Result<Vec<_>, _>>();
    let certificates = certificates.map_err(|_| anyhow!("{} is not valid PEM", path.display()))?;
    ensure!(!certificates.is_empty(), "{} holds no PEM certificate", path.display());
    Ok(certificates)
}

#[allow(deprecated, reason = "ring lacks post-quantum key exchange, but builds in seconds with a C compiler alone")]
pub fn provider() -> Arc<CryptoProvider> {
    Arc::new(ring::default_provider())
}

fn roots(path: &Path) -> anyhow::Result<RootCertStore> {
    let mut roots = RootCertStore::empty();
    ensure!(
        roots.add_parsable_certificates(certificates(path)?).0 > 0,
        "{} holds no usable certificate",
        path.display()
    );
    Ok(roots)
}

/// With `client_ca`, a client may present a certificate that it has signed.
pub fn acceptor(certificate: &Path, key_path: &Path, client_ca: Option<&Path>) -> anyhow::Result<TlsAcceptor> {
    let key = std::fs::read(key_path).with_context(|| format!("cannot read {}", key_path.display()))?;
    // The parser's own error could quote the key.
    let key =
        PrivateKeyDer::from_pem_slice(&key).map_err(|_| anyhow!("{} holds no PEM private key", key_path.display()))?;
    let verifier = match client_ca {
        Some(path) => WebPkiClientVerifier::builder_with_provider(roots(path)?.into(), provider())
            .allow_unauthenticated()
            .build()?,
        None => WebPkiClientVerifier::no_client_auth(),
    };
    let config = ServerConfig::builder_with_provider(provider())
        .with_safe_default_protocol_versions()?
        .with_client_cert_verifier(verifier)
        .with_single_cert(certificates(certificate)?, key);
    Ok(Arc::new(config.with_context(|| format!("{} does not fit {}", key_path.display(), certificate.display()))?)
        .into())
}

pub fn connector(ca: &Path) -> anyhow::Result<TlsConnector> {
    let builder = ClientConfig::builder_with_provider(provider()).with_safe_default_protocol_versions()?;
    Ok(Arc::new(builder.with_root_certificates(roots(ca)?).with_no_client_auth()).into())
}

/// The role that a client's certificate stands for.
pub fn common_name(certificate: &CertificateDer) -> Option<String> {
    let subject = x509_cert::Certificate::from_der(certificate).ok()?.tbs_certificate.subject;
    let name = subject
        .0
        .iter()
        .flat_map(|names| names.0.iter())
        .find(|name| name.oid == x509_cert::der::oid::db::rfc4519::CN)?;
    String::from_utf8(name.value.value().to_vec()).ok()
}
