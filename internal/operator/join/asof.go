package join

import (
	"encoding/binary"

	"github.com/millrace-go/millrace/changelog"
	"github.com/millrace-go/millrace/internal/encoding/serde"
	"github.com/millrace-go/millrace/internal/erased"
	"github.com/millrace-go/millrace/internal/graph"
	"github.com/millrace-go/millrace/internal/operator"
	"github.com/millrace-go/millrace/internal/operator/window"
	"github.com/millrace-go/millrace/internal/record"
	"github.com/millrace-go/millrace/internal/state/store"
)

// deletionRetention is how long the timestamp of a key's deletion is retained, in milliseconds of event time. It
// equals Kafka's default delete.retention.ms.
const deletionRetention = 24 * 60 * 60 * 1000

// The first byte of a queue entry's subkey. At equal timestamps, table changes sort before lookups.
const (
	changeRank byte = iota
	lookupRank
)

// asOfJoin joins each record of a stream with the table row that was current at the record's timestamp.
//
// Steps:
//  1. addLookup queues a stream record, and addChange a table change, in one queue that is ordered by timestamp.
//  2. Advance dequeues the entries that the watermark has reached. A change updates rows, and a lookup reads rows.
//  3. Advance expires the deletion timestamps that are older than deletionRetention.
//
// Invariants:
//   - When a lookup is dequeued, rows reflects the on-time changes up to and including its timestamp, and no later
//     ones. So the table needs no history.
//   - A late lookup is rejected. A late change is applied at once, unless it is, or may be, older than its key's
//     current version (see isStale).
//   - If versioning follows the log order, a change never overwrites one of a higher generation (see logOrder).
//   - Only a key with queued changes has a logOrder.
type asOfJoin struct {
	operator.Base
	*pairEmitter
	versioning graph.Versioning
	rows       table
	entryType  *eitherType
	queue      *store.Queue
	sequence   store.Sequence
	subkey     []byte

	// versionTimes has the timestamp at which each row, or recent deletion, took effect.
	versionTimes table
	// deletionTimers has the expiry timer of each deletion in versionTimes.
	deletionTimers *store.TimerStore
	// newestExpired is the highest timestamp of an expired deletion, encoded by toSortableTime.
	newestExpired *store.CachedValueStore
	// logOrders has the keys with changes in the queue, unless versioning is by event time alone.
	logOrders table
}

// logOrder orders a key's queued changes by their position in the log. Each change has a generation, and is skipped
// if a change of a higher generation was applied before it.
type logOrder struct {
	Arrived     uint64 `stored:"Arrived"` // the highest generation assigned
	Applied     uint64 `stored:"Applied"` // the highest generation applied
	QueuedCount int    `stored:"QueuedCount"`
}

// rowChange is an update or a deletion.
type rowChange struct {
	key        []byte
	time       int64
	generation uint64         // zero if versioning is by event time alone
	row        erased.Pointer // nil for a deletion
}

// AsOf pairs each left record with the row that its key had at the record's timestamp.
func AsOf(config Config) Join {
	c := config.Context
	scope := c.Scope
	site := c.Node.Site
	entryType := newEitherType(config.LeftFormat.Type, config.RightFormat.Type)
	j := &asOfJoin{
		pairEmitter:    newPairEmitter(config),
		versioning:     c.Node.Inputs[1].TableVersioning(),
		rows:           newTable(c, "table", config.RightFormat),
		versionTimes:   newTable(c, "#since", serde.DefaultFor[int64]()),
		queue:          store.NewQueue(scope, "waiting", "queue", site, entryType.newFormat(config.LeftFormat, config.RightFormat)),
		entryType:      entryType,
		sequence:       store.NewSequence(scope, "#sequence", site),
		deletionTimers: c.NewTimerStore("#deletions"),
		newestExpired:  store.NewSequenceNumber(scope, "#newest expired", site),
		logOrders:      newTable(c, "#log order", serde.DefaultFor[logOrder]()),
	}
	j.Description = operator.Description{IsCheckpointed: true, EventTimeUser: "the as-of join"}
	return Join{Operator: j, AddLeft: skipEarly(j.addLookup), AddRight: skipEarly(j.addChange)}
}

func (j *asOfJoin) Advance(watermark int64) (done bool) {
	return j.queue.Drain(watermark, j.Host.ShouldYield, j.dequeue) &&
		j.deletionTimers.Drain(watermark, j.Host.ShouldYield, j.expireDeletion)
}

func (j *asOfJoin) addLookup(m *record.Meta, a erased.Pointer) window.AssignResult {
	switch {
	case m.Time == record.NoTime:
		return window.InvalidTime
	case m.Time <= j.Watermark:
		return window.Late
	}
	j.subkey = j.sequence.Append(append(j.subkey[:0], lookupRank))
	j.queue.Push(m.Time, m.Key, j.subkey, j.entryType.wrap(leftTag, a))
	return window.Assigned
}

