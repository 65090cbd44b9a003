package ebbline;

import static java.util.concurrent.TimeUnit.MILLISECONDS;
import static java.util.concurrent.TimeUnit.SECONDS;

import java.util.ArrayList;
import java.util.List;
import java.util.TreeSet;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ExecutionException;
import java.util.stream.IntStream;
import org.apache.pulsar.client.admin.GetStatsOptions;
import org.apache.pulsar.client.admin.PulsarAdmin;
import org.apache.pulsar.client.api.Consumer;
import org.apache.pulsar.client.api.ConsumerBuilder;
import org.apache.pulsar.client.api.DeadLetterPolicy;
import org.apache.pulsar.client.api.MessageId;
import org.apache.pulsar.client.api.ProducerBuilder;
import org.apache.pulsar.client.api.PulsarClient;
import org.apache.pulsar.client.api.Schema;
import org.apache.pulsar.client.api.SubscriptionInitialPosition;
import org.apache.pulsar.client.api.SubscriptionMode;
import org.apache.pulsar.client.api.SubscriptionType;
import org.apache.pulsar.client.impl.MessageIdImpl;
import org.apache.pulsar.common.policies.data.BacklogQuota;

/**
 * The Java client's part of tests/compare-with-pulsar. It takes a broker's two URLs, and prints what it sees there:
 * a line for each observation, with a tab between the name and the value.
 */
public final class Comparison {
    private static final String NAMESPACE = "public/java";
    /** Pulsar answers a change of policy before it is in force. */
    private static final int POLICY_LAG_MILLIS = 500;

    private final PulsarClient client;
    private final PulsarAdmin admin;
    private int topics;

    private Comparison(PulsarClient client, PulsarAdmin admin) {
        this.client = client;
        this.admin = admin;
    }

    public static void main(String[] urls) throws Exception {
        var client = PulsarClient.builder().serviceUrl(urls[0]).operationTimeout(3, SECONDS).build();
        var admin = PulsarAdmin.builder().serviceHttpUrl(urls[1]).build();
        try {
            admin.namespaces().createNamespace(NAMESPACE, 1);
            var comparison = new Comparison(client, admin);
            for (boolean batched : List.of(false, true)) {
                comparison.sendsOverTheSizeLimit(batched);
                comparison.sendsOverTheQuota(batched);
                comparison.unloadUnderANonDurableConsumer(batched);
            }
            comparison.deadLettersOfOrderedSubscriptions();
            comparison.deleteAPartitionedTopic();
            comparison.seekToAnUnknownLedger();
            comparison.watchPatterns();
            comparison.readTimes();
            comparison.nameThings();
        } finally {
            client.shutdown();
            admin.close();
        }
    }

    private static void observe(String name, Object value) {
        System.out.println(name + " (Java)\t" + value);
    }

    private static String outcome(CompletableFuture<?> work) throws InterruptedException {
        try {
            work.get();
            return "ok";
        } catch (ExecutionException error) {
            return error.getCause().getClass().getSimpleName();
        }
    }

    /** What arrives before a pause. A broker that doubles messages for ever is cut short. */
    private static List<String> drain(Consumer<String> consumer) throws Exception {
        var values = new ArrayList<String>();
        while (values.size() < 500) {
            var message = consumer.receive(1500, MILLISECONDS);
            if (message == null) {
                break;
            }
            values.add(message.getValue());
        }
        return values;
    }

    private String newTopic() {
        return "persistent://" + NAMESPACE + "/t" + topics++;
    }

    private ProducerBuilder<String> producer(String topic, boolean batched) {
        return client.newProducer(Schema.STRING).topic(topic).sendTimeout(3, SECONDS)
            .enableBatching(batched).batchingMaxPublishDelay(100, MILLISECONDS).batchingMaxMessages(7);
    }

    private ConsumerBuilder<String> consumer(String topic) {
        return client.newConsumer(Schema.STRING).topic(topic).subscriptionName("s")
            .subscriptionInitialPosition(SubscriptionInitialPosition.Earliest);
    }

    private void sendsOverTheSizeLimit(boolean batched) throws Exception {
        String topic = newTopic();
        try (var consumer = consumer(topic).subscribe(); var producer = producer(topic, batched).create()) {
            admin.topicPolicies().setMaxMessageSize(topic, 1000);
            Thread.sleep(POLICY_LAG_MILLIS);
            String large = "x".repeat(batched ? 600 : 1200);
            var sends = List.of(producer.sendAsync(large), producer.sendAsync(large));
            var seen = List.of(outcome(sends.get(0)), outcome(sends.get(1)), outcome(producer.sendAsync("small")));
            observe("refused for its size, batched " + batched, seen + " " + new TreeSet<>(drain(consumer)));
            observe("stored after a refusal, batched " + batched,
                admin.topics().getInternalStats(topic).entriesAddedCounter);
        }
    }

    private void sendsOverTheQuota(boolean batched) throws Exception {
        String topic = newTopic();
        consumer(topic).subscribe().close();
        try (var producer = producer(topic, batched).create()) {
            producer.send("x".repeat(2000));
        }
        var quota = BacklogQuota.builder().limitSize(1000).limitTime(-1)
            .retentionPolicy(BacklogQuota.RetentionPolicy.producer_exception).build();
        admin.topicPolicies().setBacklogQuota(topic, quota, BacklogQuota.BacklogQuotaType.destination_storage);
        Thread.sleep(POLICY_LAG_MILLIS);
        observe("a producer over the quota, batched " + batched, outcome(producer(topic, batched).createAsync()));
    }

