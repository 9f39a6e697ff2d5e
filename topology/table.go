package topology

import (
	"time"

	"github.com/millrace-go/millrace/codec"
	"github.com/millrace-go/millrace/internal/encoding/serde"
	"github.com/millrace-go/millrace/internal/erased"
	"github.com/millrace-go/millrace/internal/operator/join"
)

// Table is a value for each key, as a stream of updates and deletions. It keeps no state until something uses it.
type Table[K comparable, V any] struct {
	_ [0]map[K]V
	handle
}

// Change is an update to a table, or a deletion.
type Change[V any] struct {
	Value   V
	Deleted bool
}

// ToTable returns a keyed stream as a table, in which each record replaces its key's value. The table of a rolling
// aggregate with a TTL also deletes each key that expires.
func ToTable[K comparable, V any](in KeyedStream[K, V]) Table[K, V] {
	return Table[K, V]{handle: getTable(in.handle)}
}

// FromChanges is ToTable for a stream that can also delete.
func FromChanges[K comparable, V any](in KeyedStream[K, Change[V]]) Table[K, V] {
	return Table[K, V]{handle: addFromChanges(in.handle)}
}

// Changes returns the table's updates and deletions. A key's keep their order in every mode, whatever their event times.
func (t Table[K, V]) Changes() KeyedStream[K, Change[V]] {
	return KeyedStream[K, Change[V]]{handle: addChanges(t.handle, erased.TypeAt((*Change[V])(nil)))}
}

// JoinTables returns a table of the keys that both tables have. It is updated when either is, and a key is deleted when either loses it.
func (t Table[K, V]) JoinTables[B, Out any](other Table[K, B], f func(V, B) Out) Table[K, Out] {
	return Table[K, Out]{handle: addTableJoin(t.handle, other.handle, join.Outer{}, eraseBinary(f))}
}

// LeftJoinTables is JoinTables for all the keys of t.
func (t Table[K, V]) LeftJoinTables[B, Out any](other Table[K, B], f func(V, *B) Out) Table[K, Out] {
	return Table[K, Out]{handle: addTableJoin(t.handle, other.handle, leftOuter, eraseOptionalSecond(f))}
}

// OuterJoinTables is JoinTables for the keys of either table.
func (t Table[K, V]) OuterJoinTables[B, Out any](other Table[K, B], f func(*V, *B) Out) Table[K, Out] {
	return Table[K, Out]{handle: addTableJoin(t.handle, other.handle, bothOuter, eraseOptionalBoth(f))}
}

// WithName names the operator that makes t, as [Stream.WithName] does.
func (t Table[K, V]) WithName(name string) Table[K, V] {
	return Table[K, V]{handle: setName(t.handle, name)}
}

// WithEventTime is [Stream.WithEventTime] for a table that was read from a topic. If at is nil, every change has its
// Kafka timestamp. Otherwise a deletion, which has no value, has its Kafka timestamp less the usual lag of the
// partition's updates. That estimate moves no watermark, and the deletion keeps its log order among its key's changes.
func (t Table[K, V]) WithEventTime(at func(V) time.Time, disorder time.Duration, options ...TimeOption) Table[K, V] {
	return Table[K, V]{handle: addTableEventTime(t.handle, eraseTime(at), disorder, options)}
}

// Broadcast gives every task of the functions that use it a copy of the whole table.
func (t Table[K, V]) Broadcast() BroadcastState[K, V] {
	return BroadcastState[K, V]{state: newTableBroadcast(t.handle)}
}

// Failures returns the records that the table's source could not decode, as [Stream.Failures] does.
func (t Table[K, V]) Failures() Stream[Failure] {
	return Stream[Failure]{handle: getFailures(t.handle)}
}

// WithCodec sets the format in which the table's values are stored and cross repartitions, instead of the default codec.
func (t Table[K, V]) WithCodec(format codec.Format[V]) Table[K, V] {
	return Table[K, V]{handle: setFormat(t.handle, serde.Erase(format))}
}
