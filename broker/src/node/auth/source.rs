//! Where a key for tokens is, in each form that Pulsar takes. No message here repeats a key.

use std::fmt;
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use base64::prelude::{BASE64_STANDARD, BASE64_STANDARD_NO_PAD, Engine};
use percent_encoding::percent_decode_str;
use tokio_rustls::rustls::pki_types::SubjectPublicKeyInfoDer;
use tokio_rustls::rustls::pki_types::pem::PemObject;

use super::key::VerifyingKey;

/// HS256 needs a key as long as its hash.
pub const SECRET_BYTES: usize = 32;

#[derive(Clone)]
pub enum KeySource {
    File(PathBuf),
    Inline(Vec<u8>),
}

impl KeySource {
    /// Takes a path, a `file:` or `data:` URL, or the key itself in Base64.
    pub fn parse(text: &str) -> Result<KeySource, String> {
        if let Some(path) = text.strip_prefix("file://").or_else(|| text.strip_prefix("file:")) {
            return Ok(KeySource::File(percent_decode_str(path).decode_utf8_lossy().as_ref().into()));
        }
        let decode = |base64: &str| BASE64_STANDARD_NO_PAD.decode(base64.trim_end_matches('=')).ok();
        let secret = match text.strip_prefix("data:").map(|url| url.split_once(',')) {
            Some(Some((kind, data))) if kind.ends_with("base64") => decode(data),
            Some(Some((_, data))) => Some(data.into()),
            Some(None) => None,
            None if is_path(text) => return Ok(KeySource::File(text.into())),
            None => decode(text),
        };
        match secret {
            Some(secret) if secret.len() >= SECRET_BYTES => Ok(KeySource::Inline(secret)),
            _ => Err(format!("the token key is neither a file nor the Base64 of {SECRET_BYTES} bytes or more")),
        }
    }

    pub fn path(&self) -> Option<&Path> {
        match self {
            KeySource::File(path) => Some(path),
            KeySource::Inline(_) => None,
        }
    }

    /// It is X.509's `SubjectPublicKeyInfo`: in DER as Pulsar writes it, or that in Base64 or PEM.
    pub fn public_key(&self) -> anyhow::Result<VerifyingKey> {
        let bytes = match self {
            KeySource::Inline(bytes) => bytes.clone(),
            KeySource::File(path) => {
                std::fs::read(path).with_context(|| format!("cannot read the public key {}", path.display()))?
            }
        };
        let bytes = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes);
        let from_pem = SubjectPublicKeyInfoDer::from_pem_slice(bytes).ok().map(|der| der.to_vec());
        let der = from_pem.or_else(|| BASE64_STANDARD.decode(bytes.trim_ascii()).ok()).unwrap_or(bytes.into());
        VerifyingKey::from_der(&der).with_context(|| format!("cannot use the public key {self:?}"))
    }

    /// What the key may be. Pulsar signs with the bytes of a file, whatever they look like, while
    /// Ebbline decodes a file of Base64. The first is the one that Ebbline signs with.
    pub fn secrets(&self) -> anyhow::Result<Vec<Vec<u8>>> {
        let path = match self {
            KeySource::Inline(secret) => return Ok(vec![secret.clone()]),
            KeySource::File(path) => path,
        };
        let bytes = std::fs::read(path).with_context(|| format!("cannot read the token key {}", path.display()))?;
        let mut readings = Vec::from_iter(BASE64_STANDARD.decode(bytes.trim_ascii()).ok());
        readings.push(bytes);
        readings.retain(|secret| secret.len() >= SECRET_BYTES);
        ensure!(!readings.is_empty(), "the token key {} has fewer than {SECRET_BYTES} bytes", path.display());
        Ok(readings)
    }
}

/// A long path can be valid Base64. If its file is missing, the path must not become a key that
/// anyone can guess. A real key with a slash in it has capital letters too.
fn is_path(text: &str) -> bool {
    let leads_somewhere = Path::new(text).ancestors().any(|part| part.file_name().is_some() && part.exists());
    leads_somewhere || text.contains('.') || text.contains('/') && !text.contains(char::is_uppercase)
}

impl fmt::Debug for KeySource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            KeySource::File(path) => write!(f, "{}", path.display()),
            KeySource::Inline(_) => f.write_str("(given inline)"),
        }
    }
}

impl serde::Serialize for KeySource {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(&format_args!("{self:?}"))
    }
}
