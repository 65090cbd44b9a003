package ebbline;

import com.google.gson.Gson;
import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.nio.charset.StandardCharsets;
import java.util.Map;

/**
 * {@code Driver pulsar|kafka|nats HOST:PORT} runs a workload for each line of input, in one warm JVM.
 *
 * <p>It prints {@code ready} and waits for a line before it measures, then prints the results, and then
 * {@code closed}. So its caller can meter the broker over the same time.
 */
final class Driver {
    /** A slow broker gets a shorter backlog. */
    private static final double PREPARATION_SECONDS = 8;
    private static final Gson JSON = new Gson();
    private static final BufferedReader INPUT =
        new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));

    private Driver() {
    }

    private static Session open(String client, String address, Workload workload) throws Exception {
        return switch (client) {
            case "pulsar" -> new PulsarSession(address, workload);
            case "kafka" -> new KafkaSession(address, workload);
            case "nats" -> new NatsSession(address, workload);
            default -> throw new IllegalArgumentException("there is no client named " + client);
        };
    }

    private static void measure(Workload workload, Load load) throws Exception {
        long messages = 0;
        if (workload.backlog() > 0) {
            messages = load.publish(PREPARATION_SECONDS, workload.backlog());
        } else {
            load.startConsumers();
            // Every topic has had a message before the clock starts.
            load.publish(PREPARATION_SECONDS, (long) workload.batch() * workload.topics());
            load.publish(workload.warmUp(), Long.MAX_VALUE);
        }
        System.out.println("ready");
        INPUT.readLine();
        long start = System.nanoTime();
        if (workload.backlog() > 0) {
            load.startConsumers();
            load.drain();
        } else {
            messages = load.publish(workload.seconds(), Long.MAX_VALUE);
        }
        System.out.println(JSON.toJson(Map.of("messages", messages, "seconds", (System.nanoTime() - start) / 1e9,
            "publishToConsumeUs", load.latencyMicroseconds())));
    }

    public static void main(String[] arguments) {
        try {
            for (String line = INPUT.readLine(); line != null; line = INPUT.readLine()) {
                Workload workload = JSON.fromJson(line, Workload.class);
                try (Session session = open(arguments[0], arguments[1], workload)) {
                    measure(workload, new Load(workload, session));
                }
                System.out.println("closed");
            }
        } catch (Exception error) {
            error.printStackTrace();
            System.exit(1);
        }
        System.exit(0);
    }
}
