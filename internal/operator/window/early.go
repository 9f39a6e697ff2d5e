package window

import (
	"cmp"
	"slices"

	"github.com/millrace-go/millrace/internal/erased"
	"github.com/millrace-go/millrace/internal/operator"
	"github.com/millrace-go/millrace/internal/record"
	"github.com/millrace-go/millrace/internal/state/store"
)

// maxPendingChanges is the number of tracked changes at which early results are emitted before the interval has
// elapsed.
const maxPendingChanges = 1 << 15

// earlyTrigger emits early results for the windows that have changed. It is not stored: after a restart, a window's
// next early result follows its next record.
type earlyTrigger struct {
	// listWindows returns the open windows of key that contain timestamp. emit emits the early result of one of them.
	listWindows func(key string, timestamp int64) []int64
	emit        func(key []byte, window int64)

	changed         *store.Table  // keyed by an 8-byte timestamp followed by the record's key
	firstChangeTime int64         // the wall-clock time of the oldest entry in changed
	due             []keyedWindow // the results still to emit, sorted
	buffer          []byte
}

func newEarlyTrigger(listWindows func(key string, timestamp int64) []int64, emit func(key []byte, window int64)) earlyTrigger {
	return earlyTrigger{listWindows: listWindows, emit: emit, changed: store.NewTable(erased.TypeFor[struct{}]())}
}

type keyedWindow struct {
	window int64
	key    string
}

func (e *earlyTrigger) markChanged(key []byte, timestamp, now int64) {
	if e.changed.Len() == 0 {
		e.firstChangeTime = now
	}
	e.buffer = append(store.AppendTime(e.buffer[:0], timestamp), key...)
	e.changed.At(e.buffer)
}

// tick emits the early results that are due at the wall-clock time now, and returns the next due time.
func (e *earlyTrigger) tick(c *operator.Context, now, interval int64) (next int64) {
	changeCount := e.changed.Len()
	isDue := now >= e.firstChangeTime+interval || changeCount >= maxPendingChanges
	if len(e.due) == 0 && changeCount > 0 && isDue {
		e.collectDueWindows()
	}
	for ; len(e.due) > 0; e.due = e.due[1:] {
		if c.Host.ShouldYield() {
			return now
		}
		e.emit([]byte(e.due[0].key), e.due[0].window)
	}
	if e.changed.Len() == 0 {
		return record.MaxTime
	}
	return e.firstChangeTime + interval
}

// collectDueWindows converts e.changed into e.due, without duplicates.
func (e *earlyTrigger) collectDueWindows() {
	for i := range e.changed.Len() {
		change := e.changed.Key(i)
		key := string(change[8:])
		for _, window := range e.listWindows(key, store.ParseTime(change)) {
			e.due = append(e.due, keyedWindow{window, key})
		}
	}
	slices.SortFunc(e.due, func(a, b keyedWindow) int {
		return cmp.Or(cmp.Compare(a.window, b.window), cmp.Compare(a.key, b.key))
	})
	e.due = slices.Compact(e.due)
	e.changed.Reset()
}
