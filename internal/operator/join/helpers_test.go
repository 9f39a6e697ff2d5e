package join_test

import (
	"testing"

	"github.com/millrace-go/millrace/internal/encoding/serde"
	"github.com/millrace-go/millrace/internal/erased"
	"github.com/millrace-go/millrace/internal/operator"
	"github.com/millrace-go/millrace/internal/operator/join"
	"github.com/millrace-go/millrace/internal/operator/operatortest"
	"github.com/millrace-go/millrace/internal/operator/window"
	"github.com/millrace-go/millrace/internal/record"
)

// joinHarness runs a join whose sides are both strings.
type joinHarness struct {
	*operatortest.Harness
	t    *testing.T
	join join.Join
}

func newJoinHarness(t *testing.T, schedule operatortest.Schedule) *joinHarness {
	return &joinHarness{Harness: operatortest.NewHarness(t, schedule), t: t}
}

// openJoin opens a join whose results have the text "LEFT,RIGHT".
func (h *joinHarness) openJoin(outer join.Outer, newJoin func(join.Config) join.Join) {
	emit := func(m *record.Meta, left, right erased.Pointer) {
		h.AddResult(m, formatSide(left)+","+formatSide(right))
	}
	format := serde.DefaultFor[string]()
	h.Open(func(c *operator.Context) operator.Operator {
		h.join = newJoin(join.Config{Context: c, Outer: outer, LeftFormat: format, RightFormat: format, Emit: emit})
		return h.join
	})
}

func formatSide(value erased.Pointer) string {
	if value == nil {
		return "nil"
	}
	return *value.(*string)
}

func newMeta(key string, timestamp int64) *record.Meta {
	return &record.Meta{Key: []byte(key), Time: timestamp}
}

func (h *joinHarness) assertAssignResult(got, want window.AssignResult) {
	h.t.Helper()
	if got != want {
		h.t.Errorf("got AssignResult %d, want %d", got, want)
	}
}

func (h *joinHarness) addLeft(key string, timestamp int64, value string) {
	h.t.Helper()
	h.assertAssignResult(h.join.AddLeft(newMeta(key, timestamp), &value), window.Assigned)
}

func (h *joinHarness) addRight(key string, timestamp int64, value string) {
	h.t.Helper()
	h.assertAssignResult(h.join.AddRight(newMeta(key, timestamp), &value), window.Assigned)
}

func (h *joinHarness) deleteRight(key string, timestamp int64) {
	h.t.Helper()
	m := newMeta(key, timestamp)
	m.IsTombstone = true
	h.assertAssignResult(h.join.AddRight(m, new("")), window.Assigned)
}

func (h *joinHarness) assertLeftIsLate(key string, timestamp int64) {
	h.t.Helper()
	h.assertAssignResult(h.join.AddLeft(newMeta(key, timestamp), new("late")), window.Late)
}

func (h *joinHarness) assertRightIsLate(key string, timestamp int64) {
	h.t.Helper()
	h.assertAssignResult(h.join.AddRight(newMeta(key, timestamp), new("late")), window.Late)
}
