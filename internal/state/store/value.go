package store

import (
	"github.com/millrace-go/millrace/changelog"
	"github.com/millrace-go/millrace/internal/encoding/serde"
	"github.com/millrace-go/millrace/internal/erased"
	"github.com/millrace-go/millrace/internal/record"
	"github.com/millrace-go/millrace/internal/state/backend"
)

// CachedValueStore is a state of single values behind a write-back cache: a hot key costs one hash lookup per record
// and one encoding per epoch.
//
// The cache has two generations. Invariants:
//   - A cell in use is in the young generation, and so is every dirty cell.
//   - An eviction drops the old generation and makes the young one old. It happens only at a seal, when the previous
//     epoch is committed, so the dropped cells are all committed.
//   - A key that is in neither generation can therefore be read with GetCommitted.
type CachedValueStore struct {
	*State
	young, old     hashTable
	lastIndex      int     // the index in young of the cell that At last returned, or -1
	lastCell       Cell    // the cell at lastIndex
	dirty          []int32 // indexes in young
	estimatedBytes int     // the estimated size of an encoded value
	// isKnownAbsent, if set, reports whether a key that is not cached is known not to be stored either.
	isKnownAbsent func(key []byte) bool
}

const (
	// One in every sizeSampleInterval dirty values is encoded to update estimatedBytes, or every one above largeValueBytes.
	sizeSampleInterval = 128
	largeValueBytes    = 4 << 10
)

// NewCachedValueStore declares a state of single values.
func NewCachedValueStore(s *Scope, name, kind, site string, format serde.Format) *CachedValueStore {
	c := newCache(s, name, kind, site, format)
	c.flush = c.writeBack
	c.appendKeys = c.appendLiveKeys
	c.expire = c.expireCell
	c.ExpireKey = c.expireKey
	c.discard = func(key []byte) {
		onChange := c.OnChange
		c.OnChange = nil
		c.Clear(c.At(key, nil))
		c.OnChange = onChange
	}
	return c
}

func newCache(s *Scope, name, kind, site string, format serde.Format) *CachedValueStore {
	return &CachedValueStore{
		State:     s.declareValues(name, kind, site, format),
		young:     newHashTable(format.Type),
		old:       newHashTable(format.Type),
		lastIndex: -1,
	}
}

// At returns the cell of a key. It is valid until the next call.
func (c *CachedValueStore) At(key, subkey []byte) Cell {
	return c.getCell(c.encodeKey(key, subkey))
}

func (c *CachedValueStore) getCell(key []byte) Cell {
	if c.lastIndex < 0 || string(c.young.key(c.lastCell.cellHeader)) != string(key) {
		hash := hashKey(key)
		c.lastIndex = c.young.find(key, hash)
		if c.lastIndex < 0 {
			c.loadCell(key, hash)
		} else {
			c.lastCell = c.young.getCell(c.lastIndex)
		}
	}
	cell := c.lastCell
	if c.isExpired(cell.writtenAt) {
		c.Format.Type.Clear(cell.Value)
		cell.isPresent = false
	}
	return cell
}

// loadCell adds the cell of key to the young generation, as lastCell.
func (c *CachedValueStore) loadCell(key []byte, hash uint32) {
	s := c.scope.Store
	c.lastIndex = c.young.add(key, hash)
	c.lastCell = c.young.getCell(c.lastIndex)
	cell := c.lastCell
	var value erased.Pointer
	if oldIndex := c.old.find(key, hash); oldIndex >= 0 {
		old := c.old.getCell(oldIndex)
		value = old.Value
		cell.writtenAt = old.writtenAt
		cell.size = old.size
		cell.isPresent = old.isPresent
		cell.isStored = old.isStored
	} else {
		var entry []byte
		if c.isKnownAbsent == nil || !c.isKnownAbsent(key) {
			entry = s.GetCommitted(key)
		}
		value, cell.writtenAt, cell.isPresent = c.decodeEntry(key, entry)
		cell.isStored = entry != nil
		cell.setValueBytes(len(entry))
	}
	if cell.isPresent {
		c.Format.Type.Assign(cell.Value, value)
	}
	overhead := int(c.young.cells.Element.Size)*9/8 + 20 // includes the table's spare capacity and slots
	s.AddCachedBytes(max(len(key)-maxInlineKeyLen, 0) + cell.valueBytes() + overhead)
}

// GetShared returns a key's cached value as of the current record, or nil. The caller must not modify it.
func (c *CachedValueStore) GetShared(key []byte) erased.Pointer {
	cell := c.At(key, nil)
	if !cell.isPresent || c.isExpiredForRecord(cell.writtenAt) {
		return nil
	}
	return cell.Value
}

// ResetIfExpired sets the value of cell to zero if it has expired as of the current record. It reports whether the cell
// still has a value. The caller must then write the value, and call MarkSet.
func (c *CachedValueStore) ResetIfExpired(cell Cell) (hasValue bool) {
	if c.isExpiredForRecord(cell.writtenAt) {
		c.Format.Type.Clear(cell.Value)
		return false
	}
	return cell.isPresent
}

// LastIndex returns the index of the cell that At last returned. It is valid until the next seal.
func (c *CachedValueStore) LastIndex() int { return c.lastIndex }

// EntryAt returns the user's key and the value of the cell at index.
func (c *CachedValueStore) EntryAt(index int) ([]byte, erased.Pointer) {
	cell := c.young.getCell(index)
	k, _ := changelog.ParseKey(c.young.key(cell.cellHeader))
	return k.Key, cell.Value
}

