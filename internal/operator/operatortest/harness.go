package operatortest

import (
	"fmt"
	"log/slog"
	"math"
	"slices"
	"testing"

	"github.com/millrace-go/millrace/changelog"
	"github.com/millrace-go/millrace/internal/erased"
	"github.com/millrace-go/millrace/internal/graph"
	"github.com/millrace-go/millrace/internal/operator"
	"github.com/millrace-go/millrace/internal/record"
	"github.com/millrace-go/millrace/internal/state/backend"
	"github.com/millrace-go/millrace/internal/state/store"
	"github.com/millrace-go/millrace/internal/testutil"
)

const (
	memoryBytes = 4 << 20
	// maxYieldCount ends a test in which Advance makes no progress.
	maxYieldCount = 1000
)

// Schedule specifies how a [Harness] interrupts Advance.
type Schedule struct {
	// StepsPerCall is the number of yield points that each call to Advance passes before it must yield.
	StepsPerCall int
	// RestartsOnYield commits after each yield, and replaces the operator with one restored from the store.
	RestartsOnYield bool
}

// Uninterrupted is the schedule that never yields.
var Uninterrupted = Schedule{StepsPerCall: math.MaxInt}

// RunWithEachSchedule runs test as a subtest without yields, and with a yield at every and at every second yield
// point, both with and without restarts.
func RunWithEachSchedule(t *testing.T, test func(*testing.T, Schedule)) {
	t.Run("uninterrupted", func(t *testing.T) { test(t, Uninterrupted) })
	for _, schedule := range []Schedule{{1, false}, {1, true}, {2, false}, {2, true}} {
		name := fmt.Sprintf("steps=%d,restart=%t", schedule.StepsPerCall, schedule.RestartsOnYield)
		t.Run(name, func(t *testing.T) { test(t, schedule) })
	}
}

// Harness runs one operator in streaming mode with event time.
type Harness struct {
	Host *Host
	// Node is the operator's node. Its two inputs have the same string port.
	Node *graph.Node
	// Operator is replaced by each restart.
	Operator operator.Operator

	t        testing.TB
	schedule Schedule
	factory  operator.Factory
	db       *backend.DB
	context  *operator.Context
	clock    int64

	// inputWatermark is the last watermark for which Advance completed. outputWatermark is also limited by WatermarkHold.
	inputWatermark, outputWatermark int64
	isAdvancing                     bool
	results                         []string
}

// NewHarness returns a harness with an empty store. Call Open before any other method.
func NewHarness(t testing.TB, schedule Schedule) *Harness {
	job := new(graph.Job)
	source := &graph.Node{Job: job, Kind: "source"}
	sourcePort := source.AddPort("", erased.TypeFor[string](), nil)
	upstream := &graph.Node{Job: job, Kind: "upstream", Inputs: []*graph.Port{sourcePort}}
	port := upstream.AddPort("", erased.TypeFor[string](), nil)
	return &Harness{
		Host:            &Host{t: t},
		Node:            &graph.Node{Job: job, Kind: "test", Inputs: []*graph.Port{port, port}},
		t:               t,
		schedule:        schedule,
		db:              testutil.Must(backend.OpenInMemory(memoryBytes)),
		inputWatermark:  record.MinTime,
		outputWatermark: record.MinTime,
	}
}

// Open constructs the operator with factory, and opens it. Each restart calls factory again.
func (h *Harness) Open(factory operator.Factory) {
	h.factory = factory
	h.openOperator(nil)
	h.t.Cleanup(func() {
		h.closeOperator()
		testutil.NoError(h.t, h.db.CloseWithoutFlush())
	})
}

func (h *Harness) openOperator(saved []byte) {
	taskStore := h.db.NewStore("stage", 0)
	taskStore.IsStrict = true
	taskStore.ScratchLimit = memoryBytes
	config := operator.Config{
		Host:         h.Host,
		Node:         h.Node,
		Logger:       slog.New(slog.DiscardHandler),
		RunningIndex: new(int),
		Saved:        saved,
		HasEventTime: true,
	}
	h.context = operator.NewContext(config, taskStore, &h.clock)
	h.context.Watermark = h.inputWatermark
	h.Operator = h.factory(h.context)
	testutil.NoError(h.t, h.context.Err())
	for _, scope := range h.context.Scopes {
		testutil.NoError(h.t, scope.Open())
	}
	testutil.NoError(h.t, h.Operator.Open(h.t.Context()))
}

