package topology

import (
	"fmt"
	"time"

	"github.com/millrace-go/millrace/internal/encoding/keys"
	"github.com/millrace-go/millrace/internal/encoding/serde"
	"github.com/millrace-go/millrace/internal/erased"
	"github.com/millrace-go/millrace/internal/graph"
	"github.com/millrace-go/millrace/internal/operator"
	"github.com/millrace-go/millrace/internal/operator/window"
	"github.com/millrace-go/millrace/internal/record"
)

// WindowContext is what a process-window function can do. It is valid only during the call.
type WindowContext[K comparable, Out any] struct {
	*windowContext
	// scratch holds the value to emit, which would otherwise escape to the heap.
	scratch Out
}

// Key returns the window's key.
func (c *WindowContext[K, Out]) Key() K { return *c.operatorContext.DecodeKey(c.keyCodec, c.meta).(*K) }

// Emit passes v on, with the window's key and last instant.
func (c *WindowContext[K, Out]) Emit(v Out) {
	c.scratch = v
	c.emit(c.meta, &c.scratch)
	c.operatorContext.EnterUserCode()
}

// windowContext is the part of a WindowContext that does not depend on its types.
type windowContext struct {
	operatorContext *operator.Context
	meta            *record.Meta
	firing          window.Firing
	keyCodec        *keys.Codec
	emit            graph.Handler
}

// Start returns the window's first instant.
func (c *windowContext) Start() time.Time { return toTime(c.firing.Start) }

// End returns the instant after the window's last.
func (c *windowContext) End() time.Time { return toTime(c.firing.End) }

// Early reports whether the window is still open.
func (c *windowContext) Early() bool { return c.firing.IsEarly() }

// Watermark returns how far event time has advanced.
func (c *windowContext) Watermark() time.Time {
	if c.operatorContext.IsBatch || c.operatorContext.IsInputSorted() {
		return toTime(record.MaxTime)
	}
	return toTime(c.operatorContext.Watermark)
}

// processWindowFunction returns, for one task, the function that takes a fired window's accumulator.
type processWindowFunction = function[func(*windowContext) recordHandler]

//go:noinline
func eraseProcessWindow[K comparable, Out, A any](f func(*WindowContext[K, Out], A) error) processWindowFunction {
	open := func(c *windowContext) recordHandler {
		typed := &WindowContext[K, Out]{windowContext: c}
		return func(acc erased.Pointer) error { return f(typed, *acc.(*A)) }
	}
	return processWindowFunction{open, f == nil, erased.TypeAt((*Out)(nil))}
}

func newCollectFunction(sliceType *erased.Type) window.Function {
	return window.Function{CollectsRecords: true, Format: serde.Format{Type: sliceType}}
}

func (w *windowing) addProcessWindow(aggregate window.Function, f processWindowFunction) handle {
	f.validate(w.getJob(), "the process-window function")
	return graph.NewHandle(w.addWindow(aggregate, f.output, func(c *operator.Context) window.Emit {
		shared := &windowContext{operatorContext: c, keyCodec: w.inputs[0].Key.NewCodec(), emit: c.BindOutput()}
		call := f.call(shared)
		return func(m *record.Meta, firing window.Firing, acc erased.Pointer) {
			shared.meta = m
			shared.firing = firing
			if err := call(acc); err != nil {
				c.Host.Stop(c, fmt.Errorf("the window of key %s that ends at %s: %w", c.FormatKey(m.Key), shared.End().Format(time.RFC3339Nano), err))
			}
		}
	}))
}
