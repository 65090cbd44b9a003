package ebbline;

import static org.junit.jupiter.api.Assertions.assertAll;
import static org.junit.jupiter.api.Assertions.assertArrayEquals;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertTrue;

import java.util.List;
import java.util.Map;
import org.apache.pulsar.client.admin.Topics;
import org.apache.pulsar.client.api.CompressionType;
import org.apache.pulsar.client.api.Message;
import org.apache.pulsar.client.api.MessageId;
import org.apache.pulsar.client.api.Schema;
import org.junit.jupiter.api.Test;

/** The admin client on subscriptions and their backlogs. */
class AdminSubscriptionsTest extends Scenario {
    private final Topics topics = admin.topics();

    private List<String> peek(int count) throws Exception {
        return topics.peekMessages(topic, "s", count).stream().map(Message::getData).map(Schema.STRING::decode)
            .toList();
    }

    @Test
    void subscriptionIsCreatedAtAMessageAndDeleted() throws Exception {
        var ids = publish(4);
        topics.createSubscription(topic, "s", ids.get(2), false, Map.of("a", "1"));
        assertStatus(409, () -> topics.createSubscription(topic, "s", MessageId.latest));
        assertEquals(Map.of("a", "1"), topics.getSubscriptionProperties(topic, "s"));
        topics.updateSubscriptionProperties(topic, "s", Map.of("b", "2"));
        assertEquals(Map.of("b", "2"), subscriptionStats().getSubscriptionProperties());
        var consumer = consumer().subscribe();
        assertReceives(numbers(2, 4), consumer);
        assertStatus(412, () -> topics.deleteSubscription(topic, "s"));
        consumer.close();
        topics.deleteSubscription(topic, "s");
        assertStatus(404, () -> topics.deleteSubscription(topic, "s"));
    }

    @Test
    void namesMayNeedEscaping() throws Exception {
        topic = topic("a b+c%d:é");
        var name = "a b/c+d%e:é";
        consumer().subscriptionName(name).subscribe().close();
        assertEquals(List.of(name), topics.getSubscriptions(topic));
        topics.deleteSubscription(topic, name);
    }

    @Test
    void peekShowsMetadataAndOpensBatches() throws Exception {
        topics.createSubscription(topic, "s", MessageId.latest);
        long before = System.currentTimeMillis();
        var id = producer().producerName("p").compressionType(CompressionType.LZ4).compressionMinMsgBodySize(0)
            .create().newMessage().value("single").key("k").property("Mixed-Case", "é").eventTime(1234).send();
        send(batcher().compressionType(CompressionType.ZLIB).compressionMinMsgBodySize(0).create(), numbers(0, 2));
        assertEquals(List.of("single", "0", "1"), peek(10));
        var message = topics.peekMessages(topic, "s", 1).get(0);
        assertAll(
            () -> assertEquals(id, message.getMessageId()),
            () -> assertEquals("k", message.getKey()),
            () -> assertEquals("p", message.getProducerName()),
            () -> assertEquals("é", message.getProperty("Mixed-Case")),
            () -> assertEquals(1234, message.getEventTime()),
            () -> assertTrue(message.getPublishTime() >= before),
            () -> assertArrayEquals(new byte[8], message.getSchemaVersion()));
    }

    @Test
    void skipAcknowledgesTheOldest() throws Exception {
        topics.createSubscription(topic, "s", MessageId.latest);
        publish(5);
        topics.skipMessages(topic, "s", 2);
        assertEquals(numbers(2, 5), peek(10));
        topics.skipAllMessages(topic, "s");
        assertEquals(List.of(), peek(10));
        assertStatus(404, () -> topics.skipAllMessages(topic, "missing"));
    }

    @Test
    void expiryGoesByPositionOrByAge() throws Exception {
        topics.createSubscription(topic, "s", MessageId.latest);
        var ids = publish(6);
        topics.expireMessages(topic, "s", ids.get(1), false);
        assertEquals(numbers(2, 6), peek(10));
        topics.expireMessages(topic, "s", ids.get(3), true);
        assertEquals(numbers(3, 6), peek(10));
        topics.expireMessagesForAllSubscriptions(topic, 3600);
        assertEquals(3, backlog());
        instantBetween();
        topics.expireMessages(topic, "s", 0);
        assertEquals(6, subscriptionStats().getTotalMsgExpired());
        assertStatus(404, () -> topics.expireMessages(topic, "missing", 0));
    }

    @Test
    void resetMovesAConnectedConsumer() throws Exception {
        var consumer = consumer().subscribe();
        var producer = producer().create();
        var ids = send(producer, numbers(0, 3));
        long middle = instantBetween();
        send(producer, numbers(3, 6));
        receive(consumer, 6);
        topics.resetCursor(topic, "s", middle);
        assertReceives(numbers(3, 6), consumer);
        topics.resetCursor(topic, "s", ids.get(1));
        assertReceives(numbers(1, 6), consumer);
        topics.resetCursor(topic, "s", ids.get(1), true);
        assertReceives(numbers(2, 6), consumer);
        topics.resetCursor(topic, "s", MessageId.latest);
        assertEquals(0, backlog());
        assertStatus(404, () -> topics.resetCursor(topic, "missing", middle));
    }

    @Test
    void resetReachesIntoABatch() throws Exception {
        topics.createSubscription(topic, "s", MessageId.latest);
        var ids = send(batcher().create(), numbers(0, 5));
        topics.resetCursor(topic, "s", ids.get(3));
        assertReceives(numbers(3, 5), consumer().subscribe());
    }

    @Test
    void aPartitionedTopicTakesWhatNeedsNoPosition() throws Exception {
        topics.createPartitionedTopic(topic, 2);
        topics.createSubscription(topic, "s", MessageId.latest);
        publish(4);
        assertStatus(405, () -> peek(1));
        assertStatus(405, () -> topics.skipMessages(topic, "s", 1));
        topics.skipAllMessages(topic, "s");
        assertEquals(0, topics.getPartitionedStats(topic, false).getBacklogSize());
        topics.resetCursor(topic, "s", 0);
        assertEquals(numbers(0, 4), sorted(receive(consumer().subscribe(), 4)));
    }
}
