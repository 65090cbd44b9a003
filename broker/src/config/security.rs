//! The settings for TLS and authentication, and how Pulsar's keys combine into them.

use std::path::PathBuf;

use anyhow::{bail, ensure};
use serde::Serialize;

use super::unsupported::Ignored;
use super::values::Port;
use crate::config::tls::Handshakes;
use crate::node::auth::{SecretKey, TokenRules};

pub const TLS_PORT: Port = Port::Number(6651);
pub const HTTPS_PORT: Port = Port::Number(8443);

/// Authentication is on if there is a token key, or a CA whose certificates stand for roles.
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
    pub token_secret_key: Option<SecretKey>,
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

    pub fn has_tls_port(&self) -> bool {
        self.tls_port != Port::Off || self.https_port != Port::Off
    }

    /// Refuses what would leave a broker more open than its operator believes.
    pub fn check(&self) -> anyhow::Result<()> {
        if let Some(key) = &self.authentication_asked_by
            && !(self.token_secret_key.is_some() || self.takes_certificates())
        {
            bail!("{key} needs tokenSecretKey, or AuthenticationProviderTls with tlsTrustCertsFilePath");
        }
        let rules = &self.token_rules;
        ensure!(rules.audience.is_some() || rules.audience_claim.is_none(), "tokenAudienceClaim needs tokenAudience");
        ensure!(
            rules.audience.is_none() || self.token_secret_key.is_some() || self.takes_certificates(),
            "an audience for tokens needs their key: give --token-secret-key"
        );
        ensure!(
            !(self.tls_client_cert_required && self.tls_cert.is_some() && self.tls_client_ca.is_none()),
            "requiring client certificates needs their CA: give tlsTrustCertsFilePath or --tls-client-ca"
        );
        Ok(())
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
    pub has_public_key: bool,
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
        let (tokens, certificates) = (lists("AuthenticationProviderToken"), lists("AuthenticationProviderTls"));
        if self.authentication_enabled && !self.providers.is_empty() && !tokens {
            security.token_secret_key = None;
        }
        if self.providers.len() > usize::from(tokens) + usize::from(certificates) {
            ignored.add_noticeable("authenticationProviders");
        }
        if self.has_public_key {
            ignored.add_noticeable("tokenPublicKey");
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
