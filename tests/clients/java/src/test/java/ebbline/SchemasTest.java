package ebbline;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertNull;
import static org.junit.jupiter.api.Assertions.assertThrows;

import com.google.protobuf.Duration;
import com.google.protobuf.Empty;
import java.math.BigDecimal;
import java.nio.ByteBuffer;
import java.sql.Time;
import java.sql.Timestamp;
import java.time.Instant;
import java.time.LocalDate;
import java.time.LocalTime;
import java.util.Date;
import java.util.List;
import java.util.UUID;
import org.apache.pulsar.client.api.Consumer;
import org.apache.pulsar.client.api.Producer;
import org.apache.pulsar.client.api.PulsarClientException;
import org.apache.pulsar.client.api.Schema;
import org.apache.pulsar.client.api.SubscriptionInitialPosition;
import org.apache.pulsar.client.api.schema.GenericRecord;
import org.apache.pulsar.common.policies.data.SchemaCompatibilityStrategy;
import org.apache.pulsar.common.schema.KeyValue;
import org.apache.pulsar.common.schema.KeyValueEncodingType;
import org.apache.pulsar.common.schema.SchemaType;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.EnumSource;

/** Schemas as producers and consumers declare them. */
class SchemasTest extends Scenario {
    private <T> Producer<T> producerOf(Schema<T> schema) throws Exception {
        return client.newProducer(schema).topic(topic).create();
    }

    private <T> Consumer<T> consumerOf(Schema<T> schema) throws Exception {
        return client.newConsumer(schema).topic(topic).subscriptionName(UUID.randomUUID().toString())
            .subscriptionInitialPosition(SubscriptionInitialPosition.Earliest).subscribe();
    }

    private void assertRefused(Schema<?> schema) {
        assertThrows(PulsarClientException.IncompatibleSchemaException.class, () -> producerOf(schema));
        assertThrows(PulsarClientException.IncompatibleSchemaException.class, () -> consumerOf(schema));
    }

    private static <T> Schema<T> schema(SchemaType type, Class<T> record) {
        return type == SchemaType.AVRO ? Schema.AVRO(record) : Schema.JSON(record);
    }

    @ParameterizedTest
    @EnumSource(names = {"AVRO", "JSON"})
    void schemas(SchemaType type) throws Exception {
        producerOf(schema(type, Records.UserV1.class)).send(new Records.UserV1());
        producerOf(schema(type, Records.UserV2.class)).send(new Records.UserV2());
        var messages = receive(consumerOf(schema(type, Records.UserV2.class)), 2);
        assertEquals(List.of("Ada", "Grace"), values(messages).stream().map(user -> user.name).toList());
        assertEquals(List.of(0L, 1L),
            messages.stream().map(message -> ByteBuffer.wrap(message.getSchemaVersion()).getLong()).toList());
        assertRefused(schema(type, Records.Misfit.class));
        assertRefused(Schema.STRING);
    }

    @Test
    void logicalAndNamedTypesEvolve() throws Exception {
        producerOf(Schema.AVRO(Records.Order.class)).send(new Records.Order());
        producerOf(Schema.AVRO(Records.OrderV2.class));
        var order = next(consumerOf(Schema.AVRO(Records.OrderV2.class))).getValue();
        assertEquals(new BigDecimal("12.34"), order.price);
        assertNull(order.agent);
    }

    private <T> void assertTravels(Schema<T> schema, T value) throws Exception {
        topic = topic(schema.getSchemaInfo().getType().name());
        producerOf(schema).send(value);
        var received = next(consumerOf(Schema.AUTO_CONSUME())).getValue();
        assertEquals(schema.getSchemaInfo().getType(), received.getSchemaType());
        assertEquals(value, received.getNativeObject());
    }

