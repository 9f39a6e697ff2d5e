package topology

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"runtime/debug"
	"time"

	"github.com/millrace-go/millrace/internal/clone"
	"github.com/millrace-go/millrace/internal/erased"
	"github.com/millrace-go/millrace/internal/graph"
	"github.com/millrace-go/millrace/internal/operator"
	"github.com/millrace-go/millrace/internal/record"
	"github.com/millrace-go/millrace/internal/retry"
)

const (
	// queuedPerCall lets calls go on while the results wait behind a slow one.
	queuedPerCall = 8
	// A commit waits for all of a key's calls, one after another. So a key may queue only as many as take about
	// maxKeyBacklog, or queuedPerCall if those take longer.
	maxKeyBacklog = time.Second
)

// asyncOperator runs the calls of MapAsync in one task. All of it belongs to the task's goroutine.
type asyncOperator struct {
	operator.Base
	*operator.Context
	Async
	function  asyncFunction
	inputType *erased.Type
	cloner    *clone.Cloner
	emit      graph.Handler
	ctx       context.Context

	queue        []*asyncCall // all that are not yet delivered, in order of input
	ready        []*asyncCall // those that wait only for runningCount to fall
	freeCalls    []*asyncCall // delivered calls, to reuse with their values
	runningCount int
	completions  chan *asyncCall
	meanDuration time.Duration
	// isStopping says that the task is stopping, although the current callback may emit more records.
	isStopping bool
	// lastCallByKey has the newest unfinished call of each key. It is nil if a key's calls may overlap.
	lastCallByKey map[string]*asyncCall
}

func (a *asyncOperator) Open(ctx context.Context) error {
	a.ctx = ctx
	return nil
}

func (a *asyncOperator) HasBufferedOutput() bool { return len(a.queue) > 0 }

func (a *asyncOperator) Flush() { a.deliverAll() }

func (a *asyncOperator) End(int) (done bool) {
	a.deliverAll()
	return true
}

type asyncCallState int

const (
	callPending  asyncCallState = iota
	callRetrying                // it has failed with a transient error, and waits for the backoff
	callFinished
)

type asyncCall struct {
	meta     record.Meta
	in       erased.Pointer
	state    asyncCallState
	attempts int
	// next is the key's following call, and keyBacklog counts the unfinished calls of the key.
	next       *asyncCall
	keyBacklog *int
	// The rest belongs to the call's goroutine until that sends the call to completions.
	attemptInput, out erased.Pointer
	err               error
	panicked          bool
	duration          time.Duration
}

func (a *asyncOperator) add(m *record.Meta, v erased.Pointer) {
	if a.isStopping {
		return
	}
	c := a.takeFreeCall()
	a.inputType.Assign(c.in, v)
	c.meta = record.Meta{Key: bytes.Clone(m.Key), Time: m.Time, Flags: m.Flags}
	if m.Origin != nil {
		c.meta.Origin = m.Origin.Retain(a.HasSourceBytes())
	}
	a.queue = append(a.queue, c)
	if previous := a.lastCallByKey[string(m.Key)]; previous != nil {
		previous.next = c
		c.keyBacklog = previous.keyBacklog
	} else {
		a.ready = append(a.ready, c)
		c.keyBacklog = new(int)
	}
	*c.keyBacklog++
	if a.lastCallByKey != nil {
		a.lastCallByKey[string(m.Key)] = c
	}
	keyBacklog := c.keyBacklog
	a.deliverWhile(func() bool {
		return len(a.ready) > 0 || len(a.queue) > queuedPerCall*a.InFlight || a.exceedsKeyBacklog(*keyBacklog)
	})
}

func (a *asyncOperator) takeFreeCall() *asyncCall {
	last := len(a.freeCalls) - 1
	if last < 0 {
		return &asyncCall{in: a.inputType.New(), attemptInput: a.inputType.New(), out: a.function.output.New()}
	}
	c := a.freeCalls[last]
	a.freeCalls = a.freeCalls[:last]
	return c
}

func (a *asyncOperator) freeCall(c *asyncCall) {
	a.inputType.Clear(c.in)
	a.inputType.Clear(c.attemptInput)
	a.function.output.Clear(c.out)
	*c = asyncCall{in: c.in, attemptInput: c.attemptInput, out: c.out}
	a.freeCalls = append(a.freeCalls, c)
}

