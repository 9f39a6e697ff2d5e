package window

import (
	"bytes"
	"slices"
	"sort"

	"github.com/millrace-go/millrace/internal/clone"
	"github.com/millrace-go/millrace/internal/erased"
	"github.com/millrace-go/millrace/internal/operator"
	"github.com/millrace-go/millrace/internal/record"
	"github.com/millrace-go/millrace/internal/state/store"
)

// slidingAggregator computes a sliding window with one merge per key, regardless of the number of panes (the
// two-stacks algorithm). It divides the window's panes at split. For the older panes it holds each key's suffix
// aggregates, from each pane up to split. For the newer panes it holds one aggregate, which grows as the window
// slides. When the window's start reaches split, it reads all panes once and divides them again.
//
// It is only a cache of the stored panes, and is not used for a window that exceeds Store.ScratchLimit.
type slidingAggregator struct {
	context *operator.Context
	state   *store.WindowStore
	merge   func(acc, other erased.Pointer)
	cloner  *clone.Cloner // merge may modify its arguments, and the consumer owns an emitted result
	result  erased.Pointer

	accumulators erased.Slice
	keys         *store.Table // of keyAggregates, by sort key
	order        []int        // indexes into keys, in sort-key order
	usedBytes    int
	// The older panes are in [start, split), and the newer panes in [split, end).
	start, split, end int64
	isValid           bool
	retryFrom         int64 // after the memory limit was exceeded, the first window start at which to retry
}

// keyAggregates holds the cached aggregates of one key, as indexes into slidingAggregator.accumulators.
type keyAggregates struct {
	older      []suffixAggregate // in descending slot order
	newerIndex int
	hasNewer   bool
}

// suffixAggregate is the aggregate of the panes in [slot, split).
type suffixAggregate struct {
	slot  int64
	index int
}

// These estimate the memory of a key, and of an aggregate, apart from the accumulators.
const (
	keyOverheadBytes       = 72
	aggregateOverheadBytes = 16
)

func newSlidingAggregator(c *operator.Context, state *store.WindowStore, merge func(acc, other erased.Pointer)) *slidingAggregator {
	accumulatorType := state.Format.Type
	return &slidingAggregator{
		context:      c,
		state:        state,
		merge:        merge,
		cloner:       clone.For(accumulatorType),
		result:       accumulatorType.New(),
		accumulators: erased.NewSlice(accumulatorType),
		keys:         store.NewTable(erased.TypeFor[keyAggregates]()),
		retryFrom:    record.MinTime,
	}
}

// addAccumulator stores acc, and returns its index.
func (s *slidingAggregator) addAccumulator(acc erased.Pointer) int {
	s.accumulators.Append(acc)
	return s.accumulators.Len() - 1
}

// addOlder adds the accumulator of a slot that precedes those of cached.older.
func (s *slidingAggregator) addOlder(cached *keyAggregates, slot int64, acc erased.Pointer) {
	index := s.addAccumulator(acc)
	if count := len(cached.older); count > 0 {
		s.merge(s.accumulators.At(index), s.cloner.Clone(s.accumulators.At(cached.older[count-1].index)))
	}
	cached.older = append(cached.older, suffixAggregate{slot, index})
}

func (s *slidingAggregator) addNewer(cached *keyAggregates, _ int64, acc erased.Pointer) {
	if cached.hasNewer {
		s.merge(s.accumulators.At(cached.newerIndex), acc)
		return
	}
	cached.newerIndex = s.addAccumulator(acc)
	cached.hasNewer = true
}

func (s *slidingAggregator) release() {
	s.keys.Release()
	s.accumulators.Release()
	s.order = nil
	s.usedBytes = 0
}

// invalidateSlot invalidates the cache, unless slot is after all the slots that it has read.
func (s *slidingAggregator) invalidateSlot(slot int64) {
	s.isValid = s.isValid && slot >= s.end
}

// slideTo updates the cache to the window that consists of slots. It returns false if the cache cannot be used.
func (s *slidingAggregator) slideTo(slots []int64) bool {
	if len(slots) == 0 || slots[0] < s.retryFrom {
		return false
	}
	end := slots[len(slots)-1] + 1
	if !s.isValid || slots[0] < s.start || slots[0] >= s.split || end < s.end {
		s.release()
		s.isValid = true
		s.split = end
		s.end = end
		for _, slot := range slices.Backward(slots) {
			s.readSlot(slot, s.addOlder)
		}
	}
	for _, slot := range slots {
		if slot >= s.end {
			s.readSlot(slot, s.addNewer)
		}
	}
	s.start = slots[0]
	s.end = end
	if !s.isValid {
		s.release()
		s.retryFrom = end
	}
	return s.isValid
}

// readSlot calls add for each entry of slot. It invalidates the cache if that exceeds the memory limit.
func (s *slidingAggregator) readSlot(slot int64, add func(cached *keyAggregates, slot int64, acc erased.Pointer)) {
	for entry := range s.state.Scan(slot, nil, nil) {
		s.isValid = s.isValid && s.usedBytes < s.context.Scope.Store.ScratchLimit
		if !s.isValid {
			return
		}
		s.context.ActiveKey = store.DecodeSortKey(entry.SortKey)
		value, exists := s.keys.At(entry.SortKey)
		cached := value.(*keyAggregates)
		add(cached, slot, s.state.Value(entry))
		if !exists {
			s.usedBytes += len(entry.SortKey) + keyOverheadBytes
		}
		// A merged accumulator may be as large as all its parts.
		s.usedBytes += aggregateOverheadBytes + int(s.accumulators.Element.Size) + entry.Size()
		if s.cloner != nil {
			s.usedBytes += entry.Size() * len(cached.older)
		}
	}
}

// emitResults calls emit with the window's result for each key from the sort key start on. It returns false if
// shouldYield interrupted it.
func (s *slidingAggregator) emitResults(
	start []byte, shouldYield func(sortKey []byte) bool, emit func(sortKey []byte, acc erased.Pointer),
) bool {
	if len(s.order) < s.keys.Len() {
		for i := len(s.order); i < s.keys.Len(); i++ {
			s.order = append(s.order, i)
		}
		slices.SortFunc(s.order, func(i, j int) int { return bytes.Compare(s.keys.Key(i), s.keys.Key(j)) })
	}
	first := sort.Search(len(s.order), func(n int) bool { return bytes.Compare(s.keys.Key(s.order[n]), start) >= 0 })
	for _, i := range s.order[first:] {
		cached := s.keys.Value(i).(*keyAggregates)
		for len(cached.older) > 0 && cached.older[len(cached.older)-1].slot < s.start {
			cached.older = cached.older[:len(cached.older)-1]
		}
		if len(cached.older) == 0 && !cached.hasNewer {
			continue
		}
		if shouldYield(s.keys.Key(i)) {
			return false
		}
		s.context.ActiveKey = store.DecodeSortKey(s.keys.Key(i))
		emit(s.keys.Key(i), s.computeResult(cached))
	}
	return true
}

// computeResult returns a copy of the merged aggregates, which is valid until the next call.
func (s *slidingAggregator) computeResult(cached *keyAggregates) erased.Pointer {
	count := len(cached.older)
	if count == 0 {
		return s.cloner.Clone(s.accumulators.At(cached.newerIndex))
	}
	older := s.cloner.Clone(s.accumulators.At(cached.older[count-1].index))
	if !cached.hasNewer {
		return older
	}
	s.accumulators.Element.Assign(s.result, older)
	s.merge(s.result, s.cloner.Clone(s.accumulators.At(cached.newerIndex)))
	return s.result
}
