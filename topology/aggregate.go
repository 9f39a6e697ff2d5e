package topology

import (
	"reflect"
	"slices"
	"sort"

	"github.com/millrace-go/millrace/internal/encoding/serde"
	"github.com/millrace-go/millrace/internal/erased"
	"github.com/millrace-go/millrace/internal/graph"
	"github.com/millrace-go/millrace/internal/operator"
	"github.com/millrace-go/millrace/internal/operator/window"
	"github.com/millrace-go/millrace/internal/record"
)

// This file has the built-in window functions.

func (w *windowing) newAggregateFunction(add, merge accumulator) window.Function {
	add.validate(w.getJob(), "the aggregate")
	f := newFoldFunction(add)
	f.MayModifyRecord = true
	if !merge.isNil {
		f.Merge = merge.call
		f.IsCommutative = true
	}
	return f
}

// validateRecordType checks the type parameter V of a window's method, which the compiler cannot constrain to be T.
func (w *windowing) validateRecordType(method string, actual *erased.Type) {
	if expected := w.inputs[0].Type; actual != expected {
		w.getJob().AddValidationError("%s: the function's first parameter is of type %v, and the window's records are of type %v; "+
			"both parameters must be records, or use Aggregate", method, actual, expected)
	}
}

func (w *windowing) addReduce(reduce accumulator, build resultBuilder) handle {
	reduce.validate(w.getJob(), "Reduce")
	w.validateRecordType("Reduce", reduce.output)
	f := newReduceFunction(reduce)
	f.MayModifyRecord = true
	return w.addResults(f, build)
}

func (w *windowing) addExtremum(method string, compare comparator, sign int, build resultBuilder) handle {
	compare.validate(w.getJob(), method)
	w.validateRecordType(method, compare.output)
	return w.addResults(newReduceFunction(newExtremumReducer(compare, sign, false)), build)
}

// newValueFunction returns the commutative window function that combines what getValue returns for each record.
func newValueFunction[T, N any](w *windowing, method string, getValue func(T) N, combine func(N, N) N) window.Function {
	validateNotNil(w.getJob(), method, getValue == nil)
	add := func(acc erased.Pointer, exists bool, record erased.Pointer) {
		value := getValue(*record.(*T))
		if exists {
			value = combine(*acc.(*N), value)
		}
		*acc.(*N) = value
	}
	return window.Function{Format: serde.DefaultFor[N](), Add: add, Merge: eraseAccumulator(combine).call, IsCommutative: true}
}

func (w *windowing) addSum(f window.Function, build resultBuilder) handle {
	// A sum of floats depends on their order.
	kind := f.Format.Type.Go.Kind()
	f.IsCommutative = kind != reflect.Float32 && kind != reflect.Float64
	return w.addResults(f, build)
}

func (w *windowing) addGreatest(compare comparator) handle {
	compare.validate(w.getJob(), "Greatest")
	if w.assigner.spec.EarlyInterval > 0 {
		w.getJob().AddValidationError("Greatest emits plain records, which cannot be marked as early; use Top or MaxBy")
	}
	recordType := w.inputs[0].Type
	add := func(acc, value erased.Pointer) {
		ties := erased.Slice{Element: recordType, Pointer: acc}
		order := 0
		if ties.Len() > 0 {
			order = compare.call(value, ties.At(0))
		}
		if order > 0 {
			ties.Release()
		}
		if order >= 0 {
			ties.Append(value)
		}
	}
	merge := func(acc, other erased.Pointer) {
		others := erased.Slice{Element: recordType, Pointer: other}
		for i := range others.Len() {
			add(acc, others.At(i))
		}
	}
	f := w.newAggregateFunction(accumulator{call: add, output: erased.TypeOf(reflect.SliceOf(recordType.Go))}, accumulator{call: merge})
	return graph.NewHandle(w.addWindow(f, recordType, func(c *operator.Context) window.Emit {
		emit := c.BindOutput()
		return func(m *record.Meta, _ window.Firing, acc erased.Pointer) {
			ties := erased.Slice{Element: recordType, Pointer: acc}
			for i := range ties.Len() {
				emit(m, ties.At(i))
			}
		}
	}))
}

// newTopFunction is not commutative, since which of two equal records is kept depends on their order.
func newTopFunction[V, T any](w *windowing, count int, compare func(V, T) int) window.Function {
	validateNotNil(w.getJob(), "Top", compare == nil)
	w.validateRecordType("Top", erased.TypeFor[V]())
	if count < 1 {
		w.getJob().AddValidationError("Top needs a count of at least 1, got %d", count)
	}
	compareRecords, _ := any(compare).(func(V, V) int)
	add := func(top []V, value V) []V {
		index := sort.Search(len(top), func(i int) bool { return compareRecords(value, top[i]) > 0 })
		if index >= count {
			return top
		}
		return slices.Insert(top[:min(len(top), count-1)], index, value)
	}
	f := newFoldFunction(eraseAccumulator(add))
	f.Merge = eraseAccumulator(func(top, others []V) []V {
		for _, value := range others {
			top = add(top, value)
		}
		return top
	}).call
	return f
}
