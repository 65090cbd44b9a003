package ebbline;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertThrows;

import java.nio.charset.StandardCharsets;
import java.security.KeyPairGenerator;
import java.security.PrivateKey;
import java.util.Arrays;
import java.util.Base64;
import java.util.List;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.TimeoutException;
import org.apache.pulsar.client.api.Consumer;
import org.apache.pulsar.client.api.ConsumerCryptoFailureAction;
import org.apache.pulsar.client.api.MessageId;
import org.apache.pulsar.client.api.Producer;
import org.apache.pulsar.client.api.ProducerAccessMode;
import org.apache.pulsar.client.api.ProducerBuilder;
import org.apache.pulsar.client.api.PulsarClientException;
import org.apache.pulsar.client.api.SubscriptionType;
import org.apache.pulsar.common.policies.data.BacklogQuota;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.EnumSource;

/** Access modes, deduplication, chunks, encryption and quotas. */
class ProducingTest extends Scenario {
    private ProducerBuilder<String> producer(ProducerAccessMode mode) {
        return producer().accessMode(mode);
    }

    @Test
    void accessModes() throws Exception {
        var owner = producer(ProducerAccessMode.Exclusive).create();
        assertThrows(PulsarClientException.ProducerFencedException.class,
            producer(ProducerAccessMode.Exclusive)::create);
        assertThrows(PulsarClientException.ProducerBusyException.class, producer()::create);
        admin.topics().unload(topic);
        owner.send("owner");
        var waiting = producer(ProducerAccessMode.WaitForExclusive).createAsync();
        assertThrows(TimeoutException.class, () -> waiting.get(300, TimeUnit.MILLISECONDS));
        owner.close();
        var heir = waiting.get();
        heir.send("heir");
        producer(ProducerAccessMode.ExclusiveWithFencing).create().send("usurper");
        assertThrows(PulsarClientException.ProducerFencedException.class, () -> heir.send("fenced"));
        assertEquals(List.of("owner", "heir", "usurper"), readAll(readerAt(MessageId.earliest).create()));
    }

    @Test
    void deduplication() throws Exception {
        admin.namespaces().setDeduplicationStatus(namespace, true);
        try (var producer = batcher().producerName("p").create()) {
            send(producer, numbers(0, 5));
        }
        var producer = producer().producerName("p").create();
        assertEquals(4, producer.getLastSequenceId());
        producer.newMessage().sequenceId(3).value("again").send();
        producer.newMessage().sequenceId(5).value("5").send();
        assertEquals(numbers(0, 6), readAll(readerAt(MessageId.earliest).create()));
    }

    @Test
    void deduplicationStoresEachSendOnceAcrossUnloads() throws Exception {
        admin.namespaces().setDeduplicationStatus(namespace, true);
        var producer = producer().enableBatching(true).batchingMaxMessages(7).create();
        for (int start = 0; start < 1500; start += 500) {
            numbers(start, start + 500).forEach(producer::sendAsync);
            admin.topics().unload(topic);
        }
        producer.flush();
        assertEquals(numbers(0, 1500), readAll(readerAt(MessageId.earliest).create()));
    }

    @ParameterizedTest
    @EnumSource(names = {"Exclusive", "Shared", "Key_Shared"})
    void chunking(SubscriptionType type) throws Exception {
        var consumer = consumer(type).receiverQueueSize(4).subscribe();
        var large = String.join(",", numbers(0, 3000));
        producer().enableChunking(true).chunkMaxMessageSize(1000).create().send(large);
        consumer.negativeAcknowledge(next(consumer));
        var message = next(consumer);
        assertEquals(large, message.getValue());
        consumer.acknowledge(message);
        eventually(() -> subscriptionStats().getBacklogSize() == 0);
    }

    @Test
    void chunkedMessagesCanBeReadAndSought() throws Exception {
        var values = numbers(0, 3).stream().map(digit -> digit.repeat(3000)).toList();
        var ids = send(producer().enableChunking(true).chunkMaxMessageSize(1000).create(), values);
        var reader = readerAt(MessageId.earliest).startMessageIdInclusive().create();
        assertEquals(values, readAll(reader));
        reader.seek(ids.get(1));
        assertEquals(values.subList(1, 3), readAll(reader));
    }

    private static String pem(String label, byte[] key) {
        var text = "-----BEGIN %s-----\n%s\n-----END %1$s-----\n"
            .formatted(label, Base64.getMimeEncoder().encodeToString(key));
        return "data:application/x-pem-file;base64,"
            + Base64.getEncoder().encodeToString(text.getBytes(StandardCharsets.US_ASCII));
    }

    @Test
    void encryption() throws Exception {
        var keys = KeyPairGenerator.getInstance("RSA").generateKeyPair();
        var trusted = consumer().defaultCryptoKeyReader(pem("RSA PRIVATE KEY", pkcs1(keys.getPrivate()))).subscribe();
        var keyless = consumer().subscriptionName("keyless").cryptoFailureAction(ConsumerCryptoFailureAction.CONSUME)
            .subscribe();
        send(batcher().addEncryptionKey("k").defaultCryptoKeyReader(pem("PUBLIC KEY", keys.getPublic().getEncoded()))
            .create(), List.of("secret", "too"));
        assertReceives(List.of("secret", "too"), trusted);
        assertFalse(new String(next(keyless).getData(), StandardCharsets.ISO_8859_1).contains("secret"));
    }

    /** The client reads only the bare RSA key, which follows a header of 26 bytes in Java's encoding. */
    private static byte[] pkcs1(PrivateKey key) {
        return Arrays.copyOfRange(key.getEncoded(), 26, key.getEncoded().length);
    }

    private Consumer<String> overQuota(BacklogQuota.RetentionPolicy policy, Producer<String> producer)
        throws Exception {
        var consumer = consumer().subscribe();
        admin.topicPolicies().setBacklogQuota(topic,
            BacklogQuota.builder().limitSize(1000).retentionPolicy(policy).build());
        producer.send("x".repeat(2000));
        return consumer;
    }

    @Test
    void backlogQuota() throws Exception {
        var producer = producer().create();
        var consumer = overQuota(BacklogQuota.RetentionPolicy.producer_exception, producer);
        assertThrows(PulsarClientException.ProducerBlockedQuotaExceededException.class, () -> producer.send("no"));
        consumer.acknowledge(next(consumer));
        producer().create().send("room");
        assertReceives(List.of("room"), consumer);
    }

    @Test
    void backlogQuotaHoldsASendUntilThereIsRoom() throws Exception {
        var producer = producer().create();
        var consumer = overQuota(BacklogQuota.RetentionPolicy.producer_request_hold, producer);
        var held = producer.sendAsync("held");
        assertThrows(TimeoutException.class, () -> held.get(300, TimeUnit.MILLISECONDS));
        consumer.acknowledge(next(consumer));
        assertEquals(held.get(), next(consumer).getMessageId());
    }

    @Test
    void aMessageOverTheTopicsLimitFailsAlone() throws Exception {
        var producer = producer().create();
        admin.topicPolicies().setMaxMessageSize(topic, 1000);
        assertThrows(PulsarClientException.NotAllowedException.class, () -> producer.send("x".repeat(2000)));
        producer.send("small");
        assertEquals(List.of("small"), readAll(readerAt(MessageId.earliest).create()));
    }
}
