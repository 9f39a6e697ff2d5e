package window_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/millrace-go/millrace/internal/encoding/serde"
	"github.com/millrace-go/millrace/internal/erased"
	"github.com/millrace-go/millrace/internal/operator"
	"github.com/millrace-go/millrace/internal/operator/operatortest"
	"github.com/millrace-go/millrace/internal/operator/window"
	"github.com/millrace-go/millrace/internal/record"
)

// stringFormat is the format of the records and accumulators in all tests.
var stringFormat = serde.DefaultFor[string]()

// mergeSorted sets acc to the characters of acc and other in ascending order.
func mergeSorted(acc, other erased.Pointer) {
	merged := []byte(*acc.(*string) + *other.(*string))
	slices.Sort(merged)
	*acc.(*string) = string(merged)
}

func addSorted(acc erased.Pointer, _ bool, value erased.Pointer) { mergeSorted(acc, value) }

// functions has one function for each storage layout. All give the same results for values that arrive in order.
var functions = map[string]window.Function{
	"commutative":     {Add: addSorted, Merge: mergeSorted, IsCommutative: true, Format: stringFormat, RecordFormat: stringFormat},
	"non-commutative": {Add: addSorted, Merge: mergeSorted, Format: stringFormat, RecordFormat: stringFormat},
	"collect":         {CollectsRecords: true, Format: serde.DefaultFor[[]string](), RecordFormat: stringFormat},
}

// formatAccumulator returns an aggregate, or the concatenation of the collected records.
func formatAccumulator(acc erased.Pointer) string {
	if records, ok := acc.(*[]string); ok {
		return strings.Join(*records, "")
	}
	return *acc.(*string)
}

var tumblingSpec = window.Spec{Size: 10, Slide: 10}

type windowHarness struct {
	*operatortest.Harness
	t       *testing.T
	windows window.Operator
}

// newWindowHarness opens a window operator whose results have the text "[START,END) ACCUMULATOR".
func newWindowHarness(t *testing.T, schedule operatortest.Schedule, spec window.Spec, f window.Function) *windowHarness {
	h := &windowHarness{Harness: operatortest.NewHarness(t, schedule), t: t}
	emit := func(m *record.Meta, firing window.Firing, acc erased.Pointer) {
		text := fmt.Sprintf("[%d,%d) %s", firing.Start, firing.End, formatAccumulator(acc))
		if m.Flags&record.Revised != 0 {
			text += " revised"
		}
		h.AddResult(m, text)
	}
	h.Open(func(c *operator.Context) operator.Operator {
		h.windows = window.New(c, spec, f, emit)
		return h.windows
	})
	return h
}

func (h *windowHarness) addRecord(key string, timestamp int64, value string) {
	h.t.Helper()
	got := h.windows.Add(&record.Meta{Key: []byte(key), Time: timestamp}, &value)
	if got != window.Assigned {
		h.t.Errorf("Add(%s@%d) = %d, want Assigned", key, timestamp, got)
	}
}

func (h *windowHarness) assertLate(key string, timestamp int64) {
	h.t.Helper()
	got := h.windows.Add(&record.Meta{Key: []byte(key), Time: timestamp}, new("late"))
	if got != window.Late {
		h.t.Errorf("Add(%s@%d) = %d, want Late", key, timestamp, got)
	}
}

// runWithEachFunction runs test for every combination of a function and a schedule.
func runWithEachFunction(t *testing.T, spec window.Spec, test func(*windowHarness)) {
	for name, f := range functions {
		t.Run(name, func(t *testing.T) {
			operatortest.RunWithEachSchedule(t, func(t *testing.T, schedule operatortest.Schedule) {
				test(newWindowHarness(t, schedule, spec, f))
			})
		})
	}
}

func TestTumblingWindowFiresOncePerKeyAndLeavesNoState(t *testing.T) {
	runWithEachFunction(t, tumblingSpec, func(h *windowHarness) {
		h.addRecord("x", 0, "a")
		h.addRecord("x", 9, "b")
		h.addRecord("y", 5, "c")
		h.addRecord("z", 5, "d")
		h.addRecord("x", 10, "e")
		h.addRecord("y", 35, "f")
		h.Advance(8)
		h.AssertResults()
		h.Advance(9)
		h.AssertResults("x@9 [0,10) ab", "y@9 [0,10) c", "z@9 [0,10) d")
		h.assertLate("x", 9)
		h.AssertNonEmptyStates("windows")
		h.Advance(39)
		h.AssertResults("x@19 [10,20) e", "y@39 [30,40) f")
		h.AssertNonEmptyStates()
	})
}

