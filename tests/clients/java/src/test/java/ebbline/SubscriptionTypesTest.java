package ebbline;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import java.nio.charset.StandardCharsets;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import org.apache.pulsar.client.api.BatcherBuilder;
import org.apache.pulsar.client.api.Consumer;
import org.apache.pulsar.client.api.ConsumerEventListener;
import org.apache.pulsar.client.api.KeySharedPolicy;
import org.apache.pulsar.client.api.Message;
import org.apache.pulsar.client.api.Producer;
import org.apache.pulsar.client.api.PulsarClientException;
import org.apache.pulsar.client.api.Range;
import org.apache.pulsar.client.api.SubscriptionType;
import org.apache.pulsar.common.policies.data.ConsumerStats;
import org.junit.jupiter.api.Test;

/** How several consumers divide one subscription. */
class SubscriptionTypesTest extends Scenario {
    @Test
    void shared() throws Exception {
        var builder = consumer(SubscriptionType.Shared).receiverQueueSize(5);
        var leaver = builder.subscribe();
        var stayer = builder.subscribe();
        publish(20);
        receive(leaver, 3);
        var messages = receive(stayer, 3);
        assertThrows(PulsarClientException.class, stayer::unsubscribe);
        leaver.close();
        messages.addAll(receive(stayer, 17));
        assertEquals(numbers(0, 20), sorted(messages));
    }

    @Test
    void priorities() throws Exception {
        var second = consumer(SubscriptionType.Shared).priorityLevel(1).subscribe();
        var first = consumer(SubscriptionType.Shared).priorityLevel(0).receiverQueueSize(5).subscribe();
        eventually(() -> subscriptionStats().getConsumers().stream().allMatch(one -> one.getAvailablePermits() > 0));
        publish(8);
        assertReceives(numbers(5, 8), second);
        assertReceives(numbers(0, 5), first);
    }

    /** Remembers the last notice that each consumer got. */
    private static final class Notices implements ConsumerEventListener {
        private static final long serialVersionUID = 1;
        private final ConcurrentHashMap<String, Boolean> active = new ConcurrentHashMap<>();

        @Override
        public void becameActive(Consumer<?> consumer, int partition) {
            active.put(consumer.getConsumerName(), true);
        }

        @Override
        public void becameInactive(Consumer<?> consumer, int partition) {
            active.put(consumer.getConsumerName(), false);
        }
    }

    @Test
    void failover() throws Exception {
        var notices = new Notices();
        var builder = consumer(SubscriptionType.Failover).consumerEventListener(notices);
        var first = builder.clone().consumerName("a").subscribe();
        var standby = builder.clone().consumerName("b").subscribe();
        eventually(() -> notices.active.equals(Map.of("a", true, "b", false)));
        publish(6);
        acknowledge(first, receive(first, 6).subList(0, 2));
        assertQuiet(standby);
        first.close();
        assertReceives(numbers(2, 6), standby);
        eventually(() -> notices.active.get("b"));
    }

    private static void sendRound(Producer<String> producer, String value) throws Exception {
        numbers(0, 50).forEach(key -> producer.newMessage().key(key).value(value).sendAsync());
        producer.flush();
    }

    @Test
    void keyShared() throws Exception {
        var old = consumer(SubscriptionType.Key_Shared).subscribe();
        var producer = batcher().batcherBuilder(BatcherBuilder.KEY_BASED).create();
        sendRound(producer, "first");
        var held = receive(old, 50);
        var joiner = consumer(SubscriptionType.Key_Shared).subscribe();
        sendRound(producer, "second");
        assertQuiet(joiner);
        acknowledge(old, held);
        eventually(() -> subscriptionStats().getUnackedMessages() == 50);
        int moved = subscriptionStats().getConsumers().stream()
            .filter(stats -> stats.getConsumerName().equals(joiner.getConsumerName()))
            .mapToInt(ConsumerStats::getUnackedMessages).sum();
        assertTrue(moved > 0 && moved < 50, moved + " keys moved");
        var messages = receive(joiner, moved);
        messages.addAll(receive(old, 50 - moved));
        assertEquals(Set.of("second"), Set.copyOf(values(messages)));
        assertEquals(50, messages.stream().map(Message::getKey).distinct().count());
    }

    private Consumer<String> claim(int from, int to) throws Exception {
        return consumer(SubscriptionType.Key_Shared)
            .keySharedPolicy(KeySharedPolicy.stickyHashRange().ranges(Range.of(from, to))).subscribe();
    }

    @Test
    void keySharedSticky() throws Exception {
        // The slot of "k1" is 24618, and that of "hello" is 64071.
        var low = claim(0, 24618);
        assertThrows(PulsarClientException.ConsumerAssignException.class, () -> claim(24618, 65535));
        var high = claim(24619, 65535);
        var producer = producer().create();
        producer.newMessage().key("hello").value("by key").send();
        producer.newMessage().keyBytes("k1".getBytes(StandardCharsets.UTF_8)).value("by bytes").send();
        producer.newMessage().key("k1").orderingKey("hello".getBytes(StandardCharsets.UTF_8)).value("by order").send();
        assertReceives(List.of("by bytes"), low);
        assertReceives(List.of("by key", "by order"), high);
    }

    @Test
    void forcedUnsubscribeRemovesOtherConsumers() throws Exception {
        var other = consumer(SubscriptionType.Shared).subscribe();
        publish(1);
        next(other);
        consumer(SubscriptionType.Shared).subscribe().unsubscribe(true);
        eventually(() -> subscriptionStats() == null || backlog() == 0);
    }

    @Test
    void failoverPrefersPriorityToName() throws Exception {
        admin.topics().createPartitionedTopic(topic, 2);
        consumer(SubscriptionType.Failover).consumerName("a").priorityLevel(1).subscribe();
        var preferred = consumer(SubscriptionType.Failover).consumerName("b").priorityLevel(0).subscribe();
        publish(4);
        assertEquals(numbers(0, 4), sorted(receive(preferred, 4)));
    }
}
