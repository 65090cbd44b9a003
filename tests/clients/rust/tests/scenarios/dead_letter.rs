use pulsar::SubType;
use pulsar::consumer::DeadLetterPolicy;
use serde_json::json;

use crate::harness::*;

/// Fails a message `deliveries` times, and returns the dead letter that it must then become.
async fn poison(s: &Scenario, consumer: &mut Consumer, deliveries: usize) -> Message {
    let mut producer = s.producer().await;
    send_keyed(&mut producer, "key", "poison").await;
    for _ in 0..deliveries {
        let message = consumer.expect_one("poison").await;
        consumer.nack(&message).await.unwrap();
    }
    s.await_backlog(0).await;
    send_keyed(&mut producer, "key", "next").await;
    consumer.expect_one("next").await;

    let letters = s.subscriber(SubType::Shared).with_topic(format!("{}-sub-DLQ", s.topic));
    let letter = letters.build().await.unwrap().expect_one("poison").await;
    assert_eq!(letter.key().unwrap(), "key");
    assert_eq!(property(&letter, "REAL_TOPIC"), s.topic);
    letter
}

#[tokio::test]
async fn client_dead_letter() {
    let s = Scenario::start().await;
    let policy = DeadLetterPolicy { max_redeliver_count: 2, dead_letter_topic: format!("{}-sub-DLQ", s.topic) };
    let mut consumer = s.consumer(SubType::Shared).with_dead_letter_policy(policy).build().await.unwrap();
    poison(&s, &mut consumer, 2).await;
}

#[tokio::test]
async fn broker_dead_letter() {
    for kind in [SubType::Exclusive, SubType::Shared, SubType::Failover, SubType::KeyShared] {
        let s = Scenario::start().await;
        let route = format!("/ebbline/v1/namespaces/{}/dead-letter-policy", s.namespace);
        http("PUT", &route, json!({"maxRedeliverCount": 2}));
        let letter = poison(&s, &mut s.subscribe(kind).await, 3).await;
        assert_eq!(property(&letter, "DLQ_REASON"), "nack", "{kind:?}");
    }
}
