package window

import (
	"bytes"

	"github.com/tidwall/btree"

	"github.com/millrace-go/millrace/internal/clone"
	"github.com/millrace-go/millrace/internal/erased"
	"github.com/millrace-go/millrace/internal/record"
	"github.com/millrace-go/millrace/internal/state/store"
)

// alignedWindows implements tumbling and sliding windows. All keys share the same window bounds, so there are no
// per-key timers: a window fires by scanning its slots.
//
// A slot is the unit of storage, identified by its start time. If the function allows a record to be stored once for
// all of its windows (see canUsePanes), a slot is a pane. Otherwise it is a window.
//
// Steps:
//  1. add stores a record in its slots. If the watermark has passed one of its windows, and the allowed lateness has
//     not expired, that window fires at once for the record's key.
//  2. advance calls fireWindow for each non-empty window that the watermark has reached, in window order. fireWindow
//     emits one result per key, in sort-key order.
//  3. advance deletes a slot when the watermark reaches the maximum timestamp of its last window plus the lateness.
//
// Invariants:
//   - The watermark fires each window once per key. fireWindow stores the cursor whenever it returns, so the cursor
//     commits with the emitted results, and firing resumes at the next key after a yield or a restart.
//   - A slot is deleted only after all of its windows have fired.
//   - slots lists the slots that have stored entries. It is rebuilt from the store when the task opens.
type alignedWindows struct {
	base
	grid       *grid
	usesPanes  bool
	contents   slotStore
	slots      btree.Set[int64] // the non-empty slots
	recentSlot int64            // a slot known to be in slots, which saves a lookup per record
	early      earlyTrigger
	// recordCloner gives each of a record's windows its own copy.
	recordCloner *clone.Cloner
	// addPartial is nil unless the window accepts partial aggregates.
	addPartial func(*record.Meta, []byte) error

	cursorStore *store.CachedValueStore
	cursor
	nextDueTime int64 // no window fires and no slot expires before this time
}

// cursor is the firing progress: all windows before Window have fired, and so have the keys of Window below SortKey.
type cursor struct {
	Window  int64  `stored:"Window"`
	SortKey []byte `stored:"Ordinal"`
}

// canUsePanes reports whether a window's result can be computed from the contents of its panes.
func (f Function) canUsePanes() bool { return f.IsCommutative || f.CollectsRecords }

func newAlignedWindows(b base) *alignedWindows {
	w := &alignedWindows{
		base:        b,
		grid:        newGrid(b.Spec),
		usesPanes:   b.canUsePanes(),
		recentSlot:  record.MinTime,
		nextDueTime: record.MinTime,
	}
	c := b.Context
	kind := b.formatStateKind("")
	if w.usesPanes {
		kind = b.formatStateKind("panes of ")
	}
	if b.CollectsRecords {
		w.contents = newRecordStore(&b, kind)
	} else {
		accumulators := newAggregateStore(&b, kind)
		w.contents = accumulators
		if b.acceptsPartials() {
			w.addPartial = w.newPartialHandler(accumulators)
		}
	}
	if b.MayModifyRecord {
		w.recordCloner = clone.For(b.RecordFormat.Type)
	}
	w.cursorStore = store.NewCursor[cursor](c.Scope, "#cursor", c.Node.Site)
	w.cursorStore.OnOpen = w.restoreProgress
	w.early = newEarlyTrigger(w.listWindowsAt, w.fireEarly)
	return w
}

func (w *alignedWindows) getNextDueTime() int64 { return w.nextDueTime }

// restoreProgress loads the slot index and the cursor from the store.
func (w *alignedWindows) restoreProgress() error {
	if !w.cursorStore.HasBackend() {
		return nil
	}
	for _, slot := range w.contents.Times() {
		w.slots.Load(slot)
	}
	var ok bool
	w.cursor, ok = w.cursorStore.At(nil, nil).Lookup[cursor]()
	if !ok {
		w.Window = record.MinTime
	}
	if !w.UsesProcessingTime {
		w.skipPassedWindows(w.Watermark)
	}
	return nil
}

