//! The settings of OpenID Connect.

use std::path::PathBuf;

use anyhow::{bail, ensure};
use reqwest::Url;
use serde::Serialize;

use super::tls_client::{self, is_loopback};
use crate::node::auth::{Issuer, OpenId, TokenRules};

#[derive(Clone, Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct OpenIdSettings {
    pub issuers: Vec<String>,
    /// Where these two are not set, those for all tokens count.
    pub audiences: Vec<String>,
    pub role_claim: Option<String>,
    pub ca: Option<PathBuf>,
    /// Beyond the loopback address.
    pub allows_http: bool,
}

impl OpenIdSettings {
    pub fn check(&self) -> anyhow::Result<()> {
        for issuer in &self.issuers {
            ensure!(!issuer.contains('@'), "--oidc-issuer takes no credentials");
            match Url::parse(issuer) {
                Ok(url) if url.scheme() == "https" => {}
                Ok(url) if url.scheme() == "http" && (self.allows_http || is_loopback(&url)) => {}
                _ => bail!("--oidc-issuer needs an https:// URL, and {issuer:?} is none"),
            }
        }
        Ok(())
    }

    /// Sends no request.
    pub fn build(&self, rules: &TokenRules) -> anyhow::Result<OpenId> {
        if self.issuers.is_empty() {
            return Ok(OpenId::default());
        }
        let client = tls_client::http_client(tls_client::trusting_ca_or_the_web(self.ca.as_deref())?).build()?;
        let audiences = if self.audiences.is_empty() { rules.audience.as_slice() } else { &self.audiences };
        if audiences.is_empty() {
            tracing::warn!(
                "without --token-audience, tokens that the issuer has made for other services are taken too"
            );
        }
        Ok(OpenId {
            issuers: self.issuers.iter().map(|url| Issuer::new(url.clone(), client.clone())).collect(),
            audiences: audiences.into(),
            role_claim: self.role_claim.clone().or_else(|| rules.role_claim.clone()),
        })
    }
}
