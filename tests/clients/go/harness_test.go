// Package scenarios drives the broker that EBBLINE_URL and EBBLINE_ADMIN_URL name with Apache's Go client.
package scenarios

import (
	"context"
	"crypto/rand"
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/apache/pulsar-client-go/pulsar"
	"github.com/apache/pulsar-client-go/pulsar/log"
	"github.com/apache/pulsar-client-go/pulsaradmin"
	"github.com/apache/pulsar-client-go/pulsaradmin/pkg/utils"
	"github.com/stretchr/testify/require"
)

const (
	// patience bounds the wait for what must happen, and quiet is the wait for what must not.
	patience = 30 * time.Second
	quiet    = 500 * time.Millisecond

	subscription = "sub"
)

var (
	brokerURL, adminURL = os.Getenv("EBBLINE_URL"), os.Getenv("EBBLINE_ADMIN_URL")
	silent              = log.DefaultNopLogger()
)

func TestMain(m *testing.M) {
	if brokerURL == "" || adminURL == "" {
		fmt.Fprintln(os.Stderr, "EBBLINE_URL and EBBLINE_ADMIN_URL must name a running broker")
		os.Exit(2)
	}
	os.Exit(m.Run())
}

// A scenario has a client and a namespace of its own. Its helpers use `topic` where no other is given.
// The client closes its producers and consumers when the test ends.
type scenario struct {
	*require.Assertions
	t         *testing.T
	client    pulsar.Client
	admin     pulsaradmin.Client
	namespace string
	topic     string
}

func start(t *testing.T) *scenario {
	t.Parallel()
	s := &scenario{Assertions: require.New(t), t: t, namespace: "public/go-" + rand.Text()}
	s.topic = s.named("topic")
	s.connect(brokerURL)
	s.admin = must(pulsaradmin.NewClient(&pulsaradmin.Config{WebServiceURL: adminURL}))(s)
	s.NoError(s.admin.Namespaces().CreateNamespace(s.namespace))
	return s
}

// must unwraps a result: must(call())(s). Go allows no other argument beside a call with two results.
func must[T any](value T, err error) func(*scenario) T {
	return func(s *scenario) T {
		s.t.Helper()
		s.NoError(err)
		return value
	}
}

func (s *scenario) connect(url string) {
	s.client = must(pulsar.NewClient(pulsar.ClientOptions{URL: url, Logger: silent}))(s)
	s.t.Cleanup(s.client.Close)
}

func (s *scenario) named(topic string) string {
	return "persistent://" + s.namespace + "/" + topic
}

// adminTopic is the topic's name in the form that the admin client takes.
func (s *scenario) adminTopic() utils.TopicName {
	return *must(utils.GetTopicName(s.topic))(s)
}

func (s *scenario) context() context.Context {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	s.t.Cleanup(cancel)
	return ctx
}

func (s *scenario) eventually(what string, check func() bool) {
	s.t.Helper()
	for deadline := time.Now().Add(patience); !check(); time.Sleep(20 * time.Millisecond) {
		s.True(time.Now().Before(deadline), "timed out waiting until "+what)
	}
}

func (s *scenario) producer(options pulsar.ProducerOptions) pulsar.Producer {
	s.t.Helper()
	if options.Topic == "" {
		options.Topic = s.topic
	}
	return must(s.client.CreateProducer(options))(s)
}

func (s *scenario) plainProducer() pulsar.Producer {
	s.t.Helper()
	return s.producer(pulsar.ProducerOptions{DisableBatching: true})
}

// batchProducer ends a batch only when it is flushed, as `publish` does at its end.
func (s *scenario) batchProducer() pulsar.Producer {
	s.t.Helper()
	return s.producer(pulsar.ProducerOptions{BatchingMaxPublishDelay: time.Hour})
}

// trySubscribe starts at the earliest message, and waits for the receipt of each acknowledgement.
func (s *scenario) trySubscribe(options pulsar.ConsumerOptions) (pulsar.Consumer, error) {
	if options.Topic == "" && options.Topics == nil && options.TopicsPattern == "" {
		options.Topic = s.topic
	}
	if options.SubscriptionName == "" {
		options.SubscriptionName = subscription
	}
	options.SubscriptionInitialPosition = pulsar.SubscriptionPositionEarliest
	// The client acknowledges a retried message on its connection's reader, where it cannot wait for a receipt.
	options.AckWithResponse = options.DLQ == nil
	options.NackRedeliveryDelay = 10 * time.Millisecond
	return s.client.Subscribe(options)
}

func (s *scenario) subscribe(options pulsar.ConsumerOptions) pulsar.Consumer {
	s.t.Helper()
	return must(s.trySubscribe(options))(s)
}

func (s *scenario) reader(options pulsar.ReaderOptions) pulsar.Reader {
	s.t.Helper()
	options.Topic = s.topic
	if options.StartMessageID == nil {
		options.StartMessageID = pulsar.EarliestMessageID()
	}
	return must(s.client.CreateReader(options))(s)
}

