//! TLS settings from PEM files, for the broker and for its command line.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, anyhow, bail, ensure};
use tokio_rustls::rustls::crypto::{CryptoProvider, ring};
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::rustls::server::WebPkiClientVerifier;
use tokio_rustls::rustls::sign::{CertifiedKey, SingleCertAndKey};
use tokio_rustls::rustls::{
    ClientConfig, RootCertStore, ServerConfig, SupportedCipherSuite, SupportedProtocolVersion, version,
};
use tokio_rustls::{TlsAcceptor, TlsConnector};
use x509_cert::Certificate;
use x509_cert::der::oid::db::{rfc4519, rfc5912};
use x509_cert::der::{Decode, Encode};

const PROTOCOLS: [(&str, &SupportedProtocolVersion); 2] = [("TLSv1.3", &version::TLS13), ("TLSv1.2", &version::TLS12)];
const KEY_TYPES: &str = "RSA of 2048 to 4096 bits, EC on P-256 or P-384, or Ed25519";

/// The protocols and ciphers that a port offers, under Java's names. An empty list is all of them.
#[derive(Clone, Debug, Default, serde::Serialize)]
pub struct Handshakes {
    protocols: Vec<String>,
    ciphers: Vec<String>,
}

fn allows(names: &[String], name: &str) -> bool {
    names.is_empty() || names.iter().any(|allowed| allowed.eq_ignore_ascii_case(name))
}

fn cipher_name(suite: &SupportedCipherSuite) -> String {
    suite.suite().as_str().unwrap_or_default().replace("TLS13_", "TLS_")
}

impl Handshakes {
    pub fn limit_protocols(&mut self, names: Vec<String>) -> Result<(), String> {
        self.protocols = names;
        if self.versions().is_empty() { Err("name TLSv1.3, TLSv1.2 or both".into()) } else { Ok(()) }
    }

    pub fn limit_ciphers(&mut self, names: Vec<String>) -> Result<(), String> {
        self.ciphers = names;
        if self.suites().is_empty() {
            let known: Vec<_> = Handshakes::default().suites().iter().map(cipher_name).collect();
            return Err(format!("name at least one of {}", known.join(", ")));
        }
        Ok(())
    }

    fn versions(&self) -> Vec<&'static SupportedProtocolVersion> {
        PROTOCOLS.into_iter().filter(|(name, _)| allows(&self.protocols, name)).map(|(_, version)| version).collect()
    }

    fn suites(&self) -> Vec<SupportedCipherSuite> {
        provider().cipher_suites.iter().copied().filter(|suite| allows(&self.ciphers, &cipher_name(suite))).collect()
    }
}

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

fn is_on_p521(certificate: &CertificateDer) -> bool {
    let Ok(certificate) = Certificate::from_der(certificate) else { return false };
    let curve = certificate.tbs_certificate.subject_public_key_info.algorithm.parameters;
    curve.is_some_and(|curve| curve.decode_as() == Ok(rfc5912::SECP_521_R_1))
}

pub(super) fn roots(path: &Path) -> anyhow::Result<RootCertStore> {
    let (mut roots, certificates) = (RootCertStore::empty(), certificates(path)?);
    if certificates.iter().all(is_on_p521) {
        bail!("{} has a P-521 key, which is not supported; reissue it with {KEY_TYPES}", path.display());
    }
    ensure!(roots.add_parsable_certificates(certificates).0 > 0, "{} holds no usable certificate", path.display());
    Ok(roots)
}

