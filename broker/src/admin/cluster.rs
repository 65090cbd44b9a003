//! The nodes and shards of a cluster: seeing them, draining a node, and adding shards.

use axum::routing::{get, post, put};
use serde_json::{Value, json};

use super::request::{Call, Reply, done, json};
use super::routes::Routes;
use crate::cluster::Cluster;
use crate::cluster::records::Availability;
use crate::model::ids::ShardId;
use crate::model::listener::Addresses;
use crate::model::refusal::{Refusal, Result};
use crate::node::control;

pub fn routes() -> Routes {
    Routes::new()
        .route("/ebbline/v1/cluster", get(status))
        .route("/ebbline/v1/cluster/nodes/{node}/drain", post(drain))
        .route("/ebbline/v1/cluster/shards", put(set_shards))
        .route("/ebbline/v1/cluster/resume", post(resume))
}

fn cluster(call: &Call) -> Result<&Cluster> {
    let refusal = || Refusal::precondition("this is a single broker; a node of a cluster is started with --etcd");
    call.node.cluster.as_deref().ok_or_else(refusal)
}

fn describe_node(addresses: &Addresses, state: Availability, shards: &[ShardId], trouble: Option<&str>) -> Value {
    json!({
        "name": addresses.name,
        "serviceUrl": addresses.service.any_url(),
        "httpUrl": addresses.http.any_url(),
        "shards": shards,
        "state": state,
        "trouble": trouble,
    })
}

async fn nodes_and_shards(call: &Call, cluster: &Cluster) -> (Vec<Value>, Vec<Value>) {
    let roster = cluster.roster();
    let reports = control::reports(cluster, &roster).await;
    let server = |shard| roster.server_of(shard).map(|member| member.name());
    let nodes = roster.members.values().zip(&reports).map(|(member, report)| {
        let shards: Vec<_> = roster.shards().filter(|&shard| server(shard) == Some(member.name())).collect();
        let trouble = report.as_ref().err().map(|refusal| refusal.reason.as_str());
        describe_node(&member.addresses, member.availability, &shards, trouble)
    });
    let shards = roster.shards().map(|shard| {
        json!({
            "shard": shard,
            "node": server(shard),
            "plannedNode": roster.planned(shard),
            "topics": call.node.directory.count_on(shard),
            "trouble": reports.iter().flatten().find_map(|report| report.failures.get(&shard)),
        })
    });
    (nodes.collect(), shards.collect())
}

/// A single broker is one node with one shard.
async fn status(call: Call) -> Reply {
    let node = &call.node;
    let (nodes, shards) = match &node.cluster {
        Some(cluster) => nodes_and_shards(&call, cluster).await,
        None => {
            let (own, topics) = (call.own_addresses(), node.directory.count());
            let shard =
                json!({ "shard": 0, "node": own.name, "plannedNode": own.name, "topics": topics, "trouble": null });
            (vec![describe_node(&own, Availability::Serving, &[ShardId(0)], None)], vec![shard])
        }
    };
    json(json!({
        "name": node.settings().cluster_name,
        "nodes": nodes,
        "shards": shards,
        "etcdAnswers": node.cluster.as_ref().map(|cluster| cluster.membership.lease().is_some()),
        "metadataOutdated": node.metadata.is_outdated(),
    }))
}

async fn drain(call: Call) -> Reply {
    done(control::drain(cluster(&call)?, call.text("node")).await?)
}

async fn set_shards(call: Call) -> Reply {
    done(cluster(&call)?.set_shards(call.body()?).await?)
}

async fn resume(call: Call) -> Reply {
    cluster(&call)?;
    done(control::resume(&call.node).await?)
}
