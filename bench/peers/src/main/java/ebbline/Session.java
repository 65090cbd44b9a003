package ebbline;

import java.nio.ByteBuffer;
import java.util.function.Consumer;

/** A workload's topics and subscriptions on one broker, through that broker's Java client. */
interface Session extends AutoCloseable {
    /** Calls {@code done} with null once the broker has confirmed the message, or with the error. */
    void send(int topic, byte[] payload, Consumer<Throwable> done);

    /** Starts a consumer of all topics. It acknowledges cumulatively, which is all that Kafka can do. */
    void consume(int subscription, Consumer<ByteBuffer> received) throws Exception;
}
