// Package operator defines what a task runs: the [Operator] interface, the [Context] through which an operator reaches
// its task, and the operators that wrap another one to change the order of its input. Its subpackages hold the
// algorithms of windows, joins and files.
//
// A task calls an operator in this order, always from one goroutine:
//
//	Factory ─▶ Open ─▶ { handlers, Advance, End, Tick }… ─▶ Flush ─▶ Save ─▶ … ─▶ Committed ─▶ … ─▶ Close
//
// Invariants:
//   - A method that returns done is resumable. It returns false when [Host.ShouldYield] is true, and is called again,
//     perhaps after a restart, before the operator receives another record.
//   - A watermark passes an operator only after Advance has returned true for it, so no result is late downstream.
//   - After Flush an operator holds nothing that a restart would lose.
package operator

import (
	"context"

	"github.com/millrace-go/millrace/internal/graph"
	"github.com/millrace-go/millrace/internal/record"
)

// Operator is one node of the job's graph, running in one task. Embed [Base] to implement only some methods, or embed
// another Operator to wrap it.
type Operator interface {
	// Describe returns the properties that are fixed when the operator is constructed.
	Describe() Description
	// Open is called before the first record. ctx is canceled when the task stops.
	Open(ctx context.Context) error
	// Advance emits every result that is due at or before watermark.
	Advance(watermark int64) (done bool)
	// End is called after the last record of input, and after the Advance that the end of input causes.
	End(input int) (done bool)
	// Tick does part of the work that is due at the wall-clock time now. It returns the next due time, or
	// record.MaxTime.
	Tick(now int64) (next int64)
	// WatermarkHold returns the lowest event time that the operator has yet to emit, or record.MaxTime.
	WatermarkHold() int64
	// HasBufferedOutput reports whether Flush would emit records. No watermark passes the operator meanwhile.
	HasBufferedOutput() bool
	// Flush emits or stores the data that is only in memory. It is called before every seal, and is not resumable.
	Flush()
	// Save returns the operator's bytes in the checkpoint. They are restored as [Config.Saved].
	Save() []byte
	// Committed is called after the last sealed epoch has been committed.
	Committed()
	// Close is called if Open has succeeded.
	Close() error
}

// Description holds the properties of an operator that the plan and the task need.
type Description struct {
	// Handlers has one handler per input, or one for a source.
	Handlers []graph.Handler
	// AddPartial, if not nil, receives an encoded accumulator from the operator's [Combiner].
	AddPartial func(m *record.Meta, accumulator []byte) error
	// IsReadOnly is true if the handlers only encode or copy their values, so that other operators can share them.
	IsReadOnly bool
	// IsCheckpointed is true if the operator implements Advance, End or Save. The checkpoint then records its
	// progress.
	IsCheckpointed bool
	// EventTimeUser names the feature that requires event time, such as "the window", for error messages. It is empty
	// if none does.
	EventTimeUser string
	// SideOutputs lists the side outputs that the operator writes.
	SideOutputs []string
}

// Base is an Operator whose lifecycle methods are no-ops.
type Base struct{ Description Description }

// Describe implements Operator.
func (b *Base) Describe() Description { return b.Description }

// Open implements Operator.
func (*Base) Open(context.Context) error { return nil }

// Advance implements Operator.
func (*Base) Advance(int64) bool { return true }

// End implements Operator.
func (*Base) End(int) bool { return true }

// Tick implements Operator.
func (*Base) Tick(int64) int64 { return record.MaxTime }

// WatermarkHold implements Operator.
func (*Base) WatermarkHold() int64 { return record.MaxTime }

// HasBufferedOutput implements Operator.
func (*Base) HasBufferedOutput() bool { return false }

// Flush implements Operator.
func (*Base) Flush() {}

// Save implements Operator.
func (*Base) Save() []byte { return nil }

// Committed implements Operator.
func (*Base) Committed() {}

// Close implements Operator.
func (*Base) Close() error { return nil }

// FromReadOnlyHandler is FromHandlers for a handler that neither changes nor keeps its value.
func FromReadOnlyHandler(handle graph.Handler) Operator {
	return &Base{Description{Handlers: []graph.Handler{handle}, IsReadOnly: true}}
}

// FromHandlers returns the operator that passes the records of each input to its handler.
func FromHandlers(handlers ...graph.Handler) Operator {
	return &Base{Description{Handlers: handlers}}
}

// wrapper delegates every method except Describe to the embedded operator.
type wrapper struct {
	Operator
	description Description
}

func newWrapper(inner Operator) wrapper { return wrapper{inner, inner.Describe()} }

func (w *wrapper) Describe() Description { return w.description }

// WithHandlers returns inner with its handlers replaced. The new handlers pass records to inner through inner's own
// methods.
func WithHandlers(inner Operator, handlers ...graph.Handler) Operator {
	w := newWrapper(inner)
	w.description.Handlers = handlers
	return &w
}
