//! `ebbline serve`.

use std::io::IsTerminal;
use std::net::IpAddr;
use std::path::PathBuf;

use ledger::Durability;

use crate::config::{self, Config, Port};
use crate::model::named::Named;
use crate::model::units;
use crate::node::auth::KeySource;
use crate::server;

/// A busy worker looks at the sockets this often. With tokio's 61, a send could wait behind as many turns.
const TASKS_BETWEEN_POLLS: u32 = 2;

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum LogFormat {
    Text,
    Json,
}

#[derive(clap::Args)]
#[command(after_help = "Example:\n  ebbline serve --data-dir /var/lib/ebbline --config ebbline.toml")]
pub struct Args {
    /// Where messages are kept [default: data]
    #[arg(long, value_name = "DIR")]
    data_dir: Option<PathBuf>,
    /// A TOML file or a Pulsar broker.conf; the environment overrides it, and flags override both
    #[arg(long, value_name = "FILE", env = "EBBLINE_CONFIG")]
    config: Option<PathBuf>,
    /// Keep the data in this bucket too: s3://bucket/prefix, gs://… or az://…; credentials come from the environment
    #[arg(long, value_name = "URL")]
    object_store: Option<String>,
    /// What a receipt waits for: disk or bucket [default: disk; bucket in a cluster]
    #[arg(long, value_name = "WHAT", value_parser = Durability::from_name)]
    durability: Option<Durability>,
    /// The least time between uploads that are not full [default: 250ms for disk, 10ms for bucket]
    #[arg(long, value_name = "TIME", value_parser = config::upload_interval)]
    upload_interval: Option<u64>,
    /// With a bucket, the most that the data directory takes [default: what the volume has]
    #[arg(long, value_name = "SIZE", value_parser = config::local_size)]
    local_size: Option<u64>,
    /// Open a bucket whose last writer may hold messages that it did not upload
    #[arg(long)]
    take_over: bool,
    /// The address to listen on [default: 127.0.0.1]
    #[arg(long, value_name = "ADDRESS", value_parser = config::address)]
    bind: Option<IpAddr>,
    /// The port for Pulsar clients; 0 picks a free one, and off leaves only TLS [default: 6650]
    #[arg(long, value_parser = config::port)]
    port: Option<Port>,
    /// The port for the admin API and the web console; 0 picks a free one, and off leaves only TLS [default: 8080]
    #[arg(long, value_name = "PORT", value_parser = config::port)]
    http_port: Option<Port>,
    /// The host that lookups send clients to [default: the one that they came by]
    #[arg(long, value_name = "HOST")]
    advertised_address: Option<String>,
    /// The port that lookups send clients to [default: --port]
    #[arg(long, value_name = "PORT")]
    advertised_port: Option<u16>,
    /// The broker's certificate chain, in PEM; turns TLS on, beside the plain ports
    #[arg(long, value_name = "FILE")]
    tls_cert: Option<PathBuf>,
    /// Its private key, in PEM
    #[arg(long, value_name = "FILE")]
    tls_key: Option<PathBuf>,
    /// Require authentication, and take client certificates signed by this CA; the role is the common name
    #[arg(long, value_name = "FILE")]
    tls_client_ca: Option<PathBuf>,
    /// Refuse a TLS connection without a certificate of that CA
    #[arg(long)]
    tls_require_client_cert: bool,
    /// The TLS port for Pulsar clients [default: 6651]
    #[arg(long, value_name = "PORT", value_parser = config::port)]
    tls_port: Option<Port>,
    /// The TLS port for the admin API [default: 8443]
    #[arg(long, value_name = "PORT", value_parser = config::port)]
    https_port: Option<Port>,
    /// Require authentication, and take tokens signed with this key: a file, or the key in Base64
    #[arg(long, value_name = "FILE")]
    token_secret_key: Option<String>,
    /// Require authentication, and take tokens that this RSA or EC key verifies: a file in DER or PEM, or Base64
    #[arg(long, value_name = "FILE")]
    token_public_key: Option<String>,
    /// Require authentication, and take tokens of these OpenID Connect providers
    #[arg(long, value_name = "URL,…", value_delimiter = ',', value_parser = clap::builder::NonEmptyStringValueParser::new())]
    oidc_issuer: Option<Vec<String>>,
    /// The role of a client that shows no credentials [default: it is refused]
    #[arg(long, value_name = "ROLE", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    anonymous_role: Option<String>,
    /// The roles that may read /metrics, beside the superusers
    #[arg(long, value_name = "ROLES", value_delimiter = ',')]
    metrics_roles: Option<Vec<String>>,
    /// Take only tokens whose aud claim has this value
    #[arg(long, value_name = "AUD")]
    token_audience: Option<String>,
    /// The claim of a token that holds the role [default: sub]
    #[arg(long, value_name = "CLAIM")]
    token_role_claim: Option<String>,
    /// The roles that may do anything; "" for none [default: admin]
    #[arg(long, value_name = "ROLES", value_delimiter = ',')]
    superuser_roles: Option<Vec<String>>,
    /// How long released messages stay readable; 0 for not at all [default: 60s]
    #[arg(long, value_name = "TIME", value_parser = units::duration_ms)]
    reclaim_grace: Option<u64>,
    /// The most that all message buffers take together: input, output, caches and read-ahead [default: 512M]
    #[arg(long, value_name = "SIZE", value_parser = config::memory_limit)]
    memory_limit: Option<u64>,
    /// Threads for connections and topics [default: one for each core]
    #[arg(long, value_name = "COUNT", value_parser = clap::value_parser!(u16).range(1..=1024))]
    threads: Option<u16>,
    #[arg(long, value_name = "FORMAT", env = "EBBLINE_LOG_FORMAT", default_value = "text")]
    log_format: LogFormat,
    /// Print the settings in force, and stop
    #[arg(long)]
    check: bool,
    #[command(flatten)]
    cluster: ClusterArgs,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Cluster")]
struct ClusterArgs {
    /// Join the cluster that this etcd keeps; needs --object-store
    #[arg(long, value_name = "URL,…", value_delimiter = ',', value_parser = clap::builder::NonEmptyStringValueParser::new())]
    etcd: Option<Vec<String>>,
    /// Where in etcd the cluster is kept [default: /ebbline]
    #[arg(long, value_name = "PREFIX")]
    etcd_prefix: Option<String>,
    /// The CA that an https:// etcd is checked against, in PEM
    #[arg(long, value_name = "FILE")]
    etcd_ca: Option<PathBuf>,
    /// A client certificate for etcd, in PEM
    #[arg(long, value_name = "FILE")]
    etcd_cert: Option<PathBuf>,
    /// Its private key, in PEM
    #[arg(long, value_name = "FILE")]
    etcd_key: Option<PathBuf>,
    /// A user of etcd
    #[arg(long, value_name = "NAME")]
    etcd_user: Option<String>,
    /// A file with that user's password
    #[arg(long, value_name = "FILE")]
    etcd_password_file: Option<PathBuf>,
    /// The number of shards of a new cluster [default: 6]
    #[arg(long, value_name = "N", value_parser = config::shard_count)]
    shards: Option<u16>,
    /// Pulsar's clusterName [default: standalone]
    #[arg(long, value_name = "NAME", value_parser = config::cluster_name)]
    cluster_name: Option<String>,
}

fn set<T>(setting: &mut T, flag: Option<impl Into<T>>) {
    if let Some(value) = flag {
        *setting = value.into();
    }
}

impl ClusterArgs {
    fn apply(self, config: &mut Config) {
        let cluster = &mut config.cluster;
        set(&mut cluster.etcd_urls, self.etcd.map(|urls| urls.iter().map(|url| url.trim().into()).collect::<Vec<_>>()));
        set(&mut cluster.etcd_prefix, self.etcd_prefix);
        set(&mut cluster.etcd_ca, self.etcd_ca);
        set(&mut cluster.etcd_cert, self.etcd_cert);
        set(&mut cluster.etcd_key, self.etcd_key);
        set(&mut cluster.etcd_user, self.etcd_user);
        set(&mut cluster.etcd_password_file, self.etcd_password_file);
        set(&mut cluster.shards, self.shards);
        set(&mut config.settings.cluster_name, self.cluster_name);
    }
}

impl Args {
    fn apply(self, config: &mut Config) -> anyhow::Result<()> {
        self.cluster.apply(config);
        set(&mut config.data_dir, self.data_dir);
        set(&mut config.bind, self.bind);
        set(&mut config.port, self.port);
        set(&mut config.http_port, self.http_port);
        set(&mut config.advertised_address, self.advertised_address);
        set(&mut config.advertised_port, self.advertised_port);
        set(&mut config.settings.grace_ms, self.reclaim_grace);
        set(&mut config.settings.memory_bytes, self.memory_limit);
        set(&mut config.threads, self.threads.map(usize::from));

        let bucket = &mut config.bucket;
        set(&mut bucket.url, self.object_store);
        set(&mut bucket.durability, self.durability);
        set(&mut bucket.upload_interval_ms, self.upload_interval);
        set(&mut bucket.local_bytes, self.local_size);
        bucket.take_over |= self.take_over;

        let security = &mut config.security;
        if self.tls_cert.is_some() {
            security.turn_tls_on();
        }
        security.certificates_are_roles |= self.tls_client_ca.is_some();
        security.tls_client_cert_required |= self.tls_require_client_cert;
        set(&mut security.tls_cert, self.tls_cert);
        set(&mut security.tls_key, self.tls_key);
        set(&mut security.tls_client_ca, self.tls_client_ca);
        set(&mut security.tls_port, self.tls_port);
        set(&mut security.https_port, self.https_port);
        // Parsed here, because clap would quote a bad value.
        let key = |text: Option<String>| text.as_deref().map(KeySource::parse).transpose().map_err(anyhow::Error::msg);
        set(&mut security.token_secret_key, key(self.token_secret_key)?);
        set(&mut security.token_public_key, key(self.token_public_key)?);
        set(&mut security.oidc.issuers, self.oidc_issuer);
        set(&mut security.anonymous_role, self.anonymous_role);
        set(&mut security.metrics_roles, self.metrics_roles.map(|roles| config::list(&roles.join(","))));
        // A flag outranks what the file says of OpenID alone.
        if self.token_audience.is_some() {
            security.oidc.audiences.clear();
        }
        security.oidc.role_claim.take_if(|_| self.token_role_claim.is_some());
        set(&mut security.token_rules.audience, self.token_audience);
        set(&mut security.token_rules.role_claim, self.token_role_claim);
        set(&mut security.superuser_roles, self.superuser_roles.map(|roles| config::list(&roles.join(","))));
        Ok(())
    }
}

pub fn run(args: Args) -> anyhow::Result<()> {
    let logs = tracing_subscriber::fmt().with_writer(std::io::stderr).with_target(false).log_internal_errors(false);
    match args.log_format {
        LogFormat::Json => logs.json().flatten_event(true).init(),
        LogFormat::Text => logs.with_ansi(std::io::stderr().is_terminal()).init(),
    }
    let mut config = Config::default();
    for warning in config.read(args.config.as_deref(), std::env::vars_os())? {
        tracing::warn!("{warning}");
    }
    let only_checks = args.check;
    args.apply(&mut config)?;
    config.check()?;
    if only_checks {
        return super::output::json(&config.describe());
    }

    super::memory::keep_returning()?;
    let mut runtime = tokio::runtime::Builder::new_multi_thread();
    if let Some(threads) = config.threads {
        runtime.worker_threads(threads);
    }
    runtime.event_interval(TASKS_BETWEEN_POLLS);
    let runtime = runtime.thread_name("worker").enable_all().build()?;
    let outcome = runtime.block_on(server::run(config));
    runtime.shutdown_background();
    outcome
}
