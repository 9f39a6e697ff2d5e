package store

import (
	"encoding/binary"
	"slices"
	"time"

	"github.com/millrace-go/millrace/internal/encoding/serde"
	"github.com/millrace-go/millrace/internal/erased"
	"github.com/millrace-go/millrace/internal/state/backend"
)

// ListStore is a state with a list for each key, stored as one element per index. An epoch's appends are buffered in a
// listTail until the seal, so a list that is filled and cleared within one epoch never reaches the backend.
type ListStore struct {
	*ElementStore
	NextIndex *CachedValueStore // the index of a list's next element

	tails       *Table // of *listTail
	freeTails   []*listTail
	dropCount   int // lets a loop over a tail detect that the tail was dropped
	indexBuffer [8]byte
}

// listTail buffers a list's entries with indexes in [firstIndex, nextIndex). Each is prefixed with its 4-byte length.
type listTail struct {
	firstIndex, nextIndex uint64
	entries               []byte
	dropCountAtStart      int // ListStore.dropCount when the tail was started
}

const (
	// tailOverhead estimates the bytes that a key's tail takes beyond its entries.
	tailOverhead = 128
	// Up to maxFreeTails dropped tails, each of at most maxFreeTailBytes, are kept for reuse.
	maxFreeTails     = 16
	maxFreeTailBytes = 16 << 10
)

// NewListStore declares a state of lists.
func NewListStore(s *Scope, name, site string, format serde.Format) *ListStore {
	l := &ListStore{
		ElementStore: NewElementStore(s, name, "list", site, format),
		NextIndex:    NewCachedValueStore(s, name+ListIndexSuffix, ListIndexKind, site, serde.DefaultFor[uint64]()),
		tails:        NewTable(erased.TypeFor[*listTail]()),
	}
	l.NextIndex.Layout = LayoutListIndex
	l.flush = l.flushTails
	l.discard = func(key []byte) {
		l.dropTail(key)
		l.ElementStore.Clear(key, nil)
	}
	return l
}

// SetTTL gives the elements, and the lists' indexes, a TTL.
func (l *ListStore) SetTTL(ttl time.Duration, isEventTime bool) {
	l.State.SetTTL(ttl, isEventTime)
	l.NextIndex.TTL = l.TTL
}

// Append adds value to the end of a key's list.
func (l *ListStore) Append(key []byte, value erased.Pointer) {
	cell := l.NextIndex.At(key, nil)
	next, _ := cell.Lookup[uint64]()
	s := l.scope.Store
	l.NextIndex.Set(cell, next+1)
	entry := l.encodeEntry(l.encodeKey(key, l.indexBuffer[:]), value, l.startTTL())
	tailCell, found := l.tails.At(key)
	tailRef := tailCell.(**listTail)
	if !found {
		s.AddPendingBytes(len(key) + tailOverhead)
	}
	// Under a TTL, the index starts again once every element has expired.
	if *tailRef == nil || (*tailRef).nextIndex != next {
		l.dropTail(key)
		*tailRef = l.startTail(next)
	}
	t := *tailRef
	t.nextIndex = next + 1
	t.entries = binary.NativeEndian.AppendUint32(t.entries, uint32(len(entry)))
	t.entries = append(t.entries, entry...)
	s.AddPendingBytes(l.estimateTailBytes(key, 1, 4+len(entry)))
}

// startTail returns an empty tail, reusing a dropped one if possible.
func (l *ListStore) startTail(firstIndex uint64) *listTail {
	var t *listTail
	if last := len(l.freeTails) - 1; last >= 0 {
		t = l.freeTails[last]
		l.freeTails = slices.Delete(l.freeTails, last, last+1)
	} else {
		t = new(listTail)
	}
	t.firstIndex = firstIndex
	t.dropCountAtStart = l.dropCount
	return t
}

// estimateTailBytes returns the memory that entryCount entries of a tail take, including the copy that the seal makes.
func (l *ListStore) estimateTailBytes(key []byte, entryCount uint64, entryBytes int) int {
	return 2*entryBytes + int(entryCount)*(len(key)+16+backend.ChangeOverhead)
}

// dropTail discards key's tail, if any, and reports whether it held the whole list.
func (l *ListStore) dropTail(key []byte) (wasWholeList bool) {
	tailRef, _ := l.tails.find(key).(**listTail)
	if tailRef == nil || *tailRef == nil {
		return false
	}
	t := *tailRef
	l.scope.Store.AddPendingBytes(-l.estimateTailBytes(key, t.nextIndex-t.firstIndex, len(t.entries)))
	*tailRef = nil
	t.entries = t.entries[:0]
	l.dropCount++
	if len(l.freeTails) < maxFreeTails && cap(t.entries) <= maxFreeTailBytes {
		l.freeTails = append(l.freeTails, t)
	}
	return t.firstIndex == 0
}

// ScanCurrent yields the current key's elements, oldest first. It does not yield those appended during the loop.
func (l *ListStore) ScanCurrent(yield func(erased.Pointer) bool) {
	key, ok := l.CurrentKey()
	if !ok {
		return
	}
	end, ok := l.NextIndex.At(key, nil).Lookup[uint64]()
	if !ok {
		return
	}
	t := &listTail{firstIndex: end}
	dropCountAtStart := 0
	if tailRef, _ := l.tails.find(key).(**listTail); tailRef != nil && *tailRef != nil {
		t = *tailRef
		dropCountAtStart = t.dropCountAtStart
	}
	first := t.firstIndex
	if first > 0 {
		isStopped := false
		l.visitAll(key, func(index []byte, value erased.Pointer) bool {
			if binary.BigEndian.Uint64(index) >= first {
				return false
			}
			isStopped = !yield(value)
			return !isStopped
		})
		if isStopped {
			return
		}
	}
	for i, offset := first, 0; i < end && t.dropCountAtStart == dropCountAtStart && offset < len(t.entries); i++ {
		entry := readTailEntry(t.entries, offset)
		offset += 4 + len(entry)
		value, writtenAt, ok := l.decodeEntry(l.encodeKey(key, nil), entry)
		if ok && !l.isExpiredForRecord(writtenAt) && !yield(value) {
			return
		}
	}
}

func readTailEntry(entries []byte, offset int) []byte {
	return entries[offset+4:][:binary.NativeEndian.Uint32(entries[offset:])]
}

// Clear deletes a key's list.
func (l *ListStore) Clear(key []byte) {
	cell := l.NextIndex.At(key, nil)
	if !cell.isPresent {
		return
	}
	l.NextIndex.Clear(cell)
	if wasWholeList := l.dropTail(key); !wasWholeList {
		l.ElementStore.Clear(key, nil)
	}
}

func (l *ListStore) flushTails(bool) {
	for i := range l.tails.Len() {
		key := l.tails.Key(i)
		t := *l.tails.Value(i).(**listTail)
		for n, offset := uint64(0), 0; t != nil && offset < len(t.entries); n++ {
			entry := readTailEntry(t.entries, offset)
			offset += 4 + len(entry)
			binary.BigEndian.PutUint64(l.indexBuffer[:], t.firstIndex+n)
			isNew := l.TTL == TTL{} // with a TTL, an expired element may still be stored at this index
			l.scope.Store.WriteDeferred(l.encodeKey(key, l.indexBuffer[:]), entry, isNew)
		}
	}
	l.tails.Reset()
}
