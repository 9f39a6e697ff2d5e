package window_test

import (
	"slices"
	"testing"

	"github.com/millrace-go/millrace/codec"
	"github.com/millrace-go/millrace/internal/encoding/serde"
	"github.com/millrace-go/millrace/internal/erased"
	"github.com/millrace-go/millrace/internal/operator"
	"github.com/millrace-go/millrace/internal/operator/operatortest"
	"github.com/millrace-go/millrace/internal/operator/window"
	"github.com/millrace-go/millrace/internal/record"
	"github.com/millrace-go/millrace/internal/testutil"
)

// textFunction sends its partial aggregates as plain text.
var textFunction = window.Function{
	Add: addSorted, Merge: mergeSorted, IsCommutative: true,
	Format: serde.Erase(codec.String), RecordFormat: stringFormat,
}

type combinerHarness struct {
	*operatortest.Harness
	canCombine bool
}

// newCombinerHarness opens the combiner of tumblingSpec. Its results have the text "raw VALUE" or "partial VALUE".
func newCombinerHarness(t *testing.T) *combinerHarness {
	h := &combinerHarness{Harness: operatortest.NewHarness(t, operatortest.Uninterrupted), canCombine: true}
	output := &operator.PartialOutput{
		Raw: func(m *record.Meta, value erased.Pointer) { h.AddResult(m, "raw "+*value.(*string)) },
		Send: func(m *record.Meta, value []byte, err error) {
			testutil.NoError(t, err)
			h.AddResult(m, "partial "+string(value))
		},
		CanCombine: func() bool { return h.canCombine },
	}
	newCombiner := window.Combiner(tumblingSpec, textFunction)
	h.Open(func(c *operator.Context) operator.Operator { return newCombiner(c, output) })
	return h
}

func (h *combinerHarness) addRecord(key string, timestamp int64, value string) {
	handle := h.Operator.Describe().Handlers[0]
	handle(&record.Meta{Key: []byte(key), Time: timestamp}, &value)
}

func TestCombinerSendsAPartialBeforeTheWatermarkThatReachesItsPane(t *testing.T) {
	h := newCombinerHarness(t)
	h.addRecord("x", 15, "a")
	h.addRecord("x", 1, "b")
	h.addRecord("x", 9, "c")
	h.addRecord("y", 2, "d")
	h.Advance(8)
	h.AssertResults()
	h.Advance(9)
	h.AssertResults("x@9 partial bc", "y@9 partial d")
	h.Advance(19)
	h.AssertResults("x@19 partial a")
}

func TestCombinerSendsEveryPartialOnceAtFlush(t *testing.T) {
	h := newCombinerHarness(t)
	h.addRecord("x", 1, "a")
	h.addRecord("x", 15, "b")
	h.Operator.Flush()
	h.AssertResults("x@9 partial a", "x@19 partial b")
	h.addRecord("x", 16, "c")
	h.Advance(19)
	h.AssertResults("x@19 partial c")
}

func TestCombinerForwardsRecordsThatMayBeLate(t *testing.T) {
	h := newCombinerHarness(t)
	h.Advance(5)
	h.addRecord("x", 5, "a")
	h.addRecord("x", 6, "b")
	h.canCombine = false
	h.addRecord("x", 7, "c")
	h.AssertResults("x@5 raw a", "x@7 raw c")
}

func TestWindowMergesPartialsAndRejectsLateOnes(t *testing.T) {
	h := newWindowHarness(t, operatortest.Uninterrupted, tumblingSpec, textFunction)
	addPartial := h.Operator.Describe().AddPartial
	m := &record.Meta{Key: []byte("x"), Time: 9}
	h.addRecord("x", 1, "b")
	testutil.NoError(t, addPartial(m, []byte("ac")))
	h.Advance(9)
	h.AssertResults("x@9 [0,10) abc")

	testutil.NoError(t, addPartial(m, []byte("d")))
	if want := []operator.Cause{operator.Late}; !slices.Equal(h.Host.FailureCauses, want) {
		t.Errorf("got failure causes %v, want %v", h.Host.FailureCauses, want)
	}
	h.AssertNonEmptyStates()
}
