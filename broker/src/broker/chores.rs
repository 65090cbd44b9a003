//! Runs what topics cannot do under their lock.

use std::sync::Arc;

use bytes::Bytes;

use super::{Broker, compactor};
use crate::topic::{Chore, Chores, Purpose, TopicHandle};

pub(super) async fn run(broker: Arc<Broker>, mut chores: Chores) {
    let serve = async {
        while let Some((handle, chore)) = chores.recv().await {
            tokio::spawn(perform(broker.clone(), handle, chore));
        }
    };
    tokio::select! {
        biased;
        _ = broker.store().stopped() => {}
        () = serve => {}
    }
}

async fn perform(broker: Arc<Broker>, handle: Arc<TopicHandle>, chore: Chore) {
    match chore {
        Chore::Read { subscription, rows, purpose } => {
            let mut payloads = broker.store().read(&rows).await;
            if purpose != Purpose::Backlog {
                // Each would otherwise keep a whole cached frame alive until it is sent.
                payloads.iter_mut().flatten().for_each(|payload| *payload = Bytes::copy_from_slice(payload));
            }
            handle.with(|topic| topic.finish_reading(&subscription, purpose, &rows, payloads));
        }
        Chore::Move { subscription } => {
            let outcome = broker.move_outgoing(&handle, &subscription).await;
            handle.with(|topic| topic.finish_moving(&subscription, outcome));
        }
        Chore::Replay { subscription } => {
            let done = broker.replay_by_policy(&handle, &subscription).await;
            handle.with(|topic| topic.finish_replaying(&subscription, done));
        }
        Chore::Compact => {
            let input = handle.peek(|topic| topic.compaction_input());
            let outcome = compactor::find_superseded(broker.store(), &input).await;
            handle.with(|topic| topic.finish_compaction(outcome));
        }
    }
}
