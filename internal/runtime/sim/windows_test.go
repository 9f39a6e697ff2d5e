package sim_test

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/millrace-go/millrace/codec"
	"github.com/millrace-go/millrace/internal/record"
	"github.com/millrace-go/millrace/topology"
)

func isStatefulWithTime(s stream) bool { return s.isStateful() && s.hasEventTime }
func isKeyedWithTime(s stream) bool    { return isKeyed(s) && s.hasEventTime }

// allowsSessions reports whether sessions may be drawn for m. Records may touch one only with boundaryTimes.
func (g *generator) allowsSessions(m model) bool {
	return g.features[boundaryTimes] || !slices.ContainsFunc(m.records, func(r modelRecord) bool { return r.time%2 != 0 })
}

func toDuration(n int64) time.Duration { return time.Duration(n) * time.Millisecond }

// modelWindow is a window with its records in arrival order.
type modelWindow struct {
	start, end int64
	records    []modelRecord
}

// drawAssigner returns a random window assigner and its brute-force model.
func (g *generator) drawAssigner(allowSessions bool) (topology.Assigner, func([]modelRecord) []modelWindow) {
	size := 1 + g.Int64N(120)
	gap := size/4*2 + 1 // odd, so that with even event times no record falls exactly on a session's end
	if g.features[boundaryTimes] {
		size = (size/timeGrid + 1) * timeGrid
		gap = (size/timeGrid/3 + 1) * timeGrid
	}
	if allowSessions && g.IntN(3) == 0 {
		return topology.Session(toDuration(gap)), func(records []modelRecord) (out []modelWindow) {
			for _, r := range slices.SortedStableFunc(slices.Values(records), func(a, b modelRecord) int {
				return cmp.Compare(a.time, b.time)
			}) {
				if len(out) == 0 || r.time > out[len(out)-1].end {
					out = append(out, modelWindow{start: r.time})
				}
				last := &out[len(out)-1]
				last.end = r.time + gap
				last.records = append(last.records, r)
			}
			return out
		}
	}
	slide := size
	if g.IntN(2) == 0 {
		slide = size/5 + 1 + g.Int64N(size+20)
	}
	offset := g.Int64N(2*slide-1) - slide + 1
	if g.features[boundaryTimes] {
		offset = offset / timeGrid * timeGrid
	}
	return topology.Sliding(toDuration(size), toDuration(slide)).WithOffset(toDuration(offset)), func(records []modelRecord) (out []modelWindow) {
		byStart := map[int64][]modelRecord{}
		for _, r := range records {
			for start := r.time; start > r.time-size; start-- {
				if (start-offset)%slide == 0 {
					byStart[start] = append(byStart[start], r)
				}
			}
		}
		for _, start := range slices.Sorted(maps.Keys(byStart)) {
			out = append(out, modelWindow{start, start + size, byStart[start]})
		}
		return out
	}
}

func modelWindows(m model, assignWindows func([]modelRecord) []modelWindow, value func([]modelRecord) int64) model {
	return m.mapGroups(orderedByKey, true, func(key string, records []modelRecord) (out []modelRecord) {
		for _, w := range assignWindows(records) {
			out = append(out, modelRecord{event: event{key, value(w.records), w.start}, time: w.end - 1})
		}
		return out
	})
}

func isFinalResult[K comparable](r topology.Result[K, int64]) bool { return !r.Early }

func toResultEvent[K comparable](r topology.Result[K, int64]) event {
	key, _ := any(r.Key).(string)
	return event{key, r.Value, r.Start.UnixMilli()}
}

func toValueResult[K comparable](r topology.Result[K, event]) topology.Result[K, int64] {
	return topology.Result[K, int64]{Key: r.Key, Start: r.Start, Value: r.Value.Value, Early: r.Early}
}

func toSumResult[K comparable](r topology.Result[K, []int64]) topology.Result[K, int64] {
	result := topology.Result[K, int64]{Key: r.Key, Start: r.Start, Early: r.Early}
	for _, value := range r.Value {
		result.Value += value
	}
	return result
}

func appendValue(values []int64, e event) []int64 { return append(values, e.Value) }
func concatValues(a, b []int64) []int64           { return append(a, b...) }

func addValues(sum, e event) event {
	sum.Value += e.Value
	return sum
}

func emitWindowSum[K comparable](c *topology.WindowContext[K, topology.Result[K, int64]], events []event) error {
	result := topology.Result[K, int64]{Key: c.Key(), Start: c.Start(), Early: c.Early()}
	for _, e := range events {
		result.Value += e.Value
	}
	c.Emit(result)
	return nil
}

// windowValues are the models of the cases in applyKeyedWindow and applyGlobalWindow.
var windowValues = []func([]modelRecord) int64{
	func(records []modelRecord) int64 { return int64(len(records)) },
	sumValues, sumValues, sumValues, sumValues,
	func(records []modelRecord) int64 {
		return slices.MaxFunc(records, func(a, b modelRecord) int { return cmp.Compare(a.Value, b.Value) }).Value
	},
}

