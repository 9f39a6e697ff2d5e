package topology_test

import (
	"context"
	"fmt"
	"iter"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/millrace-go/millrace/codec"
	"github.com/millrace-go/millrace/fileio"
	"github.com/millrace-go/millrace/internal/graph"
	"github.com/millrace-go/millrace/internal/plan"
	"github.com/millrace-go/millrace/internal/testutil"
	"github.com/millrace-go/millrace/kafkaio"
	"github.com/millrace-go/millrace/millracetest"
	"github.com/millrace-go/millrace/statestore"
	"github.com/millrace-go/millrace/topology"
)

func buildPlan(build func(*topology.Job), options plan.Options) (*plan.Plan, error) {
	job := topology.NewJob("test")
	build(job)
	return plan.Build((*graph.Job)(job), options)
}

var testCallSitePattern = regexp.MustCompile(`\S*_test\.go:\d+`)

// assertBuildError checks the job's whole validation error, in which SITE stands for a file and line of a test.
func assertBuildError(t *testing.T, build func(*topology.Job), expected string) {
	t.Helper()
	_, err := buildPlan(build, plan.Options{})
	if actual := testCallSitePattern.ReplaceAllString(fmt.Sprint(err), "SITE"); actual != expected {
		t.Errorf("the validation error is\n\t%s\nexpected\n\t%s", actual, expected)
	}
}

// testInputs has a source of each kind. All have event time.
type testInputs struct {
	job      *topology.Job
	nonKeyed topology.Stream[event]
	keyed    topology.KeyedStream[string, event]
	global   topology.GlobalStream[event]
	table    topology.Table[string, event]
}

func newTestInputs(job *topology.Job) testInputs {
	nonKeyed := kafkaio.Read(job, "in", codec.JSON[event]).WithEventTime(event.time, 0)
	return testInputs{job, nonKeyed, nonKeyed.KeyBy(event.key), nonKeyed.Global(), readTimedTable(job, "table", 0)}
}

func (in testInputs) getWindows() eventWindows {
	return in.keyed.Window(topology.Tumbling(time.Second))
}

func (in testInputs) getGlobalWindows() topology.GlobalWindowed[event] {
	return in.global.Window(topology.Tumbling(time.Second))
}

// validationCase is a declaration on testInputs, and its validation error after the call site.
type validationCase struct {
	name     string
	declare  func(testInputs)
	expected string
}

func runValidationCases(t *testing.T, cases []validationCase) {
	t.Helper()
	for _, c := range cases {
		t.Run(c.name, func(t *testing.T) {
			assertBuildError(t, func(job *topology.Job) { c.declare(newTestInputs(job)) }, "SITE: "+c.expected)
		})
	}
}

func ignoreEvent(event) error { return nil }

func addEventTimes(a, b event) event { return event{a.Key, a.At + b.At} }

