package store

import (
	"encoding/binary"
	"hash/maphash"
	"math/bits"
	"math/rand/v2"
	"reflect"

	"github.com/millrace-go/millrace/internal/erased"
)

// Cell is one cached value. It points into a table, so it is valid until a key is added there.
type Cell struct {
	*cellHeader
	// Value is zero unless the cell is present. The caller may write it, and must then call MarkSet.
	Value erased.Pointer
}

// cellHeader follows each value in a table's memory. It starts with the key, so that a short key and a small value share a
// CPU cache line.
type cellHeader struct {
	keyLen uint8 // maxInlineKeyLen+1 for a long key
	// key holds a short key inline, which saves a CPU cache miss. For a long key it holds the offset and length in hashTable.keys.
	key       [maxInlineKeyLen]byte
	isPresent bool
	isStored  bool // the changelog has an entry, or will once the sealed epoch commits
	isDirty   bool
	size      uint16
	writtenAt int64 // when the TTL began, or record.NoTime
}

// IsPresent reports whether the cell has a value.
func (cell Cell) IsPresent() bool { return cell.isPresent }

// Lookup returns the cell's value, which must be a T, and whether it is present.
func (cell Cell) Lookup[T any]() (T, bool) { return *cell.Value.(*T), cell.isPresent }

const maxInlineKeyLen = 26

// cellHeader.size is in units of 16 bytes, or of 512 if it has coarseSizeBit.
const coarseSizeBit = 1 << 15

// valueBytes returns the last recorded size of the cell's value.
func (cell *cellHeader) valueBytes() int {
	if cell.size&coarseSizeBit != 0 {
		return int(cell.size-coarseSizeBit) * 512
	}
	return int(cell.size) * 16
}

// setValueBytes records the size of the cell's value, and returns the difference from the previous size.
func (cell *cellHeader) setValueBytes(bytes int) (growth int) {
	before := cell.valueBytes()
	size := (bytes + 8) / 16
	if size >= coarseSizeBit {
		size = coarseSizeBit | min(bytes/512, coarseSizeBit-1)
	}
	cell.size = uint16(size)
	return cell.valueBytes() - before
}

// hashTable is an open-addressing hash table of cells, which only grows until it is reset. Unlike a Go map it does not
// allocate for each new key, and holds no pointer unless its values do.
type hashTable struct {
	slots []uint64 // the hash in the high half, and the cell's index plus one in the low half; zero if free
	// cells has structs of the fields value and header.
	cells         erased.Slice
	header, value erased.Field
	keys          []byte
}

func newHashTable(valueType *erased.Type) hashTable {
	cellType := erased.TypeOf(reflect.StructOf([]reflect.StructField{
		{Name: "Value", Type: valueType.Go},
		{Name: "Header", Type: reflect.TypeFor[cellHeader]()},
	}))
	return hashTable{cells: erased.NewSlice(cellType), value: cellType.Field(0), header: cellType.Field(1)}
}

func (t *hashTable) getHeader(index int) *cellHeader {
	return t.header.In(t.cells.At(index)).(*cellHeader)
}

func (t *hashTable) getCell(index int) Cell {
	cell := t.cells.At(index)
	return Cell{t.header.In(cell).(*cellHeader), t.value.In(cell)}
}

var (
	tableSeed    = maphash.MakeSeed()
	shortKeySeed = rand.Uint64()
)

// hashKey hashes most integer keys with one multiplication, which takes a fraction of the time of maphash.
func hashKey(key []byte) uint32 {
	if len(key) >= 8 {
		return uint32(maphash.Bytes(tableSeed, key))
	}
	word := uint64(len(key))
	for _, b := range key {
		word = word<<8 | uint64(b)
	}
	high, low := bits.Mul64(word^shortKeySeed, 0x9e3779b97f4a7c15)
	return uint32((high ^ low) >> 16)
}

