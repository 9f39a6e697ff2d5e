package main

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace-go/millrace/codec"
	"github.com/millrace-go/millrace/internal/testutil"
	"github.com/millrace-go/millrace/kafkaio"
	"github.com/millrace-go/millrace/statestore"
	"github.com/millrace-go/millrace/topology"
)

// stallScenario stalls a job while isStalled is set.
type stallScenario struct {
	*commandRunner
	cluster   *kfake.Cluster
	isStalled atomic.Bool
}

// interceptWhileStalled answers the requests for which answer returns a response or an error.
func (s *stallScenario) interceptWhileStalled(answer func(kmsg.Request) (kmsg.Response, error)) {
	s.cluster.Control(func(req kmsg.Request) (kmsg.Response, error, bool) {
		s.cluster.KeepControl()
		if !s.isStalled.Load() {
			return nil, nil, false
		}
		resp, err := answer(req)
		return resp, err, resp != nil || err != nil
	})
}

func (s *stallScenario) produce(partition int32, values ...string) {
	var records []*kgo.Record
	for _, value := range values {
		records = append(records, &kgo.Record{Topic: "in", Partition: partition, Value: []byte(value)})
	}
	testutil.NoError(s.t, s.newKafkaClient(kgo.RecordPartitioner(kgo.ManualPartitioner())).ProduceSync(s.t.Context(),
		records...).FirstErr())
}

// startCopying returns a job that has committed its first record.
func (s *stallScenario) startCopying() *observedJob {
	j := startObservedJob(s.commandRunner, copyText)
	s.produce(0, "first")
	s.readRecords("out", 1)
	return j
}

func copyText(job *topology.Job) {
	kafkaio.Write(kafkaio.Read(job, "in", codec.String), "out", codec.String)
}

// parseLeadingTime reads a number of seconds, which spaces may follow.
func parseLeadingTime(value string) time.Time {
	digits, _, _ := strings.Cut(value, " ")
	seconds, _ := strconv.Atoi(digits)
	return time.Unix(1_700_000_000+int64(seconds), 0)
}

func stallOnOpenTransaction(s *stallScenario) *observedJob {
	j := s.startCopying()
	client := s.newKafkaClient(kgo.TransactionalID("foreign"), kgo.TransactionTimeout(5*time.Minute),
		kgo.RecordPartitioner(kgo.ManualPartitioner()))
	testutil.NoError(s.t, client.BeginTransaction())
	testutil.NoError(s.t, client.ProduceSync(s.t.Context(), &kgo.Record{Topic: "in", Value: []byte("open")}).FirstErr())
	return j
}

func stallOnQuota(s *stallScenario) *observedJob {
	j := s.startCopying()
	s.interceptWhileStalled(func(req kmsg.Request) (kmsg.Response, error) {
		if produce, ok := req.(*kmsg.ProduceRequest); ok && produce.TransactionID != nil {
			return &kmsg.ProduceResponse{Version: produce.Version, ThrottleMillis: 1000}, nil
		}
		return nil, nil
	})
	s.produce(0, "second")
	return j
}

func stallOnConcurrentTransactions(s *stallScenario) *observedJob {
	j := s.startCopying()
	s.interceptWhileStalled(func(req kmsg.Request) (kmsg.Response, error) {
		if init, ok := req.(*kmsg.InitProducerIDRequest); ok && init.TransactionalID != nil {
			return &kmsg.InitProducerIDResponse{Version: init.Version, ErrorCode: kerr.ConcurrentTransactions.Code}, nil
		}
		if req.Key() == kmsg.EndTxn.Int16() {
			return failEndTxn(req)
		}
		return nil, nil
	})
	s.produce(0, "second")
	return j
}

func stallOnOutage(s *stallScenario) *observedJob {
	j := s.startCopying()
	s.interceptWhileStalled(func(kmsg.Request) (kmsg.Response, error) { return nil, errors.New("closing the connection") })
	return j
}

func stallOnRestore(s *stallScenario) *observedJob {
	s.startCopying().stop()
	s.produce(0, "second")
	changelogID := s.cluster.TopicInfo("job-in-changelog").TopicID
	s.interceptWhileStalled(func(req kmsg.Request) (kmsg.Response, error) {
		fetch, ok := req.(*kmsg.FetchRequest)
		if !ok || !slices.ContainsFunc(fetch.Topics, func(t kmsg.FetchRequestTopic) bool { return t.TopicID == changelogID }) {
			return nil, nil
		}
		s.cluster.SleepControl(func() { time.Sleep(100 * time.Millisecond) })
		return fetch.ResponseKind(), nil
	})
	return launchObservedJob(s.commandRunner, copyText)
}

func stallOnTimers(s *stallScenario) *observedJob {
	s.produce(0, "0", "100000")
	return startObservedJob(s.commandRunner, func(job *topology.Job) {
		timed := kafkaio.Read(job, "in", codec.String).WithEventTime(parseLeadingTime, 0)
		timed.KeyBy(func(string) string { return "key" }).
			Process(func(c *topology.KeyedContext[string, string]) func(string) error {
				timer := c.EventTimer("slow", func(time.Time) error {
					if s.isStalled.Load() {
						time.Sleep(time.Millisecond)
					}
					return nil
				})
				return func(string) error {
					for i := range 60_000 {
						timer.Set(c.Time().Add(time.Duration(i+1) * time.Millisecond))
					}
					return nil
				}
			})
	})
}

