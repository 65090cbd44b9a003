package ebbline;

import java.nio.ByteBuffer;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.function.Consumer;
import java.util.stream.IntStream;
import org.apache.kafka.clients.admin.Admin;
import org.apache.kafka.clients.admin.NewTopic;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.ByteArraySerializer;
import org.apache.kafka.common.serialization.ByteBufferDeserializer;

/** Apache Kafka's client. The workload's topics are the partitions of one topic: each is a log. */
final class KafkaSession implements Session {
    private final String address;
    private final Workload workload;
    private final Admin admin;
    private final KafkaProducer<byte[], byte[]> producer;
    private final List<Thread> consumers = new ArrayList<>();
    private volatile boolean isClosed;

    KafkaSession(String address, Workload workload) throws Exception {
        this.address = address;
        this.workload = workload;
        admin = Admin.create(Map.of("bootstrap.servers", address));
        admin.createTopics(List.of(new NewTopic(workload.name(), workload.topics(), (short) 1))).all().get();
        boolean batches = workload.batch() > 1;
        producer = new KafkaProducer<>(
            Map.of("bootstrap.servers", address, "acks", "all", "linger.ms", batches ? 1 : 0,
                "batch.size", batches ? Workload.BATCH_BYTES + (16 << 10) : 0, "buffer.memory", 256L << 20,
                "send.buffer.bytes", -1),
            new ByteArraySerializer(), new ByteArraySerializer());
    }

    @Override
    public void send(int topic, byte[] payload, Consumer<Throwable> done) {
        producer.send(new ProducerRecord<>(workload.name(), topic, null, payload), (sent, error) -> done.accept(error));
    }

    @Override
    public void consume(int subscription, Consumer<ByteBuffer> received) {
        Map<String, Object> settings = Map.of("bootstrap.servers", address, "group.id", workload.name() + subscription,
            "auto.offset.reset", "earliest", "auto.commit.interval.ms", 100, "max.poll.records", 10_000,
            "receive.buffer.bytes", -1);
        Thread thread = new Thread(() -> {
            ByteBufferDeserializer bytes = new ByteBufferDeserializer();
            try (var consumer = new KafkaConsumer<>(settings, bytes, bytes)) {
                consumer.assign(IntStream.range(0, workload.topics())
                    .mapToObj(partition -> new TopicPartition(workload.name(), partition)).toList());
                while (!isClosed) {
                    consumer.poll(Duration.ofMillis(100)).forEach(record -> received.accept(record.value().slice()));
                }
            }
        });
        thread.start();
        consumers.add(thread);
    }

    @Override
    public void close() throws Exception {
        isClosed = true;
        for (Thread consumer : consumers) {
            consumer.join();
        }
        producer.close();
        admin.deleteTopics(List.of(workload.name())).all().get();
        admin.close();
    }
}
