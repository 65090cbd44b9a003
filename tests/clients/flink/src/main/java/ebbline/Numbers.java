package ebbline;

import java.time.Duration;
import java.util.concurrent.atomic.AtomicLong;
import org.apache.flink.api.common.restartstrategy.RestartStrategies;
import org.apache.flink.api.common.serialization.SimpleStringSchema;
import org.apache.flink.connector.base.DeliveryGuarantee;
import org.apache.flink.connector.pulsar.sink.PulsarSink;
import org.apache.flink.connector.pulsar.sink.PulsarSinkOptions;
import org.apache.flink.streaming.api.environment.StreamExecutionEnvironment;

/** Writes the numbers below COUNT with the exactly-once sink: {@code Numbers URL TOPIC COUNT}. */
public final class Numbers {
    /** What a failed attempt leaves open holds the topic back for this long. The connector's default is 3 hours. */
    private static final Duration TIMEOUT = Duration.ofSeconds(30);
    /** The job fails once, late, so that it recovers and commits its last checkpoint again. */
    private static final long FAILS_AT = 25_000;
    private static final AtomicLong SEEN = new AtomicLong();

    private Numbers() {
    }

    public static void main(String[] arguments) throws Exception {
        var environment = StreamExecutionEnvironment.createLocalEnvironment(2);
        environment.enableCheckpointing(500);
        environment.setRestartStrategy(RestartStrategies.fixedDelayRestart(20, 1000));
        var sink = PulsarSink.<String>builder()
            .setServiceUrl(arguments[0])
            .setTopics(arguments[1])
            .setDeliveryGuarantee(DeliveryGuarantee.EXACTLY_ONCE)
            .setConfig(PulsarSinkOptions.PULSAR_WRITE_TRANSACTION_TIMEOUT, TIMEOUT.toMillis())
            .setSerializationSchema(new SimpleStringSchema())
            .build();
        environment.fromSequence(0, Long.parseLong(arguments[2]) - 1).map(Numbers::slowly).sinkTo(sink);
        environment.execute();
    }

    private static String slowly(long number) throws InterruptedException {
        if (SEEN.incrementAndGet() == FAILS_AT) {
            throw new IllegalStateException("the planned failure");
        }
        Thread.sleep(1);
        return Long.toString(number);
    }
}
