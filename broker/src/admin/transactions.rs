//! Pulsar's routes for listing, inspecting and aborting transactions.

use std::collections::BTreeMap;

use axum::routing::{get, post};
use cursor::Position;
use serde_json::{Map, Value, json};

use super::request::{Call, Reply, done, json};
use super::routes::Routes;
use crate::model::ids::{MessageRef, id_before};
use crate::model::refusal::{Result, is_not_found};
use crate::model::transaction::{Outcome, TransactionId};
use crate::node::requests::SubscriptionProperties;
use crate::node::transactions::requests::{CoordinatorFigures, IsClaimed, ListTransactions, TransactionsOnTopic};
use crate::shard::coordinator::TransactionRecord;
use crate::topic::OpenTransaction;

/// Of a coordinator, and of a topic's side. Neither is served before it has been recovered.
const READY: &str = "Ready";

pub fn routes() -> Routes {
    let at = |route: &str| format!("/admin/v3/transactions/{route}");
    Routes::new()
        .route(&at("coordinators"), get(coordinators))
        .route(&at("coordinatorStats"), get(coordinator_stats))
        .route(&at("slowTransactions/{timeout}"), get(slow))
        .route(&at("transactionMetadata/{most}/{least}"), get(metadata))
        .route(&at("abortTransaction/{most}/{least}"), post(abort))
        .route(&at("transactionBufferStats/{tenant}/{namespace}/{topic}"), get(topic_stats))
        .route(&at("transactionInBufferStats/{tenant}/{namespace}/{topic}/{most}/{least}"), get(on_topic))
        .route(&at("pendingAckStats/{tenant}/{namespace}/{topic}/{subscription}"), get(subscription_stats))
        .route(
            &at("transactionInPendingAckStats/{tenant}/{namespace}/{topic}/{subscription}/{most}/{least}"),
            get(on_subscription),
        )
        .route(
            &at("positionStatsInPendingAck/{tenant}/{namespace}/{topic}/{subscription}/{ledger}/{entry}"),
            get(on_message),
        )
}

fn id_in(call: &Call) -> Result<TransactionId> {
    Ok(TransactionId { coordinator: call.part("most")?, number: call.part("least")? })
}

/// The one that is asked for, or all.
fn chosen_coordinators(call: &Call) -> Result<Vec<u64>> {
    let all = || (0..call.node.coordinators.count().into()).collect();
    Ok(call.query("coordinatorId")?.map_or_else(all, |coordinator| vec![coordinator]))
}

async fn coordinators(call: Call) -> Reply {
    let mut all = Vec::new();
    for shard in call.node.router.shard_ids() {
        let broker = call.node.node_of(shard).await?.unwrap_or_else(|| call.own_addresses());
        all.push(json!({ "id": shard, "brokerServiceUrl": broker.service.any_url() }));
    }
    json(all)
}

async fn coordinator_stats(call: Call) -> Reply {
    let mut all = BTreeMap::new();
    for coordinator in chosen_coordinators(&call)? {
        let figures = call.node.coordinators.ask(coordinator, &CoordinatorFigures {}).await?;
        let stats = json!({
            "state": READY,
            "leastSigBits": figures.last_number,
            "lowWaterMark": figures.oldest_number.map_or(figures.last_number, |oldest| oldest.saturating_sub(1)),
            "ongoingTxnSize": figures.open,
        });
        all.insert(coordinator, stats);
    }
    match call.query::<u64>("coordinatorId")? {
        Some(coordinator) => json(&all[&coordinator]),
        None => json(all),
    }
}

fn sends_of(transaction: Option<&OpenTransaction>) -> Value {
    let first = transaction.and_then(|transaction| transaction.first_sent);
    json!({ "startPosition": first.map(|first| first.to_string()), "aborted": false })
}

fn acknowledgements_of(transaction: Option<&OpenTransaction>, subscription: &str) -> Value {
    let last = transaction.and_then(|transaction| transaction.claimed.get(subscription)?.1);
    json!({ "cumulativeAckPosition": last.map(|last| last.to_string()) })
}

