package topology

import (
	"context"
	"iter"
	"time"

	"github.com/millrace-go/millrace/codec"
	"github.com/millrace-go/millrace/internal/encoding/serde"
	"github.com/millrace-go/millrace/internal/erased"
	"github.com/millrace-go/millrace/statestore"
)

// Stream is a stream of T whose records may be in any task. Any number of operators may read it.
type Stream[T any] struct {
	_ [0]*T // these fields prevent conversions between stream types
	handle
}

func (Stream[T]) element(T) {}

// Map emits the result of f for each record.
func (s Stream[T]) Map[U any](f func(T) U) Stream[U] {
	return Stream[U]{handle: addMap(s.handle, eraseMap(f))}
}

// FlatMap emits every value of the sequence that f returns for each record. A nil sequence is empty.
func (s Stream[T]) FlatMap[U any](f func(T) iter.Seq[U]) Stream[U] {
	return Stream[U]{handle: addFlatMap(s.handle, eraseFlatMap(f))}
}

// Filter emits the records for which keep returns true.
func (s Stream[T]) Filter(keep func(T) bool) Stream[T] {
	return Stream[T]{handle: addFilter(s.handle, erasePredicate(keep))}
}

// TryMap is Map for a function that can return an error. A record for which f returns an error goes to
// [Stream.Failures] if the job reads that stream, and otherwise to the dead-letter topic. A [Transient] error is
// retried.
func (s Stream[T]) TryMap[U any](f func(T) (U, error)) Stream[U] {
	return Stream[U]{handle: addTryMap(s.handle, eraseTry(f))}
}

// MapAsync is TryMap for a function that blocks, such as a remote call. Calls run concurrently, each on its own
// goroutine, and their results are emitted in input order. On a keyed or global stream, one key's calls run
// sequentially unless options.OverlapKeys is set. A commit waits for the running calls, so each result is committed
// exactly once, but a call can be repeated after a crash. f must return when its context is done.
func (s Stream[T]) MapAsync[U any](f func(context.Context, T) (U, error), options Async) Stream[U] {
	return Stream[U]{handle: addMapAsync(s.handle, eraseAsync(f), options)}
}

// Process runs a function that can emit any number of records, and reject its input. On a keyed or global stream it can
// also keep state and set timers.
//
// The setup function declares state, timers, side outputs and hooks on its context, and returns the record handler. It
// runs once when the job is built and once for each task, and must make the same declarations every time.
//
// If the handler returns an error before it has modified state or emitted, the record goes to [Stream.Failures] if the
// job reads that stream, and otherwise to the dead-letter topic. A later error, or a panic, stops the job, and no
// effect of the record is committed. A [Transient] error is retried.
func (s Stream[T]) Process[Out any](setup func(*Context[Out]) func(T) error) Stream[Out] {
	return Stream[Out]{handle: addProcess(s.handle, erased.TypeFor[Out](), newContext[Out], setup)}
}

// ProcessTwoOutput is Process with a second output stream, to which the handler emits with emitB.
func (s Stream[T]) ProcessTwoOutput[A, B any](setup func(c *Context[A], emitB func(B)) func(T) error) (Stream[A], Stream[B]) {
	first, second := addProcessTwoOutput(s.handle, erased.TypeFor[A](), newContext[A], setup)
	return Stream[A]{handle: first}, Stream[B]{handle: second}
}

// ProcessTwoInput is Process for s and other, with one handler for each. The handlers share their state, and the
// operator's watermark is the minimum of its inputs' watermarks. Each input passes through a repartition topic, and the
// one that is behind in event time is read first.
func (s Stream[T]) ProcessTwoInput[B, Out any](other Stream[B], setup func(*Context[Out]) (func(T) error, func(B) error)) Stream[Out] {
	return Stream[Out]{handle: addProcessTwoInput(s.handle, other.handle, erased.TypeFor[Out](), newContext[Out], setup)}
}

// ProcessBroadcast is Process for a function that also reads the broadcast state b. The records that the sources of b
// held at the job's first start are loaded before the first record of s is handled.
func (s Stream[T]) ProcessBroadcast[K comparable, V, Out any](b BroadcastState[K, V], setup func(*Context[Out], statestore.View[K, V]) func(T) error) Stream[Out] {
	return Stream[Out]{handle: addProcessBroadcast(s.handle, b, erased.TypeFor[Out](), newContext[Out], setup)}
}

// Lookup looks up the result of key for each record in the broadcast state b, and emits the result of f for the record
// and the value, which is nil if the key is absent. The lookup key can differ from the stream's key. The state is
// loaded first, as in [Stream.ProcessBroadcast].
func (s Stream[T]) Lookup[K comparable, V, Out any](b BroadcastState[K, V], key func(T) K, f func(T, *V) Out) Stream[Out] {
	return Stream[Out]{handle: b.state.addLookup(s.handle, eraseMap(key), eraseOptionalSecond(f))}
}

// Side returns the side output tag of the process function that produces s. Its records have the key and event time
// that were current when they were emitted.
func (s Stream[T]) Side[U any](tag Tag[U]) Stream[U] {
	return Stream[U]{handle: getSideOutput(s.handle, string(tag), erased.TypeFor[U]())}
}

