package ebbline;

import io.nats.client.Connection;
import io.nats.client.ConsumeOptions;
import io.nats.client.JetStream;
import io.nats.client.Nats;
import io.nats.client.Options;
import io.nats.client.api.AckPolicy;
import io.nats.client.api.ConsumerConfiguration;
import io.nats.client.api.StorageType;
import io.nats.client.api.StreamConfiguration;
import java.nio.ByteBuffer;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.atomic.AtomicLong;
import java.util.function.Consumer;
import java.util.stream.IntStream;

/** The NATS client. The workload's topics are subjects of one stream, which frees disk by size. */
final class NatsSession implements Session {
    private static final long STREAM_BYTES = 2L << 30;
    private static final int MESSAGES_PER_ACK = 100;

    private final Workload workload;
    private final Options options;
    private final List<Connection> connections = new ArrayList<>();
    private final JetStream stream;
    private final List<String> subjects;

    NatsSession(String address, Workload workload) throws Exception {
        this.workload = workload;
        options = Options.builder().server("nats://" + address).maxMessagesInOutgoingQueue(0)
            .requestCleanupInterval(Duration.ofMinutes(1)).build();
        Connection connection = connect();
        connection.jetStreamManagement().addStream(StreamConfiguration.builder().name(workload.name())
            .subjects(workload.name() + ".*").storageType(StorageType.File).maxBytes(STREAM_BYTES).build());
        stream = connection.jetStream();
        subjects = IntStream.range(0, workload.topics()).mapToObj(index -> workload.name() + "." + index).toList();
    }

    private Connection connect() throws Exception {
        connections.add(Nats.connect(options));
        return connections.get(connections.size() - 1);
    }

    @Override
    public void send(int topic, byte[] payload, Consumer<Throwable> done) {
        stream.publishAsync(subjects.get(topic), payload).whenComplete((ack, error) -> done.accept(error));
    }

    @Override
    public void consume(int subscription, Consumer<ByteBuffer> received) throws Exception {
        ConsumerConfiguration consumer = ConsumerConfiguration.builder().durable("s" + subscription)
            .ackPolicy(AckPolicy.All).maxAckPending(-1).build();
        ConsumeOptions ahead =
            ConsumeOptions.builder().batchSize(Math.min(10_000, (8 << 20) / workload.size())).build();
        AtomicLong count = new AtomicLong();
        connect().getStreamContext(workload.name()).createOrUpdateConsumer(consumer).consume(ahead, message -> {
            received.accept(ByteBuffer.wrap(message.getData()));
            if (count.incrementAndGet() % MESSAGES_PER_ACK == 0) {
                message.ack();
            }
        });
    }

    @Override
    public void close() throws Exception {
        for (Connection connection : connections.subList(1, connections.size())) {
            connection.close();
        }
        connections.get(0).jetStreamManagement().deleteStream(workload.name());
        connections.get(0).close();
    }
}
