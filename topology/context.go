package topology

import (
	"cmp"
	"context"
	"log/slog"
	"time"

	"github.com/millrace-go/millrace/internal/encoding/keys"
	"github.com/millrace-go/millrace/internal/erased"
	"github.com/millrace-go/millrace/internal/graph"
	"github.com/millrace-go/millrace/internal/record"
)

// Context is what a process function on a non-keyed stream can do.
type Context[Out any] struct {
	contextBase
	contextOutput[Out]
}

// KeyedContext is what a process function on a keyed stream can do. State and timers are declared on it.
type KeyedContext[K comparable, Out any] struct {
	contextBase
	contextOutput[Out]
	statefulContext
	keyCodec *keys.Codec
}

// GlobalContext is what a process function on a global stream can do. State and timers are declared on it.
type GlobalContext[Out any] struct {
	contextBase
	contextOutput[Out]
	statefulContext
}

func newContext[Out any](p *process) *Context[Out] {
	return &Context[Out]{contextBase{p}, contextOutput[Out]{output: newMainOutput(p)}}
}

func newKeyedContext[K comparable, Out any](p *process) *KeyedContext[K, Out] {
	return &KeyedContext[K, Out]{contextBase{p}, contextOutput[Out]{output: newMainOutput(p)}, newStatefulContext(p), p.Node.Inputs[0].Key.NewCodec()}
}

func newGlobalContext[Out any](p *process) *GlobalContext[Out] {
	return &GlobalContext[Out]{contextBase{p}, contextOutput[Out]{output: newMainOutput(p)}, newStatefulContext(p)}
}

// Key returns the key of the record, timer or end hook being handled.
func (c *KeyedContext[K, Out]) Key() K {
	return *c.owner.DecodeKey(c.keyCodec, c.owner.Scope.Meta).(*K)
}

// EachKey calls f once for each key of this task that has value, list or map state in this function, with that
// key as the current one, until f returns an error. It is how a change to broadcast state reaches every key. It holds
// all those keys in memory, and nothing commits until it returns.
func (c *KeyedContext[K, Out]) EachKey(f func() error) error { return c.owner.visitKeys(f) }

func (p *process) visitKeys(f func() error) error {
	scope := p.Scope
	defer func(m *record.Meta) { scope.Meta = m }(scope.Meta)
	m := record.Meta{Time: p.getEventTime()}
	if cause := cmp.Or(scope.Meta, p.broadcastMeta); cause != nil {
		m.Flags = cause.Flags
	}
	for _, key := range scope.ListKeys() {
		m.Key = append(m.Key[:0], key...)
		scope.Meta = &m
		if err := f(); err != nil {
			return err
		}
	}
	return nil
}

// contextOutput is the part of a context that depends on the output's type.
type contextOutput[Out any] struct {
	output *mainOutput
	// scratch holds the value to emit, which would otherwise escape to the heap.
	scratch Out
}

// Emit passes v on, with the current key and time.
func (o *contextOutput[Out]) Emit(v Out) {
	o.scratch = v
	o.output.owner.emitFromCallback(o.output.emit, &o.scratch)
}

// EmitFinal is Emit for a value that replaces no earlier one, although the record is a window's early result or late
// firing. An example is the difference between two firings. Later aggregates add it like any other record.
func (o *contextOutput[Out]) EmitFinal(v Out) {
	o.scratch = v
	o.output.owner.emitFromCallback(o.output.emitFinal, &o.scratch)
}

// mainOutput has the handlers behind Emit and EmitFinal.
type mainOutput struct {
	owner           *process
	emit, emitFinal graph.Handler
}

func newMainOutput(p *process) *mainOutput {
	var finalMeta record.Meta
	emit := p.BindOutput()
	return &mainOutput{p, emit, func(m *record.Meta, value erased.Pointer) {
		finalMeta = *m
		finalMeta.Flags &^= record.Early | record.Revised
		emit(&finalMeta, value)
	}}
}

// contextBase has the methods that all contexts share.
type contextBase struct{ owner *process }

func (b *contextBase) process() *process { return b.owner }

// Time returns the event time of the record or event timer being handled, or the zero Time if there is none.
func (b *contextBase) Time() time.Time { return toTime(b.owner.getEventTime()) }

// Early reports whether the record derives from a window's early result, which a final one will replace.
func (b *contextBase) Early() bool {
	m := b.owner.Scope.Meta
	return m != nil && m.Flags&record.Early != 0
}

// Watermark returns how far event time has advanced: no more records at or before it are expected. It begins
// at time.UnixMilli(math.MinInt64), and ends at time.UnixMilli(math.MaxInt64) when bounded input does.
func (b *contextBase) Watermark() time.Time { return toTime(b.owner.Watermark) }

// Now returns the wall clock, as clock timers and TTLs see it. The test driver controls it.
func (b *contextBase) Now() time.Time { return toTime(*b.owner.Scope.Clock) }

// Logger returns the job's logger, with the operator and the task as attributes.
func (b *contextBase) Logger() *slog.Logger { return b.owner.Logger }

// OnOpen registers f to run when a task starts on this instance, before its first record. Open
// connections there, as the setup function also runs when the job is only built. The context ends with the task.
// An error stops the job, unless it is [Transient].
func (b *contextBase) OnOpen(f func(context.Context) error) {
	b.owner.validateHook("OnOpen", f == nil)
	b.owner.openHooks = append(b.owner.openHooks, openHook{f, len(b.owner.closeHooks)})
}

// OnClose registers f to run when a task that has opened leaves this instance, or when an OnOpen registered
// after it fails. Its error is logged.
func (b *contextBase) OnClose(f func() error) {
	b.owner.validateHook("OnClose", f == nil)
	b.owner.closeHooks = append(b.owner.closeHooks, f)
}

// OnEnd registers f to run when all the function's inputs have ended, after their last event timers. On a keyed
// stream it runs once for each key that has had a record, and otherwise once in each task. It may emit.
func (b *contextBase) OnEnd(f func() error) { b.owner.addEndHook(allInputs, f) }

// OnFirstEnd is like OnEnd for the first input alone.
func (b *contextBase) OnFirstEnd(f func() error) { b.owner.addEndHook(0, f) }

// OnSecondEnd is like OnEnd for the second input alone, which may be a broadcast.
func (b *contextBase) OnSecondEnd(f func() error) { b.owner.addEndHook(1, f) }

func toTime(ms int64) time.Time { return time.UnixMilli(ms).UTC() }
