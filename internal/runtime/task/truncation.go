package task

import (
	"cmp"
	"context"
	"fmt"

	"github.com/millrace-go/millrace/changelog"
	"github.com/millrace-go/millrace/internal/record"
	"github.com/millrace-go/millrace/internal/transport"
	"github.com/millrace-go/millrace/internal/watermark"
)

// ShortLogError says that a partition ends before the offset that the job has committed. A stale leader gives the same
// response, so the error may be transient.
type ShortLogError struct{ error }

// checkSequence returns an error if the group's offsets belong to a later commit than the restored checkpoint.
func (r *Recovery) checkSequence(saved changelog.Checkpoint, group record.GroupOffset) error {
	report, isOurs := watermark.ParseReport(group.Metadata)
	switch {
	// The offsets of a source outlive a stage that is removed.
	case !isOurs || cmp.Or(report.Stage, r.Stage.Name) != r.Stage.Name:
	case saved.Inputs == nil:
		return ShortLogError{fmt.Errorf("the job has committed offsets for task %v, but %v has no checkpoint, so the changelog has lost data; "+
			"restore the topic, or run the job under a new name",
			record.TaskID{Stage: r.Stage.Name, Partition: r.Partition}, r.NextPosition().Partition)}
	case report.Sequence > saved.Sequence:
		return ShortLogError{fmt.Errorf("the changelog has lost committed records: %v ends with commit %d, and the group's offsets are those of commit %d, so continuing would repeat output; "+
			"restore the topic, or run the job under a new name",
			r.NextPosition().Partition, saved.Sequence, report.Sequence)}
	}
	return nil
}

// checkNoTombstones returns an error if the compacted partition of in, which has no checkpoint, contains a tombstone.
// The task commits each tombstone with a checkpoint, so that checkpoint was lost. The scan precedes all processing,
// because frames that are not yet compacted precede their tombstones and would repeat output.
func (r *Recovery) checkNoTombstones(ctx context.Context, in *input) error {
	fetcher, ok := r.catalog.(transport.StableOffsetFetcher)
	if !ok {
		return nil
	}
	endOffset, err := fetcher.GetLastStableOffset(ctx, in.partition)
	if err != nil || endOffset <= in.Offset {
		return err
	}
	const bufferBytes = 1 << 20
	start := record.Position{Partition: in.partition, Offset: in.Offset}
	return transport.ReadPartition(ctx, fetcher, start, bufferBytes, func(records []record.Record) (hasMore bool, err error) {
		for i := range records {
			if rec := &records[i]; !rec.IsGap && rec.Value == nil {
				return false, ShortLogError{fmt.Errorf("%v has the tombstone of a consumed frame at offset %d, but %v has no checkpoint, "+
					"so the changelog has lost data; restore the topic, or run the job under a new name",
					in.partition, rec.Offset, r.NextPosition().Partition)}
			}
		}
		return records[len(records)-1].Offset+1 < endOffset, nil
	})
}

// checkLeaderEpoch returns an error if a leader change has truncated records that the task has processed.
func (r *Recovery) checkLeaderEpoch(ctx context.Context, in *input, remedy string) error {
	catalog, ok := r.catalog.(transport.EpochCatalog)
	if !ok || in.LeaderEpoch == 0 {
		return nil
	}
	end, err := catalog.GetEpochEnd(ctx, in.partition, in.LeaderEpoch-1)
	if err != nil || end < 0 || end >= in.Offset {
		return err
	}
	truncation := &transport.TruncatedError{Position: record.Position{Partition: in.partition, Offset: in.Offset}, End: end}
	return fmt.Errorf("%w, so the records between have been lost or replaced; %s", truncation, remedy)
}
