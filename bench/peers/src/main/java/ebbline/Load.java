package ebbline;

import java.nio.ByteBuffer;
import java.util.Map;
import java.util.Random;
import java.util.concurrent.atomic.AtomicLong;
import java.util.concurrent.atomic.AtomicLongArray;
import java.util.concurrent.locks.LockSupport;
import java.util.function.BooleanSupplier;
import org.HdrHistogram.Histogram;
import org.HdrHistogram.Recorder;

/** Puts one workload on a session, the same way for every broker. */
final class Load {
    private static final int UNCONFIRMED_BYTES = 8 << 20;
    private static final int UNCONFIRMED_ENTRIES = 10_000;
    /** Publishing waits for the slowest consumer, so that the rate is one that can be kept up. */
    private static final int UNCONSUMED_WINDOWS = 4;
    private static final long PATIENCE_NANOS = 120_000_000_000L;
    private static final long POLL_NANOS = 500_000;

    private final Workload workload;
    private final Session session;
    private final byte[] payload;
    private final AtomicLong confirmed = new AtomicLong();
    private final AtomicLongArray consumed;
    private final Recorder latency = new Recorder(3);
    private long sent;
    private boolean hasConsumers;
    private volatile Throwable failure;

    Load(Workload workload, Session session) {
        this.workload = workload;
        this.session = session;
        payload = new byte[workload.size()];
        new Random(1).nextBytes(payload);
        consumed = new AtomicLongArray(workload.subscriptions());
    }

    void startConsumers() throws Exception {
        hasConsumers = true;
        for (int index = 0; index < consumed.length(); index++) {
            int subscription = index;
            session.consume(subscription, message -> {
                if (workload.rate() > 0) {
                    latency.recordValue((System.nanoTime() - message.getLong(0)) / 1000);
                }
                consumed.incrementAndGet(subscription);
            });
        }
    }

    private long unconsumed() {
        long most = 0;
        for (int index = 0; hasConsumers && index < consumed.length(); index++) {
            most = Math.max(most, sent - consumed.get(index));
        }
        return most;
    }

    private void await(BooleanSupplier isReached) {
        long deadline = System.nanoTime() + PATIENCE_NANOS;
        while (!isReached.getAsBoolean()) {
            if (failure != null || System.nanoTime() > deadline) {
                String state = sent + " sent, " + confirmed + " confirmed, " + consumed + " consumed";
                throw new IllegalStateException(state, failure);
            }
            LockSupport.parkNanos(POLL_NANOS);
        }
    }

    private void send(byte[] message) {
        session.send((int) (sent++ / workload.batch() % workload.topics()), message, error -> {
            if (error == null) {
                confirmed.incrementAndGet();
            } else {
                failure = error;
            }
        });
    }

    /** Publishes for that long or up to that many, and returns how many once all have been consumed. */
    long publish(double seconds, long most) {
        long first = sent;
        long start = System.nanoTime();
        long window = Math.min(UNCONFIRMED_BYTES / workload.size(), (long) UNCONFIRMED_ENTRIES * workload.batch());
        latency.reset();
        while (System.nanoTime() - start < seconds * 1e9 && sent - first < most) {
            if (workload.rate() > 0) {
                long intended = start + (sent - first) * 1_000_000_000L / workload.rate();
                while (System.nanoTime() < intended) {
                    LockSupport.parkNanos(intended - System.nanoTime());
                }
                send(ByteBuffer.wrap(payload.clone()).putLong(intended).array());
            } else {
                await(() -> sent - confirmed.get() < window && unconsumed() < UNCONSUMED_WINDOWS * window);
                for (int index = 0; index < workload.batch(); index++) {
                    send(payload);
                }
            }
        }
        drain();
        return sent - first;
    }

    void drain() {
        await(() -> confirmed.get() == sent && unconsumed() == 0);
    }

    /** From each message's intended time to its consumer. */
    Map<String, Long> latencyMicroseconds() {
        Histogram seen = latency.getIntervalHistogram();
        return Map.of("p50", seen.getValueAtPercentile(50), "p90", seen.getValueAtPercentile(90),
            "p99", seen.getValueAtPercentile(99), "p999", seen.getValueAtPercentile(99.9), "max", seen.getMaxValue());
    }
}
