package backend

import (
	"errors"
	"slices"

	"github.com/tidwall/btree"

	"github.com/millrace-go/millrace/changelog"
)

// Store is one task's state, as ordered bytes. One goroutine uses it at a time. A read looks in the open epoch's
// overlay, then the sealed epoch, then the recent commits, then Pebble.
//
// Its error is sticky: after a failure reads find nothing, and Err must be checked before anything is committed.
type Store struct {
	db     *DB
	recent *recentCommits
	prefix []byte
	err    error

	overlay          any                        // an *overlayTree of the open epoch's writes that reads see; untyped like DB.pebble
	deferred         *Changes                   // the open epoch's writes that reads do not see
	sealed           *Changes                   // the sealed epoch's writes, sorted; empty once it is committed
	lastDeferredSize struct{ data, writes int } // the size of deferred at the last seal, for preallocation
	writeCount       int                        // lets a scan detect writes made by its loop body
	erasedCount      int                        // new entries that were deleted again, and so are absent from the overlay

	runs          *runSet // the recent commits, loaded before iter was opened
	merger        merger
	iter          pebbleIterator // reused between reads, as opening one costs more than a read
	isIterBounded bool           // iter has the bounds of a scan
	filter        keyFilter
	keyBuffer     []byte
	freePages     []*Changes // page buffers for reuse; nested scans need one each

	// MaxEntryBytes, if not zero, is the changelog's limit on the size of a key plus its value.
	MaxEntryBytes int
	// PendingBytes estimates the memory of the open epoch's changes, including those still in caches.
	// Other packages change it only through AddPendingBytes and ReleasePendingBytes.
	PendingBytes int
	// CachedBytes estimates the memory that caches have gained since their last eviction.
	// Other packages change it only through AddCachedBytes and ResetCachedBytes.
	CachedBytes int
	// ScratchLimit is how many bytes an operator may use for data that it can recompute.
	ScratchLimit int
	// IsStrict makes each seal check that no key was passed to WriteDeferred twice.
	IsStrict bool
}

// pebbleIterator is a *pebble.Iterator. As for DB.pebble, the interface keeps Pebble's types out of a job's package.
type pebbleIterator interface {
	First() bool
	Next() bool
	SeekPrefixGE(key []byte) bool
	SetBounds(lower, upper []byte)
	Key() []byte
	ValueAndErr() ([]byte, error)
	Error() error
	Close() error
}

type overlayTree = btree.Map[string, overlayWrite]

func getOverlay(s *Store) *overlayTree { return s.overlay.(*overlayTree) }

type overlayWrite struct {
	value []byte // nil for a deletion
	isNew bool   // no older layer has a value for this key
}

// writeOverhead estimates the overlay's bytes per write beyond the key and value, including the copy that Seal makes.
const writeOverhead = 112

func newStore() *Store {
	return &Store{overlay: new(overlayTree), deferred: new(Changes), sealed: new(Changes)}
}

// NewValidationStore returns a store without a DB. It is for building a job, when state is declared but must not be used.
func NewValidationStore() *Store { return newStore() }

// HasDB reports whether s came from a DB, and not from NewValidationStore.
func (s *Store) HasDB() bool { return s.db != nil }

// AddPendingBytes adds delta, which may be negative, to PendingBytes.
func (s *Store) AddPendingBytes(delta int) { s.PendingBytes += delta }

// ReleasePendingBytes subtracts an estimate from PendingBytes, and stops at zero.
func (s *Store) ReleasePendingBytes(estimate int) { s.PendingBytes = max(s.PendingBytes-estimate, 0) }

// AddCachedBytes adds delta, which may be negative, to CachedBytes.
func (s *Store) AddCachedBytes(delta int) { s.CachedBytes += delta }

// ResetCachedBytes sets CachedBytes to zero. Call it after an eviction.
func (s *Store) ResetCachedBytes() { s.CachedBytes = 0 }

// Err returns the first failure.
func (s *Store) Err() error { return s.err }

