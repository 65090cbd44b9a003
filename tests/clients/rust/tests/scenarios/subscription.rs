use std::collections::BTreeMap;
use std::time::Duration;

use pulsar::SubType;
use serde_json::json;

use crate::harness::*;

#[tokio::test]
async fn shared() {
    let s = Scenario::start().await;
    let builder = s.consumer(SubType::Shared).with_batch_size(6);
    let (mut first, mut second) = (builder.clone().build().await.unwrap(), builder.build().await.unwrap());
    s.await_permits(2).await;
    send(&mut s.producer().await, &numbers(0..100)).await;

    let shares = split([&mut first, &mut second], 100).await;
    assert!(shares.iter().all(|share| !share.is_empty()));
    assert_eq!(sorted_texts(&shares.into_iter().flatten().collect::<Vec<_>>()), numbers(0..100));
    s.await_backlog(0).await;
}

#[tokio::test]
async fn priorities() {
    let s = Scenario::start().await;
    let at_level = |level| s.consumer(SubType::Shared).with_options(earliest().with_priority_level(level)).build();
    let (mut standby, mut preferred) = (at_level(1).await.unwrap(), at_level(0).await.unwrap());
    s.await_permits(2).await;
    send(&mut s.producer().await, &numbers(0..20)).await;

    preferred.expect(&numbers(0..20)).await;
    preferred.close().await.unwrap();
    standby.expect(&numbers(0..20)).await;
}

#[tokio::test]
async fn unacked_limit() {
    let s = Scenario::start().await;
    s.set_policy("maxUnackedMessagesPerConsumer", json!(10));
    let mut consumer = s.subscribe(SubType::Shared).await;
    send(&mut s.producer().await, &numbers(0..20)).await;

    let held = consumer.expect(&numbers(0..10)).await;
    consumer.expect_nothing().await;
    assert!(consumer.get_stats().await.unwrap()[0].blocked_consumer_on_unacked_msgs());
    ack(&mut consumer, &held).await;
    consumer.expect(&numbers(10..20)).await;
}

#[tokio::test]
async fn failover() {
    let s = Scenario::start().await;
    let named = |name| s.consumer(SubType::Failover).with_consumer_name(name).build();
    let (mut leader, mut standby) = (named("a").await.unwrap(), named("b").await.unwrap());
    send(&mut s.producer().await, &numbers(0..10)).await;

    let messages = leader.expect(&numbers(0..10)).await;
    ack(&mut leader, &messages[..4]).await;
    s.await_backlog(6).await;
    standby.expect_nothing().await;
    leader.close().await.unwrap();
    standby.expect(&numbers(4..10)).await;
}

#[tokio::test]
async fn key_shared() {
    let s = Scenario::start().await;
    let (mut first, mut producer) = (s.subscribe(SubType::KeyShared).await, s.producer().await);
    send_keyed(&mut producer, "stuck", "first of its key").await;
    first.expect_one("first of its key").await;

    // The message that is still unacknowledged holds up no other key.
    let mut second = s.subscribe(SubType::KeyShared).await;
    for (index, text) in numbers(0..120).iter().enumerate() {
        send_keyed(&mut producer, &format!("key-{}", index % 40), text).await;
    }
    for share in split([&mut first, &mut second], 120).await {
        let mut by_key = BTreeMap::<_, Vec<_>>::new();
        for message in &share {
            by_key.entry(message.key()).or_default().push(text(message));
        }
        assert!(!by_key.is_empty());
        assert!(by_key.values().all(|texts| texts.len() == 3 && texts.is_sorted()), "{by_key:?}");
    }
    s.await_backlog(1).await;

    send_keyed(&mut producer, "stuck", "second of its key").await;
    second.expect_nothing().await;
    first.close().await.unwrap();
    second.expect(&["first of its key", "second of its key"]).await;
}

#[tokio::test]
async fn consumer_stats() {
    let s = Scenario::start().await;
    let mut consumer = s.consumer(SubType::Shared).with_consumer_name("worker").build().await.unwrap();
    send(&mut s.producer().await, &numbers(0..5)).await;
    let messages = consumer.receive(5).await;
    ack(&mut consumer, &messages[..2]).await;
    s.await_backlog(3).await;

    let stats = consumer.get_stats().await.unwrap().remove(0);
    assert_eq!((stats.consumer_name(), stats.r#type()), ("worker", "Shared"));
    assert_eq!((stats.unacked_messages(), stats.msg_backlog(), stats.available_permits()), (3, 3, 995));
}

#[tokio::test]
async fn delayed_delivery() {
    let s = Scenario::start().await;
    let (mut consumer, mut producer) = (s.subscribe(SubType::Shared).await, s.producer().await);
    let sent = now_ms();
    for (text, seconds) in [("in an hour", 3600), ("now", 0), ("soon", 1)] {
        let message = producer.create_message().with_content(text).delay(Duration::from_secs(seconds)).unwrap();
        message.send_non_blocking().await.unwrap().await.unwrap();
    }

    consumer.expect(&["now", "soon"]).await;
    assert!(now_ms() >= sent + 1000);
    consumer.expect_nothing().await;
}
