package ebbline;

import static org.junit.jupiter.api.Assertions.assertArrayEquals;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertTrue;

import java.util.Map;
import org.apache.pulsar.client.admin.Schemas;
import org.apache.pulsar.client.api.Schema;
import org.apache.pulsar.common.protocol.schema.PostSchemaPayload;
import org.apache.pulsar.common.schema.SchemaInfo;
import org.junit.jupiter.api.Test;

/** The admin client on schemas. */
class AdminSchemasTest extends Scenario {
    private static final SchemaInfo FIRST = Schema.AVRO(Records.UserV1.class).getSchemaInfo();
    private static final SchemaInfo SECOND = Schema.AVRO(Records.UserV2.class).getSchemaInfo();
    private static final SchemaInfo MISFIT = Schema.AVRO(Records.Misfit.class).getSchemaInfo();
    private final Schemas schemas = admin.schemas();

    @Test
    void versionsAreUploadedReadAndDeleted() throws Exception {
        assertStatus(404, () -> schemas.getSchemaInfo(topic));
        schemas.createSchema(topic, FIRST);
        schemas.createSchema(topic, SECOND);
        schemas.createSchema(topic, FIRST);
        assertEquals(2, schemas.getAllSchemas(topic).size());
        assertEquals(1, schemas.getSchemaInfoWithVersion(topic).getVersion());
        assertEquals(1, schemas.getVersionBySchema(topic, SECOND));
        assertArrayEquals(FIRST.getSchema(), schemas.getSchemaInfo(topic, 0).getSchema());
        assertEquals(SECOND.getProperties(), schemas.getSchemaInfo(topic).getProperties());
        assertStatus(404, () -> schemas.getSchemaInfo(topic, 2));
        schemas.deleteSchema(topic);
        assertStatus(404, () -> schemas.getSchemaInfo(topic));
        schemas.createSchema(topic, MISFIT);
    }

    @Test
    void aMisfitOrMalformedSchemaIsRefused() throws Exception {
        schemas.createSchema(topic, FIRST);
        assertTrue(schemas.testCompatibility(topic, SECOND).isCompatibility());
        assertFalse(schemas.testCompatibility(topic, MISFIT).isCompatibility());
        assertStatus(409, () -> schemas.createSchema(topic, MISFIT));
        assertStatus(422, () -> schemas.createSchema(topic, new PostSchemaPayload("AVRO", "{", Map.of())));
    }

    @Test
    void anUploadedKeyValueSchemaIsTheOneThatProducersDeclare() throws Exception {
        var schema = Schema.KeyValue(Schema.STRING, Schema.AVRO(Records.UserV1.class));
        schemas.createSchema(topic, schema.getSchemaInfo());
        client.newProducer(schema).topic(topic).create();
        assertEquals(1, schemas.getAllSchemas(topic).size());
        assertArrayEquals(schema.getSchemaInfo().getSchema(), schemas.getSchemaInfo(topic).getSchema());
    }

    /** Stored messages and clients' caches still carry the old number. */
    @Test
    void aVersionIsNotGivenOutAgainAfterADelete() throws Exception {
        var consumer = client.newConsumer(Schema.AUTO_CONSUME()).topic(topic).subscriptionName("s").subscribe();
        try (var producer = producer().create()) {
            producer.send("text");
        }
        assertEquals("text", next(consumer).getValue().getNativeObject());
        schemas.deleteSchema(topic);
        client.newProducer(Schema.INT32).topic(topic).create().send(7);
        assertEquals(7, next(consumer).getValue().getNativeObject());
    }
}