// Set assigns value, which must have the state's type, to the cell that At last returned.
func (c *CachedValueStore) Set[T any](cell Cell, value T) {
	*cell.Value.(*T) = value
	c.MarkSet(cell)
}

// Assign is Set for a Pointer.
func (c *CachedValueStore) Assign(cell Cell, value erased.Pointer) {
	c.Format.Type.Assign(cell.Value, value)
	c.MarkSet(cell)
}

// MarkSet records that the value of the cell that At last returned has been written.
func (c *CachedValueStore) MarkSet(cell Cell) {
	writtenAt := c.startTTL()
	if cell.isPresent && writtenAt != record.NoTime {
		writtenAt = max(writtenAt, cell.writtenAt) // an older record does not shorten the TTL
	}
	if c.OnCreate != nil && (!cell.isPresent || cell.writtenAt == record.NoTime) && writtenAt != record.NoTime {
		key, _ := c.EntryAt(c.lastIndex)
		c.OnCreate(key, record.AddTime(writtenAt, c.TTL.Millis))
	}
	cell.writtenAt = writtenAt
	cell.isPresent = true
	c.markDirty(cell)
}

// Clear empties the cell that At last returned.
func (c *CachedValueStore) Clear(cell Cell) {
	c.Format.Type.Clear(cell.Value)
	if cell.isPresent || cell.isStored {
		cell.writtenAt = record.NoTime
		cell.isPresent = false
		c.markDirty(cell)
	}
}

func (c *CachedValueStore) markDirty(cell Cell) {
	s := c.scope.Store
	c.scope.EffectCount++
	if c.OnChange != nil {
		key, value := c.EntryAt(c.lastIndex)
		c.OnChange(key, value, cell.isPresent)
	}
	if cell.isDirty {
		return
	}
	// Sampling keeps the memory estimate current without encoding every value twice.
	if cell.isPresent && (len(c.dirty)%sizeSampleInterval == 0 || c.estimatedBytes > largeValueBytes) {
		sample := c.encodeEntry(c.young.key(cell.cellHeader), cell.Value, cell.writtenAt)
		c.estimatedBytes = (c.estimatedBytes + len(sample)) / 2
	}
	cell.isDirty = true
	c.dirty = append(c.dirty, int32(c.lastIndex))
	s.AddPendingBytes(len(c.young.key(cell.cellHeader)) + c.estimatedBytes + backend.ChangeOverhead)
	if !cell.isStored {
		s.AddCachedBytes(cell.setValueBytes(c.estimatedBytes))
	}
}

func (c *CachedValueStore) writeBack(evict bool) {
	s := c.scope.Store
	totalBytes := 0
	for _, i := range c.dirty {
		cell := c.young.getCell(int(i))
		key := c.young.key(cell.cellHeader)
		switch {
		case cell.isPresent:
			entry := c.encodeEntry(key, cell.Value, cell.writtenAt)
			s.WriteDeferred(key, entry, !cell.isStored)
			totalBytes += len(entry)
			s.AddCachedBytes(cell.setValueBytes(len(entry)))
		case cell.isStored:
			s.WriteDeferred(key, nil, false)
		}
		cell.isDirty = false
		cell.isStored = cell.isPresent
	}
	if len(c.dirty) > 0 {
		c.estimatedBytes = totalBytes / len(c.dirty)
	}
	c.dirty = c.dirty[:0]
	if evict {
		c.old.reset()
		c.young, c.old = c.old, c.young
		c.lastIndex = -1
	}
}

func (c *CachedValueStore) expireCell(key []byte, _ changelog.Entry) {
	cell := c.getCell(key)
	switch {
	case !cell.isPresent:
		c.Clear(cell)
	case cell.writtenAt == record.NoTime:
		c.MarkSet(cell)
	default:
		c.sweep.oldestWrite = min(c.sweep.oldestWrite, cell.writtenAt)
	}
}

func (c *CachedValueStore) expireKey(key []byte) (expiresAt int64, isAlive bool) {
	cell := c.At(key, nil)
	if cell.isPresent {
		return record.AddTime(cell.writtenAt, c.TTL.Millis), true
	}
	cell.isPresent = true // otherwise Clear would not report a value that was never stored
	c.Clear(cell)
	return 0, false
}

func (c *CachedValueStore) appendLiveKeys(keys []string) []string {
	appendIfLive := func(storedKey []byte, writtenAt int64) {
		if k, err := changelog.ParseKey(storedKey); err == nil && !c.isExpired(writtenAt) {
			keys = append(keys, string(k.Key))
		}
	}
	for i := range c.young.cells.Len() {
		if cell := c.young.getHeader(i); cell.isPresent {
			appendIfLive(c.young.key(cell), cell.writtenAt)
		}
	}
	for i := range c.old.cells.Len() {
		cell := c.old.getHeader(i)
		key := c.old.key(cell)
		if cell.isPresent && !c.young.contains(key) {
			appendIfLive(key, cell.writtenAt)
		}
	}
	for key, entry := range c.scope.Store.Scan(c.prefix, nil) {
		e, err := changelog.ParseEntry(entry)
		if err == nil && !c.young.contains(key) && !c.old.contains(key) {
			appendIfLive(key, e.Written)
		}
	}
	return keys
}
