//! The lock around a topic, and the task that runs it when the disk, a socket or an alarm calls.
//!
//! Whoever has an event for a topic takes a turn on it, on its own thread. A turn is short, and
//! waiting for one blocks no thread.

use std::sync::Arc;

use tokio::task::{coop, yield_now};

use super::driver::{Driver, Stored, Work};
use super::services::Services;
use super::turn_lock::TurnLock;
use super::wakeup::Wakeup;
use crate::model::ids::TopicId;
use crate::model::name::TopicName;
use crate::model::policy::TopicPolicy;
use crate::topic::{Context, Inspection, Topic};

pub struct TopicHandle {
    pub name: TopicName,
    pub id: TopicId,
    pub services: Arc<Services>,
    driver: TurnLock<Driver>,
    task: std::sync::OnceLock<tokio::task::AbortHandle>,
}

impl TopicHandle {
    /// `is_new` unless the catalogue has the topic already.
    pub(super) fn start(
        services: &Arc<Services>,
        stored: Stored,
        policy: TopicPolicy,
        is_new: bool,
    ) -> Arc<TopicHandle> {
        let (name, id, wakeup) = (stored.name.clone(), stored.record.id, Arc::<Wakeup>::default());
        let mut driver = Driver::new(services, stored, policy, wakeup.clone());
        if is_new {
            driver.apply(|topic, _| topic.save_record());
        }
        let (services, driver) = (services.clone(), TurnLock::new(driver));
        let handle = Arc::new(TopicHandle { name, id, services, driver, task: Default::default() });
        let task = tokio::spawn(handle.clone().run(wakeup));
        handle.task.get_or_init(|| task.abort_handle());
        handle
    }

    async fn run(self: Arc<Self>, wakeup: Arc<Wakeup>) {
        let turn = |driver: &mut Driver| {
            driver.begin_turn();
            driver.take_completions();
            (driver.end_turn(Work::Everything), driver.is_finished())
        };
        loop {
            match self.driver.with(turn).await {
                (_, true) => return,
                (true, _) => {}
                (false, _) => yield_now().await,
            }
            wakeup.called().await;
        }
    }

    /// For a shard whose store has closed: sends what became durable, and gives up waiting for the rest.
    pub(super) async fn abandon(&self) {
        self.with(|_| ()).await;
        if let Some(task) = self.task.get() {
            task.abort();
        }
    }

    /// Takes a turn: runs `events`, and then what follows from them.
    pub async fn with<T>(&self, events: impl FnOnce(&mut Driver) -> T) -> T {
        // Someone who visits every topic never has to wait, and must still let others run.
        coop::consume_budget().await;
        let turn = |driver: &mut Driver| {
            driver.begin_turn();
            let result = events(driver);
            driver.end_turn(Work::WhatClientsWaitFor);
            result
        };
        self.driver.with(turn).await
    }

    pub async fn apply<T>(&self, event: impl FnOnce(&mut Topic, &Context) -> T) -> T {
        self.with(|driver| driver.apply(event)).await
    }

    pub async fn inspect<T>(&self, look: impl FnOnce(Inspection) -> T) -> T {
        self.with(|driver| look(driver.inspect())).await
    }

    /// Takes a turn on two different topics at once.
    pub(super) async fn with_both<T>(
        &self,
        other: &TopicHandle,
        events: impl FnOnce(&mut Driver, &mut Driver) -> T,
    ) -> T {
        let turn = |first: &mut Driver, second: &mut Driver| {
            first.begin_turn();
            second.begin_turn();
            let result = events(first, second);
            first.end_turn(Work::WhatClientsWaitFor);
            second.end_turn(Work::WhatClientsWaitFor);
            result
        };
        self.driver.with_both(&other.driver, turn).await
    }

    /// Runs TTL, the quotas and retention now, and waits for them. With `grace_bytes_max`, no more is left in grace.
    pub async fn sweep(&self, grace_bytes_max: Option<u64>) {
        coop::consume_budget().await;
        let mut has_started = false;
        let mut turn = |driver: &mut Driver| {
            driver.begin_turn();
            if !std::mem::replace(&mut has_started, true) {
                driver.apply(|topic, _| topic.sweep_soon(grace_bytes_max));
            }
            driver.end_turn(Work::Everything);
            driver.is_sweeping()
        };
        while self.driver.with(&mut turn).await {
            yield_now().await;
        }
    }
}
