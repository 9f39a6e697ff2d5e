package window

import (
	"encoding/binary"

	"github.com/millrace-go/millrace/internal/encoding/serde"
	"github.com/millrace-go/millrace/internal/erased"
	"github.com/millrace-go/millrace/internal/record"
	"github.com/millrace-go/millrace/internal/state/store"
)

// countWindows implements count windows. A tumbling window with an aggregate function stores one accumulator per key.
// Any other stores each key's last Size records.
type countWindows struct {
	base
	counts       *store.CachedValueStore
	accumulators *store.CachedValueStore
	records      *store.ElementStore
	subkey       [8]byte
	result       erased.Pointer // the accumulator of the window that fires
}

func newCountWindows(b base) *countWindows {
	w := &countWindows{base: b, result: b.Format.Type.New()}
	c := b.Context
	w.counts = store.NewCachedValueStore(c.Scope, "#count", "counter", c.Node.Site, serde.DefaultFor[int64]())
	if !b.CollectsRecords && b.Size == b.Slide {
		w.accumulators = store.NewCachedValueStore(c.Scope, "windows", b.formatStateKind(""), c.Node.Site, b.Format)
	} else {
		w.records = store.NewElementStore(c.Scope, "windows", b.formatStateKind(""), c.Node.Site, b.RecordFormat)
	}
	return w
}

func (w *countWindows) add(m *record.Meta, v erased.Pointer) AssignResult {
	cell := w.counts.At(m.Key, nil)
	count, _ := cell.Lookup[int64]()
	isComplete := (count+1)%w.Slide == 0
	// Unless windows overlap, a key's count restarts after each window.
	if isComplete && w.Size <= w.Slide {
		w.counts.Clear(cell)
	} else {
		w.counts.Set(cell, count+1)
	}
	if w.accumulators != nil {
		w.aggregateRecord(m.Key, v, isComplete)
	} else {
		w.storeRecord(m.Key, v, count, isComplete)
	}
	if isComplete {
		w.emit(m.Key, record.MaxTime, Firing{Start: record.NoTime, End: record.NoTime}, w.result)
	}
	return Assigned
}

// aggregateRecord adds v to the accumulator of key. If isComplete, it moves the accumulator to w.result.
func (w *countWindows) aggregateRecord(key []byte, v erased.Pointer, isComplete bool) {
	cell := w.accumulators.At(key, nil)
	if !isComplete {
		w.Add(cell.Value, cell.IsPresent(), v)
		w.accumulators.MarkSet(cell)
		return
	}
	w.Format.Type.Assign(w.result, cell.Value)
	w.Add(w.result, cell.IsPresent(), v)
	w.accumulators.Clear(cell)
}

// storeRecord stores v as the record of key with the given index. If isComplete, it computes w.result.
func (w *countWindows) storeRecord(key []byte, v erased.Pointer, index int64, isComplete bool) {
	encodeIndex := func(index int64) []byte { return binary.BigEndian.AppendUint64(w.subkey[:0], uint64(index)) }
	w.records.Set(key, encodeIndex(index), v, true)
	if index >= w.Size {
		w.records.Delete(key, encodeIndex(index-w.Size))
	}
	if !isComplete {
		return
	}
	w.Format.Type.Clear(w.result)
	exists := false
	for _, stored := range w.records.All(key, nil) {
		if w.CollectsRecords {
			erased.Slice{Element: w.RecordFormat.Type, Pointer: w.result}.Append(stored)
		} else {
			w.Add(w.result, exists, stored)
		}
		exists = true
	}
	if w.Size <= w.Slide {
		w.records.Clear(key, nil)
	}
}
