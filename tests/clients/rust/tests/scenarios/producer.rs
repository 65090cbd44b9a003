use std::pin::pin;

use pulsar::compression::Compression;
use pulsar::proto::{ProducerAccessMode, Schema, schema};
use pulsar::{ProducerOptions, SubType};
use serde_json::json;
use tokio::time::timeout;

use crate::harness::*;

#[tokio::test]
async fn produce_consume() {
    let s = Scenario::start().await;
    let (mut consumer, mut producer) = (s.subscribe(SubType::Exclusive).await, s.producer().await);
    let sent = producer.create_message().with_content("hello").with_key("key").with_property("colour", "grün");
    let receipt = sent.event_time(1_700_000_000_000).send_non_blocking().await.unwrap().await.unwrap();

    let message = consumer.expect_one("hello").await;
    assert_eq!(position(message.message_id()), position(&receipt.message_id.unwrap()));
    assert_eq!(message.key().unwrap(), "key");
    assert_eq!(property(&message, "colour"), "grün");
    assert_eq!(message.metadata().event_time, Some(1_700_000_000_000));
    consumer.ack(&message).await.unwrap();
    s.await_backlog(0).await;

    assert_refused(s.consumer(SubType::Exclusive).build::<Vec<u8>>().await, "ConsumerBusy");
    consumer.unsubscribe().await.unwrap();
    assert!(s.subscription_stats().is_null());
}

#[tokio::test]
async fn batching_compression() {
    let s = Scenario::start().await;
    // It asks for fewer messages at a time than a batch has.
    let mut consumer = s.consumer(SubType::Exclusive).with_batch_size(10).build().await.unwrap();
    for codec in [
        Compression::None,
        Compression::Lz4(Default::default()),
        Compression::Zlib(Default::default()),
        Compression::Zstd(Default::default()),
        Compression::Snappy(Default::default()),
    ] {
        let options = ProducerOptions { batch_size: Some(50), compression: Some(codec), ..Default::default() };
        send(&mut s.try_producer(options).await.unwrap(), &numbers(0..50)).await;
        let messages = consumer.expect(&numbers(0..50)).await;
        assert_eq!(messages[49].message_id().batch_index, Some(49));
        ack(&mut consumer, &messages).await;
    }
    s.await_backlog(0).await;
}

#[tokio::test]
async fn access_modes() {
    let s = Scenario::start().await;
    let mut consumer = s.subscribe(SubType::Exclusive).await;
    let create = |mode| s.try_producer(ProducerOptions { access_mode: Some(mode as i32), ..Default::default() });
    let mut owner = create(ProducerAccessMode::Exclusive).await.unwrap();
    assert_refused(create(ProducerAccessMode::Exclusive).await, "ProducerFenced");
    assert_refused(create(ProducerAccessMode::Shared).await, "ProducerBusy");
    send(&mut owner, &["owner"]).await;

    let mut usurper = create(ProducerAccessMode::ExclusiveWithFencing).await.unwrap();
    let fenced = async { owner.send_non_blocking("fenced").await?.await };
    assert_refused(timeout(PATIENCE, fenced).await.unwrap(), "ProducerFenced");

    let mut waiting = pin!(create(ProducerAccessMode::WaitForExclusive));
    assert!(timeout(QUIET, &mut waiting).await.is_err());
    send(&mut usurper, &["usurper"]).await;
    usurper.close().await.unwrap();
    send(&mut timeout(PATIENCE, waiting).await.unwrap().unwrap(), &["heir"]).await;
    consumer.expect(&["owner", "usurper", "heir"]).await;
}

/// The client numbers each producer's messages from 0, so a successor of the same name repeats the numbers.
#[tokio::test]
async fn deduplication() {
    let s = Scenario::start().await;
    s.set_policy("deduplication", json!(true));
    let mut consumer = s.subscribe(SubType::Exclusive).await;
    for texts in [&["a", "b"][..], &["a again", "b again", "c"]] {
        let mut producer = s.client.producer().with_topic(&s.topic).with_name("writer").build().await.unwrap();
        send(&mut producer, texts).await;
        producer.close().await.unwrap();
    }
    consumer.expect(&["a", "b", "c"]).await;
}

#[tokio::test]
async fn schemas() {
    let s = Scenario::start().await;
    let record = |fields| Schema {
        r#type: schema::Type::Json as i32,
        schema_data: json!({"type": "record", "name": "User", "fields": fields}).to_string().into(),
        ..Default::default()
    };
    let create = |schema| s.try_producer(ProducerOptions { schema: Some(schema), ..Default::default() });
    let name = json!({"name": "name", "type": "string"});
    let versions = [record(json!([name])), record(json!([name, {"name": "age", "type": "int", "default": 0}]))];
    let options = earliest().with_schema(versions[0].clone());
    let mut consumer = s.consumer(SubType::Exclusive).with_options(options).build().await.unwrap();

    for (version, schema) in (0u64..).zip(versions) {
        send(&mut create(schema.clone()).await.unwrap(), &[r#"{"name": "Ada"}"#]).await;
        let stamp = consumer.receive(1).await[0].metadata().schema_version.clone();
        assert_eq!(stamp, Some(version.to_be_bytes().to_vec()));
        assert_eq!(consumer.get_schema(&s.topic, stamp).await.unwrap().unwrap().schema_data, schema.schema_data);
    }
    assert_refused(create(record(json!([{"name": "name", "type": "long"}]))).await, "IncompatibleSchema");
}

#[tokio::test]
async fn backlog_quota() {
    // Leaves one message in the backlog, which is larger than the quota.
    let over_quota = async |policy: &str| {
        let s = Scenario::start().await;
        s.set_policy("backlogQuota", json!({"limitSize": 10_000, "policy": policy}));
        let (mut consumer, mut producer) = (s.subscribe(SubType::Exclusive).await, s.producer().await);
        send(&mut producer, &["x".repeat(20_000)]).await;
        let large = consumer.receive(1).await;
        (s, producer, consumer, large)
    };

    let (_s, mut producer, mut consumer, large) = over_quota("producer_request_hold").await;
    let mut receipt = producer.send_non_blocking("held").await.unwrap();
    assert!(timeout(QUIET, &mut receipt).await.is_err());
    ack(&mut consumer, &large).await;
    timeout(PATIENCE, receipt).await.unwrap().unwrap();
    consumer.expect_one("held").await;

    let (s, mut producer, mut consumer, large) = over_quota("producer_exception").await;
    let refused = timeout(PATIENCE, producer.send_non_blocking("refused").await.unwrap()).await.unwrap();
    assert_refused(refused, "ProducerBlockedQuotaExceededException");
    assert_refused(s.try_producer(Default::default()).await, "ProducerBlockedQuotaExceededException");
    ack(&mut consumer, &large).await;
    s.await_backlog(0).await;
    send(&mut producer, &["accepted"]).await;
    consumer.expect_one("accepted").await;
}
