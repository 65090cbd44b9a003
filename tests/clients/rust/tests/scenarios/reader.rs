use std::time::Duration;

use pulsar::{ConsumerOptions, ProducerOptions, SubType};
use serde_json::Value;

use crate::harness::*;

#[tokio::test]
async fn reader() {
    let s = Scenario::start_retaining().await;
    let mut producer = s.producer().await;
    let ids = send(&mut producer, &numbers(0..10)).await;
    s.reader(earliest()).await.expect(&numbers(0..10)).await;
    s.reader(ConsumerOptions::default().starting_on_message(ids[4].clone())).await.expect(&numbers(4..10)).await;

    let mut latest = s.reader(ConsumerOptions::default()).await;
    send(&mut producer, &["new"]).await;
    latest.expect_one("new").await;
}

#[tokio::test]
async fn seek_by_id() {
    let s = Scenario::start_retaining().await;
    let ids = send(&mut s.producer().await, &numbers(0..10)).await;
    let mut reader = s.reader(earliest()).await;
    reader.expect(&numbers(0..10)).await;
    reader.seek(Some(ids[3].clone()), None).await.unwrap();
    reader.expect(&numbers(3..10)).await;

    let mut consumer = s.subscribe(SubType::Shared).await;
    let messages = consumer.expect(&numbers(0..10)).await;
    ack(&mut consumer, &messages).await;
    s.await_backlog(0).await;
    consumer.seek(None, Some(ids[6].clone()), None, s.client.clone()).await.unwrap();
    assert_eq!(sorted_texts(&consumer.receive(4).await), numbers(6..10));
}

#[tokio::test]
async fn seek_by_time() {
    let s = Scenario::start_retaining().await;
    let mut producer = s.producer().await;
    send(&mut producer, &numbers(0..5)).await;
    // Publish times are in whole milliseconds.
    tokio::time::sleep(Duration::from_millis(2)).await;
    let between = now_ms();
    send(&mut producer, &numbers(5..10)).await;

    let mut reader = s.reader(earliest()).await;
    reader.expect(&numbers(0..10)).await;
    reader.seek(None, Some(between)).await.unwrap();
    reader.expect(&numbers(5..10)).await;
}

#[tokio::test]
async fn last_message_id() {
    let s = Scenario::start().await;
    let mut consumer = s.subscribe(SubType::Exclusive).await;
    assert_eq!(consumer.get_last_message_id().await.unwrap()[0].entry_id as i64, -1);

    let mut producer = s.try_producer(ProducerOptions { batch_size: Some(3), ..Default::default() }).await.unwrap();
    let ids = send(&mut producer, &["a", "b", "c"]).await;
    let last = consumer.get_last_message_id().await.unwrap().remove(0);
    assert_eq!((position(&last), last.batch_index), (position(&ids[2]), Some(2)));
}

/// Nothing is batched, because the client ignores the marks that leave out part of a batch.
#[tokio::test]
async fn compaction() {
    let s = Scenario::start_retaining().await;
    let mut producer = s.producer().await;
    for (key, text) in [("a", "a1"), ("b", "b1"), ("a", "a2"), ("b", "")] {
        send_keyed(&mut producer, key, text).await;
    }

    s.admin("PUT", "compaction", Value::Null);
    eventually("compaction has ended", || s.admin("GET", "compaction", Value::Null)["status"] == "SUCCESS").await;
    send_keyed(&mut producer, "a", "a3").await;
    s.reader(earliest()).await.expect(&["a1", "b1", "a2", "", "a3"]).await;
    s.reader(earliest().read_compacted(true)).await.expect(&["a2", "a3"]).await;
}
