package sim_test

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"maps"
	"slices"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/millrace-go/millrace/codec"
	"github.com/millrace-go/millrace/internal/record"
	"github.com/millrace-go/millrace/kafkaio"
	"github.com/millrace-go/millrace/statestore"
	"github.com/millrace-go/millrace/topology"
)

// operator adds a step to a job, and computes its model with sequential code.
type operator struct {
	name    string
	accepts func(stream) bool
	apply   func(*generator, stream) stream
}

var operators = []operator{
	{"map", nil, addMap},
	{"filter", nil, func(_ *generator, s stream) stream {
		m := s.model
		m.records = slices.DeleteFunc(slices.Clone(m.records), func(r modelRecord) bool { return !passesFilter(r.event) })
		return stream{m, applyByKind(s, applyFilter, applyFilter, applyFilter)}
	}},
	{"flat-map", nil, addFlatMap},
	{"try-map", nil, addTryMap},
	{"map-async", nil, addMapAsync},
	{"side output", nil, addSideOutput},
	{"two outputs", isKeyed, addTwoOutputs},
	{"key-by", nil, addKeyBy},
	{"key-by", isPlain, addKeyBy},
	{"key-by", isPlain, addKeyBy},
	{"shuffle", nil, func(g *generator, s stream) stream {
		return stream{
			s.rekey(unordered, func(event) string { return "" }),
			s.unkeyed().Shuffle().WithName(g.newName("shuffle")).WithParallelism(1 + g.IntN(3)),
		}
	}},
	{"unkeyed", isKeyed, func(_ *generator, s stream) stream {
		return stream{s.rekey(unordered, func(event) string { return "" }), s.unkeyed()}
	}},
	{"global", func(s stream) bool { return isPlain(s) || isKeyed(s) }, func(g *generator, s stream) stream {
		return stream{
			s.rekey(s.order/totallyOrdered*totallyOrdered, func(event) string { return "" }),
			s.unkeyed().Global().WithName(g.newName("global")),
		}
	}},
	{"union", nil, addUnion},
	{"co-map", nil, addCoFlatMap},
	{"rolling", stream.isOrderedByKey, addRolling},
	{"rolling", stream.isOrderedByKey, addRolling},
	{"rolling with TTL", isOrderedByKeyWithTime, addRollingWithTTL},
	{"final count with TTL", isOrderedByKeyWithTime, addFinalCountWithTTL},
	{"total with TTL as of", isKeyedWithTime, addExpiringTotalJoin},
	{"state as of", isKeyedWithTime, addStateJoin},
	{"latest only", isKeyed, addLatestOnly},
	{"count", isKeyed, addCount},
	{"list state", stream.isOrderedByKey, addListState},
	{"map state", stream.isStateful, addMapState},
	{"event timers", func(s stream) bool { return s.isStateful() && s.hasEventTime }, addEventTimers},
	{"two inputs", func(s stream) bool { return isKeyed(s) && s.hasEventTime }, addTwoInputs},
	{"window", isStatefulWithTime, addWindow},
	{"window", isStatefulWithTime, addWindow},
	{"window", isStatefulWithTime, addWindow},
	{"ordered window", isOrderedByKeyWithTime, addOrderedWindow},
	{"count window", stream.isOrderedByKey, addCountWindow},
	{"interval join", isKeyedWithTime, addIntervalJoin},
	{"window join", isKeyedWithTime, addWindowJoin},
	{"unwindowed join", isKeyed, addSameKeyJoin},
	{"table join", isKeyedWithTime, addTableJoin},
	{"two tables", func(s stream) bool { return isKeyed(s) && s.isOrderedByKey() }, addTableTableJoin},
	{"clock timers", stream.isStateful, addClockTimers},
	{"batch order", isStatefulWithTime, addBatchOrderCheck},
	{"final count", isKeyed, addFinalCount},
	{"end hook", stream.isStateful, addEndHook},
	{"broadcast", func(s stream) bool { return isPlain(s) || isKeyed(s) }, addBroadcast},
}

// arrivalDependentOperators names the operators whose results depend on arrival order or on when they are emitted.
var arrivalDependentOperators = []string{
	"rolling", "rolling with TTL", "count", "list state", "ordered window", "count window", "two tables",
}

