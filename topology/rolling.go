package topology

import (
	"fmt"
	"time"

	"github.com/millrace-go/millrace/internal/erased"
	"github.com/millrace-go/millrace/internal/graph"
	"github.com/millrace-go/millrace/internal/operator"
	"github.com/millrace-go/millrace/internal/operator/window"
	"github.com/millrace-go/millrace/internal/record"
	"github.com/millrace-go/millrace/internal/state/store"
)

func addReduce(kind string, in handle, reduce accumulator, options []AggregateOption) handle {
	return addReduceWithConfig(kind, in, reduce, newAggregateConfig(options))
}

func addReduceBy(kind string, in handle, compare comparator, sign int, options []AggregateOption) handle {
	config := newAggregateConfig(options)
	reduce := newExtremumReducer(compare, sign, config.hasFlag(KeepNewer))
	config.flags &^= KeepNewer
	return addReduceWithConfig(kind, in, reduce, config)
}

func addReduceWithConfig(kind string, in handle, reduce accumulator, config aggregateConfig) handle {
	reduce.validate(getJob(in), kind)
	out := addRollingAggregate(kind, in, newReduceFunction(reduce), config)
	out.FormatSource = getPort(in)
	return graph.NewHandle(out)
}

func addFold(in handle, add accumulator, options []AggregateOption) handle {
	add.validate(getJob(in), "Fold")
	return graph.NewHandle(addRollingAggregate("fold", in, newFoldFunction(add), newAggregateConfig(options)))
}

func addCount(in handle, options []AggregateOption) handle {
	config := newAggregateConfig(options)
	out := addRollingAggregate("count", in, countFunction, config)
	operator.GetDefinition(out.Node).GetCombiner = func(isBatch bool) operator.Combiner {
		if !isBatch || isReadAsOf(out.Node) || config.hasEventTTL() {
			return nil
		}
		return window.Combiner(window.GlobalWindow, withRollingFormats(countFunction, out.Node))
	}
	return graph.NewHandle(out)
}

func withRollingFormats(f window.Function, n *graph.Node) window.Function {
	f.Format = n.Ports[0].GetFormat()
	f.RecordFormat = n.Inputs[0].GetFormat()
	return f
}

const rollingStateName = "value"

// addRollingAggregate is every aggregate that keeps one value per key and emits it. In batch mode it is one window that
// holds everything, unless an as-of join needs each of its versions, or it has an EventTTL.
func addRollingAggregate(kind string, in handle, f window.Function, config aggregateConfig) *graph.Port {
	if config.hasFlag(KeepNewer) {
		getJob(in).AddValidationError("%s does not take KeepNewer, which is for MinBy and MaxBy", kind)
	}
	// Batch mode declares no state that would validate the TTL.
	if config.ttl != nil && config.ttl.duration < time.Millisecond {
		getJob(in).AddValidationError("%s: a TTL must be at least a millisecond, got %v", kind, config.ttl.duration)
	}
	port := getPort(in)
	n := addNode(kind, func(c *operator.Context) operator.Operator {
		f := withRollingFormats(f, c.Node)
		switch {
		case !c.IsBatch || isReadAsOf(c.Node):
			return newRollingAggregate(c, f, config)
		case config.hasEventTTL():
			return newSortedAggregate(c, f, config)
		}
		return newBatchAggregate(c, f)
	}, port)
	n.Accumulates = true
	out := n.AddPort("", f.Format.Type, port)
	out.Versioning = graph.ByLogOrder
	if config.ttl == nil {
		out.State = rollingStateName
		return out
	}
	out.TablePort = addStatePort(n, rollingStateName, out.Type, port)
	out.TablePort.FormatSource = out
	return out
}

// bindAggregateOutputs returns the function that emits a result to the aggregate's stream and to its table.
func bindAggregateOutputs(c *operator.Context) graph.Handler {
	consumers := c.Consumers(c.Node.Ports[0])
	if tablePort := c.Node.Ports[0].TablePort; tablePort != nil {
		consumers = append(consumers, c.Consumers(tablePort)...)
	}
	return graph.FanOut(consumers)
}

