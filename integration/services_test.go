//go:build integration

package integration

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace-go/millrace/codec"
	"github.com/millrace-go/millrace/internal/testutil"
	"github.com/millrace-go/millrace/kafkaio"
	"github.com/millrace-go/millrace/topology"
)

// serviceModel emulates a managed Kafka service, as its documentation describes it, with a proxy in front of Apache
// Kafka.
type serviceModel struct {
	// allowedSettings, if not nil, are the only ones that a new topic may have.
	allowedSettings []string
	// maxMessageBytes, if not zero, caps that setting.
	maxMessageBytes int
	// maxRetentionMillis, if not zero, caps retention.ms.
	maxRetentionMillis int
	missingRequests    []kmsg.Key
	// forbidsEnablingCompaction rejects an AlterConfigs request with cleanup.policy=compact.
	forbidsEnablingCompaction bool
	// reportedSettings override each topic's settings in DescribeConfigs responses. An empty value is reported as null.
	reportedSettings                 map[string]string
	hasTransactionsV2, lacksTopicIDs bool
	produceLatency                   time.Duration
	produceQuota                     float64
}

var serviceModels = map[string]serviceModel{
	"Confluent Cloud": {
		allowedSettings: []string{
			"cleanup.policy", "max.message.bytes", "min.insync.replicas", "retention.bytes", "retention.ms", "segment.bytes",
		},
		maxMessageBytes: 8 << 20, produceQuota: 5e6, hasTransactionsV2: true,
	},
	"MSK Standard": {},
	"MSK Express": {
		allowedSettings: []string{"cleanup.policy", "max.message.bytes", "retention.bytes", "retention.ms"},
	},
	"MSK Serverless": {
		allowedSettings: []string{"cleanup.policy", "max.message.bytes", "retention.bytes", "retention.ms"},
		maxMessageBytes: 8 << 20, produceQuota: 5e6,
	},
	"Redpanda": {
		reportedSettings: map[string]string{"delete.retention.ms": "-1", "min.insync.replicas": ""},
		lacksTopicIDs:    true,
	},
	"Aiven": {hasTransactionsV2: true},
	"WarpStream": {
		missingRequests: []kmsg.Key{
			kmsg.DeleteRecords,
			kmsg.OffsetForLeaderEpoch,
			kmsg.DescribeProducers,
			kmsg.IncrementalAlterConfigs,
		},
		reportedSettings: map[string]string{"retention.bytes": "", "segment.bytes": "", "min.insync.replicas": ""},
		produceLatency:   400 * time.Millisecond,

		forbidsEnablingCompaction: true,
	},
}

func (m serviceModel) respond(req kmsg.Request) kmsg.Response {
	if _, ok := req.(*kmsg.ProduceRequest); ok {
		time.Sleep(m.produceLatency)
	}
	if alter, ok := req.(*kmsg.AlterConfigsRequest); ok && m.forbidsEnablingCompaction {
		resource := alter.Resources[0]
		if slices.ContainsFunc(resource.Configs, func(c kmsg.AlterConfigsRequestResourceConfig) bool { return *c.Value == "compact" }) {
			return &kmsg.AlterConfigsResponse{Version: alter.Version, Resources: []kmsg.AlterConfigsResponseResource{
				{ResourceType: resource.ResourceType, ResourceName: resource.ResourceName, ErrorCode: kerr.InvalidConfig.Code},
			}}
		}
	}
	create, ok := req.(*kmsg.CreateTopicsRequest)
	if !ok {
		return nil
	}
	resp := &kmsg.CreateTopicsResponse{Version: create.Version}
	for _, t := range create.Topics {
		for _, config := range t.Configs {
			size, _ := strconv.Atoi(*config.Value)
			if m.allowedSettings != nil && !slices.Contains(m.allowedSettings, config.Name) ||
				config.Name == "max.message.bytes" && m.maxMessageBytes > 0 && size > m.maxMessageBytes ||
				config.Name == "retention.ms" && m.maxRetentionMillis > 0 && (size < 0 || size > m.maxRetentionMillis) {
				resp.Topics = append(resp.Topics, kmsg.CreateTopicsResponseTopic{
					Topic: t.Topic, ErrorCode: kerr.PolicyViolation.Code, ErrorMessage: new(config.Name + " is not allowed"),
				})
				return resp
			}
		}
	}
	return nil
}

