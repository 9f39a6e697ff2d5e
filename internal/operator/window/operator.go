package window

import (
	"github.com/millrace-go/millrace/internal/erased"
	"github.com/millrace-go/millrace/internal/operator"
	"github.com/millrace-go/millrace/internal/record"
)

// Operator is a window operator in one task. It has no handlers: the caller wraps it with handlers that call Add.
type Operator struct {
	operator.Operator
	// Add assigns a record to its windows.
	Add AddFunc
	// NeedsSortedInput is true if the caller must wrap the operator with operator.SortByKey.
	NeedsSortedInput bool
}

// New declares the state of the windows that spec defines, and returns their operator.
func New(c *operator.Context, spec Spec, function Function, emit Emit) Operator {
	if c.IsBatch {
		spec.EarlyInterval = 0
	}
	b := base{Context: c, Spec: spec, Function: function, emitResult: emit}
	isReadOnly := function.IgnoresRecord || function.CollectsRecords
	var (
		op  operator.Operator
		add AddFunc
	)
	switch spec.Unit {
	case Records:
		add = newCountWindows(b).add
		op = &operator.Base{Description: operator.Description{IsReadOnly: isReadOnly}}
	case Gap:
		windows := newSessionWindows(b)
		add = windows.add
		op = newTrigger(c, spec, windows, &windows.early, operator.Description{IsReadOnly: isReadOnly})
	default:
		windows := newAlignedWindows(b)
		add = windows.add
		description := operator.Description{IsReadOnly: isReadOnly, AddPartial: windows.addPartial}
		op = newTrigger(c, spec, windows, &windows.early, description)
		if c.IsBatch && windows.addPartial != nil {
			op = operator.BufferPartials(c, op)
		}
	}
	addFinal := func(m *record.Meta, v erased.Pointer) AssignResult {
		switch {
		case m.Flags&record.Early != 0:
			return Assigned // its final result follows
		case m.Flags&record.Revised != 0 && !function.CollectsRecords:
			return Revised
		}
		c.ActiveKey = m.Key
		return add(m, v)
	}
	return Operator{Operator: op, Add: addFinal, NeedsSortedInput: needsSortedInput(c, spec, function.IsCommutative)}
}

func needsSortedInput(c *operator.Context, spec Spec, isCommutative bool) bool {
	switch {
	case !c.HasEventTime || len(c.Node.Inputs) != 1:
		return false
	case spec.Unit != Gap:
		return c.IsBatch && (!isCommutative || spec.Unit == Records)
	// Without an advancing watermark, sorted input lets a session close when a later record of its key arrives.
	case c.IsBatch:
		// A table's changes are not sorted by time alone, so they could still extend a closed session.
		return !c.Node.Inputs[0].MayBeLogOrdered()
	default:
		return c.IsWatermarkStatic && !spec.UsesProcessingTime && spec.EarlyInterval == 0
	}
}

// timeWindows is implemented by alignedWindows and sessionWindows.
type timeWindows interface {
	// advance fires and deletes the windows that are due at or before until. It is resumable.
	advance(until int64) (done bool)
	// getNextDueTime returns a time before which advance has no work.
	getNextDueTime() int64
}

// trigger is the operator that fires time windows, by the watermark or by the wall clock.
type trigger struct {
	operator.Base
	context *operator.Context
	spec    Spec
	windows timeWindows
	early   *earlyTrigger
	// usesClock is true if the wall clock fires the windows. In batch mode the end of input fires them instead.
	usesClock bool
}

func newTrigger(
	c *operator.Context, spec Spec, windows timeWindows, early *earlyTrigger, description operator.Description,
) *trigger {
	description.IsCheckpointed = true
	if !spec.UsesProcessingTime && !spec.isGlobal {
		description.EventTimeUser = "the window"
	}
	return &trigger{
		Description: description,
		context:     c,
		spec:        spec,
		windows:     windows,
		early:       early,
		usesClock:   spec.UsesProcessingTime && !c.IsBatch,
	}
}

func (t *trigger) Advance(watermark int64) (done bool) {
	return t.usesClock || t.windows.advance(watermark)
}

// End fires the open processing-time windows when the last input has ended.
func (t *trigger) End(input int) (done bool) {
	if !t.usesClock || !t.context.IsLastToEnd(input) {
		return true
	}
	return t.windows.advance(record.MaxTime)
}

func (t *trigger) Tick(now int64) (next int64) {
	next = record.MaxTime
	if t.usesClock {
		if !t.windows.advance(now - 1) {
			return now
		}
		next = record.AddTime(t.windows.getNextDueTime(), 1)
	}
	return min(next, t.early.tick(t.context, now, t.spec.EarlyInterval))
}

// WatermarkHold accounts for an unfired session whose maximum timestamp equals the watermark. It does not depend on
// the task's sessions, because a rescale requires all tasks to have the same watermark.
func (t *trigger) WatermarkHold() int64 {
	if t.spec.Unit == Gap && !t.spec.UsesProcessingTime {
		return t.context.Watermark
	}
	return record.MaxTime
}