// windowedStream has the option methods common to Windowed and GlobalWindowed.
type windowedStream[W any] interface {
	WithLateness(time.Duration) W
	WithEarlyResults(time.Duration) W
}

func drawWindowOptions[W windowedStream[W]](g *generator, w W) W {
	w = w.WithLateness(toDuration(g.Int64N(2) * 40))
	if g.IntN(5) == 0 {
		w = w.WithEarlyResults(100 * time.Millisecond)
	}
	return w
}

type (
	keyedResults  = topology.KeyedStream[string, topology.Result[string, int64]]
	globalResults = topology.GlobalStream[topology.Result[struct{}, int64]]
)

func applyKeyedWindow(g *generator, f keyedStream, assigner topology.Assigner, caseIndex int) keyedStream {
	w := drawWindowOptions(g, f.Window(assigner))
	name := g.newName("window")
	var results keyedResults
	switch caseIndex {
	case 0:
		results = w.Count().WithName(name)
	case 1:
		results = w.SumOf(getEventValue).WithName(name)
	case 2:
		results = w.Aggregate(appendValue, concatValues).
			WithName(name).
			WithAccumulatorCodec(codec.JSON[[]int64]).
			Map(toSumResult)
	case 3:
		results = w.Reduce(addValues).WithName(name).Map(toValueResult)
	case 4:
		results = w.ProcessWindow(emitWindowSum[string]).WithName(name)
	default:
		results = w.MaxOf(getEventValue).WithName(name)
	}
	return results.Filter(isFinalResult).Map(toResultEvent)
}

func applyGlobalWindow(g *generator, f globalStream, assigner topology.Assigner, caseIndex int) globalStream {
	w := drawWindowOptions(g, f.Window(assigner))
	name := g.newName("window")
	var results globalResults
	switch caseIndex {
	case 0:
		results = w.Count().WithName(name)
	case 1:
		results = w.SumOf(getEventValue).WithName(name)
	case 2:
		results = w.Aggregate(appendValue, concatValues).
			WithName(name).
			WithAccumulatorCodec(codec.JSON[[]int64]).
			Map(toSumResult)
	case 3:
		results = w.Reduce(addValues).WithName(name).Map(toValueResult)
	case 4:
		results = w.ProcessWindow(emitWindowSum[struct{}]).WithName(name)
	default:
		results = w.MaxOf(getEventValue).WithName(name)
	}
	return results.Filter(isFinalResult).Map(toResultEvent)
}

// addWindow often adds a repartition before the window, so that the plan has a combiner.
func addWindow(g *generator, s stream) stream {
	if isKeyed(s) && g.IntN(2) == 0 {
		s = addKeyBy(g, s)
	}
	assigner, assignWindows := g.drawAssigner(g.allowsSessions(s.model))
	caseIndex := g.IntN(len(windowValues))
	return stream{
		modelWindows(s.model, assignWindows, windowValues[caseIndex]),
		applyByKind(s, nil,
			func(f keyedStream) keyedStream { return applyKeyedWindow(g, f, assigner, caseIndex) },
			func(f globalStream) globalStream { return applyGlobalWindow(g, f, assigner, caseIndex) }),
	}
}

func mixAll(records []modelRecord) int64 {
	acc := records[0].event
	for _, r := range records[1:] {
		acc = mixEvents(acc, r.event)
	}
	return acc.Value
}

func emitMixedEvents[K comparable](c *topology.WindowContext[K, topology.Result[K, int64]], events []event) error {
	for _, e := range events[1:] {
		events[0] = mixEvents(events[0], e)
	}
	c.Emit(topology.Result[K, int64]{Key: c.Key(), Start: c.Start(), Value: events[0].Value})
	return nil
}

// applyOrderedWindow applies a function that depends on arrival order, either to an accumulator or to the buffered
// records.
func applyOrderedWindow(g *generator, s stream, assigner topology.Assigner) any {
	name := g.newName("window")
	usesAccumulator := g.IntN(2) == 0
	return applyByKind(s, nil, func(f keyedStream) keyedStream {
		var results keyedResults
		if usesAccumulator {
			results = f.Window(assigner).Reduce(mixEvents).WithName(name).Map(toValueResult)
		} else {
			results = f.Window(assigner).ProcessWindow(emitMixedEvents[string]).WithName(name)
		}
		return results.Filter(isFinalResult).Map(toResultEvent)
	}, func(f globalStream) globalStream {
		var results globalResults
		if usesAccumulator {
			results = f.Window(assigner).Reduce(mixEvents).WithName(name).Map(toValueResult)
		} else {
			results = f.Window(assigner).ProcessWindow(emitMixedEvents[struct{}]).WithName(name)
		}
		return results.Filter(isFinalResult).Map(toResultEvent)
	})
}

