//! Making and checking JSON Web Tokens. A refusal never repeats the token.

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use jsonwebtoken::{Algorithm, EncodingKey, Header};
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

pub(super) fn refusal(why: &str) -> Refusal {
    Refusal::unauthenticated(format!("the token {why}"))
}

/// Nothing in it is to be believed until a key has been found to have signed it.
pub(super) struct Token<'a> {
    pub algorithm: String,
    pub key_id: Option<String>,
    pub signed: &'a str,
    pub signature: &'a str,
    claims: Claims,
}

impl Token<'_> {
    pub fn parse(bytes: &[u8]) -> Result<Token<'_>> {
        let object = |part: &str| serde_json::from_slice::<Claims>(&BASE64_URL_SAFE_NO_PAD.decode(part).ok()?).ok();
        let parse = || {
            let (signed, signature) = str::from_utf8(bytes).ok()?.trim().rsplit_once('.')?;
            let (header, claims) = signed.split_once('.')?;
            // `crit` names extensions that a reader has to understand.
            let header = object(header).filter(|header| !header.contains_key("crit") && !signature.is_empty())?;
            let text = |name: &str| header.get(name)?.as_str().map(String::from);
            Some(Token { algorithm: text("alg")?, key_id: text("kid"), signed, signature, claims: object(claims)? })
        };
        parse().ok_or_else(|| refusal("is malformed"))
    }

    pub fn issuer(&self) -> Option<&str> {
        self.claims.get("iss")?.as_str()
    }

    /// Its role, and when it expires. The times are judged without leeway.
    pub fn bearer(&self, role_claim: Option<&str>, wall: u64) -> Result<(String, Option<u64>)> {
        let role_claim = role_claim.unwrap_or("sub");
        let Some(role) = texts(&self.claims, role_claim).next() else {
            return Err(refusal(&format!("is malformed: it names no role in {role_claim:?}")));
        };
        let (expires, starts) = (time_ms(&self.claims, "exp")?, time_ms(&self.claims, "nbf")?);
        if expires.is_some_and(|expires| expires <= wall) || starts.is_some_and(|starts| starts > wall) {
            return Err(refusal("has expired, or is not valid yet"));
        }
        Ok((role.into(), expires))
    }

    /// Without any `audiences`, every token passes.
    pub fn check_audience(&self, claim: Option<&str>, audiences: &[String]) -> Result<()> {
        let mut named = texts(&self.claims, claim.unwrap_or("aud"));
        if audiences.is_empty() || named.any(|named| audiences.iter().any(|audience| audience == named)) {
            return Ok(());
        }
        Err(refusal("is not for this broker's audience"))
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