func isPlain(s stream) bool { return !s.isStateful() }
func isKeyed(s stream) bool {
	_, ok := s.flow.(keyedStream)
	return ok
}

func scrambleValue(e event) event {
	e.Value = (e.Value*31 + 7) % 101
	return e
}
func passesFilter(e event) bool { return e.Value%5 != 0 }
func expandEvent(e event) iter.Seq[event] {
	return slices.Values([]event{e, {e.Name, e.Value + 1, e.At}}[:(e.Value%3+3)%3])
}

func addMap(_ *generator, s stream) stream {
	return stream{
		s.flatMap(func(r modelRecord) []event { return []event{scrambleValue(r.event)} }),
		applyByKind(s,
			func(f plainStream) plainStream { return f.Map(scrambleValue) },
			func(f keyedStream) keyedStream { return f.Map(scrambleValue) },
			func(f globalStream) globalStream { return f.Map(scrambleValue) }),
	}
}

func applyFilter[S interface{ Filter(func(event) bool) S }](f S) S {
	return f.Filter(passesFilter)
}

func addFlatMap(_ *generator, s stream) stream {
	return stream{
		s.flatMap(func(r modelRecord) []event { return slices.Collect(expandEvent(r.event)) }),
		applyByKind(s,
			func(f plainStream) plainStream { return f.FlatMap(expandEvent) },
			func(f keyedStream) keyedStream { return f.FlatMap(expandEvent) },
			func(f globalStream) globalStream { return f.FlatMap(expandEvent) }),
	}
}

// addMapAsync adds an asynchronous map that fails with a transient error on every 50th call.
func addMapAsync(g *generator, s stream) stream {
	options := topology.Async{InFlight: 1 + g.IntN(5)}
	var callCount atomic.Int64
	mapEvent := func(_ context.Context, e event) (event, error) {
		if callCount.Add(1)%50 == 0 {
			return e, topology.Transient(errors.New("transient failure"))
		}
		return scrambleValue(e), nil
	}
	return stream{
		s.flatMap(func(r modelRecord) []event { return []event{scrambleValue(r.event)} }),
		applyByKind(s,
			func(f plainStream) plainStream { return f.MapAsync(mapEvent, options) },
			func(f keyedStream) keyedStream { return f.MapAsync(mapEvent, options) },
			func(f globalStream) globalStream { return f.MapAsync(mapEvent, options) }),
	}
}

func addUnion(g *generator, s stream) stream {
	other := g.drawSecondInput(s, false)
	name := g.newName("union")
	return stream{
		s.concat(other.model),
		applyByKind(s,
			func(f plainStream) plainStream { return f.Union(other.flow.(plainStream)).WithName(name) },
			func(f keyedStream) keyedStream { return f.Union(other.flow.(keyedStream)).WithName(name) },
			func(f globalStream) globalStream { return f.Union(other.flow.(globalStream)).WithName(name) }),
	}
}

func addCoFlatMap(g *generator, s stream) stream {
	other := g.drawSecondInput(s, false)
	name := g.newName("co")
	first := s.flatMap(func(r modelRecord) []event { return []event{scrambleValue(r.event)} })
	second := other.flatMap(func(r modelRecord) []event { return slices.Collect(expandEvent(r.event)) })
	mapFirst := func(e event) iter.Seq[event] { return slices.Values([]event{scrambleValue(e)}) }
	return stream{
		first.concat(second),
		applyByKind(s,
			func(f plainStream) plainStream {
				return f.CoFlatMap(other.flow.(plainStream), mapFirst, expandEvent).WithName(name)
			},
			func(f keyedStream) keyedStream {
				return f.CoFlatMap(other.flow.(keyedStream), mapFirst, expandEvent).WithName(name)
			},
			func(f globalStream) globalStream {
				return f.CoFlatMap(other.flow.(globalStream), mapFirst, expandEvent).WithName(name)
			}),
	}
}

func (m model) concat(other model) model {
	return model{records: slices.Concat(m.records, other.records), hasEventTime: m.hasEventTime && other.hasEventTime}
}

