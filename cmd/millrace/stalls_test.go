package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace-go/millrace"
	"github.com/millrace-go/millrace/codec"
	"github.com/millrace-go/millrace/internal/record"
	"github.com/millrace-go/millrace/internal/testutil"
	"github.com/millrace-go/millrace/kafkaio"
	"github.com/millrace-go/millrace/statestore"
	"github.com/millrace-go/millrace/topology"
)

// observedJob is a running instance of the job "job", with its log and its HTTP handler.
type observedJob struct {
	*commandRunner
	instance *millrace.Instance
	stop     func()

	mu  sync.Mutex
	log strings.Builder
}

func (j *observedJob) Write(b []byte) (int, error) {
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.log.Write(b)
}

func (j *observedJob) readLog() string {
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.log.String()
}

func (j *observedJob) getPage(path string) string {
	w := httptest.NewRecorder()
	j.instance.Handler().ServeHTTP(w, httptest.NewRequest(http.MethodGet, path, nil))
	return w.Body.String()
}

func (j *observedJob) waitForPage(path, phrase string) {
	j.t.Helper()
	waitForPhrase(j.t, phrase, func() string { return j.getPage(path) })
}

func waitForPhrase(t *testing.T, phrase string, read func() string) {
	t.Helper()
	for deadline := time.Now().Add(waitTimeout); !strings.Contains(read(), phrase); time.Sleep(50 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("%q is missing from:\n%s", phrase, read())
		}
	}
}

// startFakeCluster returns a runner on a broker that has the topics "in", "other" and "out".
func startFakeCluster(t *testing.T, partitionCount int32) (*commandRunner, *kfake.Cluster) {
	cluster, err := kfake.NewCluster(kfake.NumBrokers(1), kfake.SeedTopics(partitionCount, "in", "other", "out"))
	testutil.NoError(t, err)
	t.Cleanup(cluster.Close)
	s := &commandRunner{t: t}
	s.Brokers = cluster.ListenAddrs()[0]
	return s, cluster
}

func startObservedJob(s *commandRunner, build func(*topology.Job)) *observedJob {
	j := launchObservedJob(s, build)
	j.waitForPage("/readyz", "ok")
	return j
}

// launchObservedJob does not wait for the instance to be ready.
func launchObservedJob(s *commandRunner, build func(*topology.Job)) *observedJob {
	j := &observedJob{commandRunner: s}
	job := topology.NewJob("job")
	build(job)
	var err error
	j.instance, err = millrace.New(job, millrace.Config{
		Kafka: kafkaio.Connection{Brokers: []string{s.Brokers}}, StateDir: s.t.TempDir(), Memory: 64 << 20, Logger: slog.New(slog.NewTextHandler(j,
			nil)),
	})
	testutil.NoError(s.t, err)
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() {
		if err := j.instance.Run(ctx); err != nil {
			s.t.Errorf("Run: %v", err)
		}
	})
	j.stop = func() {
		cancel()
		running.Wait()
	}
	s.t.Cleanup(j.stop)
	return j
}

func blockWhile(isBlocked *atomic.Bool) {
	for isBlocked.Load() {
		time.Sleep(10 * time.Millisecond)
	}
}

func failFetchWithCorruptMessage(req kmsg.Request) (kmsg.Response, error) {
	fetch := req.(*kmsg.FetchRequest)
	resp := fetch.ResponseKind().(*kmsg.FetchResponse)
	for _, t := range fetch.Topics {
		topic := kmsg.FetchResponseTopic{Topic: t.Topic, TopicID: t.TopicID}
		for _, p := range t.Partitions {
			topic.Partitions = append(topic.Partitions,
				kmsg.FetchResponseTopicPartition{Partition: p.Partition, ErrorCode: kerr.CorruptMessage.Code})
		}
		resp.Topics = append(resp.Topics, topic)
	}
	return resp, nil
}

func failEndTxn(req kmsg.Request) (kmsg.Response, error) {
	resp := req.ResponseKind().(*kmsg.EndTxnResponse)
	resp.ErrorCode = kerr.InvalidTxnState.Code
	return resp, nil
}

