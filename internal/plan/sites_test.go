package plan_test

import (
	"fmt"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/millrace-go/millrace/codec"
	"github.com/millrace-go/millrace/fileio"
	"github.com/millrace-go/millrace/internal/testutil"
	"github.com/millrace-go/millrace/kafkaio"
	"github.com/millrace-go/millrace/statestore"
	"github.com/millrace-go/millrace/topology"
)

// markedSites maps each label given to markSite to the file and line of that call.
var markedSites = map[string]string{}

// markSite records its caller's site under label, and returns value.
func markSite[T any](label string, value T) T {
	_, _, line, _ := runtime.Caller(1)
	markedSites[label] = fmt.Sprintf("plan/sites_test.go:%d", line)
	return value
}

// expandSites replaces each {label} in template with the site that markSite recorded.
func expandSites(template string) string {
	for label, site := range markedSites {
		template = strings.ReplaceAll(template, "{"+label+"}", site)
	}
	return template
}

func addJoin(in keyedStrings) keyedStrings {
	return in.SameKey(in).
		Join(markSite("helper", keepFirst))
}

func addJoinIndirectly(in keyedStrings) {
	addJoin(markSite("middle", in))
}

func addStatelessTwoInput(in keyedStrings) keyedStrings {
	onRecord := func(string) error { return nil }
	setup := func(scope) (func(string) error, func(string) error) { return onRecord, onRecord }
	return in.ProcessTwoInput(in, markSite("helper", setup))
}

func addParallelMap[T any](in topology.Stream[T], taskCount int) topology.Stream[T] {
	return in.Map(markSite("helper", identity[T])).
		WithParallelism(markSite("option", taskCount))
}

func countInParallel(j job, topic string) {
	kafkaio.Read(j, topic, codec.String).
		WithParallelism(2).
		KeyBy(markSite("helper", identity[string])).
		Count().
		WithName("count-" + topic)
}

func addKeyedMap(in keyedStrings, taskCount int) keyedStrings {
	return in.Map(markSite("helper", identity[string])).WithParallelism(taskCount)
}

func addShuffle(in topology.Stream[string]) topology.Stream[string] {
	return markSite("helper", in).Shuffle()
}

func addWindowCount(in keyedStrings, name string) {
	in.Window(topology.Tumbling(time.Minute)).Aggregate(keepFirst, markSite("helper", keepFirst)).WithName(name)
}

func addFileSink(in topology.Stream[string]) {
	fileio.Write(in, markSite("helper", "output"), codec.String)
}

func readTopic(j job, topic string, options ...kafkaio.Option) topology.Stream[string] {
	return kafkaio.Read(j, markSite("source", topic), codec.String, options...)
}

func setName(in topology.Stream[string], name string) {
	in.WithName(markSite("helper", name))
}

func declareCounter(c scope) {
	statestore.NewValue[int](c, markSite("helper", "counter"))
}

func addProcessWithTTL(in keyedStrings, ttl time.Duration) {
	setup := newDeclaringSetup(func(c scope) {
		statestore.NewValue[int](c, markSite("state", "counter")).WithTTL(ttl)
	})
	in.Process(markSite("helper", setup))
}

func dropStep(j job, name string) {
	j.DropStep(markSite("helper", name))
}

