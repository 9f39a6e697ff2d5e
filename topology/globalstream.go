package topology

import (
	"cmp"
	"context"
	"iter"
	"time"

	"github.com/millrace-go/millrace/codec"
	"github.com/millrace-go/millrace/internal/encoding/serde"
	"github.com/millrace-go/millrace/internal/erased"
)

// GlobalStream is a stream of T whose records are all in one task.
type GlobalStream[T any] struct {
	_ [0]*T
	_ struct{} // prevents conversions to and from Stream
	handle
}

func (GlobalStream[T]) element(T) {}

// Map emits the result of f for each record.
func (s GlobalStream[T]) Map[U any](f func(T) U) GlobalStream[U] {
	return GlobalStream[U]{handle: addMap(s.handle, eraseMap(f))}
}

// FlatMap emits every value of the sequence that f returns for each record. A nil sequence is empty.
func (s GlobalStream[T]) FlatMap[U any](f func(T) iter.Seq[U]) GlobalStream[U] {
	return GlobalStream[U]{handle: addFlatMap(s.handle, eraseFlatMap(f))}
}

// Filter emits the records for which keep returns true.
func (s GlobalStream[T]) Filter(keep func(T) bool) GlobalStream[T] {
	return GlobalStream[T]{handle: addFilter(s.handle, erasePredicate(keep))}
}

// TryMap is Map for a function that can return an error. See [Stream.TryMap].
func (s GlobalStream[T]) TryMap[U any](f func(T) (U, error)) GlobalStream[U] {
	return GlobalStream[U]{handle: addTryMap(s.handle, eraseTry(f))}
}

// MapAsync is TryMap for a function that blocks, such as a remote call. See [Stream.MapAsync].
func (s GlobalStream[T]) MapAsync[U any](f func(context.Context, T) (U, error), options Async) GlobalStream[U] {
	return GlobalStream[U]{handle: addMapAsync(s.handle, eraseAsync(f), options)}
}

// Process runs a function that can emit any number of records, and reject its input. See [Stream.Process].
func (s GlobalStream[T]) Process[Out any](setup func(*GlobalContext[Out]) func(T) error) GlobalStream[Out] {
	return GlobalStream[Out]{handle: addProcess(s.handle, erased.TypeFor[Out](), newGlobalContext[Out], setup)}
}

// ProcessTwoOutput is Process with a second output stream, to which the handler emits with emitB.
func (s GlobalStream[T]) ProcessTwoOutput[A, B any](setup func(c *GlobalContext[A], emitB func(B)) func(T) error) (GlobalStream[A], GlobalStream[B]) {
	first, second := addProcessTwoOutput(s.handle, erased.TypeFor[A](), newGlobalContext[A], setup)
	return GlobalStream[A]{handle: first}, GlobalStream[B]{handle: second}
}

// ProcessTwoInput is Process for s and other, with one handler for each. See [Stream.ProcessTwoInput].
func (s GlobalStream[T]) ProcessTwoInput[B, Out any](other GlobalStream[B], setup func(*GlobalContext[Out]) (func(T) error, func(B) error)) GlobalStream[Out] {
	return GlobalStream[Out]{handle: addProcessTwoInput(s.handle, other.handle, erased.TypeFor[Out](), newGlobalContext[Out], setup)}
}

// Side returns the side output tag of the process function that produces s. See [Stream.Side].
func (s GlobalStream[T]) Side[U any](tag Tag[U]) GlobalStream[U] {
	return GlobalStream[U]{handle: getSideOutput(s.handle, string(tag), erased.TypeFor[U]())}
}

// Failures returns the records that the operator which produces s could not decode, or rejected with an error. See
// [Stream.Failures].
func (s GlobalStream[T]) Failures() Stream[Failure] {
	return Stream[Failure]{handle: getFailures(s.handle)}
}

// Union merges s and others, with no ordering between the streams. See [Stream.Union].
func (s GlobalStream[T]) Union(others ...GlobalStream[T]) GlobalStream[T] {
	return GlobalStream[T]{handle: addUnion(s.handle, others)}
}

// CoMap maps the records of s with mapOwn and those of other with mapOther, and merges the results.
func (s GlobalStream[T]) CoMap[B, Out any](other GlobalStream[B], mapOwn func(T) Out, mapOther func(B) Out) GlobalStream[Out] {
	return GlobalStream[Out]{handle: addCoMap(s.handle, other.handle, eraseMap(mapOwn), eraseMap(mapOther))}
}

// CoFlatMap is CoMap for functions that return a sequence of records.
func (s GlobalStream[T]) CoFlatMap[B, Out any](other GlobalStream[B], mapOwn func(T) iter.Seq[Out], mapOther func(B) iter.Seq[Out]) GlobalStream[Out] {
	return GlobalStream[Out]{handle: addCoFlatMap(s.handle, other.handle, eraseFlatMap(mapOwn), eraseFlatMap(mapOther))}
}

// KeyBy repartitions the records by the result of key, so that records with equal keys are in one task. See
// [Stream.KeyBy].
func (s GlobalStream[T]) KeyBy[K comparable](key func(T) K) KeyedStream[K, T] {
	return KeyedStream[K, T]{handle: addKeyBy(s.handle, eraseMap(key))}
}

// Shuffle distributes the records evenly over the downstream tasks, through a repartition topic.
func (s GlobalStream[T]) Shuffle() Stream[T] {
	return Stream[T]{handle: addShuffle(s.handle)}
}

