package topology

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/millrace-go/millrace/internal/graph"
	"github.com/millrace-go/millrace/internal/operator"
	"github.com/millrace-go/millrace/internal/state/store"
)

// This file makes a process function a source of versions: what an as-of join reads of it is the same in every run.

func isReadAsOf(n *graph.Node) bool {
	return slices.ContainsFunc(n.Ports, func(port *graph.Port) bool { return port.IsReadAsOf })
}

var errEndHookReadAsOf = errors.New("an AsOf join reads the function's results, so its records must wait for the watermarks of both inputs, and " +
	"OnFirstEnd and OnSecondEnd have no event time among them; use OnEnd, or write the results to a topic and read the table from there")

// orderByTime wraps the function, so that it takes the records of its streams in order of time.
func (p *process) orderByTime() operator.Operator {
	streamCount := p.Node.StreamCount()
	if streamCount > 1 && slices.ContainsFunc(p.endHooks, func(h *endHook) bool { return h.input != allInputs }) {
		p.AddValidationError(errEndHookReadAsOf)
	}
	scheduler := newExpiryScheduler(p)
	return operator.OrderByTime(p.Context, scheduler, slices.ContainsFunc(p.Node.Inputs[:streamCount], (*graph.Port).MayBeLogOrdered))
}

// expiryScheduler wraps a function, and deletes each row of its tables at the event time at which the row expires, and
// not when a sweep finds it. If the last release had other TTLs or no as-of join, it first sets a timer for every row.
type expiryScheduler struct {
	*process
	// signature lists the tables and their TTLs. The checkpoint holds it once all rows have their timers.
	signature []byte
	// unscheduled has the tables whose rows may lack a timer, and resumeAt the next stored key of the first.
	unscheduled []*store.State
	resumeAt    []byte
}

func newExpiryScheduler(p *process) *expiryScheduler {
	s := &expiryScheduler{process: p}
	for _, st := range slices.Clone(p.Scope.States) {
		isTable := slices.ContainsFunc(p.Node.Ports, func(port *graph.Port) bool { return port.IsReadAsOf && port.State == st.Name })
		if isTable && st.TTL.IsEventTime && st.ExpireKey != nil {
			p.addExpiryTimer(st)
			s.signature = fmt.Appendf(s.signature, "%d:%d;", st.ID(), st.TTL.Millis)
			s.unscheduled = append(s.unscheduled, st)
		}
	}
	if bytes.Equal(s.signature, p.Saved) {
		s.unscheduled = nil
	}
	return s
}

func (p *process) addExpiryTimer(st *store.State) {
	timer := statefulContext{declarer: p}.EventTimer(operator.ExpiryTimerPrefix+st.Name, func(time.Time) error {
		if expiresAt, isAlive := st.ExpireKey(p.Scope.Meta.Key); isAlive {
			st.OnCreate(p.Scope.Meta.Key, expiresAt)
		}
		return nil
	})
	st.OnCreate = func(key []byte, expiresAt int64) { timer.queue.Set(expiresAt, key, timer.subkey) }
}

func (s *expiryScheduler) Advance(watermark int64) (done bool) {
	for len(s.unscheduled) > 0 {
		s.resumeAt = s.unscheduled[0].ReportExpiries(s.resumeAt, s.Host.ShouldYield)
		if s.resumeAt != nil {
			return false
		}
		s.unscheduled = s.unscheduled[1:]
	}
	return s.process.Advance(watermark)
}

func (s *expiryScheduler) Save() []byte {
	if len(s.unscheduled) > 0 {
		return nil
	}
	return s.signature
}