func TestErrorsIdentifyCallsOfHelperFunctions(t *testing.T) {
	for _, testCase := range []struct {
		name  string
		build func(job)
		// The error starts with expectedPrefix, and contains expectedPart.
		expectedPrefix, expectedPart string
	}{
		{"joins", func(j job) {
			addJoin(markSite("first", readKeyedInput(j)))
			addJoin(markSite("second", readKeyedInput(j)))
		}, "{helper} (called from {second}): join: the step at {helper} (called from {first}) has the same name",
			"chain .WithName(name) to the call at {helper}, with a different name for each call"},
		{"nested helpers", func(j job) {
			addJoinIndirectly(markSite("first", readKeyedInput(j)))
			addJoinIndirectly(markSite("second", readKeyedInput(j)))
		}, "{helper} (called from {middle}, from {second}): ", "at {helper} (called from {middle}, from {first}) has"},
		{"callers at different depths", func(j job) {
			addJoinIndirectly(readKeyedInput(j))
			addJoin(markSite("second", readKeyedInput(j)))
		}, "{helper} (called from {second}): ", "at {helper} (called from {middle}) has"},
		{"a loop", func(j job) {
			for range 2 {
				addJoin(readKeyedInput(j))
			}
		}, "{helper}: join: the step at the same call site (in a loop", "with a different name for each call"},
		{"a helper that is called once", func(j job) {
			readKeyedInput(j).Reduce(markSite("first", keepFirst)).WithName("join")
			addJoin(readKeyedInput(j))
		}, "{helper}: join: the step at {first} has", `chaining .WithName("NAME")`},
		{"repartitions of co-partitioned inputs", func(j job) {
			addStatelessTwoInput(markSite("first", readKeyedInput(j)))
			addStatelessTwoInput(markSite("second", readKeyedInput(j)))
		}, "{helper} (called from {second}): ", "the one at {helper} (called from {first}) would both have topics"},
		{"repartitions for parallelism, in a generic helper", func(j job) {
			addParallelMap(markSite("first", readInput(j)), 2)
			addParallelMap(markSite("second", kafkaio.Read(j, "numbers", codec.JSON[int])), 2)
		}, "{helper} (called from {second}): ", "the one at {helper} (called from {first}) would both have topics"},
		{"repartitions for the parallelism of sources", func(j job) {
			countInParallel(markSite("first", j), "a")
			countInParallel(markSite("second", j), "b")
		}, "{helper} (called from {second}): parallelism: this step and the one at {helper} (called from {first})",
			".Shuffle().WithName(name).WithParallelism(2) before this step"},
		{"explicit repartitions", func(j job) {
			addShuffle(markSite("first", readInput(j))).Map(identity)
			addShuffle(markSite("second", readInput(j))).Map(identity)
		}, "{helper} (called from {second}): ", "the one at {helper} (called from {first}) would both have topics"},
		{"conflicting parallelism", func(j job) {
			mapped := addKeyedMap(markSite("first", readKeyedInput(j)), 2)
			addKeyedMap(markSite("second", mapped), 3)
		}, "{helper} (called from {second}): ", "conflicts with 2 at {helper} (called from {first});"},
		{"file sinks", func(j job) {
			addFileSink(markSite("first", readInput(j)))
			addFileSink(markSite("second", readInput(j)))
		}, "{helper} (called from {second}): ", "the sink at {helper} (called from {first}) also writes"},
		{"sources of one topic", func(j job) {
			readTopic(markSite("first", j), "in")
			readTopic(markSite("second", j), "in", kafkaio.FromLatest())
		}, "{source} (called from {second}): ", "first at {source} (called from {first});"},
		{"a source without event time", func(j job) {
			timed := readTopic(j, "timed").WithEventTime(getZeroEventTime, 0)
			untimed := readTopic(markSite("untimed", j), "untimed")
			addWindowCount(timed.KeyBy(identity), "timed-count")
			addWindowCount(markSite("second", untimed.KeyBy(identity)), "untimed-count")
		}, "{helper} (called from {second}): ", "the source at {source} (called from {untimed}) has none; chain .WithEventTime("},
		{"an invalid option before a valid call", func(j job) {
			addParallelMap(markSite("first", readInput(j)), 0)
			addParallelMap(readInput(j), 2)
		}, "{option} (called from {first}): parallelism must be", ""},
		{"a helper that declares no operator", func(j job) {
			setName(markSite("first", readInput(j)), "")
			setName(readInput(j), "valid")
		}, "{helper} (called from {first}): the name is empty", ""},
		{"states", func(j job) {
			readKeyedInput(j).Process(newDeclaringSetup(func(c scope) {
				declareCounter(markSite("first", c))
				declareCounter(markSite("second", c))
			}))
		}, "{helper} (called from {second}): ", "twice, first at {helper} (called from {first});"},
		{"a shared setup function", func(j job) {
			addProcessWithTTL(markSite("first", readKeyedInput(j)), 0)
			addProcessWithTTL(readKeyedInput(j), time.Hour)
		}, "{state}: ", "the operator is declared at {helper} (called from {first})"},
		{"upgrade declarations", func(j job) {
			readKeyedInput(j).Count()
			dropStep(j, "sum")
			dropStep(markSite("second", j), "count")
		}, "{helper} (called from {second}): the job still has", ""},
	} {
		t.Run(testCase.name, func(t *testing.T) {
			clear(markedSites)
			_, err := buildAndResolve(testCase.build, nil, nil)
			expectedPrefix := expandSites(testCase.expectedPrefix)
			expectedPart := expandSites(testCase.expectedPart)
			if err == nil || !strings.HasPrefix(err.Error(), expectedPrefix) || !strings.Contains(err.Error(), expectedPart) {
				t.Errorf("the error is %v\nexpected the prefix %q and the substring %q", err, expectedPrefix, expectedPart)
			}
		})
	}
}

