package sim_test

import (
	"context"
	"errors"
	"iter"
	"slices"

	"github.com/millrace-go/millrace/codec"
	"github.com/millrace-go/millrace/internal/record"
	"github.com/millrace-go/millrace/kafkaio"
	"github.com/millrace-go/millrace/statestore"
	"github.com/millrace-go/millrace/topology"
)

// boxedEvent is an event whose value is the sum of the values in a pointer, a map and a slice.
type boxedEvent struct {
	Name    string
	At      int64
	Pointer *int64
	Map     map[string]int64
	Slice   []int64
}

type boxedFlow = topology.KeyedStream[string, boxedEvent]

func boxEvent(e event) boxedEvent {
	return boxedEvent{e.Name, e.At, new(e.Value), map[string]int64{"v": e.Value}, []int64{-e.Value}}
}

func (b boxedEvent) getValue() int64 { return *b.Pointer + b.Map["v"] + b.Slice[0] }

// setValue modifies all three references in place, so that sharing any one of them changes the output.
func (b boxedEvent) setValue(v int64) { *b.Pointer, b.Map["v"], b.Slice[0] = v, 7*v, -7*v }

// unboxEvent converts b to an event and then overwrites b, which the owner of a value is allowed to do.
func unboxEvent(b boxedEvent) event {
	e := event{b.Name, b.getValue(), b.At}
	b.setValue(-999)
	return e
}

func scrambleInPlace(b boxedEvent) boxedEvent {
	b.setValue(scrambleValue(event{Value: b.getValue()}).Value)
	return b
}

func addInPlace(total, b boxedEvent) boxedEvent {
	total.setValue(total.getValue() + unboxEvent(b).Value)
	return total
}

func getPointer(b *boxedEvent) *int64 { return b.Pointer }

func (m model) scrambleValues() model {
	return m.flatMap(func(r modelRecord) []event { return []event{scrambleValue(r.event)} })
}

func (m model) reduceByKey(f func(a, b event) event) model {
	return m.mapGroups(m.order, m.hasEventTime, func(_ string, records []modelRecord) []modelRecord {
		for i := 1; i < len(records); i++ {
			records[i].event = f(records[i-1].event, records[i].event)
		}
		return records
	})
}

// boxedStep is an operator on boxedEvent values. If dependsOnArrival is set, it requires ordered input and streaming
// mode.
type boxedStep struct {
	dependsOnArrival bool
	apply            func(*generator, model, boxedFlow) (model, boxedFlow)
}

var boxedSteps = []boxedStep{
	{false, func(_ *generator, m model, in boxedFlow) (model, boxedFlow) {
		return m.scrambleValues(), in.Map(scrambleInPlace)
	}},
	{false, func(_ *generator, m model, in boxedFlow) (model, boxedFlow) {
		return m.flatMap(func(r modelRecord) []event { return []event{r.event, r.event} }),
			in.FlatMap(func(b boxedEvent) iter.Seq[boxedEvent] { return slices.Values([]boxedEvent{b, b}) })
	}},
	{false, func(_ *generator, m model, in boxedFlow) (model, boxedFlow) {
		return m.scrambleValues(), in.MapAsync(
			func(_ context.Context, b boxedEvent) (boxedEvent, error) { return scrambleInPlace(b), nil }, topology.Async{})
	}},
	{false, joinBoxedTable},
	{true, func(g *generator, m model, in boxedFlow) (model, boxedFlow) {
		return m.reduceByKey(reducers[1]), in.Sum(getPointer).WithName(g.newName("sum"))
	}},
	{true, func(g *generator, m model, in boxedFlow) (model, boxedFlow) {
		return m.reduceByKey(reducers[3]), in.Max(getPointer).WithName(g.newName("max"))
	}},
	{true, func(g *generator, m model, in boxedFlow) (model, boxedFlow) {
		return m.reduceByKey(reducers[4]), in.MinBy(boxedEvent.getValue).WithName(g.newName("min"))
	}},
	{true, func(g *generator, m model, in boxedFlow) (model, boxedFlow) {
		return m.reduceByKey(reducers[1]), in.Reduce(addInPlace).WithName(g.newName("reduce"))
	}},
}

