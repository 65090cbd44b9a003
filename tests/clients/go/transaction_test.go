package scenarios

import (
	"testing"
	"time"

	"github.com/apache/pulsar-client-go/pulsar"
)

func startWithTransactions(t *testing.T) *scenario {
	s := start(t)
	s.client = must(pulsar.NewClient(pulsar.ClientOptions{URL: brokerURL, EnableTransaction: true, Logger: silent}))(s)
	s.t.Cleanup(s.client.Close)
	return s
}

func (s *scenario) begin() pulsar.Transaction {
	s.t.Helper()
	return must(s.client.NewTransaction(time.Minute))(s)
}

func (s *scenario) sendIn(transaction pulsar.Transaction, producer pulsar.Producer, texts ...string) {
	s.t.Helper()
	var messages []*pulsar.ProducerMessage
	for _, text := range texts {
		messages = append(messages, &pulsar.ProducerMessage{Payload: []byte(text), Transaction: transaction})
	}
	s.publish(producer, messages...)
}

func (s *scenario) ackIn(transaction pulsar.Transaction, consumer pulsar.Consumer, messages ...pulsar.Message) {
	s.t.Helper()
	for _, message := range messages {
		s.NoError(consumer.AckWithTxn(message, transaction))
	}
}

func TestOnlyWhatIsCommittedIsRead(t *testing.T) {
	s := startWithTransactions(t)
	consumer, producer := s.subscribe(pulsar.ConsumerOptions{}), s.plainProducer()
	committed, aborted := s.begin(), s.begin()
	s.sendIn(aborted, producer, "never")
	s.sendIn(committed, s.batchProducer(), "a", "b")
	s.send(producer, "behind")
	s.NoError(committed.Commit(s.context()))
	s.expectNothing(consumer)
	s.Empty(s.readAll(s.reader(pulsar.ReaderOptions{})))
	s.NoError(aborted.Abort(s.context()))
	s.Equal([]string{"a", "b", "behind"}, s.readAll(s.reader(pulsar.ReaderOptions{})))
	s.expect(consumer, "a", "b", "behind")
}

func TestAnAbortedAcknowledgementComesAgainAndASecondOneConflicts(t *testing.T) {
	s := startWithTransactions(t)
	consumer := s.subscribe(pulsar.ConsumerOptions{Type: pulsar.Shared})
	s.send(s.plainProducer(), "a")
	aborted, committed, message := s.begin(), s.begin(), s.expect(consumer, "a")[0]
	s.ackIn(aborted, consumer, message)
	s.ErrorContains(consumer.AckWithTxn(message, s.begin()), "TransactionConflict")
	s.NoError(aborted.Abort(s.context()))
	s.ackIn(committed, consumer, s.expect(consumer, "a")...)
	s.NoError(committed.Commit(s.context()))
	s.awaitBacklog(0)
}

func TestABatchIsAcknowledgedInSeveralTransactions(t *testing.T) {
	s := startWithTransactions(t)
	consumer := s.subscribe(pulsar.ConsumerOptions{Type: pulsar.Shared, EnableBatchIndexAcknowledgment: true})
	s.send(s.batchProducer(), numbers(0, 4)...)
	messages := s.receive(consumer, 4)
	for half, left := range []int64{2, 0} {
		transaction := s.begin()
		s.ackIn(transaction, consumer, messages[2*half:2*half+2]...)
		s.NoError(transaction.Commit(s.context()))
		s.awaitBacklog(left)
	}
}

func TestChunksInTransactions(t *testing.T) {
	s := startWithTransactions(t)
	consumer, sending, acknowledging := s.subscribe(pulsar.ConsumerOptions{}), s.begin(), s.begin()
	producer := s.producer(pulsar.ProducerOptions{DisableBatching: true, EnableChunking: true, ChunkMaxMessageSize: 1024})
	s.sendIn(sending, producer, kibibytes(5))
	s.NoError(sending.Commit(s.context()))
	s.ackIn(acknowledging, consumer, s.expect(consumer, kibibytes(5))...)
	s.NoError(acknowledging.Commit(s.context()))
	s.awaitBacklog(0)
}
