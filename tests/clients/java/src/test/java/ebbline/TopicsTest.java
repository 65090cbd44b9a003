package ebbline;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import java.net.URI;
import java.util.List;
import java.util.concurrent.TimeUnit;
import org.apache.pulsar.client.api.Message;
import org.apache.pulsar.client.api.MessageId;
import org.apache.pulsar.client.api.PulsarClientException;
import org.apache.pulsar.client.api.SubscriptionInitialPosition;
import org.apache.pulsar.common.policies.data.AutoSubscriptionCreationOverride;
import org.apache.pulsar.common.policies.data.AutoTopicCreationOverride;
import org.junit.jupiter.api.Test;

/** Kinds of topic, and the ways of finding them. */
class TopicsTest extends Scenario {
    @Test
    void partitioned() throws Exception {
        admin.topics().createPartitionedTopic(topic, 2);
        var consumer = consumer().autoUpdatePartitionsInterval(1, TimeUnit.SECONDS).subscribe();
        publish(4);
        assertEquals(numbers(0, 4), sorted(acknowledge(consumer, receive(consumer, 4))));
        admin.topics().updatePartitionedTopic(topic, 3);
        publish(6);
        var messages = receive(consumer, 6);
        assertEquals(numbers(0, 6), sorted(messages));
        assertEquals(3, messages.stream().map(Message::getTopicName).distinct().count());
    }

    @Test
    void nonPersistent() throws Exception {
        topic = "non-" + topic;
        var producer = producer().create();
        producer.send("unheard");
        var consumer = consumer().subscriptionInitialPosition(SubscriptionInitialPosition.Earliest).subscribe();
        eventually(() -> subscriptionStats().getConsumers().get(0).getAvailablePermits() > 0);
        send(producer, numbers(0, 5));
        assertEquals(numbers(0, 5), values(acknowledge(consumer, receive(consumer, 5))));
    }

    @Test
    void multiTopic() throws Exception {
        admin.topics().createPartitionedTopic(topic("0"), 2);
        var consumer = subscriber().topic(topic("0"), topic("1"), topic("2")).subscribe();
        for (var name : numbers(0, 3)) {
            producer().topic(topic(name)).create().send(name);
        }
        assertEquals(numbers(0, 3), sorted(receive(consumer, 3)));
    }

    @Test
    void pattern() throws Exception {
        producer().topic(topic("other")).create().send("-1");
        producer().topic(topic("log-0")).create().send("0");
        var consumer = subscriber().topicsPattern(topic("log-.*")).patternAutoDiscoveryPeriod(1, TimeUnit.SECONDS)
            .subscriptionInitialPosition(SubscriptionInitialPosition.Earliest).subscribe();
        admin.topics().createPartitionedTopic(topic("log-1"), 2);
        producer().topic(topic("log-1")).create().send("1");
        assertEquals(numbers(0, 2), sorted(receive(consumer, 2)));
        assertQuiet(consumer);
    }

    /** The client polls once a minute by default, and counts on the broker to tell it sooner. */
    @Test
    void patternFindsANewTopicWithoutPolling() throws Exception {
        var consumer = subscriber().topicsPattern(topic("log-.*")).patternAutoDiscoveryPeriod(1, TimeUnit.HOURS)
            .subscriptionInitialPosition(SubscriptionInitialPosition.Earliest).subscribe();
        producer().topic(topic("log-new")).create().send("found");
        assertReceives(List.of("found"), consumer);
    }

    @Test
    void termination() throws Exception {
        var consumer = consumer().subscribe();
        var producer = producer().create();
        var last = producer.send("last");
        assertEquals(last, admin.topics().terminateTopic(topic));
        assertThrows(PulsarClientException.TopicTerminatedException.class, () -> producer.send("more"));
        assertThrows(PulsarClientException.TopicTerminatedException.class, producer()::create);
        assertFalse(consumer.hasReachedEndOfTopic());
        consumer.acknowledge(next(consumer));
        eventually(consumer::hasReachedEndOfTopic);
        eventually(readerAt(MessageId.latest).create()::hasReachedEndOfTopic);
    }

    @Test
    void httpLookup() throws Exception {
        reconnect(clientOf(ADMIN_URL));
        admin.topics().createPartitionedTopic(topic, 2);
        var consumer = subscriber().topicsPattern(topic(".*")).subscribe();
        publish(4);
        assertEquals(numbers(0, 4), sorted(receive(consumer, 4)));
        producer().topic(topic("odd name:$#%")).create().send("x");
        assertTrue(admin.topics().getList(namespace).contains(topic("odd name:$#%")));
    }

    /** A port mapping needs no setting: the client stays on the address that it was given. */
    @Test
    void advertisedAddress() throws Exception {
        try (var mapping = new PortMapping(URI.create(URL))) {
            reconnect(clientOf(mapping.url()));
            var payload = "x".repeat(100_000);
            producer().create().send(payload);
            assertTrue(mapping.bytesToBroker() > payload.length());
        }
    }

    @Test
    void creationFollowsTheNamespacesPolicy() throws Exception {
        admin.namespaces().setAutoTopicCreation(namespace,
            AutoTopicCreationOverride.builder().allowAutoTopicCreation(false).build());
        assertThrows(PulsarClientException.TopicDoesNotExistException.class, producer()::create);
        admin.namespaces().setAutoTopicCreation(namespace, AutoTopicCreationOverride.builder()
            .allowAutoTopicCreation(true).topicType("partitioned").defaultNumPartitions(3).build());
        // A client shares its lookups in flight, and may answer the next with the refusal of the last.
        reconnect(clientOf(URL));
        assertEquals(3, producer().create().getNumOfPartitions());
        admin.namespaces().setAutoSubscriptionCreation(namespace,
            AutoSubscriptionCreationOverride.builder().allowAutoSubscriptionCreation(false).build());
        assertThrows(PulsarClientException.SubscriptionNotFoundException.class,
            subscriber().topic(topic + "-partition-0")::subscribe);
    }
}