    @Test
    void everyPrimitiveTypeReachesAnAutoConsumer() throws Exception {
        assertTravels(Schema.STRING, "text");
        assertTravels(Schema.BOOL, true);
        assertTravels(Schema.INT8, (byte) 1);
        assertTravels(Schema.INT16, (short) 2);
        assertTravels(Schema.INT32, 3);
        assertTravels(Schema.INT64, 4L);
        assertTravels(Schema.FLOAT, 5f);
        assertTravels(Schema.DOUBLE, 6d);
        assertTravels(Schema.DATE, new Date(7));
        assertTravels(Schema.TIME, new Time(8));
        assertTravels(Schema.TIMESTAMP, new Timestamp(9));
        assertTravels(Schema.INSTANT, Instant.EPOCH);
        assertTravels(Schema.LOCAL_DATE, LocalDate.EPOCH);
        assertTravels(Schema.LOCAL_TIME, LocalTime.NOON);
        assertTravels(Schema.LOCAL_DATE_TIME, LocalDate.EPOCH.atStartOfDay());
        assertRefused(Schema.INT32);
    }

    @Test
    void oneProducerSendsSeveralSchemas() throws Exception {
        admin.namespaces().setSchemaCompatibilityStrategy(namespace, SchemaCompatibilityStrategy.ALWAYS_COMPATIBLE);
        var consumer = consumerOf(Schema.AUTO_CONSUME());
        var producer = producerOf(Schema.BYTES);
        producer.send(new byte[] {1});
        producer.newMessage(Schema.STRING).value("text").send();
        producer.newMessage(Schema.AVRO(Records.UserV1.class)).value(new Records.UserV1()).send();
        producer.newMessage(Schema.BYTES).value(new byte[] {2}).send();
        assertEquals(List.of(SchemaType.BYTES, SchemaType.STRING, SchemaType.AVRO, SchemaType.BYTES),
            values(receive(consumer, 4)).stream().map(GenericRecord::getSchemaType).toList());
    }

    @Test
    void autoProduceTakesTheTopicsSchema() throws Exception {
        producerOf(Schema.AUTO_PRODUCE_BYTES()).close();
        var schema = Schema.AVRO(Records.UserV1.class);
        var consumer = consumerOf(schema);
        producerOf(Schema.AUTO_PRODUCE_BYTES()).send(schema.encode(new Records.UserV1()));
        assertEquals("Ada", next(consumer).getValue().name);
    }

    @ParameterizedTest
    @EnumSource
    void keyValueSchemaEvolvesByItsParts(KeyValueEncodingType encoding) throws Exception {
        producerOf(Schema.KeyValue(Schema.INT32, Schema.AVRO(Records.UserV1.class), encoding))
            .send(new KeyValue<>(7, new Records.UserV1()));
        var next = Schema.KeyValue(Schema.INT32, Schema.AVRO(Records.UserV2.class), encoding);
        producerOf(next);
        var pair = next(consumerOf(next)).getValue();
        assertEquals(List.of(7, "Ada"), List.of(pair.getKey(), pair.getValue().name));
        var generic = (KeyValue<?, ?>) next(consumerOf(Schema.AUTO_CONSUME())).getValue().getNativeObject();
        assertEquals("Ada", ((GenericRecord) generic.getValue()).getField("name"));
        assertRefused(Schema.KeyValue(Schema.STRING, Schema.AVRO(Records.UserV2.class), encoding));
        assertRefused(Schema.KeyValue(Schema.INT32, Schema.AVRO(Records.Misfit.class), encoding));
    }

    @Test
    void protobufSchemasOfBothKinds() throws Exception {
        var value = Duration.newBuilder().setSeconds(3).build();
        producerOf(Schema.PROTOBUF(Duration.class)).send(value);
        assertEquals(value, next(consumerOf(Schema.PROTOBUF(Duration.class))).getValue());
        topic = topic("native");
        producerOf(Schema.PROTOBUF_NATIVE(Duration.class)).send(value);
        assertEquals(3L, next(consumerOf(Schema.AUTO_CONSUME())).getValue().getField("seconds"));
        assertRefused(Schema.PROTOBUF_NATIVE(Empty.class));
    }

    @Test
    void withoutAutoUpdateOnlyUploadedSchemasAreUsed() throws Exception {
        admin.namespaces().setIsAllowAutoUpdateSchema(namespace, false);
        assertThrows(PulsarClientException.IncompatibleSchemaException.class, producer()::create);
        admin.schemas().createSchema(topic, Schema.STRING.getSchemaInfo());
        producer().create();
    }
}
