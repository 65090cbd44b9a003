package scenarios

import (
	"reflect"
	"testing"
	"time"

	"github.com/apache/pulsar-client-go/pulsar"
	"github.com/apache/pulsar-client-go/pulsaradmin/pkg/utils"
)

// startRetained starts a scenario whose topic keeps 0 to 4 as single messages, and 5 to 9 as a batch.
func startRetained(t *testing.T) (*scenario, []pulsar.MessageID) {
	s := start(t)
	s.retain()
	return s, append(s.send(s.plainProducer(), numbers(0, 5)...), s.send(s.batchProducer(), numbers(5, 10)...)...)
}

func TestReader(t *testing.T) {
	s, ids := startRetained(t)
	s.Equal(numbers(0, 10), s.readAll(s.reader(pulsar.ReaderOptions{})))
	for _, from := range []int{2, 7} {
		exclusive := pulsar.ReaderOptions{StartMessageID: ids[from]}
		s.Equal(numbers(from+1, 10), s.readAll(s.reader(exclusive)))
		inclusive := pulsar.ReaderOptions{StartMessageID: ids[from], StartMessageIDInclusive: true}
		s.Equal(numbers(from, 10), s.readAll(s.reader(inclusive)))
	}

	latest := s.reader(pulsar.ReaderOptions{StartMessageID: pulsar.LatestMessageID()})
	s.send(s.plainProducer(), "new")
	s.Equal("new", string(must(latest.Next(s.context()))(s).Payload()))
}

func TestHasMessageAvailable(t *testing.T) {
	s := start(t)
	s.retain()
	reader := s.reader(pulsar.ReaderOptions{})
	s.False(reader.HasNext())
	s.send(s.batchProducer(), "a", "b", "c")
	s.Equal([]string{"a", "b", "c"}, s.readAll(reader))
	s.send(s.plainProducer(), "d")
	s.Equal([]string{"d"}, s.readAll(reader))

	s.False(s.reader(pulsar.ReaderOptions{StartMessageID: pulsar.LatestMessageID()}).HasNext())
	last := s.reader(pulsar.ReaderOptions{StartMessageID: pulsar.LatestMessageID(), StartMessageIDInclusive: true})
	s.Equal([]string{"d"}, s.readAll(last))
}

func TestSeekByID(t *testing.T) {
	s, ids := startRetained(t)
	consumer := s.subscribe(pulsar.ConsumerOptions{StartMessageIDInclusive: true})
	s.ack(consumer, s.expect(consumer, numbers(0, 10)...)...)

	s.NoError(consumer.Seek(ids[3]))
	s.expect(consumer, numbers(3, 10)...)
	s.NoError(consumer.Seek(ids[0]))
	s.expect(consumer, numbers(0, 10)...)

	reader := s.reader(pulsar.ReaderOptions{StartMessageIDInclusive: true})
	s.NoError(reader.Seek(ids[4]))
	s.Equal(numbers(4, 10), s.readAll(reader))
}

func TestSeekByTime(t *testing.T) {
	s, _ := startRetained(t)
	// Publish times are in whole milliseconds.
	between := time.Now().Add(time.Millisecond)
	time.Sleep(time.Until(between))
	s.send(s.plainProducer(), numbers(10, 13)...)
	consumer := s.subscribe(pulsar.ConsumerOptions{})
	s.ack(consumer, s.expect(consumer, numbers(0, 13)...)...)

	s.NoError(consumer.SeekByTime(between))
	s.expect(consumer, numbers(10, 13)...)
	s.NoError(consumer.SeekByTime(between.Add(time.Hour)))
	s.awaitBacklog(0)

	reader := s.reader(pulsar.ReaderOptions{})
	s.NoError(reader.SeekByTime(between))
	s.Equal(numbers(10, 13), s.readAll(reader))
}

func TestLastMessageID(t *testing.T) {
	s := start(t)
	consumer := s.subscribe(pulsar.ConsumerOptions{})
	last := func() pulsar.MessageID { return must(consumer.GetLastMessageIDs())(s)[0] }
	s.EqualValues(-1, last().EntryID())

	sent := s.send(s.batchProducer(), "a", "b", "c")[2]
	s.Equal(sent.LedgerID(), last().LedgerID())
	s.Equal(sent.EntryID(), last().EntryID())
	s.EqualValues(2, last().BatchIdx())
	s.Equal(sent.EntryID(), must(s.admin.Topics().GetLastMessageID(s.adminTopic()))(s).EntryID)
}

func TestTableView(t *testing.T) {
	s := start(t)
	s.retain()
	s.NoError(s.admin.Topics().Create(s.adminTopic(), 2))
	schema := pulsar.NewInt64Schema(nil)
	producer := s.producer(pulsar.ProducerOptions{Schema: schema})
	set := func(key string, value int64) *pulsar.ProducerMessage {
		return &pulsar.ProducerMessage{Key: key, Value: value}
	}
	s.publish(producer, set("a", 1), set("b", 2), set("a", 3))

	options := pulsar.TableViewOptions{Topic: s.topic, Schema: schema, SchemaValueType: reflect.TypeFor[int64](), Logger: silent}
	view := must(s.client.CreateTableView(options))(s)
	defer view.Close()
	s.Equal(map[string]any{"a": int64(3), "b": int64(2)}, view.Entries())

	s.publish(producer, set("c", 4), &pulsar.ProducerMessage{Key: "b", Payload: []byte{}})
	s.eventually("the view has c and not b", func() bool { return view.ContainsKey("c") && !view.ContainsKey("b") })
}

func TestCompaction(t *testing.T) {
	s := start(t)
	s.retain()
	producer := s.plainProducer()
	s.publish(producer, keyed("a", "a1"), keyed("b", "b1"))
	s.publish(s.batchProducer(), keyed("c", "c1"), keyed("a", "a2"), keyed("c", "c2"))
	s.publish(producer, &pulsar.ProducerMessage{Key: "b"})

	s.NoError(s.admin.Topics().Compact(s.adminTopic()))
	s.eventually("compaction has ended", func() bool {
		return must(s.admin.Topics().CompactStatus(s.adminTopic()))(s).Status == utils.SUCCESS
	})
	compacted := s.reader(pulsar.ReaderOptions{ReadCompacted: true})
	s.Equal([]string{"a2", "c2"}, s.readAll(compacted))
	s.Equal([]string{"a1", "b1", "c1", "a2", "c2", ""}, s.readAll(s.reader(pulsar.ReaderOptions{})))

	s.publish(producer, keyed("a", "a3"))
	s.Equal([]string{"a3"}, s.readAll(compacted))
}
