package task_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/millrace-go/millrace/changelog"
	"github.com/millrace-go/millrace/internal/encoding/serde"
	"github.com/millrace-go/millrace/internal/graph"
	"github.com/millrace-go/millrace/internal/operator"
	"github.com/millrace-go/millrace/internal/record"
	"github.com/millrace-go/millrace/internal/state/store"
	"github.com/millrace-go/millrace/internal/testutil"
	"github.com/millrace-go/millrace/internal/transport"
)

// delayOperator queues each value until the watermark reaches it. Its Advance is resumable.
type delayOperator struct {
	operator.Base
	host    operator.Host
	emit    int64Handler
	pending []int64
	// afterEmit, if not nil, runs after each value that Advance emits.
	afterEmit func()
}

func newDelay(c *operator.Context) operator.Operator {
	d := &delayOperator{host: c.Host, emit: bindOutput(c)}
	if c.Saved != nil {
		c.AddValidationError(json.Unmarshal(c.Saved, &d.pending))
	}
	enqueue := eraseHandler(func(_ *record.Meta, value int64) { d.pending = append(d.pending, value) })
	d.Description = operator.Description{Handlers: []graph.Handler{enqueue}, IsCheckpointed: true}
	return d
}

func (d *delayOperator) Advance(watermark int64) bool {
	for len(d.pending) > 0 && d.pending[0] <= watermark {
		if d.host.ShouldYield() {
			return false
		}
		d.emit(&record.Meta{Time: d.pending[0]}, d.pending[0])
		d.pending = d.pending[1:]
		if d.afterEmit != nil {
			d.afterEmit()
		}
	}
	return true
}

func (d *delayOperator) Save() []byte { return testutil.Must(json.Marshal(d.pending)) }

// newInterruptingHarness returns a harness whose delayOperator sets Config.Interrupt after each value that it emits.
func newInterruptingHarness(t *testing.T) *harness {
	var h *harness
	h = newHarness(t, func(c *operator.Context) operator.Operator {
		d := newDelay(c).(*delayOperator)
		d.afterEmit = func() { h.interrupt.Store(true) }
		return d
	})
	return h
}

// bufferOperator holds its values in memory until Flush.
type bufferOperator struct {
	operator.Operator
	emit   int64Handler
	values []int64
}

func newBuffer(c *operator.Context) operator.Operator {
	b := &bufferOperator{emit: bindOutput(c)}
	b.Operator = newOperator(func(_ *record.Meta, value int64) { b.values = append(b.values, value) })
	return b
}

func (b *bufferOperator) HasBufferedOutput() bool { return len(b.values) > 0 }

func (b *bufferOperator) Flush() {
	for _, value := range b.values {
		b.emit(&record.Meta{Time: value}, value)
	}
	b.values = nil
}

// newSum returns an operator that emits the running sum of its input, which it keeps in the store.
func newSum(c *operator.Context) operator.Operator {
	emit := bindOutput(c)
	sums := store.NewCachedValueStore(c.Scope, "sum", "value", c.Node.Site, serde.DefaultFor[int64]())
	return newOperator(func(m *record.Meta, value int64) {
		cell := sums.At([]byte("key"), nil)
		sum, _ := cell.Lookup[int64]()
		sums.Set(cell, sum+value)
		emit(m, sum+value)
	})
}

func expectStrings(t *testing.T, subject string, got []string, want ...string) {
	t.Helper()
	if !slices.Equal(got, want) {
		t.Fatalf("%s: got %q, want %q", subject, got, want)
	}
}

// formatRecords returns the output and the changelog records of epoch, without its checkpoint.
func formatRecords(epoch *transport.Epoch) (lines []string) {
	for o := range transport.IterateRecords([]*transport.Epoch{epoch}) {
		lines = append(lines, fmt.Sprintf("%s %x %x", o.Topic, o.Key, o.Value))
	}
	return lines
}

func TestWatermarkPassesOnlyAfterAdvanceIsDone(t *testing.T) {
	h := newHarness(t, newDelay)
	h.process(1, 2, 3, 4, 5)
	h.commit(h.seal())
	h.limits.Records = 3
	h.task.SetLimits(h.limits)

	h.process(200) // one record and two callbacks fill the epoch
	h.commit(h.seal())
	expectStrings(t, "sink events while Advance is suspended", h.sinkEvents, "1", "2")

	testutil.NoError(t, h.task.Tick(wallClock, nil))
	expectStrings(t, "sink events after Advance is done", h.sinkEvents, "1", "2", "3", "4", "5", "watermark 99")
}

func TestWatermarkWaitsForBufferedOutputWhichSealFlushes(t *testing.T) {
	h := newHarness(t, newBuffer)
	h.process(1, 200)
	expectStrings(t, "sink events before Seal", h.sinkEvents)
	h.commit(h.seal())
	expectStrings(t, "sink events after Seal", h.sinkEvents, "1", "200", "watermark 99")
	expectStrings(t, "output", h.readOutput(), "1", "200")
}

func TestAdvanceMakesProgressBetweenInterrupts(t *testing.T) {
	h := newInterruptingHarness(t)
	h.process(1, 2, 3, 200)
	testutil.NoError(t, h.task.Tick(wallClock, nil))
	expectStrings(t, "sink events while Interrupt is set", h.sinkEvents, "1")
	if next := h.task.NextTick(); next != record.MinTime {
		t.Errorf("NextTick while Advance is suspended: got %d, want record.MinTime", next)
	}
	for _, want := range [][]string{{"1", "2"}, {"1", "2", "3", "watermark 99"}} {
		h.interrupt.Store(false)
		testutil.NoError(t, h.task.Tick(wallClock, nil))
		expectStrings(t, "sink events after one more Tick", h.sinkEvents, want...)
	}
	if h.task.IsPropagating() {
		t.Error("IsPropagating is true after Advance is done")
	}
}