func (m model) rekey(o ordering, key func(event) string) model {
	m.records = slices.Clone(m.records)
	m.order = o
	for i := range m.records {
		m.records[i].key = key(m.records[i].event)
	}
	return m
}

func (s stream) unkeyed() plainStream {
	switch f := s.flow.(type) {
	case keyedStream:
		return f.Unkeyed()
	case globalStream:
		return f.Unkeyed()
	}
	return s.flow.(plainStream)
}

func addKeyBy(g *generator, s stream) stream {
	key := func(e event) string { return e.Name }
	order := unordered
	if s.order == totallyOrdered || s.order == orderedByName {
		order = orderedByKey
	}
	if n := 1 + g.Int64N(20); g.IntN(3) == 0 {
		key = func(e event) string { return strconv.FormatInt(e.Value%n, 10) }
		order = s.order / totallyOrdered * orderedByKey
	}
	return stream{s.rekey(order, key), s.unkeyed().KeyBy(key).WithName(g.newName("key"))}
}

// addTryMap rejects some records, and fails with a transient error on others.
func addTryMap(g *generator, s stream) stream {
	readsFailures := g.IntN(2) == 0
	f := s.unkeyed().TryMap(func(e event) (event, error) {
		switch {
		case g.IntN(20) == 0:
			return e, topology.Transient(errors.New("transient failure"))
		case !passesFilter(e):
			return e, errors.New("rejected")
		}
		return e, nil
	})
	m := s.rekey(unordered, func(event) string { return "" })
	failures := model{}
	m.records = slices.DeleteFunc(m.records, func(r modelRecord) bool {
		if !passesFilter(r.event) {
			failures.records = append(failures.records, modelRecord{Name: "rejected"})
		}
		return !passesFilter(r.event)
	})
	if readsFailures {
		g.addSink(stream{failures, f.Failures().Map(func(f topology.Failure) event { return event{Name: f.Error} })})
	} else {
		g.deadLetterCount += len(failures.records)
	}
	return stream{m, f}
}

const sideTag topology.Tag[event] = "side"

func addSideOutput(g *generator, s stream) stream {
	main := stream{s.model, g.addProcess(s, func(c processContext, _ stateScope) func(event) error {
		emitSide := sideTag.Bind(c)
		return func(e event) error {
			c.Emit(e)
			emitSide(scrambleValue(e))
			if g.IntN(300) == 0 {
				return topology.Transient(errors.New("transient failure after emitting"))
			}
			return nil
		}
	})}
	g.addSink(stream{
		s.flatMap(func(r modelRecord) []event { return []event{scrambleValue(r.event)} }),
		applyByKind(main,
			func(f plainStream) plainStream { return f.Side(sideTag) },
			func(f keyedStream) keyedStream { return f.Side(sideTag) },
			func(f globalStream) globalStream { return f.Side(sideTag) }),
	})
	return main
}

func addTwoOutputs(g *generator, s stream) stream {
	first, second := s.flow.(keyedStream).ProcessTwoOutput(func(c keyedContext, emitB func(event)) func(event) error {
		return func(e event) error {
			c.Emit(e)
			emitB(event{c.Key(), e.Value, 0})
			return nil
		}
	})
	first.WithName(g.newName("split"))
	g.addSink(stream{s.model, first})
	return stream{s.flatMap(func(r modelRecord) []event { return []event{{r.key, r.Value, 0}} }), second}
}

func mixEvents(a, b event) event    { return event{b.Name, (3*a.Value + b.Value) % 1009, a.At} }
func getEventValue(e event) int64   { return e.Value }
func getValueField(e *event) *int64 { return &e.Value }

// reducers are the models of the cases in applyRollingAggregate.
var reducers = []func(a, b event) event{
	mixEvents,
	func(a, b event) event {
		a.Value += b.Value
		return a
	},
	func(a, b event) event {
		a.Value = min(a.Value, b.Value)
		return a
	},
	func(a, b event) event {
		a.Value = max(a.Value, b.Value)
		return a
	},
	func(a, b event) event { return map[bool]event{true: b, false: a}[b.Value < a.Value] },
	func(a, b event) event { return map[bool]event{true: b, false: a}[b.Value >= a.Value] },
}

