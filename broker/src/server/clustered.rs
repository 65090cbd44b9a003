//! Running a node of a cluster from start to stop.

use std::pin::pin;
use std::sync::Arc;

use anyhow::{Context, anyhow, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use tokio_rustls::rustls::sign::CertifiedKey;

use super::entrances::Entrances;
use super::shard_directories::{DataDirectory, ShardDirectories};
use super::store_settings::StoreSettings;
use crate::cluster::records::{Availability, Member};
use crate::cluster::{Cluster, HttpTransport, Wanted, find_or_found};
use crate::config::tls_client::OwnCertificate;
use crate::config::{Config, LOCAL_BYTES_MIN, tls, tls_client};
use crate::node::ClusterNode;
use crate::shard::{Clock, Commons};

fn random<const N: usize>() -> anyhow::Result<[u8; N]> {
    let mut bytes = [0; N];
    tls::provider().secure_random.fill(&mut bytes).map_err(|_| anyhow!("the system gives no random numbers"))?;
    Ok(bytes)
}

fn as_text(credentials: &CertifiedKey) -> Option<String> {
    credentials.cert.first().map(|certificate| BASE64_STANDARD.encode(certificate))
}

/// Other nodes trust only the certificate that this one has put in etcd.
async fn publish_certificates(own: Arc<OwnCertificate>, cluster: Arc<Cluster>) {
    let mut latest = own.0.subscribe();
    latest.mark_changed();
    while latest.changed().await.is_ok() {
        cluster.membership.set_certificate(as_text(&latest.borrow_and_update()));
    }
}

fn own_member(entrances: &Entrances) -> anyhow::Result<Member> {
    Ok(Member {
        addresses: entrances.site.addresses("localhost"),
        instance: u64::from_le_bytes(random()?),
        token: BASE64_STANDARD.encode(random::<32>()?),
        certificate: entrances.https_certificate.as_ref().and_then(|own| as_text(&own.0.borrow())),
        availability: Availability::Serving,
    })
}

/// Where ports demand a client certificate, a node shows its own.
fn transport(config: &Config, entrances: &Entrances) -> HttpTransport {
    let own = entrances.https_certificate.clone().filter(|_| config.security.tls_client_cert_required);
    HttpTransport::new(Box::new(move |certificate| {
        let certificate = certificate.map(|text| BASE64_STANDARD.decode(text)).transpose()?;
        Ok(tls_client::http_client(tls_client::trusting_only(certificate, own.clone())?))
    }))
}

async fn prepare(config: &Config, entrances: &Entrances) -> anyhow::Result<ClusterNode> {
    let place = || format!("data directory {}", config.data_dir.display());
    let directory = DataDirectory::lock(&config.data_dir).with_context(place)?;
    let (etcd, bucket) = (
        Arc::new(config.cluster.etcd(entrances.etcd_certificate.clone())?),
        config.bucket.bucket()?.context("a cluster needs a bucket")?,
    );
    let name = config.settings.cluster_name.clone();
    let wanted = Wanted { id: u64::from_le_bytes(random()?), shards: config.cluster.shards_or_default(), name };
    let bucket = find_or_found(&*etcd, &bucket, &wanted).await.map_err(|error| match error.downcast_ref() {
        Some(ledger::Error::NeedsTakeOver(_)) => {
            anyhow!("{error:#}; start that broker once more and stop it, or give them up with --take-over")
        }
        _ => error,
    })?;
    let (cluster, updates) =
        Cluster::read(etcd, bucket, Arc::new(transport(config, entrances)), own_member(entrances)?).await?;
    if let Some(own) = &entrances.https_certificate {
        tokio::spawn(publish_certificates(own.clone(), cluster.clone()));
    }
    let shards = cluster.roster().cluster.shards;
    if config.cluster.shards.is_some_and(|wanted| wanted != shards) {
        tracing::warn!(
            "--shards is for a new cluster, and this one has {shards}; `ebbline cluster set-shards` adds more"
        );
    }
    let least = LOCAL_BYTES_MIN * u64::from(shards);
    ensure!(
        config.bucket.local_bytes.is_none_or(|bytes| bytes >= least),
        "{shards} shards need a --local-size of {}M or more",
        least >> 20
    );
    let settings = StoreSettings::new(config);
    let stores = ShardDirectories::new(directory, settings, cluster.clone()).with_context(place)?;
    let commons = Commons::new(
        Clock::system().context("cannot start a thread")?,
        settings.with_memory_left(config.settings.clone()),
    );
    ClusterNode::new(cluster, updates, Box::new(stores), commons, config.policies.clone()).await
}

pub async fn run(config: Config, entrances: Entrances, stop: impl Future<Output = ()>) -> anyhow::Result<()> {
    let mut stop = pin!(stop);
    let member = tokio::select! {
        member = prepare(&config, &entrances) => member?,
        () = &mut stop => return Ok(()),
    };
    let (ready, own) = (entrances.announce(&config), member.cluster().membership.own());
    let (cluster, bucket) = (&config.settings.cluster_name, config.bucket.checked_url().unwrap_or_default());
    tracing::info!(
        "joining the cluster {cluster:?} in {bucket} as {}, with copies in {}",
        own.name(),
        config.data_dir.display()
    );
    tokio::select! {
        never = entrances.serve(member.node().clone()) => match never {},
        outcome = member.live(|| tracing::info!("{ready}"), stop) => outcome,
    }
}