func TestStallCauseAgreesInLogMetricsAndStatus(t *testing.T) {
	const secret = "card 4111"
	scenarios := []struct {
		name, cause, detail string
		key                 kmsg.Key
		failRequest         func(kmsg.Request) (kmsg.Response, error)
		failCall            func(isFailing *atomic.Bool, changeState func()) error
	}{
		{name: "closed connections", cause: "fetch", detail: "fetches are failing", key: kmsg.Fetch,
			failRequest: func(kmsg.Request) (kmsg.Response, error) { return nil, errors.New("closing the connection") }},
		{name: "corrupt message", cause: "fetch", detail: "partition 0, broker 0): CORRUPT_MESSAGE", key: kmsg.Fetch,
			failRequest: failFetchWithCorruptMessage},
		{name: "failing commits", cause: "commit", detail: "INVALID_TXN_STATE", key: kmsg.EndTxn, failRequest: failEndTxn},
		{name: "retry", cause: "transient_error", detail: "partition 0 offset 0 keeps returning a transient error",
			failCall: func(*atomic.Bool, func()) error { return topology.Transient(errors.New(secret)) }},
		{name: "reopening", cause: "transient_error", detail: "keeps reopening",
			failCall: func(_ *atomic.Bool, changeState func()) error {
				changeState()
				return topology.Transient(errors.New(secret))
			}},
		{name: "blocked call", cause: "blocked_callback", detail: "has not returned",
			failCall: func(isFailing *atomic.Bool, _ func()) error {
				blockWhile(isFailing)
				return nil
			}},
	}
	// The scenarios only wait, so they all run at once whatever -parallel is.
	var running sync.WaitGroup
	defer running.Wait()
	for _, scenario := range scenarios {
		running.Go(func() {
			t.Run(scenario.name, func(t *testing.T) {
				var isFailing atomic.Bool
				s, cluster := startFakeCluster(t, 1)
				j := startObservedJob(s, func(job *topology.Job) {
					keyed := kafkaio.ReadKeyed(job, "in", codec.String, codec.String)
					kafkaio.Write(keyed.Process(func(c *topology.KeyedContext[string, string]) func(string) error {
						last := statestore.NewValue[string](c, "last")
						return func(value string) error {
							if isFailing.Load() && scenario.failCall != nil {
								if err := scenario.failCall(&isFailing, func() { last.Set(value) }); err != nil {
									return err
								}
							}
							c.Emit(value)
							return nil
						}
					}), "out", codec.String)
				})
				defer isFailing.Store(false)
				if scenario.failRequest != nil {
					cluster.ControlKey(scenario.key.Int16(), func(req kmsg.Request) (kmsg.Response, error, bool) {
						if !isFailing.Load() {
							return nil, nil, false
						}
						cluster.KeepControl()
						resp, err := scenario.failRequest(req)
						return resp, err, true
					})
				}
				j.waitForPage("/api/status", `"opened"`)
				isFailing.Store(true)
				if scenario.key == kmsg.Fetch {
					waitForPhrase(t, "fetches are failing", j.readLog) // the fetch that was in flight has ended
				}
				testutil.NoError(t, s.newKafkaClient().ProduceSync(t.Context(),
					&kgo.Record{Topic: "in", Key: []byte("key"), Value: []byte("value")}).FirstErr())

				waitForPhrase(t, `level=WARN msg="a task has input and makes no progress" job=job task=process/0 cause=`+scenario.cause,
					j.readLog)
				j.waitForPage("/metrics",
					fmt.Sprintf(`millrace_task_stalled_seconds{cause=%q,partition="0",stage="process"}`, scenario.cause))
				j.waitForPage("/api/status", `"health":"stalled"`)
				j.waitForPage("/api/status", scenario.detail)
				if scenario.failRequest != nil {
					metric := fmt.Sprintf(`millrace_kafka_problems_total{kind=%q} `, scenario.cause)
					if metrics := j.getPage("/metrics"); !strings.Contains(metrics, metric) || strings.Contains(metrics, metric+"0") {
						t.Errorf("%s is missing or zero", metric)
					}
				}
				printed := s.waitForOutput(scenario.detail, "status", "job")
				assertContains(t, printed, "Task process/0 makes no progress ("+scenario.cause)
				if strings.Contains(printed+j.getPage("/api/status")+j.getPage("/api/history"), secret) {
					t.Error("an error of the job's code is shown outside the log")
				}
				if count := strings.Count(j.readLog(), "opening the task again"); scenario.failCall != nil && count > 30 {
					t.Errorf("the task reopened %d times, want at most 30 with a backoff", count)
				}

				isFailing.Store(false)
				s.waitForOutput("value", "consume", "out")
				s.waitForOutput(`"health":"running"`, "status", "job", "--json")
				j.waitForPage("/api/history", "No longer stalled: process/0")
			})
		})
	}
}