func TestWithNameResolvesNameClashes(t *testing.T) {
	for name, addNamedOperator := range map[string]func(j job, name string){
		"join":        func(j job, name string) { addJoin(readKeyedInput(j)).WithName(name) },
		"two inputs":  func(j job, name string) { addStatelessTwoInput(readKeyedInput(j)).WithName(name) },
		"parallelism": func(j job, name string) { addParallelMap(readInput(j).Map(identity), 2).WithName(name) },
		"Shuffle":     func(j job, name string) { addShuffle(readInput(j)).WithName(name).Map(identity) },
		"Shuffle with a parallelism": func(j job, name string) {
			readInput(j).Shuffle().WithName(name).WithParallelism(2).KeyBy(identity).Count().WithName("count-" + name)
		},
		"KeyBy":  func(j job, name string) { readKeyedInput(j).WithName(name).Map(identity) },
		"Global": func(j job, name string) { readInput(j).Global().WithName(name).Map(identity) },
	} {
		t.Run(name, func(t *testing.T) {
			p, err := buildAndResolve(func(j job) {
				addNamedOperator(j, "first")
				addNamedOperator(j, "second")
			}, nil, nil)
			testutil.NoError(t, err)
			if p.Stage("first") == nil || p.Stage("second") == nil {
				t.Errorf("expected the stages first and second in:\n%s", p.Outline().Text())
			}
		})
	}
}

func TestEachCallInAChainHasItsOwnSite(t *testing.T) {
	clear(markedSites)
	p, err := buildAndResolve(func(j job) {
		windows := kafkaio.Read(j, "in", codec.String).WithName(markSite("source", "source")).
			WithEventTime(markSite("event-time", getZeroEventTime), 0).
			Filter(func(string) bool { return true }).WithName(markSite("filter", "filter")).
			Map(markSite("map", func(value string) string {
				return value
			})).
			WithName("map").
			KeyBy(identity).WithName(markSite("key", "key")).
			Window(topology.Tumbling(time.Minute))
		writeOutput(windows.Late())
		windows.
			Count().WithName(markSite("count", "count")).
			Print().WithName(markSite("print", "print"))
	}, nil, nil)
	testutil.NoError(t, err)
	actualSites := map[string]string{}
	for _, stage := range p.Outline().Stages {
		for _, operator := range stage.Operators {
			actualSites[operator.Name] = operator.Site
		}
	}
	for name, expectedSite := range markedSites {
		if actualSites[name] != expectedSite {
			t.Errorf("the site of %s is %q, expected %q", name, actualSites[name], expectedSite)
		}
	}
}

func TestCallersAreNotInOutlinesOrManifests(t *testing.T) {
	p, err := buildAndResolve(func(j job) {
		addJoin(readKeyedInput(j)).WithName("first")
		addJoin(readKeyedInput(j)).WithName("second")
	}, nil, nil)
	testutil.NoError(t, err)
	if outline := p.Outline().Text(); strings.Contains(outline, "called from") {
		t.Errorf("the outline has a caller:\n%s", outline)
	}
	if manifest := string(p.Manifest().Bytes()); strings.Contains(manifest, ".go") {
		t.Errorf("the manifest has a call site: %s", manifest)
	}
}
