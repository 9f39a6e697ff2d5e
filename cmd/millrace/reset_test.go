package main

import (
	"context"
	"log/slog"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/millrace-go/millrace"
	"github.com/millrace-go/millrace/codec"
	"github.com/millrace-go/millrace/internal/testutil"
	"github.com/millrace-go/millrace/kafkaio"
	"github.com/millrace-go/millrace/topology"
)

func TestReset(t *testing.T) {
	fake, err := kfake.NewCluster(kfake.NumBrokers(1), kfake.SeedTopics(1, "in", "job-out"))
	testutil.NoError(t, err)
	defer fake.Close()
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	client, err := kgo.NewClient(kgo.SeedBrokers(fake.ListenAddrs()...), kgo.ConsumeTopics("job-out"),
		kgo.FetchIsolationLevel(kgo.ReadCommitted()), kgo.FetchMaxWait(20*time.Millisecond), kgo.MetadataMinAge(10*time.Millisecond))
	testutil.NoError(t, err)
	defer client.Close()
	testutil.NoError(t, client.ProduceSync(ctx, &kgo.Record{Topic: "in", Value: []byte("a")}).FirstErr())

	stateDir := t.TempDir()
	run := func(ctx context.Context, name string, bounded bool) error {
		job := topology.NewJob(name)
		kafkaio.Write(kafkaio.Read(job, "in", codec.String).KeyBy(strings.ToLower).Count(), "job-out", codec.JSON)
		return millrace.Run(ctx, job, millrace.Config{
			Kafka: kafkaio.Connection{Brokers: fake.ListenAddrs()}, Bounded: bounded, StateDir: stateDir, Logger: slog.New(slog.DiscardHandler),
		})
	}
	assertCountRestarts := func() {
		t.Helper()
		rs := client.PollFetches(ctx).Records()
		if len(rs) != 1 || string(rs[0].Value) != "1" {
			t.Fatalf("the job wrote %v", rs)
		}
	}
	listTopics := func() []string {
		time.Sleep(20 * time.Millisecond) // until the client's cache of metadata is stale
		listed, err := kadm.NewClient(client).ListTopics(ctx)
		testutil.NoError(t, err)
		return listed.Names()
	}
	reset := func(stdin string, args ...string) error {
		root := newRootCommand()
		root.SetArgs(append([]string{"reset", "--brokers", fake.ListenAddrs()[0]}, args...))
		root.SetIn(strings.NewReader(stdin))
		root.SetOut(t.Output())
		return root.ExecuteContext(ctx)
	}
	assertRejected := func(err error, cause string) {
		t.Helper()
		if err == nil || !strings.Contains(err.Error(), cause) {
			t.Errorf("the error is %v; want it to say %q", err, cause)
		}
	}

	testutil.NoError(t, run(ctx, "job-count", true)) // its topics' names look like those of "job"
	assertCountRestarts()
	wantTopics := append(listTopics(), "job-dead-letters")
	slices.Sort(wantTopics)
	assertRejected(reset("", "job", "--yes"), `no job "job"`)

	runCtx, stop := context.WithCancel(ctx)
	stopped := make(chan error, 1)
	go func() { stopped <- run(runCtx, "job", false) }()
	assertCountRestarts()
	all := listTopics()
	assertRejected(reset("", "job", "--yes"), "is running")
	stop()
	testutil.NoError(t, <-stopped)
	assertRejected(reset("", "job"), "nothing was changed")
	assertRejected(reset("yes\n", "job"), "nothing was changed")
	if got := listTopics(); !slices.Equal(got, all) {
		t.Errorf("after rejected resets the topics are %q, want %q", got, all)
	}

	testutil.NoError(t, reset("job\r\n", "job"))
	if got := listTopics(); !slices.Equal(got, wantTopics) {
		t.Errorf("the topics are %q, want %q", got, wantTopics)
	}
	testutil.NoError(t, run(ctx, "job", true))
	assertCountRestarts()
	testutil.NoError(t, reset("", "job", "-y"))
	testutil.NoError(t, run(ctx, "job", true))
	assertCountRestarts()
}
