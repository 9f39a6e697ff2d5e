package window

import (
	"errors"
	"maps"
	"slices"

	"github.com/millrace-go/millrace/internal/clone"
	"github.com/millrace-go/millrace/internal/erased"
	"github.com/millrace-go/millrace/internal/graph"
	"github.com/millrace-go/millrace/internal/operator"
	"github.com/millrace-go/millrace/internal/record"
	"github.com/millrace-go/millrace/internal/state/store"
)

// acceptsPartials reports whether the window accepts partial aggregates. That includes a window with early results,
// which has no combiner, because an earlier release of the job without them may have left partials in flight.
func (b *base) acceptsPartials() bool {
	return b.IsCommutative && !b.CollectsRecords && !b.UsesProcessingTime && (b.Unit == Millis || b.Unit == Days)
}

// Combiner returns the combiner that pre-aggregates a window's records before their repartition, or nil if
// pre-aggregation could change a result.
//
// The combiner aggregates only records that are ahead of its own watermark, and sends a pane before any watermark
// that reaches the pane's maximum timestamp. So a partial aggregate is never late, and no window fires without it.
func Combiner(spec Spec, function Function) operator.Combiner {
	b := base{Spec: spec, Function: function}
	if !b.acceptsPartials() || spec.EarlyInterval > 0 {
		return nil
	}
	return func(c *operator.Context, output *operator.PartialOutput) operator.Operator {
		w := &combiner{
			Context:     c,
			function:    function,
			sendRaw:     output.Raw,
			writer:      operator.NewPartialWriter(c, output, function.Format),
			grid:        newGrid(spec),
			panes:       map[int64]*store.Table{},
			nextDueTime: record.MaxTime,
		}
		var recordCloner *clone.Cloner
		repartition := c.Node.Inputs[0].Node
		if !function.IgnoresRecord && repartition.NeedsCopy(0) {
			recordCloner = clone.For(function.RecordFormat.Type)
		}
		handle := func(m *record.Meta, v erased.Pointer) {
			timestamp := spec.getAssignmentTime(m.Time)
			switch {
			case m.Flags&record.Early != 0: // its final result follows
			case timestamp <= c.Watermark || m.Flags&record.Revised != 0 || !IsValidTime(timestamp) || !output.CanCombine():
				w.sendRaw(m, v)
			default:
				w.add(timestamp, m.Key, recordCloner.Clone(v))
			}
		}
		w.Description = operator.Description{Handlers: []graph.Handler{handle}, IsCheckpointed: true}
		return w
	}
}

type combiner struct {
	operator.Base
	*operator.Context
	function Function
	sendRaw  graph.Handler
	writer   *operator.PartialWriter
	grid     *grid

	panes              map[int64]*store.Table // by maximum timestamp
	recentPane         *store.Table           // the pane of the previous record
	recentMaxTimestamp int64                  // the key of recentPane in panes
	sparePane          *store.Table           // an empty table to reuse
	nextDueTime        int64                  // the minimum key of panes
}

func (w *combiner) add(timestamp int64, key []byte, v erased.Pointer) {
	maxTimestamp := w.grid.findPane(timestamp).end - 1
	if w.recentPane == nil || maxTimestamp != w.recentMaxTimestamp {
		w.recentPane = w.panes[maxTimestamp]
		w.recentMaxTimestamp = maxTimestamp
		if w.recentPane == nil {
			w.recentPane = w.takeEmptyPane()
			w.panes[maxTimestamp] = w.recentPane
			w.nextDueTime = min(w.nextDueTime, maxTimestamp)
		}
	}
	w.EnterUserCode()
	w.ActiveKey = key
	acc, exists := w.recentPane.At(key)
	w.function.Add(acc, exists, v)
	w.writer.CountBuffered(key, acc, exists)
}

func (w *combiner) takeEmptyPane() *store.Table {
	pane := w.sparePane
	w.sparePane = nil
	if pane == nil {
		return store.NewTable(w.function.Format.Type)
	}
	return pane
}

func (w *combiner) Flush() { w.Advance(record.MaxTime) }

func (w *combiner) Advance(watermark int64) bool {
	if watermark < w.nextDueTime {
		return true
	}
	w.recentPane = nil
	w.nextDueTime = record.MaxTime
	for _, maxTimestamp := range slices.Sorted(maps.Keys(w.panes)) {
		if maxTimestamp > watermark {
			w.nextDueTime = maxTimestamp
			break
		}
		table := w.panes[maxTimestamp]
		for i := range table.Len() {
			w.writer.Write(table.Key(i), maxTimestamp, table.Value(i))
		}
		table.Reset()
		w.sparePane = table
		delete(w.panes, maxTimestamp)
	}
	return true
}

var errLatePartial = errors.New("late partial aggregate: its records come from a source that was added to the job after their window had fired")

func (w *alignedWindows) newPartialHandler(accumulators *aggregateStore) func(*record.Meta, []byte) error {
	return operator.NewPartialDecoder(w.Context, w.Format, func(m *record.Meta, partial erased.Pointer) {
		p := w.grid.findPane(m.Time)
		switch {
		case p.firstWindow > p.lastWindow: // the pane is a gap between two windows
		case w.grid.getEnd(p.firstWindow)-1 <= w.Watermark:
			operator.Reject(w.Context, 0, m, partial, operator.Late, errLatePartial)
		default:
			accumulators.mergePartial(w.registerSlot(p.start), m.Key, partial)
		}
	})
}
