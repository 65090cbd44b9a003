package ebbline;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertInstanceOf;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.TimeUnit;
import org.apache.pulsar.client.api.DeadLetterPolicy;
import org.apache.pulsar.client.api.PulsarClientException;
import org.apache.pulsar.client.api.SubscriptionInitialPosition;
import org.apache.pulsar.client.api.SubscriptionMode;
import org.apache.pulsar.client.api.SubscriptionType;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.EnumSource;

/** Refusals and interruptions after which nothing may be lost or doubled. */
class RefusalsTest extends Scenario {
    @Test
    void aRefusedBatchFailsAndWhatFollowsIsStoredOnce() throws Exception {
        var consumer = consumer().subscribe();
        admin.topicPolicies().setMaxMessageSize(topic, 1000);
        var producer = batcher().create();
        var sends = List.of(producer.sendAsync("x".repeat(600)), producer.sendAsync("x".repeat(600)));
        producer.flushAsync();
        for (var send : sends) {
            var failure = assertThrows(ExecutionException.class, () -> send.get(PATIENCE_SECONDS, TimeUnit.SECONDS));
            assertInstanceOf(PulsarClientException.NotAllowedException.class, failure.getCause());
        }
        send(producer, List.of("small"));
        assertReceives(List.of("small"), consumer);
        assertEquals(1, backlog());
    }

    @ParameterizedTest
    @EnumSource(names = {"Exclusive", "Failover"})
    void theClientsDeadLetterPolicyHidesNothingOnOrderedTypes(SubscriptionType type) throws Exception {
        var consumer = consumer(type).deadLetterPolicy(DeadLetterPolicy.builder().maxRedeliverCount(2).build())
            .subscribe();
        publish(1);
        for (int attempt = 0; attempt < 5; attempt++) {
            consumer.negativeAcknowledge(next(consumer));
        }
    }

    @Test
    void aNonDurableConsumerResumesWhereItsClientSays() throws Exception {
        consumer().subscriptionName("keeps everything").subscribe().close();
        publish(300);
        var consumer = consumer().subscriptionMode(SubscriptionMode.NonDurable)
            .subscriptionInitialPosition(SubscriptionInitialPosition.Earliest).subscribe();
        var values = new ArrayList<>(values(receive(consumer, 100)));
        admin.topics().unload(topic);
        values.addAll(values(receive(consumer, 200)));
        assertEquals(numbers(0, 300), values);
        assertQuiet(consumer);
    }

    @Test
    void nothingIsLeftOfAPartitionedTopicThatIsDeletedUnderItsClients() throws Exception {
        admin.topics().createPartitionedTopic(topic, 3);
        consumer().subscribe();
        var producer = producer().sendTimeout(2, TimeUnit.SECONDS).create();
        admin.topics().deletePartitionedTopic(topic, true);
        assertThrows(PulsarClientException.class, () -> producer.send("after"));
        assertEquals(List.of(), admin.topics().getList(namespace));
    }

    @Test
    void statisticsHaveTheirTimes() throws Exception {
        consumer().subscribe().close();
        long before = System.currentTimeMillis();
        publish(1);
        var stats = admin.topics().getStats(topic, true, true, true);
        assertTrue(stats.getLastPublishTimeStamp() >= before);
        assertTrue(stats.getEarliestMsgPublishTimeInBacklogs() >= before);
        assertTrue(stats.getSubscriptions().get("s").getEarliestMsgPublishTimeInBacklog() >= before);
        eventually(() -> admin.topics().getStats(topic).getOldestBacklogMessageAgeSeconds() > 0);
    }
}
