package ebbline;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import java.util.List;
import java.util.Map;
import java.util.Set;
import org.apache.pulsar.client.admin.Topics;
import org.apache.pulsar.client.api.MessageId;
import org.apache.pulsar.client.api.MessageIdAdv;
import org.apache.pulsar.client.api.ProducerAccessMode;
import org.apache.pulsar.client.api.PulsarClientException;
import org.apache.pulsar.client.api.Schema;
import org.apache.pulsar.client.api.SubscriptionInitialPosition;
import org.apache.pulsar.client.api.SubscriptionType;
import org.junit.jupiter.api.Test;

/** The admin client on topics and their statistics. */
class AdminTopicsTest extends Scenario {
    private final Topics topics = admin.topics();

    @Test
    void topicIsCreatedListedAndDeleted() throws Exception {
        assertStatus(404, () -> topics.getStats(topic));
        assertStatus(404, () -> topics.createNonPartitionedTopic("persistent://" + namespace + "-missing/t"));
        topics.createNonPartitionedTopic(topic, Map.of("a", "1"));
        assertStatus(409, () -> topics.createNonPartitionedTopic(topic));
        assertStatus(409, () -> topics.createPartitionedTopic(topic, 2));
        assertEquals(List.of(topic), topics.getList(namespace));
        assertEquals(0, topics.getPartitionedTopicMetadata(topic).partitions);
        topics.updateProperties(topic, Map.of("b", "2"));
        topics.removeProperties(topic, "a");
        assertEquals(Map.of("b", "2"), topics.getProperties(topic));
        var producer = producer().create();
        assertStatus(412, () -> topics.delete(topic));
        producer.close();
        topics.delete(topic);
        assertStatus(404, () -> topics.delete(topic));
        assertStatus(404, () -> topics.unload(topic));
    }

    @Test
    void partitionedTopicOnlyGrows() throws Exception {
        topics.createPartitionedTopic(topic, 2, Map.of("a", "1"));
        assertStatus(409, () -> topics.createPartitionedTopic(topic, 2));
        assertStatus(422, () -> topics.updatePartitionedTopic(topic, 1));
        topics.updatePartitionedTopic(topic, 3);
        topics.createMissedPartitions(topic);
        assertEquals(3, topics.getPartitionedTopicMetadata(topic).partitions);
        assertEquals(Map.of("a", "1"), topics.getProperties(topic));
        assertEquals(List.of(topic), topics.getPartitionedTopicList(namespace));
        assertEquals(3, topics.getList(namespace).size());
        assertEquals(3, admin.lookups().lookupPartitionedTopic(topic).size());
        topics.deletePartitionedTopic(topic);
        assertEquals(List.of(), topics.getList(namespace));
        assertStatus(404, () -> topics.getPartitionedTopicMetadata(topic));
    }

    @Test
    void clientsStartAfreshAfterAForcedDelete() throws Exception {
        var consumer = consumer().subscriptionInitialPosition(SubscriptionInitialPosition.Earliest).subscribe();
        var producer = producer().create();
        producer.send("old");
        consumer.acknowledgeCumulative(next(consumer));
        topics.delete(topic, true);
        producer.send("new");
        assertReceives(List.of("new"), consumer);
    }

    @Test
    void consumerStats() throws Exception {
        var consumer = consumer(SubscriptionType.Shared).consumerName("c").property("role", "test").subscribe();
        send(producer().producerName("p").create(), numbers(0, 5));
        acknowledge(consumer, receive(consumer, 5).subList(0, 2));
        var stats = topics.getStats(topic, true, true, true);
        assertEquals(List.of(5L, 5L), List.of(stats.getMsgInCounter(), stats.getMsgOutCounter()));
        assertTrue(stats.getStorageSize() > stats.getBacklogSize() && stats.getBacklogSize() > 0);
        var publisher = stats.getPublishers().get(0);
        assertEquals(List.of("p", ProducerAccessMode.Shared),
            List.of(publisher.getProducerName(), publisher.getAccessMode()));
        var subscription = stats.getSubscriptions().get("s");
        assertEquals(List.of("Shared", 3L, 3L, true), List.of(subscription.getType(), subscription.getMsgBacklog(),
            subscription.getUnackedMessages(), subscription.isDurable()));
        var attached = subscription.getConsumers().get(0);
        assertEquals(List.of("c", 3, 995, Map.of("role", "test")), List.of(attached.getConsumerName(),
            attached.getUnackedMessages(), attached.getAvailablePermits(), attached.getMetadata()));
    }