func readStatus(s *commandRunner) (status jobStatus) {
	testutil.NoError(s.t, json.Unmarshal([]byte(s.run("status", "job", "--json")), &status))
	return status
}

func readLag(s *commandRunner, stageName string) (lag int64) {
	for id, task := range readStatus(s).AllTasks() {
		if id.Stage == stageName {
			assertEqual(s.t, task.LagEstimated, false)
			lag += task.Lag
		}
	}
	return lag
}

func (j *observedJob) waitForNoLag(stageName string) {
	j.t.Helper()
	waitForPhrase(j.t, "lag=0.", func() string { return fmt.Sprintf("lag=%d.", readLag(j.commandRunner, stageName)) })
}

func TestLagAfterARepartitionIsExact(t *testing.T) {
	for _, scenario := range []struct{ partitionCount, recordCount int }{{1, 200_001}, {64, 312}} {
		t.Run(fmt.Sprint(scenario.partitionCount, " partitions"), func(t *testing.T) {
			var isBlocked, isSlow atomic.Bool
			build := func(job *topology.Job) {
				// Two stages send to each receiving task.
				both := kafkaio.Read(job, "in", codec.String).Union(kafkaio.Read(job, "other", codec.String))
				both.KeyBy(strings.ToLower).Process(func(*topology.KeyedContext[string, string]) func(string) error {
					return func(string) error {
						blockWhile(&isBlocked)
						if isSlow.Load() {
							time.Sleep(time.Millisecond)
						}
						return nil
					}
				}).WithName("receiver")
			}
			s, _ := startFakeCluster(t, int32(scenario.partitionCount))
			send := func(count int) {
				var lines [2]strings.Builder
				for i := range count {
					fmt.Fprintln(&lines[i%2], i)
				}
				s.runWithInput(lines[0].String(), "produce", "in")
				s.runWithInput(lines[1].String(), "produce", "other")
			}
			// The counts must continue across a restart.
			j := startObservedJob(s, build)
			send(100)
			j.waitForPage("/metrics", `millrace_operator_records_total{operator="receiver",stage="receiver"} 100`)
			j.stop()

			isBlocked.Store(true)
			j = startObservedJob(s, build)
			defer isBlocked.Store(false)
			send(scenario.recordCount)
			j.waitForNoLag("in")
			j.waitForNoLag("other")
			assertEqual(t, readLag(s, "receiver"), int64(scenario.recordCount))
			if scenario.partitionCount == 1 {
				j.waitForPage("/metrics", `millrace_lag_records{partition="0",stage="receiver"} 200001`)
				// A slow task commits within a frame.
				isSlow.Store(true)
				defer isSlow.Store(false)
				isBlocked.Store(false)
				waitForPhrase(t, "true", func() string { return fmt.Sprint(readLag(s, "receiver") < 200_001) })
				task := readStatus(s).Task(record.TaskID{Stage: "receiver"})
				assertEqual(t, task.Lag+task.RecordCounts[0], 200_001)
				isSlow.Store(false)
			}
			isBlocked.Store(false)
			j.waitForNoLag("receiver")
		})
	}
}
