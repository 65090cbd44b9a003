package ebbline;

import static org.junit.jupiter.api.Assertions.assertAll;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertNull;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import java.util.Map;
import org.apache.pulsar.client.admin.Namespaces;
import org.apache.pulsar.client.admin.TopicPolicies;
import org.apache.pulsar.client.api.PulsarClientException;
import org.apache.pulsar.client.api.SubscriptionType;
import org.apache.pulsar.common.policies.data.BacklogQuota;
import org.apache.pulsar.common.policies.data.DelayedDeliveryPolicies;
import org.apache.pulsar.common.policies.data.RetentionPolicies;
import org.apache.pulsar.common.policies.data.SchemaCompatibilityStrategy;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;

/** The admin client on the policies of namespaces and topics. */
class AdminPoliciesTest extends Scenario {
    private final Namespaces namespaces = admin.namespaces();
    private final TopicPolicies topics = admin.topicPolicies();

    /** The getter of a policy, at either level. */
    interface Get<T> {
        T from(String name) throws Exception;
    }

    /** Its setter. */
    interface Put<T> {
        void on(String name, T value) throws Exception;
    }

    /** Its remover. */
    interface Remove {
        void from(String name) throws Exception;
    }

    @BeforeEach
    void createTopic() throws Exception {
        admin.topics().createNonPartitionedTopic(topic);
    }

    private static <T> void assertKept(String name, T value, Get<T> get, Put<T> put, Remove remove) throws Exception {
        assertNull(get.from(name));
        put.on(name, value);
        assertEquals(value, get.from(name));
        remove.from(name);
        assertNull(get.from(name));
    }

    @Test
    void namespacePoliciesAreSetReadAndRemoved() throws Exception {
        var n = namespaces;
        assertKept(namespace, new RetentionPolicies(-1, 16), n::getRetention, n::setRetention, n::removeRetention);
        assertKept(namespace, 60, n::getNamespaceMessageTTL, n::setNamespaceMessageTTL, n::removeNamespaceMessageTTL);
        assertKept(namespace, 5, n::getSubscriptionExpirationTime, n::setSubscriptionExpirationTime,
            n::removeSubscriptionExpirationTime);
        assertKept(namespace, true, n::getDeduplicationStatus, n::setDeduplicationStatus, n::removeDeduplicationStatus);
        assertKept(namespace, delays(), n::getDelayedDelivery, n::setDelayedDeliveryMessages,
            n::removeDelayedDeliveryMessages);
        assertKept(namespace, 1L << 33, n::getCompactionThreshold, n::setCompactionThreshold,
            n::removeCompactionThreshold);
        assertKept(namespace, 1, n::getMaxUnackedMessagesPerConsumer, n::setMaxUnackedMessagesPerConsumer,
            n::removeMaxUnackedMessagesPerConsumer);
        assertKept(namespace, 2, n::getMaxUnackedMessagesPerSubscription, n::setMaxUnackedMessagesPerSubscription,
            n::removeMaxUnackedMessagesPerSubscription);
        assertKept(namespace, 3, n::getMaxProducersPerTopic, n::setMaxProducersPerTopic, n::removeMaxProducersPerTopic);
        assertKept(namespace, 4, n::getMaxConsumersPerTopic, n::setMaxConsumersPerTopic, n::removeMaxConsumersPerTopic);
        assertKept(namespace, 5, n::getMaxConsumersPerSubscription, n::setMaxConsumersPerSubscription,
            n::removeMaxConsumersPerSubscription);
    }

    @Test
    void topicPoliciesAreSetReadAndRemoved() throws Exception {
        var t = topics;
        assertKept(topic, new RetentionPolicies(30, -1), t::getRetention, t::setRetention, t::removeRetention);
        assertKept(topic, 60, t::getMessageTTL, t::setMessageTTL, t::removeMessageTTL);
        assertKept(topic, false, t::getDeduplicationStatus, t::setDeduplicationStatus, t::removeDeduplicationStatus);
        assertKept(topic, delays(), t::getDelayedDeliveryPolicy, t::setDelayedDeliveryPolicy,
            t::removeDelayedDeliveryPolicy);
        assertKept(topic, 1L << 33, t::getCompactionThreshold, t::setCompactionThreshold, t::removeCompactionThreshold);
        assertKept(topic, 1, t::getMaxUnackedMessagesOnConsumer, t::setMaxUnackedMessagesOnConsumer,
            t::removeMaxUnackedMessagesOnConsumer);
        assertKept(topic, 2, t::getMaxUnackedMessagesOnSubscription, t::setMaxUnackedMessagesOnSubscription,
            t::removeMaxUnackedMessagesOnSubscription);
        assertKept(topic, 3, t::getMaxProducers, t::setMaxProducers, t::removeMaxProducers);
        assertKept(topic, 4, t::getMaxConsumers, t::setMaxConsumers, t::removeMaxConsumers);
        assertKept(topic, 5, t::getMaxConsumersPerSubscription, t::setMaxConsumersPerSubscription,
            t::removeMaxConsumersPerSubscription);
        assertKept(topic, 2048, t::getMaxMessageSize, t::setMaxMessageSize, t::removeMaxMessageSize);
        assertKept(topic, SchemaCompatibilityStrategy.BACKWARD, name -> t.getSchemaCompatibilityStrategy(name, false),
            t::setSchemaCompatibilityStrategy, t::removeSchemaCompatibilityStrategy);
    }

