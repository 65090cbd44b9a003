//! The lock around a topic.
//!
//! Whoever has an event for a topic takes a turn on it, on its own thread. A turn is short, and
//! waiting for one blocks no thread.

use std::sync::Arc;

use tokio::task::{coop, yield_now};

use super::driver::{Driver, Stored, Work};
use super::peer::Unflushed;
use super::services::Services;
use super::turn_lock::TurnLock;
use super::wakeup::{Calls, Wakeup};
use crate::model::ids::TopicId;
use crate::model::name::TopicName;
use crate::model::policy::TopicPolicy;
use crate::topic::{Context, Inspection, Topic};

pub struct TopicHandle {
    pub name: TopicName,
    pub id: TopicId,
    pub services: Arc<Services>,
    driver: TurnLock<Driver>,
    wakeup: Arc<Wakeup>,
}

impl TopicHandle {
    /// `is_new` unless the catalogue has the topic already.
    pub(super) fn new(
        services: &Arc<Services>,
        calls: Arc<Calls>,
        stored: Stored,
        policy: TopicPolicy,
        is_new: bool,
    ) -> Arc<TopicHandle> {
        let (name, id) = (stored.name.clone(), stored.record.id);
        let wakeup = Wakeup::new(id, calls);
        let mut driver = Driver::new(services, stored, policy, wakeup.clone());
        if is_new {
            driver.apply(|topic, _| topic.save_record());
        }
        Arc::new(TopicHandle { name, id, services: services.clone(), driver: TurnLock::new(driver), wakeup })
    }

    pub(super) fn start(&self) {
        self.wakeup.start();
    }

    /// Has its lane give it a turn soon.
    pub(super) fn call(&self) {
        self.wakeup.call();
    }

    /// That turn. Returns whether it was the last.
    pub(super) async fn answer_call(&self, unflushed: &mut Unflushed) -> bool {
        let turn = |driver: &mut Driver| {
            driver.answer_call();
            driver.end_turn(Work::Everything, unflushed);
            driver.is_finished()
        };
        self.driver.with(turn).await
    }

    /// Takes a turn: runs `events`, and then what follows from them.
    pub async fn with<T>(&self, events: impl FnOnce(&mut Driver) -> T) -> T {
        self.with_unflushed(&mut Unflushed::default(), events).await
    }

    /// The same for one of several turns, whose output is written after the last.
    pub async fn with_unflushed<T>(&self, unflushed: &mut Unflushed, events: impl FnOnce(&mut Driver) -> T) -> T {
        // Someone who visits every topic never has to wait, and must still let others run.
        coop::consume_budget().await;
        let turn = |driver: &mut Driver| {
            driver.begin_turn();
            let result = events(driver);
            driver.end_turn(Work::WhatClientsWaitFor, unflushed);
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
        let mut unflushed = Unflushed::default();
        let turn = |first: &mut Driver, second: &mut Driver| {
            first.begin_turn();
            second.begin_turn();
            let result = events(first, second);
            first.end_turn(Work::WhatClientsWaitFor, &mut unflushed);
            second.end_turn(Work::WhatClientsWaitFor, &mut unflushed);
            result
        };
        self.driver.with_both(&other.driver, turn).await
    }

    /// Runs TTL, the quotas and retention now, and waits for them. With `grace_bytes_max`, no more is left in grace.
    pub async fn sweep(&self, grace_bytes_max: Option<u64>) {
        coop::consume_budget().await;
        let mut has_started = false;
        loop {
            let mut unflushed = Unflushed::default();
            let turn = |driver: &mut Driver| {
                driver.begin_turn();
                if !std::mem::replace(&mut has_started, true) {
                    driver.apply(|topic, _| topic.sweep_soon(grace_bytes_max));
                }
                driver.end_turn(Work::Everything, &mut unflushed);
                driver.is_sweeping()
            };
            if !self.driver.with(turn).await {
                return;
            }
            drop(unflushed);
            yield_now().await;
        }
    }
}
