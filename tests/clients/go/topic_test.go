package scenarios

import (
	"errors"
	"testing"
	"time"

	"github.com/apache/pulsar-client-go/pulsar"
	"github.com/apache/pulsar-client-go/pulsaradmin/pkg/utils"
)

func TestPartitioned(t *testing.T) {
	s := start(t)
	topics, topic := s.admin.Topics(), s.adminTopic()
	s.NoError(topics.Create(topic, 2))
	consumer := s.subscribe(pulsar.ConsumerOptions{AutoDiscoveryPeriod: 100 * time.Millisecond})
	roundTrip := func(partitions int) {
		producer := s.plainProducer()
		defer producer.Close()
		s.send(producer, numbers(0, 12)...)
		messages := s.receive(consumer, 12)
		s.ElementsMatch(numbers(0, 12), texts(messages))
		sources := map[string]bool{}
		for _, message := range messages {
			sources[message.Topic()] = true
		}
		s.Len(sources, partitions)
	}
	roundTrip(2)
	s.NoError(topics.Update(topic, 3))
	roundTrip(3)

	stats := must(topics.GetPartitionedStats(topic, true))(s)
	s.Len(stats.Partitions, 3)
	s.EqualValues(24, stats.Subscriptions[subscription].MsgBacklog)

	s.ErrorContains(topics.Delete(topic, false, false), "412")
	consumer.Close()
	s.NoError(topics.Delete(topic, true, false))
	s.Empty(must(s.admin.Namespaces().GetTopics(s.namespace))(s))
}

func TestNonPersistent(t *testing.T) {
	s := start(t)
	s.topic = "non-" + s.topic
	producer := s.plainProducer()
	s.send(producer, "unheard")

	consumer := s.subscribe(pulsar.ConsumerOptions{})
	s.awaitPermits(1)
	s.send(producer, numbers(0, 10)...)
	s.expect(consumer, numbers(0, 10)...)
}

func TestMultiTopic(t *testing.T) {
	s := start(t)
	topics := []string{s.topic, s.named("other")}
	consumer := s.subscribe(pulsar.ConsumerOptions{Topics: topics})
	for _, topic := range topics {
		s.send(s.producer(pulsar.ProducerOptions{Topic: topic}), topic)
		message := s.expect(consumer, topic)[0]
		s.Equal(topic, message.Topic())
		s.ack(consumer, message)
	}
	s.awaitBacklog(0)
}

func TestPattern(t *testing.T) {
	s := start(t)
	s.retain()
	sendTo := func(topic string) { s.send(s.producer(pulsar.ProducerOptions{Topic: s.named(topic)}), topic) }
	sendTo("orders-old")
	sendTo("invoices")

	pattern := s.named("orders-.*")
	consumer := s.subscribe(pulsar.ConsumerOptions{TopicsPattern: pattern, AutoDiscoveryPeriod: 100 * time.Millisecond})
	s.expect(consumer, "orders-old")
	sendTo("orders-new")
	s.expect(consumer, "orders-new")
	s.expectNothing(consumer)
}

func TestTermination(t *testing.T) {
	s := start(t)
	consumer, producer := s.subscribe(pulsar.ConsumerOptions{}), s.plainProducer()
	sent := s.send(producer, "a", "b")[1]

	last := must(s.admin.Topics().Terminate(s.adminTopic()))(s)
	s.Equal(sent.EntryID(), last.EntryID)
	_, err := producer.Send(s.context(), keyed("", "late"))
	// The client closes the producer when it learns of the end, which may be before this send.
	s.True(errors.Is(err, pulsar.ErrTopicTerminated) || errors.Is(err, pulsar.ErrProducerClosed), "%v", err)
	_, err = s.client.CreateProducer(pulsar.ProducerOptions{Topic: s.topic})
	s.ErrorContains(err, "TopicTerminated")

	s.ack(consumer, s.expect(consumer, "a", "b")...)
	s.awaitBacklog(0)
}

func TestHTTPLookup(t *testing.T) {
	s := start(t)
	s.NoError(s.admin.Topics().Create(s.adminTopic(), 2))
	s.connect(adminURL)
	// Partitions, the topics of a namespace and schemas are all looked up over HTTP.
	schema := pulsar.NewStringSchema(nil)
	consumer := s.subscribe(pulsar.ConsumerOptions{TopicsPattern: s.named(".*"), Schema: schema})
	s.publish(s.producer(pulsar.ProducerOptions{Schema: schema}), &pulsar.ProducerMessage{Value: "hello"})

	var value *string
	s.NoError(s.receive(consumer, 1)[0].GetSchemaValue(&value))
	s.Equal("hello", *value)
}

func TestUnloadReconnect(t *testing.T) {
	t.Parallel()
	t.Run("idle", func(t *testing.T) {
		s := start(t)
		consumer, producer := s.subscribe(pulsar.ConsumerOptions{}), s.plainProducer()
		s.send(producer, "acknowledged", "open")
		s.ack(consumer, s.expect(consumer, "acknowledged", "open")[0])

		s.NoError(s.admin.Topics().Unload(s.adminTopic()))
		s.expect(consumer, "open")
		s.send(producer, "after")
		s.expect(consumer, "after")
	})

	// The client's request for a new producer can overtake sends that it had queued for the old one.
	t.Run("while sending", func(t *testing.T) {
		s := start(t)
		s.NoError(s.admin.Namespaces().SetDeduplicationStatus(s.namespace, true))
		s.subscribe(pulsar.ConsumerOptions{}).Close()
		const count = 200
		stored := s.sendInBackground(s.plainProducer(), numbers(0, count), kibibytes(250))
		s.NoError(s.admin.Topics().Unload(s.adminTopic()))
		for range count {
			s.NoError(<-stored)
		}
		s.EqualValues(count, s.stats().Subscriptions[subscription].MsgBacklog)
		s.NoError(s.admin.Subscriptions().ClearBacklog(s.adminTopic(), subscription))
	})
}

func TestTheAdminClientsNamesAreDecodedAsInPulsar(t *testing.T) {
	s := start(t)
	s.NoError(s.admin.Topics().Create(s.adminTopic(), 0))
	s.NoError(s.admin.Subscriptions().Create(s.adminTopic(), "team/billing", utils.Latest))
	s.Equal([]string{"team/billing"}, must(s.admin.Subscriptions().List(s.adminTopic()))(s))
	s.NoError(s.admin.Subscriptions().Delete(s.adminTopic(), "team/billing"))
}