func (m serviceModel) rewrite(_ kmsg.Request, resp kmsg.Response) {
	if !m.hasTransactionsV2 {
		hideTransactionsV2(resp)
	}
	switch resp := resp.(type) {
	case *kmsg.ApiVersionsResponse:
		resp.ApiKeys = slices.DeleteFunc(resp.ApiKeys, func(api kmsg.ApiVersionsResponseApiKey) bool {
			return slices.Contains(m.missingRequests, kmsg.Key(api.ApiKey))
		})
		// A broker without topic ids does not support the versions of these requests that use them.
		for i := 0; i < len(resp.ApiKeys) && m.lacksTopicIDs; i++ {
			api := &resp.ApiKeys[i]
			if api.ApiKey == kmsg.OffsetFetch.Int16() || api.ApiKey == kmsg.OffsetCommit.Int16() {
				api.MaxVersion = min(api.MaxVersion, 9)
			}
		}
	case *kmsg.MetadataResponse:
		for i := 0; i < len(resp.Topics) && m.lacksTopicIDs; i++ {
			resp.Topics[i].TopicID = [16]byte{}
		}
	case *kmsg.DescribeConfigsResponse:
		for _, resource := range resp.Resources {
			for i := range resource.Configs {
				config := &resource.Configs[i]
				value, isOverridden := m.reportedSettings[config.Name]
				switch {
				case isOverridden && value == "":
					config.Value = nil
				case isOverridden:
					config.Value = &value
				}
			}
		}
	}
}

// emulateService installs m on the proxy, and returns the flag for a client.properties file that connects to it.
func (a *testApp) emulateService(m serviceModel) string {
	a.t.Helper()
	a.setInterceptor(interceptor{respond: m.respond, rewrite: m.rewrite})
	if m.produceQuota > 0 {
		a.setProduceQuota(m.produceQuota)
	}
	file := filepath.Join(a.sharedDir, "client.properties")
	testutil.NoError(a.t, os.WriteFile(file,
		fmt.Appendf(nil, "bootstrap.servers=%s\nclient.id=%s\n", a.broker.proxy.Addr(), a.name), 0o600))
	return "--properties=" + file
}

// emptyBrokersFlag clears -brokers, so that the addresses come from a properties file.
const emptyBrokersFlag = "--brokers="

func TestKeyedJobRestartsOnEachService(t *testing.T) {
	t.Parallel()
	for name, model := range serviceModels {
		t.Run(name, func(t *testing.T) {
			app := newWordCountApp(t, getProxiedBroker, 2)
			properties := app.emulateService(model)
			app.assertCommand(0, "ok       topic policy  the internal topics can be created",
				"doctor", emptyBrokersFlag, properties)
			app.produceBatch()
			inst := app.startInstance(emptyBrokersFlag, properties)
			app.waitForCounts()
			if slices.Contains(model.missingRequests, kmsg.DeleteRecords) {
				app.waitForTopicConfig(app.repartitionTopic(), "cleanup.policy", "compact")
			} else {
				app.waitForTopicConfig(app.repartitionTopic(), "retention.ms", "-1")
			}
			app.assertCommand(0, "has 1 instance", "status", app.name, emptyBrokersFlag, properties)
			app.produceBatch()
			inst.kill()
			inst.restart()
			app.stopAndVerify()
		})
	}
}

func TestClusterWithoutTransactionsFailsStartup(t *testing.T) {
	app := newWordCountApp(t, getProxiedBroker, 1)
	properties := app.emulateService(serviceModel{missingRequests: []kmsg.Key{kmsg.EndTxn}})
	app.startInstance(emptyBrokersFlag, properties).waitForFailure("cannot run a job exactly once", "EndTxn")
	app.assertCommand(1, "EndTxn version 0 or later", "doctor", emptyBrokersFlag, properties)
}

func TestUnsafeTopicPolicyFailsStartup(t *testing.T) {
	app := newWordCountApp(t, getProxiedBroker, 1)
	properties := app.emulateService(serviceModel{allowedSettings: []string{"cleanup.policy"}})
	app.startInstance(emptyBrokersFlag, properties).waitForFailure("retention.ms is not allowed", "topic policy")
	app.assertCommand(1, "retention.ms is not allowed", "doctor", app.name, emptyBrokersFlag, properties)
}