/// What a topic has of a transaction. A client may have named a topic that does not exist.
async fn look_at(call: &Call, topic: &str, id: TransactionId) -> Result<Option<OpenTransaction>> {
    let Some(topic) = topic.parse().ok().and_then(|name| call.node.directory.get(&name)) else { return Ok(None) };
    match call.node.router.ask(&topic, TransactionsOnTopic { only: Some(id) }).await {
        found if is_not_found(&found) => Ok(None),
        found => Ok(found?.0.pop()),
    }
}

async fn describe(call: &Call, id: TransactionId, record: TransactionRecord) -> Result<Value> {
    let (mut produced, mut acknowledged) = (Map::new(), BTreeMap::<&str, Map<String, Value>>::new());
    for topic in &record.parts.produced {
        produced.insert(topic.clone(), sends_of(look_at(call, topic, id).await?.as_ref()));
    }
    for (topic, subscription) in &record.parts.acknowledged {
        let stats = acknowledgements_of(look_at(call, topic, id).await?.as_ref(), subscription);
        acknowledged.entry(topic).or_default().insert(subscription.clone(), stats);
    }
    Ok(json!({
        "txnId": id.to_string(),
        "status": record.status(),
        "openTimestamp": record.opened,
        // Despite its name, Pulsar gives a duration here.
        "timeoutAt": record.timeout_ms,
        "producedPartitions": produced,
        "ackedPartitions": acknowledged,
        "owner": Some(&record.owner).filter(|owner| !owner.is_empty()),
    }))
}

async fn metadata(call: Call) -> Reply {
    let id = id_in(&call)?;
    let found = call.node.coordinators.ask(id.coordinator, &ListTransactions::Numbered(id.number)).await?.pop();
    json(describe(&call, id, found.ok_or_else(|| id.not_found())?.1).await?)
}

async fn slow(call: Call) -> Reply {
    let request = ListTransactions::OpenedBy(call.node.commons.clock.now().wall.minus(call.part("timeout")?));
    let mut all = Map::new();
    for coordinator in chosen_coordinators(&call)? {
        for (number, record) in call.node.coordinators.ask(coordinator, &request).await? {
            let id = TransactionId { coordinator, number };
            all.insert(id.to_string(), describe(&call, id, record).await?);
        }
    }
    json(all)
}

async fn abort(call: Call) -> Reply {
    done(call.node.coordinators.end(id_in(&call)?, &call.identity, Outcome::Abort).await?)
}

async fn topic_stats(call: Call) -> Reply {
    let (open, readable_end) = call.ask(TransactionsOnTopic { only: None }).await?;
    let (ledger, entry) = id_before(readable_end);
    let sending = open.iter().filter(|transaction| transaction.first_sent.is_some()).count();
    json(json!({ "state": READY, "maxReadPosition": format!("{ledger}:{entry}"), "ongoingTxnSize": sending }))
}

async fn on_topic(call: Call) -> Reply {
    json(sends_of(call.ask(TransactionsOnTopic { only: Some(id_in(&call)?) }).await?.0.first()))
}

/// The transactions on the topic of a subscription, which has to exist.
async fn beside_subscription(call: &Call, only: Option<TransactionId>) -> Result<Vec<OpenTransaction>> {
    call.ask(SubscriptionProperties { name: call.subscription()?.into() }).await?;
    Ok(call.ask(TransactionsOnTopic { only }).await?.0)
}

async fn subscription_stats(call: Call) -> Reply {
    let (open, name) = (beside_subscription(&call, None).await?, call.subscription()?);
    json(json!({ "state": READY, "ongoingTxnSize": open.iter().filter(|it| it.claimed.contains_key(name)).count() }))
}

async fn on_subscription(call: Call) -> Reply {
    json(acknowledgements_of(beside_subscription(&call, Some(id_in(&call)?)).await?.first(), call.subscription()?))
}

async fn on_message(call: Call) -> Reply {
    let message = MessageRef(Position::new(call.part("ledger")?, call.part("entry")?), call.query("batchIndex")?);
    let state = match call.ask(IsClaimed { subscription: call.subscription()?.into(), message }).await? {
        None => "MarkDelete",
        Some(true) => "PendingAck",
        Some(false) => "NotInPendingAck",
    };
    json(json!({ "state": state }))
}
