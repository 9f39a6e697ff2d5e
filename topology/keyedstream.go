package topology

import (
	"cmp"
	"context"
	"iter"
	"time"

	"github.com/millrace-go/millrace/codec"
	"github.com/millrace-go/millrace/internal/encoding/serde"
	"github.com/millrace-go/millrace/internal/erased"
	"github.com/millrace-go/millrace/statestore"
)

// KeyedStream is a stream of T whose records with equal keys are in one task. The key travels beside the value, so no
// operator can change it.
type KeyedStream[K comparable, T any] struct {
	_ [0]*K
	_ [0]*T
	handle
}

func (KeyedStream[K, T]) element(T) {}

// Map emits the result of f for each record.
func (s KeyedStream[K, T]) Map[U any](f func(T) U) KeyedStream[K, U] {
	return KeyedStream[K, U]{handle: addMap(s.handle, eraseMap(f))}
}

// MapKeyed emits the result of f for each record's key and value.
func (s KeyedStream[K, T]) MapKeyed[U any](f func(K, T) U) KeyedStream[K, U] {
	return KeyedStream[K, U]{handle: addMapKeyed(s.handle, eraseBinary(f))}
}

// FlatMap emits every value of the sequence that f returns for each record. A nil sequence is empty.
func (s KeyedStream[K, T]) FlatMap[U any](f func(T) iter.Seq[U]) KeyedStream[K, U] {
	return KeyedStream[K, U]{handle: addFlatMap(s.handle, eraseFlatMap(f))}
}

// Filter emits the records for which keep returns true.
func (s KeyedStream[K, T]) Filter(keep func(T) bool) KeyedStream[K, T] {
	return KeyedStream[K, T]{handle: addFilter(s.handle, erasePredicate(keep))}
}

// TryMap is Map for a function that can return an error. See [Stream.TryMap].
func (s KeyedStream[K, T]) TryMap[U any](f func(T) (U, error)) KeyedStream[K, U] {
	return KeyedStream[K, U]{handle: addTryMap(s.handle, eraseTry(f))}
}

// MapAsync is TryMap for a function that blocks, such as a remote call. See [Stream.MapAsync].
func (s KeyedStream[K, T]) MapAsync[U any](f func(context.Context, T) (U, error), options Async) KeyedStream[K, U] {
	return KeyedStream[K, U]{handle: addMapAsync(s.handle, eraseAsync(f), options)}
}

// Process runs a function that can emit any number of records, and reject its input. See [Stream.Process].
func (s KeyedStream[K, T]) Process[Out any](setup func(*KeyedContext[K, Out]) func(T) error) KeyedStream[K, Out] {
	return KeyedStream[K, Out]{handle: addProcess(s.handle, erased.TypeFor[Out](), newKeyedContext[K, Out], setup)}
}

// ProcessTwoOutput is Process with a second output stream, to which the handler emits with emitB.
func (s KeyedStream[K, T]) ProcessTwoOutput[A, B any](setup func(c *KeyedContext[K, A], emitB func(B)) func(T) error) (KeyedStream[K, A], KeyedStream[K, B]) {
	first, second := addProcessTwoOutput(s.handle, erased.TypeFor[A](), newKeyedContext[K, A], setup)
	return KeyedStream[K, A]{handle: first}, KeyedStream[K, B]{handle: second}
}

// ProcessTwoInput is Process for s and other, with one handler for each. See [Stream.ProcessTwoInput].
func (s KeyedStream[K, T]) ProcessTwoInput[B, Out any](other KeyedStream[K, B], setup func(*KeyedContext[K, Out]) (func(T) error, func(B) error)) KeyedStream[K, Out] {
	return KeyedStream[K, Out]{handle: addProcessTwoInput(s.handle, other.handle, erased.TypeFor[Out](), newKeyedContext[K, Out], setup)}
}