// retain keeps acknowledged messages for the scenarios that read them again.
func (s *scenario) retain() {
	s.NoError(s.admin.Namespaces().SetRetention(s.namespace, utils.NewRetentionPolicies(60, -1)))
}

// publish sends the messages without waiting between them, and returns their ids.
func (s *scenario) publish(producer pulsar.Producer, messages ...*pulsar.ProducerMessage) []pulsar.MessageID {
	s.t.Helper()
	ids, results := make([]pulsar.MessageID, len(messages)), make(chan error, len(messages))
	for i, message := range messages {
		producer.SendAsync(s.context(), message, func(id pulsar.MessageID, _ *pulsar.ProducerMessage, err error) {
			ids[i] = id
			results <- err
		})
	}
	s.NoError(producer.FlushWithCtx(s.context()))
	for range messages {
		s.NoError(<-results)
	}
	return ids
}

func (s *scenario) send(producer pulsar.Producer, texts ...string) []pulsar.MessageID {
	s.t.Helper()
	var messages []*pulsar.ProducerMessage
	for _, text := range texts {
		messages = append(messages, keyed("", text))
	}
	return s.publish(producer, messages...)
}

// sendInBackground sends the text once under each key, and returns the outcomes as they come.
func (s *scenario) sendInBackground(producer pulsar.Producer, keys []string, text string) <-chan error {
	outcomes, payload := make(chan error, len(keys)), []byte(text)
	for _, key := range keys {
		message := &pulsar.ProducerMessage{Key: key, Payload: payload}
		producer.SendAsync(s.context(), message, func(_ pulsar.MessageID, _ *pulsar.ProducerMessage, err error) {
			outcomes <- err
		})
	}
	return outcomes
}

func (s *scenario) receive(consumer pulsar.Consumer, count int) []pulsar.Message {
	s.t.Helper()
	messages := make([]pulsar.Message, count)
	for i := range messages {
		message, err := consumer.Receive(s.context())
		s.NoError(err, "after %d of %d messages", i, count)
		messages[i] = message
	}
	return messages
}

// expect receives these texts in this order.
func (s *scenario) expect(consumer pulsar.Consumer, expected ...string) []pulsar.Message {
	s.t.Helper()
	messages := s.receive(consumer, len(expected))
	s.Equal(expected, texts(messages))
	return messages
}

func (s *scenario) expectNothing(consumer pulsar.Consumer) {
	s.t.Helper()
	select {
	case message := <-consumer.Chan():
		s.Failf("unexpected message", "%.40q", message.Payload())
	case <-time.After(quiet):
	}
}

// split receives and acknowledges `count` messages between two consumers, and says who got which.
func (s *scenario) split(first, second pulsar.Consumer, count int) (toFirst, toSecond []pulsar.Message) {
	s.t.Helper()
	for i := range count {
		select {
		case message := <-first.Chan():
			toFirst = append(toFirst, message.Message)
			s.ack(first, message.Message)
		case message := <-second.Chan():
			toSecond = append(toSecond, message.Message)
			s.ack(second, message.Message)
		case <-time.After(patience):
			s.Failf("timed out", "after %d of %d messages", i, count)
		}
	}
	return toFirst, toSecond
}

func (s *scenario) ack(consumer pulsar.Consumer, messages ...pulsar.Message) {
	s.t.Helper()
	for _, message := range messages {
		s.NoError(consumer.Ack(message))
	}
}

// readAll reads for as long as the reader says that a message is available.
func (s *scenario) readAll(reader pulsar.Reader) []string {
	s.t.Helper()
	var messages []pulsar.Message
	for reader.HasNext() {
		messages = append(messages, must(reader.Next(s.context()))(s))
	}
	return texts(messages)
}

func (s *scenario) stats() utils.TopicStats {
	s.t.Helper()
	return must(s.admin.Topics().GetStats(s.adminTopic()))(s)
}

func (s *scenario) awaitBacklog(messages int64) {
	s.t.Helper()
	s.eventually(fmt.Sprint("the backlog is ", messages), func() bool {
		return s.stats().Subscriptions[subscription].MsgBacklog == messages
	})
}

// awaitPermits waits until each of the consumers has asked for messages, which it does after subscribing.
func (s *scenario) awaitPermits(consumers int) {
	s.t.Helper()
	s.eventually("every consumer has permits", func() bool {
		ready := 0
		for _, consumer := range s.stats().Subscriptions[subscription].Consumers {
			if consumer.AvailablePermits > 0 {
				ready++
			}
		}
		return ready == consumers
	})
}

func keyed(key, text string) *pulsar.ProducerMessage {
	return &pulsar.ProducerMessage{Key: key, Payload: []byte(text)}
}

// numbers gives texts from `from` up to but excluding `to`, which sort as the numbers do.
func numbers(from, to int) (texts []string) {
	for i := from; i < to; i++ {
		texts = append(texts, fmt.Sprintf("%04d", i))
	}
	return texts
}

func texts(messages []pulsar.Message) (texts []string) {
	for _, message := range messages {
		texts = append(texts, string(message.Payload()))
	}
	return texts
}

func kibibytes(count int) string {
	return strings.Repeat("x", count<<10)
}
