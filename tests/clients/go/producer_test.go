package scenarios

import (
	"bytes"
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"encoding/pem"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/apache/pulsar-client-go/pulsar"
	"github.com/apache/pulsar-client-go/pulsar/crypto"
	"github.com/apache/pulsar-client-go/pulsaradmin/pkg/utils"
)

func TestProduceConsume(t *testing.T) {
	s := start(t)
	consumer := s.subscribe(pulsar.ConsumerOptions{})
	producer := s.producer(pulsar.ProducerOptions{Name: "writer", DisableBatching: true})
	sent := &pulsar.ProducerMessage{
		Payload:    []byte("hello"),
		Key:        "key",
		Properties: map[string]string{"colour": "grün"},
		EventTime:  time.UnixMilli(1_700_000_000_000),
	}
	id := s.publish(producer, sent)[0]

	message := s.expect(consumer, "hello")[0]
	s.Equal(id.String(), message.ID().String())
	s.Equal(sent.Key, message.Key())
	s.Equal(sent.Properties, message.Properties())
	s.True(sent.EventTime.Equal(message.EventTime()))
	s.Equal("writer", message.ProducerName())
	s.ack(consumer, message)
	s.awaitBacklog(0)

	_, err := s.trySubscribe(pulsar.ConsumerOptions{})
	s.ErrorContains(err, "ConsumerBusy")
	s.NoError(consumer.Unsubscribe())
	s.Empty(s.stats().Subscriptions)
}

func TestBatchingCompression(t *testing.T) {
	s := start(t)
	// The queue is smaller than a batch.
	consumer := s.subscribe(pulsar.ConsumerOptions{ReceiverQueueSize: 10})
	for _, codec := range []pulsar.CompressionType{pulsar.NoCompression, pulsar.LZ4, pulsar.ZLib, pulsar.ZSTD, pulsar.SNAPPY} {
		producer := s.producer(pulsar.ProducerOptions{CompressionType: codec, BatchingMaxPublishDelay: time.Hour})
		s.send(producer, numbers(0, 50)...)
		// Peeking makes the broker itself decompress the batch.
		peeked := must(s.admin.Subscriptions().PeekMessages(s.adminTopic(), subscription, 1))(s)
		s.Equal("0000", string(peeked[0].Payload))

		messages := s.expect(consumer, numbers(0, 50)...)
		s.EqualValues(49, messages[49].ID().BatchIdx())
		s.ack(consumer, messages...)
	}
}

func TestAccessModes(t *testing.T) {
	s := start(t)
	consumer := s.subscribe(pulsar.ConsumerOptions{})
	create := func(mode pulsar.ProducerAccessMode) (pulsar.Producer, error) {
		return s.client.CreateProducer(pulsar.ProducerOptions{Topic: s.topic, ProducerAccessMode: mode})
	}
	owner := must(create(pulsar.ProducerAccessModeExclusive))(s)
	_, err := create(pulsar.ProducerAccessModeExclusive)
	s.ErrorContains(err, "ProducerFenced")
	_, err = create(pulsar.ProducerAccessModeShared)
	s.ErrorContains(err, "ProducerBusy")

	var heir pulsar.Producer
	admitted := make(chan error, 1)
	go func() {
		var err error
		heir, err = create(pulsar.ProducerAccessModeWaitForExclusive)
		admitted <- err
	}()
	s.Never(func() bool { return len(admitted) > 0 }, quiet, quiet/10)
	s.send(owner, "owner")
	owner.Close()
	s.NoError(<-admitted)
	s.send(heir, "heir")
	s.expect(consumer, "owner", "heir")
}

func TestDeduplication(t *testing.T) {
	s := start(t)
	s.NoError(s.admin.Namespaces().SetDeduplicationStatus(s.namespace, true))
	consumer := s.subscribe(pulsar.ConsumerOptions{})
	options := pulsar.ProducerOptions{Name: "writer", DisableBatching: true}
	numbered := func(sequence int64, text string) *pulsar.ProducerMessage {
		return &pulsar.ProducerMessage{SequenceID: &sequence, Payload: []byte(text)}
	}

	producer := s.producer(options)
	s.publish(producer, numbered(1, "one"), numbered(2, "two"))
	s.publish(producer, numbered(2, "two again"))
	producer.Close()

	producer = s.producer(options)
	s.publish(producer, numbered(1, "one again"))
	s.publish(producer, numbered(3, "three"))
	s.expect(consumer, "one", "two", "three")
}

func TestChunking(t *testing.T) {
	s := start(t)
	first := s.subscribe(pulsar.ConsumerOptions{Type: pulsar.Shared})
	second := s.subscribe(pulsar.ConsumerOptions{Type: pulsar.Shared})
	s.awaitPermits(2)
	// Larger than the broker's largest message.
	payload := make([]byte, 6<<20)
	must(rand.Read(payload))(s)
	producer := s.producer(pulsar.ProducerOptions{EnableChunking: true, DisableBatching: true})
	s.send(producer, string(payload), string(payload))

	toFirst, toSecond := s.split(first, second, 2)
	for _, message := range append(toFirst, toSecond...) {
		s.True(bytes.Equal(payload, message.Payload()))
	}
	s.awaitBacklog(0)
}