func joinBoxedTable(g *generator, m model, in boxedFlow) (model, boxedFlow) {
	topic, updates := g.addTableTopic(0, func(r modelRecord) any { return boxEvent(r.event) })
	table := kafkaio.ReadTable(g.job, topic, codec.String, codec.JSON[boxedEvent])
	joined := in.Latest(table).LeftJoin(func(b boxedEvent, row *boxedEvent) boxedEvent {
		if row == nil {
			return b
		}
		return addInPlace(b, *row)
	})
	return m.flatMap(func(r modelRecord) []event {
		if row := getValueAsOf(updates, r.key, record.MaxTime); row != nil {
			r.Value += row.Value
		}
		return []event{r.event}
	}), joined.WithName(g.newName("join"))
}

// addReadersOfReferences builds a tree of operators that all modify their input in place, and checks each of its
// streams.
func addReadersOfReferences(g *generator, s stream) stream {
	models := []model{s.model}
	flows := []boxedFlow{s.flow.(keyedStream).Map(boxEvent)}
	for range 2 + g.IntN(4) {
		step := boxedSteps[g.IntN(len(boxedSteps))]
		parent := g.IntN(len(flows))
		if step.dependsOnArrival && (g.isPortable || !s.isOrderedByKey()) {
			continue
		}
		m, flow := step.apply(g, models[parent], flows[parent])
		models = append(models, m)
		flows = append(flows, flow)
	}
	if parent := g.IntN(len(flows)); models[parent].hasEventTime {
		assigner, assignWindows := g.drawAssigner(g.allowsSessions(s.model))
		totals := flows[parent].Window(assigner).Reduce(addInPlace).WithName(g.newName("window"))
		g.addSink(stream{modelWindows(models[parent], assignWindows, sumValues), totals.Map(func(r topology.Result[string, boxedEvent]) event {
			return event{r.Key, unboxEvent(r.Value).Value, r.Start.UnixMilli()}
		})})
	}
	last := len(flows) - 1
	for i := range last {
		g.addSink(stream{models[i], flows[i].Map(unboxEvent)})
	}
	return stream{models[last], flows[last].Map(unboxEvent)}
}

// addFailingHandler sums each key's accepted events. Its handler changes the total and the event before it fails.
func addFailingHandler(g *generator, s stream) stream {
	m := s.mapGroups(orderedByKey, false, func(key string, records []modelRecord) []modelRecord {
		accepted := slices.DeleteFunc(slices.Clone(records), func(r modelRecord) bool { return !passesFilter(r.event) })
		g.deadLetterCount += len(records) - len(accepted)
		if len(accepted) == 0 {
			return nil
		}
		return []modelRecord{{event: event{key, sumValues(accepted), 0}}}
	})
	return stream{m, s.flow.(keyedStream).Map(boxEvent).Process(func(c keyedContext) func(boxedEvent) error {
		state := statestore.NewValue[boxedEvent](c, "total")
		c.OnEnd(func() error {
			// Only a key with an accepted event has a total.
			if total, ok := state.Lookup(); ok {
				c.Emit(event{c.Key(), total.getValue(), 0})
			}
			return nil
		})
		return func(b boxedEvent) error {
			total, ok := state.Lookup()
			if !ok {
				total = boxEvent(event{})
			}
			isAccepted := passesFilter(event{Value: b.getValue()})
			total.setValue(total.getValue() + b.getValue())
			if g.features[sharedReferences] {
				unboxEvent(b)
			}
			switch {
			case g.IntN(20) == 0:
				return topology.Transient(errors.New("unavailable"))
			case !isAccepted:
				return errors.New("rejected")
			}
			state.Set(total)
			return nil
		}
	}).WithName(g.newName("failing"))}
}
