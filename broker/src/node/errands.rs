//! Doing for topics what needs a second topic.

use std::sync::Arc;

use super::dead_letters::{Mover, Replayer};
use crate::shard::{Errands, Shard, TopicHandle};
use crate::topic::Errand;

/// Ends when the shard's store does.
pub async fn run(shard: Arc<Shard>, mut errands: Errands, mover: Arc<Mover>, replayer: Arc<Replayer>) {
    let serve = async {
        while let Some((id, errand)) = errands.recv().await {
            if let Some(topic) = shard.topic(id) {
                tokio::spawn(perform(topic, errand, mover.clone(), replayer.clone()));
            }
        }
    };
    tokio::select! {
        biased;
        _ = shard.services().store.stopped() => {}
        () = serve => {}
    }
}

async fn perform(topic: Arc<TopicHandle>, errand: Errand, mover: Arc<Mover>, replayer: Arc<Replayer>) {
    match errand {
        Errand::MoveOutgoing { subscription } => {
            let outcome = mover.move_outgoing(&topic, &subscription).await;
            topic.apply(|topic, cx| topic.finish_move(cx, &subscription, outcome)).await;
        }
        Errand::ReplayDeadLetters { subscription } => {
            let done = replayer.replay_by_policy(&topic, &subscription).await;
            topic.apply(|topic, cx| topic.finish_replay(cx, &subscription, done)).await;
        }
    }
}