// ProcessBroadcast is Process for a function that also reads the broadcast state b. See [Stream.ProcessBroadcast].
func (s KeyedStream[K, T]) ProcessBroadcast[BK comparable, V, Out any](b BroadcastState[BK, V], setup func(*KeyedContext[K, Out], statestore.View[BK, V]) func(T) error) KeyedStream[K, Out] {
	return KeyedStream[K, Out]{handle: addProcessBroadcast(s.handle, b, erased.TypeFor[Out](), newKeyedContext[K, Out], setup)}
}

// Lookup looks up the result of key for each record in the broadcast state b, and emits the result of f for the record
// and the value, which is nil if the key is absent. See [Stream.Lookup].
func (s KeyedStream[K, T]) Lookup[BK comparable, V, Out any](b BroadcastState[BK, V], key func(T) BK, f func(T, *V) Out) KeyedStream[K, Out] {
	return KeyedStream[K, Out]{handle: b.state.addLookup(s.handle, eraseMap(key), eraseOptionalSecond(f))}
}

// Side returns the side output tag of the process function that produces s. See [Stream.Side].
func (s KeyedStream[K, T]) Side[U any](tag Tag[U]) KeyedStream[K, U] {
	return KeyedStream[K, U]{handle: getSideOutput(s.handle, string(tag), erased.TypeFor[U]())}
}

// Failures returns the records that the operator which produces s could not decode, or rejected with an error. See
// [Stream.Failures].
func (s KeyedStream[K, T]) Failures() Stream[Failure] {
	return Stream[Failure]{handle: getFailures(s.handle)}
}

// Union merges s and others, with no ordering between the streams. See [Stream.Union].
func (s KeyedStream[K, T]) Union(others ...KeyedStream[K, T]) KeyedStream[K, T] {
	return KeyedStream[K, T]{handle: addUnion(s.handle, others)}
}

// CoMap maps the records of s with mapOwn and those of other with mapOther, and merges the results.
func (s KeyedStream[K, T]) CoMap[B, Out any](other KeyedStream[K, B], mapOwn func(T) Out, mapOther func(B) Out) KeyedStream[K, Out] {
	return KeyedStream[K, Out]{handle: addCoMap(s.handle, other.handle, eraseMap(mapOwn), eraseMap(mapOther))}
}

// CoFlatMap is CoMap for functions that return a sequence of records.
func (s KeyedStream[K, T]) CoFlatMap[B, Out any](other KeyedStream[K, B], mapOwn func(T) iter.Seq[Out], mapOther func(B) iter.Seq[Out]) KeyedStream[K, Out] {
	return KeyedStream[K, Out]{handle: addCoFlatMap(s.handle, other.handle, eraseFlatMap(mapOwn), eraseFlatMap(mapOther))}
}

// KeyBy repartitions the records by the result of key, so that records with equal keys are in one task. See
// [Stream.KeyBy].
func (s KeyedStream[K, T]) KeyBy[NewK comparable](key func(T) NewK) KeyedStream[NewK, T] {
	return KeyedStream[NewK, T]{handle: addKeyBy(s.handle, eraseMap(key))}
}

// Shuffle distributes the records evenly over the downstream tasks, through a repartition topic.
func (s KeyedStream[K, T]) Shuffle() Stream[T] {
	return Stream[T]{handle: addShuffle(s.handle)}
}

// Global sends all records to one task, through a repartition topic with one partition. See [Stream.Global].
func (s KeyedStream[K, T]) Global[_ onDemand]() GlobalStream[T] {
	return GlobalStream[T]{handle: addGlobal(s.handle)}
}

// Broadcast sends each record to every task of the operators that read it, through a repartition topic that has a copy
// in every partition.
func (s KeyedStream[K, T]) Broadcast() BroadcastStream[T] {
	return BroadcastStream[T]{port: addBroadcast(s.handle)}
}

// Unkeyed returns the records as a non-keyed stream, without a repartition.
func (s KeyedStream[K, T]) Unkeyed() Stream[T] {
	return Stream[T]{handle: addUnkeyed(s.handle)}
}