// A size of four slides makes the commutative function use the sliding cache.
func TestSlidingWindowFiresOncePerKeyAndLeavesNoState(t *testing.T) {
	runWithEachFunction(t, window.Spec{Size: 40, Slide: 10}, func(h *windowHarness) {
		h.addRecord("x", 35, "a")
		h.addRecord("y", 35, "b")
		h.addRecord("x", 45, "c")
		h.Advance(49)
		h.AssertResults("x@39 [0,40) a", "y@39 [0,40) b", "x@49 [10,50) ac", "y@49 [10,50) b")

		// The record is in a pane that has been read, and only its open windows may include it.
		h.addRecord("y", 46, "d")
		h.Advance(78)
		h.AssertResults("x@59 [20,60) ac", "y@59 [20,60) bd", "x@69 [30,70) ac", "y@69 [30,70) bd")
		h.AssertNonEmptyStates("windows")
		h.Advance(79)
		h.AssertResults("x@79 [40,80) c", "y@79 [40,80) d")
		h.AssertNonEmptyStates()
	})
}

func TestLateRecordFiresOnlyItsKeyUntilTheLatenessExpires(t *testing.T) {
	runWithEachFunction(t, window.Spec{Size: 10, Slide: 10, Lateness: 20}, func(h *windowHarness) {
		h.addRecord("x", 1, "a")
		h.addRecord("y", 1, "b")
		h.Advance(19)
		h.AssertResults("x@9 [0,10) a", "y@9 [0,10) b")
		h.addRecord("x", 2, "c")
		h.addRecord("z", 2, "d")
		h.addRecord("x", 12, "e") // its window was empty when the watermark passed it
		h.AssertResults("x@9 [0,10) ac revised", "z@9 [0,10) d", "x@19 [10,20) e")
		h.Advance(29)
		h.assertLate("x", 2)
		h.Advance(38)
		h.AssertNonEmptyStates("windows")
		h.Advance(39)
		h.AssertResults()
		h.AssertNonEmptyStates()
	})
}

func TestSessionsMergeFireOnceAndLeaveNoState(t *testing.T) {
	runWithEachFunction(t, window.Spec{Unit: window.Gap, Size: 10, Slide: 10}, func(h *windowHarness) {
		h.addRecord("x", 0, "a")
		h.addRecord("x", 20, "b")
		h.addRecord("x", 10, "c") // touches both sessions
		h.addRecord("x", 50, "d")
		h.addRecord("y", 5, "e")
		h.addRecord("z", 5, "f")
		h.Advance(30)
		h.AssertResults("x@29 [0,30) abc", "y@14 [5,15) e", "z@14 [5,15) f")
		h.assertLate("y", 5)
		h.Advance(60)
		h.AssertResults("x@59 [50,60) d")
		h.AssertNonEmptyStates()
	})
}

func TestSessionWatermarkHoldIsNotAboveAPendingResult(t *testing.T) {
	runWithEachFunction(t, window.Spec{Unit: window.Gap, Size: 10, Slide: 10}, func(h *windowHarness) {
		h.addRecord("x", 0, "a")
		h.Advance(9)
		h.AssertResults() // a record at 10 would still extend the session
		if got := h.OutputWatermark(); got != 8 {
			h.t.Errorf("got output watermark %d, want 8", got)
		}
		h.Advance(10)
		h.AssertResults("x@9 [0,10) a")
	})
}

func TestLateRecordRevisesAFiredSession(t *testing.T) {
	runWithEachFunction(t, window.Spec{Unit: window.Gap, Size: 10, Slide: 10, Lateness: 20}, func(h *windowHarness) {
		h.addRecord("x", 0, "a")
		h.Advance(20)
		h.AssertResults("x@9 [0,10) a")
		h.addRecord("x", 5, "b")
		h.AssertResults("x@14 [0,15) ab revised")
		h.Advance(34)
		h.AssertResults()
		h.AssertNonEmptyStates()
	})
}

func TestTumblingCountWindowLeavesNoState(t *testing.T) {
	spec := window.Spec{Unit: window.Records, Size: 2, Slide: 2}
	for name, f := range functions {
		t.Run(name, func(t *testing.T) {
			h := newWindowHarness(t, operatortest.Uninterrupted, spec, f)
			h.addRecord("x", 0, "a")
			h.AssertResults()
			h.AssertNonEmptyStates("#count", "windows")
			h.addRecord("x", 0, "b")
			h.AssertResults(fmt.Sprintf("x@%d [%d,%[2]d) ab", record.MaxTime, record.NoTime))
			h.AssertNonEmptyStates()
		})
	}
}
