package scenarios

import (
	"testing"

	"github.com/apache/pulsar-client-go/pulsar"
)

func TestBatchIndexAck(t *testing.T) {
	s := start(t)
	options := pulsar.ConsumerOptions{Type: pulsar.Shared, EnableBatchIndexAcknowledgment: true}
	consumer := s.subscribe(options)
	// More than 64, so that the set of acknowledgements takes two words.
	s.send(s.batchProducer(), numbers(0, 70)...)

	var open []string
	for i, message := range s.expect(consumer, numbers(0, 70)...) {
		if i%3 == 0 {
			open = append(open, string(message.Payload()))
		} else {
			s.ack(consumer, message)
		}
	}
	s.awaitBacklog(int64(len(open)))
	consumer.Close()

	consumer = s.subscribe(options)
	s.ack(consumer, s.expect(consumer, open...)...)
	s.awaitBacklog(0)
}

func TestCumulativeAck(t *testing.T) {
	s := start(t)
	options := pulsar.ConsumerOptions{EnableBatchIndexAcknowledgment: true}
	consumer := s.subscribe(options)
	s.send(s.plainProducer(), numbers(0, 5)...)
	s.send(s.batchProducer(), numbers(5, 10)...)

	s.NoError(consumer.AckCumulative(s.expect(consumer, numbers(0, 10)...)[2]))
	consumer.Close()
	consumer = s.subscribe(options)
	insideBatch := s.expect(consumer, numbers(3, 10)...)[3]
	s.NoError(consumer.AckCumulative(insideBatch))
	consumer.Close()

	s.expect(s.subscribe(options), numbers(7, 10)...)
}

func TestNegativeAck(t *testing.T) {
	s := start(t)
	consumer := s.subscribe(pulsar.ConsumerOptions{Type: pulsar.Shared})
	s.send(s.plainProducer(), "bad", "good")
	messages := s.expect(consumer, "bad", "good")
	s.ack(consumer, messages[1])

	bad := messages[0]
	for count := range uint32(3) {
		s.Equal(count, bad.RedeliveryCount())
		consumer.Nack(bad)
		bad = s.expect(consumer, "bad")[0]
	}
	s.ack(consumer, bad)
	s.awaitBacklog(0)
}
