package admin

import (
	"errors"
	"fmt"
	"log/slog"
	"strconv"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace-go/millrace/internal/testutil"
	"github.com/millrace-go/millrace/internal/transport/kafka/client"
)

const dayMillis = 24 * hourMillis

var repartitionTopic = TopicSpec{Name: "job-count-repartition", Role: Repartition, Partitions: 1}

// clusterConfig describes a fake cluster and the topic options of its client.
type clusterConfig struct {
	// capMillis, if not zero, is the topic policy's maximum retention.ms.
	capMillis          int64
	lacksDeleteRecords bool
	// existingMillis, if not zero, creates repartitionTopic with this retention.ms.
	existingMillis int64
	// explicitMillis, if not zero, is the value of -internal-setting retention.ms.
	explicitMillis int64
	isPremade      bool
}

type testCluster struct {
	t      *testing.T
	client *Client
}

func newTestCluster(t *testing.T, config clusterConfig) *testCluster {
	t.Helper()
	fake := testutil.Must(kfake.NewCluster(kfake.NumBrokers(1)))
	t.Cleanup(fake.Close)
	if config.existingMillis != 0 {
		configs := map[string]string{"retention.ms": fmt.Sprint(config.existingMillis)}
		testutil.NoError(t, fake.CreateTopic(repartitionTopic.Name, 1, configs))
	}
	cluster := &testCluster{t: t}
	cluster.enforceCap(fake, config)
	options := TopicOptions{Premade: config.isPremade}
	if config.explicitMillis != 0 {
		options.Settings = map[string]string{"retention.ms": fmt.Sprint(config.explicitMillis)}
	}
	logger := slog.New(slog.DiscardHandler)
	cluster.client = testutil.Must(Connect(t.Context(), client.Config{Brokers: fake.ListenAddrs(), Logger: logger}, options))
	t.Cleanup(cluster.client.Close)
	if config.lacksDeleteRecords {
		delete(cluster.client.APIs, kmsg.DeleteRecords)
	}
	return cluster
}

// enforceCap rejects a retention.ms above config.capMillis with POLICY_VIOLATION.
func (c *testCluster) enforceCap(fake *kfake.Cluster, config clusterConfig) {
	exceedsCap := func(name string, value *string) bool {
		if name != "retention.ms" || config.capMillis == 0 {
			return false
		}
		millis, _ := strconv.ParseInt(*value, 10, 64)
		return millis < 0 || millis > config.capMillis
	}
	fake.ControlKey(kmsg.CreateTopics.Int16(), func(req kmsg.Request) (kmsg.Response, error, bool) {
		fake.KeepControl()
		resp := req.ResponseKind().(*kmsg.CreateTopicsResponse)
		for _, topic := range req.(*kmsg.CreateTopicsRequest).Topics {
			for _, entry := range topic.Configs {
				if exceedsCap(entry.Name, entry.Value) {
					resp.Topics = append(resp.Topics, kmsg.CreateTopicsResponseTopic{Topic: topic.Topic, ErrorCode: kerr.PolicyViolation.Code})
				}
			}
		}
		return resp, nil, len(resp.Topics) > 0
	})
}

func (c *testCluster) readConfig(topic string) map[string]string {
	return testutil.Must(c.client.DescribeConfigs(c.t.Context(), []string{topic}))[topic]
}

// checkStartup runs a job's startup checks on repartitionTopic.
func (c *testCluster) checkStartup() error {
	if err := c.client.CheckTopicOptions([]TopicSpec{repartitionTopic}); err != nil {
		return err
	}
	return errors.Join(c.client.ListUnsafeSettings(repartitionTopic, c.readConfig(repartitionTopic.Name))...)
}

func assertErrorContains(t *testing.T, err error, want string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), want) {
		t.Errorf("got error %v, want one that contains %q", err, want)
	}
}

func TestFiniteRetentionMustBeExplicit(t *testing.T) {
	assertErrorContains(t, newTestCluster(t, clusterConfig{existingMillis: 365 * dayMillis}).checkStartup(), "set retention.ms=-1")
	config := clusterConfig{capMillis: 7 * dayMillis, existingMillis: 7 * dayMillis, isPremade: true}
	assertErrorContains(t, newTestCluster(t, config).checkStartup(), "set retention.ms=-1")
	config.explicitMillis = 7 * dayMillis
	testutil.NoError(t, newTestCluster(t, config).checkStartup())
}

func TestRetentionBelowOneDayIsRejected(t *testing.T) {
	cluster := newTestCluster(t, clusterConfig{existingMillis: dayMillis, explicitMillis: dayMillis - 1})
	assertErrorContains(t, cluster.checkStartup(), "cannot have retention.ms=86399999")
	cluster = newTestCluster(t, clusterConfig{existingMillis: dayMillis - 1, explicitMillis: dayMillis})
	assertErrorContains(t, cluster.checkStartup(), "set retention.ms=86400000")
}

