package task

import (
	"cmp"
	"context"
	"fmt"

	"github.com/millrace-go/millrace/changelog"
	"github.com/millrace-go/millrace/internal/plan"
	"github.com/millrace-go/millrace/internal/record"
	"github.com/millrace-go/millrace/internal/watermark"
)

// resolveStartOffset sets the offset at which in resumes. The checkpoint is authoritative. groupOffset, which may be nil,
// only shows whether an external tool has moved the offset.
func (r *Recovery) resolveStartOffset(ctx context.Context, in *input, saved changelog.Checkpoint, groupOffset *record.GroupOffset) error {
	var isResumed, isMoved bool
	in.Input, isResumed = saved.Inputs[in.partition.Topic]
	if groupOffset != nil {
		_, isOurs := watermark.ParseReport(groupOffset.Metadata)
		isMoved = !isOurs
	}
	source := in.plan.Source
	if source != nil && in.Progress.Ended && !source.Bounded && !r.Stage.Plan.MayEnd {
		return fmt.Errorf("%v was read to its end as a bounded source, and the job's timers and end hooks have run; "+
			"to read on, run the job under a new name", in.partition)
	}
	if source != nil && source.Local != nil {
		r.openLocalSource(in)
		return nil
	}
	extent, err := r.catalog.Extent(ctx, in.partition)
	if err != nil {
		return err
	}
	if isResumed && in.TopicID != extent.TopicID && (r.Stage.Plan.AcceptNewTopicIDs || extent.TopicID.Matches(in.TopicID)) {
		in.TopicID = extent.TopicID
		in.LeaderEpoch = 0
	}
	if source == nil {
		if err := r.openRepartition(in, isResumed, extent); err != nil {
			return err
		}
		if !isResumed && in.cleanup != plan.Trimmed {
			return r.checkNoTombstones(ctx, in)
		}
		return r.checkLeaderEpoch(ctx, in, "run the job under a new name")
	}
	in.until = source.Until
	if !isResumed {
		if err := r.pinSourceOffsets(ctx, in, extent); err != nil {
			return err
		}
	}
	if isMoved && (groupOffset.Offset != in.Offset || in.TopicID != extent.TopicID) {
		if r.Stage.Plan.IsStateful() && !r.AcceptMovedOffsets {
			return fmt.Errorf("the group's offset in %v was set to %d from outside the job, which is at %d; "+
				"following it would skip records or count them twice. Set it back, or start with -accept-moved-offsets",
				in.partition, groupOffset.Offset, in.Offset)
		}
		r.Logger.Warn("following an offset that was moved", "topic", in.partition.Topic, "from", in.Offset, "to", groupOffset.Offset)
		in.Offset = groupOffset.Offset
		in.TopicID = extent.TopicID
		in.LoadedAt = min(in.LoadedAt, extent.End)
		in.Undecodable = 0
		in.LeaderEpoch = 0
	}
	if source.Bounded && !r.Stage.Plan.MayEnd {
		in.endOffset = in.LoadedAt
	}
	if err := checkSourceOffset(in, extent); err != nil || in.Offset >= in.endOffset {
		return err
	}
	return r.checkLeaderEpoch(ctx, in, movedOffsetRemedy)
}

// pinSourceOffsets sets a source's start offset, and its end offset (LoadedAt), at the task's first start.
func (r *Recovery) pinSourceOffsets(ctx context.Context, in *input, extent record.Extent) error {
	in.TopicID = extent.TopicID
	in.Offset = extent.Start
	in.LoadedAt = extent.End
	in.Since = r.Stage.Since
	switch {
	// A partition that was added after the job's first start is read from its beginning, or not at all by a bounded source.
	case r.Partition >= r.Stage.InitialTaskCount:
		in.LoadedAt = extent.Start
	case in.plan.Source.Start == record.MaxTime && in.Since == 0:
		in.Offset = extent.End
	default:
		// A version 1 manifest has no Since.
		start := cmp.Or(in.Since, in.plan.Source.Start)
		if start <= 0 {
			break
		}
		offset, err := r.catalog.OffsetAt(ctx, in.partition, start)
		if err != nil {
			return err
		}
		if offset < 0 {
			offset = extent.End
		}
		in.Offset = min(offset, extent.End)
	}
	in.First = in.Offset
	return nil
}

const movedOffsetRemedy = "to continue without them, move the group's offset with kafka-consumer-groups.sh --reset-offsets " +
	"while the job is stopped, and start it with -accept-moved-offsets"

// checkSourceOffset returns an error if the partition no longer has the records that in must read next.
func checkSourceOffset(in *input, extent record.Extent) error {
	switch {
	case in.Offset >= in.endOffset:
	case in.TopicID != extent.TopicID:
		return fmt.Errorf("topic %q was deleted and made again, so any records past offset %d of partition %d are gone; %s",
			in.partition.Topic, in.Offset, in.partition.Index, movedOffsetRemedy)
	case in.Offset < extent.Start:
		return fmt.Errorf("%v was truncated: the job is at offset %d, and the records from there to %d were deleted unread; %s",
			in.partition, in.Offset, extent.Start-1, movedOffsetRemedy)
	case in.Offset > extent.End:
		return ShortLogError{fmt.Errorf("%v has lost records: the job is at offset %d, and the partition ends at %d; %s",
			in.partition, in.Offset, extent.End, movedOffsetRemedy)}
	}
	return nil
}

// openRepartition checks the offset of a repartition input, and restores the progress of its senders.
func (r *Recovery) openRepartition(in *input, isResumed bool, extent record.Extent) error {
	if !isResumed {
		in.TopicID = extent.TopicID
		in.Progress = record.MinProgress
	}
	in.cleanup = r.Stage.Plan.FrameCleanup[in.partition.Topic]
	// A broker may advance the log start offset over the tombstones, markers and aborted records that compaction has
	// removed. Compaction keeps each unread or partly read frame; seekReceivedCount detects one that was deleted otherwise.
	if in.cleanup != plan.Trimmed && in.TopicID == extent.TopicID && in.Offset < extent.Start && in.Entry == 0 {
		in.Offset = extent.Start
		in.LeaderEpoch = 0
		in.HasExactCounts = true
	}
	// A task that starts at offset 0 counts every frame. The log start offset of a trimmed topic already reveals a loss.
	if in.cleanup != plan.Trimmed && in.Offset == 0 && in.Entry == 0 {
		in.HasExactCounts = true
	}
	if in.TopicID != extent.TopicID || in.Offset < extent.Start || in.Offset > extent.End {
		err := fmt.Errorf("%v has lost records in flight: the job is at offset %d, and the topic was made again or holds only offsets %d to %d; "+
			"run the job under a new name to start it with empty state",
			in.partition, in.Offset, extent.Start, extent.End)
		if in.TopicID == extent.TopicID {
			return ShortLogError{err} // a truncated changelog puts the offset before the start
		}
		return err
	}
	in.merger = watermark.Merger{Progress: in.Progress, Senders: map[string][]record.Progress{}}
	for _, s := range in.plan.Senders {
		in.merger.Senders[s.Name] = in.Senders[s.Name]
		in.merger.RegisterSenders(s.Name, s.TaskCount())
	}
	return nil
}
