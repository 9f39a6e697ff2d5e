package task

// This file seals epochs, and applies them to the local store after their commit.
//
// Steps:
//  1. Seal flushes each operator in topological order, so that what one emits reaches the Flush of the next.
//  2. It writes the state caches back to the store, and seals the store's changes.
//  3. buildEpoch collects the output, the changes, the checkpoint and the group offsets, and starts the next epoch.
//  4. The caller commits the epoch in one transaction, and then calls Committed.
//
// Invariants:
//   - A sealed epoch does not change, although the task continues to process records.
//   - Its checkpoint has the input positions and watermarks that correspond exactly to its output and changes.
//   - A seal can occur inside a frame, or while an operator is firing. The task resumes there, also after a restart.
//   - The local store receives only committed changes.

import (
	"github.com/millrace-go/millrace/changelog"
	"github.com/millrace-go/millrace/internal/plan"
	"github.com/millrace-go/millrace/internal/record"
	"github.com/millrace-go/millrace/internal/transport"
)

// Seal ends the open epoch and returns it. Committed must have been called for the previous one.
func (t *Task) Seal() (*transport.Epoch, error) {
	var epoch *transport.Epoch
	err := t.runGuarded(func() {
		isPropagated := t.resumeFiring(nil)
		for _, op := range t.operators {
			isPropagated = isPropagated && op.propagateProgress(t)
			// Flush emits the buffered records, so downstream operators must first finish firing. Only a watermark
			// generated downstream of op can have started such a firing.
			t.isYieldDisabled = op.HasBufferedOutput()
			if t.isYieldDisabled {
				t.resumeFiring(op)
			}
			t.isYieldDisabled = false
			op.EnterUserCode()
			op.Flush()
			// Buffered records were holding back the operator's output watermark, so propagate it again.
			isPropagated = isPropagated && op.propagateProgress(t)
		}
		t.needsPropagation = !isPropagated
		t.nextTick = record.MinTime
		shouldEvict := t.isCacheFull()
		for _, st := range t.states {
			st.Flush(shouldEvict)
		}
		if shouldEvict {
			t.Store.ResetCachedBytes()
		}
		epoch = t.buildEpoch()
	})
	return epoch, err
}

// buildEpoch returns the open epoch, with its checkpoint and offsets, and starts an empty one.
func (t *Task) buildEpoch() *transport.Epoch {
	t.sequence++
	report := t.buildReport()
	report.Sequence = t.sequence
	t.sealedChanges = t.Store.Seal()
	epoch := &transport.Epoch{
		Task: t.ID(), Ended: report.Ended,
		Stats:  transport.Stats{Activity: report.Activity, Counts: t.counts.Sub(t.countsAtOpen)},
		Output: t.output, Changes: t.sealedChanges, NewDeadLetter: t.newOutputDeadLetter,
	}
	checkpoint := changelog.Checkpoint{
		Inputs: map[string]changelog.Input{}, Operators: map[string]changelog.Operator{},
		Counts: t.counts, Sequence: t.sequence,
	}
	t.saveRecordCounts(&checkpoint, &report)
	metadata := report.Metadata()
	for i, p := range t.Stage.OffsetCommitPartitions(t.Partition) {
		in := t.inputs[i]
		in.Progress = in.progress()
		in.Senders = in.merger.Senders
		checkpoint.Inputs[in.partition.Topic] = in.Input
		isTrimmed := in.plan.Source == nil && in.cleanup == plan.Trimmed
		offset := transport.Offset{Partition: p, Offset: in.Offset, Metadata: metadata, Trim: isTrimmed}
		if in.split != nil {
			offset.Offset = t.storePosition.Offset // a local source commits on its changelog partition
		}
		epoch.Offsets = append(epoch.Offsets, offset)
	}
	for _, op := range t.operators {
		if saved, ok := op.buildCheckpoint(); ok {
			checkpoint.Operators[op.plan.ID] = saved
		}
	}
	value, err := checkpoint.Append(nil)
	t.Store.Fail(err)
	epoch.Checkpoint = record.Outgoing{
		Topic: t.Stage.ChangelogTopic(), Route: record.Route(t.Partition), Time: record.NoTime,
		Key: []byte(changelog.CheckpointKey), Value: value,
	}
	t.output = new(record.Buffer)
	t.recordCount = 0
	t.isDirty = false
	t.isAwaitingCommit = false
	t.bufferedBytes = 0
	return epoch
}

// Committed writes a committed epoch to the local store, even if the task has failed since it was sealed.
// changelogEnd is the offset after its checkpoint.
func (t *Task) Committed(epoch *transport.Epoch, changelogEnd int64) error {
	epoch.Output.Release()
	if epoch.RejectedCount > 0 {
		t.counts.Failed += epoch.RejectedCount
		t.isDirty = true
	}
	t.storePosition.Offset = max(t.storePosition.Offset, changelogEnd)
	t.storePosition.CaughtUpAt = t.now
	t.Store.ApplyCommitted(t.sealedChanges, epoch.Checkpoint.Value, t.storePosition)
	t.sealedChanges = nil
	return t.runGuarded(func() {
		for _, op := range t.operators {
			op.Committed()
		}
	})
}
