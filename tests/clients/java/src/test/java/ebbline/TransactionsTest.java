package ebbline;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertInstanceOf;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import java.util.ArrayList;
import java.util.List;
import java.util.Set;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.TimeUnit;
import org.apache.pulsar.client.api.DeadLetterPolicy;
import org.apache.pulsar.client.api.MessageId;
import org.apache.pulsar.client.api.MessageIdAdv;
import org.apache.pulsar.client.api.Producer;
import org.apache.pulsar.client.api.PulsarClientException.TransactionConflictException;
import org.apache.pulsar.client.api.SubscriptionType;
import org.apache.pulsar.client.api.transaction.Transaction;
import org.apache.pulsar.client.api.transaction.TransactionCoordinatorClientException.TransactionNotFoundException;
import org.apache.pulsar.client.impl.PulsarClientImpl;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;

/** Sends and acknowledgements in transactions, and what the admin API says of them. */
class TransactionsTest extends Scenario {
    @BeforeEach
    void enableTransactions() throws Exception {
        reconnect(clientOf(URL).enableTransaction(true));
    }

    Transaction begin() throws Exception {
        return client.newTransaction().withTransactionTimeout(1, TimeUnit.MINUTES).build().get();
    }

    static void sendIn(Transaction transaction, Producer<String> producer, String... values) throws Exception {
        for (String value : values) {
            producer.newMessage(transaction).value(value).send();
        }
    }

    static void assertFails(Class<? extends Exception> kind, CompletableFuture<?> outcome) {
        assertInstanceOf(kind, assertThrows(ExecutionException.class, outcome::get).getCause());
    }

    @Test
    void onlyWhatIsCommittedIsReadAndInOrder() throws Exception {
        var consumer = consumer().subscribe();
        var producer = producer().create();
        var committed = begin();
        var aborted = begin();
        var before = producer.send("before");
        sendIn(committed, producer, "0");
        sendIn(aborted, producer, "never");
        producer.send("between");
        sendIn(committed, producer, "1");
        sendIn(aborted, producer, "nor this");
        assertReceives(List.of("before"), consumer);
        committed.commit().get();
        assertReceives(List.of("0"), consumer);
        assertQuiet(consumer);
        assertEquals(List.of("before", "0"), readAll(readerAt(MessageId.earliest).create()));
        assertTrue(consumer.getLastMessageIds().get(0).compareTo(before) > 0);
        aborted.abort().get();
        assertEquals(List.of("before", "0", "between", "1"), readAll(readerAt(MessageId.earliest).create()));
        assertReceives(List.of("between", "1"), consumer);
    }

    @Test
    void consumeTransformProduceOverPartitions() throws Exception {
        var output = topic("output");
        admin.topics().createPartitionedTopic(topic, 3);
        admin.topics().createPartitionedTopic(output, 3);
        var results = subscriber().topic(output).subscribe();
        var consumer = consumer(SubscriptionType.Shared).subscribe();
        var producer = producer().topic(output).enableBatching(true).create();
        send(batcher().create(), numbers(0, 30));
        for (boolean commits : List.of(false, true)) {
            var transaction = begin();
            for (var message : receive(consumer, 30)) {
                producer.newMessage(transaction).value(message.getValue()).sendAsync();
                consumer.acknowledgeAsync(message.getMessageId(), transaction);
            }
            (commits ? transaction.commit() : transaction.abort()).get();
        }
        assertEquals(numbers(0, 30), sorted(receive(results, 30)));
        assertQuiet(results);
        assertEquals(0, admin.topics().getPartitionedStats(topic, false).getSubscriptions().get("s").getMsgBacklog());
    }

    @Test
    void aMessageIsAcknowledgedByOneTransaction() throws Exception {
        var consumer = consumer(SubscriptionType.Shared).subscribe();
        send(batcher().create(), numbers(0, 3));
        var ids = receive(consumer, 3).stream().map(message -> message.getMessageId()).toList();
        var first = begin();
        consumer.acknowledgeAsync(ids.get(0), first).get();
        assertFails(TransactionConflictException.class, consumer.acknowledgeAsync(ids.get(0), begin()));
        var second = begin();
        consumer.acknowledgeAsync(List.of(ids.get(2)), second).get();
        admin.topics().unload(topic);
        assertReceives(List.of("1"), consumer);
        first.commit().get();
        assertFails(TransactionConflictException.class, consumer.acknowledgeAsync(ids.get(0), begin()));
        second.abort().get();
        assertReceives(List.of("1", "2"), consumer);
        assertEquals(2, backlog());
    }

    @Test
    void cumulative() throws Exception {
        var consumer = consumer(SubscriptionType.Failover).subscribe();
        publish(2);
        send(batcher().create(), numbers(2, 5));
        var messages = receive(consumer, 5);
        var aborted = begin();
        consumer.acknowledgeCumulativeAsync(messages.get(3).getMessageId(), aborted).get();
        var earlier = messages.get(1).getMessageId();
        assertFails(TransactionConflictException.class, consumer.acknowledgeCumulativeAsync(earlier, aborted));
        var later = messages.get(4).getMessageId();
        assertFails(TransactionConflictException.class, consumer.acknowledgeCumulativeAsync(later, begin()));
        aborted.abort().get();
        assertQuiet(consumer);
        consumer.redeliverUnacknowledgedMessages();
        var committed = begin();
        consumer.acknowledgeCumulativeAsync(receive(consumer, 5).get(2).getMessageId(), committed).get();
        committed.commit().get();
        consumer.close();
        assertReceives(List.of("3", "4"), consumer().subscribe());
    }