// Fail records err, unless it is nil or a failure is already recorded.
func (s *Store) Fail(err error) {
	if s.err == nil {
		s.err = err
	}
}

// checkPebbleError records err as the store's failure, and reports whether it is nil.
func (s *Store) checkPebbleError(err error) bool {
	if err != nil {
		s.Fail(wrapPebbleError(err))
	}
	return err == nil
}

// Get returns the value under key, or nil. It is valid until the next call.
func (s *Store) Get(key []byte) []byte {
	if w, ok := getOverlay(s).Get(UnsafeString(key)); ok {
		return w.value
	}
	if value, ok := s.sealed.get(key); ok {
		return value
	}
	return s.GetCommitted(key)
}

// GetCommitted is Get for a key that cannot be in the open or the sealed epoch.
func (s *Store) GetCommitted(key []byte) []byte {
	if s.filter.excludes(key) {
		return nil
	}
	s.filter.buildIncrementally(s)
	for _, run := range slices.Backward(s.loadRuns()) {
		if value, ok := run.get(key); ok {
			return value
		}
	}
	if !s.prepareIterator(nil, nil) {
		return nil
	}
	if !s.iter.SeekPrefixGE(s.prefixKey(key)) {
		s.checkPebbleError(s.iter.Error())
		return nil
	}
	value, err := s.iter.ValueAndErr()
	s.checkPebbleError(err)
	return value
}

// Put sets key to a copy of value, which must not be empty, or deletes it if value is nil.
func (s *Store) Put(key, value []byte) { s.Write(key, value, false) }

// Insert is Put for a key known to be absent. If the same epoch deletes it again, nothing reaches the changelog.
func (s *Store) Insert(key, value []byte) { s.Write(key, value, true) }

// Write is Insert if isNew is set, and Put otherwise.
func (s *Store) Write(key, value []byte, isNew bool) {
	s.writeCount++
	keyAndValue := append(append(make([]byte, 0, len(key)+len(value)), key...), value...)
	overlayKey := UnsafeString(keyAndValue[:len(key)])
	w := overlayWrite{isNew: isNew}
	if value != nil {
		w.value = keyAndValue[len(key):]
	}
	s.PendingBytes += 2*len(keyAndValue) + writeOverhead
	old, replaced := getOverlay(s).Set(overlayKey, w)
	if !replaced {
		return
	}
	s.PendingBytes -= 2*(len(key)+len(old.value)) + writeOverhead
	switch {
	case old.isNew && value == nil:
		getOverlay(s).Delete(overlayKey)
		s.erasedCount++
		s.PendingBytes -= 2*len(key) + writeOverhead
	case old.isNew != isNew:
		getOverlay(s).Set(overlayKey, overlayWrite{w.value, old.isNew})
	}
}

// WriteDeferred adds a write that bypasses the overlay, so reads see it only after the seal. It takes precedence over
// an overlay write to the same key. Each key may be passed once per epoch. isNew says that the key has no value yet.
func (s *Store) WriteDeferred(key, value []byte, isNew bool) {
	if s.deferred.index == nil {
		s.deferred = newChanges(s.lastDeferredSize.data*9/8, s.lastDeferredSize.writes*9/8)
	}
	s.deferred.add(key, value, isNew)
}

// Seal ends the open epoch and returns its changes, sorted. The previous epoch must have been committed.
func (s *Store) Seal() *Changes {
	s.deferred.sort()
	if s.IsStrict && s.deferred.hasDuplicateKey() {
		s.Fail(errors.New("a state entry was written to the changelog twice in one epoch; this is a bug in Millrace"))
	}
	s.lastDeferredSize.data = len(s.deferred.data)
	s.lastDeferredSize.writes = s.deferred.Len()
	s.sealed = s.deferred
	s.deferred = new(Changes)
	if getOverlay(s).Len() > 0 {
		overlaid := s.drainOverlay()
		if s.sealed.Len() > 0 {
			overlaid = mergeRuns([]*Changes{overlaid, s.sealed})
		}
		s.sealed = overlaid
	}
	s.PendingBytes = 0
	return s.sealed
}

