package scenarios

import (
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/apache/pulsar-client-go/pulsar"
)

// deadLetter reads the first message on the subscription's default dead-letter topic.
func (s *scenario) deadLetter(text string) pulsar.Message {
	s.t.Helper()
	return s.expect(s.subscribe(pulsar.ConsumerOptions{Topic: s.topic + "-" + subscription + "-DLQ"}), text)[0]
}

func TestClientDeadLetter(t *testing.T) {
	s := start(t)
	letters := s.named("letters")
	policy := &pulsar.DLQPolicy{MaxDeliveries: 2, DeadLetterTopic: letters, InitialSubscriptionName: "audit"}
	consumer := s.subscribe(pulsar.ConsumerOptions{Type: pulsar.Shared, DLQ: policy})
	s.send(s.plainProducer(), "poison")
	for range policy.MaxDeliveries {
		consumer.Nack(s.expect(consumer, "poison")[0])
	}
	s.awaitBacklog(0)

	origin := s.topic
	s.topic = letters
	s.EqualValues(1, s.stats().Subscriptions["audit"].MsgBacklog)
	letter := s.expect(s.subscribe(pulsar.ConsumerOptions{SubscriptionName: "audit"}), "poison")[0]
	s.Equal(origin, letter.Properties()["REAL_TOPIC"])
}

func TestRetryTopic(t *testing.T) {
	s := start(t)
	policy := &pulsar.DLQPolicy{MaxDeliveries: 2}
	consumer := s.subscribe(pulsar.ConsumerOptions{Type: pulsar.Shared, RetryEnable: true, DLQ: policy})
	s.send(s.plainProducer(), "flaky")
	message := s.expect(consumer, "flaky")[0]

	const delay = 300 * time.Millisecond
	for _, attempt := range []string{"1", "2"} {
		due := time.Now().Add(delay).Truncate(time.Millisecond)
		consumer.ReconsumeLater(message, delay)
		message = s.expect(consumer, "flaky")[0]
		s.False(time.Now().Before(due))
		s.Equal(s.topic+"-"+subscription+"-RETRY", message.Topic())
		s.Equal(attempt, message.Properties()["RECONSUMETIMES"])
	}
	consumer.ReconsumeLater(message, delay)
	s.deadLetter("flaky")
	s.awaitBacklog(0)
}

func TestBrokerDeadLetter(t *testing.T) {
	t.Parallel()
	kinds := map[string]pulsar.SubscriptionType{
		"exclusive": pulsar.Exclusive, "shared": pulsar.Shared, "failover": pulsar.Failover, "key_shared": pulsar.KeyShared,
	}
	for name, kind := range kinds {
		t.Run(name, func(t *testing.T) {
			s := start(t)
			route := adminURL + "/ebbline/v1/namespaces/" + s.namespace + "/dead-letter-policy"
			request := must(http.NewRequest(http.MethodPut, route, strings.NewReader(`{"maxRedeliverCount": 2}`)))(s)
			request.Header.Set("Content-Type", "application/json")
			response := must(http.DefaultClient.Do(request))(s)
			s.NoError(response.Body.Close())
			s.Less(response.StatusCode, 300)

			consumer, producer := s.subscribe(pulsar.ConsumerOptions{Type: kind}), s.plainProducer()
			s.publish(producer, keyed("key", "poison"))
			for count := range uint32(3) {
				message := s.expect(consumer, "poison")[0]
				s.Equal(count, message.RedeliveryCount())
				consumer.Nack(message)
			}
			letter := s.deadLetter("poison")
			s.Equal("key", letter.Key())
			s.Equal("nack", letter.Properties()["DLQ_REASON"])
			s.Equal(s.topic, letter.Properties()["REAL_TOPIC"])

			s.publish(producer, keyed("key", "next"))
			s.ack(consumer, s.expect(consumer, "next")...)
			s.awaitBacklog(0)
		})
	}
}
