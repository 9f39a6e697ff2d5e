package join_test

import (
	"testing"
	"time"

	"github.com/millrace-go/millrace/internal/graph"
	"github.com/millrace-go/millrace/internal/operator/join"
	"github.com/millrace-go/millrace/internal/operator/operatortest"
)

// runAsOfJoin runs test under each schedule, with a left outer as-of join.
func runAsOfJoin(t *testing.T, versioning graph.Versioning, test func(*joinHarness)) {
	operatortest.RunWithEachSchedule(t, func(t *testing.T, schedule operatortest.Schedule) {
		h := newJoinHarness(t, schedule)
		h.Node.Inputs[1].Versioning = versioning
		h.openJoin(join.Outer{Left: true}, join.AsOf)
		test(h)
	})
}

func TestAsOfJoinEmitsEachLookupOnceWithTheVersionAtItsTime(t *testing.T) {
	runAsOfJoin(t, graph.ByEventTime, func(h *joinHarness) {
		h.addLeft("x", 30, "d")
		h.addLeft("x", 20, "c")
		h.addLeft("x", 19, "b")
		h.addLeft("x", 9, "a")
		h.deleteRight("x", 30)
		h.addRight("x", 20, "v2")
		h.addRight("x", 10, "v1")
		h.AssertResults()
		h.Advance(19)
		h.AssertResults("x@9 a,nil", "x@19 b,v1")
		h.assertLeftIsLate("x", 19)
		h.Advance(30)
		h.AssertResults("x@20 c,v2", "x@30 d,nil")
	})
}

func TestAsOfJoinAppliesALateChangeUnlessItIsStale(t *testing.T) {
	runAsOfJoin(t, graph.ByEventTime, func(h *joinHarness) {
		h.addRight("x", 10, "v1")
		h.Advance(20)
		h.addRight("x", 15, "v2")
		h.assertRightIsLate("x", 14)
		h.addLeft("x", 21, "a")
		h.Advance(21)
		h.AssertResults("x@21 a,v2")
	})
}

func TestAsOfJoinExpiredDeletionLeavesNoStateAndStillRejectsOlderChanges(t *testing.T) {
	runAsOfJoin(t, graph.ByEventTime, func(h *joinHarness) {
		h.addRight("x", 10, "v1")
		h.deleteRight("x", 20)
		expiryTime := 20 + (24 * time.Hour).Milliseconds()
		h.Advance(expiryTime - 1)
		h.AssertNonEmptyStates("#deletions", "#since")
		h.Advance(expiryTime)
		h.AssertNonEmptyStates()
		h.assertRightIsLate("x", 19)
	})
}

func TestAsOfJoinByLogOrderSkipsASupersededChange(t *testing.T) {
	runAsOfJoin(t, graph.ByLogOrder, func(h *joinHarness) {
		h.addRight("x", 20, "first")
		h.addRight("x", 10, "second")
		h.addLeft("x", 30, "a")
		h.AssertNonEmptyStates("#log order", "waiting")
		h.Advance(30)
		h.AssertResults("x@30 a,second")
		h.AssertNonEmptyStates("#since", "table")
	})
}