// WithEventTime assigns each record the event time that at returns, with millisecond precision. See
// [Stream.WithEventTime].
func (s KeyedStream[K, T]) WithEventTime(at func(T) time.Time, disorder time.Duration, options ...TimeOption) KeyedStream[K, T] {
	return KeyedStream[K, T]{handle: addEventTime(s.handle, eraseTime(at), disorder, options)}
}

// WithName names the operator that produces s. See [Stream.WithName].
func (s KeyedStream[K, T]) WithName(name string) KeyedStream[K, T] {
	return KeyedStream[K, T]{handle: setName(s.handle, name)}
}

// WithParallelism sets the number of tasks that run the operator that produces s to n. See [Stream.WithParallelism].
func (s KeyedStream[K, T]) WithParallelism(n int) KeyedStream[K, T] {
	return KeyedStream[K, T]{handle: setParallelism(s.handle, n)}
}

// WithCodec replaces the default codec with format for the values of s, in repartitions and in the state of the rolling
// aggregate that produces s. See [Stream.WithCodec].
func (s KeyedStream[K, T]) WithCodec(format codec.Format[T]) KeyedStream[K, T] {
	return KeyedStream[K, T]{handle: setFormat(s.handle, serde.Erase(format))}
}

// WithAccumulatorCodec replaces the default codec with format for the accumulators of the window function that produces
// s.
func (s KeyedStream[K, T]) WithAccumulatorCodec[A any](format codec.Format[A]) KeyedStream[K, T] {
	return KeyedStream[K, T]{handle: setAccumulatorFormat(s.handle, serde.Erase(format))}
}

// Print writes each record to standard output, after its key and a tab if it has a key. See [Stream.Print].
func (s KeyedStream[K, T]) Print() Sink {
	return addPrint(s.handle)
}

// StateTable returns the value state called state, of the operator that produces s, as a table. Set updates a key, and
// Clear or expiry deletes it. A rolling aggregate's state is called "value".
func (s KeyedStream[K, T]) StateTable[V any](state string) Table[K, V] {
	return Table[K, V]{handle: getStateTable(s.handle, state, erased.TypeFor[V]())}
}

// Reduce emits, for each record, the result of f for the previous result and the record. The first record is emitted
// unchanged. Each key has its own result, which is stored indefinitely unless options include [TTL] or [EventTTL].
func (s KeyedStream[K, T]) Reduce(f func(T, T) T, options ...AggregateOption) KeyedStream[K, T] {
	return KeyedStream[K, T]{handle: addReduce("reduce", s.handle, eraseAccumulator(f), options)}
}

// Fold adds each record to an accumulator with add, and emits the accumulator. Each key has its own accumulator, which
// starts as the zero A.
func (s KeyedStream[K, T]) Fold[A any](add func(A, T) A, options ...AggregateOption) KeyedStream[K, A] {
	return KeyedStream[K, A]{handle: addFold(s.handle, eraseAccumulator(add), options)}
}

// Count emits, for each record, the number of records so far. Each key has its own count.
func (s KeyedStream[K, T]) Count(options ...AggregateOption) KeyedStream[K, int64] {
	return KeyedStream[K, int64]{handle: addCount(s.handle, options)}
}

// Sum emits, for each record, the first record with one field replaced by the sum of that field so far. Each key has
// its own sum. The function points at the field:
//
//	orders.Sum(func(o *Order) *int64 { return &o.Cents })
func (s KeyedStream[K, T]) Sum[N Number](field func(*T) *N, options ...AggregateOption) KeyedStream[K, T] {
	return KeyedStream[K, T]{handle: addReduce("sum", s.handle, eraseFieldReducer(field, addChecked[N]), options)}
}