// skipPassedWindows moves the cursor past the windows that watermark has reached. They have fired, or were empty.
func (w *alignedWindows) skipPassedWindows(watermark int64) {
	if window := w.grid.findWindowAfter(watermark); window > w.Window {
		w.cursor = cursor{Window: window}
	}
}

func (w *alignedWindows) add(m *record.Meta, v erased.Pointer) AssignResult {
	timestamp, watermark := w.getTimes(m)
	if !IsValidTime(timestamp) {
		return InvalidTime
	}
	p := w.grid.findPane(timestamp)
	if w.UsesProcessingTime && p.firstWindow < w.getFirstOpenWindow() {
		// The wall clock has moved backwards since those windows fired.
		p = w.grid.findPane(w.grid.getEnd(w.getFirstOpenWindow() - 1))
	}
	firstWindow := p.firstWindow
	if p.end-1 <= watermark {
		firstWindow = max(firstWindow, w.grid.findWindowAfter(record.AddTime(watermark, -w.Lateness)))
	}
	if firstWindow > p.lastWindow {
		if record.AddTime(timestamp, w.Lateness) <= watermark {
			return Late
		}
		return Assigned // the record is in a gap between two windows
	}
	paneStart := p.start
	lastWindow := p.lastWindow
	lateFlags := w.getLateFiringFlags(m.Key, firstWindow, lastWindow, watermark)
	if w.usesPanes {
		w.contents.add(w.registerSlot(paneStart), m.Key, v)
	} else {
		for window := firstWindow; window < lastWindow; window++ {
			w.contents.add(w.registerSlot(w.grid.getStart(window)), m.Key, w.recordCloner.Clone(v))
		}
		w.contents.add(w.registerSlot(w.grid.getStart(lastWindow)), m.Key, v)
	}
	if w.EarlyInterval > 0 {
		w.early.markChanged(m.Key, paneStart, *w.Scope.Clock)
	}
	for i, flags := range lateFlags {
		w.fireKey(m.Key, firstWindow+int64(i), flags)
	}
	return Assigned
}

// getLateFiringFlags returns the flags of each window, starting at firstWindow, that a late record of key will fire.
// A result is flagged record.Revised only if the window already has a record of key.
func (w *alignedWindows) getLateFiringFlags(
	key []byte, firstWindow, lastWindow, watermark int64,
) (flagsByWindow []record.Flags) {
	for window := firstWindow; w.Lateness > 0 && window <= lastWindow && w.grid.getEnd(window)-1 <= watermark; window++ {
		var flags record.Flags
		w.readResult(key, window, func(erased.Pointer) { flags = record.Revised })
		flagsByWindow = append(flagsByWindow, flags)
	}
	return flagsByWindow
}

// getFirstOpenWindow returns the first window that has not started to fire.
func (w *alignedWindows) getFirstOpenWindow() int64 {
	if w.SortKey != nil {
		return w.Window + 1
	}
	return w.Window
}

// registerSlot adds slot to w.slots, and returns it.
func (w *alignedWindows) registerSlot(slot int64) int64 {
	if slot != w.recentSlot && !w.slots.Contains(slot) {
		w.slots.Insert(slot)
		w.nextDueTime = record.MinTime
		// add fires a late record's window, so advance must not fire it again.
		if !w.UsesProcessingTime {
			w.skipPassedWindows(w.Watermark)
		}
	}
	w.recentSlot = slot
	return slot
}

// getWindowRange returns the first and the last window that contain slot.
func (w *alignedWindows) getWindowRange(slot int64) (firstWindow, lastWindow int64) {
	p := w.grid.findPane(slot)
	if !w.usesPanes {
		return p.lastWindow, p.lastWindow
	}
	return p.firstWindow, p.lastWindow
}

// listSlots returns the non-empty slots of window, in ascending order.
func (w *alignedWindows) listSlots(window int64) (slots []int64) {
	start := w.grid.getStart(window)
	end := w.grid.getEnd(window)
	if !w.usesPanes {
		end = start + 1
	}
	w.slots.Ascend(start, func(slot int64) bool {
		if slot < end {
			slots = append(slots, slot)
		}
		return slot < end
	})
	return slots
}