// Global sends all records to one task, through a repartition topic with one partition. See [Stream.Global].
func (s GlobalStream[T]) Global[_ onDemand]() GlobalStream[T] {
	return GlobalStream[T]{handle: addGlobal(s.handle)}
}

// Broadcast sends each record to every task of the operators that read it, through a repartition topic that has a copy
// in every partition.
func (s GlobalStream[T]) Broadcast() BroadcastStream[T] {
	return BroadcastStream[T]{port: addBroadcast(s.handle)}
}

// Unkeyed returns the records as a non-keyed stream, without a repartition.
func (s GlobalStream[T]) Unkeyed() Stream[T] {
	return Stream[T]{handle: addUnkeyed(s.handle)}
}

// WithEventTime assigns each record the event time that at returns, with millisecond precision. See
// [Stream.WithEventTime].
func (s GlobalStream[T]) WithEventTime(at func(T) time.Time, disorder time.Duration, options ...TimeOption) GlobalStream[T] {
	return GlobalStream[T]{handle: addEventTime(s.handle, eraseTime(at), disorder, options)}
}

// WithName names the operator that produces s. See [Stream.WithName].
func (s GlobalStream[T]) WithName(name string) GlobalStream[T] {
	return GlobalStream[T]{handle: setName(s.handle, name)}
}

// WithParallelism sets the number of tasks that run the operator that produces s to n. See [Stream.WithParallelism].
func (s GlobalStream[T]) WithParallelism(n int) GlobalStream[T] {
	return GlobalStream[T]{handle: setParallelism(s.handle, n)}
}

// WithCodec replaces the default codec with format for the values of s, in repartitions and in the state of the rolling
// aggregate that produces s. See [Stream.WithCodec].
func (s GlobalStream[T]) WithCodec(format codec.Format[T]) GlobalStream[T] {
	return GlobalStream[T]{handle: setFormat(s.handle, serde.Erase(format))}
}

// WithAccumulatorCodec replaces the default codec with format for the accumulators of the window function that produces
// s.
func (s GlobalStream[T]) WithAccumulatorCodec[A any](format codec.Format[A]) GlobalStream[T] {
	return GlobalStream[T]{handle: setAccumulatorFormat(s.handle, serde.Erase(format))}
}

// Print writes each record to standard output, after its key and a tab if it has a key. See [Stream.Print].
func (s GlobalStream[T]) Print() Sink {
	return addPrint(s.handle)
}

// Reduce emits, for each record, the result of f for the previous result and the record. The first record is emitted
// unchanged. See [KeyedStream.Reduce].
func (s GlobalStream[T]) Reduce(f func(T, T) T, options ...AggregateOption) GlobalStream[T] {
	return GlobalStream[T]{handle: addReduce("reduce", s.handle, eraseAccumulator(f), options)}
}

// Fold adds each record to an accumulator with add, and emits the accumulator. See [KeyedStream.Fold].
func (s GlobalStream[T]) Fold[A any](add func(A, T) A, options ...AggregateOption) GlobalStream[A] {
	return GlobalStream[A]{handle: addFold(s.handle, eraseAccumulator(add), options)}
}

// Count emits, for each record, the number of records so far. See [KeyedStream.Count].
func (s GlobalStream[T]) Count(options ...AggregateOption) GlobalStream[int64] {
	return GlobalStream[int64]{handle: addCount(s.handle, options)}
}

// Sum emits, for each record, the first record with one field replaced by the sum of that field so far. See
// [KeyedStream.Sum].
func (s GlobalStream[T]) Sum[N Number](field func(*T) *N, options ...AggregateOption) GlobalStream[T] {
	return GlobalStream[T]{handle: addReduce("sum", s.handle, eraseFieldReducer(field, addChecked[N]), options)}
}

// Min is like Sum for the minimum of the field. See [KeyedStream.Min].
func (s GlobalStream[T]) Min[N cmp.Ordered](field func(*T) *N, options ...AggregateOption) GlobalStream[T] {
	return GlobalStream[T]{handle: addReduce("min", s.handle, eraseFieldReducer(field, selectMinimum[N]), options)}
}

// Max is like Min for the maximum of the field.
func (s GlobalStream[T]) Max[N cmp.Ordered](field func(*T) *N, options ...AggregateOption) GlobalStream[T] {
	return GlobalStream[T]{handle: addReduce("max", s.handle, eraseFieldReducer(field, selectMaximum[N]), options)}
}

// MinBy emits, for each record, the record so far for which value returns the minimum. See [KeyedStream.MinBy].
func (s GlobalStream[T]) MinBy[N cmp.Ordered](value func(T) N, options ...AggregateOption) GlobalStream[T] {
	return GlobalStream[T]{handle: addReduceBy("min-by", s.handle, eraseValueComparator(value), minimumSign, options)}
}

// MaxBy is like MinBy for the maximum.
func (s GlobalStream[T]) MaxBy[N cmp.Ordered](value func(T) N, options ...AggregateOption) GlobalStream[T] {
	return GlobalStream[T]{handle: addReduceBy("max-by", s.handle, eraseValueComparator(value), maximumSign, options)}
}

// Window assigns the records to windows, for a window function such as Count or Aggregate. See [KeyedStream.Window].
func (s GlobalStream[T]) Window[_ onDemand](assigner Assigner) GlobalWindowed[T] {
	return GlobalWindowed[T]{windows: newWindowing(s.handle, assigner)}
}
