package scenarios

import (
	"testing"

	"github.com/apache/pulsar-client-go/pulsar"
)

type user struct {
	Name string `avro:"name" json:"name"`
	Age  int    `avro:"age" json:"age"`
}

const (
	nameField        = `{"name": "name", "type": "string"}`
	optionalAgeField = `{"name": "age", "type": "int", "default": 0}`
)

func record(fields string) string {
	return `{"type": "record", "name": "User", "fields": [` + fields + `]}`
}

// roundTrip sends a value with a schema, and decodes it with the one that the broker has for the message.
func roundTrip[T any](schema pulsar.Schema, value T) func(*testing.T) {
	return func(t *testing.T) {
		s := start(t)
		consumer := s.subscribe(pulsar.ConsumerOptions{Schema: schema})
		s.publish(s.producer(pulsar.ProducerOptions{Schema: schema}), &pulsar.ProducerMessage{Value: value})

		var decoded T
		s.NoError(s.receive(consumer, 1)[0].GetSchemaValue(&decoded))
		s.Equal(value, decoded)
	}
}

func TestSchemas(t *testing.T) {
	t.Parallel()
	withAge := record(nameField + "," + optionalAgeField)
	t.Run("avro", roundTrip(pulsar.NewAvroSchema(withAge, nil), user{"Ada", 36}))
	t.Run("json", roundTrip(pulsar.NewJSONSchema(withAge, nil), user{"Ada", 36}))
	t.Run("double", roundTrip(pulsar.NewDoubleSchema(nil), 2.5))
	t.Run("bytes", roundTrip(pulsar.NewBytesSchema(nil), []byte("raw")))

	t.Run("evolution", func(t *testing.T) {
		s := start(t)
		first, second := pulsar.NewAvroSchema(record(nameField), nil), pulsar.NewAvroSchema(withAge, nil)
		consumer := s.subscribe(pulsar.ConsumerOptions{Schema: first})
		s.publish(s.producer(pulsar.ProducerOptions{Schema: first}),
			&pulsar.ProducerMessage{Value: user{Name: "Ada"}},
			&pulsar.ProducerMessage{Value: user{"Alan", 41}, Schema: second},
		)
		for version, expected := range []user{{Name: "Ada"}, {"Alan", 41}} {
			message := s.receive(consumer, 1)[0]
			s.Equal([]byte{0, 0, 0, 0, 0, 0, 0, byte(version)}, message.SchemaVersion())
			var decoded user
			s.NoError(message.GetSchemaValue(&decoded))
			s.Equal(expected, decoded)
		}

		incompatible := pulsar.NewAvroSchema(record(`{"name": "name", "type": "long"}`), nil)
		_, err := s.client.CreateProducer(pulsar.ProducerOptions{Topic: s.topic, Schema: incompatible})
		s.ErrorContains(err, "IncompatibleSchema")
		s.Len(must(s.admin.Schemas().GetAllSchemas(s.topic))(s), 2)
	})
}
