package plan_test

import (
	"strings"
	"testing"
	"time"

	"github.com/millrace-go/millrace/codec"
	"github.com/millrace-go/millrace/fileio"
	"github.com/millrace-go/millrace/internal/plan"
	"github.com/millrace-go/millrace/internal/state/store"
	"github.com/millrace-go/millrace/internal/testutil"
	"github.com/millrace-go/millrace/kafkaio"
	"github.com/millrace-go/millrace/statestore"
	"github.com/millrace-go/millrace/topology"
)

func buildCount(j job) { writeOutput(readKeyedInput(j).Count()) }
func buildPrepartitionedCount(j job) {
	writeOutput(kafkaio.ReadKeyed(j, "in", codec.String, codec.String).Count())
}
func buildOtherCount(j job) {
	kafkaio.Read(j, "other", codec.String).Global().Count().WithName("others")
}

func newProcessJob(declare func(scope)) func(job) {
	return func(j job) { addProcess(readKeyedInput(j), declare) }
}
func declareValue[T any](c scope)      { statestore.NewValue[T](c, "v") }
func declareMap[K comparable](c scope) { statestore.NewMap[K, int](c, "v") }

func TestNewReleaseIsCheckedAgainstManifest(t *testing.T) {
	type first struct{ A, B int }
	for _, c := range []struct {
		name              string
		previous, current func(job)
		wantError         string
	}{
		{"a filter is added", buildCount, func(j job) { writeOutput(readKeyedInput(j).Filter(func(string) bool { return true }).Count()) }, ""},
		{"pipelines are reordered", func(j job) {
			buildCount(j)
			buildOtherCount(j)
		}, func(j job) {
			buildOtherCount(j)
			buildCount(j)
		}, ""},
		{"a pipeline is added", buildCount, func(j job) {
			buildOtherCount(j)
			buildCount(j)
		}, ""},
		{"a stateful step is added at the start of the stage", buildCount, func(j job) {
			writeOutput(readKeyedInput(j).Reduce(func(a, _ string) string { return a }).Count())
		}, ""},
		{"the sink changes", buildCount, func(j job) { kafkaio.Write(readKeyedInput(j).Count(), "new", codec.JSON) }, ""},
		{"the input grows", buildCount, buildCount, ""},
		{"a state is added", newProcessJob(declareValue[int]), newProcessJob(func(c scope) {
			statestore.NewList[int](c, "l")
			declareValue[int](c)
		}), ""},
		{"a TTL is added", newProcessJob(declareValue[int]), newProcessJob(func(c scope) { statestore.NewValue[int](c, "v").WithTTL(time.Hour) }), ""},
		{"a field is added", newProcessJob(declareValue[first]), newProcessJob(declareValue[struct{ C, B, A int }]), ""},

		{"a field is removed", newProcessJob(declareValue[first]), newProcessJob(declareValue[struct{ C, B int }]), `job.RenameField[struct { C int; B int }]("A", "C")`},
		{"a step is renamed", buildCount, func(j job) { writeOutput(readKeyedInput(j).Count().WithName("n")) }, `operator "count" is gone`},
		{"a step changes its kind", buildCount, func(j job) {
			writeOutput(readKeyedInput(j).Fold(func(int64, string) int64 { return 0 }).WithName("count"))
		}, "was a count and is now a fold"},
		{"the key changes its type", buildCount, func(j job) {
			writeOutput(readInput(j).KeyBy(func(s string) int { return len(s) }).Count())
		}, "keys of stage"},
		{"a keyed step becomes global", buildCount, func(j job) { writeOutput(readInput(j).Global().Count()) }, `stage "count"`},
		{"the parallelism changes", buildCount, func(j job) { writeOutput(readKeyedInput(j).Count().WithParallelism(7)) }, "2, which cannot become 7"},
		{"the repartition is skipped", buildCount, buildPrepartitionedCount, `"count"`},
		{"the input grows under ReadKeyed", buildPrepartitionedCount, buildPrepartitionedCount, "had 2 partitions and has 4"},
		{"a shuffle is removed", func(j job) { writeOutput(readInput(j).Shuffle()) }, func(j job) { writeOutput(readInput(j)) }, "in flight"},
		{"records in flight change their type", buildCount, func(j job) {
			writeOutput(kafkaio.Read(j, "in", codec.JSON[first]).KeyBy(func(first) string { return "" }).Count())
		}, "the records in topic"},
		{"a state is removed", newProcessJob(func(c scope) {
			declareValue[int](c)
			c.ClockTimer("t", ignoreTimer)
		}), newProcessJob(declareValue[int]), `state "t" of operator "process" is gone`},
		{"a state changes its kind", newProcessJob(declareValue[int]), newProcessJob(declareMap[int]), "was a value and is now a map"},
		{"a field changes its type", newProcessJob(declareValue[first]), newProcessJob(declareValue[struct{ B string }]), "B was"},
		{"a map's keys change", newProcessJob(declareMap[int]), newProcessJob(declareMap[string]), "the map's keys were"},
		{"a codec changes", newProcessJob(declareValue[int]), newProcessJob(func(c scope) { statestore.NewValue[int](c, "v").WithCodec(codec.JSON) }), "the codec was"},
	} {
		t.Run(c.name, func(t *testing.T) {
			previous, err := buildAndResolve(c.previous, map[string]int32{"in": 2}, nil)
			testutil.NoError(t, err)
			stored, err := plan.ParseManifest(previous.Manifest().Bytes())
			testutil.NoError(t, err)
			partitions := map[string]int32{"in": 2}
			if strings.HasPrefix(c.name, "the input grows") {
				partitions["in"] = 4
			}
			current, err := buildAndResolve(c.current, partitions, stored)
			if (err == nil) != (c.wantError == "") || err != nil && !strings.Contains(err.Error(), c.wantError) {
				t.Fatalf("the error is %v; want %q", err, c.wantError)
			}
			for _, s := range previous.Stages {
				if err == nil && (current.Stage(s.Name) == nil || s.Source() == nil && current.Stage(s.Name).TaskCount() != s.TaskCount()) {
					t.Errorf("stage %q did not keep its name and its tasks", s.Name)
				}
			}
		})
	}
}

