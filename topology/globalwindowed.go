package topology

import (
	"cmp"
	"time"

	"github.com/millrace-go/millrace/internal/erased"
)

// GlobalWindowed is [Windowed] for a global stream. The key of its results is struct{}{}.
type GlobalWindowed[T any] struct {
	_       [0]*T
	windows *windowing
}

// WithLateness retains each window for d after it fires. See [Windowed.WithLateness].
func (w GlobalWindowed[T]) WithLateness(d time.Duration) GlobalWindowed[T] {
	return GlobalWindowed[T]{windows: w.windows.withLateness(d)}
}

// WithEarlyResults also emits the open windows that have changed, at approximately the wall-clock interval every. See
// [Windowed.WithEarlyResults].
func (w GlobalWindowed[T]) WithEarlyResults(every time.Duration) GlobalWindowed[T] {
	return GlobalWindowed[T]{windows: w.windows.withEarlyResults(every)}
}

// DropLate discards late records.
func (w GlobalWindowed[T]) DropLate() GlobalWindowed[T] {
	return GlobalWindowed[T]{windows: w.windows.withDroppedLate()}
}

// Late returns the records that arrived after all their windows had closed. See [Windowed.Late].
func (w GlobalWindowed[T]) Late() GlobalStream[T] {
	return GlobalStream[T]{handle: w.windows.getLateRecords()}
}

// Count emits the number of records in each window.
func (w GlobalWindowed[T]) Count() GlobalStream[Result[struct{}, int64]] {
	return GlobalStream[Result[struct{}, int64]]{handle: w.windows.addResults(countFunction, newResultBuilder[struct{}, int64]())}
}

// Aggregate adds each window's records to an accumulator with add, and emits the accumulator, which starts as the zero
// A. See [Windowed.Aggregate].
func (w GlobalWindowed[T]) Aggregate[A any](add func(A, T) A, merge func(A, A) A) GlobalStream[Result[struct{}, A]] {
	return GlobalStream[Result[struct{}, A]]{handle: w.windows.addResults(w.windows.newAggregateFunction(eraseAccumulator(add), eraseAccumulator(merge)), newResultBuilder[struct{}, A]())}
}

// Reduce combines each window's records with f, in order of arrival. V must be T.
func (w GlobalWindowed[T]) Reduce[V any](f func(V, T) V) GlobalStream[Result[struct{}, V]] {
	return GlobalStream[Result[struct{}, V]]{handle: w.windows.addReduce(eraseAccumulator(f), newResultBuilder[struct{}, V]())}
}

// SumOf emits the sum of the results of value for each window's records.
func (w GlobalWindowed[T]) SumOf[N Number](value func(T) N) GlobalStream[Result[struct{}, N]] {
	return GlobalStream[Result[struct{}, N]]{handle: w.windows.addSum(newValueFunction(w.windows, "SumOf", value, addChecked[N]), newResultBuilder[struct{}, N]())}
}

// MinOf emits the minimum of the results of value for each window's records, ordered as in [KeyedStream.Min].
func (w GlobalWindowed[T]) MinOf[N cmp.Ordered](value func(T) N) GlobalStream[Result[struct{}, N]] {
	return GlobalStream[Result[struct{}, N]]{handle: w.windows.addResults(newValueFunction(w.windows, "MinOf", value, selectMinimum[N]), newResultBuilder[struct{}, N]())}
}

// MaxOf is like MinOf for the maximum.
func (w GlobalWindowed[T]) MaxOf[N cmp.Ordered](value func(T) N) GlobalStream[Result[struct{}, N]] {
	return GlobalStream[Result[struct{}, N]]{handle: w.windows.addResults(newValueFunction(w.windows, "MaxOf", value, selectMaximum[N]), newResultBuilder[struct{}, N]())}
}

// MinBy emits each window's least record by compare. A tie keeps the one that came first. V must be T.
func (w GlobalWindowed[T]) MinBy[V any](compare func(V, T) int) GlobalStream[Result[struct{}, V]] {
	return GlobalStream[Result[struct{}, V]]{handle: w.windows.addExtremum("MinBy", eraseComparator(compare), minimumSign, newResultBuilder[struct{}, V]())}
}

// MaxBy emits each window's greatest record by compare. A tie keeps the one that came first. V must be T.
func (w GlobalWindowed[T]) MaxBy[V any](compare func(V, T) int) GlobalStream[Result[struct{}, V]] {
	return GlobalStream[Result[struct{}, V]]{handle: w.windows.addExtremum("MaxBy", eraseComparator(compare), maximumSign, newResultBuilder[struct{}, V]())}
}

// Greatest emits each window's greatest record by compare, and all that tie with it, in no particular order.
func (w GlobalWindowed[T]) Greatest(compare func(a, b T) int) GlobalStream[T] {
	return GlobalStream[T]{handle: w.windows.addGreatest(eraseComparator(compare))}
}

// Top emits each window's n greatest records by compare, greatest first. Of records that tie, the earlier comes first.
// V must be T.
func (w GlobalWindowed[T]) Top[V any](n int, compare func(V, T) int) GlobalStream[Result[struct{}, []V]] {
	return GlobalStream[Result[struct{}, []V]]{handle: w.windows.addResults(newTopFunction(w.windows, n, compare), newResultBuilder[struct{}, []V]())}
}

// ProcessWindow calls f with all of a window's records, in arrival order, when the window fires. See
// [Windowed.ProcessWindow].
func (w GlobalWindowed[T]) ProcessWindow[Out any](f func(*WindowContext[struct{}, Out], []T) error) GlobalStream[Out] {
	return GlobalStream[Out]{handle: w.windows.addProcessWindow(newCollectFunction(erased.TypeFor[[]T]()), eraseProcessWindow(f))}
}

// ProcessAggregate is Aggregate followed by f, which is called as in ProcessWindow but receives the accumulator.
func (w GlobalWindowed[T]) ProcessAggregate[A, Out any](add func(A, T) A, merge func(A, A) A, f func(*WindowContext[struct{}, Out], A) error) GlobalStream[Out] {
	aggregate := w.windows.newAggregateFunction(eraseAccumulator(add), eraseAccumulator(merge))
	return GlobalStream[Out]{handle: w.windows.addProcessWindow(aggregate, eraseProcessWindow(f))}
}
