//! Performing what another node asks.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use tokio::time::timeout;

use super::asking::{OnTopics, ShardRequest, TopicRequest};
use super::control::{AskForReport, Drain, own_report};
use super::dead_letters::{
    AddOrigin, AskForRoom, CountLetters, Deliver, DiscardLetters, ListLetters, OldestLetter, ReplayLetters,
};
use super::deletion::ConfirmDeletion;
use super::member::{CallBack, call_back};
use super::metadata::Ping;
use super::parts::Node;
use super::requests::{
    AnalyzeBacklog, BytesFrom, Change, ChangeSchedule, ClearCounted, Compaction, CountBeyondLimit, CountClearable,
    CountClients, DueTime, DurableSubscriptions, ExplainDelivery, ExplainStorage, Find, FirstUnuploaded, Import,
    InternalStats, LastImported, ListBacklog, ListScheduled, ListSubscriptions, ReadEntry, ReadKeys, ReadMessage,
    Settle, Size, Stats, SubscriptionProperties, Summarize, Terminate, TopicProperties, UsageOfShard,
};
use super::transactions::EndOnTopics;
use super::transactions::requests::{
    Add, Begin, CoordinatorFigures, End, FindUnknown, IsClaimed, ListTransactions, TransactionsOnTopic,
};
use crate::cluster::Cluster;
use crate::cluster::peers::{Answer, Envelope, Request, decode, encode};
use crate::model::ids::ShardId;
use crate::model::refusal::{Refusal, Result};

/// How long a node waits to catch up with the metadata of the one that asks.
const CATCHING_UP_TIME: Duration = Duration::from_secs(1);

fn refusal(refusal: Refusal) -> Bytes {
    encode(&Answer::<()>::Some(Err(refusal)))
}

fn reply<R: Request>(reply: R::Reply) -> Bytes {
    encode(&Answer::Some(Ok(reply)))
}

/// The caller has checked that the envelope comes from a node.
pub async fn answer(node: Arc<Node>, envelope: Bytes) -> Bytes {
    let envelope: Envelope = match decode(&envelope) {
        Ok(envelope) => envelope,
        Err(why) => return refusal(why),
    };
    let is_a_replay = envelope.name == ReplayLetters::NAME;
    let work = async move {
        _ = timeout(CATCHING_UP_TIME, node.metadata.until(|applied| applied >= envelope.revision)).await;
        let answer = match (envelope.shard, &node.cluster) {
            (Some(shard), _) => Box::pin(of_shard(&node, shard, &envelope)).await,
            (None, Some(cluster)) => of_node(&node, cluster, &envelope).await,
            (None, None) => Err(unknown(&envelope)),
        };
        answer.unwrap_or_else(refusal)
    };
    // A change goes in several steps, and must not stop halfway when the other node hangs up. A replay is meant to.
    if is_a_replay {
        work.await
    } else {
        tokio::spawn(work).await.unwrap_or_else(|error| refusal(Refusal::try_again(error)))
    }
}

fn unknown(envelope: &Envelope) -> Refusal {
    Refusal::unsupported(format!("a node of an earlier release does not know the request {:?}", envelope.name))
}

async fn of_node(node: &Node, cluster: &Cluster, envelope: &Envelope) -> Result<Bytes> {
    Ok(match envelope.name.as_str() {
        Ping::NAME => reply::<Ping>(node.metadata.is_checked()),
        CallBack::NAME => reply::<CallBack>(call_back(cluster, &decode::<CallBack>(&envelope.request)?.member).await),
        AskForReport::NAME => reply::<AskForReport>(own_report(node)),
        Drain::NAME => {
            cluster.drain();
            reply::<Drain>(())
        }
        _ => return Err(unknown(envelope)),
    })
}

async fn perform<R: ShardRequest>(node: &Node, shard: ShardId, request: &[u8]) -> Result<Bytes> {
    let request: R = decode(request)?;
    Ok(encode(&node.router.here::<R, _>(shard, |shard| request.perform(shard)).await))
}

async fn of_shard(node: &Node, shard: ShardId, envelope: &Envelope) -> Result<Bytes> {
    let (router, bytes) = (&node.router, &envelope.request);
    macro_rules! on_topics {
        ($($request:ty),*) => {
            match envelope.name.as_str() {
                $(<$request as TopicRequest>::NAME => perform::<OnTopics<$request>>(node, shard, bytes).await,)*
                _ => Err(unknown(envelope)),
            }
        };
    }
    match envelope.name.as_str() {
        Deliver::NAME => perform::<Deliver>(node, shard, bytes).await,
        ConfirmDeletion::NAME => perform::<ConfirmDeletion>(node, shard, bytes).await,
        Settle::NAME => perform::<Settle>(node, shard, bytes).await,
        UsageOfShard::NAME => perform::<UsageOfShard>(node, shard, bytes).await,
        Begin::NAME => perform::<Begin>(node, shard, bytes).await,
        Add::NAME => perform::<Add>(node, shard, bytes).await,
        End::NAME => perform::<End>(node, shard, bytes).await,
        EndOnTopics::NAME => perform::<EndOnTopics>(node, shard, bytes).await,
        FindUnknown::NAME => perform::<FindUnknown>(node, shard, bytes).await,
        ListTransactions::NAME => perform::<ListTransactions>(node, shard, bytes).await,
        CoordinatorFigures::NAME => perform::<CoordinatorFigures>(node, shard, bytes).await,
        AddOrigin::NAME => {
            let request = decode(bytes)?;
            Ok(encode(&router.here::<AddOrigin, _>(shard, |shard| node.origins.add_here(shard, &request)).await))
        }
        ReplayLetters::NAME => {
            let request = decode(bytes)?;
            Ok(encode(
                &router.here::<ReplayLetters, _>(shard, |shard| node.replayer.replay_here(shard, &request)).await,
            ))
        }
        _ => on_topics! {
            Change, ChangeSchedule, Terminate,
            Find, ReadEntry, ListScheduled, DueTime, ReadKeys,
            TopicProperties, ListSubscriptions, DurableSubscriptions, SubscriptionProperties,
            CountClients, Compaction,
            Stats, InternalStats, Summarize, Size, ExplainStorage, FirstUnuploaded,
            AskForRoom, CountLetters, OldestLetter, ListLetters, DiscardLetters,
            TransactionsOnTopic, IsClaimed,
            AnalyzeBacklog, BytesFrom, Import, LastImported,
            ClearCounted, CountClearable, ListBacklog, ReadMessage, CountBeyondLimit, ExplainDelivery
        },
    }
}
