// Package task runs one stage on one partition. The caller (the engine or the simulation) supplies records and the
// wall clock, and commits the epochs that the task seals.
//
//	Recover ─▶ Apply… ─▶ Open ─▶ { Step, Tick }… ─▶ Seal ─▶ { Step, Tick }… ─▶ Committed ─▶ …
//
// Steps:
//  1. [Recover] and [Recovery.Apply] restore the local store from the changelog (recover.go).
//  2. [Recovery.Open] reads the checkpoint, resolves the input offsets and constructs the operators (open.go).
//  3. [Task.Step] passes records through the operators (input.go), and [Task.Tick] runs what the wall clock has made
//     due. Both propagate watermarks (progress.go). Output and frames (send.go) accumulate in the open epoch.
//  4. [Task.Seal] returns the open epoch and starts the next. [Task.Committed] follows its commit (epoch.go).
//
// Invariants:
//   - A task is single-threaded and deterministic. Once open, it does no I/O except for its store and its local files.
//   - It has one open epoch and at most one sealed epoch. Processing continues while the sealed one commits.
//   - Its first error is sticky: Step, Tick, Seal and Committed return it, and run no more operator code.
//   - Nothing rolls back. After an error or a failed commit, the caller closes the task and recovers a new one.
package task

import (
	"log/slog"
	"slices"
	"sync/atomic"
	"time"

	"github.com/millrace-go/millrace/changelog"
	"github.com/millrace-go/millrace/internal/plan"
	"github.com/millrace-go/millrace/internal/record"
	"github.com/millrace-go/millrace/internal/state/backend"
	"github.com/millrace-go/millrace/internal/state/store"
	"github.com/millrace-go/millrace/internal/watermark"
)

// Config is what a task needs from its caller.
type Config struct {
	Stage     *plan.Stage
	Partition int32
	Store     *backend.Store
	Logger    *slog.Logger
	// AcceptMovedOffsets lets a stateful job follow offsets that an external tool has moved.
	AcceptMovedOffsets bool
	// DiscardsLocalState says that the local store may hold entries that the changelog has lost, so it must be rebuilt.
	DiscardsLocalState bool
	// Interrupt, while set, makes Step and Tick return after the current callback. Any goroutine may set it.
	Interrupt *atomic.Bool
	// Wait pauses before a retry, and returns false if the task should give up.
	Wait func(time.Duration) bool
}

// Limits bound a task's memory. The open epoch is full when it reaches any of them.
type Limits struct {
	EpochBytes, CacheBytes, FilterBytes int
	// Records limits the records and callbacks of one epoch.
	Records int
	// AlignmentBytes is how many bytes a source may read past the event time of a partition that has a backlog.
	AlignmentBytes int
}

// Task is one stage on one partition. Its error is sticky.
type Task struct {
	Config
	limits          Limits
	inputs          []*input
	operators       []*chainedOperator // in topological order
	states          []*store.State
	partialHandlers map[uint32]func(*record.Meta, []byte) error // by partialID
	storePosition   backend.Position
	droppedStateIDs []changelog.StateID // dropped states that may still have entries
	purgeCursor     []byte              // the key at which the purge of droppedStateIDs[0] resumes
	err             error
	// minRecordLimit is a record size that every output topic accepts. A smaller record needs no lookup of its topic's limit.
	minRecordLimit int

	now            int64                     // the wall clock in Unix milliseconds, which never decreases
	nextTick       int64                     // when Tick next has work
	sourceProgress *watermark.SourceProgress // the last one that was applied
	// unconfirmedProgress has the oldest and the newest SourceProgress whose end offset the source has not reached.
	unconfirmedProgress [2]*watermark.SourceProgress
	needsPropagation    bool // progress has advanced, and not every operator has processed it
	firingCount         int  // the number of operators with isFiring set
	isYieldDisabled     bool // Seal is completing a firing, which must not yield
	isDrained           bool // the job is being drained, and the last Tick found no work
	alignment           watermarkAlignment
	nextInput           int // the input that SelectInput prefers if watermarks are equal

	sealedChanges *backend.Changes // of the epoch being committed, or nil

	// The open epoch.
	output           *record.Buffer
	bufferedBytes    int // bytes that operators hold until their Flush
	openFrameBytes   int // bytes in frames not yet in output
	recordCount      int
	isDirty          bool
	isAwaitingCommit bool // an operator has called AwaitCommit

	runningIndex  int            // the operator whose user code ran last
	currentInput  *input         // the input being stepped, if any
	currentRecord *record.Record // the record being processed, if any
	counts        record.Counts
	// sentCounts is Checkpoint.Sent, and savedSentCounts its value when the task opened.
	sentCounts, savedSentCounts map[string][]int64
	countsAtOpen                record.Counts
	busyTime                    time.Duration
	lastWarningAt               int64 // in Unix milliseconds
	hasWarnedOf1970             bool  // the warning about event times in 1970 has been logged
	sequence                    int64 // of the last checkpoint
	uniqueKeyCount              int64 // frames with a unique key that all senders have closed since the task opened
}