func TestNilFunctionOfAStreamIsRejected(t *testing.T) {
	type (
		nonKeyedContext = *topology.Context[event]
		keyedContext    = *topology.KeyedContext[string, event]
		globalContext   = *topology.GlobalContext[event]
		handler         = func(event) error
	)
	var (
		nilMap     func(event) event
		nilFlatMap func(event) iter.Seq[event]
		nilTry     func(event) (event, error)
		nilAsync   func(context.Context, event) (event, error)
		nilKey     func(event) string
		nilField   func(*event) *int64
		nilReduce  func(event, event) event
		nilLookup  func(event, *event) event
		flatMap    = func(event) iter.Seq[event] { return nil }
		lookUp     = func(e event, _ *event) event { return e }
	)
	// Each list has the calls on a non-keyed, a keyed and a global stream, where the method exists.
	callsByLabel := map[string][]func(testInputs){
		"Map": {
			func(in testInputs) { in.nonKeyed.Map(nilMap) },
			func(in testInputs) { in.keyed.Map(nilMap) },
			func(in testInputs) { in.global.Map(nilMap) },
		},
		"MapKeyed": {func(in testInputs) { in.keyed.MapKeyed[event](nil) }},
		"FlatMap": {
			func(in testInputs) { in.nonKeyed.FlatMap(nilFlatMap) },
			func(in testInputs) { in.keyed.FlatMap(nilFlatMap) },
			func(in testInputs) { in.global.FlatMap(nilFlatMap) },
		},
		"Filter": {
			func(in testInputs) { in.nonKeyed.Filter(nil) },
			func(in testInputs) { in.keyed.Filter(nil) },
			func(in testInputs) { in.global.Filter(nil) },
		},
		"TryMap": {
			func(in testInputs) { in.nonKeyed.TryMap(nilTry) },
			func(in testInputs) { in.keyed.TryMap(nilTry) },
			func(in testInputs) { in.global.TryMap(nilTry) },
		},
		"MapAsync": {
			func(in testInputs) { in.nonKeyed.MapAsync(nilAsync, topology.Async{}) },
			func(in testInputs) { in.keyed.MapAsync(nilAsync, topology.Async{}) },
			func(in testInputs) { in.global.MapAsync(nilAsync, topology.Async{}) },
		},
		"Process": {
			func(in testInputs) { in.nonKeyed.Process[event](nil) },
			func(in testInputs) { in.keyed.Process[event](nil) },
			func(in testInputs) { in.global.Process[event](nil) },
		},
		"ProcessTwoOutput": {
			func(in testInputs) { in.nonKeyed.ProcessTwoOutput[event, event](nil) },
			func(in testInputs) { in.keyed.ProcessTwoOutput[event, event](nil) },
			func(in testInputs) { in.global.ProcessTwoOutput[event, event](nil) },
		},
		"ProcessTwoInput": {
			func(in testInputs) { in.nonKeyed.ProcessTwoInput[event, event](in.nonKeyed, nil) },
			func(in testInputs) { in.keyed.ProcessTwoInput[event, event](in.keyed, nil) },
			func(in testInputs) { in.global.ProcessTwoInput[event, event](in.global, nil) },
		},
		"ProcessBroadcast": {
			func(in testInputs) { in.nonKeyed.ProcessBroadcast[string, event, event](in.table.Broadcast(), nil) },
			func(in testInputs) { in.keyed.ProcessBroadcast[string, event, event](in.table.Broadcast(), nil) },
		},
		"FoldBroadcast": {func(in testInputs) { in.nonKeyed.Broadcast().FoldBroadcast[string, event](nil) }},
		"Lookup": {
			func(in testInputs) { in.nonKeyed.Lookup(in.table.Broadcast(), nilKey, lookUp) },
			func(in testInputs) { in.nonKeyed.Lookup(in.table.Broadcast(), event.key, nilLookup) },
			func(in testInputs) { in.keyed.Lookup(in.table.Broadcast(), nilKey, lookUp) },
			func(in testInputs) { in.keyed.Lookup(in.table.Broadcast(), event.key, nilLookup) },
		},
		"CoMap": {
			func(in testInputs) { in.nonKeyed.CoMap(in.nonKeyed, nilMap, getSelf) },
			func(in testInputs) { in.nonKeyed.CoMap(in.nonKeyed, getSelf, nilMap) },
			func(in testInputs) { in.keyed.CoMap(in.keyed, nilMap, getSelf) },
			func(in testInputs) { in.global.CoMap(in.global, getSelf, nilMap) },
		},
		"CoFlatMap": {
			func(in testInputs) { in.nonKeyed.CoFlatMap(in.nonKeyed, nilFlatMap, flatMap) },
			func(in testInputs) { in.nonKeyed.CoFlatMap(in.nonKeyed, flatMap, nilFlatMap) },
			func(in testInputs) { in.keyed.CoFlatMap(in.keyed, nilFlatMap, flatMap) },
			func(in testInputs) { in.global.CoFlatMap(in.global, flatMap, nilFlatMap) },
		},
		"KeyBy": {
			func(in testInputs) { in.nonKeyed.KeyBy(nilKey) },
			func(in testInputs) { in.keyed.KeyBy(nilKey) },
			func(in testInputs) { in.global.KeyBy(nilKey) },
		},
		"WithEventTime": {
			func(in testInputs) { in.nonKeyed.WithEventTime(nil, 0) },
			func(in testInputs) { in.keyed.WithEventTime(nil, 0) },
			func(in testInputs) { in.global.WithEventTime(nil, 0) },
		},
		"reduce": {
			func(in testInputs) { in.keyed.Reduce(nil) },
			func(in testInputs) { in.global.Reduce(nil) },
		},
		"Fold": {
			func(in testInputs) { in.keyed.Fold(nilReduce) },
			func(in testInputs) { in.global.Fold(nilReduce) },
		},
		"sum": {
			func(in testInputs) { in.keyed.Sum(nilField) },
			func(in testInputs) { in.global.Sum(nilField) },
		},
		"min": {
			func(in testInputs) { in.keyed.Min(nilField) },
			func(in testInputs) { in.global.Min(nilField) },
		},
		"max": {
			func(in testInputs) { in.keyed.Max(nilField) },
			func(in testInputs) { in.global.Max(nilField) },
		},
		"min-by": {
			func(in testInputs) { in.keyed.MinBy(nilKey) },
			func(in testInputs) { in.global.MinBy(nilKey) },
		},
		"max-by": {
			func(in testInputs) { in.keyed.MaxBy(nilKey) },
			func(in testInputs) { in.global.MaxBy(nilKey) },
		},
	}
	runNilFunctionCases(t, callsByLabel)

	const nilHandler = "process: the setup function returned a nil handler"
	runValidationCases(t, []validationCase{
		{"handler of Process", func(in testInputs) { in.nonKeyed.Process(func(nonKeyedContext) handler { return nil }) }, nilHandler},
		{"handler of ProcessTwoOutput", func(in testInputs) {
			in.global.ProcessTwoOutput(func(globalContext, func(event)) handler { return nil })
		}, nilHandler},
		{"first handler of ProcessTwoInput", func(in testInputs) {
			in.keyed.ProcessTwoInput(in.keyed, func(keyedContext) (handler, handler) { return nil, ignoreEvent })
		}, nilHandler},
		{"second handler of ProcessTwoInput", func(in testInputs) {
			in.keyed.ProcessTwoInput(in.keyed, func(keyedContext) (handler, handler) { return ignoreEvent, nil })
		}, nilHandler},
		{"handler of ProcessBroadcast", func(in testInputs) {
			in.keyed.ProcessBroadcast(in.table.Broadcast(), func(keyedContext, statestore.View[string, event]) handler { return nil })
		}, nilHandler},
	})
}