    @Test
    void chunked() throws Exception {
        var consumer = consumer(SubscriptionType.Shared).subscribe();
        var producer = producer().enableChunking(true).chunkMaxMessageSize(1000).create();
        var value = "x".repeat(4500);
        for (boolean commits : List.of(false, true)) {
            var transaction = begin();
            sendIn(transaction, producer, value + commits);
            (commits ? transaction.commit() : transaction.abort()).get();
        }
        for (boolean commits : List.of(false, true)) {
            var message = next(consumer);
            assertEquals(value + true, message.getValue());
            var transaction = begin();
            consumer.acknowledgeAsync(message.getMessageId(), transaction).get();
            (commits ? transaction.commit() : transaction.abort()).get();
        }
        assertQuiet(consumer);
        assertEquals(0, backlog());
    }

    @Test
    void abortsCountTowardsTheClientsDeadLetterPolicy() throws Exception {
        var letters = subscriber().topic(topic + "-s-DLQ").subscribe();
        var policy = DeadLetterPolicy.builder().maxRedeliverCount(1).build();
        var consumer = consumer(SubscriptionType.Shared).deadLetterPolicy(policy).subscribe();
        publish(1);
        for (int count = 0; count < 2; count++) {
            var message = next(consumer);
            assertEquals(count, message.getRedeliveryCount());
            var transaction = begin();
            consumer.acknowledgeAsync(message.getMessageId(), transaction).get();
            transaction.abort().get();
        }
        assertReceives(List.of("0"), letters);
    }

    @Test
    void timeOut() throws Exception {
        var consumer = consumer().subscribe();
        var producer = producer().create();
        var transaction = client.newTransaction().withTransactionTimeout(3, TimeUnit.SECONDS).build().get();
        sendIn(transaction, producer, "never");
        producer.send("behind");
        assertReceives(List.of("behind"), consumer);
        eventually(() -> !admin.transactions().getSlowTransactions(0, TimeUnit.SECONDS)
            .containsKey(transaction.getTxnID().toString()));
        var coordinators = ((PulsarClientImpl) client).getTcClient();
        assertFails(TransactionNotFoundException.class, coordinators.commitAsync(transaction.getTxnID()));
    }

    /** As Flink does on recovery. This one finds the coordinators over HTTP. */
    @Test
    void anotherClientCommitsAndThenRepeatsIt() throws Exception {
        admin.topics().createSubscription(topic, "s", MessageId.earliest);
        var transaction = begin();
        sendIn(transaction, producer().create(), "0");
        reconnect(clientOf(ADMIN_URL).enableTransaction(true));
        var coordinators = ((PulsarClientImpl) client).getTcClient();
        coordinators.commit(transaction.getTxnID());
        assertFails(TransactionNotFoundException.class, coordinators.commitAsync(transaction.getTxnID()));
        assertReceives(List.of("0"), consumer().subscribe());
    }

    @Test
    void anOperatorInspectsAndAborts() throws Exception {
        var consumer = consumer().subscribe();
        var first = (MessageIdAdv) publish(1).get(0);
        var transaction = begin();
        var id = transaction.getTxnID();
        consumer.acknowledgeCumulativeAsync(next(consumer).getMessageId(), transaction).get();
        var sent = (MessageIdAdv) producer().create().newMessage(transaction).value("never").send();
        var transactions = admin.transactions();
        var metadata = transactions.getTransactionMetadata(id);
        assertEquals(List.of("OPEN", 60_000L), List.of(metadata.status, metadata.timeoutAt));
        var place = first.getLedgerId() + ":" + first.getEntryId();
        assertEquals(place, metadata.ackedPartitions.get(topic).get("s").cumulativeAckPosition);
        assertEquals(Set.of(topic), metadata.producedPartitions.keySet());
        var inBuffer = transactions.getTransactionInBufferStats(id, topic);
        assertEquals(sent.getLedgerId() + ":" + sent.getEntryId(), inBuffer.startPosition);
        assertEquals(place, transactions.getTransactionBufferStats(topic).maxReadPosition);
        assertEquals(1, transactions.getPendingAckStats(topic, "s").ongoingTxnSize);
        var state =
                transactions.getPositionStatsInPendingAck(topic, "s", first.getLedgerId(), first.getEntryId(), null);
        assertEquals("PendingAck", state.state.name());
        var coordinators = new ArrayList<>(transactions.getCoordinatorStats().keySet());
        assertEquals(coordinators.size(), transactions.listTransactionCoordinators().size());
        assertTrue(transactions.getCoordinatorStatsById((int) id.getMostSigBits()).ongoingTxnSize > 0);
        transactions.abortTransaction(id);
        assertStatus(404, () -> transactions.getTransactionMetadata(id));
        assertFails(TransactionNotFoundException.class, transaction.commit());
        assertFalse(readerAt(first).create().hasMessageAvailable());
        assertEquals(1, backlog());
    }
}
