package topology

import (
	"fmt"

	"github.com/millrace-go/millrace/codec"
	"github.com/millrace-go/millrace/internal/encoding/serde"
	"github.com/millrace-go/millrace/internal/erased"
	"github.com/millrace-go/millrace/internal/graph"
	"github.com/millrace-go/millrace/internal/operator"
	"github.com/millrace-go/millrace/internal/record"
	"github.com/millrace-go/millrace/internal/retry"
	"github.com/millrace-go/millrace/internal/state/store"
	"github.com/millrace-go/millrace/statestore"
)

// BroadcastStream is a stream whose every record goes to every task. It can only be folded into
// a [BroadcastState], for another stream's function to read.
type BroadcastStream[T any] struct {
	_    [0]*T
	port *graph.Port
}

func addBroadcast(in handle) *graph.Port {
	return addRepartition("broadcast", graph.Broadcast, getPort(in))
}

// FoldBroadcast builds broadcast state by calling f with each record, in every task. Tasks see the records of one
// input partition in the same order, and those of different partitions in any. A record that f rejects, before it
// has changed the map, is dead-lettered once.
func (s BroadcastStream[T]) FoldBroadcast[K comparable, V any](f func(*statestore.Map[K, V], T) error) BroadcastState[K, V] {
	validateNotNil(s.port.Node.Job, "FoldBroadcast", f == nil)
	newFold := func(_ *process, state *store.MapStore) recordHandler {
		typed := new(statestore.Map[K, V])
		store.BindMap(typed, state)
		return func(value erased.Pointer) error { return f(typed, *value.(*T)) }
	}
	return BroadcastState[K, V]{state: &broadcastState{port: s.port, keyType: erased.TypeFor[K](), format: serde.DefaultFor[V](), newFold: newFold}}
}

// BroadcastState is a map of which each task of a [Stream.ProcessBroadcast] function keeps a whole copy in memory.
type BroadcastState[K comparable, V any] struct {
	_     [0]*K
	_     [0]*V
	state *broadcastState
}

// broadcastState is the declaration behind a BroadcastState. It is immutable.
type broadcastState struct {
	port           *graph.Port
	keyType        *erased.Type
	format         serde.Format
	holdsWatermark bool
	isReadOnly     bool
	// newFold returns the function that applies a broadcast record to one task's state.
	newFold func(*process, *store.MapStore) recordHandler
}

func newTableBroadcast(table handle) *broadcastState {
	port := getPort(table)
	newFold := func(p *process, state *store.MapStore) recordHandler {
		keyCodec := port.Key.NewCodec()
		return func(value erased.Pointer) error {
			if key := p.DecodeKey(keyCodec, p.broadcastMeta); p.broadcastMeta.IsTombstone {
				state.Delete(key)
			} else {
				state.Set(key, value)
			}
			return nil
		}
	}
	return &broadcastState{port: addBroadcast(table), keyType: port.Key.Type, format: port.GetFormat(), newFold: newFold}
}

// newBroadcastHandler returns the handler that applies fold to the state in scope.
func (p *process) newBroadcastHandler(scope *store.Scope, fold recordHandler) graph.Handler {
	globalMeta := new(record.Meta)
	guarded := operator.GuardCopies(p.Context, 1, func(value erased.Pointer) error {
		effectsBefore := scope.EffectCount
		scope.Meta = globalMeta
		err := fold(value)
		scope.Meta = nil
		if scope.EffectCount != effectsBefore {
			p.Scope.EffectCount++
		} else if err != nil && p.Partition > 0 && !retry.IsTransient(err) {
			return nil // the first task dead-letters it for all
		}
		return err
	})
	return operator.IsolateFromEarly(p.Context, func(m *record.Meta, value erased.Pointer) {
		p.broadcastMeta = m
		guarded(m, value)
		p.runChangeCallbacks(scope)
		p.broadcastMeta = nil
	})
}

