package topology

import (
	"cmp"
	"time"

	"github.com/millrace-go/millrace/internal/erased"
)

// Windowed is a keyed stream divided into windows, to which a window function such as Count or Aggregate is applied.
//
// A window fires when the watermark reaches its last millisecond, which is also the event time of its result. A session
// waits one millisecond more, for a record at its very end.
// An empty window emits nothing. A record that comes too late for all its windows goes to Late if the job reads
// that, else to the operator's Failures or the dead-letter topic.
//
// Go does not let a method return a stream of Result[K, T]. So Reduce, MinBy, MaxBy and Top have a type parameter V, which
// is inferred as T from their function. Any other V is rejected when the job is built.
type Windowed[K comparable, T any] struct {
	_       [0]*K
	_       [0]*T
	windows *windowing
}

// WithLateness retains each window for d after it fires. A record that arrives in that time fires the window again,
// with its full contents.
func (w Windowed[K, T]) WithLateness(d time.Duration) Windowed[K, T] {
	return Windowed[K, T]{windows: w.windows.withLateness(d)}
}

// WithEarlyResults also emits the open windows that have changed, at approximately the wall-clock interval every. Those
// results have Result.Early set, and downstream windows, aggregates and joins of two streams skip them. A lookup in a
// table of the results sees them, unless one of those operators is downstream of it. Early results disable
// pre-aggregation before the repartition.
func (w Windowed[K, T]) WithEarlyResults(every time.Duration) Windowed[K, T] {
	return Windowed[K, T]{windows: w.windows.withEarlyResults(every)}
}

// DropLate discards late records.
func (w Windowed[K, T]) DropLate() Windowed[K, T] {
	return Windowed[K, T]{windows: w.windows.withDroppedLate()}
}

// Late returns the records that arrived after all their windows had closed. The job must also apply a window function
// to the same stream with the same assigner, and without DropLate. If several such functions differ in lateness, call
// Late after the matching WithLateness.
func (w Windowed[K, T]) Late() KeyedStream[K, T] {
	return KeyedStream[K, T]{handle: w.windows.getLateRecords()}
}

// Count emits the number of records in each window.
func (w Windowed[K, T]) Count() KeyedStream[K, Result[K, int64]] {
	return KeyedStream[K, Result[K, int64]]{handle: w.windows.addResults(countFunction, newResultBuilder[K, int64]())}
}

// Aggregate adds each window's records to an accumulator with add, and emits the accumulator, which starts as the zero
// A.
//
// merge combines the accumulators of two sets of records, and may modify and return its first argument. Passing it
// declares that the order of records and merges does not affect the result. The job can then pre-aggregate before the
// repartition, and add a record once for all the sliding windows that contain it. If the order matters, pass nil, which
// session windows do not allow.
func (w Windowed[K, T]) Aggregate[A any](add func(A, T) A, merge func(A, A) A) KeyedStream[K, Result[K, A]] {
	return KeyedStream[K, Result[K, A]]{handle: w.windows.addResults(w.windows.newAggregateFunction(eraseAccumulator(add), eraseAccumulator(merge)), newResultBuilder[K, A]())}
}

// Reduce combines each window's records with f, in order of arrival. V must be T.
func (w Windowed[K, T]) Reduce[V any](f func(V, T) V) KeyedStream[K, Result[K, V]] {
	return KeyedStream[K, Result[K, V]]{handle: w.windows.addReduce(eraseAccumulator(f), newResultBuilder[K, V]())}
}

// SumOf emits the sum of the results of value for each window's records.
func (w Windowed[K, T]) SumOf[N Number](value func(T) N) KeyedStream[K, Result[K, N]] {
	return KeyedStream[K, Result[K, N]]{handle: w.windows.addSum(newValueFunction(w.windows, "SumOf", value, addChecked[N]), newResultBuilder[K, N]())}
}

// MinOf emits the minimum of the results of value for each window's records, ordered as in [KeyedStream.Min].
func (w Windowed[K, T]) MinOf[N cmp.Ordered](value func(T) N) KeyedStream[K, Result[K, N]] {
	return KeyedStream[K, Result[K, N]]{handle: w.windows.addResults(newValueFunction(w.windows, "MinOf", value, selectMinimum[N]), newResultBuilder[K, N]())}
}

// MaxOf is like MinOf for the maximum.
func (w Windowed[K, T]) MaxOf[N cmp.Ordered](value func(T) N) KeyedStream[K, Result[K, N]] {
	return KeyedStream[K, Result[K, N]]{handle: w.windows.addResults(newValueFunction(w.windows, "MaxOf", value, selectMaximum[N]), newResultBuilder[K, N]())}
}

// MinBy emits each window's least record by compare. A tie keeps the one that came first. V must be T.
func (w Windowed[K, T]) MinBy[V any](compare func(V, T) int) KeyedStream[K, Result[K, V]] {
	return KeyedStream[K, Result[K, V]]{handle: w.windows.addExtremum("MinBy", eraseComparator(compare), minimumSign, newResultBuilder[K, V]())}
}

// MaxBy emits each window's greatest record by compare. A tie keeps the one that came first. V must be T.
func (w Windowed[K, T]) MaxBy[V any](compare func(V, T) int) KeyedStream[K, Result[K, V]] {
	return KeyedStream[K, Result[K, V]]{handle: w.windows.addExtremum("MaxBy", eraseComparator(compare), maximumSign, newResultBuilder[K, V]())}
}

// Greatest emits each window's greatest record by compare, and all that tie with it, in no particular order.
func (w Windowed[K, T]) Greatest(compare func(a, b T) int) KeyedStream[K, T] {
	return KeyedStream[K, T]{handle: w.windows.addGreatest(eraseComparator(compare))}
}

// Top emits each window's n greatest records by compare, greatest first. Of records that tie, the earlier comes first.
// V must be T.
func (w Windowed[K, T]) Top[V any](n int, compare func(V, T) int) KeyedStream[K, Result[K, []V]] {
	return KeyedStream[K, Result[K, []V]]{handle: w.windows.addResults(newTopFunction(w.windows, n, compare), newResultBuilder[K, []V]())}
}

// ProcessWindow calls f with all of a window's records, in arrival order, when the window fires. The records are stored
// until then, and one key's records are in memory during the call. An error from f stops the job, unless it is
// [Transient].
func (w Windowed[K, T]) ProcessWindow[Out any](f func(*WindowContext[K, Out], []T) error) KeyedStream[K, Out] {
	return KeyedStream[K, Out]{handle: w.windows.addProcessWindow(newCollectFunction(erased.TypeFor[[]T]()), eraseProcessWindow(f))}
}

// ProcessAggregate is Aggregate followed by f, which is called as in ProcessWindow but receives the accumulator.
func (w Windowed[K, T]) ProcessAggregate[A, Out any](add func(A, T) A, merge func(A, A) A, f func(*WindowContext[K, Out], A) error) KeyedStream[K, Out] {
	aggregate := w.windows.newAggregateFunction(eraseAccumulator(add), eraseAccumulator(merge))
	return KeyedStream[K, Out]{handle: w.windows.addProcessWindow(aggregate, eraseProcessWindow(f))}
}
