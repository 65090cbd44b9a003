//! Making and checking JSON Web Tokens. A refusal never repeats the token.

use jsonwebtoken::errors::ErrorKind;
use jsonwebtoken::{Algorithm, DecodingKey, EncodingKey, Header, Validation};
use serde::Serialize;
use serde_json::{Map, Value, json};

use crate::model::refusal::{Refusal, Result};

type Claims = Map<String, Value>;

/// What a token must say, beyond being signed.
#[derive(Clone, Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct TokenRules {
    pub audience: Option<String>,
    /// `aud` if unset.
    pub audience_claim: Option<String>,
    /// `sub` if unset.
    pub role_claim: Option<String>,
}

/// `expires` is in epoch milliseconds.
pub fn create_token(secret: &[u8], role: &str, expires: Option<u64>) -> anyhow::Result<String> {
    let mut claims = json!({ "sub": role });
    if let Some(ms) = expires {
        claims["exp"] = ms.div_ceil(1000).into();
    }
    Ok(jsonwebtoken::encode(&Header::new(Algorithm::HS256), &claims, &EncodingKey::from_secret(secret))?)
}

pub struct TokenChecker {
    keys: Vec<DecodingKey>,
    rules: TokenRules,
}

fn refusal(why: &str) -> Refusal {
    Refusal::unauthenticated(format!("the token {why}"))
}

impl TokenChecker {
    pub fn new(secrets: &[Vec<u8>], rules: TokenRules) -> TokenChecker {
        TokenChecker { keys: secrets.iter().map(|secret| DecodingKey::from_secret(secret)).collect(), rules }
    }

    /// The token's role, and when it expires.
    pub(super) fn check(&self, token: &[u8], wall: u64) -> Result<(String, Option<u64>)> {
        let claims = self.signed_claims(String::from_utf8_lossy(token).trim())?;
        let role_claim = self.rules.role_claim.as_deref().unwrap_or("sub");
        let Some(role) = texts(&claims, role_claim).next() else {
            return Err(refusal(&format!("is malformed: it names no role in {role_claim:?}")));
        };
        let (expires, starts) = (time_ms(&claims, "exp")?, time_ms(&claims, "nbf")?);
        if expires.is_some_and(|expires| expires <= wall) || starts.is_some_and(|starts| starts > wall) {
            return Err(refusal("has expired, or is not valid yet"));
        }
        if let Some(audience) = &self.rules.audience
            && !texts(&claims, self.rules.audience_claim.as_deref().unwrap_or("aud")).any(|named| named == audience)
        {
            return Err(refusal("is not for this broker's audience"));
        }
        Ok((role.into(), expires))
    }

    fn signed_claims(&self, token: &str) -> Result<Claims> {
        let mut validation = Validation::new(Algorithm::HS256);
        validation.algorithms.extend([Algorithm::HS384, Algorithm::HS512]);
        // The claims are judged by the caller, on the broker's clock and without leeway.
        validation.required_spec_claims.clear();
        validation.validate_exp = false;
        validation.validate_aud = false;
        for key in &self.keys {
            match jsonwebtoken::decode::<Claims>(token, key, &validation) {
                Ok(decoded) => return Ok(decoded.claims),
                Err(error) if *error.kind() == ErrorKind::InvalidSignature => {}
                Err(_) => return Err(refusal("is malformed")),
            }
        }
        Err(refusal("was not signed with this broker's key"))
    }
}

/// A claim is one text or a list of them.
fn texts<'a>(claims: &'a Claims, name: &str) -> impl Iterator<Item = &'a str> + use<'a> {
    let values = match claims.get(name) {
        Some(Value::Array(values)) => values.as_slice(),
        Some(value) => std::slice::from_ref(value),
        None => &[],
    };
    values.iter().filter_map(Value::as_str)
}

/// A time is in seconds, and may have a fraction.
fn time_ms(claims: &Claims, name: &str) -> Result<Option<u64>> {
    match claims.get(name) {
        None | Some(Value::Null) => Ok(None),
        Some(Value::Number(seconds)) => Ok(seconds.as_f64().map(|seconds| (seconds * 1000.0) as u64)),
        Some(_) => Err(refusal(&format!("is malformed: its {name:?} is not a number"))),
    }
}