// Failures returns the records that the operator which produces s could not decode, or rejected with an error. If the
// job reads this stream, those records no longer go to the dead-letter topic. The operator must be a source, TryMap,
// MapAsync, a process function, a window or a join. After WithEventTime, the stream includes the records that have no
// event time.
func (s Stream[T]) Failures() Stream[Failure] {
	return Stream[Failure]{handle: getFailures(s.handle)}
}

// Union merges s and others, with no ordering between the streams. A stream that is passed twice delivers each record
// twice. Keyed and global streams each pass through a repartition topic; non-keyed streams do not.
func (s Stream[T]) Union(others ...Stream[T]) Stream[T] {
	return Stream[T]{handle: addUnion(s.handle, others)}
}

// CoMap maps the records of s with mapOwn and those of other with mapOther, and merges the results.
func (s Stream[T]) CoMap[B, Out any](other Stream[B], mapOwn func(T) Out, mapOther func(B) Out) Stream[Out] {
	return Stream[Out]{handle: addCoMap(s.handle, other.handle, eraseMap(mapOwn), eraseMap(mapOther))}
}

// CoFlatMap is CoMap for functions that return a sequence of records.
func (s Stream[T]) CoFlatMap[B, Out any](other Stream[B], mapOwn func(T) iter.Seq[Out], mapOther func(B) iter.Seq[Out]) Stream[Out] {
	return Stream[Out]{handle: addCoFlatMap(s.handle, other.handle, eraseFlatMap(mapOwn), eraseFlatMap(mapOther))}
}

// KeyBy repartitions the records by the result of key, so that records with equal keys are in one task. Records with
// one key from one input partition stay in order.
//
// A key may be a string, a number, a bool, a time.Time, a netip.Addr, or an array or struct of those.
func (s Stream[T]) KeyBy[K comparable](key func(T) K) KeyedStream[K, T] {
	return KeyedStream[K, T]{handle: addKeyBy(s.handle, eraseMap(key))}
}

// Shuffle distributes the records evenly over the downstream tasks, through a repartition topic.
func (s Stream[T]) Shuffle() Stream[T] {
	return Stream[T]{handle: addShuffle(s.handle)}
}

// Global sends all records to one task, through a repartition topic with one partition. It is rejected on a global
// stream.
//
// Call it as Global(). Its type parameter is inferred, and exists so that [GlobalStream] is compiled only for the jobs
// that use it.
func (s Stream[T]) Global[_ onDemand]() GlobalStream[T] {
	return GlobalStream[T]{handle: addGlobal(s.handle)}
}

// Broadcast sends each record to every task of the operators that read it, through a repartition topic that has a copy
// in every partition.
func (s Stream[T]) Broadcast() BroadcastStream[T] {
	return BroadcastStream[T]{port: addBroadcast(s.handle)}
}

// Unkeyed returns the records as a non-keyed stream, without a repartition.
func (s Stream[T]) Unkeyed() Stream[T] {
	return Stream[T]{handle: addUnkeyed(s.handle)}
}

// WithEventTime assigns each record the event time that at returns, with millisecond precision. Within one input
// partition, a record may be up to disorder older than any earlier record without being late. Call it before any
// repartition. A record whose time is the zero Time goes to the returned stream's [Stream.Failures] if the job reads
// that, and otherwise to the dead-letter topic.
func (s Stream[T]) WithEventTime(at func(T) time.Time, disorder time.Duration, options ...TimeOption) Stream[T] {
	return Stream[T]{handle: addEventTime(s.handle, eraseTime(at), disorder, options)}
}

// WithName names the operator that produces s. The name identifies the operator's state and internal topics, so keep it
// the same between releases. The default name is the operator's kind, such as "count" or "reduce", and two stateful
// operators cannot have the same name. WithName is rejected on the streams of Side, Late and Failures, which have no
// operator of their own.
func (s Stream[T]) WithName(name string) Stream[T] {
	return Stream[T]{handle: setName(s.handle, name)}
}

// WithParallelism sets the number of tasks that run the operator that produces s to n. All operators between two
// repartitions share that number, which only "millrace rescale" changes. The default is the largest partition count of
// any input at the job's first start. It adds a shuffle before a non-keyed operator, and after a source. Like WithName,
// it is rejected on a side output.
func (s Stream[T]) WithParallelism(n int) Stream[T] {
	return Stream[T]{handle: setParallelism(s.handle, n)}
}

// WithCodec replaces the default codec with format for the values of s, in repartitions and in the state of the rolling
// aggregate that produces s. The format also applies downstream, while the values pass only through operators that
// preserve them, such as Filter, KeyBy and Reduce.
func (s Stream[T]) WithCodec(format codec.Format[T]) Stream[T] {
	return Stream[T]{handle: setFormat(s.handle, serde.Erase(format))}
}

// WithAccumulatorCodec replaces the default codec with format for the accumulators of the window function that produces
// s.
func (s Stream[T]) WithAccumulatorCodec[A any](format codec.Format[A]) Stream[T] {
	return Stream[T]{handle: setAccumulatorFormat(s.handle, serde.Erase(format))}
}

// Print writes each record to standard output, after its key and a tab if it has a key. It is for debugging: records
// are printed when they are processed, not when they commit, so some are printed again after a crash.
func (s Stream[T]) Print() Sink {
	return addPrint(s.handle)
}