    @Test
    void partitionedStatsAreTheSumOfTheParts() throws Exception {
        topics.createPartitionedTopic(topic, 2);
        topics.createSubscription(topic, "s", MessageId.latest);
        publish(6);
        var stats = topics.getPartitionedStats(topic, true);
        assertEquals(2, stats.getMetadata().partitions);
        assertEquals(6, stats.getSubscriptions().get("s").getMsgBacklog());
        assertEquals(3, stats.getPartitions().get(topic + "-partition-1").getMsgInCounter());
        assertEquals(3, topics.getPartitionedInternalStats(topic).partitions.get(topic + "-partition-0")
            .numberOfEntries);
    }

    private static String position(MessageId id) {
        return ((MessageIdAdv) id).getLedgerId() + ":" + ((MessageIdAdv) id).getEntryId();
    }

    @Test
    void internalStatsShowTheCursorAndItsHoles() throws Exception {
        var consumer = consumer().subscribe();
        var ids = publish(5);
        consumer.acknowledge(List.of(ids.get(0), ids.get(3)));
        var stats = topics.getInternalStats(topic);
        assertEquals(List.of(5L, position(ids.get(4))), List.of(stats.numberOfEntries, stats.lastConfirmedEntry));
        assertEquals(((MessageIdAdv) ids.get(0)).getLedgerId(), stats.ledgers.get(0).ledgerId);
        var cursor = stats.cursors.get("s");
        assertEquals(position(ids.get(0)), cursor.markDeletePosition);
        assertEquals("[(" + position(ids.get(2)) + ".." + position(ids.get(3)) + "]]",
            cursor.individuallyDeletedMessages);
    }

    @Test
    void messagesAreFoundByIdByPlaceAndByTime() throws Exception {
        var producer = producer().create();
        assertStatus(412, () -> topics.examineMessage(topic, "latest", 1));
        var first = (MessageIdAdv) producer.send("first");
        long middle = instantBetween();
        var last = producer.send("last");
        assertEquals(last, topics.getLastMessageId(topic));
        assertEquals(last, topics.getMessageIdByTimestamp(topic, middle));
        assertEquals(first, topics.examineMessage(topic, "earliest", 1).getMessageId());
        assertEquals(last, topics.examineMessage(topic, "latest", 1).getMessageId());
        var found = topics.getMessagesById(topic, first.getLedgerId(), first.getEntryId());
        assertEquals("first", Schema.STRING.decode(found.get(0).getData()));
        assertStatus(404, () -> topics.getMessagesById(topic, first.getLedgerId(), 99));
    }

    @Test
    void truncateEmptiesTheTopic() throws Exception {
        topics.createSubscription(topic, "s", MessageId.latest);
        publish(3);
        topics.truncate(topic);
        assertEquals(0, backlog());
        assertFalse(readerAt(MessageId.earliest).create().hasMessageAvailable());
    }

    @Test
    void partitionedTopicIsTerminatedByItsOwnRoute() throws Exception {
        topics.createPartitionedTopic(topic, 2);
        publish(2);
        assertStatus(405, () -> topics.terminateTopic(topic));
        assertEquals(Set.of(0, 1), topics.terminatePartitionedTopic(topic).keySet());
        assertThrows(PulsarClientException.TopicTerminatedException.class, producer()::create);
    }
}
