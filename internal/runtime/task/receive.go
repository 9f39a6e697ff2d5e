package task

import (
	"encoding/binary"
	"errors"
	"fmt"

	"github.com/millrace-go/millrace/internal/plan"
	"github.com/millrace-go/millrace/internal/record"
	"github.com/millrace-go/millrace/repartition"
)

// processFrame processes a frame, from its first unprocessed entry. It returns false if it had to yield.
func (t *Task) processFrame(in *input, r *record.Record) bool {
	in.Offset = r.Offset
	hasUniqueKey := repartition.IsUniqueKey(r.Key)
	if hasUniqueKey && r.Value == nil {
		return true // the tombstone of a consumed frame
	}
	if !hasUniqueKey && in.cleanup == plan.Compacted {
		t.Stop(in.receiver.Context, errors.New("the topic has cleanup.policy=compact and this frame has no unique key, "+
			"so Kafka may delete unread frames; set cleanup.policy=delete with kafka-configs.sh"))
		return false
	}
	var (
		entry  repartition.Entry
		sender *record.Progress
	)
	if in.frame.Reset(r.Value) == nil {
		// A stage that a new release has removed may have left frames, but no longer holds back the watermark.
		if s := in.frame.Sender; in.merger.Senders[s.Stage] != nil {
			sender = &in.merger.RegisterSenders(s.Stage, s.Partitions)[s.Partition]
		}
	}
	received, missingCount := in.seekReceivedCount(r.Key, sender != nil)
	if missingCount > 0 {
		t.Stop(in.receiver.Context, fmt.Errorf("the topic has lost %d committed records before this frame, as by an unclean leader election, "+
			"or the task's changelog has lost the checkpoint that counted them; run the job under a new name", missingCount))
		return false
	}
	for i := 0; in.frame.Next(&entry); i++ {
		if i < in.Entry {
			continue
		}
		if !t.propagateWatermarks() || t.shouldPause() {
			return false
		}
		in.Entry++
		if entry.Kind != repartition.Record && entry.Kind != repartition.Partial {
			t.needsPropagation = sender != nil && in.merger.UpdateSender(sender, parseProgress(&entry))
			continue
		}
		t.recordCount++
		*received++
		in.meta = record.Meta{Key: entry.Key, Time: entry.Time, IsTombstone: entry.Tombstone, Flags: entry.Flags, Origin: r}
		r.Headers = nil
		if entry.Trace != nil {
			in.trace = record.ParseTrace(in.trace[:0], entry.Trace)
			r.Headers = in.trace
		}
		in.receiver.EnterUserCode()
		in.receiver.recordCount++
		decode := in.decode
		if entry.Kind == repartition.Partial {
			decode = t.dispatchPartial
		}
		if err := decode(&in.meta, entry.Value); err != nil {
			t.Stop(in.receiver.Context, fmt.Errorf("entry %d of the frame cannot be decoded: %w", i, err))
		}
	}
	if err := in.frame.Err(); err != nil {
		t.Stop(in.receiver.Context, fmt.Errorf("%w; only this job may write to its repartition topics", err))
	}
	if hasUniqueKey && in.cleanup != plan.Trimmed {
		// The tombstone commits atomically with the offset after the frame, so a crash neither loses nor leaks the frame.
		t.output.Add(&record.Outgoing{Topic: in.partition.Topic, Route: record.Route(t.Partition), Key: r.Key, Time: record.NoTime})
	}
	return true
}

// dispatchPartial passes an accumulator to the operator whose partialID is in the first 4 bytes of value.
func (t *Task) dispatchPartial(m *record.Meta, value []byte) error {
	if len(value) >= 4 {
		if addPartial := t.partialHandlers[binary.BigEndian.Uint32(value)]; addPartial != nil {
			return addPartial(m, value[4:])
		}
	}
	return errors.New("it is a partial aggregate that no operator of this stage takes")
}

// parseProgress returns the progress that a watermark, loaded or end entry announces.
func parseProgress(entry *repartition.Entry) record.Progress {
	switch entry.Kind {
	case repartition.Watermark:
		return record.Progress{Watermark: entry.Time}
	case repartition.Loaded:
		return record.Progress{Watermark: record.MinTime, Loaded: true}
	}
	return record.MaxProgress
}
