//! Who a client is, from a token or a certificate. What a role may do is the broker's business.

mod key;
mod openid;
mod source;
mod token;

use futures_util::future::join_all;
use parking_lot::RwLock;

use crate::model::refusal::{Refusal, Result};
pub use key::VerifyingKey;
pub use openid::Issuer;
pub use source::{KeySource, SECRET_BYTES};
use token::Token;
pub use token::{TokenRules, create_token};

#[derive(Clone, Debug, Default)]
pub struct Identity {
    pub role: String,
    pub is_superuser: bool,
    /// Epoch milliseconds.
    pub expires: Option<u64>,
}

/// The providers whose tokens are taken, and what those must say.
#[derive(Default)]
pub struct OpenId {
    pub issuers: Vec<Issuer>,
    pub audiences: Vec<String>,
    pub role_claim: Option<String>,
}

/// The default lets everyone in as a superuser.
#[derive(Default)]
pub struct Authenticator {
    /// They are replaced when their files change, and never by none.
    pub keys: RwLock<Vec<VerifyingKey>>,
    pub rules: TokenRules,
    pub openid: OpenId,
    pub takes_certificates: bool,
    /// For a client that shows nothing. One that shows something wrong is refused.
    pub anonymous_role: Option<String>,
    pub superusers: Vec<String>,
    pub metrics_roles: Vec<String>,
}

impl Authenticator {
    fn takes_tokens(&self) -> bool {
        !(self.keys.read().is_empty() && self.openid.issuers.is_empty())
    }

    pub fn is_on(&self) -> bool {
        self.takes_tokens() || self.takes_certificates
    }

    /// Never ends if there is an issuer.
    pub async fn follow_issuers(&self) {
        join_all(self.openid.issuers.iter().map(Issuer::keep_fresh)).await;
    }

    /// The token's role, and when it expires.
    async fn check_token(&self, token: &[u8], wall: u64) -> Result<(String, Option<u64>)> {
        let (token, Authenticator { rules, openid, .. }) = (Token::parse(token)?, self);
        if self.keys.read().iter().any(|key| key.has_signed(&token)) {
            let bearer = token.bearer(rules.role_claim.as_deref(), wall)?;
            return token.check_audience(rules.audience_claim.as_deref(), rules.audience.as_slice()).map(|()| bearer);
        }
        let Some(issuer) = openid.issuers.iter().find(|issuer| issuer.is_named_by(&token)) else {
            let or_issuer = if openid.issuers.is_empty() { "" } else { ", nor by an issuer that it trusts" };
            return Err(token::refusal(&format!("was not signed with this broker's key{or_issuer}")));
        };
        issuer.check_signature(&token).await?;
        let (role, expires) = token.bearer(openid.role_claim.as_deref(), wall)?;
        token.check_audience(None, &openid.audiences)?;
        expires
            .map(|_| (role, expires))
            .ok_or_else(|| token::refusal("is malformed: one of an OpenID issuer has to expire"))
    }

    /// `certified` is the common name of a client certificate that TLS has verified.
    pub async fn identify(&self, token: Option<&[u8]>, certified: Option<&str>, wall: u64) -> Result<Identity> {
        if !self.is_on() {
            return Ok(Identity { is_superuser: true, ..Identity::default() });
        }
        let (role, expires) = match (token, certified.filter(|_| self.takes_certificates), &self.anonymous_role) {
            (Some(token), ..) if self.takes_tokens() => self.check_token(token, wall).await?,
            (_, Some(name), _) => (name.into(), None),
            (None, None, Some(role)) => (role.clone(), None),
            _ => {
                let needed = if self.takes_tokens() { "a token" } else { "a client certificate" };
                return Err(Refusal::unauthenticated(format!("authentication is required: give {needed}")));
            }
        };
        Ok(Identity { is_superuser: self.superusers.contains(&role), role, expires })
    }

    /// A Pulsar proxy names the client that it acts for. Going by the proxy's own role instead would
    /// give every one of its clients the proxy's rights.
    pub fn check_not_proxied(&self, names_a_client: bool) -> Result<()> {
        if self.is_on() && names_a_client {
            return Err(Refusal::unauthenticated("acting for another role, as a Pulsar proxy does, is not supported"));
        }
        Ok(())
    }
}