func TestEncryption(t *testing.T) {
	s := start(t)
	key := must(rsa.GenerateKey(rand.Reader, 2048))(s)
	write := func(kind string, der []byte) string {
		path := filepath.Join(t.TempDir(), "key.pem")
		s.NoError(os.WriteFile(path, pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der}), 0o600))
		return path
	}
	keys := crypto.NewFileKeyReader(
		write("PUBLIC KEY", must(x509.MarshalPKIXPublicKey(&key.PublicKey))(s)),
		write("RSA PRIVATE KEY", x509.MarshalPKCS1PrivateKey(key)),
	)
	consumer := s.subscribe(pulsar.ConsumerOptions{Decryption: &pulsar.MessageDecryptionInfo{KeyReader: keys}})
	keyless := s.subscribe(pulsar.ConsumerOptions{
		SubscriptionName: "keyless",
		Decryption:       &pulsar.MessageDecryptionInfo{ConsumerCryptoFailureAction: crypto.ConsumerCryptoFailureActionConsume},
	})
	encryption := &pulsar.ProducerEncryptionInfo{KeyReader: keys, Keys: []string{"app"}}
	s.send(s.producer(pulsar.ProducerOptions{Encryption: encryption}), "first secret", "second secret")

	s.expect(consumer, "first secret", "second secret")
	sealed := s.receive(keyless, 1)[0]
	s.NotContains(string(sealed.Payload()), "secret")
	s.Contains(sealed.GetEncryptionContext().Keys, "app")
}

func TestBacklogQuota(t *testing.T) {
	// overQuota leaves one message in the backlog, which is larger than the quota.
	overQuota := func(t *testing.T, policy utils.RetentionPolicy) (*scenario, pulsar.Producer, pulsar.Consumer) {
		s := start(t)
		quota := utils.NewBacklogQuota(10<<10, -1, policy)
		s.NoError(s.admin.Namespaces().SetBacklogQuota(s.namespace, quota, utils.DestinationStorage))
		consumer, producer := s.subscribe(pulsar.ConsumerOptions{}), s.plainProducer()
		s.send(producer, kibibytes(20))
		return s, producer, consumer
	}
	t.Parallel()

	t.Run("hold", func(t *testing.T) {
		s, producer, consumer := overQuota(t, utils.ProducerRequestHold)
		stored := s.sendInBackground(producer, []string{"key"}, "held")
		s.Never(func() bool { return len(stored) > 0 }, quiet, quiet/10)
		s.ack(consumer, s.receive(consumer, 1)...)
		s.NoError(<-stored)
		s.expect(consumer, "held")
	})

	// The broker holds only so much. Then it closes the producer, whose client sends everything again.
	t.Run("hold beyond the buffer", func(t *testing.T) {
		s, producer, consumer := overQuota(t, utils.ProducerRequestHold)
		keys := numbers(0, 40)
		stored := s.sendInBackground(producer, keys, kibibytes(1000))
		s.Never(func() bool { return len(stored) > 0 }, quiet, quiet/10)
		s.ack(consumer, s.receive(consumer, 1)...)
		for _, key := range keys {
			message := s.receive(consumer, 1)[0]
			s.Equal(key, message.Key())
			s.ack(consumer, message)
			s.NoError(<-stored)
		}
	})

	t.Run("exception", func(t *testing.T) {
		s, producer, consumer := overQuota(t, utils.ProducerException)
		_, err := producer.Send(s.context(), keyed("", "refused"))
		s.ErrorIs(err, pulsar.ErrProducerBlockedQuotaExceeded)
		_, err = s.client.CreateProducer(pulsar.ProducerOptions{Topic: s.topic})
		s.ErrorContains(err, "ProducerBlockedQuotaExceededException")

		s.ack(consumer, s.receive(consumer, 1)...)
		s.send(s.plainProducer(), "accepted")
		s.expect(consumer, "accepted")
	})

	t.Run("eviction", func(t *testing.T) {
		s, producer, consumer := overQuota(t, utils.ConsumerBacklogEviction)
		consumer.Close()
		s.send(producer, "newest")
		s.awaitBacklog(1)
		s.expect(s.subscribe(pulsar.ConsumerOptions{}), "newest")
	})
}

func TestASendAfterARefusedBatchIsStoredOnce(t *testing.T) {
	s := start(t)
	consumer := s.subscribe(pulsar.ConsumerOptions{})
	s.NoError(s.admin.Topics().SetMaxMessageSize(s.adminTopic(), 1000))
	producer, results := s.batchProducer(), make(chan error, 2)
	for range 2 {
		message := &pulsar.ProducerMessage{Payload: bytes.Repeat([]byte("x"), 600)}
		producer.SendAsync(s.context(), message, func(_ pulsar.MessageID, _ *pulsar.ProducerMessage, err error) {
			results <- err
		})
	}
	_ = producer.FlushWithCtx(s.context())
	s.Error(<-results)
	s.Error(<-results)
	s.send(producer, "small")
	s.expect(consumer, "small")
	s.expectNothing(consumer)
}
