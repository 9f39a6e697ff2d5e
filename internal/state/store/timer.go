package store

import (
	"bytes"

	"github.com/tidwall/btree"

	"github.com/millrace-go/millrace/changelog"
	"github.com/millrace-go/millrace/internal/record"
	"github.com/millrace-go/millrace/internal/state/backend"
)

// TimerStore is a stored set of (time, key, subkey), ordered by time. Only the earliest timers are cached in memory.
type TimerStore struct {
	store *backend.Store
	id    changelog.StateID
	// cache holds every timer below cacheEnd, or every timer if isFullyCached. A nil cacheEnd is below all timers.
	cache         orderedSet
	cacheEnd      []byte
	isFullyCached bool
	keyBuffer     []byte
}

// orderedSet is a *btree.Set[string]. The interface keeps that generic type from being compiled again in each job's package.
type orderedSet interface {
	Len() int
	Contains(key string) bool
	Min() (string, bool)
	Insert(key string)
	Load(key string)
	Delete(key string)
	PopMin() (string, bool)
	PopMax() (string, bool)
}

// loadCache reads timersPerLoad timers. The cache is trimmed to half of maxCachedTimers when it exceeds that.
const (
	timersPerLoad   = 1024
	maxCachedTimers = 8192
)

// emptyEntry is the stored value of a timer.
var emptyEntry = changelog.Entry{Written: record.NoTime}.Append(nil)

// NewTimerStore returns the timers kept under id.
func NewTimerStore(s *backend.Store, id changelog.StateID) *TimerStore {
	return &TimerStore{cache: new(btree.Set[string]), store: s, id: id}
}

// encodeKey encodes a timer into t.keyBuffer, and reports whether it is in the cached range.
func (t *TimerStore) encodeKey(timestamp int64, key, subkey []byte) (isInCachedRange bool) {
	k := changelog.Key{Layout: changelog.ByTime, State: t.id, Time: timestamp, Key: key, Sub: subkey}
	t.keyBuffer = k.Append(t.keyBuffer[:0])
	return t.isFullyCached || backend.UnsafeString(t.keyBuffer) < backend.UnsafeString(t.cacheEnd)
}

// Set adds a timer, unless it exists.
func (t *TimerStore) Set(timestamp int64, key, subkey []byte) {
	t.setEntry(timestamp, key, subkey, emptyEntry, false)
}

func (t *TimerStore) setEntry(timestamp int64, key, subkey, entry []byte, isNew bool) {
	isInCachedRange := t.encodeKey(timestamp, key, subkey)
	if !isInCachedRange {
		t.store.Write(t.keyBuffer, entry, isNew)
		return
	}
	if t.cache.Contains(backend.UnsafeString(t.keyBuffer)) {
		return
	}
	t.store.Insert(t.keyBuffer, entry)
	t.cache.Insert(string(t.keyBuffer))
	if t.cache.Len() > maxCachedTimers {
		t.trimCache()
	}
}

func (t *TimerStore) trimCache() {
	var lastEvicted string
	for t.cache.Len() > maxCachedTimers/2 {
		lastEvicted, _ = t.cache.PopMax()
	}
	t.cacheEnd = backend.UnsafeBytes(lastEvicted)
	t.isFullyCached = false
}

// Delete removes a timer, if it exists.
func (t *TimerStore) Delete(timestamp int64, key, subkey []byte) {
	isInCachedRange := t.encodeKey(timestamp, key, subkey)
	if !isInCachedRange || t.cache.Contains(backend.UnsafeString(t.keyBuffer)) {
		t.store.Put(t.keyBuffer, nil)
		t.cache.Delete(backend.UnsafeString(t.keyBuffer))
	}
}

// First returns the earliest timer. Its bytes stay valid.
func (t *TimerStore) First() (changelog.Key, bool) {
	if t.cache.Len() == 0 && !t.isFullyCached {
		t.loadCache()
	}
	first, ok := t.cache.Min()
	if !ok {
		return changelog.Key{}, false
	}
	k, err := changelog.ParseKey(backend.UnsafeBytes(first))
	t.store.Fail(err)
	return k, err == nil
}

// Drain removes each timer with a time up to until, and calls fire with it. It returns false if shouldYield stopped it.
func (t *TimerStore) Drain(until int64, shouldYield func() bool, fire func(changelog.Key)) (done bool) {
	return t.drainWith(until, shouldYield, func(k changelog.Key) {
		t.Pop()
		fire(k)
	})
}

func (t *TimerStore) drainWith(until int64, shouldYield func() bool, pop func(changelog.Key)) (done bool) {
	for {
		k, ok := t.First()
		if !ok || k.Time > until {
			return true
		}
		if shouldYield() {
			return false
		}
		pop(k)
	}
}

// NextTime returns the time of the earliest timer, or record.MaxTime.
func (t *TimerStore) NextTime() int64 {
	if k, ok := t.First(); ok {
		return k.Time
	}
	return record.MaxTime
}

// Pop removes the timer that First returned.
func (t *TimerStore) Pop() {
	first, _ := t.cache.PopMin()
	t.store.Put(backend.UnsafeBytes(first), nil)
}

func (t *TimerStore) loadCache() {
	k := changelog.Key{Layout: changelog.ByTime, State: t.id}
	for key := range t.store.Scan(k.AppendPrefix(nil), t.cacheEnd) {
		if t.cache.Len() == timersPerLoad {
			t.cacheEnd = bytes.Clone(key)
			return
		}
		t.cache.Load(string(key))
	}
	t.isFullyCached = true
}