func TestStepTakesNoRecordWhileAdvanceIsSuspended(t *testing.T) {
	h := newInterruptingHarness(t)
	h.process(1, 2, 3, 200, 201)
	for _, wantOffset := range []int64{4, 4, 4, 5} {
		if position, _ := h.task.InputPosition(0); position.Offset != wantOffset {
			t.Fatalf("input offset after sink events %q: got %d, want %d", h.sinkEvents, position.Offset, wantOffset)
		}
		h.interrupt.Store(false)
		testutil.NoError(t, h.step())
	}
}

func TestSuspendedAdvanceResumesAfterReopen(t *testing.T) {
	h := newHarness(t, newDelay)
	h.limits.Records = 5
	h.task.SetLimits(h.limits)
	h.process(1, 2, 3, 200) // four records and one callback fill the epoch
	h.commit(h.seal())
	expectStrings(t, "output before the reopen", h.readOutput(), "1")

	h.openTask()
	testutil.NoError(t, h.task.Tick(wallClock, nil))
	h.commit(h.seal())
	expectStrings(t, "output after the reopen", h.readOutput(), "1", "2", "3")
}

func TestSealedEpochIsImmutableAndHasInputPositions(t *testing.T) {
	h := newHarness(t, newSum)
	h.process(1, 2)
	epoch := h.seal()
	sealedRecords := formatRecords(epoch)
	if len(sealedRecords) != 3 {
		t.Fatalf("got records %q, want two outputs and one changelog record", sealedRecords)
	}

	h.process(3, 4)
	expectStrings(t, "records of the sealed epoch", formatRecords(epoch), sealedRecords...)
	expectPosition(t, epoch, 1, 2)
	h.commit(epoch)
	expectStrings(t, "output", h.readOutput(), "1", "3")
	expectPosition(t, h.seal(), 2, 4)
}

func expectPosition(t *testing.T, epoch *transport.Epoch, wantSequence, wantOffset int64) {
	t.Helper()
	checkpoint := testutil.Must(changelog.ParseCheckpoint(epoch.Checkpoint.Value))
	if offset := checkpoint.Inputs[inputTopic].Offset; offset != wantOffset || checkpoint.Sequence != wantSequence {
		t.Errorf("checkpoint: got sequence %d and offset %d, want %d and %d", checkpoint.Sequence, offset, wantSequence, wantOffset)
	}
	if len(epoch.Offsets) != 1 || epoch.Offsets[0].Offset != wantOffset {
		t.Errorf("group offsets: got %+v, want only offset %d", epoch.Offsets, wantOffset)
	}
}

func TestReopenRepeatsUncommittedEpochExactly(t *testing.T) {
	for name, losesLocalState := range map[string]bool{"with the local store": false, "from the changelog": true} {
		t.Run(name, func(t *testing.T) {
			h := newHarness(t, newSum)
			h.process(1, 2)
			h.commit(h.seal())
			h.process(3, 4)
			uncommittedRecords := formatRecords(h.seal())

			if losesLocalState {
				h.replaceDB()
			}
			h.openTask()
			testutil.NoError(t, h.step())
			epoch := h.seal()
			expectStrings(t, "records of the repeated epoch", formatRecords(epoch), uncommittedRecords...)
			expectPosition(t, epoch, 2, 4)
			h.commit(epoch)
			expectStrings(t, "output", h.readOutput(), "1", "3", "6", "10")
		})
	}
}

func TestErrorIsSticky(t *testing.T) {
	errInjected := errors.New("injected failure")
	for name, fail := range map[string]func(*operator.Context){
		"Stop":  func(c *operator.Context) { c.Host.Stop(c, errInjected) },
		"panic": func(*operator.Context) { panic(errInjected) },
	} {
		t.Run(name, func(t *testing.T) {
			callCount := 0
			h := newHarness(t, func(c *operator.Context) operator.Operator {
				return newOperator(func(*record.Meta, int64) {
					c.EnterUserCode()
					callCount++
					if callCount == 2 {
						fail(c)
					}
				})
			})
			h.appendInput(1, 2, 3)
			firstErr := h.step()
			for _, want := range []string{`operator "subject"`, `topic "in" partition 0 offset 1`, errInjected.Error()} {
				if firstErr == nil || !strings.Contains(firstErr.Error(), want) {
					t.Fatalf("Step: got error %v, want it to contain %q", firstErr, want)
				}
			}
			epoch, sealErr := h.task.Seal()
			for method, err := range map[string]error{"Seal": sealErr, "Step": h.step(), "Tick": h.task.Tick(wallClock, nil)} {
				if !errors.Is(err, firstErr) {
					t.Errorf("%s: got error %v, want the first error", method, err)
				}
			}
			if epoch != nil || callCount != 2 {
				t.Errorf("got epoch %v and %d handler calls, want no epoch and 2 calls", epoch, callCount)
			}
		})
	}
}

func TestEndOfInputEmitsEverythingAndEndsEpoch(t *testing.T) {
	h := newHarness(t, newDelay)
	h.task.SetEndOffset(2)
	h.process(1)
	first := h.seal()
	h.commit(first)
	h.process(2, 3) // offset 2 is past the end
	last := h.seal()
	h.commit(last)
	if first.Ended || !last.Ended {
		t.Errorf("Epoch.Ended: got %t and then %t, want false and then true", first.Ended, last.Ended)
	}
	expectStrings(t, "output", h.readOutput(), "1", "2")
}
