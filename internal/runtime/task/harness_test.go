package task_test

import (
	"log/slog"
	"math"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"github.com/millrace-go/millrace/internal/erased"
	"github.com/millrace-go/millrace/internal/graph"
	"github.com/millrace-go/millrace/internal/operator"
	"github.com/millrace-go/millrace/internal/plan"
	"github.com/millrace-go/millrace/internal/record"
	"github.com/millrace-go/millrace/internal/runtime/task"
	"github.com/millrace-go/millrace/internal/state/backend"
	"github.com/millrace-go/millrace/internal/testutil"
	"github.com/millrace-go/millrace/internal/transport"
	"github.com/millrace-go/millrace/internal/transport/memory"
	"github.com/millrace-go/millrace/internal/watermark"
)

const (
	inputTopic  = "in"
	outputTopic = "out"
	// disorder makes a record with event time T raise the watermark to T-101.
	disorder = 100
)

var wallClock = time.Date(2100, 1, 1, 0, 0, 0, 0, time.UTC)

// harness runs the only task of a job, source -> event time -> operator under test -> sink, on a log in memory.
// Each record is an int64 that is also its event time.
type harness struct {
	t         *testing.T
	log       *memory.Log
	stage     *plan.Stage
	db        *backend.DB
	limits    task.Limits
	interrupt atomic.Bool
	task      *task.Task
	// sinkEvents lists what has reached the sink, committed or not: "5" for a record, "watermark 99" for a positive watermark.
	sinkEvents []string
}

func newHarness(t *testing.T, factory operator.Factory) *harness {
	h := &harness{
		t:      t,
		log:    memory.New(wallClock.UnixMilli),
		limits: task.Limits{EpochBytes: 1 << 20, CacheBytes: 1 << 20, FilterBytes: 1 << 10, Records: math.MaxInt, AlignmentBytes: math.MaxInt},
	}
	policy := &watermark.Policy{Disorder: disorder, MaxSkew: record.MaxTime, IdleTimeout: record.MaxTime}
	job := graph.NewJob("job")
	var inputs []*graph.Port
	for _, node := range []*graph.Node{
		{Kind: "read", Source: &graph.Source{Start: record.MinTime}, Topics: []string{inputTopic}, Definition: operator.Define(newSource)},
		{Kind: "event-time", EventTime: policy, Definition: operator.Define(newTimestamper)},
		{Kind: "subject", Definition: operator.Define(factory)},
		{Kind: "write", SinkTopic: outputTopic, Definition: operator.Define(h.newSink)},
	} {
		node.Inputs = inputs
		inputs = []*graph.Port{job.Add(node).AddPort("", erased.TypeFor[int64](), nil)}
	}
	p, err := plan.Build(job, plan.Options{MayEnd: true})
	testutil.NoError(t, err)
	testutil.NoError(t, p.Resolve(map[string]int32{inputTopic: 1}, nil))
	h.stage = p.Stages[0]
	for _, topic := range []string{inputTopic, outputTopic, h.stage.ChangelogTopic()} {
		h.log.Create(topic, 1)
	}
	h.replaceDB()
	h.openTask()
	t.Cleanup(func() { h.task.Close() })
	return h
}

// int64Handler is a graph.Handler for the values of every stream in these tests.
type int64Handler func(m *record.Meta, value int64)

func eraseHandler(handle int64Handler) graph.Handler {
	return func(m *record.Meta, value erased.Pointer) { handle(m, *value.(*int64)) }
}

func newOperator(handle int64Handler) operator.Operator {
	return operator.FromHandlers(eraseHandler(handle))
}

func bindOutput(c *operator.Context) int64Handler {
	emit := c.BindOutput()
	return func(m *record.Meta, value int64) { emit(m, &value) }
}

func newSource(c *operator.Context) operator.Operator {
	emit := bindOutput(c)
	return operator.FromHandlers(func(m *record.Meta, r erased.Pointer) { emit(m, r.(*record.Record).Time) })
}

func newTimestamper(c *operator.Context) operator.Operator {
	emit := bindOutput(c)
	return newOperator(func(m *record.Meta, value int64) {
		m.Time = value
		c.Host.ObserveEventTime(c, m)
		emit(m, value)
	})
}

type sink struct {
	operator.Operator
	harness *harness
}

func (h *harness) newSink(c *operator.Context) operator.Operator {
	write := func(m *record.Meta, value int64) {
		text := strconv.FormatInt(value, 10)
		h.sinkEvents = append(h.sinkEvents, text)
		c.Scope.Meta = m
		testutil.NoError(h.t, c.Host.Write(c, &record.Outgoing{Topic: outputTopic, Value: []byte(text), Time: record.NoTime}))
	}
	return &sink{Operator: newOperator(write), harness: h}
}

func (s *sink) Advance(watermark int64) bool {
	if watermark > 0 {
		s.harness.sinkEvents = append(s.harness.sinkEvents, "watermark "+strconv.FormatInt(watermark, 10))
	}
	return true
}

// replaceDB makes the next openTask start with an empty local store.
func (h *harness) replaceDB() {
	db := testutil.Must(backend.OpenInMemory(8 << 20))
	h.t.Cleanup(func() { testutil.NoError(h.t, db.CloseWithoutFlush()) })
	h.db = db
}

// openTask closes the current task, if any, and recovers a new one from the changelog.
func (h *harness) openTask() {
	h.t.Helper()
	if h.task != nil {
		h.task.Close()
	}
	config := task.Config{Stage: h.stage, Store: h.db.NewStore(h.stage.Name, 0), Logger: slog.New(slog.DiscardHandler), Interrupt: &h.interrupt}
	recovery, err := task.Recover(h.t.Context(), config, h.log, wallClock)
	testutil.NoError(h.t, err)
	for !recovery.IsDone() {
		testutil.NoError(h.t, recovery.Apply(testutil.Must(h.log.Read(recovery.NextPosition(), 100))))
	}
	h.task, err = recovery.Open(h.t.Context(), wallClock, h.limits)
	testutil.NoError(h.t, err)
}

func (h *harness) appendInput(values ...int64) {
	for _, value := range values {
		h.log.Append(&record.Outgoing{Topic: inputTopic, Value: []byte{}, Time: value})
	}
}

// step passes all unprocessed input to one call of Step.
func (h *harness) step() error {
	position, _ := h.task.InputPosition(0)
	_, err := h.task.Step(0, testutil.Must(h.log.Read(position, 100)))
	return err
}

// process appends values to the input, and calls Step once.
func (h *harness) process(values ...int64) {
	h.t.Helper()
	h.appendInput(values...)
	testutil.NoError(h.t, h.step())
}

func (h *harness) seal() *transport.Epoch {
	h.t.Helper()
	epoch, err := h.task.Seal()
	testutil.NoError(h.t, err)
	return epoch
}

func (h *harness) commit(epoch *transport.Epoch) {
	h.t.Helper()
	epoch.Token = h.t.Context()
	changelogEnds, err := h.log.Commit(h.t.Context(), []*transport.Epoch{epoch})
	testutil.NoError(h.t, err)
	testutil.NoError(h.t, h.task.Committed(epoch, changelogEnds[0]))
}

// readOutput returns the values of the committed output records.
func (h *harness) readOutput() (values []string) {
	for _, r := range testutil.Must(h.log.Read(record.Position{Topic: outputTopic}, 100)) {
		if !r.IsGap {
			values = append(values, string(r.Value))
		}
	}
	return values
}