// runNilFunctionCases checks that each call is rejected with an error that starts with its label.
func runNilFunctionCases(t *testing.T, callsByLabel map[string][]func(testInputs)) {
	t.Helper()
	for label, calls := range callsByLabel {
		for index, call := range calls {
			runValidationCases(t, []validationCase{{fmt.Sprint(label, " ", index), call, label + ": a function is nil"}})
		}
	}
}

func TestNilFunctionOfAWindowIsRejected(t *testing.T) {
	var (
		nilReduce     func(event, event) event
		nilValue      func(event) int64
		nilCompare    func(event, event) int
		process       = func(*topology.WindowContext[string, event], event) error { return nil }
		processGlobal = func(*topology.WindowContext[struct{}, event], event) error { return nil }
	)
	runNilFunctionCases(t, map[string][]func(testInputs){
		"the aggregate": {
			func(in testInputs) { in.getWindows().ProcessAggregate(nilReduce, nil, process) },
			func(in testInputs) { in.getGlobalWindows().ProcessAggregate(nilReduce, nil, processGlobal) },
			func(in testInputs) { in.getWindows().Aggregate(nilReduce, addEventTimes) },
			func(in testInputs) { in.getGlobalWindows().Aggregate(nilReduce, addEventTimes) },
		},
		"Reduce": {
			func(in testInputs) { in.getWindows().Reduce(nilReduce) },
			func(in testInputs) { in.getGlobalWindows().Reduce(nilReduce) },
		},
		"SumOf": {
			func(in testInputs) { in.getWindows().SumOf(nilValue) },
			func(in testInputs) { in.getGlobalWindows().SumOf(nilValue) },
		},
		"MinOf": {
			func(in testInputs) { in.getWindows().MinOf(nilValue) },
			func(in testInputs) { in.getGlobalWindows().MinOf(nilValue) },
		},
		"MaxOf": {
			func(in testInputs) { in.getWindows().MaxOf(nilValue) },
			func(in testInputs) { in.getGlobalWindows().MaxOf(nilValue) },
		},
		"MinBy": {
			func(in testInputs) { in.getWindows().MinBy(nilCompare) },
			func(in testInputs) { in.getGlobalWindows().MinBy(nilCompare) },
		},
		"MaxBy": {
			func(in testInputs) { in.getWindows().MaxBy(nilCompare) },
			func(in testInputs) { in.getGlobalWindows().MaxBy(nilCompare) },
		},
		"Greatest": {
			func(in testInputs) { in.getWindows().Greatest(nil) },
			func(in testInputs) { in.getGlobalWindows().Greatest(nil) },
		},
		"Top": {
			func(in testInputs) { in.getWindows().Top(1, nilCompare) },
			func(in testInputs) { in.getGlobalWindows().Top(1, nilCompare) },
		},
		"the process-window function": {
			func(in testInputs) { in.getWindows().ProcessAggregate[event, event](addEventTimes, nil, nil) },
			func(in testInputs) { in.getGlobalWindows().ProcessAggregate[event, event](addEventTimes, nil, nil) },
			func(in testInputs) { in.getWindows().ProcessWindow[event](nil) },
			func(in testInputs) { in.getGlobalWindows().ProcessWindow[event](nil) },
		},
	})
}

