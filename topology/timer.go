package topology

import (
	"errors"
	"fmt"
	"time"

	"github.com/millrace-go/millrace/changelog"
	"github.com/millrace-go/millrace/internal/callsite"
	"github.com/millrace-go/millrace/internal/record"
	"github.com/millrace-go/millrace/internal/state/store"
)

// statefulContext is what keyed and global contexts add.
type statefulContext struct {
	binding
	declarer *process
}

type binding = store.Binding

func newStatefulContext(p *process) statefulContext { return statefulContext{store.Bind(p.Scope), p} }

// Timer is a kind of timer. Each key can have one of that kind for each millisecond. Pending timers are state:
// they survive restarts, and are found again by their name.
type Timer struct {
	owner  *process
	queue  *store.TimerStore
	state  *store.State
	subkey []byte
	label  string
	fire   func(time.Time) error
}

// timerService is all of a function's timers in one time domain, so that they fire in order of time.
type timerService struct {
	queue          *store.TimerStore
	timersBySubkey map[string]*Timer
}

// EventTimer declares a timer that fires when the watermark reaches its time. One that a record sets at or
// before the watermark waits for the watermark's next rise. What fire emits carries the timer's time.
func (s statefulContext) EventTimer(name string, fire func(at time.Time) error) *Timer {
	p := s.declarer
	p.Description.EventTimeUser = fmt.Sprintf("event timer %q", name)
	p.Description.IsCheckpointed = true
	return p.eventTimers.declare(p, name, store.EventTimer, fire)
}

// ClockTimer declares a timer that fires when the wall clock reaches its time, or as soon after as its task runs.
// What fire emits has no event time. Clock timers that are pending when bounded input ends never fire.
func (s statefulContext) ClockTimer(name string, fire func(at time.Time) error) *Timer {
	p := s.declarer
	return p.clockTimers.declare(p, name, store.ClockTimer, fire)
}

func (ts *timerService) declare(p *process, name, kind string, fire func(time.Time) error) *Timer {
	if ts.queue == nil {
		ts.queue = store.NewTimerStore(p.Scope.Store, p.StoredNames.ID(store.TimerQueueName(kind)))
		ts.timersBySubkey = map[string]*Timer{}
	}
	t := &Timer{owner: p, queue: ts.queue, state: p.Scope.Declare(name, kind, callsite.Get()), label: fmt.Sprintf("%s %q", kind, name), fire: fire}
	t.state.Layout = store.LayoutTimer
	if fire == nil {
		t.state.AddValidationError(errors.New("the timer's function is nil"))
	}
	t.subkey = store.TimerSubkey(p.StoredNames.State(name))
	ts.timersBySubkey[string(t.subkey)] = t
	return t
}

// Set makes the timer fire for the current key at a time. Setting the same time twice makes one timer.
// In batch mode, a timer that a timer sets is ignored.
func (t *Timer) Set(at time.Time) {
	if key, ok := t.state.CurrentKey(); ok && !t.owner.isEndingKey {
		t.owner.Scope.EffectCount++
		t.queue.Set(at.UnixMilli(), key, t.subkey)
	}
}

// Delete cancels the current key's timer at a time, if it has one.
func (t *Timer) Delete(at time.Time) {
	if key, ok := t.state.CurrentKey(); ok {
		t.owner.Scope.EffectCount++
		t.queue.Delete(at.UnixMilli(), key, t.subkey)
	}
}

// fire runs a timer that is due. What it emits is stamped with the given time.
func (ts *timerService) fire(p *process, k changelog.Key, outputTime int64) {
	if t := ts.timersBySubkey[string(k.Sub)]; t != nil {
		p.runCallback(t.label, k.Key, outputTime, func() error { return t.fire(toTime(k.Time)) })
	}
}

func (p *process) Advance(watermark int64) (done bool) {
	if p.eventTimers.queue == nil {
		return true
	}
	return p.eventTimers.queue.Drain(watermark, p.Host.ShouldYield, func(k changelog.Key) {
		// State expires as of the timer, however far the watermark has jumped.
		if k.Time != record.MaxTime {
			p.Scope.EventClock = max(p.Scope.EventClock, k.Time)
		}
		p.eventTimers.fire(p, k, k.Time)
	})
}

// clockTimersPerTick keeps timers that are always due from starving the input.
const clockTimersPerTick = 4096

func (p *process) Tick(now int64) (next int64) {
	if p.clockTimers.queue == nil || p.IsInputSorted() {
		return record.MaxTime // in batch mode, endKey fires clock timers
	}
	firedCount := 0
	p.clockTimers.queue.Drain(now, func() bool {
		firedCount++
		return firedCount > clockTimersPerTick || p.Host.ShouldYield()
	}, func(k changelog.Key) {
		p.clockTimers.fire(p, k, record.NoTime)
	})
	return p.clockTimers.queue.NextTime()
}