// applyRollingAggregate adds the aggregate whose model is reducers[caseIndex] to the keyed or global stream s.
func applyRollingAggregate(s stream, caseIndex int, name string, options ...topology.AggregateOption) any {
	return applyByKind(s, nil,
		func(f keyedStream) keyedStream { return applyKeyedAggregate(f, caseIndex, options).WithName(name) },
		func(f globalStream) globalStream { return applyGlobalAggregate(f, caseIndex, options).WithName(name) })
}

func applyKeyedAggregate(f keyedStream, caseIndex int, options []topology.AggregateOption) keyedStream {
	switch caseIndex {
	case 0:
		return f.Reduce(mixEvents, options...)
	case 1:
		return f.Sum(getValueField, options...)
	case 2:
		return f.Min(getValueField, options...)
	case 3:
		return f.Max(getValueField, options...)
	case 4:
		return f.MinBy(getEventValue, options...)
	default:
		return f.MaxBy(getEventValue, append(options, topology.KeepNewer)...)
	}
}

func applyGlobalAggregate(f globalStream, caseIndex int, options []topology.AggregateOption) globalStream {
	switch caseIndex {
	case 0:
		return f.Reduce(mixEvents, options...)
	case 1:
		return f.Sum(getValueField, options...)
	case 2:
		return f.Min(getValueField, options...)
	case 3:
		return f.Max(getValueField, options...)
	case 4:
		return f.MinBy(getEventValue, options...)
	default:
		return f.MaxBy(getEventValue, append(options, topology.KeepNewer)...)
	}
}

func addRolling(g *generator, s stream) stream {
	caseIndex := g.IntN(len(reducers))
	return stream{s.reduceByKey(reducers[caseIndex]), applyRollingAggregate(s, caseIndex, g.newName("rolling"))}
}

// addLatestOnly writes its result to a sink and returns s, because the results that LatestOnly skips are not
// deterministic.
func addLatestOnly(g *generator, s stream) stream {
	sums := s.flow.(keyedStream).Fold(addValues, topology.LatestOnly).WithName(g.newName("latest"))
	m := s.mapGroups(orderedByKey, false, func(_ string, records []modelRecord) []modelRecord {
		return []modelRecord{{Value: sumValues(records)}}
	})
	m.lastOnly = true
	g.addSink(stream{m, sums.Process(func(c keyedContext) func(event) error {
		return func(e event) error {
			if s.hasEventTime && !c.Time().After(c.Watermark()) {
				panic("a buffered result is late")
			}
			c.Emit(e)
			return nil
		}
	}).WithName(g.newName("check"))})
	return s
}

func addFinalCount(g *generator, s stream) stream {
	in := addKeyBy(g, s)
	counts := in.flow.(keyedStream).Count(topology.LatestOnly).WithName(g.newName("count"))
	m := in.mapGroups(orderedByKey, false, func(_ string, records []modelRecord) []modelRecord {
		return []modelRecord{{Value: int64(len(records))}}
	})
	m.lastOnly = g.mode != batchMode
	g.addSink(stream{m, counts.Map(func(n int64) event { return event{Value: n} })})
	return s
}

// addBatchOrderCheck panics in batch mode unless records arrive grouped by key and sorted by event time.
func addBatchOrderCheck(g *generator, s stream) stream {
	return stream{s.model, g.addProcess(s, func(c processContext, s stateScope) func(event) error {
		var seen []string
		latest := statestore.NewValue[int64](s, "latest")
		return func(e event) error {
			before, ok := latest.Lookup()
			seen = slices.Compact(append(seen, s.key()))
			if g.mode == batchMode &&
				(ok && c.Time().UnixMilli() < before || slices.Contains(seen[:len(seen)-1], s.key())) {
				panic(fmt.Sprintf("%+v comes after time %d and the keys %q", e, before, seen))
			}
			latest.Set(c.Time().UnixMilli())
			c.Emit(e)
			return nil
		}
	})}
}

func sumValues(records []modelRecord) (n int64) {
	for _, r := range records {
		n += r.Value
	}
	return n
}

