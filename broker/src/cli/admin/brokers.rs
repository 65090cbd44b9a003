//! `ebbline admin brokers`, `broker-stats` and `clusters`.

use super::request::{Request, request};
use crate::cli::output::cell;
use crate::client::{AdminClient, encode};

#[derive(clap::Subcommand)]
pub enum Brokers {
    /// List the brokers
    List { cluster: Option<String> },
    /// Show the broker that tools take for the leader
    LeaderBroker,
    /// List the namespaces of which a broker serves a topic
    Namespaces {
        cluster: Option<String>,
        /// The broker, as list shows it
        #[arg(short, long)]
        url: String,
    },
    /// Show some settings under Pulsar's keys
    GetRuntimeConfig,
    /// Fail unless the broker serves
    Healthcheck,
    /// Show the broker's version
    Version,
}

impl Brokers {
    pub(super) fn request(self, client: &AdminClient) -> anyhow::Result<Request> {
        let route = match self {
            Brokers::List { cluster } => cluster.map(|name| format!("/{}", encode(&name))).unwrap_or_default(),
            Brokers::LeaderBroker => "/leaderBroker".into(),
            Brokers::Namespaces { cluster, url } => {
                let cluster = cluster.map_or_else(|| client.get("/admin/v2/clusters").map(|all| cell(&all[0])), Ok)?;
                format!("/{}/{}/ownedNamespaces", encode(&cluster), encode(&url))
            }
            Brokers::GetRuntimeConfig => "/configuration/runtime".into(),
            Brokers::Healthcheck => "/health".into(),
            Brokers::Version => "/version".into(),
        };
        Ok(request("GET", format!("/admin/v2/brokers{route}")))
    }
}

#[derive(clap::Subcommand)]
pub enum BrokerStats {
    /// Show the statistics of every topic
    #[command(alias = "destinations")]
    Topics,
    /// Show the totals of each namespace
    MonitoringMetrics,
}

impl BrokerStats {
    pub(super) fn request(self) -> Request {
        match self {
            BrokerStats::Topics => request("GET", "/admin/v2/broker-stats/topics".into()),
            BrokerStats::MonitoringMetrics => request("GET", "/admin/v2/broker-stats/metrics".into()),
        }
    }
}

#[derive(clap::Subcommand)]
pub enum Clusters {
    /// Show the cluster's name
    List,
    /// Show its addresses
    Get { cluster: String },
}

impl Clusters {
    pub(super) fn request(self) -> Request {
        match self {
            Clusters::List => request("GET", "/admin/v2/clusters".into()),
            Clusters::Get { cluster } => request("GET", format!("/admin/v2/clusters/{}", encode(&cluster))),
        }
    }
}
