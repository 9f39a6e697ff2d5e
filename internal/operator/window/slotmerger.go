package window

import (
	"bytes"
	"slices"

	"github.com/millrace-go/millrace/internal/erased"
	"github.com/millrace-go/millrace/internal/state/store"
)

// maxChunkEntries is the approximate number of entries that a slotMerger reads before it emits their keys.
const maxChunkEntries = 1 << 13

// slotMerger merges the entries of several slots by key, one chunk of keys at a time. It retains the chunk across a yield: a
// read can take longer than the commit interval, so repeating it might never make progress.
type slotMerger struct {
	state *store.WindowStore
	// merge adds entry to merged, in place. onReset, if set, is called when the chunk is emptied.
	merge   func(merged erased.Pointer, exists bool, entry *store.WindowEntry)
	onReset func()

	chunk *store.Table // by sort key
	// remaining has the indexes in chunk of the keys not yet emitted, in sort-key order.
	remaining []int
	// chunkEnd is the sort key at which the next chunk starts.
	chunkEnd []byte
}

// keyRange is the sort keys in [start, end). A nil end means no upper bound.
type keyRange struct{ start, end []byte }

// scanResults implements slotStore.scanResults.
func (g *slotMerger) scanResults(
	slots []int64, keys keyRange, shouldYield func([]byte) bool, emit func([]byte, erased.Pointer),
) (done bool) {
	isResumed := len(g.remaining) > 0 && keys.end == nil && bytes.Equal(keys.start, g.chunk.Key(g.remaining[0]))
	if !isResumed {
		g.readChunk(slots, keys)
	}
	for {
		for ; len(g.remaining) > 0; g.remaining = g.remaining[1:] {
			sortKey := g.chunk.Key(g.remaining[0])
			if shouldYield(sortKey) {
				return false
			}
			emit(sortKey, g.chunk.Value(g.remaining[0]))
		}
		if bytes.Equal(g.chunkEnd, keys.end) {
			g.resetChunk()
			return true
		}
		g.readChunk(slots, keyRange{g.chunkEnd, keys.end})
	}
}

// readChunk reads from keys.start up to the first key at which a slot exceeds its fraction of maxChunkEntries.
func (g *slotMerger) readChunk(slots []int64, keys keyRange) {
	g.resetChunk()
	g.chunkEnd = keys.end
	slotLimit := max(maxChunkEntries/max(len(slots), 1), 256)
	for _, slot := range slots {
		entryCount := 0
		lastSortKey := []byte(nil)
		for entry := range g.state.Scan(slot, keys.start, g.chunkEnd) {
			entryCount++
			if entryCount == slotLimit {
				lastSortKey = bytes.Clone(entry.SortKey)
			} else if entryCount > slotLimit && !bytes.Equal(entry.SortKey, lastSortKey) {
				g.chunkEnd = bytes.Clone(entry.SortKey)
				break
			}
			merged, exists := g.chunk.At(entry.SortKey)
			g.merge(merged, exists, entry)
		}
	}
	g.remaining = make([]int, 0, g.chunk.Len())
	for i := range g.chunk.Len() {
		// A key at or past chunkEnd was read from only some slots.
		if g.chunkEnd == nil || bytes.Compare(g.chunk.Key(i), g.chunkEnd) < 0 {
			g.remaining = append(g.remaining, i)
		}
	}
	slices.SortFunc(g.remaining, func(i, j int) int { return bytes.Compare(g.chunk.Key(i), g.chunk.Key(j)) })
}

func (g *slotMerger) resetChunk() {
	g.chunk.Reset()
	if g.onReset != nil {
		g.onReset()
	}
}