// findNextWindow returns the first non-empty window at or after the cursor.
func (w *alignedWindows) findNextWindow() (window int64, ok bool) {
	from := record.MinTime
	if w.Window != record.MinTime {
		from = w.grid.getStart(w.Window)
	}
	w.slots.Ascend(from, func(slot int64) bool {
		firstWindow, _ := w.getWindowRange(slot)
		window = max(firstWindow, w.Window)
		ok = true
		return false
	})
	return window, ok
}

// advance fires windows and deletes slots in the order of their due times. At equal times, firing comes first.
func (w *alignedWindows) advance(watermark int64) (done bool) {
	for watermark >= w.nextDueTime {
		fireTime := record.MaxTime
		expiryTime := record.MaxTime
		window, hasWindow := w.findNextWindow()
		if hasWindow {
			fireTime = w.grid.getEnd(window) - 1
		}
		slot, hasSlot := w.slots.Min()
		if hasSlot {
			_, lastWindow := w.getWindowRange(slot)
			expiryTime = w.grid.getEnd(lastWindow) - 1 + w.Lateness
		}
		w.nextDueTime = min(fireTime, expiryTime)
		if !hasSlot || watermark < w.nextDueTime {
			return true
		}
		if fireTime <= expiryTime {
			if !w.fireWindow(window) {
				return false
			}
			continue
		}
		if !w.contents.Drop(slot, w.Host.ShouldYield) {
			return false
		}
		w.slots.Delete(slot)
		w.recentSlot = record.MinTime
	}
	return true
}

// fireWindow emits the result of each key in window, starting at the cursor, and stores the new cursor.
func (w *alignedWindows) fireWindow(window int64) (done bool) {
	if window != w.Window {
		w.cursor = cursor{Window: window}
	}
	firing := Firing{Start: w.grid.getStart(window), End: w.grid.getEnd(window)}
	shouldYield := func(sortKey []byte) bool {
		if !w.Host.ShouldYield() {
			return false
		}
		w.SortKey = bytes.Clone(sortKey)
		return true
	}
	done = w.contents.scanResults(w.listSlots(window), keyRange{start: w.SortKey}, shouldYield, func(sortKey []byte, acc erased.Pointer) {
		w.emit(store.DecodeSortKey(sortKey), firing.End-1, firing, acc)
	})
	if done {
		w.cursor = cursor{Window: window + 1}
	}
	w.cursorStore.Set(w.cursorStore.At(nil, nil), w.cursor)
	return done
}

func (w *alignedWindows) fireKey(key []byte, window int64, flags record.Flags) {
	firing := Firing{w.grid.getStart(window), w.grid.getEnd(window), flags}
	w.readResult(key, window, func(acc erased.Pointer) { w.emit(key, firing.End-1, firing, acc) })
}

// readResult calls yield with the accumulator of key in window, if it has one.
func (w *alignedWindows) readResult(key []byte, window int64, yield func(erased.Pointer)) {
	sortKey := store.EncodeSortKey(key)
	neverYield := func([]byte) bool { return false }
	keys := keyRange{sortKey, store.NextSortKey(sortKey)}
	w.contents.scanResults(w.listSlots(window), keys, neverYield, func(_ []byte, acc erased.Pointer) { yield(acc) })
}

// listWindowsAt returns the windows that contain timestamp.
func (w *alignedWindows) listWindowsAt(_ string, timestamp int64) (windows []int64) {
	p := w.grid.findPane(timestamp)
	for window := p.firstWindow; window <= p.lastWindow; window++ {
		windows = append(windows, window)
	}
	return windows
}

func (w *alignedWindows) fireEarly(key []byte, window int64) {
	_, watermark := w.getTimes(new(record.Meta))
	if w.grid.getEnd(window)-1 > watermark {
		w.fireKey(key, window, record.Early)
	}
}