func TestNilFunctionOfAJoinIsRejected(t *testing.T) {
	runNilFunctionCases(t, map[string][]func(testInputs){
		"the join": {
			func(in testInputs) { in.keyed.SameKey(in.keyed).Join[event](nil) },
			func(in testInputs) { in.keyed.AsOf(in.table).LeftJoin[event](nil) },
			func(in testInputs) { in.keyed.Interval(in.keyed, 0, 0).OuterJoin[event](nil) },
		},
		"the join of tables": {
			func(in testInputs) { in.table.JoinTables[event, event](in.table, nil) },
			func(in testInputs) { in.table.LeftJoinTables[event, event](in.table, nil) },
			func(in testInputs) { in.table.OuterJoinTables[event, event](in.table, nil) },
		},
	})
}

func TestNilHookIsRejected(t *testing.T) {
	type view = statestore.View[string, event]
	const nilTimer = `state "timeout" of operator "process": the timer's function is nil; the operator is declared at SITE`
	withSetup := func(setup func(*keyedContext, view)) func(testInputs) {
		return func(in testInputs) {
			in.keyed.ProcessBroadcast(in.table.Broadcast(), func(c *keyedContext, rows view) func(event) error {
				setup(c, rows)
				return ignoreEvent
			})
		}
	}
	runValidationCases(t, []validationCase{
		{"OnOpen", withSetup(func(c *keyedContext, _ view) { c.OnOpen(nil) }), "process: OnOpen: the function is nil"},
		{"OnClose", withSetup(func(c *keyedContext, _ view) { c.OnClose(nil) }), "process: OnClose: the function is nil"},
		{"OnEnd", withSetup(func(c *keyedContext, _ view) { c.OnEnd(nil) }), "process: an end hook: the function is nil"},
		{"OnFirstEnd", withSetup(func(c *keyedContext, _ view) { c.OnFirstEnd(nil) }), "process: an end hook: the function is nil"},
		{"OnSecondEnd", withSetup(func(c *keyedContext, _ view) { c.OnSecondEnd(nil) }), "process: an end hook: the function is nil"},
		{"EventTimer", withSetup(func(c *keyedContext, _ view) { c.EventTimer("timeout", nil) }), nilTimer},
		{"ClockTimer", withSetup(func(c *keyedContext, _ view) { c.ClockTimer("timeout", nil) }), nilTimer},
		{"OnChange", withSetup(func(_ *keyedContext, rows view) { rows.OnChange(nil) }), `state "#broadcast" of operator "process": OnChange: the function is nil`},
	})
}

