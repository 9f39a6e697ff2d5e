package operator

import (
	"encoding/binary"
	"strings"

	"github.com/millrace-go/millrace/changelog"
	"github.com/millrace-go/millrace/internal/encoding/serde"
	"github.com/millrace-go/millrace/internal/erased"
	"github.com/millrace-go/millrace/internal/graph"
	"github.com/millrace-go/millrace/internal/record"
	"github.com/millrace-go/millrace/internal/state/store"
)

// The names of the state that an operator has because an as-of join reads its results.
const (
	// TimeQueueName names the state in which records wait for the watermark.
	TimeQueueName    = "#by time"
	timeSequenceName = "#by time sequence"
	timeNewestName   = "#by time newest"
	// ExpiryTimerPrefix, followed by the name of a state with a TTL, names the timer that deletes that state's rows.
	ExpiryTimerPrefix = "#expiry "
)

// IsTimeOrderIndex reports whether a state only serves an as-of join's order, and holds none of the job's data.
func IsTimeOrderIndex(stateName string) bool {
	return stateName == timeSequenceName || stateName == timeNewestName || strings.HasPrefix(stateName, ExpiryTimerPrefix)
}

// timeOrderer buffers an operator's records until the watermark reaches them, and then delivers them in event-time
// order. A result that is computed from several records is then the correct version for its timestamp, regardless of
// their arrival order.
type timeOrderer struct {
	wrapper
	*Context
	queue    *store.Queue
	sequence store.Sequence
	// newestChanges holds, by key and input, the time and sequence number of a table's last queued change. A later change is
	// queued at that time or after it, which preserves the log order.
	newestChanges *store.CachedValueStore
	decoders      []decodeFunc // by input
	meta          record.Meta
	origin        record.Record
	value         []byte // the record being queued, which would otherwise escape to the heap
}

// queuedChange identifies an entry of timeOrderer.queue.
type queuedChange struct {
	Time     int64               `stored:"Time"`
	Sequence [sequenceBytes]byte `stored:"Sequence"`
}

// The layout of a queue entry's subkey. The offset and the trace headers of the record's origin are optional.
const (
	sequenceBytes   = 8
	inputOffset     = sequenceBytes
	flagsOffset     = sequenceBytes + 1
	tombstoneOffset = sequenceBytes + 2
	originOffset    = sequenceBytes + 3
)

// OrderByTime wraps an operator so that it receives the records of its streams in event-time order. keepsLogOrder
// must be true if the inputs are a table's changes.
func OrderByTime(c *Context, inner Operator, keepsLogOrder bool) Operator {
	o, encoders := newTimeOrderer(c, inner, keepsLogOrder)
	o.description.Handlers = encoders
	o.description.IsReadOnly = true
	return o
}

func newTimeOrderer(c *Context, inner Operator, keepsLogOrder bool) (_ *timeOrderer, encoders []graph.Handler) {
	c.isInputQueued = true
	// A separate scope excludes the orderer's state from the keys that a process function lists.
	scope := c.NewScope(c.Scope.Store, c.Scope.Clock)
	o := &timeOrderer{
		wrapper:  newWrapper(inner),
		Context:  c,
		queue:    store.NewQueue(scope, TimeQueueName, "queue", c.Node.Site, serde.Bytes),
		sequence: store.NewSequence(scope, timeSequenceName, c.Node.Site),
	}
	if keepsLogOrder {
		o.newestChanges = store.NewCachedValueStore(scope, timeNewestName, "value", c.Node.Site, serde.DefaultFor[queuedChange]())
	}
	o.description.IsCheckpointed = true
	encoders, o.decoders = c.encodeInputs(o.description.Handlers, o.queue.State, o.enqueue)
	return o, encoders
}

// timeQueueDrainer delivers the records that an earlier release of the job left in the queue, and queues no new ones.
// The task calls its Advance before the first new record.
type timeQueueDrainer struct{ *timeOrderer }

func newTimeQueueDrainer(c *Context, inner Operator) Operator {
	o, _ := newTimeOrderer(c, inner, false)
	return timeQueueDrainer{o}
}

func (d timeQueueDrainer) Advance(watermark int64) (done bool) {
	return d.queue.Drain(record.MaxTime, d.Host.ShouldYield, d.dequeue) && d.Operator.Advance(watermark)
}

// Advance moves the operator's event time from each queued record to the next, so that its timers and TTLs fire
// between the same records in every run.
func (o *timeOrderer) Advance(watermark int64) (done bool) {
	defer func() { o.Watermark = watermark }()
	for {
		nextTime, ok := o.queue.NextTime()
		if !ok || nextTime > watermark {
			o.Watermark = watermark
			return o.Operator.Advance(watermark)
		}
		o.Watermark = record.AddTime(nextTime, -1)
		if !o.Operator.Advance(o.Watermark) {
			return false
		}
		o.Scope.EventClock = max(o.Scope.EventClock, o.Watermark)
		if !o.queue.Drain(nextTime, o.Host.ShouldYield, o.dequeue) {
			return false
		}
	}
}

func (o *timeOrderer) enqueue(input byte, m *record.Meta, value []byte) {
	if m.Flags&record.Early != 0 {
		return // the as-of join that follows would skip it
	}
	queueTime := m.Time
	hasQueuedChange := false
	var cell store.Cell
	if o.newestChanges != nil {
		cell = o.newestChanges.At(m.Key, []byte{input})
		var newest queuedChange
		newest, hasQueuedChange = cell.Lookup[queuedChange]()
		if hasQueuedChange {
			queueTime = max(queueTime, newest.Time)
		}
	}
	if !hasQueuedChange && (queueTime <= o.Watermark || queueTime == record.NoTime) {
		o.deliver(input, m, value)
		return
	}
	subkey := o.sequence.Append(make([]byte, 0, originOffset))
	subkey = append(subkey, input, byte(m.Flags), 0)
	if m.IsTombstone {
		subkey[tombstoneOffset] = 1
	}
	if m.Origin != nil {
		subkey = binary.AppendVarint(subkey, m.Origin.Offset)
		subkey = record.AppendTrace(subkey, m.Origin.Headers)
	}
	if o.newestChanges != nil {
		o.newestChanges.Set(cell, queuedChange{queueTime, [sequenceBytes]byte(subkey)})
	}
	o.value = value
	o.queue.Push(queueTime, m.Key, subkey, &o.value)
}

func (o *timeOrderer) dequeue(entry changelog.Key, value erased.Pointer) {
	input := entry.Sub[inputOffset]
	flags := record.Flags(entry.Sub[flagsOffset])
	isTombstone := entry.Sub[tombstoneOffset] == 1
	if o.newestChanges != nil {
		cell := o.newestChanges.At(entry.Key, []byte{input})
		if newest, _ := cell.Lookup[queuedChange](); newest.Sequence == [sequenceBytes]byte(entry.Sub) {
			o.newestChanges.Clear(cell)
		}
	}
	o.meta = record.Meta{Key: entry.Key, Time: entry.Time, Flags: flags, IsTombstone: isTombstone}
	if origin := entry.Sub[originOffset:]; len(origin) > 0 {
		offset, size := binary.Varint(origin)
		headers := record.ParseTrace(o.origin.Headers[:0], origin[size:])
		o.origin = record.Record{Offset: offset, Time: -1, Headers: headers}
		o.meta.Origin = &o.origin
	}
	o.deliver(input, &o.meta, *value.(*[]byte))
}

func (o *timeOrderer) deliver(input byte, m *record.Meta, value []byte) {
	if err := o.decoders[input](m, value); err != nil {
		o.queue.Fail(m.Key, err)
	}
}
