//! `ebbline serve`.

use std::io::IsTerminal;
use std::net::IpAddr;
use std::path::PathBuf;

use crate::config::{self, Config};
use crate::{server, units};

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
    /// A TOML file or a Pulsar broker.conf; flags override it
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// The address to listen on [default: 127.0.0.1]
    #[arg(long, value_name = "ADDRESS", value_parser = config::address)]
    bind: Option<IpAddr>,
    /// The port for Pulsar clients; 0 picks a free one [default: 6650]
    #[arg(long)]
    port: Option<u16>,
    /// The port for the admin API and the web console; 0 picks a free one [default: 8080]
    #[arg(long, value_name = "PORT")]
    http_port: Option<u16>,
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
    /// The TLS port for Pulsar clients [default: 6651]
    #[arg(long, value_name = "PORT")]
    tls_port: Option<u16>,
    /// The TLS port for the admin API [default: 8443]
    #[arg(long, value_name = "PORT")]
    https_port: Option<u16>,
    /// Require authentication, and take tokens signed with this key
    #[arg(long, value_name = "FILE")]
    token_secret_key: Option<String>,
    /// The roles that may do anything [default: admin]
    #[arg(long, value_name = "ROLES", value_delimiter = ',')]
    superuser_roles: Option<Vec<String>>,
    /// How long released messages stay readable; 0 for not at all [default: 60s]
    #[arg(long, value_name = "TIME", value_parser = units::duration_ms)]
    reclaim_grace: Option<u64>,
    /// Threads for connections and topics [default: one for each core]
    #[arg(long, value_name = "COUNT", value_parser = clap::value_parser!(u16).range(1..=1024))]
    threads: Option<u16>,
    #[arg(long, value_name = "FORMAT", default_value = "text")]
    log_format: LogFormat,
    /// Print the settings in force, and stop
    #[arg(long)]
    check: bool,
}

pub fn run(args: Args) -> anyhow::Result<()> {
    let logs = tracing_subscriber::fmt().with_writer(std::io::stderr).with_target(false).log_internal_errors(false);
    match args.log_format {
        LogFormat::Json => logs.json().flatten_event(true).init(),
        LogFormat::Text => logs.with_ansi(std::io::stderr().is_terminal()).init(),
    }
    let mut config = Config::default();
    if let Some(path) = &args.config {
        config.read_file(path)?.iter().for_each(|warning| tracing::warn!("{warning}"));
    }
    config.data_dir = args.data_dir.unwrap_or(config.data_dir);
    config.bind = args.bind.unwrap_or(config.bind);
    config.port = args.port.unwrap_or(config.port);
    config.http_port = args.http_port.unwrap_or(config.http_port);
    config.advertised_address = args.advertised_address.or(config.advertised_address);
    config.advertised_port = args.advertised_port.or(config.advertised_port);
    config.settings.grace_ms = args.reclaim_grace.unwrap_or(config.settings.grace_ms);
    config.threads = args.threads.map(usize::from).or(config.threads);
    let (security, key) = (config.security, args.token_secret_key.as_deref().map(config::key_file).transpose());
    config.security = config::Security {
        tls_cert: args.tls_cert.or(security.tls_cert),
        tls_key: args.tls_key.or(security.tls_key),
        tls_client_ca: args.tls_client_ca.or(security.tls_client_ca),
        tls_port: args.tls_port.unwrap_or(security.tls_port),
        https_port: args.https_port.unwrap_or(security.https_port),
        token_secret_key: key.map_err(anyhow::Error::msg)?.or(security.token_secret_key),
        superuser_roles: args.superuser_roles.unwrap_or(security.superuser_roles),
    };
    if args.check {
        return super::output::json(&config.describe());
    }

    super::memory::keep_returning()?;
    let mut runtime = tokio::runtime::Builder::new_multi_thread();
    config.threads.into_iter().for_each(|threads| _ = runtime.worker_threads(threads));
    let runtime = runtime.thread_name("worker").enable_all().build()?;
    let outcome = runtime.block_on(server::run(config));
    runtime.shutdown_background();
    outcome
}
