package task

import (
	"github.com/millrace-go/millrace/changelog"
	"github.com/millrace-go/millrace/internal/graph"
	"github.com/millrace-go/millrace/internal/plan"
	"github.com/millrace-go/millrace/internal/record"
	"github.com/millrace-go/millrace/internal/watermark"
	"github.com/millrace-go/millrace/repartition"
)

// maxStepRecords is the approximate limit on records per Step, so that the caller can call Tick or switch inputs.
const maxStepRecords = 2048

// input is a task's read state for one partition.
type input struct {
	changelog.Input
	plan         *plan.Input
	partition    record.Partition
	prerequisite *input
	meta         record.Meta

	// For a source.
	sources            []sourceHandler
	endOffset          int64             // record.MaxTime if it is not bounded
	until              int64             // the plan's Until
	split              graph.SourceSplit // if it is not read from the log
	readBuffer, unread []record.Record

	// For a repartition.
	cleanup  plan.FrameCleanup
	merger   watermark.Merger
	frame    repartition.Reader
	decode   func(*record.Meta, []byte) error
	receiver *chainedOperator
	trace    []record.Header
	// discardedCount absorbs the count of a frame whose sender Received does not track.
	discardedCount int64
	// The offset and the record count at the last updateDensity, and its exponentially decaying sums.
	seenOffset, seenRecords      int64
	recentOffsets, recentRecords float32
}

// sourceHandler is the entry point of one source operator. Several can read the same input.
type sourceHandler struct {
	emit        graph.Handler
	recordCount *int64
}

// isInRange reports whether a record's Kafka timestamp is in the source's range. Producers set timestamps, so they are
// unordered.
func (in *input) isInRange(unixMilli int64) bool {
	return (in.Since == 0 || unixMilli >= in.Since) && (in.until == 0 || unixMilli < in.until)
}

func (in *input) progress() record.Progress {
	switch {
	case in.plan.Source == nil:
		return in.merger.Progress
	case in.Offset >= in.endOffset:
		return record.MaxProgress
	}
	return record.Progress{Watermark: record.MinTime, Loaded: in.Offset >= in.LoadedAt}
}

// isLoaded reports whether a broadcast or a lookup table is ready. In batch mode that requires its end.
func (in *input) isLoaded() bool {
	p := in.progress()
	return p.Ended || p.Loaded && !in.plan.Stage.Plan.Batch
}

// InputPosition returns the next position to read from an input, and false if that input must not be read now.
func (t *Task) InputPosition(input int) (record.Position, bool) {
	in := t.inputs[input]
	isReadable := in.split == nil && in.Offset < in.endOffset && (in.prerequisite == nil || in.prerequisite.isLoaded())
	// A table must load even while the job drains, or the records that wait for it would stay in flight.
	if t.Stage.Plan.Drain != 0 && in.plan.Source != nil {
		isReadable = isReadable && in.Offset < in.LoadedAt && t.Stage.FeedsLookup()
	}
	return record.Position{Partition: in.partition, Offset: in.Offset}, isReadable
}

// SelectInput returns the input to read next: of those that have records, the one furthest behind in event time.
func (t *Task) SelectInput(hasRecords func(input int) bool) (input int, ok bool) {
	lowestWatermark := record.MaxTime
	for n := range t.inputs {
		i := (t.nextInput + n) % len(t.inputs)
		if _, isReadable := t.InputPosition(i); !isReadable || t.isAheadOfBacklog() || !hasRecords(i) {
			continue
		}
		wm := t.inputs[i].progress().Watermark
		if t.inputs[i].plan.IsWatermarkIgnored {
			wm = record.MinTime
		}
		if !ok || wm < lowestWatermark {
			input = i
			lowestWatermark = wm
			ok = true
		}
	}
	t.nextInput = input + 1
	return input, ok
}

// SetEndOffset bounds a source that was not declared bounded.
func (t *Task) SetEndOffset(offset int64) {
	if in := t.inputs[0]; offset < in.endOffset && in.split == nil {
		in.endOffset = offset
		t.needsPropagation = true
	}
}

// Step processes records of one input, and returns how many it has consumed. The caller passes the rest again.
func (t *Task) Step(input int, records []record.Record) (consumedCount int, err error) {
	in := t.inputs[input]
	err = t.runGuarded(func() {
		t.currentInput = in
		t.nextTick = record.MinTime
		t.isDrained = false
		consumedCount = t.processRecords(in, records)
	})
	return consumedCount, err
}

// processRecords processes records until the task must pause, and returns how many it has consumed.
func (t *Task) processRecords(in *input, records []record.Record) (consumedCount int) {
	for start := t.recordCount; consumedCount < len(records) && t.recordCount-start < maxStepRecords; consumedCount++ {
		if !t.propagateWatermarks() || t.shouldPause() {
			return consumedCount
		}
		r := &records[consumedCount]
		t.currentRecord = r
		t.isDirty = true
		switch {
		case r.Offset < in.Offset:
			continue
		case r.IsGap || r.Offset >= in.endOffset:
		case in.plan.Source != nil:
			if in.isInRange(r.Time) {
				t.processSourceRecord(in, r)
			}
		case !t.processFrame(in, r):
			return consumedCount
		}
		becomesLoaded := in.Offset < in.LoadedAt && r.Offset+1 >= in.LoadedAt
		if becomesLoaded || r.Offset+1 >= in.endOffset {
			t.needsPropagation = true
		}
		in.Offset = max(in.Offset, min(r.Offset+1, in.endOffset))
		in.Entry = 0
		in.LeaderEpoch = r.LeaderEpoch
	}
	t.propagateWatermarks()
	return consumedCount
}

func (t *Task) processSourceRecord(in *input, r *record.Record) {
	t.recordCount++
	t.alignment.countBytes(t, len(r.Key)+len(r.Value))
	t.counts.In++
	undecodableBefore := in.Undecodable
	for _, source := range in.sources {
		in.meta = record.Meta{Time: record.NoTime, Origin: r}
		*source.recordCount++
		source.emit(&in.meta, r)
	}
	if in.Undecodable == undecodableBefore && r.Value != nil {
		in.Undecodable = 0 // the count is of consecutive failures
	}
}
