package join_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/millrace-go/millrace/internal/operator/join"
	"github.com/millrace-go/millrace/internal/operator/operatortest"
)

// runIntervalJoin runs test under each schedule, with a join that matches right records in [left-5, left+10].
func runIntervalJoin(t *testing.T, outer join.Outer, test func(*joinHarness)) {
	operatortest.RunWithEachSchedule(t, func(t *testing.T, schedule operatortest.Schedule) {
		h := newJoinHarness(t, schedule)
		h.openJoin(outer, func(config join.Config) join.Join { return join.Interval(config, -5, 10) })
		test(h)
	})
}

func TestIntervalJoinEmitsEachPairWithinItsBoundsOnce(t *testing.T) {
	runIntervalJoin(t, join.Outer{}, func(h *joinHarness) {
		h.addRight("x", 14, "below")
		h.addRight("x", 15, "lower")
		h.addRight("y", 20, "other key")
		h.addLeft("x", 20, "a")
		h.addRight("z", 30, "upper")
		h.addRight("z", 31, "above")
		h.addLeft("z", 20, "b")
		h.AssertResults("x@20 a,lower", "z@30 b,upper")
		h.Advance(29)
		h.Restart()
		h.addRight("x", 30, "upper")
		h.addRight("x", 31, "above")
		h.AssertResults("x@30 a,upper")
		h.assertLeftIsLate("x", 28)
		h.Advance(100)
		h.AssertResults()
	})
}

func TestOuterIntervalJoinEmitsEachUnmatchedRecordOnceAndLeavesNoState(t *testing.T) {
	runIntervalJoin(t, join.Outer{Left: true, Right: true}, func(h *joinHarness) {
		h.addLeft("x", 20, "a")
		h.addLeft("y", 20, "b")
		h.addLeft("y", 21, "c")
		h.addLeft("z", 20, "d")
		h.addRight("x", 25, "e")
		h.addRight("y", 40, "f")
		h.AssertResults("x@25 a,e")
		h.AssertNonEmptyStates("#timers", "left", "right")
		h.Advance(31)
		h.AssertResults("y@20 b,nil", "y@21 c,nil", "z@20 d,nil")
		h.Advance(45)
		h.AssertResults("y@40 nil,f")
		h.AssertNonEmptyStates("right")
		h.Advance(60)
		h.AssertResults()
		h.AssertNonEmptyStates()
	})
}

func TestIntervalJoinWatermarkHoldIsNotAboveAPendingResult(t *testing.T) {
	runIntervalJoin(t, join.Outer{Left: true}, func(h *joinHarness) {
		h.addLeft("x", 20, "a")
		h.Advance(29)
		h.AssertResults()
		if got := h.OutputWatermark(); got != 19 {
			h.t.Errorf("got output watermark %d, want 19", got)
		}
		h.Advance(30)
		h.AssertResults("x@20 a,nil")
	})
}

func TestIntervalJoinTracksMatchesAcrossTheChunksOfAHotKey(t *testing.T) {
	runIntervalJoin(t, join.Outer{Left: true}, func(h *joinHarness) {
		// A chunk holds two of these values.
		value := strings.Repeat("v", 900)
		var wantPairs, wantUnmatched []string
		for timestamp := int64(16); timestamp <= 23; timestamp++ {
			h.addLeft("x", timestamp, value)
			if timestamp < 19 {
				wantUnmatched = append(wantUnmatched, fmt.Sprintf("x@%d %s,nil", timestamp, value))
			} else {
				wantPairs = append(wantPairs, fmt.Sprintf("x@29 %s,b", value))
			}
		}
		h.addRight("x", 29, "b")
		h.AssertResults(wantPairs...)
		h.Advance(100)
		h.AssertResults(wantUnmatched...)
		h.AssertNonEmptyStates()
	})
}
