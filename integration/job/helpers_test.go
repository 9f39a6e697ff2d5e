package job_test

import (
	"context"
	"fmt"
	"log/slog"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/millrace-go/millrace"
	"github.com/millrace-go/millrace/codec"
	"github.com/millrace-go/millrace/internal/testutil"
	"github.com/millrace-go/millrace/kafkaio"
	"github.com/millrace-go/millrace/topology"
)

// testTimeout ends a test that would otherwise hang.
const testTimeout = time.Minute

// assertContains checks that the formatted value of got contains every one of parts.
func assertContains(t *testing.T, got any, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(fmt.Sprint(got), part) {
			t.Errorf("%q is missing from: %v", part, got)
		}
	}
}

func copyInput(job *topology.Job) {
	kafkaio.Write(kafkaio.Read(job, "in", codec.String), "out", codec.String)
}

func countInput(job *topology.Job) {
	kafkaio.Write(kafkaio.Read(job, "in", codec.String).KeyBy(strings.ToLower).Count(), "out", codec.JSON)
}

func copyNumbers(job *topology.Job) {
	kafkaio.Write(kafkaio.Read(job, "in", codec.JSON[int]), "out", codec.JSON)
}

func newJob(build func(*topology.Job)) *topology.Job {
	job := topology.NewJob("job")
	build(job)
	return job
}

// fakeCluster is an in-memory broker with the topics "in" and "out".
type fakeCluster struct {
	*kfake.Cluster
	t              *testing.T
	ctx            context.Context
	partitionCount int
	clientOptions  []kgo.Opt
}

func newCluster(t *testing.T, partitions int32, options ...kfake.Opt) *fakeCluster {
	fake, err := kfake.NewCluster(append([]kfake.Opt{
		kfake.NumBrokers(1),
		kfake.SeedTopics(partitions, "in", "out"),
		kfake.GroupMinSessionTimeout(time.Second),
	}, options...)...)
	testutil.NoError(t, err)
	t.Cleanup(fake.Close)
	ctx, cancel := context.WithTimeout(t.Context(), testTimeout)
	t.Cleanup(cancel)
	return &fakeCluster{fake, t, ctx, int(partitions), nil}
}

func (c *fakeCluster) newConfig() millrace.Config {
	return millrace.Config{
		Kafka: kafkaio.Connection{Brokers: c.ListenAddrs()}, StateDir: c.t.TempDir(), Memory: 32 << 20,
		SessionTimeout: 3 * time.Second, Logger: slog.New(slog.NewTextHandler(c.t.Output(), nil)),
	}
}

// runJob runs a job until it stops by itself.
func (c *fakeCluster) runJob(build func(*topology.Job)) error {
	return millrace.Run(c.ctx, newJob(build), c.newConfig())
}

// startInstance runs an instance until stop is called, and fails the test if the instance returns an error.
func (c *fakeCluster) startInstance(build func(*topology.Job), cfg millrace.Config) (stop func()) {
	ctx, cancel := context.WithCancel(c.ctx)
	done := make(chan struct{})
	go func() {
		defer close(done)
		if err := millrace.Run(ctx, newJob(build), cfg); err != nil {
			c.t.Errorf("Run: %v", err)
		}
	}()
	stop = func() {
		cancel()
		<-done
	}
	c.t.Cleanup(stop)
	return stop
}

func newClient(t *testing.T, brokers []string, options ...kgo.Opt) *kgo.Client {
	client, err := kgo.NewClient(append(options, kgo.SeedBrokers(brokers...),
		kgo.MetadataMinAge(10*time.Millisecond), kgo.DisableClientMetrics())...)
	testutil.NoError(t, err)
	t.Cleanup(client.Close)
	return client
}

// produceValues writes values to the partitions of "in" in round-robin order.
func (c *fakeCluster) produceValues(values ...string) {
	var records []*kgo.Record
	for i, v := range values {
		records = append(records, &kgo.Record{Topic: "in", Partition: int32(i % c.partitionCount), Value: []byte(v)})
	}
	testutil.NoError(c.t, newClient(c.t, c.ListenAddrs(),
		append(c.clientOptions, kgo.RecordPartitioner(kgo.ManualPartitioner()))...).ProduceSync(c.ctx, records...).FirstErr())
}

// readTopic waits until topic has at least minCount committed records, and returns the records read.
func (c *fakeCluster) readTopic(topic string, minCount int) (records []*kgo.Record) {
	c.t.Helper()
	client := newClient(c.t, c.ListenAddrs(), append(c.clientOptions, kgo.ConsumeTopics(topic),
		kgo.FetchIsolationLevel(kgo.ReadCommitted()), kgo.FetchMaxWait(20*time.Millisecond))...)
	defer client.Close()
	for len(records) < minCount {
		records = append(records, client.PollFetches(c.ctx).Records()...)
		if c.ctx.Err() != nil {
			c.t.Fatalf("topic %q has %d records, want %d", topic, len(records), minCount)
		}
	}
	return records
}

// assertOutput waits for len(want) records in "out", and checks that their values equal want.
func (c *fakeCluster) assertOutput(want ...string) {
	c.t.Helper()
	var got []string
	for _, r := range c.readTopic("out", len(want)) {
		got = append(got, string(r.Value))
	}
	if fmt.Sprintf("%q", got) != fmt.Sprintf("%q", want) {
		c.t.Fatalf("the output is %q, want %q", got, want)
	}
}
