package store

import (
	"github.com/millrace-go/millrace/changelog"
	"github.com/millrace-go/millrace/internal/encoding/serde"
	"github.com/millrace-go/millrace/internal/erased"
	"github.com/millrace-go/millrace/internal/record"
	"github.com/millrace-go/millrace/internal/state/backend"
)

// Queue is a TimerStore whose timers each carry a value.
type Queue struct {
	*State
	timers *TimerStore
}

// NewQueue declares a queue.
func NewQueue(s *Scope, name, kind, site string, format serde.Format) *Queue {
	q := &Queue{State: s.declareValues(name, kind, site, format)}
	q.timers = NewTimerStore(s.Store, q.id)
	return q
}

// Push adds value. No other value may have the same timestamp, key and subkey.
func (q *Queue) Push(timestamp int64, key, subkey []byte, value erased.Pointer) {
	q.timers.encodeKey(timestamp, key, subkey)
	if entry := q.encodeEntry(q.timers.keyBuffer, value, record.NoTime); entry != nil {
		q.timers.setEntry(timestamp, key, subkey, entry, true)
	}
}

// NextTime returns the time of the earliest value, if there is one.
func (q *Queue) NextTime() (timestamp int64, ok bool) {
	k, ok := q.timers.First()
	return k.Time, ok
}

// Drain is like [TimerStore.Drain], and also passes each value to fire.
func (q *Queue) Drain(until int64, shouldYield func() bool, fire func(changelog.Key, erased.Pointer)) (done bool) {
	return q.timers.drainWith(until, shouldYield, func(k changelog.Key) {
		first, _ := q.timers.cache.Min()
		value, _, _ := q.decodeEntry(backend.UnsafeBytes(first), q.scope.Store.Get(backend.UnsafeBytes(first)))
		q.timers.Pop()
		fire(k, value)
	})
}
