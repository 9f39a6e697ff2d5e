package transport

import (
	"context"
	"iter"

	"github.com/millrace-go/millrace/internal/record"
	"github.com/millrace-go/millrace/internal/watermark"
)

// Epoch is a task's work between two seals. It commits atomically, and is immutable once sealed.
type Epoch struct {
	Task record.TaskID
	// Token is canceled when this instance loses the task. The task's runner sets it.
	Token context.Context
	// Checkpoint is written after the epoch's other records.
	Checkpoint record.Outgoing
	// Offsets are committed to the consumer group.
	Offsets []Offset
	// Ended reports whether the task has reached the end of its input.
	Ended bool
	Stats Stats

	// Output has the task's sink records, frames and frame tombstones, and Changes has its state updates.
	Output  *record.Buffer
	Changes Changes
	// NewDeadLetter returns the dead letter for a record of Output that the broker has rejected.
	NewDeadLetter func(outgoing *record.Outgoing, cause error) *record.Outgoing
	// RejectedCount is the number of records that the log replaced with dead letters. Log.Commit sets it.
	RejectedCount int64
}

// Changes is a list of changelog records.
type Changes interface {
	Len() int
	// At returns a nil value for a deletion.
	At(index int) (key, value []byte)
	// Size is the number of bytes held.
	Size() int
}

// Stats has a task's activity at a seal, and its counters since it opened.
type Stats struct {
	watermark.Activity
	record.Counts
}

// Offset is a position to commit.
type Offset struct {
	record.Partition
	record.GroupOffset
	// Trim is true if the records before the offset may be deleted once it is committed.
	Trim bool
}

// FindWriter returns the epoch whose sink wrote outgoing, or nil if no sink did. outgoing must come from IterateOutput
// or IterateRecords on the same epochs.
func FindWriter(epochs []*Epoch, outgoing *record.Outgoing) *Epoch {
	if outgoing.Origin.Operator == 0 {
		return nil
	}
	return epochs[outgoing.Origin.Buffer]
}

// IterateOutput yields the sink records and frames of epochs, interleaved. If all frames of one task preceded those of
// another, receivers would have to keep state for the first task's whole event-time range. It reuses the Outgoing, but
// not its bytes.
func IterateOutput(epochs []*Epoch) iter.Seq[*record.Outgoing] {
	buffers := make([]*record.Buffer, len(epochs))
	for i, epoch := range epochs {
		buffers[i] = epoch.Output
	}
	return record.InterleaveBuffers(buffers...)
}

// Size returns the approximate number of bytes that the epoch writes.
func (epoch *Epoch) Size() int { return epoch.Output.Size() + epoch.Changes.Size() }

// IterateRecords yields the records of IterateOutput, and then the changelog records of epochs. Those are interleaved
// too, so that all changelogs are written concurrently.
func IterateRecords(epochs []*Epoch) iter.Seq[*record.Outgoing] {
	return func(yield func(*record.Outgoing) bool) {
		for outgoing := range IterateOutput(epochs) {
			if !yield(outgoing) {
				return
			}
		}
		const roundCount = 256
		var outgoing record.Outgoing
		for round := range roundCount {
			for _, epoch := range epochs {
				changeCount := epoch.Changes.Len()
				start := changeCount * round / roundCount
				end := changeCount * (round + 1) / roundCount
				for i := start; i < end; i++ {
					outgoing = epoch.Checkpoint
					outgoing.Key, outgoing.Value = epoch.Changes.At(i)
					if !yield(&outgoing) {
						return
					}
				}
			}
		}
	}
}