// drainOverlay empties the overlay and returns its writes, sorted.
func (s *Store) drainOverlay() *Changes {
	dataBytes := 0
	getOverlay(s).Scan(func(key string, w overlayWrite) bool {
		dataBytes += len(key) + len(w.value)
		return true
	})
	changes := newChanges(dataBytes, getOverlay(s).Len())
	getOverlay(s).Scan(func(key string, w overlayWrite) bool {
		changes.add(UnsafeBytes(key), w.value, w.isNew)
		return true
	})
	s.overlay = new(overlayTree)
	return changes
}

// ApplyCommitted adds the sealed epoch's changes to the local state, with its checkpoint and the changelog position after it.
// It takes ownership of changes.
func (s *Store) ApplyCommitted(changes *Changes, checkpoint []byte, position Position) {
	var trailer Changes
	trailer.Add([]byte(changelog.CheckpointKey), checkpoint)
	trailer.Add([]byte(positionKey), position.encode())
	s.prepareApply(changes)
	s.db.appendRun(s.recent, changes, &trailer)
	s.checkPebbleError(s.db.enforceRecentLimit())
	s.sealed = new(Changes)
}

// Restore writes changes that were read from the changelog up to position, and resets changes.
func (s *Store) Restore(changes *Changes, position Position) {
	changes.Add([]byte(positionKey), position.encode())
	changes.sort()
	s.prepareApply(changes)
	if s.checkPebbleError(s.db.spill(s.recent)) {
		s.checkPebbleError(s.db.writeBatches(s.recent.prefix, changes.Size(), changes.All()))
	}
	changes.Reset()
}

// prepareApply must precede adding changes to the local state. It drops the read snapshot and updates the filter.
func (s *Store) prepareApply(changes *Changes) {
	s.ReleaseIterator()
	for key, value := range changes.All() {
		if value != nil {
			s.filter.addIfCovered(key)
		}
	}
}

// DeleteAll deletes the task's local state.
func (s *Store) DeleteAll() {
	s.ReleaseIterator()
	s.filter = keyFilter{maxBytes: s.filter.maxBytes}
	s.checkPebbleError(s.db.deleteTaskState(s.recent))
}

// loadRuns returns the recent commits, as they were at the first read since the last ReleaseIterator.
func (s *Store) loadRuns() []*Changes {
	if s.runs == nil {
		s.runs = s.recent.runs.Load()
	}
	return s.runs.list
}

// ReleaseIterator closes the Pebble iterator until the next read, so that an idle task pins no memtable or file.
func (s *Store) ReleaseIterator() {
	clear(s.merger.cursors[:cap(s.merger.cursors)])
	s.runs = nil
	if s.iter != nil {
		s.checkPebbleError(s.iter.Close())
		s.iter = nil
	}
}

// prepareIterator opens s.iter if needed, and bounds it to [lower, upper), or removes its bounds if lower is nil.
// It returns false after a failure.
func (s *Store) prepareIterator(lower, upper []byte) bool {
	if s.err != nil {
		return false
	}
	s.loadRuns() // before the iterator is opened; see recentCommits
	if s.iter == nil {
		iter, err := getPebble(s.db).NewIter(nil)
		if !s.checkPebbleError(err) {
			return false
		}
		s.iter = iter
		s.isIterBounded = false
	}
	switch {
	case lower != nil:
		lowerLen := len(s.prefixKey(lower))
		s.keyBuffer = append(append(s.keyBuffer, s.prefix...), upper...)
		s.iter.SetBounds(s.keyBuffer[:lowerLen], s.keyBuffer[lowerLen:])
	case s.isIterBounded:
		s.iter.SetBounds(nil, nil)
	}
	s.isIterBounded = lower != nil
	return true
}

// prefixKey returns key with the task's prefix. It is valid until the next call.
func (s *Store) prefixKey(key []byte) []byte {
	s.keyBuffer = append(append(s.keyBuffer[:0], s.prefix...), key...)
	return s.keyBuffer
}
