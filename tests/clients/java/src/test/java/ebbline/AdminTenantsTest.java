package ebbline;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertTrue;

import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.UUID;
import org.apache.pulsar.client.api.MessageId;
import org.apache.pulsar.common.policies.data.Policies;
import org.apache.pulsar.common.policies.data.RetentionPolicies;
import org.apache.pulsar.common.policies.data.TenantInfo;
import org.junit.jupiter.api.Test;

/** The admin client on the cluster, tenants and namespaces. */
class AdminTenantsTest extends Scenario {
    private static TenantInfo tenantInfo(String role, String cluster) {
        return TenantInfo.builder().adminRoles(Set.of(role)).allowedClusters(Set.of(cluster)).build();
    }

    @Test
    void describesOneClusterWithOneBroker() throws Exception {
        admin.brokers().healthcheck();
        assertEquals(List.of("standalone"), admin.clusters().getClusters());
        assertEquals(URL, admin.clusters().getCluster("standalone").getBrokerServiceUrl());
        assertStatus(404, () -> admin.clusters().getCluster("other"));
        assertEquals(List.of(admin.brokers().getLeaderBroker().getBrokerId()), admin.brokers().getActiveBrokers());
        assertEquals(admin.brokers().getActiveBrokers(), admin.brokers().getActiveBrokers("standalone"));
        assertFalse(admin.brokers().getVersion().isEmpty());
        assertEquals(URL, admin.lookups().lookupTopic(topic));
    }

    @Test
    void tenantIsCreatedUpdatedAndDeleted() throws Exception {
        var tenants = admin.tenants();
        var name = "java-" + UUID.randomUUID();
        assertStatus(404, () -> tenants.getTenantInfo(name));
        assertStatus(404, () -> tenants.updateTenant(name, tenantInfo("a", "standalone")));
        assertStatus(412, () -> tenants.createTenant(name, tenantInfo("a", "elsewhere")));
        tenants.createTenant(name, tenantInfo("a", "standalone"));
        assertStatus(409, () -> tenants.createTenant(name, tenantInfo("a", "standalone")));
        tenants.updateTenant(name, tenantInfo("b", "standalone"));
        assertEquals(tenantInfo("b", "standalone"), tenants.getTenantInfo(name));
        assertTrue(tenants.getTenants().containsAll(List.of("public", name)));
        admin.namespaces().createNamespace(name + "/n");
        assertEquals(List.of(name + "/n"), admin.namespaces().getNamespaces(name));
        assertStatus(409, () -> tenants.deleteTenant(name));
        admin.namespaces().deleteNamespace(name + "/n");
        tenants.deleteTenant(name);
        assertStatus(404, () -> tenants.deleteTenant(name));
        assertStatus(404, () -> admin.namespaces().getNamespaces(name));
        assertStatus(404, () -> admin.namespaces().createNamespace(name + "/n"));
    }

    @Test
    void namespaceIsDeletedOnlyWhenEmptyOrByForce() throws Exception {
        var namespaces = admin.namespaces();
        assertStatus(409, () -> namespaces.createNamespace(namespace));
        publish(1);
        assertEquals(List.of(topic), namespaces.getTopics(namespace));
        assertStatus(409, () -> namespaces.deleteNamespace(namespace));
        namespaces.deleteNamespace(namespace, true);
        assertStatus(404, () -> namespaces.getPolicies(namespace));
        assertStatus(404, () -> namespaces.deleteNamespace(namespace));
    }

    @Test
    void namespaceIsCreatedWithClustersBundlesOrPolicies() throws Exception {
        var namespaces = admin.namespaces();
        namespaces.createNamespace(namespace + "-clusters", Set.of("standalone"));
        assertEquals(List.of("standalone"), namespaces.getNamespaceReplicationClusters(namespace + "-clusters"));
        assertStatus(412, () -> namespaces.setNamespaceReplicationClusters(namespace, Set.of("far"), false));
        namespaces.createNamespace(namespace + "-bundles", 4);
        var policies = new Policies();
        policies.message_ttl_in_seconds = 60;
        policies.retention_policies = new RetentionPolicies(10, 20);
        namespaces.createNamespace(namespace + "-policies", policies);
        var stored = namespaces.getPolicies(namespace + "-policies");
        assertEquals(60, stored.message_ttl_in_seconds);
        assertEquals(policies.retention_policies, stored.retention_policies);
    }

    @Test
    void namespaceHasProperties() throws Exception {
        var namespaces = admin.namespaces();
        namespaces.setProperties(namespace, Map.of("a", "1"));
        namespaces.setProperty(namespace, "b", "2");
        assertEquals("2", namespaces.getProperty(namespace, "b"));
        assertEquals("1", namespaces.removeProperty(namespace, "a"));
        assertEquals(Map.of("b", "2"), namespaces.getProperties(namespace));
        namespaces.clearProperties(namespace);
        assertEquals(Map.of(), namespaces.getProperties(namespace));
    }

    @Test
    void namespaceClearsAndUnsubscribesEveryTopic() throws Exception {
        admin.topics().createSubscription(topic, "s", MessageId.earliest);
        admin.topics().createSubscription(topic, "other", MessageId.earliest);
        admin.topics().createNonPartitionedTopic(topic("bare"));
        publish(3);
        admin.namespaces().clearNamespaceBacklogForSubscription(namespace, "other");
        assertEquals(3, backlog());
        admin.namespaces().clearNamespaceBacklog(namespace);
        assertEquals(0, backlog());
        admin.namespaces().unload(namespace);
        admin.namespaces().unsubscribeNamespace(namespace, "other");
        assertEquals(List.of("s"), admin.topics().getSubscriptions(topic));
    }
}
