//! Who a client is, from a token or a certificate. What a role may do is the broker's business.

use std::path::Path;

use anyhow::{Context, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use jsonwebtoken::errors::ErrorKind;
use jsonwebtoken::{Algorithm, DecodingKey, EncodingKey, Header, Validation};
use serde::{Deserialize, Serialize};

use crate::refusal::{Refusal, Result};

/// HS256 needs a key as long as its hash.
pub const SECRET_BYTES: usize = 32;

#[derive(Serialize, Deserialize)]
struct Claims {
    sub: String,
    /// Epoch seconds.
    #[serde(skip_serializing_if = "Option::is_none")]
    exp: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    nbf: Option<u64>,
}

#[derive(Clone, Debug, Default)]
pub struct Identity {
    pub role: String,
    pub is_superuser: bool,
    /// Epoch milliseconds.
    pub expires: Option<u64>,
}

/// The key in a file, which holds its bytes or their Base64.
pub fn read_secret(path: &Path) -> anyhow::Result<Vec<u8>> {
    let bytes = std::fs::read(path).with_context(|| format!("cannot read the token key {}", path.display()))?;
    let secret = BASE64_STANDARD
        .decode(bytes.trim_ascii())
        .ok()
        .filter(|decoded| decoded.len() >= SECRET_BYTES)
        .unwrap_or(bytes);
    ensure!(secret.len() >= SECRET_BYTES, "the token key {} has fewer than {SECRET_BYTES} bytes", path.display());
    Ok(secret)
}

pub fn create_token(secret: &[u8], role: &str, expires: Option<u64>) -> anyhow::Result<String> {
    let claims = Claims { sub: role.into(), exp: expires.map(|ms| ms.div_ceil(1000)), nbf: None };
    Ok(jsonwebtoken::encode(&Header::new(Algorithm::HS256), &claims, &EncodingKey::from_secret(secret))?)
}

/// The default lets everyone in as a superuser.
#[derive(Default)]
pub struct Authenticator {
    token_key: Option<DecodingKey>,
    trusts_certificates: bool,
    superusers: Vec<String>,
}

impl Authenticator {
    pub fn new(secret: Option<&[u8]>, trusts_certificates: bool, superusers: Vec<String>) -> Authenticator {
        Authenticator { token_key: secret.map(DecodingKey::from_secret), trusts_certificates, superusers }
    }

    pub fn is_on(&self) -> bool {
        self.token_key.is_some() || self.trusts_certificates
    }

    /// `certified` is the common name of a client certificate that TLS has verified. A refusal
    /// never repeats the token.
    pub fn identify(&self, token: Option<&[u8]>, certified: Option<&str>, wall: u64) -> Result<Identity> {
        let (role, expires) = match (token.zip(self.token_key.as_ref()), certified) {
            _ if !self.is_on() => return Ok(Identity { is_superuser: true, ..Identity::default() }),
            (Some((token, key)), _) => read_token(token, key, wall)?,
            (None, Some(name)) => (name.into(), None),
            (None, None) => {
                let needed = if self.token_key.is_some() { "a token" } else { "a client certificate" };
                return Err(Refusal::unauthenticated(format!("authentication is required: give {needed}")));
            }
        };
        Ok(Identity { is_superuser: self.superusers.contains(&role), role, expires })
    }
}

fn read_token(token: &[u8], key: &DecodingKey, wall: u64) -> Result<(String, Option<u64>)> {
    let mut validation = Validation::new(Algorithm::HS256);
    validation.algorithms.extend([Algorithm::HS384, Algorithm::HS512]);
    validation.required_spec_claims.clear();
    // Times are judged below, on the broker's clock and without leeway.
    (validation.validate_exp, validation.validate_aud) = (false, false);
    let claims =
        jsonwebtoken::decode::<Claims>(String::from_utf8_lossy(token).trim(), key, &validation).map_err(|error| {
            let why = if *error.kind() == ErrorKind::InvalidSignature {
                "was not signed with this broker's key"
            } else {
                "is malformed"
            };
            Refusal::unauthenticated(format!("the token {why}"))
        });
    let Claims { sub, exp, nbf } = claims?.claims;
    let expires = exp.map(|seconds| seconds.saturating_mul(1000));
    if expires.is_some_and(|expires| expires <= wall) || nbf.is_some_and(|start| start > wall / 1000) {
        return Err(Refusal::unauthenticated("the token has expired, or is not valid yet"));
    }
    Ok((sub, expires))
}