// observeExpiries emits a deletion to the aggregate's table for each key that expires. buffer may be nil.
func observeExpiries(c *operator.Context, state *store.CachedValueStore, buffer *latestBuffer) {
	consumers := c.Consumers(c.Node.Ports[0].TablePort)
	if len(consumers) == 0 {
		return
	}
	emitChange := newChangeEmitter(c, consumers)
	state.OnChange = func(key []byte, value erased.Pointer, isPresent bool) {
		if isPresent {
			return
		}
		if buffer != nil && buffer.hasCurrentCell() {
			buffer.Flush() // the key's last result must precede its deletion
		}
		emitChange(key, value, false)
	}
}

func newBatchAggregate(c *operator.Context, f window.Function) operator.Operator {
	emit := bindAggregateOutputs(c)
	windows := window.New(c, window.GlobalWindow, f, func(m *record.Meta, _ window.Firing, acc erased.Pointer) {
		m.Time = record.MaxTime
		emit(m, acc)
	})
	return newWindowOperator(c, windows, false, false)
}

var errRevisedInRolling = fmt.Errorf("%w; if the function replaces the earlier result, pass AcceptLateFirings", errRevised)

func declareRollingState(c *operator.Context, f window.Function, config aggregateConfig) *store.CachedValueStore {
	c.Scope.IsBatch = false // so that the TTL applies
	state := store.NewCachedValueStore(c.Scope, rollingStateName, "value", c.Node.Site, f.Format)
	if config.ttl != nil {
		state.SetTTL(config.ttl.duration, config.ttl.isEventTime)
	}
	return state
}

// newRollingHandler returns the handler that adds each record to its key's result in state, and emits that.
func newRollingHandler(c *operator.Context, f window.Function, config aggregateConfig, state *store.CachedValueStore, emit graph.Handler) graph.Handler {
	acceptsLateFirings := config.hasFlag(AcceptLateFirings)
	add := f.Add
	return func(m *record.Meta, value erased.Pointer) {
		switch {
		case m.Flags&record.Early != 0:
			return // its final result follows
		case m.Flags&record.Revised != 0 && !acceptsLateFirings:
			operator.Reject(c, 0, m, value, operator.Late, errRevisedInRolling)
			return
		}
		c.EnterUserCode()
		c.ActiveKey = m.Key
		c.Scope.Meta = m
		cell := state.At(m.Key, nil)
		add(cell.Value, state.ResetIfExpired(cell), value)
		state.MarkSet(cell)
		emit(m, cell.Value)
	}
}

// newSortedAggregate takes each key's records in order of time, and emits only the result of the last.
func newSortedAggregate(c *operator.Context, f window.Function, config aggregateConfig) operator.Operator {
	state := declareRollingState(c, f, config)
	handler := newRollingHandler(c, f, config, state, func(*record.Meta, erased.Pointer) {})
	emit := bindAggregateOutputs(c)
	var meta record.Meta
	return operator.SortByKey(c, operator.FromHandlers(handler), func(key []byte) (done bool) {
		cell := state.At(key, nil)
		meta = record.Meta{Key: key, Time: record.MaxTime}
		emit(&meta, cell.Value)
		state.Clear(cell)
		return true
	})
}

func newRollingAggregate(c *operator.Context, f window.Function, config aggregateConfig) operator.Operator {
	state := declareRollingState(c, f, config)
	emit := bindAggregateOutputs(c)
	var buffer *latestBuffer
	var op operator.Operator = new(operator.Base)
	if config.hasFlag(LatestOnly) && !isReadAsOf(c.Node) {
		buffer = newLatestBuffer(state, emit)
		op = buffer
		emit = buffer.add
	}
	if config.ttl != nil {
		observeExpiries(c, state, buffer)
	}
	handler := newRollingHandler(c, f, config, state, emit)
	if !isReadAsOf(c.Node) {
		return operator.WithHandlers(op, handler)
	}
	// A process has the timers that delete each row at its expiry time.
	p := &process{Context: c}
	p.Description.Handlers = []graph.Handler{handler}
	return p.orderByTime()
}
