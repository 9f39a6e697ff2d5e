package window

import (
	"encoding/binary"

	"github.com/millrace-go/millrace/internal/erased"
	"github.com/millrace-go/millrace/internal/operator"
	"github.com/millrace-go/millrace/internal/state/store"
)

// slotStore holds the contents of aligned windows, by slot and key. aggregateStore stores one accumulator per slot
// and key, and recordStore stores every record.
type slotStore interface {
	add(slot int64, key []byte, v erased.Pointer)
	// scanResults calls emit, in sort-key order, with the result over slots for each key in keys. It holds a bounded
	// number of keys in memory. If shouldYield returns true for a key, the next call should start at that key.
	scanResults(slots []int64, keys keyRange, shouldYield func(sortKey []byte) bool, emit func(sortKey []byte, acc erased.Pointer)) (done bool)
	// Times returns the non-empty slots.
	Times() []int64
	// Drop deletes slot. It returns false if shouldYield interrupted it.
	Drop(slot int64, shouldYield func() bool) bool
}

type aggregateStore struct {
	*store.WindowStore
	context      *operator.Context
	function     Function
	merger       slotMerger
	slidingCache *slidingAggregator // set if the size is at least minSlidesForCache slides
}

// minSlidesForCache is the ratio of size to slide from which a slidingAggregator is used.
const minSlidesForCache = 4

func newAggregateStore(b *base, kind string) *aggregateStore {
	c := b.Context
	a := &aggregateStore{
		WindowStore: store.NewWindowStore(c.Scope, "windows", kind, c.Node.Site, b.Format),
		context:     c,
		function:    b.Function,
	}
	mergeEntry := func(acc erased.Pointer, exists bool, entry *store.WindowEntry) {
		if !exists {
			a.Format.Type.Assign(acc, a.Value(entry))
			return
		}
		c.ActiveKey = store.DecodeSortKey(entry.SortKey)
		a.function.Merge(acc, a.Value(entry))
	}
	a.merger = slotMerger{state: a.WindowStore, merge: mergeEntry, chunk: store.NewTable(b.Format.Type)}
	if b.canUsePanes() && b.Size >= minSlidesForCache*b.Slide {
		a.slidingCache = newSlidingAggregator(c, a.WindowStore, b.Merge)
	}
	return a
}

func (a *aggregateStore) getCellForUpdate(slot int64, key []byte) store.Cell {
	if a.slidingCache != nil {
		a.slidingCache.invalidateSlot(slot)
	}
	return a.Cell(slot, key, nil)
}

func (a *aggregateStore) add(slot int64, key []byte, v erased.Pointer) {
	cell := a.getCellForUpdate(slot, key)
	a.function.Add(cell.Value, cell.IsPresent(), v)
	a.MarkSet(cell)
}

func (a *aggregateStore) mergePartial(slot int64, key []byte, partial erased.Pointer) {
	cell := a.getCellForUpdate(slot, key)
	if !cell.IsPresent() {
		a.Assign(cell, partial)
		return
	}
	a.context.ActiveKey = key
	a.function.Merge(cell.Value, partial)
	a.MarkSet(cell)
}

func (a *aggregateStore) scanResults(
	slots []int64, keys keyRange, shouldYield func([]byte) bool, emit func([]byte, erased.Pointer),
) bool {
	if keys.end == nil && a.slidingCache != nil && a.slidingCache.slideTo(slots) {
		return a.slidingCache.emitResults(keys.start, shouldYield, emit)
	}
	return a.merger.scanResults(slots, keys, shouldYield, emit)
}

type recordStore struct {
	*store.WindowStore
	collector *recordCollector // holds the records of the merger's chunk
	sequence  store.Sequence
	subkey    []byte
	merger    slotMerger // its values are of type []sequencedRecord
}

func newRecordStore(b *base, kind string) *recordStore {
	c := b.Context
	r := &recordStore{
		WindowStore: store.NewWindowStore(c.Scope, "windows", kind, c.Node.Site, b.RecordFormat),
		collector:   newRecordCollector(b.Function),
		sequence:    store.NewSequence(c.Scope, "#sequence", c.Node.Site),
	}
	appendEntry := func(merged erased.Pointer, _ bool, entry *store.WindowEntry) {
		records := merged.(*[]sequencedRecord)
		*records = append(*records, r.collector.add(binary.BigEndian.Uint64(entry.Subkey), r.Value(entry)))
	}
	chunk := store.NewTable(erased.TypeFor[[]sequencedRecord]())
	r.merger = slotMerger{state: r.WindowStore, merge: appendEntry, onReset: r.collector.reset, chunk: chunk}
	return r
}

func (r *recordStore) add(slot int64, key []byte, v erased.Pointer) {
	r.subkey = r.sequence.Append(r.subkey[:0])
	r.Insert(slot, key, r.subkey, v)
}

func (r *recordStore) scanResults(slots []int64, keys keyRange, shouldYield func([]byte) bool, emit func([]byte, erased.Pointer)) bool {
	return r.merger.scanResults(slots, keys, shouldYield, func(sortKey []byte, records erased.Pointer) {
		emit(sortKey, r.collector.collect(*records.(*[]sequencedRecord)))
	})
}