var stateSizeJob = registerJob("keep-longest", func(job *topology.Job) {
	values := kafkaio.Read(job, getInputTopic(), codec.JSON[int]).KeyBy(func(int) string { return "key" })
	texts := values.Fold(func(_ string, size int) string { return strings.Repeat("x", size) })
	kafkaio.Write(texts.Map(func(text string) int { return len(text) }), getOutputTopic(), codec.JSON)
})

func TestStateLimitFollowsTheChangelogsSetting(t *testing.T) {
	app := newApp(t, getProxiedBroker, stateSizeJob, 1)
	inst := app.startInstance(emptyBrokersFlag, app.emulateService(serviceModel{maxMessageBytes: 2 << 20}))
	app.produceValues("1000000")
	app.waitForValues(app.outputTopic, "1000000")
	app.produceValues("1100000")
	inst.waitForFailure(`key "key"`, "the limit is 1048332")
}

func TestUnlimitedTombstoneRetentionKeepsStaleStateStore(t *testing.T) {
	app := newWordCountApp(t, getProxiedBroker, 1)
	properties := app.emulateService(serviceModel{reportedSettings: map[string]string{"delete.retention.ms": "-1"}})
	first := app.runOnce()
	app.runOnce()
	inst := first.restart(properties, app.proxyFlag())
	app.stopAndVerify()
	assertTrue(t, !strings.Contains(inst.log(), "rebuilding the local copy"), "the local state store was discarded")
}

func TestStateResumesWhenTopicIDsChange(t *testing.T) {
	app := newWordCountApp(t, getProxiedBroker, 2)
	app.produceBatch()
	inst := app.startInstance(emptyBrokersFlag, app.emulateService(serviceModel{lacksTopicIDs: true}))
	app.waitForCounts()
	inst.stop()
	inst = app.runOnce() // with real ids

	// Emulate a mirror cluster with different topic ids. These request versions use topic names, so the proxy need not
	// translate ids.
	app.setInterceptor(interceptor{rewrite: func(_ kmsg.Request, resp kmsg.Response) {
		switch resp := resp.(type) {
		case *kmsg.ApiVersionsResponse:
			lastVersions := map[kmsg.Key]int16{kmsg.Fetch: 12, kmsg.Produce: 12, kmsg.OffsetFetch: 9, kmsg.TxnOffsetCommit: 5}
			for i, api := range resp.ApiKeys {
				resp.ApiKeys[i].MaxVersion = min(api.MaxVersion, cmp.Or(lastVersions[kmsg.Key(api.ApiKey)], api.MaxVersion))
			}
		case *kmsg.MetadataResponse:
			for i := range resp.Topics {
				resp.Topics[i].TopicID[0]++
			}
		}
	}})
	inst.restart(app.proxyFlag()).waitForFailure("-accept-new-topic-ids")
	app.produceBatch()
	inst = inst.restart(app.proxyFlag(), "-accept-new-topic-ids")
	app.waitForCounts()
	inst.stop()
	app.startInstance(app.proxyFlag())
	app.stopAndVerify()
}

func TestDoctorChecksASavedPlanAndChangesNothing(t *testing.T) {
	app := newWordCountApp(t, getSharedBroker, 1)
	saved := filepath.Join(app.sharedDir, "plan.json")
	app.startInstance("-save-plan", saved, "-brokers=").waitForExit(0)
	app.assertCommand(0, `{"check":"transactions","verdict":"ok"`, "doctor", app.name, "--plan", saved, "--json")
	app.deleteTopic(app.outputTopic)
	app.assertCommand(1, fmt.Sprintf("topic %q does not exist; create it", app.outputTopic), "doctor", app.name, "--plan", saved)
	app.assertCommand(2, "--plan needs JOB", "doctor", "--plan", saved)
	topics, err := app.admin.ListTopics(t.Context())
	testutil.NoError(t, err, errorUnless(!slices.ContainsFunc(topics.Names(), func(name string) bool {
		return strings.HasPrefix(name, app.name+"-")
	}), "the doctor has created topics"))

	app.createTopic(app.outputTopic, outputPartitionCount)
	app.runOnce()
	app.setTopicConfig(app.changelogTopic(), "cleanup.policy", "delete")
	app.assertCommand(1, "set cleanup.policy=compact", "doctor", app.name)
	app.deleteTopic(app.changelogTopic())
	app.assertCommand(1, fmt.Sprintf("internal topic %q was deleted", app.changelogTopic()), "doctor", app.name, "--plan", saved)
}
