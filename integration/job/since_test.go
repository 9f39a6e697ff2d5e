package job_test

import (
	"fmt"
	"path/filepath"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/millrace-go/millrace"
	"github.com/millrace-go/millrace/codec"
	"github.com/millrace-go/millrace/internal/testutil"
	"github.com/millrace-go/millrace/kafkaio"
	"github.com/millrace-go/millrace/statestore"
	"github.com/millrace-go/millrace/topology"
)

// produceAt writes a record whose Kafka timestamp is second seconds after the Unix epoch.
func (c *fakeCluster) produceAt(topic string, second int64, key, value string) {
	r := &kgo.Record{Topic: topic, Key: []byte(key), Value: []byte(value), Timestamp: time.Unix(second, 0)}
	testutil.NoError(c.t, newClient(c.t, c.ListenAddrs()).ProduceSync(c.ctx, r).FirstErr())
}

func formatSecond(second int64) string { return time.Unix(second, 0).UTC().Format(time.RFC3339) }

func TestTimeRangeSelectsExactlyItsRecords(t *testing.T) {
	t.Parallel()
	cluster := newCluster(t, 1)
	for _, second := range []int64{1, 10, 61, 20, 5, 30, 60, 70, 59} {
		cluster.produceAt("in", second, "", fmt.Sprint(second))
	}
	for i, tc := range []struct {
		flags []string
		want  []string
	}{
		{[]string{"-until", formatSecond(60)}, []string{"1", "10", "20", "30", "5", "59"}},
		{[]string{"-bounded", "-since", formatSecond(60)}, []string{"60", "61", "70"}},
		{[]string{"-since", formatSecond(10), "-until", formatSecond(60)}, []string{"10", "20", "30", "59"}},
		{[]string{"-since", "1970-01-01T00:00:10.0001Z", "-until", "1970-01-01T00:00:30.0001Z"}, []string{"20", "30"}},
	} {
		out := t.TempDir()
		_, err := cluster.runWithFlags(copyInput, append(tc.flags, "-app", fmt.Sprint("range", i), "-write", "out="+out)...)
		testutil.NoError(t, err)
		assertDirectoryLines(t, out, tc.want...)
	}
}

type keyedText = topology.KeyedStream[string, string]

// readKeyed reads a topic whose values are a one-letter key and a number.
func readKeyed(job *topology.Job, topic string) keyedText {
	return keyByLetter(kafkaio.Read(job, topic, codec.String))
}

func keyByLetter(in topology.Stream[string]) keyedText {
	return in.KeyBy(func(s string) string { return s[:1] })
}

func formatPair(order string, customer *string) string {
	if customer == nil {
		return order + " unknown"
	}
	return order + " " + *customer
}

func TestSinceDoesNotFilterTableInputs(t *testing.T) {
	t.Parallel()
	cluster := newCluster(t, 1, kfake.SeedTopics(1, "customers"))
	cluster.produceAt("customers", 1, "a", "a0")
	cluster.produceAt("customers", 50, "b", "b0")
	cluster.produceAt("in", 2, "a", "a1")
	cluster.produceAt("in", 60, "a", "a2")
	cluster.produceAt("in", 61, "b", "b3")
	readTable := func(job *topology.Job) topology.Table[string, string] {
		return kafkaio.ReadTable(job, "customers", codec.String, codec.String)
	}
	firstLetter := func(s string) string { return s[:1] }
	joined := []string{"a\ta2 a0", "b\tb3 b0"}
	for name, tc := range map[string]struct {
		build func(*topology.Job) keyedText
		want  []string
	}{
		"table": {func(job *topology.Job) keyedText {
			return readKeyed(job, "in").Latest(readTable(job)).LeftJoin(formatPair)
		}, joined},
		"as-of": {func(job *topology.Job) keyedText {
			orders := kafkaio.Read(job, "in",
				codec.String).WithEventTime(func(string) time.Time { return time.Unix(99, 0) }, time.Minute)
			customers := kafkaio.Read(job, "customers",
				codec.String).WithEventTime(func(string) time.Time { return time.Unix(1, 0) }, time.Minute)
			return keyByLetter(orders).AsOf(topology.ToTable(keyByLetter(customers))).LeftJoin(formatPair)
		}, joined},
		"aggregate": {func(job *topology.Job) keyedText {
			newest := readKeyed(job, "customers").Reduce(func(_, b string) string { return b })
			return readKeyed(job, "in").Latest(topology.ToTable(newest)).LeftJoin(formatPair)
		}, joined},
		"broadcast": {func(job *topology.Job) keyedText {
			state := kafkaio.Read(job, "customers", codec.String).
				Broadcast().
				FoldBroadcast(func(m *statestore.Map[string, string], s string) error {
					m.Set(s[:1], s)
					return nil
				})
			return readKeyed(job, "in").Lookup(state, firstLetter, formatPair)
		}, joined},
		"one-topic-read-twice": {func(job *topology.Job) keyedText {
			return readKeyed(job, "customers").Latest(readTable(job)).LeftJoin(formatPair)
		}, []string{"b\tb0 b0"}},
		"one-stream-with-two-branches": {func(job *topology.Job) keyedText {
			orders := kafkaio.Read(job, "in", codec.String)
			first := keyByLetter(orders).Reduce(func(a, _ string) string { return a })
			return keyByLetter(orders).Latest(topology.ToTable(first)).LeftJoin(formatPair)
		}, []string{"a\ta2 a1", "b\tb3 b3"}},
	} {
		t.Run(name, func(t *testing.T) {
			out := t.TempDir()
			_, err := cluster.runWithFlags(func(job *topology.Job) { kafkaio.Write(tc.build(job), "out", codec.String) },
				"-app", name, "-bounded", "-since", formatSecond(40), "-write", "out="+out)
			testutil.NoError(t, err)
			assertDirectoryLines(t, out, tc.want...)
		})
	}
}

