package ebbline;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertTrue;

import java.net.URI;
import java.net.http.HttpClient;
import java.net.http.HttpRequest;
import java.net.http.HttpResponse;
import java.util.List;
import java.util.concurrent.TimeUnit;
import org.apache.pulsar.client.api.DeadLetterPolicy;
import org.apache.pulsar.client.api.Message;
import org.apache.pulsar.client.api.SubscriptionInitialPosition;
import org.apache.pulsar.client.api.SubscriptionType;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.EnumSource;

/** Delays, retries and dead letters, as an application meets them. */
class LifecycleTest extends Scenario {
    @ParameterizedTest
    @EnumSource(names = {"Shared", "Key_Shared"})
    void delayedDelivery(SubscriptionType type) throws Exception {
        var consumer = consumer(type).subscribe();
        var producer = producer().create();
        producer.newMessage().key("k").value("tomorrow").deliverAfter(1, TimeUnit.DAYS).send();
        producer.newMessage().key("k").value("now").send();
        long due = System.currentTimeMillis() + 500;
        producer.newMessage().key("k").value("soon").deliverAt(due).send();
        assertReceives(List.of("now", "soon"), consumer);
        assertTrue(System.currentTimeMillis() >= due);
        assertEquals(1, subscriptionStats().getMsgDelayed());
    }

    private Message<String> deadLetter(SubscriptionInitialPosition position) throws Exception {
        return next(subscriber().topic(topic + "-s-DLQ").subscriptionName("audit")
            .subscriptionInitialPosition(position).subscribe());
    }

    private static DeadLetterPolicy twoMoreTries() {
        return DeadLetterPolicy.builder().maxRedeliverCount(2).initialSubscriptionName("audit").build();
    }

    @Test
    void clientDeadLetter() throws Exception {
        var consumer = consumer(SubscriptionType.Shared).deadLetterPolicy(twoMoreTries()).subscribe();
        publish(1);
        for (int attempt = 0; attempt < 3; attempt++) {
            consumer.negativeAcknowledge(next(consumer));
        }
        eventually(() -> backlog() == 0);
        var letter = deadLetter(SubscriptionInitialPosition.Latest);
        assertEquals(List.of("0", topic), List.of(letter.getValue(), letter.getProperty("REAL_TOPIC")));
    }

    @Test
    void retryTopic() throws Exception {
        var consumer = consumer(SubscriptionType.Shared).enableRetry(true).deadLetterPolicy(twoMoreTries()).subscribe();
        publish(1);
        for (var source : List.of(topic, topic + "-s-RETRY", topic + "-s-RETRY")) {
            var message = next(consumer);
            assertEquals(source, message.getTopicName());
            consumer.reconsumeLater(message, 100, TimeUnit.MILLISECONDS);
        }
        var letter = deadLetter(SubscriptionInitialPosition.Latest);
        assertEquals(List.of("0", "3"), List.of(letter.getValue(), letter.getProperty("RECONSUMETIMES")));
    }

    @ParameterizedTest
    @EnumSource
    void brokerDeadLetter(SubscriptionType type) throws Exception {
        var route = URI.create(ADMIN_URL + "/ebbline/v1/namespaces/" + namespace + "/dead-letter-policy");
        var request = HttpRequest.newBuilder(route).version(HttpClient.Version.HTTP_1_1)
            .PUT(HttpRequest.BodyPublishers.ofString("{\"maxRedeliverCount\": 2}")).build();
        assertEquals(204, HttpClient.newHttpClient().send(request, HttpResponse.BodyHandlers.ofString()).statusCode());
        var consumer = consumer(type).enableBatchIndexAcknowledgment(true).subscribe();
        send(batcher().create(), List.of("good", "poison"));
        consumer.acknowledge(next(consumer));
        for (int attempt = 0; attempt < 3; attempt++) {
            consumer.negativeAcknowledge(next(consumer));
        }
        var letter = deadLetter(SubscriptionInitialPosition.Earliest);
        assertEquals(List.of("poison", "nack"), List.of(letter.getValue(), letter.getProperty("DLQ_REASON")));
        assertEquals(0, backlog());
    }
}