func addOrderedWindow(g *generator, s stream) stream {
	assigner, assignWindows := g.drawAssigner(false)
	return stream{modelWindows(s.model, assignWindows, mixAll), applyOrderedWindow(g, s, assigner)}
}

func addCountWindow(g *generator, s stream) stream {
	size := 1 + g.IntN(6)
	slide := []int{size, 1 + g.IntN(8)}[g.IntN(2)]
	m := modelWindows(s.model, func(records []modelRecord) (out []modelWindow) {
		for n := slide; n <= len(records); n += slide {
			out = append(out, modelWindow{start: record.NoTime, records: records[max(n-size, 0):n]})
		}
		return out
	}, mixAll)
	m.hasEventTime = false
	return stream{m, applyOrderedWindow(g, s, topology.SlidingCount(size, slide))}
}

func joinEvents(a, b *event) (out event) {
	out.Value = -1
	if a != nil {
		out.Name = a.Name
		out.Value = a.Value
	}
	if b != nil {
		out.Value = (3*out.Value + b.Value + 1) % 1009 // a sink replaces At
	}
	return out
}

// joinKind selects an inner, left or outer join.
type joinKind int

const (
	innerJoin joinKind = iota
	leftJoin
	outerJoin
)

// joinPairs adds a join of the given kind on p.
func joinPairs(g *generator, p topology.Pairs[string, event, event], kind joinKind) keyedStream {
	name := g.newName("join")
	switch kind {
	case innerJoin:
		return p.Join(func(a, b event) event { return joinEvents(&a, &b) }).WithName(name)
	case leftJoin:
		return p.LeftJoin(func(a event, b *event) event { return joinEvents(&a, b) }).WithName(name)
	default:
		return p.OuterJoin(joinEvents).WithName(name)
	}
}

// modelJoin is the nested-loop model of every join.
func modelJoin(lefts, rights []modelRecord, kind joinKind, match func(a, b modelRecord) bool) (out []modelRecord) {
	for _, a := range lefts {
		before := len(out)
		for _, b := range rights {
			if a.key == b.key && match(a, b) {
				out = append(out, modelRecord{joinEvents(&a.event, &b.event), a.key, max(a.time, b.time)})
			}
		}
		if kind != innerJoin && len(out) == before {
			out = append(out, modelRecord{joinEvents(&a.event, nil), a.key, a.time})
		}
	}
	for _, b := range rights {
		if kind == outerJoin && !slices.ContainsFunc(lefts, func(a modelRecord) bool { return a.key == b.key && match(a, b) }) {
			out = append(out, modelRecord{joinEvents(nil, &b.event), b.key, b.time})
		}
	}
	return out
}

func addIntervalJoin(g *generator, s stream) stream {
	other := g.drawSecondInput(s, true)
	lower := g.Int64N(80) - 50
	kind := joinKind(g.IntN(3))
	upper := lower + g.Int64N(40)
	joined := modelJoin(s.records, other.records, kind, func(a, b modelRecord) bool {
		return a.time+lower <= b.time && b.time <= a.time+upper
	})
	pairs := s.flow.(keyedStream).Interval(other.flow.(keyedStream), toDuration(lower), toDuration(upper))
	return stream{model{records: joined, hasEventTime: true}, joinPairs(g, pairs, kind)}
}

func addWindowJoin(g *generator, s stream) stream {
	other := g.drawSecondInput(s, true)
	kind := joinKind(g.IntN(3))
	a, assignWindows := g.drawAssigner(g.allowsSessions(s.concat(other.model)))
	right := other.flatMap(func(r modelRecord) []event { return []event{{"right", r.Value, r.At}} })
	m := s.concat(right).mapGroups(unordered, true, func(_ string, records []modelRecord) (out []modelRecord) {
		for _, w := range assignWindows(records) {
			isRight := func(r modelRecord) bool { return r.Name == "right" }
			lefts := slices.DeleteFunc(slices.Clone(w.records), isRight)
			rights := slices.DeleteFunc(slices.Clone(w.records), func(r modelRecord) bool { return !isRight(r) })
			for _, r := range modelJoin(lefts, rights, kind, func(modelRecord, modelRecord) bool { return true }) {
				r.time = w.end - 1
				out = append(out, r)
			}
		}
		return out
	})
	return stream{m, joinPairs(g, s.flow.(keyedStream).SameWindow(other.flow.(keyedStream), a), kind)}
}

func addSameKeyJoin(g *generator, s stream) stream {
	other := g.drawSecondInput(s, false)
	isSampled := func(e event) bool { return e.Value%16 == 3 }
	joined := modelJoin(s.records, other.records, innerJoin, func(_, b modelRecord) bool { return isSampled(b.event) })
	return stream{
		model{records: joined, hasEventTime: s.hasEventTime && other.hasEventTime},
		joinPairs(g, s.flow.(keyedStream).SameKey(other.flow.(keyedStream).Filter(isSampled)), innerJoin),
	}
}