    private static DelayedDeliveryPolicies delays() {
        return DelayedDeliveryPolicies.builder().active(true).tickTime(500).maxDeliveryDelayInMillis(9000).build();
    }

    @Test
    void bothKindsOfQuotaAreKeptAtBothLevels() throws Exception {
        var size = BacklogQuota.BacklogQuotaType.destination_storage;
        var age = BacklogQuota.BacklogQuotaType.message_age;
        var bySize = BacklogQuota.builder().limitSize(1L << 33)
            .retentionPolicy(BacklogQuota.RetentionPolicy.producer_exception).build();
        var byAge = BacklogQuota.builder().limitTime(60)
            .retentionPolicy(BacklogQuota.RetentionPolicy.consumer_backlog_eviction).build();
        namespaces.setBacklogQuota(namespace, bySize, size);
        namespaces.setBacklogQuota(namespace, byAge, age);
        assertEquals(Map.of(size, bySize, age, byAge), namespaces.getBacklogQuotaMap(namespace));
        assertEquals(Map.of(size, bySize, age, byAge), namespaces.getPolicies(namespace).backlog_quota_map);
        namespaces.removeBacklogQuota(namespace, age);
        topics.setBacklogQuota(topic, byAge, age);
        assertEquals(Map.of(age, byAge), topics.getBacklogQuotaMap(topic));
        assertEquals(Map.of(size, bySize, age, byAge), topics.getBacklogQuotaMap(topic, true));
        topics.removeBacklogQuota(topic, age);
        assertEquals(Map.of(), topics.getBacklogQuotaMap(topic));
    }

    @Test
    void theMostSpecificPolicyApplies() throws Exception {
        namespaces.setNamespaceMessageTTL(namespace, 100);
        topics.setMessageTTL(topic, 10);
        assertEquals(10, topics.getMessageTTL(topic, true));
        topics.removeMessageTTL(topic);
        assertEquals(100, topics.getMessageTTL(topic, true));
    }

    @Test
    void theBrokersDefaultsApplyWhenNothingIsSet() {
        assertAll(
            () -> assertEquals(new RetentionPolicies(0, 0), topics.getRetention(topic, true)),
            () -> assertEquals(0, topics.getMessageTTL(topic, true)),
            () -> assertEquals(false, topics.getDeduplicationStatus(topic, true)),
            () -> assertEquals(0, topics.getMaxProducers(topic, true)),
            () -> assertEquals(0, topics.getMaxConsumers(topic, true)),
            () -> assertEquals(0, topics.getCompactionThreshold(topic, true)),
            () -> assertEquals(50_000, topics.getMaxUnackedMessagesOnConsumer(topic, true)),
            () -> assertTrue(topics.getDelayedDeliveryPolicy(topic, true).isActive()),
            () -> assertEquals(SchemaCompatibilityStrategy.FULL, topics.getSchemaCompatibilityStrategy(topic, true)),
            () -> assertEquals(SchemaCompatibilityStrategy.UNDEFINED,
                namespaces.getSchemaCompatibilityStrategy(namespace)),
            () -> assertTrue(namespaces.getIsAllowAutoUpdateSchema(namespace)),
            () -> assertFalse(namespaces.getSchemaValidationEnforced(namespace)));
    }

    @Test
    void anInvalidPolicyIsRefusedAndTheOldOneStays() throws Exception {
        namespaces.setNamespaceMessageTTL(namespace, 60);
        assertStatus(412, () -> namespaces.setNamespaceMessageTTL(namespace, -1));
        assertEquals(60, namespaces.getNamespaceMessageTTL(namespace));
        assertStatus(412, () -> topics.setMessageTTL(topic, -1));
        assertStatus(412, () -> namespaces.setSubscriptionExpirationTime(namespace, -1));
        assertStatus(412, () -> topics.setMaxProducers(topic, -1));
        assertStatus(400, () -> namespaces.setRetention(namespace, new RetentionPolicies(-2, 1)));
        assertStatus(404, () -> topics.setMessageTTL(topic("missing"), 1));
        assertStatus(404, () -> namespaces.getRetention(namespace + "-missing"));
    }

    @Test
    void limitsRefuseOneClientTooMany() throws Exception {
        topics.setMaxProducers(topic, 1);
        topics.setMaxConsumersPerSubscription(topic, 1);
        producer().create();
        consumer(SubscriptionType.Shared).subscribe();
        assertThrows(PulsarClientException.ProducerBusyException.class, producer()::create);
        assertThrows(PulsarClientException.ConsumerBusyException.class, consumer(SubscriptionType.Shared)::subscribe);
    }

    @Test
    void aPolicyThatEbblineLacksIsRefused() {
        assertStatus(405, () -> namespaces.setOffloadThreshold(namespace, 1));
    }
}
