package ebbline;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertThrows;

import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.concurrent.TimeUnit;
import org.apache.pulsar.client.api.CompressionType;
import org.apache.pulsar.client.api.MessageId;
import org.apache.pulsar.client.api.MessageIdAdv;
import org.apache.pulsar.client.api.PulsarClientException;
import org.apache.pulsar.client.api.Range;
import org.apache.pulsar.client.api.Schema;
import org.apache.pulsar.client.api.SubscriptionType;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.EnumSource;
import org.junit.jupiter.params.provider.ValueSource;

/** Readers, seeking, table views and compaction. */
class ReadingTest extends Scenario {
    /** Publishes 0 to 9, in two batches or in none. */
    private List<MessageId> fill(boolean batched) throws Exception {
        var producer = (batched ? batcher() : producer()).create();
        var ids = new ArrayList<>(send(producer, numbers(0, 5)));
        ids.addAll(send(producer, numbers(5, 10)));
        return ids;
    }

    @ParameterizedTest
    @ValueSource(booleans = {false, true})
    void reader(boolean batched) throws Exception {
        var ids = fill(batched);
        for (int start : List.of(0, 4, 7, 9)) {
            var builder = readerAt(MessageId.fromByteArray(ids.get(start).toByteArray())).receiverQueueSize(1);
            assertEquals(numbers(start + 1, 10), readAll(builder.create()));
            assertEquals(numbers(start, 10), readAll(builder.startMessageIdInclusive().create()));
        }
    }

    @Test
    void readerRollsBackByADuration() throws Exception {
        publish(3);
        var builder = client.newReader(Schema.STRING).topic(topic).startMessageFromRollbackDuration(1, TimeUnit.HOURS);
        assertEquals(numbers(0, 3), readAll(builder.create()));
    }

    @Test
    void readerWithAHashRangeGetsOnlyItsKeys() throws Exception {
        var producer = producer().create();
        for (var key : List.of("hello", "k1", "hello", "k1")) {
            producer.newMessage().key(key).value(key).send();
        }
        var reader = readerAt(MessageId.earliest).keyHashRange(Range.of(24618, 24618)).create();
        assertEquals(List.of("k1", "k1"), readAll(reader));
    }

    @Test
    void readerKeepsItsPlaceAcrossAnUnload() throws Exception {
        fill(true);
        var reader = readerAt(MessageId.earliest).receiverQueueSize(1).create();
        assertEquals("0", reader.readNext().getValue());
        admin.topics().unload(topic);
        for (var value : numbers(1, 10)) {
            assertEquals(value, reader.readNext().getValue());
        }
    }

    @Test
    void readerAtLatestMissesNothingAcrossAnUnload() throws Exception {
        publish(1);
        var reader = readerAt(MessageId.latest).create();
        admin.topics().unload(topic);
        producer().create().send("next");
        assertEquals("next", reader.readNext(PATIENCE_SECONDS, TimeUnit.SECONDS).getValue());
    }

    @ParameterizedTest
    @ValueSource(booleans = {false, true})
    void hasMessageAvailable(boolean batched) throws Exception {
        var early = readerAt(MessageId.earliest).create();
        var late = readerAt(MessageId.latest).create();
        assertFalse(early.hasMessageAvailable() || late.hasMessageAvailable());
        assertFalse(readerAt(MessageId.latest).startMessageIdInclusive().create().hasMessageAvailable());
        fill(batched);
        assertEquals(numbers(0, 10), readAll(early));
        assertEquals(numbers(0, 10), readAll(late));
        assertFalse(readerAt(MessageId.latest).create().hasMessageAvailable());
        var last = readAll(readerAt(MessageId.latest).startMessageIdInclusive().create());
        assertEquals("9", last.get(last.size() - 1));
    }

    @ParameterizedTest
    @ValueSource(booleans = {false, true})
    void hasMessageAvailableFollowsASeek(boolean batched) throws Exception {
        var ids = fill(batched);
        var reader = readerAt(MessageId.latest).create();
        reader.seek(0);
        assertEquals(numbers(0, 10), readAll(reader));
        reader.seek(instantBetween());
        assertFalse(reader.hasMessageAvailable());
        reader.seek(ids.get(7));
        assertEquals(numbers(8, 10), readAll(reader));
        reader.seek(MessageId.earliest);
        assertEquals(numbers(0, 10), readAll(reader));
        reader.seek(MessageId.latest);
        assertFalse(reader.hasMessageAvailable());
    }