/// The broker's certificate with its key.
pub fn credentials(chain_path: &Path, key_path: &Path) -> anyhow::Result<Arc<CertifiedKey>> {
    let (chain_name, key_name) = (chain_path.display(), key_path.display());
    let pem = std::fs::read(key_path).with_context(|| format!("cannot read {key_name}"))?;
    // The parser's own error could quote the key.
    let key = PrivateKeyDer::from_pem_slice(&pem).map_err(|_| anyhow!("{key_name} holds no PEM private key"))?;
    let chain = certificates(chain_path)?;
    let key = provider().key_provider.load_private_key(key).map_err(|_| {
        let kind = if is_on_p521(&chain[0]) { "a P-521 key, which is" } else { "a key of a type or size that is" };
        anyhow!("{key_name} is {kind} not supported; reissue the certificate with {KEY_TYPES}")
    })?;
    // rustls would compare the two itself, but it cannot read an X.509 v1 certificate. Clients can.
    let public_key = Certificate::from_der(&chain[0])
        .and_then(|own| own.tbs_certificate.subject_public_key_info.to_der())
        .map_err(|_| anyhow!("{chain_name} holds no usable certificate"))?;
    ensure!(key.public_key().is_none_or(|ours| *ours == *public_key), "{key_name} does not fit {chain_name}");
    Ok(Arc::new(CertifiedKey::new(chain, key)))
}

/// The CA whose certificates clients may present, and whether they have to.
#[derive(Clone, Copy)]
pub struct ClientCa<'a> {
    pub path: &'a Path,
    pub is_required: bool,
}

pub fn acceptor(
    credentials: &Arc<CertifiedKey>,
    client_ca: Option<ClientCa>,
    handshakes: &Handshakes,
) -> anyhow::Result<TlsAcceptor> {
    let verifier = match client_ca {
        Some(ca) => {
            let builder = WebPkiClientVerifier::builder_with_provider(roots(ca.path)?.into(), provider());
            if ca.is_required { builder.build()? } else { builder.allow_unauthenticated().build()? }
        }
        None => WebPkiClientVerifier::no_client_auth(),
    };
    let mut limited = CryptoProvider::clone(&provider());
    limited.cipher_suites = handshakes.suites();
    let config = ServerConfig::builder_with_provider(limited.into())
        .with_protocol_versions(&handshakes.versions())
        .context("none of the TLS ciphers fits one of the TLS protocols")?
        .with_client_cert_verifier(verifier)
        .with_cert_resolver(Arc::new(SingleCertAndKey::from(credentials.clone())));
    Ok(Arc::new(config).into())
}

/// What to do about a failed handshake, as the end of a sentence. It is empty where nothing is known.
pub fn remedy(error: &std::io::Error) -> String {
    let text = format!("{error:?}");
    if text.contains("CaUsedAsEndEntity") {
        "; the certificate is a CA's, and needs basicConstraints=CA:FALSE".into()
    } else if text.contains("UnsupportedCertVersion") {
        "; the certificate is X.509 v1: reissue it as v3, by giving `openssl x509 -req` an -extfile that says \
         basicConstraints=CA:FALSE"
            .into()
    } else if text.contains("UnsupportedSignatureAlgorithm") {
        format!("; reissue the certificate with SHA-256 or SHA-384, and keys that are {KEY_TYPES}")
    } else {
        String::new()
    }
}

pub fn connector(ca: &Path) -> anyhow::Result<TlsConnector> {
    let builder = ClientConfig::builder_with_provider(provider()).with_safe_default_protocol_versions()?;
    Ok(Arc::new(builder.with_root_certificates(roots(ca)?).with_no_client_auth()).into())
}

/// The role that a client's certificate stands for. Of several common names Pulsar takes the most
/// specific one, which is stored last and written first.
pub fn common_name(certificate: &CertificateDer) -> Option<String> {
    let subject = Certificate::from_der(certificate).ok()?.tbs_certificate.subject;
    let part = subject.0.iter().rfind(|part| part.0.iter().any(|name| name.oid == rfc4519::CN))?;
    match part.0.as_slice() {
        [name] => String::from_utf8(name.value.value().to_vec()).ok(),
        // In `CN=admin+OU=guests` the name is not the whole of who this is.
        _ => Some(part.to_string().trim_start_matches("CN=").into()),
    }
}
