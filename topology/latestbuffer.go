package topology

import (
	"github.com/millrace-go/millrace/internal/erased"
	"github.com/millrace-go/millrace/internal/graph"
	"github.com/millrace-go/millrace/internal/operator"
	"github.com/millrace-go/millrace/internal/record"
	"github.com/millrace-go/millrace/internal/state/store"
)

// latestBuffer implements LatestOnly. It records which cells of state were set, and emits those before each seal.
type latestBuffer struct {
	operator.Base
	state *store.CachedValueStore
	emit  graph.Handler
	// updates is indexed like the state's cells, and updatedIndexes lists the cells to emit.
	updates        []latestUpdate
	updatedIndexes []int
	// results parallels updatedIndexes if the state has a TTL, as a cell may then expire before the seal.
	results erased.Slice
	meta    record.Meta
}

type latestUpdate struct {
	time int64
	// position is the cell's position in updatedIndexes, if isBuffered.
	position   int32
	flags      record.Flags
	isBuffered bool
}

func newLatestBuffer(state *store.CachedValueStore, emit graph.Handler) *latestBuffer {
	return &latestBuffer{Description: operator.Description{IsCheckpointed: true}, state: state, emit: emit, results: erased.NewSlice(state.Format.Type)}
}

// add follows a write of result to the state's current cell.
func (b *latestBuffer) add(m *record.Meta, result erased.Pointer) {
	index := b.state.LastIndex()
	if index >= len(b.updates) {
		b.updates = append(b.updates, make([]latestUpdate, index+1-len(b.updates))...)
	}
	update := &b.updates[index]
	if !update.isBuffered {
		update.isBuffered = true
		update.position = int32(len(b.updatedIndexes))
		b.updatedIndexes = append(b.updatedIndexes, index)
	}
	update.time = m.Time
	update.flags = m.Flags
	if b.state.TTL.Millis == 0 {
		return
	}
	if int(update.position) == b.results.Len() {
		b.results.Extend()
	}
	b.results.Element.Assign(b.results.At(int(update.position)), result)
}

// hasCurrentCell reports whether the state's current cell has a result to emit.
func (b *latestBuffer) hasCurrentCell() bool {
	index := b.state.LastIndex()
	return index < len(b.updates) && b.updates[index].isBuffered
}

func (b *latestBuffer) HasBufferedOutput() bool { return len(b.updatedIndexes) > 0 }

func (b *latestBuffer) Flush() {
	for position, index := range b.updatedIndexes {
		key, result := b.state.EntryAt(index)
		if b.results.Len() > 0 {
			result = b.results.At(position)
		}
		update := &b.updates[index]
		update.isBuffered = false
		b.meta = record.Meta{Key: key, Time: update.time, Flags: update.flags}
		b.emit(&b.meta, result)
	}
	b.updatedIndexes = b.updatedIndexes[:0]
	b.results.Truncate(0)
}

func (b *latestBuffer) End(int) (done bool) {
	b.Flush()
	return true
}
