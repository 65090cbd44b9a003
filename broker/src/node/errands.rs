//! Doing for topics what needs a second topic, a coordinator, or the metadata.

use std::sync::Arc;

use super::dead_letters::{Mover, Replayer};
use super::topics::Topics;
use super::transactions::Coordinators;
use crate::shard::{Errands, Shard, TopicHandle};
use crate::topic::{Errand, Topic};

pub struct Helpers {
    pub mover: Mover,
    pub replayer: Arc<Replayer>,
    pub coordinators: Arc<Coordinators>,
    pub topics: Arc<Topics>,
}

/// Ends when the shard's store does.
pub async fn run(shard: Arc<Shard>, mut errands: Errands, helpers: Arc<Helpers>) {
    let serve = async {
        while let Some((id, errand)) = errands.recv().await {
            if let Some(topic) = shard.topic(id) {
                tokio::spawn(perform(topic, errand, helpers.clone()));
            }
        }
    };
    tokio::select! {
        biased;
        _ = shard.services().store.stopped() => {}
        () = serve => {}
    }
}

async fn perform(topic: Arc<TopicHandle>, errand: Errand, helpers: Arc<Helpers>) {
    match errand {
        Errand::MoveOutgoing { subscription } => {
            let outcome = helpers.mover.move_outgoing(&topic, &subscription).await;
            topic.apply(|topic, cx| topic.finish_move(cx, &subscription, outcome)).await;
        }
        Errand::ReplayDeadLetters { subscription } => {
            let done = helpers.replayer.replay_by_policy(&topic, &subscription).await;
            topic.apply(|topic, cx| topic.finish_replay(cx, &subscription, done)).await;
        }
        Errand::DeleteIfInactive => {
            // What fails is tried again.
            _ = helpers.topics.delete_if_inactive(&topic).await;
            topic.apply(Topic::finish_deleting_if_inactive).await;
        }
        Errand::AskAboutTransactions(ids) => {
            helpers.coordinators.abort_unknown(&topic, &ids).await;
            topic.apply(Topic::finish_asking_about_transactions).await;
        }
    }
}