func TestParseManifestRejectsInvalidInput(t *testing.T) {
	for text, wantMessage := range map[string]string{`{`: "corrupt", `{"version":1,"stages":3}`: "corrupt", `{"version":99}`: "version 99"} {
		if _, err := plan.ParseManifest([]byte(text)); err == nil || !strings.Contains(err.Error(), wantMessage) {
			t.Errorf("%s gives %v; want it to contain %q", text, err, wantMessage)
		}
	}
}

// FuzzParseManifest also resolves a plan against each parsed manifest, which must accept or reject it without a panic.
func FuzzParseManifest(f *testing.F) {
	for _, build := range []func(job){buildCount, buildPrepartitionedCount, newProcessJob(declareMap[int])} {
		p, err := buildAndResolve(build, nil, nil)
		testutil.NoError(f, err)
		f.Add(p.Manifest().Bytes())
	}
	f.Add([]byte(`{"version":1,"mode":"streaming","stages":[{"name":"count","tasks":-1,"inputs":[{"route":"key-by"}]}]}`))
	f.Fuzz(func(t *testing.T, b []byte) {
		m, err := plan.ParseManifest(b)
		if err != nil {
			return
		}
		reparsed, err := plan.ParseManifest(m.Bytes())
		if err != nil || string(reparsed.Bytes()) != string(m.Bytes()) {
			t.Fatalf("%s changes in a round trip: %v", m.Bytes(), err)
		}
		if p, err := buildAndResolve(buildCount, nil, m); err == nil {
			for _, s := range p.Stages {
				if s.TaskCount() < 1 || s.InitialTaskCount < 1 {
					t.Fatalf("stage %q has %d tasks", s.Name, s.TaskCount())
				}
			}
		}
	})
}

func TestHashIsEqualOnlyForSameStateAndSinks(t *testing.T) {
	type renamed struct{ B int }
	withRenamed := newProcessJob(declareValue[renamed])
	first, err := buildAndResolve(newProcessJob(declareValue[struct{ A int }]), nil, nil)
	testutil.NoError(t, err)
	running, err := buildAndResolve(func(j job) {
		withRenamed(j)
		j.RenameField[renamed]("A", "B")
	}, nil, first.NextManifest(nil))
	testutil.NoError(t, err)
	for name, c := range map[string]struct {
		add  func(job)
		want bool
	}{
		"the declaration is deleted": {func(job) {}, true},
		"a file sink is added":       {func(j job) { fileio.Write(readInput(j), "directory", codec.String) }, false},
		"a routed sink is added": {func(j job) {
			kafkaio.WriteFunc(readInput(j), codec.String, func(s string) (string, kafkaio.Envelope) { return s, kafkaio.Envelope{Topic: s} })
		}, false},
	} {
		next, err := buildAndResolve(func(j job) {
			withRenamed(j)
			c.add(j)
		}, nil, running.NextManifest(first.NextManifest(nil)))
		testutil.NoError(t, err)
		if got := next.Hash() == running.Hash(); got != c.want {
			t.Errorf("%s: equal hashes: got %v, want %v", name, got, c.want)
		}
	}
}

func TestRemovedFieldOfInternalStructNeedsNoDeclaration(t *testing.T) {
	windows := func(j job) {
		writeOutput(readKeyedInput(j).Window(topology.Tumbling(time.Second).ByClock()).Count())
	}
	first, err := buildAndResolve(windows, nil, nil)
	testutil.NoError(t, err)
	old := first.Manifest().Clone()
	cursorCount := 0
	for _, st := range old.Stages[1].Operators[0].States {
		if st.Kind == store.CursorKind {
			st.Shape[".Obsolete"] = "int"
			cursorCount++
		}
	}
	if _, err := buildAndResolve(windows, nil, old); err != nil || cursorCount == 0 {
		t.Errorf("with %d changed cursors, the error is %v", cursorCount, err)
	}
}