// Min is like Sum for the minimum of the field. Among floats, NaN is the greatest and -0 is less than 0.
func (s KeyedStream[K, T]) Min[N cmp.Ordered](field func(*T) *N, options ...AggregateOption) KeyedStream[K, T] {
	return KeyedStream[K, T]{handle: addReduce("min", s.handle, eraseFieldReducer(field, selectMinimum[N]), options)}
}

// Max is like Min for the maximum of the field.
func (s KeyedStream[K, T]) Max[N cmp.Ordered](field func(*T) *N, options ...AggregateOption) KeyedStream[K, T] {
	return KeyedStream[K, T]{handle: addReduce("max", s.handle, eraseFieldReducer(field, selectMaximum[N]), options)}
}

// MinBy emits, for each record, the record so far for which value returns the minimum. Each key has its own result. A
// tie keeps the older record, unless options include [KeepNewer].
func (s KeyedStream[K, T]) MinBy[N cmp.Ordered](value func(T) N, options ...AggregateOption) KeyedStream[K, T] {
	return KeyedStream[K, T]{handle: addReduceBy("min-by", s.handle, eraseValueComparator(value), minimumSign, options)}
}

// MaxBy is like MinBy for the maximum.
func (s KeyedStream[K, T]) MaxBy[N cmp.Ordered](value func(T) N, options ...AggregateOption) KeyedStream[K, T] {
	return KeyedStream[K, T]{handle: addReduceBy("max-by", s.handle, eraseValueComparator(value), maximumSign, options)}
}

// Window assigns the records to windows, for a window function such as Count or Aggregate.
//
// Call it as Window(assigner). Its type parameter is inferred, and exists so that [Windowed] is compiled only for the
// streams that use it.
func (s KeyedStream[K, T]) Window[_ onDemand](assigner Assigner) Windowed[K, T] {
	return Windowed[K, T]{windows: newWindowing(s.handle, assigner)}
}

// Interval matches each record with the records of other that have its key, and an event time from lower to upper after
// its own, inclusive. Either bound may be negative. A pair is emitted when both records have arrived, with the later of
// their event times. A record that is behind the watermark is late.
func (s KeyedStream[K, T]) Interval[B any](other KeyedStream[K, B], lower, upper time.Duration) Pairs[K, T, B] {
	return Pairs[K, T, B]{pairing: newIntervalPairing(s.handle, other.handle, lower, upper)}
}

// SameWindow matches each record with the records of other that have its key and window. The pairs are emitted when the
// window fires.
func (s KeyedStream[K, T]) SameWindow[B any](other KeyedStream[K, B], assigner Assigner) Pairs[K, T, B] {
	return Pairs[K, T, B]{pairing: newWindowPairing(s.handle, other.handle, assigner)}
}

// SameKey matches each record with all records of other that have its key. It stores every record indefinitely, and
// supports only [Pairs.Join].
func (s KeyedStream[K, T]) SameKey[B any](other KeyedStream[K, B]) Pairs[K, T, B] {
	return Pairs[K, T, B]{pairing: newKeyPairing(s.handle, other.handle)}
}

// Latest matches each record with its key's value in table when the record is processed. The records that the table's
// sources held at the job's first start are loaded before the first record of s.
func (s KeyedStream[K, T]) Latest[B any](table Table[K, B]) Pairs[K, T, B] {
	return Pairs[K, T, B]{pairing: newLatestPairing(s.handle, table.handle)}
}

// AsOf matches each record with its key's value in table at the record's event time, so a replay produces the same
// pairs. A record is buffered until the watermarks of both inputs reach its time, and is late if they already have. A
// late update of table still applies to subsequent records, unless its key has a newer value or deletion. If table
// comes from a rolling aggregate, a table join or a process function's state, that operator processes its records in
// event-time order, as the watermark passes them.
func (s KeyedStream[K, T]) AsOf[B any](table Table[K, B]) Pairs[K, T, B] {
	return Pairs[K, T, B]{pairing: newAsOfPairing(s.handle, table.handle)}
}