func TestSinceIsRejectedWhereAStreamAndATableShareAnAggregate(t *testing.T) {
	_, err := millrace.New(newJob(func(job *topology.Job) {
		newest := readKeyed(job, "customers").Reduce(func(_, b string) string { return b })
		kafkaio.Write(newest, "out", codec.String)
		readKeyed(job, "in").Latest(topology.ToTable(newest)).LeftJoin(formatPair)
	}), millrace.Config{App: "backfill", Since: time.Unix(40, 0)})
	assertContains(t, err, "since_test.go:", "its own call of kafkaio.Read")
}

func TestSinceIsFixedAtFirstStart(t *testing.T) {
	t.Parallel()
	cluster := newCluster(t, 1)
	cluster.produceAt("in", 50, "", "50")
	cfg := cluster.newConfig()
	cfg.App = "replay"
	cfg.Since = time.Unix(40, 0)
	stop := cluster.startInstance(copyInput, cfg)
	cluster.assertOutput("50")
	stop()
	_, err := cluster.runWithFlags(copyInput, "-app", "replay", "-since", formatSecond(10))
	assertContains(t, err, "first started with -since "+formatSecond(40), "-app")

	cluster.produceAt("in", 30, "", "30")
	cluster.produceAt("in", 60, "", "60")
	cfg.Since = time.Time{}
	cluster.startInstance(copyInput, cfg)
	cluster.assertOutput("50", "60")
}

func TestFromTimeKeepsTheTimeOfTheFirstStart(t *testing.T) {
	t.Parallel()
	cluster := newCluster(t, 1)
	copyFrom := func(second int64) func(*topology.Job) {
		return func(job *topology.Job) {
			kafkaio.Write(kafkaio.Read(job, "in", codec.String, kafkaio.FromTime(time.Unix(second, 0))), "out", codec.String)
		}
	}
	cluster.produceAt("in", 50, "", "50")
	stop := cluster.startInstance(copyFrom(40), cluster.newConfig())
	cluster.assertOutput("50")
	stop()
	cluster.produceAt("in", 30, "", "30")
	cluster.produceAt("in", 60, "", "60")
	cluster.startInstance(copyFrom(70), cluster.newConfig())
	cluster.assertOutput("50", "60")
}

func TestIneffectiveFlagIsUsageError(t *testing.T) {
	t.Parallel()
	for _, tc := range []struct{ program, line, want string }{
		{"copy", "-brokers unused -since 2026-01-01", "would join the live job"},
		{"table", "-brokers unused -app backfill -since 2026-01-01", "-since would have no effect"},
		{"copy", "-read in=a -write out=b -until 2026-01-01", "reads no topic"},
		{"copy", "-plan text -save-plan plan.json", "-plan cannot go with"},
		{"copy", "-drain -check-plan plan.json", "do not run the job"},
		{"copy", "-dev -drain", "nothing for -drain"},
		{"copy", "-brokers unused -http-url http://localhost:1", "requires -http"},
	} {
		program := newProgram(t, tc.program, tc.line)
		program.assertExitCode(2)
		assertContains(t, &program.stderr, tc.want)
		if files, _ := filepath.Glob(filepath.Join(program.Dir, "*")); len(files) > 0 {
			t.Errorf("%s has written %v", tc.line, files)
		}
	}
}
