//! The settings for TLS and authentication, and how Pulsar's keys combine into them.

use std::path::PathBuf;

use anyhow::{bail, ensure};
use serde::Serialize;

use super::openid::OpenIdSettings;
use super::unsupported::Ignored;
use super::values::Port;
use crate::config::tls::Handshakes;
use crate::node::auth::{KeySource, TokenRules, VerifyingKey};

pub const TLS_PORT: Port = Port::Number(6651);
pub const HTTPS_PORT: Port = Port::Number(8443);

/// Authentication is on if there is a token key, an OpenID issuer, or a CA whose certificates stand for roles.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Security {
    pub tls_cert: Option<PathBuf>,
    pub tls_key: Option<PathBuf>,
    pub tls_client_ca: Option<PathBuf>,
    pub tls_client_cert_required: bool,
    pub certificates_are_roles: bool,
    pub tls_port: Port,
    pub https_port: Port,
    pub tls_handshakes: Handshakes,
    pub https_handshakes: Handshakes,
    pub token_secret_key: Option<KeySource>,
    pub token_public_key: Option<KeySource>,
    pub oidc: OpenIdSettings,
    pub anonymous_role: Option<String>,
    pub metrics_roles: Vec<String>,
    pub token_rules: TokenRules,
    pub superuser_roles: Vec<String>,
    /// The file and the key that ask for authentication. A flag may still bring the means.
    #[serde(skip)]
    pub authentication_asked_by: Option<String>,
}

impl Default for Security {
    fn default() -> Security {
        Security {
            tls_cert: None,
            tls_key: None,
            tls_client_ca: None,
            tls_client_cert_required: false,
            certificates_are_roles: true,
            tls_port: TLS_PORT,
            https_port: HTTPS_PORT,
            tls_handshakes: Handshakes::default(),
            https_handshakes: Handshakes::default(),
            token_secret_key: None,
            token_public_key: None,
            oidc: OpenIdSettings::default(),
            anonymous_role: None,
            metrics_roles: Vec::new(),
            token_rules: TokenRules::default(),
            superuser_roles: vec!["admin".into()],
            authentication_asked_by: None,
        }
    }
}

impl Security {
    pub fn takes_certificates(&self) -> bool {
        self.tls_client_ca.is_some() && self.certificates_are_roles
    }

    fn authenticates(&self) -> bool {
        self.token_secret_key.is_some()
            || self.token_public_key.is_some()
            || !self.oidc.issuers.is_empty()
            || self.takes_certificates()
    }

    /// Reads their files.
    pub fn token_keys(&self) -> anyhow::Result<Vec<VerifyingKey>> {
        let secrets = self.token_secret_key.as_ref().map(KeySource::secrets).transpose()?.unwrap_or_default();
        let public = self.token_public_key.as_ref().map(KeySource::public_key).transpose()?;
        Ok(secrets.iter().map(|secret| VerifyingKey::from_secret(secret)).chain(public).collect())
    }

    /// For a certificate that a flag or a variable names. A stock `broker.conf` leaves the TLS ports empty.
    pub fn turn_tls_on(&mut self) {
        if !self.has_tls_port() {
            (self.tls_port, self.https_port) = (TLS_PORT, HTTPS_PORT);
        }
    }

    pub fn has_tls_port(&self) -> bool {
        self.tls_port != Port::Off || self.https_port != Port::Off
    }

    /// Refuses what would leave a broker more open than its operator believes.
    pub fn check(&self) -> anyhow::Result<()> {
        if let Some(key) = &self.authentication_asked_by
            && !self.authenticates()
        {
            bail!(
                "{key} needs tokenSecretKey, tokenPublicKey, openIDAllowedTokenIssuers, or AuthenticationProviderTls \
                 with tlsTrustCertsFilePath"
            );
        }
        let rules = &self.token_rules;
        ensure!(rules.audience.is_some() || rules.audience_claim.is_none(), "tokenAudienceClaim needs tokenAudience");
        ensure!(
            rules.audience.is_none() || self.authenticates(),
            "an audience for tokens needs their key: give --token-secret-key, --token-public-key or --oidc-issuer"
        );
        ensure!(
            !(self.tls_client_cert_required && self.tls_cert.is_some() && self.tls_client_ca.is_none()),
            "requiring client certificates needs their CA: give tlsTrustCertsFilePath or --tls-client-ca"
        );
        ensure!(
            self.anonymous_role.is_none() && self.metrics_roles.is_empty() || self.authenticates(),
            "--anonymous-role and --metrics-roles need authentication: without it everyone is a superuser"
        );
        self.oidc.check()
    }
}

/// The keys of `broker.conf` that mean something only together.
#[derive(Default)]
pub struct PulsarSecurity {
    pub authentication_enabled: bool,
    pub authorization_enabled: Option<bool>,
    /// Java class names.
    pub providers: Vec<String>,
    pub trusted_ca: Option<PathBuf>,
    pub anonymous_role: Option<String>,
    /// The older way to turn TLS on, at the usual ports.
    pub tls_enabled: bool,
}

impl PulsarSecurity {
    pub fn apply(self, file: &str, security: &mut Security, ignored: &mut Ignored) {
        let asking = [
            ("authenticationEnabled", self.authentication_enabled),
            ("authorizationEnabled", self.authorization_enabled == Some(true)),
        ];
        if let Some((key, _)) = asking.iter().find(|(_, is_set)| *is_set) {
            security.authentication_asked_by = Some(format!("{file}: {key}"));
        }

        let lists = |class: &str| self.providers.iter().any(|provider| provider.ends_with(class));
        let [tokens, certificates, openid] =
            ["Token", "Tls", "OpenID"].map(|kind| lists(&format!("AuthenticationProvider{kind}")));
        if self.authentication_enabled && !self.providers.is_empty() {
            if !tokens {
                (security.token_secret_key, security.token_public_key) = (None, None);
            }
            if !openid {
                security.oidc.issuers.clear();
            }
        }
        if self.providers.len() > usize::from(tokens) + usize::from(certificates) + usize::from(openid) {
            ignored.add_noticeable("authenticationProviders");
        }
        match self.anonymous_role {
            Some(role) if self.authentication_enabled => security.anonymous_role = Some(role),
            Some(_) => ignored.add_noticeable("anonymousUserRole"),
            None => {}
        }
        let takes_certificates = self.authentication_enabled && certificates;
        if security.tls_client_ca.is_none() && (takes_certificates || security.tls_client_cert_required) {
            security.certificates_are_roles = takes_certificates;
            security.tls_client_ca = self.trusted_ca;
        }
        if self.authentication_enabled && self.authorization_enabled == Some(false) {
            // Permissions are enforced all the same.
            ignored.add_noticeable("authorizationEnabled");
        }
        if self.tls_enabled {
            for (port, usual) in [(&mut security.tls_port, TLS_PORT), (&mut security.https_port, HTTPS_PORT)] {
                if *port == Port::Off {
                    *port = usual;
                }
            }
        }
    }
}
