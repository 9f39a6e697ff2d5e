package topology

import (
	"cmp"
	"time"

	"github.com/millrace-go/millrace/internal/encoding/serde"
	"github.com/millrace-go/millrace/internal/erased"
	"github.com/millrace-go/millrace/internal/graph"
	"github.com/millrace-go/millrace/internal/operator"
	"github.com/millrace-go/millrace/internal/operator/window"
	"github.com/millrace-go/millrace/internal/record"
)

// Result is what a window gives for one key. On a global stream the key is struct{}{}. A count window has no Start or End.
type Result[K comparable, V any] struct {
	Key        K
	Start, End time.Time
	Value      V
	// Early says that the window is still open, and a later result will replace this one.
	Early bool `json:",omitzero"`
}

// ByValue compares results by their values, for Greatest and Top. As in [KeyedStream.Max], NaN is the greatest.
func ByValue[K comparable, V cmp.Ordered](a, b Result[K, V]) int {
	return compareAsJava(a.Value, b.Value)
}

// windowing is the declaration behind a Windowed or a GlobalWindowed.
type windowing struct {
	pendingNode
	assigner  Assigner
	dropsLate bool
}

func newWindowing(in handle, assigner Assigner) *windowing {
	return (&windowing{inputs: []*graph.Port{getPort(in)}}).derive(assigner, false)
}

// derive returns other windows over the same stream, which get their own node.
func (w *windowing) derive(assigner Assigner, dropsLate bool) *windowing {
	assigner.validate(w.getJob())
	derived := &windowing{kind: graph.KindWindow, inputs: w.inputs, assigner: assigner, dropsLate: dropsLate}
	if !dropsLate {
		derived.lateness = graph.Lateness{Condition: assigner.getLateCondition(), AllowedMillis: assigner.spec.Lateness}
	}
	return derived
}

func (w *windowing) getJob() *graph.Job { return w.inputs[0].Node.Job }

func (w *windowing) withLateness(lateness time.Duration) *windowing {
	assigner := w.assigner
	assigner.spec.Lateness = lateness.Milliseconds()
	return w.derive(assigner, w.dropsLate)
}

func (w *windowing) withEarlyResults(interval time.Duration) *windowing {
	if interval < time.Millisecond {
		w.getJob().AddValidationError("the time between early results must be at least a millisecond")
	}
	assigner := w.assigner
	assigner.spec.EarlyInterval = interval.Milliseconds()
	return w.derive(assigner, w.dropsLate)
}

func (w *windowing) withDroppedLate() *windowing { return w.derive(w.assigner, true) }

func (w *windowing) getLateRecords() handle {
	if w.lateness.Condition == "" {
		w.getJob().AddValidationError("the window has no late records, as it drops them or does not go by event time")
	}
	return w.getLateOutput(0)
}

// addWindow adds the operator for a window function. open returns what takes the windows as they fire, in one task.
func (w *windowing) addWindow(f window.Function, output *erased.Type, open func(*operator.Context) window.Emit) *graph.Port {
	spec := w.assigner.spec
	if spec.Unit == window.Gap && f.Merge == nil && !f.CollectsRecords {
		w.getJob().AddValidationError("sessions merge, so their aggregate needs a merge function")
	}
	out := w.complete(output, func(c *operator.Context, isRepeated bool) operator.Operator {
		return newWindowOperator(c, window.New(c, spec, withWindowFormats(f, c.Node), open(c)), w.dropsLate, isRepeated)
	})
	out.Node.Accumulates = true
	out.Node.AccumulatorFormat = f.Format
	operator.GetDefinition(out.Node).GetCombiner = func(bool) operator.Combiner {
		return window.Combiner(spec, withWindowFormats(f, out.Node))
	}
	return out
}

func newWindowOperator(c *operator.Context, windows window.Operator, dropsLate, isRepeated bool) operator.Operator {
	op := operator.WithHandlers(windows.Operator, newAssignHandler(c, 0, dropsLate, isRepeated, windows.Add))
	if windows.NeedsSortedInput {
		return operator.SortByKey(c, op, nil)
	}
	return op
}

// withWindowFormats sets the formats of f. That of the accumulators is the one given for them, else the input's if they are its records.
func withWindowFormats(f window.Function, n *graph.Node) window.Function {
	f.RecordFormat = n.Inputs[0].GetFormat()
	f.Format = n.AccumulatorFormat
	if f.Format.New == nil && f.Format.Type == f.RecordFormat.Type {
		f.Format = f.RecordFormat
	}
	return f
}

func setAccumulatorFormat(results handle, format serde.Format) handle {
	n := graph.GetRef(results).Node
	if n.AccumulatorFormat.Type != format.Type {
		n.Job.AddValidationError("%s is not a window function with accumulators of type %v", n.Label(), format.Type)
		return results
	}
	n.AccumulatorFormat = format
	return results
}

// resultBuilder writes a Result to out.
type resultBuilder = function[func(out, key, acc erased.Pointer, firing window.Firing)]

//go:noinline
func newResultBuilder[K comparable, V any]() resultBuilder {
	call := func(out, key, acc erased.Pointer, firing window.Firing) {
		*out.(*Result[K, V]) = Result[K, V]{*key.(*K), toTime(firing.Start), toTime(firing.End), *acc.(*V), firing.IsEarly()}
	}
	return resultBuilder{call: call, output: erased.TypeAt((*Result[K, V])(nil))}
}

// addResults is addWindow for a function whose accumulator is its result.
func (w *windowing) addResults(f window.Function, build resultBuilder) handle {
	out := w.addWindow(f, build.output, func(c *operator.Context) window.Emit {
		emit := c.BindOutput()
		keyCodec := w.inputs[0].Key.NewCodec()
		result := build.output.New()
		return func(m *record.Meta, firing window.Firing, acc erased.Pointer) {
			build.call(result, c.DecodeKey(keyCodec, m), acc, firing)
			emit(m, result)
		}
	})
	out.TransfersOwnership = true
	return graph.NewHandle(out)
}
