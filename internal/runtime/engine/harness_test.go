package engine_test

import (
	"context"
	"log/slog"
	"slices"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/millrace-go/millrace/internal/erased"
	"github.com/millrace-go/millrace/internal/graph"
	"github.com/millrace-go/millrace/internal/operator"
	"github.com/millrace-go/millrace/internal/plan"
	"github.com/millrace-go/millrace/internal/record"
	"github.com/millrace-go/millrace/internal/runtime/engine"
	"github.com/millrace-go/millrace/internal/state/backend"
	"github.com/millrace-go/millrace/internal/testutil"
	"github.com/millrace-go/millrace/internal/transport"
	"github.com/millrace-go/millrace/internal/transport/memory"
)

const (
	inputTopic     = "in"
	outputTopic    = "out"
	partitionCount = 2
	// commitInterval is on synctest's fake clock, so an epoch stays open until the test calls advanceClock.
	commitInterval    = time.Second
	stateCleanupDelay = time.Minute
)

type commitFunc func(ctx context.Context, epochs []*transport.Epoch) ([]int64, error)

// interceptingLog is a log in memory whose next commit a test can replace.
type interceptingLog struct {
	*memory.Log
	nextCommit atomic.Pointer[commitFunc]
}

func (l *interceptingLog) Commit(ctx context.Context, epochs []*transport.Epoch) ([]int64, error) {
	if commit := l.nextCommit.Swap(nil); commit != nil {
		return (*commit)(ctx, epochs)
	}
	return l.Log.Commit(ctx, epochs)
}

func (l *interceptingLog) interceptNextCommit(commit commitFunc) { l.nextCommit.Store(&commit) }

// harness runs an engine, in a synctest bubble, for a job that copies each input value to the output topic.
type harness struct {
	t      *testing.T
	log    *interceptingLog
	engine *engine.Engine
	tasks  []record.TaskID // by partition
	// callback, if not nil, is the job's user code. It runs before each value is written.
	callback  func(value string) error
	openCount atomic.Int32 // of all tasks
	cancelRun context.CancelFunc
	runDone   chan struct{}
	runErr    error
}

// startHarness returns once every task has opened and committed its first epoch. callback may be nil.
func startHarness(t *testing.T, callback func(value string) error) *harness {
	h := &harness{t: t, callback: callback, runDone: make(chan struct{})}
	h.log = &interceptingLog{Log: memory.New(func() int64 { return time.Now().UnixMilli() })}
	p := h.buildPlan()
	h.openCount.Store(0) // building the plan constructs the operators once
	h.tasks = p.Tasks()
	h.log.Create(inputTopic, partitionCount)
	h.log.Create(p.Stages[0].ChangelogTopic(), partitionCount)
	h.log.Create(outputTopic, 1)
	db := testutil.Must(backend.OpenInMemory(8 << 20))
	h.engine = engine.New(engine.Config{
		Plan:              p,
		Log:               h.log,
		DB:                db,
		Logger:            slog.New(slog.DiscardHandler),
		Memory:            256 << 20,
		CommitInterval:    commitInterval,
		StateCleanupDelay: stateCleanupDelay,
		Meter:             &engine.Meter{OnCommit: func(time.Duration, error) {}},
	})

	var ctx context.Context
	ctx, h.cancelRun = context.WithCancel(t.Context())
	go func() {
		defer close(h.runDone)
		h.runErr = h.engine.Run(ctx)
	}()
	t.Cleanup(func() {
		<-h.runDone
		if !h.engine.WaitForRelease() {
			t.Error("a runner has not returned after Run")
		}
		testutil.NoError(t, db.CloseWithoutFlush())
	})

	h.engine.Assign(h.tasks, nil)
	h.advanceClock(3 * commitInterval)
	return h
}

func (h *harness) buildPlan() *plan.Plan {
	job := graph.NewJob("job")
	source := job.Add(&graph.Node{
		Kind:       "read",
		Source:     &graph.Source{Start: record.MinTime},
		Topics:     []string{inputTopic},
		Definition: operator.Define(newSource),
	})
	job.Add(&graph.Node{
		Kind:       "write",
		Inputs:     []*graph.Port{source.AddPort("", erased.TypeFor[string](), nil)},
		SinkTopic:  outputTopic,
		Definition: operator.Define(h.newSink),
	})
	p, err := plan.Build(job, plan.Options{})
	testutil.NoError(h.t, err)
	testutil.NoError(h.t, p.Resolve(map[string]int32{inputTopic: partitionCount}, nil))
	return p
}

func newSource(c *operator.Context) operator.Operator {
	emit := c.BindOutput()
	return operator.FromHandlers(func(m *record.Meta, r erased.Pointer) {
		emit(m, new(string(r.(*record.Record).Value)))
	})
}

func (h *harness) newSink(c *operator.Context) operator.Operator {
	h.openCount.Add(1)
	return operator.FromHandlers(operator.Guard(c, 0, func(pointer erased.Pointer) error {
		value := *pointer.(*string)
		if h.callback != nil {
			if err := h.callback(value); err != nil {
				return err
			}
		}
		return c.Host.Write(c, &record.Outgoing{Topic: outputTopic, Value: []byte(value), Time: record.NoTime})
	}))
}

// appendInput appends value to a partition, and waits until every goroutine is blocked.
func (h *harness) appendInput(partition int32, value string) {
	h.log.Append(&record.Outgoing{Topic: inputTopic, Route: record.Route(partition), Value: []byte(value), Time: record.NoTime})
	synctest.Wait()
}

// advanceClock advances the fake clock by duration, and waits until every goroutine is blocked.
func (h *harness) advanceClock(duration time.Duration) {
	time.Sleep(duration)
	synctest.Wait()
}

// appendUncommitted leaves "committed" in the output, and "open" in the open epoch of task 0.
func (h *harness) appendUncommitted() {
	h.t.Helper()
	h.appendInput(0, "committed") // its round begins at once, and delays the next one by commitInterval
	h.appendInput(0, "open")
	h.assertOutput("committed")
}

// assertOutput checks the sorted values of the committed output records.
func (h *harness) assertOutput(want ...string) {
	h.t.Helper()
	var got []string
	for _, r := range testutil.Must(h.log.Read(record.Position{Topic: outputTopic}, 100)) {
		if !r.IsGap {
			got = append(got, string(r.Value))
		}
	}
	slices.Sort(got)
	if !slices.Equal(got, want) {
		h.t.Fatalf("the committed output is %q, want %q", got, want)
	}
}

func (h *harness) assertOpenCount(want int32) {
	h.t.Helper()
	if got := h.openCount.Load(); got != want {
		h.t.Fatalf("tasks were opened %d times, want %d", got, want)
	}
}

// getRunError returns the result of Run, which must have returned.
func (h *harness) getRunError() error {
	h.t.Helper()
	select {
	case <-h.runDone:
	default:
		h.t.Fatal("Run has not returned")
	}
	return h.runErr
}

// newBlockingCallback returns a callback that blocks on the value "blocked" until unblock is called or the test ends.
func newBlockingCallback(t *testing.T) (callback func(string) error, unblock func()) {
	ctx, unblock := context.WithCancel(t.Context())
	return func(value string) error {
		if value == "blocked" {
			<-ctx.Done()
		}
		return nil
	}, unblock
}
