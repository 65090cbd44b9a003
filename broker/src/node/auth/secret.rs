//! The key that signs tokens, in each form that Pulsar takes. No message here repeats a key.

use std::fmt;
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use base64::prelude::{BASE64_STANDARD, BASE64_STANDARD_NO_PAD, Engine};
use percent_encoding::percent_decode_str;

/// HS256 needs a key as long as its hash.
pub const SECRET_BYTES: usize = 32;

#[derive(Clone)]
pub enum SecretKey {
    File(PathBuf),
    Inline(Vec<u8>),
}

impl SecretKey {
    /// Takes a path, a `file:` or `data:` URL, or the key itself in Base64.
    pub fn parse(text: &str) -> Result<SecretKey, String> {
        if let Some(path) = text.strip_prefix("file://").or_else(|| text.strip_prefix("file:")) {
            return Ok(SecretKey::File(percent_decode_str(path).decode_utf8_lossy().as_ref().into()));
        }
        let decode = |base64: &str| BASE64_STANDARD_NO_PAD.decode(base64.trim_end_matches('=')).ok();
        let secret = match text.strip_prefix("data:").map(|url| url.split_once(',')) {
            Some(Some((kind, data))) if kind.ends_with("base64") => decode(data),
            Some(Some((_, data))) => Some(data.into()),
            Some(None) => None,
            None if is_path(text) => return Ok(SecretKey::File(text.into())),
            None => decode(text),
        };
        match secret {
            Some(secret) if secret.len() >= SECRET_BYTES => Ok(SecretKey::Inline(secret)),
            _ => Err(format!("the token key is neither a file nor the Base64 of {SECRET_BYTES} bytes or more")),
        }
    }

    /// What the key may be. Pulsar signs with the bytes of a file, whatever they look like, while
    /// Ebbline decodes a file of Base64. The first is the one that Ebbline signs with.
    pub fn readings(&self) -> anyhow::Result<Vec<Vec<u8>>> {
        let path = match self {
            SecretKey::Inline(secret) => return Ok(vec![secret.clone()]),
            SecretKey::File(path) => path,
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

impl fmt::Debug for SecretKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            SecretKey::File(path) => write!(f, "{}", path.display()),
            SecretKey::Inline(_) => f.write_str("(given inline)"),
        }
    }
}

impl serde::Serialize for SecretKey {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(&format_args!("{self:?}"))
    }
}
