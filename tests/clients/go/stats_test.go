package scenarios

import (
	"testing"

	"github.com/apache/pulsar-client-go/pulsar"
	"github.com/apache/pulsar-client-go/pulsaradmin/pkg/utils"
)

// The client has no call for the protocol's consumer stats, so they come through its admin library.
func TestConsumerStats(t *testing.T) {
	s := start(t)
	properties := map[string]string{"team": "billing"}
	consumer := s.subscribe(pulsar.ConsumerOptions{Type: pulsar.Shared, Name: "worker", Properties: properties})
	s.send(s.plainProducer(), numbers(0, 5)...)
	s.ack(consumer, s.receive(consumer, 5)[:2]...)

	stats := s.stats()
	s.EqualValues(5, stats.MsgCounterIn)
	s.Len(stats.Publishers, 1)
	s.Equal("Shared", stats.Subscriptions[subscription].SubType)
	worker := stats.Subscriptions[subscription].Consumers[0]
	s.Equal("worker", worker.ConsumerName)
	s.Equal(properties, worker.Metadata)
	s.EqualValues(5, worker.MsgOutCounter)
	s.Equal(3, worker.UnAckedMessages)

	options := utils.GetStatsOptions{ExcludePublishers: true, ExcludeConsumers: true}
	brief := must(s.admin.Topics().GetStatsWithOption(s.adminTopic(), options))(s)
	s.Empty(brief.Publishers)
	s.Empty(brief.Subscriptions[subscription].Consumers)
}
