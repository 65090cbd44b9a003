use std::collections::BTreeSet;
use std::time::Duration;

use futures::StreamExt;
use pulsar::SubType;
use serde_json::{Value, json};
use tokio::time::timeout;

use crate::harness::*;

#[tokio::test]
async fn partitioned() {
    let s = Scenario::start().await;
    s.admin("PUT", "partitions", json!(3));
    let mut consumer = s.subscribe(SubType::Shared).await;
    send(&mut s.producer().await, &numbers(0..12)).await;

    let messages = consumer.receive(12).await;
    assert_eq!(sorted_texts(&messages), numbers(0..12));
    assert_eq!(messages.iter().map(|message| &message.topic).collect::<BTreeSet<_>>().len(), 3);
    ack(&mut consumer, &messages).await;
    let backlog = || s.admin("GET", "partitioned-stats", Value::Null)["subscriptions"]["sub"]["msgBacklog"].take();
    eventually("no partition has a backlog", || backlog() == 0).await;

    s.admin("POST", "partitions", json!(5));
    assert_eq!(s.producer().await.partitions().unwrap().len(), 5);
}

#[tokio::test]
async fn non_persistent() {
    let mut s = Scenario::start().await;
    s.topic.insert_str(0, "non-");
    let mut producer = s.producer().await;
    send(&mut producer, &["unheard"]).await;

    let mut consumer = s.subscribe(SubType::Exclusive).await;
    s.await_permits(1).await;
    send(&mut producer, &numbers(0..10)).await;
    consumer.expect(&numbers(0..10)).await;
}

#[tokio::test]
async fn multi_topic() {
    let s = Scenario::start().await;
    let topics = [s.topic.clone(), format!("{}-other", s.topic)];
    let mut consumer = s.subscriber(SubType::Exclusive).with_topics(&topics).build().await.unwrap();
    for topic in &topics {
        s.client.send(topic, topic.as_str()).await.unwrap().await.unwrap();
        let message = consumer.expect_one(topic).await;
        assert_eq!(&message.topic, topic);
        consumer.ack(&message).await.unwrap();
    }
    s.await_backlog(0).await;
}

#[tokio::test]
async fn pattern() {
    let s = Scenario::start_retaining().await;
    let send_to = async |name: &str| {
        s.client.send(format!("persistent://{}/{name}", s.namespace), name).await.unwrap().await.unwrap();
    };
    send_to("orders-old").await;
    send_to("invoices").await;

    let builder = s.subscriber(SubType::Shared).with_topic_regex("/orders-".parse().unwrap());
    let builder = builder.with_lookup_namespace(&s.namespace).with_topic_refresh(Duration::from_millis(100));
    let mut consumer = builder.build().await.unwrap();
    consumer.expect_one("orders-old").await;
    send_to("orders-new").await;
    consumer.expect_one("orders-new").await;
    consumer.expect_nothing().await;
}

#[tokio::test]
async fn termination() {
    let s = Scenario::start().await;
    let (mut consumer, mut producer) = (s.subscribe(SubType::Exclusive).await, s.producer().await);
    send(&mut producer, &["a", "b"]).await;

    s.admin("POST", "terminate", Value::Null);
    let late = timeout(PATIENCE, producer.send_non_blocking("late").await.unwrap()).await.unwrap();
    assert_refused(late, "TopicTerminatedError");
    assert_refused(s.try_producer(Default::default()).await, "TopicTerminatedError");

    let messages = consumer.expect(&["a", "b"]).await;
    ack(&mut consumer, &messages).await;
    assert!(timeout(PATIENCE, consumer.next()).await.unwrap().is_none());
}

#[tokio::test]
async fn unload_reconnect() {
    let s = Scenario::start().await;
    let (mut consumer, mut producer) = (s.subscribe(SubType::Exclusive).await, s.producer().await);
    send(&mut producer, &["acknowledged", "open"]).await;
    let messages = consumer.expect(&["acknowledged", "open"]).await;
    ack(&mut consumer, &messages[..1]).await;
    s.await_backlog(1).await;

    s.admin("PUT", "unload", Value::Null);
    consumer.expect_one("open").await;
    send(&mut producer, &["after"]).await;
    consumer.expect_one("after").await;
}