func addCount(g *generator, s stream) stream {
	counts := s.flow.(keyedStream).Count().WithName(g.newName("count"))
	return stream{s.mapGroups(orderedByKey, s.hasEventTime && s.isOrderedByKey(), func(key string, records []modelRecord) []modelRecord {
		for i := range records {
			records[i].event = event{key, int64(i + 1), 0}
		}
		return records
	}), counts.MapKeyed(func(key string, n int64) event { return event{key, n, 0} })}
}

// addListState folds each group of size consecutive events of a key into one event.
func addListState(g *generator, s stream) stream {
	size := 1 + g.IntN(25)
	fold := func(events []event) (out event) {
		for _, e := range events {
			out = mixEvents(out, e)
		}
		return out
	}
	return stream{s.mapGroups(s.order, s.hasEventTime, func(_ string, records []modelRecord) (out []modelRecord) {
		var events []event
		for _, r := range records {
			events = append(events, r.event)
			if len(events) == size {
				out = append(out, modelRecord{event: fold(events), time: r.time})
				events = nil
			}
		}
		return out
	}), g.addProcess(s, func(c processContext, s stateScope) func(event) error {
		list := statestore.NewList[event](s, "list")
		return func(e event) error {
			list.Append(e)
			if len(slices.Collect(list.All())) == size {
				c.Emit(fold(slices.Collect(list.All())))
				list.Clear()
			}
			return nil
		}
	})}
}

// addMapState emits every second occurrence of a value, so it sets and deletes map entries continually.
func addMapState(g *generator, s stream) stream {
	return stream{s.mapGroups(unordered, false, func(key string, records []modelRecord) (out []modelRecord) {
		seen := map[int64]int{}
		for _, r := range records {
			seen[r.Value%4]++
			if seen[r.Value%4]%2 == 1 {
				out = append(out, modelRecord{event: event{key, r.Value % 4, 0}})
			}
		}
		return out
	}), g.addProcess(s, func(c processContext, s stateScope) func(event) error {
		seen := statestore.NewMap[int64, bool](s, "seen")
		return func(e event) error {
			if seen.Get(e.Value % 4) {
				seen.Delete(e.Value % 4)
			} else {
				seen.Set(e.Value%4, true)
				c.Emit(event{s.key(), e.Value % 4, 0})
			}
			return nil
		}
	})}
}

// modelBucketSums is the model of newBucketHandler: the sum of each key's values in each span of event time.
func modelBucketSums(m model, span int64) model {
	return m.mapGroups(orderedByKey, true, func(key string, records []modelRecord) (out []modelRecord) {
		sums := map[int64]int64{}
		for _, r := range records {
			sums[getBucketEnd(r.time, span)] += r.Value
		}
		for _, last := range slices.Sorted(maps.Keys(sums)) {
			out = append(out, modelRecord{event: event{key, sums[last], last}, time: last})
		}
		return out
	})
}

func getBucketEnd(t, span int64) int64 { return t - (t%span+span)%span + span - 1 }

// newBucketHandler sums values per span of event time, and emits each sum from a timer. With useTTL, a TTL deletes the
// sum instead of the timer. The "alarm" timer is always deleted before it is due, and must never fire.
func newBucketHandler(c processContext, s stateScope, span int64, useTTL bool) func(event) error {
	sums := statestore.NewMap[int64, int64](s, "sums")
	if useTTL {
		sums.WithEventTTL(time.Duration(span) * time.Millisecond)
	}
	alarm := s.EventTimer("alarm", func(time.Time) error { return errors.New("a deleted timer fired") })
	due := s.EventTimer("due", func(at time.Time) error {
		c.Emit(event{s.key(), sums.Get(at.UnixMilli()), at.UnixMilli()})
		alarm.Delete(at.Add(time.Millisecond))
		if !useTTL {
			sums.Delete(at.UnixMilli())
		}
		return nil
	})
	return func(e event) error {
		last := getBucketEnd(c.Time().UnixMilli(), span)
		sums.Set(last, sums.Get(last)+e.Value)
		due.Set(time.UnixMilli(last))
		alarm.Set(time.UnixMilli(last + 1))
		return nil
	}
}