    private void unloadUnderANonDurableConsumer(boolean batched) throws Exception {
        String topic = newTopic();
        consumer(topic).subscriptionName("keeps everything").subscribe().close();
        var expected = IntStream.range(0, 300).mapToObj(Integer::toString).toList();
        try (var producer = producer(topic, batched).create()) {
            expected.stream().map(producer::sendAsync).toList().forEach(CompletableFuture::join);
        }
        try (var consumer = consumer(topic).subscriptionMode(SubscriptionMode.NonDurable).subscribe()) {
            var values = new ArrayList<String>();
            while (values.size() < 100) {
                values.add(consumer.receive(5, SECONDS).getValue());
            }
            admin.topics().unload(topic);
            Thread.sleep(1000);
            values.addAll(drain(consumer));
            observe("a non-durable consumer across an unload, batched " + batched,
                values.size() + " read, " + new TreeSet<>(values).size() + " different");
        }
    }

    private void deadLettersOfOrderedSubscriptions() throws Exception {
        for (var type : List.of(SubscriptionType.Exclusive, SubscriptionType.Failover, SubscriptionType.Shared)) {
            String topic = newTopic();
            var builder = consumer(topic).subscriptionType(type).negativeAckRedeliveryDelay(10, MILLISECONDS)
                .deadLetterPolicy(DeadLetterPolicy.builder().maxRedeliverCount(2).build());
            try (var consumer = builder.subscribe(); var producer = producer(topic, false).create()) {
                producer.send("m");
                var counts = new ArrayList<Integer>();
                while (counts.size() < 5) {
                    var message = consumer.receive(1500, MILLISECONDS);
                    if (message == null) {
                        break;
                    }
                    counts.add(message.getRedeliveryCount());
                    consumer.negativeAcknowledge(message);
                }
                observe("the client's dead-letter policy on " + type, counts);
            }
        }
    }

    private void deleteAPartitionedTopic() throws Exception {
        String topic = newTopic();
        admin.topics().createPartitionedTopic(topic, 3);
        var consumer = consumer(topic).subscribe();
        var producer = producer(topic, false).create();
        admin.topics().deletePartitionedTopic(topic, true);
        String sent = outcome(producer.sendAsync("after"));
        var left = admin.topics().getList(NAMESPACE).stream().filter(name -> name.startsWith(topic + "-")).toList();
        observe("a partitioned topic deleted under clients", sent + " " + left);
        producer.closeAsync();
        consumer.closeAsync();
    }

    private void seekToAnUnknownLedger() throws Exception {
        String topic = newTopic();
        try (var consumer = consumer(topic).subscribe(); var producer = producer(topic, false).create()) {
            producer.send("m");
            String sought = outcome(consumer.seekAsync(new MessageIdImpl(1234567, 10, -1)));
            observe("a seek to a ledger that never existed", sought + " " + drain(consumer));
            observe("a seek to the start", outcome(consumer.seekAsync(MessageId.earliest)) + " " + drain(consumer));
            observe("a seek to the end", outcome(consumer.seekAsync(MessageId.latest)) + " " + drain(consumer));
        }
    }

    private void watchPatterns() throws Exception {
        var patterns = List.of("\\p{L}+", "\\p{Alpha}+", "(?i)NEWS", "\\Qnews\\E", "(?!old)[a-z]+", "[a-z]++", "\\w+");
        for (String pattern : patterns) {
            String namespace = NAMESPACE + topics++;
            admin.namespaces().createNamespace(namespace, 1);
            var builder = client.newConsumer(Schema.STRING).subscriptionName("s")
                .topicsPattern("persistent://" + namespace + "/" + pattern)
                .subscriptionInitialPosition(SubscriptionInitialPosition.Earliest);
            try (var consumer = builder.subscribe(); var producer = producer(namespace + "/news", false).create()) {
                producer.send("m");
                observe("a new topic that matches " + pattern, consumer.receive(5, SECONDS) != null);
            }
        }
    }

    private void readTimes() throws Exception {
        String topic = newTopic();
        consumer(topic).subscribe().close();
        long before = System.currentTimeMillis();
        try (var producer = producer(topic, false).create()) {
            producer.send("m");
        }
        var stats = admin.topics().getStats(topic, GetStatsOptions.builder().getEarliestTimeInBacklog(true).build());
        var times = List.of(stats.getLastPublishTimeStamp(), stats.getEarliestMsgPublishTimeInBacklogs(),
            stats.getSubscriptions().get("s").getEarliestMsgPublishTimeInBacklog());
        observe("the times in statistics are recent", times.stream().map(time -> time >= before).toList());
    }

    private void nameThings() throws Exception {
        String topic = newTopic() + " a+b%c";
        for (String name : List.of("team/billing", "a b", "c+d", "100%", "%2F", "é")) {
            admin.topics().createSubscription(topic, name, MessageId.latest);
        }
        admin.namespaces().unsubscribeNamespace(NAMESPACE, "c+d");
        admin.namespaces().unsubscribeNamespace(NAMESPACE, "a b");
        observe("names with special characters", new TreeSet<>(admin.topics().getSubscriptions(topic)));
    }
}