func TestNilFunctionOfASourceOrSinkIsRejected(t *testing.T) {
	var nilFormat codec.Format[event]
	var nilKeyFormat codec.Format[string]
	wrap := func(e event, _ kafkaio.Origin) event { return e }
	wrapKey := func(_ string, e event, _ kafkaio.Origin) event { return e }
	route := func(e event) (event, kafkaio.Envelope) { return e, kafkaio.Envelope{Topic: "out"} }
	directory := t.TempDir()
	const nilSourceFormat, nilSinkFormat = "read: the format is nil", "write: the format is nil"
	runValidationCases(t, []validationCase{
		{"ReadFunc", func(in testInputs) { kafkaio.ReadFunc[event, event](in.job, "other", codec.JSON, nil) }, "the function wrap is nil"},
		{"ReadKeyFunc", func(in testInputs) {
			kafkaio.ReadKeyFunc[string, event, event](in.job, "other", codec.String, codec.JSON, nil)
		}, "the function wrap is nil"},
		{"WriteFunc", func(in testInputs) { kafkaio.WriteFunc(in.keyed, codec.JSON[event], nil) }, "WriteFunc: the function route is nil"},

		{"format of Read", func(in testInputs) { kafkaio.Read(in.job, "other", nilFormat) }, nilSourceFormat},
		{"format of ReadFunc", func(in testInputs) { kafkaio.ReadFunc(in.job, "other", nilFormat, wrap) }, nilSourceFormat},
		{"key format of ReadKeyFunc", func(in testInputs) { kafkaio.ReadKeyFunc(in.job, "other", nilKeyFormat, codec.JSON, wrapKey) }, nilSourceFormat},
		{"value format of ReadKeyFunc", func(in testInputs) { kafkaio.ReadKeyFunc(in.job, "other", codec.String, nilFormat, wrapKey) }, nilSourceFormat},
		{"key format of ReadKeyed", func(in testInputs) { kafkaio.ReadKeyed(in.job, "other", nilKeyFormat, codec.String) }, nilSourceFormat},
		{"value format of ReadKeyed", func(in testInputs) { kafkaio.ReadKeyed(in.job, "other", codec.String, nilFormat) }, nilSourceFormat},
		{"key format of ReadTable", func(in testInputs) { kafkaio.ReadTable(in.job, "other", nilKeyFormat, codec.String) }, nilSourceFormat},
		{"value format of ReadTable", func(in testInputs) { kafkaio.ReadTable(in.job, "other", codec.String, nilFormat) }, nilSourceFormat},
		{"format of ReadDeadLetters", func(in testInputs) { kafkaio.ReadDeadLetters(in.job, "other", nilFormat) }, nilSourceFormat},
		{"format of Write", func(in testInputs) { kafkaio.Write(in.keyed, "out", nilFormat) }, nilSinkFormat},
		{"format of WriteFunc", func(in testInputs) { kafkaio.WriteFunc(in.keyed, nilFormat, route) }, nilSinkFormat},
		{"key format of WriteKeyed", func(in testInputs) { kafkaio.WriteKeyed(in.keyed, "out", nilKeyFormat, codec.JSON) }, nilSinkFormat},
		{"value format of WriteKeyed", func(in testInputs) { kafkaio.WriteKeyed(in.keyed, "out", codec.String, nilFormat) }, nilSinkFormat},
		{"key format of WriteTable", func(in testInputs) { kafkaio.WriteTable(in.table, "out", nilKeyFormat, codec.JSON) }, nilSinkFormat},
		{"value format of WriteTable", func(in testInputs) { kafkaio.WriteTable(in.table, "out", codec.String, nilFormat) }, nilSinkFormat},

		{"format of fileio.Read", func(in testInputs) { fileio.Read(in.job, directory, nilFormat) }, "files: the format is nil"},
		{"format of ReadAvro", func(in testInputs) { fileio.ReadAvro(in.job, directory, nilFormat) }, "files: the format is nil"},
		{"format of fileio.Write", func(in testInputs) { fileio.Write(in.keyed, directory, nilFormat) }, "write-files: the format is nil"},
		{"format of WriteAvro", func(in testInputs) { fileio.WriteAvro(in.keyed, directory, nilFormat) }, "write-files: the format is nil"},
		{"format of Subject", func(in testInputs) { kafkaio.Write(in.keyed, "out", codec.Subject("events", nilFormat)) }, nilSinkFormat},
	})
}