func (t *hashTable) key(cell *cellHeader) []byte {
	if cell.keyLen <= maxInlineKeyLen {
		return cell.key[:cell.keyLen]
	}
	return t.keys[binary.NativeEndian.Uint32(cell.key[:]):][:binary.NativeEndian.Uint32(cell.key[4:])]
}

// find returns the index of key's cell, or -1.
func (t *hashTable) find(key []byte, hash uint32) int {
	mask := uint32(len(t.slots) - 1)
	for i := hash & mask; len(t.slots) > 0 && t.slots[i] != 0; i = (i + 1) & mask {
		if slot := t.slots[i]; slot>>32 == uint64(hash) {
			if index := int(uint32(slot)) - 1; string(t.key(t.getHeader(index))) == string(key) {
				return index
			}
		}
	}
	return -1
}

func (t *hashTable) contains(key []byte) bool { return t.find(key, hashKey(key)) >= 0 }

// add inserts a cell with a zero value under key, which must be absent, and returns its index.
func (t *hashTable) add(key []byte, hash uint32) int {
	index := t.cells.Len()
	if 3*index >= 2*len(t.slots) {
		old := t.slots
		t.slots = make([]uint64, max(16, 2*len(old)))
		for _, slot := range old {
			if slot != 0 {
				t.insertSlot(slot)
			}
		}
	}
	cell := t.header.In(t.cells.Extend()).(*cellHeader)
	cell.keyLen = uint8(min(len(key), maxInlineKeyLen+1))
	if len(key) <= maxInlineKeyLen {
		copy(cell.key[:], key)
	} else {
		binary.NativeEndian.PutUint32(cell.key[:], uint32(len(t.keys)))
		binary.NativeEndian.PutUint32(cell.key[4:], uint32(len(key)))
		t.keys = append(t.keys, key...)
	}
	t.insertSlot(uint64(hash)<<32 | uint64(index+1))
	return index
}

func (t *hashTable) insertSlot(slot uint64) {
	mask := uint32(len(t.slots) - 1)
	i := uint32(slot>>32) & mask
	for t.slots[i] != 0 {
		i = (i + 1) & mask
	}
	t.slots[i] = slot
}

// reset empties the table. It keeps the memory only if at least half was used, so that an idle state releases it.
func (t *hashTable) reset() {
	if t.cells.Len() < t.cells.Cap()/2 {
		t.release()
		return
	}
	clear(t.slots)
	t.cells.Truncate(0)
	t.keys = t.keys[:0]
}

func (t *hashTable) release() {
	t.slots = nil
	t.cells.Release()
	t.keys = nil
}

// Table is a map from bytes to values for an operator's temporary data. It preserves insertion order. The Pointers that
// it returns are writable, and valid until the next insertion.
type Table struct{ table hashTable }

// NewTable returns an empty table.
func NewTable(valueType *erased.Type) *Table { return &Table{newHashTable(valueType)} }

// At returns key's value, and whether key was present. It inserts an absent key.
func (t *Table) At(key []byte) (value erased.Pointer, found bool) {
	hash := hashKey(key)
	index := t.table.find(key, hash)
	found = index >= 0
	if !found {
		index = t.table.add(key, hash)
	}
	return t.Value(index), found
}

// find is like At, but returns nil for an absent key.
func (t *Table) find(key []byte) erased.Pointer {
	if index := t.table.find(key, hashKey(key)); index >= 0 {
		return t.Value(index)
	}
	return nil
}

// Len returns the number of keys.
func (t *Table) Len() int { return t.table.cells.Len() }

// Key returns the key that was inserted at index.
func (t *Table) Key(index int) []byte { return t.table.key(t.table.getHeader(index)) }

// Value returns the value of the key that was inserted at index.
func (t *Table) Value(index int) erased.Pointer { return t.table.value.In(t.table.cells.At(index)) }

// Reset empties the table.
func (t *Table) Reset() { t.table.reset() }

// Release empties the table, and frees its memory.
func (t *Table) Release() { t.table.release() }
