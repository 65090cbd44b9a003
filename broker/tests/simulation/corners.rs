//! Single cases that need the fake disk, and that the model does not cover.

use ebbline::client::Event;
use ebbline::model::subscription_type::SubscriptionType::Shared;
use ebbline::shard::OpenError;
use ebbline::wire::commands;
use ebbline::wire::message::{Entry, Metadata};
use serde_json::json;

use crate::brokers::Brokers;
use crate::user::{TOPIC, TOPICS};
use crate::world::{World, rest, simulate};

#[test]
fn a_schema_version_is_durable_before_a_client_learns_it() {
    for asks_for_a_producer in [true, false] {
        for seed in 0..10 {
            simulate(async {
                let mut world = World::new(seed, 0).await;
                world.call("PUT", TOPIC, ()).await.unwrap();
                let (mut connection, topic) = (world.connect().await.unwrap(), "t".into());
                let schema = commands::Schema { kind: 1, ..Default::default() };
                if asks_for_a_producer {
                    let command = |request_id| commands::Producer {
                        topic,
                        request_id,
                        schema: Some(schema),
                        ..Default::default()
                    };
                    connection.request::<commands::ProducerSuccess>(command).await.unwrap();
                } else {
                    let command = |request_id| commands::GetOrCreateSchema { topic, request_id, schema };
                    connection.request::<commands::GetOrCreateSchemaResponse>(command).await.unwrap();
                }
                world.reboot(None).await.unwrap();
                assert_eq!(world.get("/admin/v2/schemas/public/default/t/schema").await.unwrap()["type"], "STRING");
            });
        }
    }
}

#[test]
fn a_stored_topic_name_that_does_not_parse_stops_the_start() {
    for name in ["persistent://no namespace", "t"] {
        simulate(async {
            let mut world = World::new(1, 0).await;
            world.plant_topic(name, 7).await;
            assert!(matches!(world.reboot(None).await, Err(OpenError::Record(why)) if why.contains(name)));
        });
    }
}

#[test]
fn a_partition_that_an_earlier_release_left_without_its_parent_stays_usable() {
    simulate(async {
        let mut world = World::new(1, 0).await;
        world.plant_topic("persistent://public/default/t-partition-0", 7).await;
        world.reboot(None).await.unwrap();
        let mut connection = world.connect().await.unwrap();
        assert_eq!(connection.partitions("t-partition-0").await.unwrap(), ["t-partition-0"]);
        connection.subscribe("t-partition-0", "s", Shared, 0).await.unwrap();
        assert!(connection.subscribe("t-partition-1", "s", Shared, 1).await.is_err());
        world.call("DELETE", &format!("{TOPICS}/t-partition-0?force=true"), ()).await.unwrap();
    });
}

#[test]
fn a_release_that_takes_several_commits_is_counted_in_full() {
    const MESSAGES: u64 = 20_000;
    simulate(async {
        let world = World::new(1, 60_000).await;
        let mut connection = world.connect().await.unwrap();
        world.call("PUT", &format!("{TOPIC}/subscription/s"), json!({})).await.unwrap();
        connection.create_producer("t", 0, None).await.unwrap();
        let (entry, mut ids) = (Entry { metadata: Metadata::default(), payload: "x".into() }.encode(), Vec::new());
        (0..MESSAGES).for_each(|number| connection.publish(0, number, &entry));
        for _ in 0..MESSAGES {
            let Event::Receipt(receipt) = connection.event().await.unwrap() else { panic!("a send was refused") };
            ids.push(receipt.id);
        }
        connection.subscribe("t", "s", Shared, 0).await.unwrap();
        for some in ids.chunks(1000) {
            connection.acknowledge(0, some.iter().step_by(2).cloned().collect());
        }
        rest(1000).await;
        world.call("POST", &format!("{TOPIC}/trim"), ()).await.unwrap();
        let stats = world.get(&format!("{TOPIC}/internalStats")).await.unwrap();
        assert_eq!(stats["numberOfEntries"], MESSAGES / 2);
        assert_eq!(stats["totalSize"], MESSAGES / 2 * entry.len() as u64);
    });
}

#[test]
fn a_shard_closes_under_its_clients_and_leaves_nothing_running() {
    simulate(async {
        let mut world = World::new(1, 0).await;
        let mut connection = world.connect().await.unwrap();
        connection.subscribe("t", "s", Shared, 0).await.unwrap();
        connection.create_producer("t", 0, None).await.unwrap();
        connection.publish(0, 0, &Entry::default().encode());
        assert!(matches!(connection.event().await.unwrap(), Event::Receipt(_)));
        world.reopen().await;
        assert!(matches!(connection.event().await.unwrap(), Event::ProducerClosed(0)));
        assert!(matches!(connection.event().await.unwrap(), Event::ConsumerClosed(0)));
        assert!(connection.create_producer("t", 1, None).await.is_err());
        drop(connection);
        rest(2000).await;
        assert!(!world.keeps_former_shard());
        assert_eq!(world.get(&format!("{TOPIC}/stats")).await.unwrap()["subscriptions"]["s"]["msgBacklog"], 1);
    });
}

#[test]
fn a_deletion_that_a_crash_interrupts_takes_everything_or_nothing() {
    const SCHEMA: &str = "/admin/v2/schemas/public/default/t/schema";
    let mut outcomes = std::collections::BTreeSet::new();
    // Only a cut that tears the very first write leaves everything, so that step gets many seeds.
    for (seed, after) in (0..).zip((0..6).cycle().take(18).chain([0; 18])) {
        simulate(async {
            let mut world = World::new(seed, 0).await;
            // Enough for the deletion to take several writes.
            world.call("PUT", &format!("{TOPIC}/partitions"), 300).await.unwrap();
            world.call("POST", SCHEMA, json!({ "type": "STRING" })).await.unwrap();
            world.disk.cut_power_after(after);
            _ = world.unless_stopped(world.call("DELETE", &format!("{TOPIC}/partitions"), ())).await;
            world.reboot(None).await.unwrap();
            world.check_invariants().await;
            let topics = world.get(TOPICS).await.unwrap().as_array().unwrap().len();
            outcomes.insert((topics, world.get(SCHEMA).await.is_ok()));
        });
    }
    assert_eq!(outcomes, [(0, false), (300, true)].into());
}