func (a *asyncOperator) exceedsKeyBacklog(keyBacklog int) bool {
	return keyBacklog > queuedPerCall && (a.meanDuration == 0 || time.Duration(keyBacklog)*a.meanDuration > maxKeyBacklog)
}

func (a *asyncOperator) deliverAll() { a.deliverWhile(func() bool { return true }) }

// deliverWhile emits the results that are next in order, and waits for more while mustWait says so.
func (a *asyncOperator) deliverWhile(mustWait func() bool) {
	for len(a.queue) > 0 {
		for len(a.completions) > 0 {
			a.complete(<-a.completions)
		}
		a.startReady()
		switch first := a.queue[0]; {
		case a.ctx.Err() != nil:
			a.stopTask(Transient(a.ctx.Err()))
		case first.state == callFinished:
			a.deliver(first)
		case first.state == callRetrying:
			a.retry(first)
		case !mustWait():
			return
		default:
			select {
			case c := <-a.completions:
				a.complete(c)
			case <-a.ctx.Done():
			}
		}
	}
}

func (a *asyncOperator) startReady() {
	for len(a.ready) > 0 && a.runningCount < a.InFlight && a.ctx.Err() == nil {
		c := a.ready[0]
		a.ready[0], a.ready = nil, a.ready[1:]
		a.runningCount++
		c.attempts++
		// A retry and a dead letter need the record as it came.
		a.inputType.Assign(c.attemptInput, c.in)
		a.cloner.Detach(c.attemptInput)
		go a.run(c)
	}
}

// run makes one attempt, on a goroutine of its own.
func (a *asyncOperator) run(c *asyncCall) {
	startTime := time.Now()
	ctx, cancel := context.WithTimeout(a.ctx, a.Timeout)
	defer func() {
		if r := recover(); r != nil {
			c.err = fmt.Errorf("panic: %v\n%s", r, debug.Stack())
			c.panicked = true
		} else if c.err != nil && errors.Is(ctx.Err(), context.DeadlineExceeded) {
			c.err = Transient(fmt.Errorf("the call timed out after %v: %w", a.Timeout, c.err))
		}
		cancel()
		c.duration = time.Since(startTime)
		a.completions <- c
	}()
	c.err = a.function.call(ctx, c.attemptInput, c.out)
}

func (a *asyncOperator) complete(c *asyncCall) {
	a.runningCount--
	a.meanDuration = (7*cmp.Or(a.meanDuration, c.duration) + c.duration) / 8
	if !c.stopsJob() && retry.IsTransient(c.err) && c.attempts != a.Attempts {
		c.state = callRetrying
		return
	}
	c.state = callFinished
	*c.keyBacklog--
	switch {
	case c.stopsJob(): // the key's later calls must not overtake it
	case c.next != nil:
		a.ready = append(a.ready, c.next)
	default:
		delete(a.lastCallByKey, string(c.meta.Key))
	}
}

func (c *asyncCall) stopsJob() bool { return c.panicked || retry.IsFatal(c.err) }

func (a *asyncOperator) deliver(first *asyncCall) {
	if first.stopsJob() {
		a.stopTask(first.err)
		return
	}
	a.queue[0], a.queue = nil, a.queue[1:]
	if first.err != nil {
		operator.Reject(a.Context, 0, &first.meta, first.in, operator.Rejected, first.err)
	} else {
		a.emit(&first.meta, first.out)
	}
	a.freeCall(first)
}

// retry waits once, and then tries again every call that has failed, as an outage fails them all.
func (a *asyncOperator) retry(first *asyncCall) {
	if !a.Host.Retry(a.Context, first.attempts-1, first.err) {
		a.queue = nil
		a.isStopping = true
	}
	for len(a.completions) > 0 {
		a.complete(<-a.completions)
	}
	for _, c := range a.queue {
		if c.state == callRetrying {
			c.state = callPending
			a.ready = append(a.ready, c)
		}
	}
}

func (a *asyncOperator) stopTask(err error) {
	a.Host.StopAt(a.Context, a.queue[0].meta.Origin, err)
	a.queue = nil
	a.isStopping = true
}
