package sim_test

import (
	"encoding/json"
	"fmt"
	"maps"
	"math/rand/v2"
	"reflect"
	"slices"
	"time"

	"github.com/millrace-go/millrace/codec"
	"github.com/millrace-go/millrace/internal/record"
	"github.com/millrace-go/millrace/kafkaio"
	"github.com/millrace-go/millrace/statestore"
	"github.com/millrace-go/millrace/topology"
)

// event is the type of every stream in a random job.
type event struct {
	Name      string
	Value, At int64
}

func (e event) getTime() time.Time { return time.UnixMilli(e.At) }

// modelRecord is an event in the model, with its key and event time.
type modelRecord struct {
	event
	key  string
	time int64
}

// ordering is the part of a stream's order that is deterministic. An order-sensitive operator is applied only to
// streams whose ordering is strong enough.
type ordering int

const (
	unordered     ordering = iota
	orderedByName          // among events with one name
	orderedByKey           // among records with one key
	totallyOrdered
)

// model is the expected content of a stream.
type model struct {
	records      []modelRecord
	order        ordering
	hasEventTime bool // each record's event time is deterministic and not late
	lastOnly     bool // only each key's last record is deterministic
}

// stream is a stream of the job together with its model.
type stream struct {
	model
	flow any
}

type (
	plainStream  = topology.Stream[event]
	keyedStream  = topology.KeyedStream[string, event]
	globalStream = topology.GlobalStream[event]
)

func (s stream) isStateful() bool {
	_, ok := s.flow.(plainStream)
	return !ok
}
func (s stream) isOrderedByKey() bool { return s.isStateful() && s.order >= orderedByKey }

// generator builds a random job, its input and its expected output.
//
// It adds one or two sources, applies random operators to existing streams, and attaches sinks. Each step computes the
// model of its output with sequential code. A seed reproduces a job only while the sequence of random draws is
// unchanged.
type generator struct {
	*rand.Rand
	job        *topology.Job
	mode       runMode
	isPortable bool
	features   map[feature]bool
	// countWork reports one unit of work to the simulation, which interrupts the task with a commit after WorkPerEpoch
	// units.
	countWork       func()
	streams         []stream
	partitions      map[string]int32
	input           []record.Outgoing
	outputs         map[string]model
	deadLetterCount int
	nameCount       int
	steps           []string
	coverage        map[string]bool
}

const (
	maxOutOfOrderness = 30
	// timeGrid divides maxOutOfOrderness and, with boundaryTimes, all event times, gaps and sizes.
	timeGrid      = 10
	fastClockSkew = 240_000
)

var startTime = time.Unix(1e9, 0)

// generateJob adds random operators to job. If isPortable is set, it uses only operators whose results do not depend on
// the run mode.
func generateJob(job *topology.Job, r *rand.Rand, m runMode, isPortable bool) *generator {
	g := &generator{
		Rand:       r,
		mode:       m,
		job:        job,
		partitions: map[string]int32{},
		outputs:    map[string]model{},
		coverage:   map[string]bool{},
	}
	g.isPortable = isPortable
	g.features = drawFeatures(r)
	g.countWork = func() {}
	for _, f := range allFeatures {
		if g.features[f] {
			g.steps = append(g.steps, "feature "+string(f))
			g.coverage[string(f)] = true
		}
	}
	operators := g.getOperators()
	for range 1 + r.IntN(2) {
		g.streams = append(g.streams, g.addSource())
	}
	for added, want := 0, 3+r.IntN(8); added < want; {
		i := len(g.streams) - 1
		if r.IntN(5) == 0 {
			i = r.IntN(len(g.streams))
		}
		op := operators[r.IntN(len(operators))]
		in := g.streams[i]
		// Limit the input size, because chained joins would exhaust memory.
		isTooLarge := len(in.records) > 600 && r.IntN(20) > 0 || len(in.records) > 10_000
		if isTooLarge || op.accepts != nil && !op.accepts(in) || isPortable && slices.Contains(arrivalDependentOperators, op.name) {
			continue
		}
		g.steps = append(g.steps, fmt.Sprintf("s%d = %s(s%d)", len(g.streams), op.name, i))
		g.coverage[op.name] = true
		g.streams = append(g.streams, op.apply(g, in))
		added++
	}
	for i, s := range g.streams {
		if i == len(g.streams)-1 || r.IntN(3) == 0 {
			g.addSink(s)
		}
	}
	return g
}

