package store

import (
	"bytes"
	"encoding/binary"
	"iter"

	"github.com/millrace-go/millrace/changelog"
	"github.com/millrace-go/millrace/internal/encoding/serde"
	"github.com/millrace-go/millrace/internal/erased"
	"github.com/millrace-go/millrace/internal/record"
	"github.com/millrace-go/millrace/internal/state/backend"
)

// WindowStore is state whose keys sort by time first, so that one scan reads all the keys of a window, with no timer or
// index per key. An entry is either a cached cell (see Cell) or an uncached element (see Insert).
type WindowStore struct {
	*CachedValueStore
	// The latest time of any entry in the young generation, in the old one, and in neither.
	maxYoungTime, maxOldTime, maxUncachedTime int64
	// postponed holds the dirty cells that syncUntil has skipped, and minPostponedTime is their earliest time.
	postponed        []int32
	minPostponedTime int64
	dropResumeKey    []byte // where an interrupted Drop resumes
}

// NewWindowStore declares a state whose keys sort by time.
func NewWindowStore(s *Scope, name, kind, site string, format serde.Format) *WindowStore {
	c := &WindowStore{
		CachedValueStore: newCache(s, name, kind, site, format),
		maxYoungTime:     record.MinTime,
		maxOldTime:       record.MinTime,
		maxUncachedTime:  record.MaxTime, // unknown until Times is called
		minPostponedTime: record.MaxTime,
	}
	c.isKnownAbsent = func(key []byte) bool { return parseKeyTime(key) > c.maxUncachedTime }
	c.flush = func(evict bool) {
		c.requeuePostponed()
		c.writeBack(evict)
		if evict {
			c.maxUncachedTime = max(c.maxOldTime, c.maxUncachedTime)
			c.maxOldTime = c.maxYoungTime
			c.maxYoungTime = record.MinTime
		}
	}
	return c
}

// timePrefixLen is the length of the state prefix and the time that begin a ByTime key.
const timePrefixLen = backend.StatePrefixLen + 8

func parseKeyTime(key []byte) int64 { return ParseTime(key[backend.StatePrefixLen:]) }

func (c *WindowStore) encodeTimeKey(time int64, key, subkey []byte) []byte {
	k := changelog.Key{Layout: changelog.ByTime, State: c.id, Time: time, Key: key, Sub: subkey}
	c.keyBuffer = k.Append(c.keyBuffer[:0])
	return c.keyBuffer
}

func (c *WindowStore) newTimePrefix(time int64) []byte {
	return bytes.Clone(c.encodeTimeKey(time, nil, nil)[:timePrefixLen])
}

// Times returns, in order, the times that have entries. Call it once, before any other method.
func (c *WindowStore) Times() (times []int64) {
	c.maxUncachedTime = record.MinTime
	from := c.newTimePrefix(record.MinTime)
	for isFound := true; isFound; {
		isFound = false
		// Read one key, and then seek past its time.
		for key := range c.scope.Store.Scan(from[:backend.StatePrefixLen], from) {
			time := parseKeyTime(key)
			times = append(times, time)
			c.maxUncachedTime = time
			from = backend.PrefixEnd(c.newTimePrefix(time))
			isFound = true
			break
		}
	}
	return times
}

// Cell returns the cell of a key at a time. It is valid until the next call.
func (c *WindowStore) Cell(time int64, key, subkey []byte) Cell {
	c.maxYoungTime = max(c.maxYoungTime, time)
	return c.getCell(c.encodeTimeKey(time, key, subkey))
}

// ExpectMisses adds the state to the store's Bloom filter. Call it if most lookups will be of absent cells.
func (c *WindowStore) ExpectMisses() {
	c.scope.Store.ExtendFilter(c.newTimePrefix(0)[:backend.StatePrefixLen])
}

// Peek returns a cell's value or nil, and does not cache it. The Pointer is valid until the next call.
func (c *WindowStore) Peek(time int64, key, subkey []byte) erased.Pointer {
	storedKey := c.encodeTimeKey(time, key, subkey)
	hash := hashKey(storedKey)
	for _, generation := range []*hashTable{&c.young, &c.old} {
		index := generation.find(storedKey, hash)
		if index < 0 {
			continue
		}
		if cell := generation.getCell(index); cell.isPresent {
			return cell.Value
		}
		return nil
	}
	if c.isKnownAbsent(storedKey) {
		return nil
	}
	if value, _, ok := c.decodeEntry(storedKey, c.scope.Store.GetCommitted(storedKey)); ok {
		return value
	}
	return nil
}