func stallOnBroadcast(s *stallScenario) *observedJob {
	s.runWithInput("rule\n", "produce", "other")
	s.produce(0, "first")
	return launchObservedJob(s.commandRunner, func(job *topology.Job) {
		rules := kafkaio.Read(job, "other", codec.String).Map(func(rule string) string {
			blockWhile(&s.isStalled)
			return rule
		})
		loaded := rules.Broadcast().FoldBroadcast(func(m *statestore.Map[string, string], rule string) error {
			m.Set(rule, rule)
			return nil
		})
		keyed := kafkaio.Read(job, "in", codec.String).KeyBy(strings.ToLower)
		keyed.ProcessBroadcast(loaded,
			func(*topology.KeyedContext[string, string], statestore.View[string, string]) func(string) error {
				return func(string) error { return nil }
			})
	})
}

func stallOnAlignment(s *stallScenario) *observedJob {
	const blockingValue = "1"
	j := startObservedJob(s.commandRunner, func(job *topology.Job) {
		timed := kafkaio.Read(job, "in", codec.String).WithEventTime(parseLeadingTime, 0).Map(func(value string) int {
			if value == blockingValue {
				blockWhile(&s.isStalled)
			}
			return len(value)
		})
		timed.KeyBy(strconv.Itoa).Process(func(c *topology.KeyedContext[string, int]) func(int) error {
			timer := c.EventTimer("timer", func(time.Time) error { return nil })
			return func(int) error {
				timer.Set(c.Time())
				return nil
			}
		})
	})
	s.produce(1, "0")
	j.waitForNoLag("in")
	s.produce(1, blockingValue)
	var values []string
	for i := range 250 {
		values = append(values, fmt.Sprintf("%-500000d", i))
	}
	s.produce(0, values...)
	return j
}

func TestEachStallCauseIsReported(t *testing.T) {
	// The scenarios only wait, so they all run at once whatever -parallel is.
	var running sync.WaitGroup
	defer running.Wait()
	for _, scenario := range []struct {
		cause, detail string
		stall         func(*stallScenario) *observedJob
	}{
		{"open_transaction", "an open transaction holds back reading", stallOnOpenTransaction},
		{"throttled", "the broker asks for a pause of 1s", stallOnQuota},
		{"commit", "CONCURRENT_TRANSACTIONS", stallOnConcurrentTransactions},
		{"kafka_unreachable", "Kafka", stallOnOutage},
		{"restoring", "it is restoring its state", stallOnRestore},
		{"resumable_loop", "windows or timers that are due", stallOnTimers},
		{"loading", "until a broadcast or a table is loaded", stallOnBroadcast},
		{"watermark_alignment", "a partition that is behind in event time", stallOnAlignment},
	} {
		running.Go(func() {
			t.Run(scenario.cause, func(t *testing.T) {
				s := new(stallScenario)
				s.commandRunner, s.cluster = startFakeCluster(t, 2)
				s.isStalled.Store(true)
				defer s.isStalled.Store(false)
				j := scenario.stall(s)
				j.waitForPage("/metrics", fmt.Sprintf(`millrace_task_stalled_seconds{cause=%q`, scenario.cause))
				warning := regexp.MustCompile(`level=WARN msg="a task has input and makes no progress".* cause=` + scenario.cause + ` detail=.*`)
				waitForPhrase(t, scenario.detail, func() string { return strings.Join(warning.FindAllString(j.readLog(), -1), "\n") })
			})
		})
	}
}

func TestBlockedOutputsAreReportedByAnIdleJob(t *testing.T) {
	t.Parallel()
	s := new(stallScenario)
	s.commandRunner, s.cluster = startFakeCluster(t, 2)
	j := startObservedJob(s.commandRunner, copyText)
	producer := s.newKafkaClient(kgo.TransactionalID("killed-instance"), kgo.TransactionTimeout(5*time.Minute),
		kgo.RecordPartitioner(kgo.ManualPartitioner()))
	testutil.NoError(t, producer.BeginTransaction())
	testutil.NoError(t, producer.ProduceSync(t.Context(), &kgo.Record{Topic: "out", Partition: 1}, &kgo.Record{Topic: "job-dead-letters"}).FirstErr())

	time.Sleep(25 * time.Second) // less than the threshold of 30 s
	assertContains(t, j.getPage("/metrics"), `millrace_kafka_problems_total{kind="blocked_output"} 0`)
	j.waitForPage("/metrics", `millrace_task_stalled_seconds{cause="blocked_output",partition="0",stage="in"}`)
	j.waitForPage("/api/status", `"health":"stalled"`)
	waitForPhrase(t, `level=WARN msg="an output of the job is blocked"`, j.readLog)
	for _, position := range []string{`topic "out" partition 1 offset 0`, `topic "job-dead-letters" partition 0 offset 0`} {
		assertContains(t, s.waitForOutput(position, "status", "job"), "Task in/0 has a blocked output (blocked_output")
	}

	testutil.NoError(t, producer.EndTransaction(t.Context(), kgo.TryAbort))
	s.waitForOutput(`"health":"running"`, "status", "job", "--json")
}
