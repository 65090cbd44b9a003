use pulsar::SubType;

use crate::harness::*;

#[tokio::test]
async fn cumulative_ack() {
    let s = Scenario::start().await;
    let mut consumer = s.subscribe(SubType::Exclusive).await;
    send(&mut s.producer().await, &numbers(0..10)).await;
    let messages = consumer.expect(&numbers(0..10)).await;
    consumer.cumulative_ack(&messages[5]).await.unwrap();
    s.await_backlog(4).await;
    consumer.close().await.unwrap();

    s.subscribe(SubType::Exclusive).await.expect(&numbers(6..10)).await;
}

#[tokio::test]
async fn negative_ack() {
    let s = Scenario::start().await;
    let mut consumer = s.subscribe(SubType::Shared).await;
    send(&mut s.producer().await, &["bad", "merely slow"]).await;
    let messages = consumer.expect(&["bad", "merely slow"]).await;

    consumer.nack(&messages[0]).await.unwrap();
    consumer.expect_one("bad").await;
    consumer.expect_nothing().await;
    ack(&mut consumer, &messages).await;
    s.await_backlog(0).await;
}
