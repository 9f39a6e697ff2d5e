package plan_test

import (
	"bytes"
	"encoding/json"
	"flag"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/millrace-go/millrace/codec"
	"github.com/millrace-go/millrace/fileio"
	"github.com/millrace-go/millrace/internal/graph"
	"github.com/millrace-go/millrace/internal/plan"
	"github.com/millrace-go/millrace/internal/testutil"
	"github.com/millrace-go/millrace/kafkaio"
	"github.com/millrace-go/millrace/statestore"
	"github.com/millrace-go/millrace/topology"
)

var shouldUpdate = flag.Bool("update", false, "rewrite the golden manifests in testdata")

type keyedStrings = topology.KeyedStream[string, string]

// TestManifestMatchesGoldenFile pins the names, kinds, clocks and shapes that a manifest stores. A deployed job
// compares them with its own at each start, so a changed line in a golden file means that upgrades are rejected.
func TestManifestMatchesGoldenFile(t *testing.T) {
	for mode, options := range map[string]plan.Options{"streaming": {}, "batch": {Batch: true, BoundAll: true}} {
		t.Run(mode, func(t *testing.T) {
			j := topology.NewJob("golden")
			declareEveryOperator(j)
			p, err := plan.Build((*graph.Job)(j), options)
			testutil.NoError(t, err)
			testutil.NoError(t, p.Resolve(map[string]int32{"left": 2, "right": 3}, nil))
			var got bytes.Buffer
			testutil.NoError(t, json.Indent(&got, p.NextManifest(nil).Bytes(), "", " "))
			got.WriteByte('\n')

			path := filepath.Join("testdata", mode+"-manifest.json")
			if *shouldUpdate {
				testutil.NoError(t, os.WriteFile(path, got.Bytes(), 0o644))
			}
			want, err := os.ReadFile(path)
			testutil.NoError(t, err)
			if diff := cmp.Diff(string(want), got.String()); diff != "" {
				t.Errorf("the manifest differs from %s (-want +got):\n%s", path, diff)
			}
		})
	}
}

func declareEveryOperator(j job) {
	readTimed := func(topic string) topology.Stream[string] {
		return kafkaio.Read(j, topic, codec.String).WithEventTime(func(string) time.Time { return time.UnixMilli(0) }, time.Second)
	}
	source := readTimed("left")
	left := source.KeyBy(identity)
	right := readTimed("right").KeyBy(identity)
	declareProcessFunctions(left, right)
	declareAggregates(left)
	declareWindows(left)
	declareJoins(left, right)

	rules := kafkaio.ReadTable(j, "rules", codec.String, codec.String).Broadcast()
	left.Lookup(rules, identity, keepLeft).WithName("lookup")
	kafkaio.Write(source.Shuffle(), "out", codec.String)
	fileio.Write(source.Global(), "output", codec.String)
}

func keepFirst(a, _ string) string        { return a }
func keepLeft(a string, _ *string) string { return a }
func keepNeither(_, _ *string) string     { return "" }

func declareProcessFunctions(left, right keyedStrings) {
	onRecord := func(string) error { return nil }
	onEnd := func() error { return nil }
	left.Process(func(c scope) func(string) error {
		statestore.NewValue[string](c, "value").WithTTL(time.Hour)
		statestore.NewValue[string](c, "json").WithCodec(codec.JSON)
		statestore.NewList[string](c, "list").WithEventTTL(time.Hour)
		statestore.NewMap[string, string](c, "map")
		c.EventTimer("event", ignoreTimer)
		c.ClockTimer("clock", ignoreTimer)
		c.OnEnd(onEnd)
		return onRecord
	})
	left.ProcessTwoInput(right, func(c scope) (func(string) error, func(string) error) {
		c.OnFirstEnd(onEnd)
		c.OnSecondEnd(onEnd)
		return onRecord, onRecord
	}).WithName("two-inputs")
}

func declareAggregates(in keyedStrings) {
	in.Count()
	in.Reduce(keepFirst)
	in.Fold(keepFirst, topology.LatestOnly)
}

func declareWindows(in keyedStrings) {
	for _, w := range []struct {
		name     string
		assigner topology.Assigner
		lateness time.Duration
	}{
		{"tumbling", topology.Tumbling(time.Minute).WithOffset(time.Second), time.Hour},
		{"sliding", topology.Sliding(time.Minute, time.Second), 0},
		{"days", topology.Days(1, time.UTC), 0},
		{"by-clock", topology.Tumbling(time.Minute).ByClock(), 0},
		{"session", topology.Session(time.Minute), time.Hour},
		{"session-by-clock", topology.Session(time.Minute).ByClock(), 0},
		{"tumbling-count", topology.TumblingCount(10), 0},
		{"sliding-count", topology.SlidingCount(10, 5), 0},
	} {
		in.Window(w.assigner).WithLateness(w.lateness).Aggregate(keepFirst, keepFirst).WithName(w.name)
	}
	early := in.Window(topology.Tumbling(time.Minute)).WithEarlyResults(time.Second)
	early.Aggregate(keepFirst, keepFirst).WithName("early")
	buffered := in.Window(topology.Tumbling(time.Minute))
	buffered.ProcessWindow(func(*topology.WindowContext[string, string], []string) error { return nil }).WithName("buffered")
}

func declareJoins(left, right keyedStrings) {
	table := topology.ToTable(right)
	left.Interval(right, -time.Second, time.Minute).OuterJoin(keepNeither).WithName("interval")
	left.SameWindow(right, topology.Tumbling(time.Minute)).Join(keepFirst).WithName("same-window")
	left.SameKey(right).Join(keepFirst).WithName("same-key")
	left.Latest(table).LeftJoin(keepLeft).WithName("latest")
	left.AsOf(table).Join(keepFirst).WithName("as-of")
	topology.ToTable(left).WithName("left-table").JoinTables(table, keepFirst).WithName("tables")

	// An as-of join makes the operators that compute its table process their input in event-time order.
	aggregate := topology.ToTable(right.Reduce(keepFirst).WithName("ordered-reduce")).WithName("aggregate-table")
	left.AsOf(aggregate).Join(keepFirst).WithName("as-of-aggregate")
	process := right.Process(func(c scope) func(string) error {
		statestore.NewValue[string](c, "row").WithEventTTL(time.Hour)
		return func(string) error { return nil }
	}).WithName("ordered-process")
	left.AsOf(process.StateTable[string]("row")).Join(keepFirst).WithName("as-of-state")
}
