//! Who a client is, from a token or a certificate. What a role may do is the broker's business.

mod secret;
mod token;

use crate::model::refusal::{Refusal, Result};
pub use secret::{SECRET_BYTES, SecretKey};
pub use token::{TokenChecker, TokenRules, create_token};

#[derive(Clone, Debug, Default)]
pub struct Identity {
    pub role: String,
    pub is_superuser: bool,
    /// Epoch milliseconds.
    pub expires: Option<u64>,
}

/// The default lets everyone in as a superuser.
#[derive(Default)]
pub struct Authenticator {
    tokens: Option<TokenChecker>,
    takes_certificates: bool,
    superusers: Vec<String>,
}

impl Authenticator {
    pub fn new(tokens: Option<TokenChecker>, takes_certificates: bool, superusers: Vec<String>) -> Authenticator {
        Authenticator { tokens, takes_certificates, superusers }
    }

    pub fn is_on(&self) -> bool {
        self.tokens.is_some() || self.takes_certificates
    }

    /// `certified` is the common name of a client certificate that TLS has verified.
    pub fn identify(&self, token: Option<&[u8]>, certified: Option<&str>, wall: u64) -> Result<Identity> {
        if !self.is_on() {
            return Ok(Identity { is_superuser: true, ..Identity::default() });
        }
        let (role, expires) = match (token.zip(self.tokens.as_ref()), certified) {
            (Some((token, checker)), _) => checker.check(token, wall)?,
            (None, Some(name)) if self.takes_certificates => (name.into(), None),
            (None, _) => {
                let needed = if self.tokens.is_some() { "a token" } else { "a client certificate" };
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