func TestCommandsUseExplicitRetentionUnlessCompacted(t *testing.T) {
	cluster := newTestCluster(t, clusterConfig{explicitMillis: 7 * dayMillis, isPremade: true})
	for role, want := range map[Role]bool{Repartition: true, DeadLetters: true, Changelog: false, ManifestLog: false} {
		_, err := cluster.client.EnsureTopics(t.Context(), []TopicSpec{{Name: "topic", Role: role, Partitions: 1}}, nil, 1)
		assertErrorContains(t, err, "kafka-topics.sh")
		if got := strings.Contains(fmt.Sprint(err), "--config retention.ms=604800000"); got != want {
			t.Errorf("role %d: the command has the explicit retention.ms: got %v, want %v: %v", role, got, want, err)
		}
	}
}

// assertCleanup checks the cleanup.policy of topic and, unless that is compact, its retention.ms.
func (c *testCluster) assertCleanup(topic, expected string) {
	c.t.Helper()
	config := c.readConfig(topic)
	actual := config["cleanup.policy"]
	if !IsCompacted(config) {
		actual += " " + config["retention.ms"]
	}
	if actual != expected {
		c.t.Errorf("topic %q has cleanup %q, expected %q", topic, actual, expected)
	}
}

func TestNewTopicsSuitTheCluster(t *testing.T) {
	deadLetterTopic := TopicSpec{Name: "job-dead-letters", Role: DeadLetters, Partitions: 1}
	for name, test := range map[string]struct {
		config                   clusterConfig
		repartition, deadLetters string
	}{
		"Apache Kafka":          {clusterConfig{}, "delete -1", "delete -1"},
		"without DeleteRecords": {clusterConfig{lacksDeleteRecords: true}, "compact", "delete -1"},
		"capped":                {clusterConfig{capMillis: 7 * dayMillis}, "compact", "delete 604800000"},
		"both":                  {clusterConfig{capMillis: 7 * dayMillis, lacksDeleteRecords: true}, "compact", "delete 604800000"},
		"explicit": {
			clusterConfig{capMillis: 7 * dayMillis, lacksDeleteRecords: true, explicitMillis: dayMillis}, "delete 86400000", "delete 86400000",
		},
	} {
		t.Run(name, func(t *testing.T) {
			cluster := newTestCluster(t, test.config)
			for _, topic := range []TopicSpec{deadLetterTopic, repartitionTopic} {
				testutil.Must(cluster.client.EnsureTopics(t.Context(), []TopicSpec{topic}, nil, 1))
			}
			cluster.assertCleanup(repartitionTopic.Name, test.repartition)
			cluster.assertCleanup(deadLetterTopic.Name, test.deadLetters)
			testutil.NoError(t, cluster.checkStartup())
		})
	}
}

func TestCreateTopicLikeCopiesOnlyAFiniteRetention(t *testing.T) {
	for name, test := range map[string]struct {
		config   clusterConfig
		expected string
	}{
		"Apache Kafka":          {clusterConfig{existingMillis: unlimitedRetention}, "delete -1"},
		"without DeleteRecords": {clusterConfig{existingMillis: unlimitedRetention, lacksDeleteRecords: true}, "compact"},
		"capped":                {clusterConfig{existingMillis: unlimitedRetention, capMillis: dayMillis}, "compact"},
		"finite":                {clusterConfig{existingMillis: dayMillis, lacksDeleteRecords: true}, "delete 86400000"},
	} {
		t.Run(name, func(t *testing.T) {
			cluster := newTestCluster(t, test.config)
			rescaled := TopicSpec{Name: "job-count.2-repartition", Role: Repartition, Partitions: 2}
			testutil.Must(cluster.client.CreateTopicLike(t.Context(), rescaled, repartitionTopic.Name))
			cluster.assertCleanup(rescaled.Name, test.expected)
		})
	}
}

func TestPremadeCommandsCompactWithoutDeleteRecords(t *testing.T) {
	topics := []TopicSpec{repartitionTopic}
	cluster := newTestCluster(t, clusterConfig{isPremade: true, lacksDeleteRecords: true})
	_, err := cluster.client.EnsureTopics(t.Context(), topics, nil, 1)
	assertErrorContains(t, err, "--config cleanup.policy=compact")
	if strings.Contains(fmt.Sprint(err), "retention") {
		t.Errorf("the command for a compacted topic has a retention setting: %v", err)
	}
	_, err = newTestCluster(t, clusterConfig{isPremade: true}).client.EnsureTopics(t.Context(), topics, nil, 1)
	assertErrorContains(t, err, retentionCapAdvice)
}
