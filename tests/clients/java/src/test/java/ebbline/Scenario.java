package ebbline;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertNotNull;
import static org.junit.jupiter.api.Assertions.assertNull;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import java.util.ArrayList;
import java.util.Comparator;
import java.util.List;
import java.util.UUID;
import java.util.concurrent.Callable;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.TimeUnit;
import java.util.stream.IntStream;
import org.apache.pulsar.client.admin.LongRunningProcessStatus;
import org.apache.pulsar.client.admin.PulsarAdmin;
import org.apache.pulsar.client.admin.PulsarAdminException;
import org.apache.pulsar.client.api.ClientBuilder;
import org.apache.pulsar.client.api.Consumer;
import org.apache.pulsar.client.api.ConsumerBuilder;
import org.apache.pulsar.client.api.Message;
import org.apache.pulsar.client.api.MessageId;
import org.apache.pulsar.client.api.Producer;
import org.apache.pulsar.client.api.ProducerBuilder;
import org.apache.pulsar.client.api.PulsarClient;
import org.apache.pulsar.client.api.Reader;
import org.apache.pulsar.client.api.ReaderBuilder;
import org.apache.pulsar.client.api.Schema;
import org.apache.pulsar.client.api.SubscriptionType;
import org.apache.pulsar.common.policies.data.SubscriptionStats;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.BeforeAll;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.function.Executable;

/** Gives each test a client and a namespace of its own, on the broker that the environment names. */
abstract class Scenario {
    static final String URL = System.getenv("EBBLINE_URL");
    static final String ADMIN_URL = System.getenv("EBBLINE_ADMIN_URL");
    static final int PATIENCE_SECONDS = 20;
    private static final int QUIET_MILLIS = 200;

    static PulsarAdmin admin;
    PulsarClient client;
    String namespace;
    String topic;

    @BeforeAll
    static synchronized void connectAdmin() throws Exception {
        if (admin == null) {
            admin = PulsarAdmin.builder().serviceHttpUrl(ADMIN_URL).build();
        }
    }

    @BeforeEach
    void connect() throws Exception {
        namespace = "public/java-" + UUID.randomUUID();
        topic = topic("t");
        admin.namespaces().createNamespace(namespace);
        client = clientOf(URL).build();
    }

    /** Does not wait: the client's threads take two seconds to wind down. */
    @AfterEach
    void disconnect() {
        client.closeAsync();
    }

    void reconnect(ClientBuilder builder) throws Exception {
        disconnect();
        client = builder.build();
    }

    static ClientBuilder clientOf(String url) {
        return PulsarClient.builder().serviceUrl(url).ioThreads(1).listenerThreads(1);
    }

    String topic(String name) {
        return "persistent://" + namespace + "/" + name;
    }

    /** Sends each message as an entry of its own. */
    ProducerBuilder<String> producer() {
        return client.newProducer(Schema.STRING).topic(topic).enableBatching(false);
    }

    /** Closes a batch only on a flush. */
    ProducerBuilder<String> batcher() {
        return producer().enableBatching(true).batchingMaxPublishDelay(1, TimeUnit.HOURS);
    }

    /** For the subscription "s" on no topic yet. An acknowledgement is confirmed when its call returns. */
    ConsumerBuilder<String> subscriber() {
        return client.newConsumer(Schema.STRING).subscriptionName("s")
            .isAckReceiptEnabled(true).acknowledgmentGroupTime(0, TimeUnit.SECONDS)
            .negativeAckRedeliveryDelay(50, TimeUnit.MILLISECONDS);
    }

    ConsumerBuilder<String> consumer() {
        return subscriber().topic(topic);
    }

    ConsumerBuilder<String> consumer(SubscriptionType type) {
        return consumer().subscriptionType(type);
    }

    ReaderBuilder<String> readerAt(MessageId start) {
        return client.newReader(Schema.STRING).topic(topic).startMessageId(start);
    }

    SubscriptionStats subscriptionStats() throws Exception {
        return admin.topics().getStats(topic).getSubscriptions().get("s");
    }

    long backlog() throws Exception {
        return subscriptionStats().getMsgBacklog();
    }

    static List<String> numbers(int from, int to) {
        return IntStream.range(from, to).mapToObj(Integer::toString).toList();
    }

    /** Publishes the numbers below {@code count}, one to an entry. */
    List<MessageId> publish(int count) throws Exception {
        try (var producer = producer().create()) {
            return send(producer, numbers(0, count));
        }
    }

    /** Sends and flushes, so a batcher makes one batch of them. */
    static List<MessageId> send(Producer<String> producer, List<String> values) throws Exception {
        var receipts = values.stream().map(producer::sendAsync).toList();
        producer.flush();
        return receipts.stream().map(CompletableFuture::join).toList();
    }

    static <T> Message<T> next(Consumer<T> consumer) throws Exception {
        var message = consumer.receive(PATIENCE_SECONDS, TimeUnit.SECONDS);
        assertNotNull(message, "no message came");
        return message;
    }

    static <T> List<Message<T>> receive(Consumer<T> consumer, int count) throws Exception {
        var messages = new ArrayList<Message<T>>();
        while (messages.size() < count) {
            messages.add(next(consumer));
        }
        return messages;
    }

    static <T> List<Message<T>> acknowledge(Consumer<T> consumer, List<Message<T>> messages) throws Exception {
        consumer.acknowledge(messages.stream().map(Message::getMessageId).toList());
        return messages;
    }

    static void assertReceives(List<String> expected, Consumer<String> consumer) throws Exception {
        assertEquals(expected, values(receive(consumer, expected.size())));
    }

    static void assertQuiet(Consumer<?> consumer) throws Exception {
        assertNull(consumer.receive(QUIET_MILLIS, TimeUnit.MILLISECONDS));
    }

    /** The loop that applications write. It fails if a promised message does not come. */
    static <T> List<T> readAll(Reader<T> reader) throws Exception {
        var messages = new ArrayList<Message<T>>();
        while (reader.hasMessageAvailable()) {
            var message = reader.readNext(PATIENCE_SECONDS, TimeUnit.SECONDS);
            assertNotNull(message, () -> "a message was promised after " + values(messages));
            messages.add(message);
        }
        return values(messages);
    }

    static <T> List<T> values(List<Message<T>> messages) {
        return messages.stream().map(Message::getValue).toList();
    }

    static List<String> sorted(List<Message<String>> messages) {
        return values(messages).stream().sorted(Comparator.comparing(Integer::valueOf)).toList();
    }

    static void eventually(Callable<Boolean> condition) throws Exception {
        long deadline = System.nanoTime() + TimeUnit.SECONDS.toNanos(PATIENCE_SECONDS);
        while (!condition.call()) {
            assertTrue(System.nanoTime() < deadline, "still false after " + PATIENCE_SECONDS + " s");
            Thread.sleep(20);
        }
    }

    /** A time that is later than every publish time so far, and earlier than every one to come. */
    static long instantBetween() throws Exception {
        Thread.sleep(2);
        long now = System.currentTimeMillis();
        Thread.sleep(2);
        return now;
    }

    void compact() throws Exception {
        admin.topics().triggerCompaction(topic);
        eventually(() -> admin.topics().compactionStatus(topic).status == LongRunningProcessStatus.Status.SUCCESS);
    }

    static void assertStatus(int status, Executable call) {
        var refusal = assertThrows(PulsarAdminException.class, call);
        assertEquals(status, refusal.getStatusCode(), refusal.getMessage());
    }
}
