//! The settings of a cluster, and of the way to its etcd.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, bail, ensure};
use reqwest::Url;
use serde::Serialize;

use super::tls_client::{self, OwnCertificate, is_loopback};
use super::values::number;
use crate::cluster::gateway::{Gateway, Login};
use crate::model::ids::SHARDS_MAX;

const SHARDS: u16 = 6;
const PREFIX: &str = "/ebbline";
const NAME_BYTES_MAX: usize = 100;

#[derive(Clone, Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ClusterSettings {
    /// As they were typed, and not to be shown before they have been checked.
    pub etcd_urls: Vec<String>,
    pub etcd_prefix: Option<String>,
    pub etcd_ca: Option<PathBuf>,
    pub etcd_cert: Option<PathBuf>,
    pub etcd_key: Option<PathBuf>,
    pub etcd_user: Option<String>,
    pub etcd_password_file: Option<PathBuf>,
    pub shards: Option<u16>,
}

pub fn shard_count(text: &str) -> Result<u16, String> {
    number(text, 1..=SHARDS_MAX.into())
}

/// The characters are those that Pulsar allows.
pub fn cluster_name(text: &str) -> Result<String, String> {
    let is_allowed = |c: char| c.is_ascii_alphanumeric() || "-_=:.".contains(c);
    match (1..=NAME_BYTES_MAX).contains(&text.len()) && text.chars().all(is_allowed) {
        true => Ok(text.into()),
        false => Err(format!("{text:?} is not 1 to {NAME_BYTES_MAX} letters, digits and -_=:.")),
    }
}

impl ClusterSettings {
    pub fn is_on(&self) -> bool {
        !self.etcd_urls.is_empty()
    }

    pub fn shards_or_default(&self) -> u16 {
        self.shards.unwrap_or(SHARDS)
    }

    pub fn is_on_this_machine(&self) -> bool {
        self.urls().is_ok_and(|urls| urls.iter().all(is_loopback))
    }

    /// As `etcdctl` does, it takes `host:port` too.
    fn urls(&self) -> anyhow::Result<Vec<Url>> {
        let scheme = if self.etcd_ca.is_some() { "https" } else { "http" };
        let parse = |text: &String| {
            ensure!(!text.contains('@'), "--etcd takes no credentials; give --etcd-user and --etcd-password-file");
            let whole = if text.contains("://") { text.clone() } else { format!("{scheme}://{text}") };
            match Url::parse(&whole) {
                Ok(url) if url.scheme() == scheme && url.path() == "/" && url.query().is_none() => Ok(url),
                Ok(url) if url.scheme() == "https" && url.path() == "/" => bail!("{text:?} needs --etcd-ca"),
                Ok(url) if url.scheme() == "http" && url.path() == "/" && scheme == "https" => {
                    bail!("with --etcd-ca, {text:?} has to be an https:// URL")
                }
                _ => bail!("{text:?} is not the URL of an etcd, which looks like http://127.0.0.1:2379"),
            }
        };
        self.etcd_urls.iter().map(parse).collect()
    }

    pub fn check(&self) -> anyhow::Result<()> {
        for (is_set, flag) in [
            (self.etcd_prefix.is_some(), "--etcd-prefix"),
            (self.etcd_ca.is_some(), "--etcd-ca"),
            (self.etcd_user.is_some(), "--etcd-user"),
            (self.shards.is_some(), "--shards"),
        ] {
            ensure!(!is_set || self.is_on(), "{flag} needs --etcd");
        }
        ensure!(self.etcd_cert.is_some() == self.etcd_key.is_some(), "--etcd-cert and --etcd-key go together");
        ensure!(self.etcd_cert.is_none() || self.etcd_ca.is_some(), "--etcd-cert needs --etcd-ca");
        ensure!(
            self.etcd_user.is_some() == self.etcd_password_file.is_some(),
            "--etcd-user and --etcd-password-file go together"
        );
        self.urls().map(drop)
    }

    fn login(&self) -> anyhow::Result<Option<Login>> {
        let Some((user, path)) = self.etcd_user.clone().zip(self.etcd_password_file.as_ref()) else { return Ok(None) };
        let text =
            std::fs::read_to_string(path).with_context(|| format!("cannot read {} as UTF-8 text", path.display()))?;
        let password = text.trim_start_matches('\u{feff}').trim_end_matches(['\r', '\n']);
        ensure!(!password.is_empty(), "{} holds no password", path.display());
        Ok(Some(Login { user, password: password.into() }))
    }

    /// Sends no request. `own` is what `--etcd-cert` and `--etcd-key` name.
    pub fn etcd(&self, own: Option<Arc<OwnCertificate>>) -> anyhow::Result<Gateway> {
        let client = tls_client::http_client(tls_client::trusting_ca(self.etcd_ca.as_deref(), own)?).build()?;
        let urls = self.urls()?.iter().map(|url| url.as_str().trim_end_matches('/').into()).collect();
        Ok(Gateway::new(client, urls, self.etcd_prefix.as_deref().unwrap_or(PREFIX), self.login()?))
    }
}
