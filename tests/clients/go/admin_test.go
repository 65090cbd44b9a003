package scenarios

import (
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/apache/pulsar-client-go/pulsaradmin/pkg/utils"
)

// callGetters calls every method of an admin API that starts with Get and takes only a name, and perhaps flags.
// Terraform's provider reads all of a resource in that way, and gives up at the first error.
func (s *scenario) callGetters(api any, names []any, skipped ...string) (called int) {
	value := reflect.ValueOf(api)
	for index := range value.NumMethod() {
		name, method := value.Type().Method(index).Name, value.Method(index)
		if !strings.HasPrefix(name, "Get") || slices.Contains(skipped, name) || method.Type().NumIn() == 0 {
			continue
		}
		fits := slices.IndexFunc(names, func(each any) bool { return reflect.TypeOf(each) == method.Type().In(0) })
		takesFlag := method.Type().NumIn() == 2 && method.Type().In(1).Kind() == reflect.Bool
		if fits < 0 || method.Type().NumIn() > 1 && !takesFlag {
			continue
		}
		for _, flag := range []bool{false, true} {
			arguments := []reflect.Value{reflect.ValueOf(names[fits]), reflect.ValueOf(flag)}
			results := method.Call(arguments[:method.Type().NumIn()])
			s.Nil(results[len(results)-1].Interface(), name)
		}
		called++
	}
	return called
}

func TestAdminReadsEverythingOfANewTopicAndNamespace(t *testing.T) {
	s := start(t)
	s.NoError(s.admin.Topics().Create(s.adminTopic(), 0))
	s.Greater(s.callGetters(s.admin.Topics(), []any{s.adminTopic()}, "GetPartitionedStats"), 30)

	names := []any{s.namespace, *must(utils.GetNamespaceName(s.namespace))(s)}
	// Pulsar too answers null for the older schema strategy, which this library takes for an error.
	s.Greater(s.callGetters(s.admin.Namespaces(), names, "GetNamespaces", "GetSchemaAutoUpdateCompatibilityStrategy"), 30)
}

func TestAdminSetsRatesCapsAndGrants(t *testing.T) {
	s := start(t)
	namespaces, name := s.admin.Namespaces(), *must(utils.GetNamespaceName(s.namespace))(s)
	rate := utils.DispatchRate{DispatchThrottlingRateInMsg: 5, DispatchThrottlingRateInByte: -1, RatePeriodInSecond: 2}
	s.NoError(namespaces.SetDispatchRate(name, rate))
	s.NoError(namespaces.SetEncryptionRequiredStatus(name, true))
	s.NoError(namespaces.SetMaxTopicsPerNamespace(name, 3))
	s.NoError(namespaces.SetSchemaAutoUpdateCompatibilityStrategy(name, utils.Backward))
	s.NoError(namespaces.GrantSubPermission(name, subscription, []string{"app"}))
	policies := must(namespaces.GetPolicies(s.namespace))(s)
	s.Equal(map[string]utils.DispatchRate{"standalone": rate}, policies.TopicDispatchRate)
	s.True(policies.EncryptionRequired)
	s.Equal(utils.Backward, policies.SchemaAutoUpdateCompatibilityStrategy)
	s.Equal(map[string][]string{subscription: {"app"}}, must(namespaces.GetSubPermissions(name))(s))
	s.ErrorContains(namespaces.SetPersistence(s.namespace, utils.NewPersistencePolicies(3, 3, 2, 0)), "no bookies")

	topics, topic := s.admin.Topics(), s.adminTopic()
	s.NoError(topics.Create(topic, 2))
	published := utils.PublishRateData{PublishThrottlingRateInMsg: 7, PublishThrottlingRateInByte: 100}
	s.NoError(topics.SetPublishRate(topic, published))
	s.Equal(&published, must(topics.GetPublishRate(topic))(s))
	s.NoError(topics.SetDispatchRate(topic, utils.DispatchRateData{DispatchThrottlingRateInMsg: 5}))
	s.NoError(topics.GrantPermission(topic, "app", []utils.AuthAction{"consume"}))
	s.Equal(map[string][]utils.AuthAction{"app": {"consume"}}, must(topics.GetPermissions(topic))(s))
}
