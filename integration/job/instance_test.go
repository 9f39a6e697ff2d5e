package job_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/twmb/franz-go/pkg/kfake"

	"github.com/millrace-go/millrace"
	"github.com/millrace-go/millrace/codec"
	"github.com/millrace-go/millrace/internal/testutil"
	"github.com/millrace-go/millrace/kafkaio"
	"github.com/millrace-go/millrace/topology"
)

func TestInstancesBalanceAndHandOverTasks(t *testing.T) {
	t.Parallel()
	cluster := newCluster(t, 4)
	var seen [2]atomic.Int64
	start := func(i int) func() {
		return cluster.startInstance(func(job *topology.Job) {
			in := kafkaio.Read(job, "in", codec.String).Filter(func(string) bool {
				seen[i].Add(1)
				return true
			})
			kafkaio.Write(in.KeyBy(strings.ToLower).Count(), "out", codec.JSON)
		}, cluster.newConfig())
	}
	const keys, batch = 25, 500
	sent := 0
	send := func() {
		var values []string
		for i := range batch {
			values = append(values, fmt.Sprint("k", i%keys))
		}
		cluster.produceValues(values...)
		sent += batch
	}
	stopFirst := start(0)
	send()
	cluster.readTopic("out", sent)
	stopSecond := start(1)
	for seen[1].Load() == 0 {
		send()
		cluster.readTopic("out", sent)
	}
	before := seen[0].Load()
	send()
	cluster.readTopic("out", sent)
	if seen[0].Load() == before {
		t.Error("the first instance processed no record after the rebalance")
	}
	send()
	stopFirst()
	send()
	cluster.readTopic("out", sent)
	stopSecond()

	counts := map[string]int{}
	for _, r := range cluster.readTopic("out", sent) {
		counts[string(r.Key)]++
		if string(r.Value) != strconv.Itoa(counts[string(r.Key)]) {
			t.Fatalf("count number %d of %s is %s", counts[string(r.Key)], r.Key, r.Value)
		}
	}
	for i := range keys {
		if got := counts[fmt.Sprint("k", i)]; got != sent/keys {
			t.Errorf("k%d was counted %d times, want %d", i, got, sent/keys)
		}
	}
	_, err := cluster.WaitGroupInfo(cluster.ctx, "job", func(g *kfake.GroupInfo) bool { return g == nil || len(g.Members) == 0 })
	testutil.NoError(t, err)
}

func TestRestartResumesWithOrWithoutLocalState(t *testing.T) {
	t.Parallel()
	cluster := newCluster(t, 1)
	sameDirConfig := cluster.newConfig()
	var want []string
	for i, cfg := range []millrace.Config{sameDirConfig, sameDirConfig, cluster.newConfig(), sameDirConfig} {
		cluster.produceValues("word")
		stop := cluster.startInstance(countInput, cfg)
		want = append(want, strconv.Itoa(i+1))
		cluster.assertOutput(want...)
		stop()
	}
}

func TestUndecodableRecordIsDeadLettered(t *testing.T) {
	t.Parallel()
	cluster := newCluster(t, 1)
	cluster.produceValues("1", "two\xff", "3")
	cluster.startInstance(copyNumbers, cluster.newConfig())
	cluster.assertOutput("1", "3")
	deadLetters := cluster.readTopic("job-dead-letters", 1)
	headers := map[string]string{}
	for _, h := range deadLetters[0].Headers {
		headers[h.Key] = string(h.Value)
	}
	if len(deadLetters) != 1 || string(deadLetters[0].Value) != "two\xff" || headers["millrace.error"] == "" {
		t.Errorf("got %d dead letters, the first %q with %v", len(deadLetters), deadLetters[0].Value, headers)
	}
	assertContains(t, headers, "millrace.topic:in", "millrace.partition:0", "millrace.offset:1", "millrace.format:source")
}

func TestJobStopsAfter1000ConsecutiveUndecodableRecords(t *testing.T) {
	t.Parallel()
	cluster := newCluster(t, 1)
	bad := slices.Repeat([]string{"x"}, 999)
	cluster.produceValues(slices.Concat(bad, []string{"1"}, bad, []string{"2"})...)
	stop := cluster.startInstance(copyNumbers, cluster.newConfig())
	cluster.assertOutput("1", "2")
	stop()
	cluster.produceValues(append(bad, "x")...)
	assertContains(t, cluster.runJob(copyNumbers), "1000 records in a row", "offset 2999", "fix it")
}

func TestTransientErrorIsRetried(t *testing.T) {
	t.Parallel()
	for _, emitFirst := range []bool{false, true} {
		t.Run(fmt.Sprint("after emitting=", emitFirst), func(t *testing.T) {
			cluster := newCluster(t, 1)
			cluster.produceValues("a", "b", "c")
			var attempts atomic.Int32
			stop := cluster.startInstance(func(job *topology.Job) {
				out := kafkaio.Read(job, "in", codec.String).Process(func(p *topology.Context[string]) func(string) error {
					return func(v string) (err error) {
						if v == "b" && attempts.Add(1) <= 3 {
							err = topology.Transient(errors.New("not yet"))
						}
						if err == nil || emitFirst {
							p.Emit(v)
						}
						return err
					}
				})
				kafkaio.Write(out, "out", codec.String)
			}, cluster.newConfig())
			cluster.assertOutput("a", "b", "c")
			stop()
			if n := cluster.PartitionInfo("job-dead-letters", 0).HighWatermark; n > 0 || attempts.Load() < 4 {
				t.Errorf("%d dead letters after %d tries", n, attempts.Load())
			}
		})
	}
}

func TestCanceledRunReturnsNilAndCannotBeRepeated(t *testing.T) {
	t.Parallel()
	in, err := millrace.New(newJob(copyInput), newCluster(t, 1).newConfig())
	testutil.NoError(t, err)
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	testutil.NoError(t, in.Run(ctx))
	assertContains(t, in.Run(ctx), "has run already", "New")
}
