package ebbline;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertTrue;

import java.util.Arrays;
import java.util.List;
import java.util.Map;
import java.util.concurrent.TimeUnit;
import org.apache.pulsar.client.api.CompressionType;
import org.apache.pulsar.client.api.Consumer;
import org.apache.pulsar.client.api.Message;
import org.apache.pulsar.client.api.SubscriptionMode;
import org.apache.pulsar.client.api.SubscriptionType;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;
import org.junit.jupiter.params.provider.EnumSource;

/** Sending, receiving and acknowledging. */
class ConsumingTest extends Scenario {
    @Test
    void produceConsume() throws Exception {
        var consumer = consumer().subscribe();
        var producer = producer().producerName("maker").create();
        var id = producer.newMessage().value("hello").key("k").property("ключ", "值").eventTime(1234).send();
        producer.send(null);
        var messages = acknowledge(consumer, receive(consumer, 2));
        var first = messages.get(0);
        assertEquals(Arrays.asList("hello", null), values(messages));
        assertEquals(List.of(id, "k", Map.of("ключ", "值"), 1234L, "maker"), List.of(
            first.getMessageId(), first.getKey(), first.getProperties(), first.getEventTime(),
            first.getProducerName()));
        assertEquals(0, backlog());
    }

    @ParameterizedTest
    @EnumSource
    void batchingCompression(CompressionType codec) throws Exception {
        var consumer = consumer().receiverQueueSize(5).subscribe();
        send(batcher().compressionType(codec).compressionMinMsgBodySize(0).create(), numbers(0, 20));
        assertReceives(numbers(0, 20), consumer);
        assertEquals(1, admin.topics().getInternalStats(topic).numberOfEntries);
    }

    @ParameterizedTest
    @EnumSource(names = {"Exclusive", "Shared"})
    void batchIndexAck(SubscriptionType type) throws Exception {
        var builder = consumer(type).enableBatchIndexAcknowledgment(true).receiverQueueSize(4);
        var consumer = builder.subscribe();
        var producer = batcher().create();
        send(producer, numbers(0, 70));
        acknowledge(consumer, receive(consumer, 70).subList(1, 68));
        consumer.close();
        send(producer, List.of("70"));
        assertReceives(List.of("0", "68", "69", "70"), builder.subscribe());
    }

    @ParameterizedTest
    @CsvSource({"false, 5", "true, 8"})
    void cumulativeAck(boolean byIndex, int firstLeft) throws Exception {
        var builder = consumer().enableBatchIndexAcknowledgment(byIndex);
        var consumer = builder.subscribe();
        var producer = batcher().create();
        send(producer, numbers(0, 5));
        send(producer, numbers(5, 10));
        consumer.acknowledgeCumulative(receive(consumer, 10).get(7));
        consumer.close();
        assertReceives(numbers(firstLeft, 10), builder.subscribe());
    }

    @ParameterizedTest
    @EnumSource
    void negativeAck(SubscriptionType type) throws Exception {
        var consumer = consumer(type).subscribe();
        publish(1);
        boolean isCounted = type == SubscriptionType.Shared || type == SubscriptionType.Key_Shared;
        for (int count = 0; count < 3; count++) {
            var message = next(consumer);
            assertEquals(isCounted ? count : 0, message.getRedeliveryCount());
            consumer.negativeAcknowledge(message);
        }
    }

    @Test
    void ackTimeoutRedeliversOnlyWhatIsUnacknowledged() throws Exception {
        var consumer = consumer(SubscriptionType.Shared).ackTimeout(1, TimeUnit.SECONDS).subscribe();
        publish(2);
        consumer.acknowledge(next(consumer));
        assertReceives(List.of("1", "1"), consumer);
    }

    @ParameterizedTest
    @EnumSource(names = {"Exclusive", "Failover"})
    void consumerEpochHidesMessagesSentBeforeARewind(SubscriptionType type) throws Exception {
        var consumer = consumer(type).receiverQueueSize(50).subscribe();
        publish(200);
        for (int done = 0; done < 100; done += 10) {
            assertEquals(Integer.toString(done), firstAfterARewind(consumer, done).getValue());
            var messages = receive(consumer, 14);
            assertEquals(numbers(done + 1, done + 15), values(messages));
            consumer.acknowledgeCumulative(messages.get(8));
            consumer.redeliverUnacknowledgedMessages();
        }
        assertEquals("100", firstAfterARewind(consumer, 100).getValue());
        assertReceives(numbers(101, 200), consumer);
    }

    /** The client checks a message's epoch and queues it in two steps, so one can slip in as it clears its queue. */
    private static Message<String> firstAfterARewind(Consumer<String> consumer, int done) throws Exception {
        var message = next(consumer);
        return Integer.parseInt(message.getValue()) >= done + 5 ? next(consumer) : message;
    }

    @Test
    void zeroQueue() throws Exception {
        var builder = consumer(SubscriptionType.Shared).receiverQueueSize(0);
        var one = builder.subscribe();
        var other = builder.subscribe();
        publish(4);
        assertEquals(numbers(0, 3), values(List.of(one.receive(), other.receive(), other.receive())));
        assertEquals(3, subscriptionStats().getUnackedMessages());
    }

    @Test
    void unackedLimit() throws Exception {
        admin.namespaces().setMaxUnackedMessagesPerConsumer(namespace, 10);
        var consumer = consumer(SubscriptionType.Shared).subscribe();
        publish(15);
        var held = receive(consumer, 10);
        assertQuiet(consumer);
        assertTrue(subscriptionStats().getConsumers().get(0).isBlockedConsumerOnUnackedMsgs());
        acknowledge(consumer, held);
        assertReceives(numbers(10, 15), consumer);
    }

    @Test
    void nonDurableSubscriptionEndsWithItsConsumer() throws Exception {
        var consumer = consumer(SubscriptionType.Shared).subscriptionMode(SubscriptionMode.NonDurable).subscribe();
        publish(3);
        assertReceives(numbers(0, 3), consumer);
        assertFalse(subscriptionStats().isDurable());
        consumer.close();
        assertEquals(List.of(), admin.topics().getSubscriptions(topic));
    }

    @Test
    void unloadReconnect() throws Exception {
        var consumer = consumer().subscribe();
        var producer = producer().create();
        for (var value : numbers(0, 3)) {
            producer.send(value);
            assertEquals(List.of(value), values(acknowledge(consumer, receive(consumer, 1))));
            admin.topics().unload(topic);
        }
    }
}