    @ParameterizedTest
    @ValueSource(booleans = {false, true})
    void seekById(boolean batched) throws Exception {
        var consumer = consumer().startMessageIdInclusive().subscribe();
        fill(batched);
        var messages = acknowledge(consumer, receive(consumer, 10));
        for (int start : List.of(7, 0, 9, 5)) {
            consumer.seek(messages.get(start).getMessageId());
            assertReceives(numbers(start, 10), consumer);
        }
    }

    @ParameterizedTest
    @EnumSource
    void seekByTime(SubscriptionType type) throws Exception {
        var consumer = consumer(type).subscribe();
        var producer = producer().create();
        send(producer, numbers(0, 3));
        long middle = instantBetween();
        send(producer, numbers(3, 6));
        acknowledge(consumer, receive(consumer, 6));
        consumer.seek(middle);
        assertReceives(numbers(3, 6), consumer);
        consumer.seek(instantBetween());
        producer.send("next");
        assertReceives(List.of("next"), consumer);
    }

    @Test
    void readerAndSeekCoverEveryPartition() throws Exception {
        admin.topics().createPartitionedTopic(topic, 3);
        publish(9);
        var reader = readerAt(MessageId.earliest).create();
        assertEquals(numbers(0, 9), readAll(reader).stream().sorted().toList());
        reader.seek(0);
        assertEquals(numbers(0, 9), readAll(reader).stream().sorted().toList());
    }

    @ParameterizedTest
    @ValueSource(booleans = {false, true})
    void lastMessageId(boolean batched) throws Exception {
        var consumer = consumer().subscribe();
        assertEquals(-1, ((MessageIdAdv) consumer.getLastMessageIds().get(0)).getEntryId());
        var last = fill(batched).get(9);
        assertEquals(0, last.compareTo(consumer.getLastMessageIds().get(0)));
    }

    @Test
    void tableView() throws Exception {
        admin.topics().createPartitionedTopic(topic, 2);
        var producer = producer().create();
        producer.newMessage().key("a").value("1").send();
        producer.newMessage().key("b").value("2").send();
        producer.newMessage().key("a").value("3").send();
        producer.newMessage().key("b").value(null).send();
        compact();
        var table = client.newTableView(Schema.STRING).topic(topic).create();
        assertEquals(Map.of("a", "3").entrySet(), table.entrySet());
        producer.newMessage().key("c").value("4").send();
        table.refresh();
        assertEquals(Map.of("a", "3", "c", "4").entrySet(), table.entrySet());
    }

    @ParameterizedTest
    @ValueSource(booleans = {false, true})
    void compaction(boolean batched) throws Exception {
        var producer = (batched ? batcher() : producer()).compressionType(CompressionType.ZSTD)
            .compressionMinMsgBodySize(0).create();
        for (var value : List.of("a1", "b1", "a2", "c1")) {
            producer.newMessage().key(value.substring(0, 1)).value(value).sendAsync();
        }
        producer.newMessage().key("c").value(null).sendAsync();
        producer.flush();
        compact();
        var reader = readerAt(MessageId.earliest).readCompacted(true).receiverQueueSize(1).create();
        assertEquals(List.of("b1", "a2"), readAll(reader));
        assertEquals(5, readAll(readerAt(MessageId.earliest).create()).size());
        send(producer, List.of("later"));
        assertEquals(List.of("later"), readAll(reader));
    }

    @Test
    void compactionKeepsAChunkedMessageWhole() throws Exception {
        var producer = producer().enableChunking(true).chunkMaxMessageSize(100).create();
        for (var value : List.of("a1", "b1", "a2")) {
            producer.newMessage().key(value.substring(0, 1)).value(value.repeat(200)).send();
        }
        compact();
        assertEquals(List.of("b1".repeat(200), "a2".repeat(200)),
            readAll(readerAt(MessageId.earliest).readCompacted(true).create()));
    }

    @Test
    void aNamedReaderLeavesNoPositionBehind() throws Exception {
        var ids = publish(5);
        var builder = readerAt(MessageId.earliest).subscriptionName("r");
        try (var reader = builder.create()) {
            reader.seek(ids.get(2));
            assertThrows(PulsarClientException.ConsumerBusyException.class, builder::create);
        }
        assertEquals(numbers(0, 5), readAll(builder.create()));
    }
}