func (g *generator) newName(kind string) string {
	g.nameCount++
	return fmt.Sprint(kind, g.nameCount)
}

// addSource adds a source topic with uneven partitions. Its events are out of order by at most maxOutOfOrderness, and
// some of its records cannot be decoded.
func (g *generator) addSource() stream {
	topic := g.newName("in")
	partitionCount := 1 + g.Int32N(3)
	g.partitions[topic] = partitionCount
	m := model{order: orderedByName, hasEventTime: true}
	if partitionCount == 1 {
		m.order = totallyOrdered
	}
	nameCount := 1 + g.IntN(12)
	clock := g.Int64N(200) - 100
	maxTimeStep := 1 + g.Int64N(20)
	clocks := g.drawClocks(partitionCount)
	for range g.IntN(200) {
		name := g.IntN(nameCount)
		outgoing := record.Outgoing{
			Topic: topic,
			Route: record.ToPartition(int32(name * name)),
			Time:  record.NoTime,
			Value: []byte("garbage"),
		}
		if g.IntN(40) == 0 {
			g.deadLetterCount++
		} else {
			clock += g.Int64N(maxTimeStep + 1)
			e := event{fmt.Sprint("n", name), g.Int64N(100), (clock - g.Int64N(maxOutOfOrderness)) &^ 1}
			if g.features[boundaryTimes] {
				e.At = (record.FloorDiv(clock, timeGrid) - g.Int64N(maxOutOfOrderness/timeGrid+1)) * timeGrid
			}
			e.At, outgoing.Time = clocks(int32(name*name)%partitionCount, e.At)
			outgoing.Value, _ = json.Marshal(e)
			m.records = append(m.records, modelRecord{event: e, time: e.At})
		}
		g.input = append(g.input, outgoing)
	}
	g.steps = append(g.steps, fmt.Sprintf("%s: %d events in %d partitions", topic, len(m.records), partitionCount))
	var options []topology.TimeOption
	if g.mode == liveMode {
		options = append(options, topology.NeverIdle()) // otherwise a record after a pause could be late
	}
	events := kafkaio.Read(g.job, topic, codec.JSON[event])
	return stream{m, events.WithEventTime(event.getTime, maxOutOfOrderness*time.Millisecond, options...)}
}

// drawClocks returns a function that assigns event times and Kafka timestamps to one source's records. With
// wrongClocks, either may be wrong.
func (g *generator) drawClocks(partitionCount int32) func(partition int32, at int64) (eventTime, kafkaTime int64) {
	if !g.features[wrongClocks] {
		return func(_ int32, at int64) (int64, int64) { return at, record.NoTime }
	}
	// In live mode, a fast clock cannot be detected among Kafka timestamps from 1970.
	stampsBoth := g.mode != liveMode && g.IntN(3) == 0
	kafkaTime := []int64{record.NoTime, 0, startTime.UnixMilli() + fastClockSkew}[g.IntN(3)]
	wasFast := make([]bool, partitionCount)
	return func(partition int32, at int64) (int64, int64) {
		// Avoid consecutive fast timestamps: the watermark of a partition that has only those would follow the wall
		// clock.
		isFast := !wasFast[partition] && g.IntN(30) == 0
		wasFast[partition] = isFast
		switch {
		case stampsBoth && isFast:
			return at + fastClockSkew, at + fastClockSkew
		case stampsBoth:
			return at, max(at, 0)
		case isFast:
			return startTime.UnixMilli() + fastClockSkew, startTime.UnixMilli()
		}
		return at, kafkaTime
	}
}