func addEventTimers(g *generator, s stream) stream {
	span := 2 + g.Int64N(100)
	useTTL := g.IntN(2) == 0
	return stream{
		modelBucketSums(s.model, span),
		g.addProcess(s, func(c processContext, s stateScope) func(event) error { return newBucketHandler(c, s, span, useTTL) }),
	}
}

func addTwoInputs(g *generator, s stream) stream {
	other := g.drawSecondInput(s, true)
	span := 2 + g.Int64N(100)
	m := s.concat(other.flatMap(func(r modelRecord) []event { return []event{scrambleValue(r.event)} }))
	return stream{modelBucketSums(m, span), s.flow.(keyedStream).ProcessTwoInput(other.flow.(keyedStream), func(c keyedContext) (a, b func(event) error) {
		add := newBucketHandler(c, stateScope{c, c.Key}, span, false)
		return add, func(e event) error { return add(scrambleValue(e)) }
	}).WithName(g.newName("two")).WithParallelism(1 + g.IntN(4))}
}

// addClockTimers buffers events until a processing-time timer fires or the input ends.
func addClockTimers(g *generator, s stream) stream {
	m := s.model
	m.hasEventTime = false
	return stream{m, g.addProcess(s, func(c processContext, s stateScope) func(event) error {
		buffered := statestore.NewList[event](s, "held")
		release := func() error {
			for e := range buffered.All() {
				c.Emit(e)
			}
			buffered.Clear()
			return nil
		}
		c.OnEnd(release)
		timer := s.ClockTimer("release", func(time.Time) error { return release() })
		return func(e event) error {
			buffered.Append(e)
			timer.Set(c.Now().Add(300 * time.Millisecond))
			return nil
		}
	})}
}

func addEndHook(g *generator, s stream) stream {
	m := s.mapGroups(orderedByKey, false, func(key string, records []modelRecord) []modelRecord {
		return []modelRecord{{event: event{key, sumValues(records), 0}}}
	})
	if !isKeyed(s) && len(m.records) == 0 {
		m.records = []modelRecord{{}} // a global end hook runs even without input
	}
	return stream{m, g.addProcess(s, func(c processContext, s stateScope) func(event) error {
		total := statestore.NewValue[int64](s, "total")
		c.OnEnd(func() error {
			c.Emit(event{s.key(), total.Get(), 0})
			return nil
		})
		return func(e event) error {
			total.Set(total.Get() + e.Value)
			return nil
		}
	})}
}

// addBroadcast looks up each event in a broadcast table, which must be fully loaded first.
func addBroadcast(g *generator, s stream) stream {
	topic := g.newName("table")
	table := map[string]int64{}
	g.partitions[topic] = 1 + g.Int32N(3)
	for range g.IntN(60) {
		key := fmt.Sprint("n", g.IntN(12))
		v := g.Int64N(100)
		o := record.Outgoing{
			Topic: topic,
			Route: record.ByKey,
			Key:   []byte(key),
			Value: strconv.AppendInt(nil, v, 10),
			Time:  record.NoTime,
		}
		table[key] = v
		if v < 20 {
			table[key] = 0
			o.Value = nil
		}
		g.input = append(g.input, o)
	}
	state := kafkaio.ReadTable(g.job, topic, codec.String, codec.JSON[int64]).Broadcast()
	name := g.newName("lookup")
	lookup := func(c processContext, table statestore.View[string, int64]) func(event) error {
		return func(e event) error {
			v, _ := table.Lookup(e.Name)
			c.Emit(event{e.Name, e.Value + v, e.At})
			return nil
		}
	}
	m := s.flatMap(func(r modelRecord) []event { return []event{{r.Name, r.Value + table[r.Name], r.At}} })
	return stream{m, applyByKind(s, func(f plainStream) plainStream {
		return f.ProcessBroadcast(state,
			func(c plainContext, t statestore.View[string, int64]) func(event) error { return lookup(c, t) }).
			WithName(name)
	}, func(f keyedStream) keyedStream {
		return f.ProcessBroadcast(state,
			func(c keyedContext, t statestore.View[string, int64]) func(event) error { return lookup(c, t) }).
			WithName(name)
	}, nil)}
}
