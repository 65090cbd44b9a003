package ebbline;

import java.math.BigDecimal;
import java.time.DayOfWeek;
import java.time.Instant;
import java.time.LocalDate;
import java.util.List;
import java.util.Map;
import java.util.UUID;
import org.apache.avro.reflect.AvroSchema;

/** What the schema tests send. */
final class Records {
    private Records() {
    }

    /** The first version. */
    static final class UserV1 {
        public String name = "Ada";
    }

    /** Adds a field that has a default. */
    static final class UserV2 {
        public String name = "Grace";
        public Integer age = 36;
    }

    /** Changes a field's type. */
    static final class Misfit {
        public int name;
    }

    /** Has the types that Avro describes by a logical type or a name. */
    static class Order {
        @AvroSchema("{\"type\": \"bytes\", \"logicalType\": \"decimal\", \"precision\": 4, \"scale\": 2}")
        public BigDecimal price = new BigDecimal("12.34");
        public Instant placed = Instant.EPOCH;
        public LocalDate due = LocalDate.EPOCH;
        public UUID id = new UUID(1, 2);
        public DayOfWeek day = DayOfWeek.MONDAY;
        public UserV1 buyer = new UserV1();
        public List<UserV1> watchers = List.of();
        public Map<String, Long> counts = Map.of();
    }

    /** Adds an optional field of a type that is already in use. */
    static final class OrderV2 extends Order {
        public UserV1 agent = new UserV1();
    }
}