// Insert adds an element that is known to be absent.
func (c *WindowStore) Insert(time int64, key, subkey []byte, value erased.Pointer) {
	storedKey := c.encodeTimeKey(time, key, subkey)
	if entry := c.encodeEntry(storedKey, value, record.NoTime); entry != nil {
		c.scope.Store.Insert(storedKey, entry)
	}
}

// syncUntil moves the dirty cells with times up to until into the overlay, where scans see them.
func (c *WindowStore) syncUntil(until int64) {
	if until >= c.minPostponedTime {
		c.requeuePostponed()
	}
	s := c.scope.Store
	for _, i := range c.dirty {
		cell := c.young.getCell(int(i))
		key := c.young.key(cell.cellHeader)
		if time := parseKeyTime(key); time > until {
			c.postponed = append(c.postponed, i)
			c.minPostponedTime = min(c.minPostponedTime, time)
			continue
		}
		s.ReleasePendingBytes(len(key) + c.estimatedBytes + backend.ChangeOverhead)
		if entry := c.encodeEntry(key, cell.Value, record.NoTime); entry != nil {
			s.Write(key, entry, !cell.isStored)
		}
		cell.isDirty = false
		cell.isStored = true
	}
	c.dirty = c.dirty[:0]
}

// requeuePostponed moves the postponed cells back to the dirty list.
func (c *WindowStore) requeuePostponed() {
	c.dirty = append(c.dirty, c.postponed...)
	c.postponed = c.postponed[:0]
	c.minPostponedTime = record.MaxTime
}

// WindowEntry is an entry that Scan yields. Its bytes are valid until the next entry.
type WindowEntry struct {
	// SortKey is the user's key, prefixed with its length.
	SortKey, Subkey  []byte
	storedKey, entry []byte
}

// Scan yields the entries at time whose sort keys are in [lower, upper). A nil upper is unbounded.
func (c *WindowStore) Scan(time int64, lower, upper []byte) iter.Seq[*WindowEntry] {
	return func(yield func(*WindowEntry) bool) {
		c.syncUntil(time)
		prefix := c.newTimePrefix(time)[:timePrefixLen:timePrefixLen]
		end := append(prefix, upper...) //nolint:gocritic // prefix has no spare capacity, so this copies
		if upper == nil {
			end = backend.PrefixEnd(prefix)
		}
		var e WindowEntry
		for e.storedKey, e.entry = range c.scope.Store.ScanRange(append(prefix, lower...), end) {
			length, n := binary.Uvarint(e.storedKey[timePrefixLen:])
			e.SortKey = e.storedKey[timePrefixLen:][:n+int(length)]
			e.Subkey = e.storedKey[timePrefixLen+n+int(length):]
			if !yield(&e) {
				return
			}
		}
	}
}

// Size returns the number of bytes that the entry takes in the store.
func (e *WindowEntry) Size() int { return len(e.entry) }

// Value decodes an entry. The Pointer is valid until the next call.
func (c *WindowStore) Value(e *WindowEntry) erased.Pointer {
	value, _, _ := c.decodeEntry(e.storedKey, e.entry)
	return value
}

// Drop deletes the entries at time, which must not be written again: reads find them until the seal, and their cells
// stay cached until they are evicted. It returns false if shouldYield stopped it, and must then be called again.
func (c *WindowStore) Drop(time int64, shouldYield func() bool) (done bool) {
	c.syncUntil(time)
	prefix := c.newTimePrefix(time)
	from := c.dropResumeKey
	c.dropResumeKey = nil
	if !bytes.HasPrefix(from, prefix) {
		from = nil
	}
	for key := range c.scope.Store.Scan(prefix, from) {
		if shouldYield() {
			c.dropResumeKey = bytes.Clone(key)
			return false
		}
		c.scope.Store.WriteDeferred(key, nil, false)
		c.scope.Store.AddPendingBytes(len(key) + backend.ChangeOverhead)
	}
	return true
}
