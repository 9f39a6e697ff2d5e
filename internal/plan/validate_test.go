package plan_test

import (
	"fmt"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/millrace-go/millrace/codec"
	"github.com/millrace-go/millrace/kafkaio"
	"github.com/millrace-go/millrace/statestore"
	"github.com/millrace-go/millrace/topology"
)

// markLine records its caller's line as the one that the validation error must name, and returns v.
func markLine[T any](v T) T {
	_, _, markedLine, _ = runtime.Caller(1)
	return v
}

var markedLine int

const sideTag topology.Tag[string] = "side"

type unexportedFields struct{ n int }

func getZeroEventTime(string) time.Time { return time.UnixMilli(0) }

var validationCases = []struct {
	name, wantMessage string
	build             func(job)
}{
	{"stateful steps with one name", "has the same name", func(j job) {
		readKeyedInput(j).Count()
		markLine(readKeyedInput(j)).Count()
	}},
	{"slices with one name", "WithName", func(j job) {
		topology.FromSlice(j, []int{1})
		topology.FromSlice(markLine(j), []int{2})
	}},
	{"states with one name", `declares "n" twice`, func(j job) {
		addProcess(readKeyedInput(j), func(c scope) {
			statestore.NewValue[int](c, "n")
			statestore.NewList[int](markLine(c), "n")
		})
	}},
	{"an empty name", "the name is empty", func(j job) { markLine(readInput(j)).WithName("") }},
	{"a name that no topic can have", "may hold only", func(j job) { markLine(readKeyedInput(j)).Count().WithName("a b") }},

	{"Global twice", "global already", func(j job) { markLine(readInput(j)).Global().Global() }},
	{"a parallel global step", "cannot be 2", func(j job) { markLine(readInput(j)).Global().Count().WithParallelism(2) }},
	{"no parallelism", "parallelism must be from 1", func(j job) { markLine(readInput(j)).WithParallelism(0) }},
	{"two parallelisms in a stage", "3 conflicts with 2", func(j job) {
		counts := readKeyedInput(j).Count().WithParallelism(2)
		markLine(counts).Map(identity).WithParallelism(3)
	}},
	{"parallelism on a source's keys", "cannot set a parallelism", func(j job) {
		kafkaio.ReadKeyed(markLine(j), "in", codec.String, codec.String).Count().WithParallelism(2)
	}},

	{"a side output that is never read", `nothing reads side output "side"`, func(j job) {
		markLine(readKeyedInput(j)).Process(newDeclaringSetup(func(c scope) { sideTag.Bind(c) }))
	}},
	{"a side output whose stream has no consumer", `nothing reads side output "side"`, func(j job) {
		markLine(readKeyedInput(j)).Process(newDeclaringSetup(func(c scope) { sideTag.Bind(c) })).Side(sideTag)
	}},
	{"a side output dropped after Unkeyed", `nothing reads side output "side"`, func(j job) {
		markLine(readKeyedInput(j)).Process(newDeclaringSetup(func(c scope) { sideTag.Bind(c) })).Unkeyed().Side(sideTag)
	}},
	{"a side output that is not bound", "does not bind it", func(j job) {
		writeOutput(markLine(readKeyedInput(j)).Process(newDeclaringSetup(func(scope) {})).Side(sideTag))
	}},
	{"a side output of another type", "written as int and read as string", func(j job) {
		writeOutput(markLine(readKeyedInput(j)).Process(newDeclaringSetup(func(c scope) { topology.Tag[int](sideTag).Bind(c) })).Side(sideTag))
	}},
	{"a side output of a source", "has no side outputs", func(j job) { markLine(readInput(j)).Side(sideTag) }},
	{"a reserved tag", "cannot be empty or begin", func(j job) { markLine(readInput(j)).Side(topology.Tag[int]("#x")) }},
	{"failures of a map", "never rejects", func(j job) { markLine(readInput(j)).Map(identity).Failures() }},

	{"an event timer with no event time", `event timer "t" needs event time`, func(j job) {
		markLine(readKeyedInput(j)).Process(newDeclaringSetup(func(c scope) { c.EventTimer("t", ignoreTimer) }))
	}},
	{"an event timer with one untimed input", "needs event time", func(j job) {
		both := readInput(j).WithEventTime(getZeroEventTime, 0).Union(kafkaio.Read(j, "other", codec.String))
		markLine(both).KeyBy(identity).Process(newDeclaringSetup(func(c scope) { c.EventTimer("t", ignoreTimer) }))
	}},
	{"an event TTL with no event time", "needs event time", func(j job) {
		markLine(readKeyedInput(j)).Process(newDeclaringSetup(func(c scope) { statestore.NewValue[int](c, "n").WithEventTTL(time.Hour) }))
	}},
	{"event time after a repartition", "after a repartition", func(j job) { markLine(readKeyedInput(j)).WithEventTime(getZeroEventTime, 0) }},
	{"negative disorder", "cannot be negative", func(j job) { markLine(readInput(j)).WithEventTime(getZeroEventTime, -1) }},
	{"negative skew", "cannot be negative", func(j job) { markLine(readInput(j)).WithEventTime(getZeroEventTime, 0, topology.MaxSkew(-time.Second)) }},
	{"no idle timeout", "at least a millisecond", func(j job) { markLine(readInput(j)).WithEventTime(getZeroEventTime, 0, topology.IdleAfter(0)) }},

	{"a stream of another job", "only in the job that made it", func(j job) { markLine(readInput(j)).Union(readInput(topology.NewJob("other"))) }},
	{"a stream used by another job", "only in the job that made it", func(j job) { readInput(topology.NewJob("other")).Union(markLine(readInput(j))) }},

	{"a pointer as a key", "key", func(j job) { markLine(readInput(j)).KeyBy(func(s string) *string { return &s }) }},
	{"values that cannot cross a repartition", "WithCodec", func(j job) {
		markLine(readInput(j)).Map(func(string) unexportedFields { return unexportedFields{1} }).Global().Count()
	}},
	{"state that cannot be stored", "WithCodec", func(j job) {
		addProcess(readKeyedInput(j), func(c scope) { statestore.NewValue[unexportedFields](markLine(c), "n") })
	}},
	{"a map with pointers as keys", `state "n"`, func(j job) {
		addProcess(readKeyedInput(j), func(c scope) { statestore.NewMap[*int, int](markLine(c), "n") })
	}},
	{"no TTL", "at least a millisecond", func(j job) {
		addProcess(readKeyedInput(j), func(c scope) { statestore.NewList[int](markLine(c), "n").WithTTL(0) })
	}},
	{"OnChange of keyed state", "only for broadcast state", func(j job) {
		addProcess(readKeyedInput(j), func(c scope) { statestore.NewMap[int, int](markLine(c), "n").View().OnChange(nil) })
	}},
	{"state used in the setup", "no current key", func(j job) {
		addProcess(readKeyedInput(j), func(c scope) { statestore.NewValue[int](markLine(c), "n").Set(1) })
	}},
	{"a timer with no function", "function is nil", func(j job) { addProcess(readKeyedInput(j), func(c scope) { markLine(c).ClockTimer("t", nil) }) }},
	{"no handler", "nil handler", func(j job) {
		markLine(readKeyedInput(j)).Process(func(scope) func(string) error { return nil })
	}},
	{"a setup that panics", "panicked: oops", func(j job) {
		markLine(readKeyedInput(j)).Process(newDeclaringSetup(func(scope) { panic("oops") }))
	}},
	{"a setup that emits", "no current record", func(j job) {
		markLine(readKeyedInput(j)).Process(newDeclaringSetup(func(c scope) { c.Emit("") }))
	}},
	{"a second end of one input", "two inputs", func(j job) {
		markLine(readKeyedInput(j)).Process(newDeclaringSetup(func(c scope) { c.OnSecondEnd(func() error { return nil }) }))
	}},
	{"KeepNewer on a count", "count does not take KeepNewer", func(j job) { markLine(readKeyedInput(j)).Count(topology.KeepNewer) }},

	{"reading no topic", "name is empty", func(j job) { kafkaio.Read(markLine(j), "", codec.String) }},
	{"writing no topic", "name is empty", func(j job) { kafkaio.Write(markLine(readInput(j)), "", codec.String) }},
	{"an illegal topic", "may hold only", func(j job) { kafkaio.Write(markLine(readInput(j)), "a/b", codec.String) }},
	{"a topic called dot", "may hold only", func(j job) { kafkaio.Write(markLine(readInput(j)), ".", codec.String) }},
	{"no format", "format is nil", func(j job) { kafkaio.Read[int](markLine(j), "in", nil) }},
	{"two starts in one topic", "read twice with different options", func(j job) {
		readInput(j)
		kafkaio.Read(markLine(j), "in", codec.String, kafkaio.FromLatest())
	}},
	{"ReadKeyed of two topics", "reads one topic", func(j job) { kafkaio.ReadKeyed(markLine(j), "a", codec.String, codec.String, kafkaio.AndTopics("b")) }},
}

func TestValidationErrorNamesCallSite(t *testing.T) {
	for _, c := range validationCases {
		t.Run(c.name, func(t *testing.T) {
			_, err := buildAndResolve(c.build, nil, nil)
			site := fmt.Sprintf("plan/validate_test.go:%d: ", markedLine)
			if err == nil || !strings.HasPrefix(err.Error(), site) || !strings.Contains(err.Error(), c.wantMessage) {
				t.Errorf("the error is %v\nwant %s...%s", err, site, c.wantMessage)
			}
		})
	}
}

func TestJobLevelValidationErrors(t *testing.T) {
	for wantMessage, build := range map[string]func(job){
		"has no source":        func(job) {},
		"as an internal topic": func(j job) { kafkaio.Write(readInput(j), "job-dead-letters", codec.String) },
		"too long for Kafka":   func(j job) { readKeyedInput(j).Count().WithName(strings.Repeat("n", 249)) },
	} {
		if _, err := buildAndResolve(build, nil, nil); err == nil || !strings.Contains(err.Error(), wantMessage) {
			t.Errorf("the error is %v; want it to contain %q", err, wantMessage)
		}
	}
}