func (j *asOfJoin) addChange(m *record.Meta, b erased.Pointer) window.AssignResult {
	isLate := m.Time <= j.Watermark
	switch {
	case m.Time == record.NoTime:
		return window.InvalidTime
	case isLate && j.isStale(m):
		return window.Late
	}
	generation := j.assignGeneration(m)
	// Rejecting a late change would leave the table permanently wrong.
	if isLate {
		j.applyChange(rowChange{m.Key, m.Time, generation, getRow(m, b)})
		return window.Assigned
	}
	j.subkey = j.sequence.Append(append(j.subkey[:0], changeRank))
	if generation != 0 {
		j.subkey = binary.AppendUvarint(j.subkey, generation)
	}
	tag := byte(rightTag)
	if m.IsTombstone {
		tag = rightDeletedTag
	}
	j.queue.Push(m.Time, m.Key, j.subkey, j.entryType.wrap(tag, b))
	return window.Assigned
}

// assignGeneration counts a change as queued and returns its generation. Under graph.ByLogOrderOfDeletions, each
// deletion has its own even generation, and the updates between two deletions share an odd one.
func (j *asOfJoin) assignGeneration(m *record.Meta) uint64 {
	if j.versioning == graph.ByEventTime {
		return 0
	}
	cell := j.logOrders.At(m.Key, nil)
	order := cell.Value.(*logOrder)
	order.Arrived |= 1
	if m.IsTombstone || j.versioning == graph.ByLogOrder {
		order.Arrived++
	}
	order.QueuedCount++
	j.logOrders.MarkSet(cell)
	return order.Arrived
}

func (j *asOfJoin) dequeue(entry changelog.Key, either erased.Pointer) {
	tag, value := j.entryType.unwrap(either)
	if tag == leftTag {
		j.emitLookup(record.Meta{Key: entry.Key, Time: entry.Time}, value, j.rows)
		return
	}
	const rankAndSequenceBytes = 1 + 8
	generation, _ := binary.Uvarint(entry.Sub[rankAndSequenceBytes:])
	if tag == rightDeletedTag {
		value = nil
	}
	j.applyChange(rowChange{entry.Key, entry.Time, generation, value})
}

// isStale reports whether a late change is older than its key's current version, or may be.
func (j *asOfJoin) isStale(m *record.Meta) bool {
	if j.versioning == graph.ByLogOrder || j.versioning == graph.ByLogOrderOfDeletions && m.IsTombstone {
		return false
	}
	if j.versioning == graph.ByLogOrderOfDeletions {
		order, _ := j.logOrders.At(m.Key, nil).Lookup[logOrder]()
		if order.Arrived|1 > order.Applied|1 {
			return false // a queued deletion is between the current row and this change in the log
		}
	}
	if versionTime, ok := j.versionTimes.At(m.Key, nil).Lookup[int64](); ok {
		return m.Time < versionTime
	}
	newestExpired, _ := j.newestExpired.At(nil, nil).Lookup[uint64]()
	return toSortableTime(m.Time) < newestExpired
}

func (j *asOfJoin) applyChange(change rowChange) {
	if change.generation != 0 && !j.advanceLogOrder(change) {
		return
	}
	j.rows.put(change.key, change.row)
	keepsDeletion := change.row == nil && j.versioning == graph.ByEventTime
	if cell := j.versionTimes.At(change.key, nil); change.row != nil || keepsDeletion {
		j.versionTimes.Set(cell, change.time)
	} else {
		j.versionTimes.Clear(cell)
	}
	if keepsDeletion {
		j.deletionTimers.Set(record.AddTime(change.time, deletionRetention), change.key, nil)
	}
}

// advanceLogOrder counts a change as dequeued. It returns false if a change later in the log supersedes it.
func (j *asOfJoin) advanceLogOrder(change rowChange) (isCurrent bool) {
	cell := j.logOrders.At(change.key, nil)
	order := cell.Value.(*logOrder)
	isCurrent = change.generation >= order.Applied
	order.Applied = max(order.Applied, change.generation)
	order.QueuedCount--
	if order.QueuedCount == 0 {
		j.logOrders.Clear(cell)
	} else {
		j.logOrders.MarkSet(cell)
	}
	return isCurrent
}

// expireDeletion removes a deletion's timestamp from versionTimes, unless the key has changed since timer was set.
func (j *asOfJoin) expireDeletion(timer changelog.Key) {
	versionTime, ok := j.versionTimes.At(timer.Key, nil).Lookup[int64]()
	hasRow := j.rows.get(timer.Key) != nil
	if !ok || hasRow || record.AddTime(versionTime, deletionRetention) > timer.Time {
		return
	}
	j.versionTimes.put(timer.Key, nil)
	cell := j.newestExpired.At(nil, nil)
	newestExpired, _ := cell.Lookup[uint64]()
	j.newestExpired.Set(cell, max(newestExpired, toSortableTime(versionTime)))
}

// toSortableTime maps a timestamp to an unsigned integer with the same ordering. A rescale keeps the maximum of the
// tasks' values.
func toSortableTime(t int64) uint64 { return uint64(t) ^ 1<<63 }