func TestWindowFunctionOfAnotherTypeThanTheRecordsIsRejected(t *testing.T) {
	type namedEvent event
	reduce := func(count int, _ event) int { return count }
	compare := func(namedEvent, event) int { return 0 }
	compareAny := func(any, event) int { return 0 }
	formatError := func(method, typeName string) string {
		return method + ": the function's first parameter is of type " + typeName + ", and the window's records are of type topology_test.event; " +
			"both parameters must be records, or use Aggregate"
	}
	const namedType = "topology_test.namedEvent"
	runValidationCases(t, []validationCase{
		{"Reduce", func(in testInputs) { in.getWindows().Reduce(reduce) }, formatError("Reduce", "int")},
		{"MinBy", func(in testInputs) { in.getWindows().MinBy(compare) }, formatError("MinBy", namedType)},
		{"MaxBy", func(in testInputs) { in.getWindows().MaxBy(compareAny) }, formatError("MaxBy", "interface {}")},
		{"Top", func(in testInputs) { in.getWindows().Top(2, compare) }, formatError("Top", namedType)},
		{"global Reduce", func(in testInputs) { in.getGlobalWindows().Reduce(reduce) }, formatError("Reduce", "int")},
		{"global MinBy", func(in testInputs) { in.getGlobalWindows().MinBy(compareAny) }, formatError("MinBy", "interface {}")},
		{"global MaxBy", func(in testInputs) { in.getGlobalWindows().MaxBy(compare) }, formatError("MaxBy", namedType)},
		{"global Top", func(in testInputs) { in.getGlobalWindows().Top(2, compareAny) }, formatError("Top", "interface {}")},
	})
}

const rejectedEvents topology.Tag[event] = "rejected"

// bindRejectedEvents is a setup function with the side output rejectedEvents.
func bindRejectedEvents[C topology.Scope](c C) func(event) error {
	rejectedEvents.Bind(c)
	return ignoreEvent
}

// operatorOptions has the methods of a stream type S that change an operator.
type operatorOptions[S any] interface {
	WithName(string) S
	WithParallelism(int) S
}

// assertOptionsAreRejected checks WithName and WithParallelism on a side output of the operator called parentName.
func assertOptionsAreRejected[S operatorOptions[S]](t *testing.T, name, parentName string, getSideOutput func(testInputs) S) {
	t.Helper()
	message := " is called on a side output, which has no operator of its own; call it on the main output of " + parentName +
		" at SITE, or on the operator or the sink that reads the side output"
	runValidationCases(t, []validationCase{
		{name + " WithName", func(in testInputs) { getSideOutput(in).WithName("renamed") }, "WithName" + message},
		{name + " WithParallelism", func(in testInputs) { getSideOutput(in).WithParallelism(2) }, "WithParallelism" + message},
	})
}

