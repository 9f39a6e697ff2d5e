package job_test

import (
	"context"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/millrace-go/millrace"
	"github.com/millrace-go/millrace/codec"
	"github.com/millrace-go/millrace/internal/testutil"
	"github.com/millrace-go/millrace/kafkaio"
	"github.com/millrace-go/millrace/topology"
)

func TestRejectsMissingTopics(t *testing.T) {
	t.Parallel()
	cluster := newCluster(t, 1)
	err := cluster.runJob(func(job *topology.Job) {
		kafkaio.Write(kafkaio.Read(job, "inn", codec.String), "owt", codec.String)
	})
	assertContains(t, err, `input topic "inn" does not exist`, `output topic "owt" does not exist`, "create it")
	if cluster.TopicInfo("job-manifest") != nil {
		t.Error("the rejected job created its manifest topic")
	}
}

func TestUnreachableBrokersFailStartup(t *testing.T) {
	t.Parallel()
	l, err := net.Listen("tcp", "127.0.0.1:0")
	testutil.NoError(t, err)
	// The client end of an open connection occupies its port, so no other test's broker can listen on it.
	defer l.Close()
	conn, err := net.Dial("tcp", l.Addr().String())
	testutil.NoError(t, err)
	defer conn.Close()
	closedAddr := conn.LocalAddr().String()
	ctx, cancel := context.WithTimeout(t.Context(), 500*time.Millisecond)
	defer cancel()
	err = millrace.Run(ctx, newJob(copyInput), millrace.Config{
		Kafka:    kafkaio.Connection{Brokers: []string{closedAddr}},
		StateDir: t.TempDir(),
	})
	assertContains(t, err, "no Kafka broker answers at "+closedAddr, "check the addresses")
}

func TestRejectsLockedOrUnusableStateDirectory(t *testing.T) {
	t.Parallel()
	cluster := newCluster(t, 1)
	cfg := cluster.newConfig()
	cluster.produceValues("a")
	cluster.startInstance(copyInput, cfg)
	cluster.assertOutput("a")
	assertContains(t, millrace.Run(cluster.ctx, newJob(copyInput), cfg), cfg.StateDir, "in use by another instance", "-state-dir")
	cluster.produceValues("b")
	cluster.assertOutput("a", "b")

	cfg.StateDir = filepath.Join(t.TempDir(), "file")
	testutil.NoError(t, os.WriteFile(cfg.StateDir, nil, 0o600))
	assertContains(t, millrace.Run(cluster.ctx, newJob(copyInput), cfg), cfg.StateDir, "cannot be made", "-state-dir")
}

// newClusterAfterOneRun returns a cluster on which countInput has counted one record and stopped.
func newClusterAfterOneRun(t *testing.T) *fakeCluster {
	cluster := newCluster(t, 1)
	cluster.produceValues("a")
	stop := cluster.startInstance(countInput, cluster.newConfig())
	cluster.assertOutput("1")
	stop()
	return cluster
}

func TestRejectsTruncatedInput(t *testing.T) {
	t.Parallel()
	cluster := newClusterAfterOneRun(t)
	cluster.produceValues("a", "a", "a")
	testutil.NoError(t, cluster.DeleteRecords("in", 0, 3))
	assertContains(t, cluster.runJob(countInput), `topic "in" partition 0`,
		"was truncated", "the job is at offset 1", "-accept-moved-offsets")
}

func TestRejectsDeletedChangelog(t *testing.T) {
	t.Parallel()
	cluster := newClusterAfterOneRun(t)
	testutil.NoError(t, cluster.DeleteTopic("job-count-changelog"))
	assertContains(t, cluster.runJob(countInput), `"job-count-changelog" was deleted`, "under a new name")
}

func TestRejectsInvalidInternalTopicConfig(t *testing.T) {
	t.Parallel()
	cluster := newCluster(t, 1)
	testutil.NoError(t, cluster.CreateTopic("job-count-changelog", 1, map[string]string{"cleanup.policy": "delete"}))
	testutil.NoError(t, cluster.CreateTopic("job-count-repartition", 1, map[string]string{"retention.ms": "1000"}))
	assertContains(t, cluster.runJob(countInput), `"job-count-changelog" has cleanup.policy=delete`, "set cleanup.policy=compact",
		`"job-count-repartition" has retention.ms=1000`, "set retention.ms=-1")
}

func TestRejectsTypeWithUnexportedField(t *testing.T) {
	type account struct {
		Name    string
		balance int
	}
	_, err := millrace.New(newJob(func(job *topology.Job) {
		accounts := kafkaio.Read(job, "in", codec.String).Map(func(s string) account { return account{s, 1} })
		keyed := accounts.KeyBy(func(a account) string { return a.Name })
		kafkaio.Write(keyed.Map(func(a account) int { return a.balance }), "out", codec.JSON)
	}), millrace.Config{Kafka: kafkaio.Connection{Brokers: []string{"unused"}}})
	assertContains(t, err, "fatal_errors_test.go:", "balance", "WithCodec")
}

func TestPanicStopsJobWithoutDataLoss(t *testing.T) {
	t.Parallel()
	cluster := newCluster(t, 1)
	cluster.produceValues("a", "b", "c")
	newMapJob := func(f func(string) string) func(*topology.Job) {
		return func(job *topology.Job) {
			kafkaio.Write(kafkaio.Read(job, "in", codec.String).Map(f).WithName("shout"), "out", codec.String)
		}
	}
	err := cluster.runJob(newMapJob(func(s string) string {
		if s == "b" {
			panic("boom")
		}
		return strings.ToUpper(s)
	}))
	assertContains(t, err, "boom", `operator "shout"`, "fatal_errors_test.go:", `topic "in" partition 0 offset 1`)
	cluster.startInstance(newMapJob(strings.ToUpper), cluster.newConfig())
	cluster.assertOutput("A", "B", "C")
}