// runChangeCallbacks runs the OnChange callbacks queued by a broadcast record's writes.
func (p *process) runChangeCallbacks(scope *store.Scope) {
	p.Scope.Meta = nil
	if p.Node.Inputs[0].Key == nil {
		p.callbackMeta = record.Meta{Time: p.broadcastMeta.Time, Origin: p.broadcastMeta.Origin, Flags: p.broadcastMeta.Flags}
		p.Scope.Meta = &p.callbackMeta
	}
	for _, f := range scope.ChangeCallbacks {
		if err := f(); err != nil {
			p.Host.Stop(p.Context, fmt.Errorf("OnChange: %w", err))
			break
		}
	}
	scope.ChangeCallbacks = scope.ChangeCallbacks[:0]
}

// WithCodec stores the map's values in format f, instead of the default codec.
func (b BroadcastState[K, V]) WithCodec(f codec.Format[V]) BroadcastState[K, V] {
	b.state = new(*b.state)
	b.state.format = serde.Erase(f)
	return b
}

// ReadOnly promises that no function changes a value that it looks up, so lookups share it and copy nothing. It is for
// large values, such as a model. A value that differs from its original at a commit stops the job.
func (b BroadcastState[K, V]) ReadOnly() BroadcastState[K, V] {
	b.state = new(*b.state)
	b.state.isReadOnly = true
	return b
}

// WithWatermarks makes the broadcast input hold event time back as any other input does. By default only the main input does.
func (b BroadcastState[K, V]) WithWatermarks() BroadcastState[K, V] {
	b.state = new(*b.state)
	b.state.holdsWatermark = true
	return b
}

func addProcessBroadcast[C any, K comparable, V, In any](
	in handle, b BroadcastState[K, V], output *erased.Type, newContext func(*process) C, setup func(C, statestore.View[K, V]) func(In) error,
) handle {
	validateNotNil(getJob(in), "ProcessBroadcast", setup == nil)
	return b.state.addProcess(in, output, func(p *process, state *store.MapStore) recordHandler {
		typed := new(statestore.Map[K, V])
		store.BindMap(typed, state)
		return eraseHandler(setup(newContext(p), typed.View()))
	})
}

func (b *broadcastState) addProcess(in handle, output *erased.Type, setup func(*process, *store.MapStore) recordHandler) handle {
	out := addProcessNode(output, func(p *process) []graph.Handler {
		state, second := b.declare(p)
		return []graph.Handler{p.newHandler(0, setup(p, state)), second}
	}, getPort(in), b.port)
	b.markLookupInput(getPort(out).Node)
	return out
}

func (b *broadcastState) addLookup(in handle, getKey mapFunction, f binaryFunction) handle {
	validateNotNil(getJob(in), "Lookup", getKey.isNil || f.isNil)
	n := addNode("lookup", func(c *operator.Context) operator.Operator {
		state, second := b.declare(&process{Context: c})
		key := getKey.output.New()
		return operator.FromHandlers(newMapHandler(c, mapFunction{output: f.output, call: func(value, out erased.Pointer) {
			getKey.call(value, key)
			f.call(value, state.LookupView(key), out)
		}}), second)
	}, getPort(in), b.port)
	n.IsCopartitioned = true
	n.CanReject = true
	b.markLookupInput(n)
	return addOutput(n, f.output)
}

func (b *broadcastState) markLookupInput(n *graph.Node) {
	n.HasLookupInput = true
	n.IgnoresLookupWatermark = !b.holdsWatermark
}

// largeBroadcastValueBytes is the encoded size from which a copy costs more than the rest of a record's processing.
const largeBroadcastValueBytes = 4 << 10

// declare gives a function its copy of the state, and returns the handler that keeps it up to date.
func (b *broadcastState) declare(p *process) (*store.MapStore, graph.Handler) {
	scope := p.NewScope(p.Scope.Store, p.Scope.Clock)
	scope.IsBroadcast = true
	scope.IsReadOnly = b.isReadOnly
	scope.OnCopiedValue = func(encodedBytes int) {
		if encodedBytes > largeBroadcastValueBytes {
			scope.OnCopiedValue = nil
			p.Logger.Warn("each lookup copies a large broadcast value; if no function changes it, call ReadOnly on the broadcast state", "bytes", encodedBytes)
		}
	}
	state := store.NewMapStore(scope, store.BroadcastName, p.Node.Site, b.keyType, b.format)
	return state, p.newBroadcastHandler(scope, b.newFold(p, state))
}
