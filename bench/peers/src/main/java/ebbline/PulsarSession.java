package ebbline;

import java.nio.ByteBuffer;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.TimeUnit;
import java.util.function.Consumer;
import java.util.stream.IntStream;
import org.apache.pulsar.client.api.ConsumerBuilder;
import org.apache.pulsar.client.api.Producer;
import org.apache.pulsar.client.api.ProducerBuilder;
import org.apache.pulsar.client.api.PulsarClient;
import org.apache.pulsar.client.api.SizeUnit;

/** Apache Pulsar's client, for Pulsar and for Ebbline. */
final class PulsarSession implements Session {
    private final Workload workload;
    private final PulsarClient client;
    private final List<Producer<byte[]>> producers;

    PulsarSession(String address, Workload workload) throws Exception {
        this.workload = workload;
        client = PulsarClient.builder().serviceUrl("pulsar://" + address).memoryLimit(0, SizeUnit.BYTES)
            .operationTimeout(2, TimeUnit.MINUTES).ioThreads(1).listenerThreads(1).build();
        ProducerBuilder<byte[]> producer = client.newProducer().enableBatching(workload.batch() > 1)
            .batchingMaxBytes(Workload.BATCH_BYTES).batchingMaxMessages(workload.batch())
            .batchingMaxPublishDelay(1, TimeUnit.MILLISECONDS).sendTimeout(0, TimeUnit.SECONDS);
        producers = all(topics().stream().map(topic -> producer.clone().topic(topic).createAsync()).toList());
        for (int subscription = 0; workload.backlog() > 0 && subscription < workload.subscriptions(); subscription++) {
            consumer(subscription).topics(topics()).subscribe().close();
        }
    }

    private static <T> List<T> all(List<CompletableFuture<T>> pending) {
        return new ArrayList<>(pending.stream().map(CompletableFuture::join).toList());
    }

    private List<String> topics() {
        return IntStream.range(0, workload.topics()).mapToObj(index -> workload.name() + "-" + index).toList();
    }

    private ConsumerBuilder<byte[]> consumer(int subscription) {
        return client.newConsumer().subscriptionName("s" + subscription).receiverQueueSize(10_000);
    }

    @Override
    public void send(int topic, byte[] payload, Consumer<Throwable> done) {
        producers.get(topic).sendAsync(payload).whenComplete((id, error) -> done.accept(error));
    }

    @Override
    public void consume(int subscription, Consumer<ByteBuffer> received) {
        ConsumerBuilder<byte[]> builder = consumer(subscription).messageListener((consumer, message) -> {
            received.accept(ByteBuffer.wrap(message.getData()));
            consumer.acknowledgeCumulativeAsync(message);
        });
        all(topics().stream().map(topic -> builder.clone().topic(topic).subscribeAsync()).toList());
    }

    @Override
    public void close() throws Exception {
        client.close();
    }
}