// addSink writes s to a new topic. If its event times are deterministic, it writes them too, and panics on a late
// record.
func (g *generator) addSink(s stream) {
	topic := g.newName("out")
	g.partitions[topic] = 1 + g.Int32N(3)
	if s.hasEventTime {
		s = stream{s.flatMap(func(r modelRecord) []event {
			r.At = r.time
			return []event{r.event}
		}), g.addProcess(s, func(c processContext, _ stateScope) func(event) error {
			return func(e event) error {
				g.countWork()
				e.At = c.Time().UnixMilli()
				if e.At <= c.Watermark().UnixMilli() {
					panic(fmt.Sprintf("%+v is late: the watermark is %d", e, c.Watermark().UnixMilli()))
				}
				c.Emit(e)
				return nil
			}
		})}
	}
	if g.mode == batchMode && !s.lastOnly {
		s.order = unordered // batch mode sorts by event time
	}
	g.outputs[topic] = s.model
	switch f := s.flow.(type) {
	case plainStream:
		kafkaio.Write(f, topic, codec.JSON)
	case keyedStream:
		kafkaio.Write(f, topic, codec.JSON)
	case globalStream:
		kafkaio.Write(f, topic, codec.JSON)
	}
}

// flatMap returns the model that results from replacing each record with the events that f returns.
func (m model) flatMap(f func(modelRecord) []event) model {
	in := m.records
	m.records = nil
	for _, r := range in {
		for _, r.event = range f(r) {
			m.records = append(m.records, r)
		}
	}
	return m
}

// mapGroups returns the model that results from replacing each key's records with those that f returns.
func (m model) mapGroups(o ordering, timed bool, f func(key string, records []modelRecord) []modelRecord) model {
	groups := map[string][]modelRecord{}
	out := model{order: o, hasEventTime: timed}
	for _, r := range m.records {
		groups[r.key] = append(groups[r.key], r)
	}
	for _, key := range slices.Sorted(maps.Keys(groups)) {
		for _, r := range f(key, groups[key]) {
			r.key = key
			out.records = append(out.records, r)
		}
	}
	return out
}

// processContext has the methods common to the non-keyed, keyed and global contexts.
type processContext interface {
	topology.Scope
	Emit(event)
	Time() time.Time
	Watermark() time.Time
	Now() time.Time
	OnEnd(func() error)
}

// stateScope has the state, timers and key of the keyed and global contexts.
type stateScope struct {
	timerScope
	key func() string
}

type timerScope interface {
	statestore.KeyScope
	EventTimer(string, func(time.Time) error) *topology.Timer
	ClockTimer(string, func(time.Time) error) *topology.Timer
}

type (
	plainContext  = *topology.Context[event]
	keyedContext  = *topology.KeyedContext[string, event]
	globalContext = *topology.GlobalContext[event]
)

func getEmptyKey() string { return "" }

// addProcess applies one process function to a non-keyed, keyed or global stream.
func (g *generator) addProcess(s stream, setup func(processContext, stateScope) func(event) error) any {
	name := g.newName("process")
	switch f := s.flow.(type) {
	case keyedStream:
		return f.Process(func(c keyedContext) func(event) error {
			return setup(c, stateScope{c, c.Key})
		}).WithName(name)
	case globalStream:
		return f.Process(func(c globalContext) func(event) error {
			return setup(c, stateScope{c, getEmptyKey})
		}).WithName(name)
	}
	return s.flow.(plainStream).Process(func(c plainContext) func(event) error { return setup(c, stateScope{}) })
}

// applyByKind calls the function that matches the kind of s.
func applyByKind(s stream, onPlain func(plainStream) plainStream, onKeyed func(keyedStream) keyedStream, onGlobal func(globalStream) globalStream) any {
	switch f := s.flow.(type) {
	case keyedStream:
		return onKeyed(f)
	case globalStream:
		return onGlobal(f)
	}
	return onPlain(s.flow.(plainStream))
}

// drawSecondInput returns a random stream of the same kind as s, possibly s itself.
func (g *generator) drawSecondInput(s stream, timed bool) stream {
	candidates := slices.DeleteFunc(slices.Clone(g.streams), func(o stream) bool {
		return reflect.TypeOf(o.flow) != reflect.TypeOf(s.flow) || timed && !o.hasEventTime || len(o.records) > 600
	})
	return append(candidates, s)[g.IntN(len(candidates)+1)]
}
