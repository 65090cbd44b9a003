package scenarios

import (
	"fmt"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/apache/pulsar-client-go/pulsar"
)

func TestShared(t *testing.T) {
	s := start(t)
	options := pulsar.ConsumerOptions{Type: pulsar.Shared, ReceiverQueueSize: 5}
	first, second := s.subscribe(options), s.subscribe(options)
	s.awaitPermits(2)
	producer := s.plainProducer()
	s.send(producer, numbers(0, 100)...)

	toFirst, toSecond := s.split(first, second, 100)
	s.NotEmpty(toFirst)
	s.NotEmpty(toSecond)
	s.ElementsMatch(numbers(0, 100), texts(append(toFirst, toSecond...)))

	// What a consumer leaves unacknowledged goes to the other.
	s.send(producer, numbers(100, 140)...)
	s.receive(first, 1)
	first.Close()
	s.ElementsMatch(numbers(100, 140), texts(s.receive(second, 40)))
}

func TestPriorities(t *testing.T) {
	s := start(t)
	standby := s.subscribe(pulsar.ConsumerOptions{Type: pulsar.Shared, PriorityLevel: 1})
	preferred := s.subscribe(pulsar.ConsumerOptions{Type: pulsar.Shared, PriorityLevel: 0})
	s.awaitPermits(2)
	s.send(s.plainProducer(), numbers(0, 20)...)

	s.expect(preferred, numbers(0, 20)...)
	preferred.Close()
	s.expect(standby, numbers(0, 20)...)
}

func TestZeroQueue(t *testing.T) {
	s := start(t)
	options := pulsar.ConsumerOptions{Type: pulsar.Shared, EnableZeroQueueConsumer: true}
	first, second := s.subscribe(options), s.subscribe(options)
	s.send(s.plainProducer(), "a", "b", "c", "d")

	s.expect(first, "a")
	s.expect(second, "b", "c")
	s.EqualValues(3, s.stats().Subscriptions[subscription].UnAckedMessages)
	s.expect(first, "d")
}

func TestUnackedLimit(t *testing.T) {
	s := start(t)
	producer := s.plainProducer()
	s.NoError(s.admin.Topics().SetMaxUnackMessagesPerConsumer(s.adminTopic(), 10))
	consumer := s.subscribe(pulsar.ConsumerOptions{Type: pulsar.Shared})
	s.send(producer, numbers(0, 20)...)

	held := s.expect(consumer, numbers(0, 10)...)
	s.expectNothing(consumer)
	s.True(s.stats().Subscriptions[subscription].Consumers[0].BlockedConsumerOnUnAckedMsgs)
	s.ack(consumer, held...)
	s.expect(consumer, numbers(10, 20)...)
}

// activity holds the last notice that each consumer had, by its name.
type activity struct{ sync.Map }

func (a *activity) BecameActive(c pulsar.Consumer, _ string, _ int32)   { a.Store(c.Name(), true) }
func (a *activity) BecameInactive(c pulsar.Consumer, _ string, _ int32) { a.Store(c.Name(), false) }

func TestFailover(t *testing.T) {
	s := start(t)
	var notices activity
	awaitNotice := func(name string, active bool) {
		s.eventually(fmt.Sprint(name, " is told active=", active), func() bool {
			notice, _ := notices.Load(name)
			return notice == active
		})
	}
	leader := s.subscribe(pulsar.ConsumerOptions{Type: pulsar.Failover, Name: "a", EventListener: &notices})
	standby := s.subscribe(pulsar.ConsumerOptions{Type: pulsar.Failover, Name: "b", EventListener: &notices})
	awaitNotice("a", true)
	awaitNotice("b", false)
	s.Equal("a", s.stats().Subscriptions[subscription].ActiveConsumerName)

	s.send(s.plainProducer(), numbers(0, 10)...)
	s.ack(leader, s.expect(leader, numbers(0, 10)...)[:4]...)
	s.expectNothing(standby)
	leader.Close()
	awaitNotice("b", true)
	s.expect(standby, numbers(4, 10)...)
}

func TestKeyShared(t *testing.T) {
	s := start(t)
	options := pulsar.ConsumerOptions{Type: pulsar.KeyShared}
	first, producer := s.subscribe(options), s.plainProducer()
	s.publish(producer, keyed("stuck", "first of its key"))
	s.expect(first, "first of its key")

	// The message that is still unacknowledged holds up no other key.
	second := s.subscribe(options)
	var messages []*pulsar.ProducerMessage
	for i, text := range numbers(0, 200) {
		messages = append(messages, keyed(fmt.Sprint("key-", i%50), text))
	}
	s.publish(producer, messages...)
	toFirst, toSecond := s.split(first, second, 200)
	for _, share := range [][]pulsar.Message{toFirst, toSecond} {
		s.NotEmpty(share)
		byKey := map[string][]string{}
		for _, message := range share {
			byKey[message.Key()] = append(byKey[message.Key()], string(message.Payload()))
		}
		for key, texts := range byKey {
			s.Len(texts, 4, key)
			s.True(slices.IsSorted(texts), key)
		}
	}

	s.publish(producer, keyed("stuck", "second of its key"))
	s.expectNothing(second)
	first.Close()
	s.expect(second, "first of its key", "second of its key")
}

func TestKeySharedSticky(t *testing.T) {
	s := start(t)
	sticky := func(from, to int) pulsar.ConsumerOptions {
		policy := must(pulsar.NewKeySharedPolicySticky([]int{from, to}))(s)
		return pulsar.ConsumerOptions{Type: pulsar.KeyShared, KeySharedPolicy: policy}
	}
	low := s.subscribe(sticky(0, 32767))
	_, err := s.trySubscribe(sticky(30000, 40000))
	s.ErrorContains(err, "ConsumerAssignError")

	// "hello" hashes to slot 64071, which has no owner yet, and "k1" to slot 24618.
	s.publish(s.plainProducer(), keyed("hello", "high"), keyed("k1", "low"))
	s.expect(low, "low")
	s.expect(s.subscribe(sticky(32768, 65535)), "high")
}

func TestDelayedDelivery(t *testing.T) {
	s := start(t)
	shared := s.subscribe(pulsar.ConsumerOptions{Type: pulsar.Shared})
	byKey := s.subscribe(pulsar.ConsumerOptions{Type: pulsar.KeyShared, SubscriptionName: "by-key"})
	exclusive := s.subscribe(pulsar.ConsumerOptions{SubscriptionName: "exclusive"})
	producer := s.plainProducer()
	delayed := func(text string, at time.Time) *pulsar.ProducerMessage {
		return &pulsar.ProducerMessage{Payload: []byte(text), DeliverAt: at}
	}
	due := time.Now().Add(time.Second).Truncate(time.Millisecond)
	s.publish(producer, delayed("in an hour", due.Add(time.Hour)), keyed("", "now"), delayed("soon", due))

	s.expect(exclusive, "in an hour", "now", "soon")
	for _, consumer := range []pulsar.Consumer{byKey, shared} {
		s.expect(consumer, "now", "soon")
		s.False(time.Now().Before(due))
		s.expectNothing(consumer)
	}
}