func TestOperatorOptionsAreRejectedOnSideOutputs(t *testing.T) {
	type (
		nonKeyed = topology.Stream[event]
		keyed    = topology.KeyedStream[string, event]
		global   = topology.GlobalStream[event]
		failures = topology.Stream[topology.Failure]
	)
	process := func(in testInputs) keyed {
		return in.keyed.Process(bindRejectedEvents[*topology.KeyedContext[string, event]]).WithName("parent")
	}
	getSide := func(in testInputs) keyed { return process(in).Side(rejectedEvents) }
	assertOptionsAreRejected(t, "keyed Side", "parent", getSide)
	assertOptionsAreRejected(t, "non-keyed Side", "process", func(in testInputs) nonKeyed {
		return in.nonKeyed.Process(bindRejectedEvents[*topology.Context[event]]).Side(rejectedEvents)
	})
	assertOptionsAreRejected(t, "global Side", "process", func(in testInputs) global {
		return in.global.Process(bindRejectedEvents[*topology.GlobalContext[event]]).Side(rejectedEvents)
	})
	assertOptionsAreRejected(t, "Side then Unkeyed", "parent", func(in testInputs) nonKeyed { return getSide(in).Unkeyed() })
	assertOptionsAreRejected(t, "Unkeyed then Side", "parent", func(in testInputs) nonKeyed { return process(in).Unkeyed().Side(rejectedEvents) })
	assertOptionsAreRejected(t, "Side then WithEventTime", "parent", func(in testInputs) keyed { return getSide(in).WithEventTime(event.time, 0) })
	assertOptionsAreRejected(t, "Side then WithCodec", "parent", func(in testInputs) keyed { return getSide(in).WithCodec(codec.JSON) })

	getLate := func(in testInputs) keyed {
		windows := in.getWindows()
		windows.Count().WithName("parent")
		return windows.Late()
	}
	assertOptionsAreRejected(t, "Late", "parent", getLate)
	assertOptionsAreRejected(t, "Late then Unkeyed", "parent", func(in testInputs) nonKeyed { return getLate(in).Unkeyed() })
	assertOptionsAreRejected(t, "Late then WithEventTime", "parent", func(in testInputs) keyed { return getLate(in).WithEventTime(event.time, 0) })
	assertOptionsAreRejected(t, "Late of an equal window", "window", func(in testInputs) global {
		in.getGlobalWindows().Count()
		return in.getGlobalWindows().Late()
	})
	for side := range 2 {
		assertOptionsAreRejected(t, fmt.Sprint("Late of join input ", side), "parent", func(in testInputs) keyed {
			pairs := in.keyed.Interval(in.keyed, 0, 0)
			pairs.Join(addEventTimes).WithName("parent")
			left, right := pairs.Late()
			return []keyed{left, right}[side]
		})
	}

	getFailures := func(in testInputs) failures { return readTexts(in.job, "other").WithName("parent").Failures() }
	assertOptionsAreRejected(t, "Failures", "parent", getFailures)
	assertOptionsAreRejected(t, "Failures of a table", "parent", func(in testInputs) failures {
		return readTextTable(in.job, "other").WithName("parent").Failures()
	})
	assertOptionsAreRejected(t, "Failures then Unkeyed", "parent", func(in testInputs) failures { return getFailures(in).Unkeyed() })
	assertOptionsAreRejected(t, "Unkeyed then Failures", "parent", func(in testInputs) failures {
		return in.keyed.TryMap(func(e event) (event, error) { return e, nil }).WithName("parent").Unkeyed().Failures()
	})
	assertOptionsAreRejected(t, "Failures then WithEventTime", "parent", func(in testInputs) failures {
		return getFailures(in).WithEventTime(func(topology.Failure) time.Time { return time.Time{} }, 0)
	})
	assertOptionsAreRejected(t, "Map, WithEventTime then Failures", "event-time", func(in testInputs) failures {
		return kafkaio.Read(in.job, "other", codec.JSON[event]).Map(getSelf).WithEventTime(event.time, 0).Failures()
	})

	runValidationCases(t, []validationCase{{
		"Side then ToTable",
		func(in testInputs) { topology.ToTable(getSide(in)).WithName("renamed") },
		"WithName is called on a side output, which has no operator of its own; call it on the main output of parent at SITE, " +
			"or on the operator or the sink that reads the side output",
	}})
}

// The failures of a source and of its WithEventTime are merged by a union, which is an operator of their own.
func TestNameOfMergedFailuresDoesNotRenameTheSource(t *testing.T) {
	d := millracetest.New(t, func(job *topology.Job) {
		events := kafkaio.Read(job, "in", codec.JSON[event]).WithName("source").WithEventTime(event.time, 0)
		writeOut(events.Failures().WithName("invalid").Map(func(f topology.Failure) string { return f.Operator }))
	})
	d.Send("in", millracetest.Raw("{"))
	d.Expect("out", "source")
}

func TestOperatorThatReadsASideOutputTakesOptions(t *testing.T) {
	build := func(job *topology.Job) {
		numbers := readTexts(job, "in").TryMap(strconv.Atoi).WithName("parse")
		operatorNames := numbers.Failures().
			Map(func(f topology.Failure) string { return f.Operator }).WithName("describe").WithParallelism(3)
		writeOut(operatorNames)
	}
	p, err := buildPlan(build, plan.Options{})
	testutil.NoError(t, err)
	var stages []string
	for _, stage := range p.Stages {
		var names []string
		for _, op := range stage.Operators {
			names = append(names, op.Node.Label())
		}
		stages = append(stages, fmt.Sprint(stage.Parallelism, ": ", strings.Join(names, " ")))
	}
	wantEqual(t, "the parallelism and operators of each stage", stages, []string{"0: read parse parallelism", "3: parallelism describe write"})

	d := millracetest.New(t, build)
	d.Send("in", "1", "x")
	d.Expect("out", "parse")
}