// SetLimits changes the task's memory limits.
func (t *Task) SetLimits(limits Limits) {
	t.limits = limits
	t.Store.SetFilterLimit(limits.FilterBytes)
	t.Store.ScratchLimit = limits.CacheBytes / 2
}

// IsFull reports whether the task must be sealed before it can continue.
func (t *Task) IsFull() bool {
	epochBytes := t.output.Size() + t.openFrameBytes + t.bufferedBytes + t.Store.PendingBytes
	return epochBytes >= t.limits.EpochBytes || t.isCacheFull() || t.recordCount >= t.limits.Records || t.isAwaitingCommit
}

// AddBufferedBytes implements operator.Host.
func (t *Task) AddBufferedBytes(delta int) { t.bufferedBytes += delta }

// AwaitCommit implements operator.Host.
func (t *Task) AwaitCommit() {
	t.isAwaitingCommit = true
	t.isDirty = true
}

// isCacheFull reports whether the current generation of the cache, which has two, has reached its half of the limit.
func (t *Task) isCacheFull() bool { return t.Store.CachedBytes >= t.limits.CacheBytes/2 }

// IsDirty reports whether there is anything to commit.
func (t *Task) IsDirty() bool {
	return t.isDirty || t.output.Size() > 0 || t.bufferedBytes > 0 || t.Store.PendingBytes > 0 || t.isCacheFull()
}

// RecordCount returns how many records the open epoch has processed.
func (t *Task) RecordCount() int { return t.recordCount }

// ShouldYield implements operator.Host. A callback that it allows counts like a record.
func (t *Task) ShouldYield() bool {
	if t.shouldPause() {
		return true
	}
	t.recordCount++
	t.isDirty = true
	return false
}

// shouldPause reports whether processing must return to the caller before the next record or callback.
func (t *Task) shouldPause() bool {
	return !t.isYieldDisabled && (t.IsFull() || t.Interrupt.Load()) || t.err != nil || t.Store.Err() != nil
}

// Tick passes the wall clock and the latest progress of the source tasks, which may be nil, and runs the work that is due.
func (t *Task) Tick(now time.Time, progress *watermark.SourceProgress) error {
	return t.runGuarded(func() {
		if t.Stage.Plan.Drain != 0 {
			defer t.updateDrained()
		} else {
			t.now = max(t.now, now.UnixMilli())
			if progress != nil {
				t.applySourceProgress(progress)
			}
		}
		if !t.propagateWatermarks() {
			return
		}
		t.stepLocalSource()
		t.nextTick = record.MaxTime
		for _, op := range t.operators {
			if !op.outputProgress.Ended && !t.needsPropagation {
				op.EnterUserCode()
				t.nextTick = min(t.nextTick, op.Tick(t.now))
			}
		}
		for _, op := range t.operators {
			op.Scope.Meta = nil
			for _, st := range op.Scope.States {
				if !t.IsFull() {
					t.nextTick = min(t.nextTick, st.Sweep())
				}
			}
		}
		t.purgeDroppedState()
	})
}

// purgeDroppedState deletes up to maxStepRecords entries of the states that the job has dropped.
func (t *Task) purgeDroppedState() {
	for budget := maxStepRecords; len(t.droppedStateIDs) > 0; t.droppedStateIDs = t.droppedStateIDs[1:] {
		t.purgeCursor = t.Store.DeleteState(t.droppedStateIDs[0], t.purgeCursor, func() bool {
			budget--
			return budget < 0 || t.IsFull()
		})
		if t.purgeCursor != nil {
			t.nextTick = min(t.nextTick, t.now)
			return
		}
	}
}

// updateDrained records whether the task has no work left. A change makes the epoch dirty, so that it is published.
func (t *Task) updateDrained() {
	_, isReading := t.InputPosition(0)
	isDrained := t.NextTick() > t.now && (t.Stage.Source() == nil || !isReading) &&
		!slices.ContainsFunc(t.operators, func(op *chainedOperator) bool { return op.HasBufferedOutput() })
	if isDrained != t.isDrained {
		t.isDrained = isDrained
		t.isDirty = true
	}
}

// NextTick returns when Tick next has work, in Unix milliseconds. The result is valid until the next Step or Seal.
func (t *Task) NextTick() int64 {
	if in := t.inputs[0]; t.needsPropagation || in.split != nil && !in.progress().Ended {
		return record.MinTime
	}
	if t.Stage.Plan.Drain != 0 && t.nextTick > t.now {
		return record.MaxTime
	}
	return t.nextTick
}

// ID returns the task's name.
func (t *Task) ID() record.TaskID { return record.TaskID{Stage: t.Stage.Name, Partition: t.Partition} }

// Close runs the operators' close hooks. Uncommitted work is discarded.
func (t *Task) Close() {
	for _, op := range slices.Backward(t.operators) {
		if op.isOpen {
			op.runCloseHook()
		}
	}
	if split := t.inputs[0].split; split != nil {
		split.Close()
	}
	t.Store.ReleaseIterator()
}