func (h *Harness) closeOperator() {
	taskStore := h.context.Scope.Store
	taskStore.ReleaseIterator()
	testutil.NoError(h.t, taskStore.Err(), h.Operator.Close())
}

// Restart commits the open epoch, and replaces the operator with one restored from the store.
func (h *Harness) Restart() {
	h.Operator.Flush()
	for _, scope := range h.context.Scopes {
		for _, state := range scope.States {
			state.Flush(false)
		}
	}
	saved := h.Operator.Save()
	taskStore := h.context.Scope.Store
	taskStore.ApplyCommitted(taskStore.Seal(), []byte("checkpoint"), backend.Position{})
	h.Operator.Committed()
	h.closeOperator()
	h.openOperator(saved)
}

// Advance calls the operator's Advance until it is done, under the harness's schedule. It fails the test if one call
// emits more results than the schedule has steps, so the operator must have a yield point before each result.
func (h *Harness) Advance(watermark int64) {
	h.t.Helper()
	for yieldCount := 0; !h.advanceOnce(watermark); yieldCount++ {
		if yieldCount == maxYieldCount {
			h.t.Fatalf("Advance(%d) is not done after %d calls", watermark, yieldCount)
		}
		if h.schedule.RestartsOnYield {
			h.Restart()
		}
	}
	h.inputWatermark = watermark
	if hold := h.Operator.WatermarkHold(); hold != record.MaxTime {
		watermark = min(watermark, record.AddTime(hold, -1))
	}
	h.outputWatermark = max(h.outputWatermark, watermark)
}

func (h *Harness) advanceOnce(watermark int64) (done bool) {
	h.t.Helper()
	h.context.Watermark = watermark
	h.Host.remainingSteps = h.schedule.StepsPerCall
	countBefore := len(h.results)
	h.isAdvancing = true
	done = h.Operator.Advance(watermark)
	h.isAdvancing = false
	resultCount := len(h.results) - countBefore
	if resultCount > h.schedule.StepsPerCall {
		h.t.Errorf("Advance(%d) emitted %d results without yielding, want at most %d",
			watermark, resultCount, h.schedule.StepsPerCall)
	}
	return done
}

// OutputWatermark returns the watermark that a task would have sent downstream.
func (h *Harness) OutputWatermark() int64 { return h.outputWatermark }

// AddResult records a result as "KEY@TIME TEXT". It fails the test if Advance emits a result at or below the output
// watermark, which means that WatermarkHold was too high.
func (h *Harness) AddResult(m *record.Meta, text string) {
	result := fmt.Sprintf("%s@%d %s", m.Key, m.Time, text)
	if h.isAdvancing && m.Time <= h.outputWatermark {
		h.t.Errorf("result %q is late: the output watermark is %d", result, h.outputWatermark)
	}
	h.results = append(h.results, result)
}

// AssertResults checks the results that were added since the previous call, in any order.
func (h *Harness) AssertResults(want ...string) {
	h.t.Helper()
	got := slices.Sorted(slices.Values(h.results))
	want = slices.Sorted(slices.Values(want))
	if !slices.Equal(got, want) {
		h.t.Errorf("got results %q, want %q", got, want)
	}
	h.results = nil
}

// AssertNonEmptyStates restarts the operator, and checks the names of the states that have stored entries. It ignores
// cursors and sequence counters, whose size is constant.
func (h *Harness) AssertNonEmptyStates(want ...string) {
	h.t.Helper()
	h.Restart()
	hasEntries := map[changelog.StateID]bool{}
	for storedKey := range h.context.Scope.Store.ScanRange([]byte{1}, []byte{0xff}) {
		key := testutil.Must(changelog.ParseKey(storedKey))
		hasEntries[key.State] = true
	}
	var got []string
	for _, state := range h.context.Scope.States {
		if hasEntries[state.ID()] && state.Layout != store.LayoutCursor && state.Layout != store.LayoutSequence {
			got = append(got, state.Name)
		}
	}
	slices.Sort(got)
	want = slices.Sorted(slices.Values(want))
	if !slices.Equal(got, want) {
		h.t.Errorf("got non-empty states %q, want %q", got, want)
	}
}
