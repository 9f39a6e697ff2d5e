package kafkajob

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/millrace-go/millrace/internal/plan"
	"github.com/millrace-go/millrace/internal/record"
	"github.com/millrace-go/millrace/internal/retry"
	"github.com/millrace-go/millrace/internal/transport/kafka/admin"
	"github.com/millrace-go/millrace/internal/transport/kafka/client"
	"github.com/millrace-go/millrace/internal/transport/kafka/txn"
)

// A replay writes each dead letter to its destination and a marker to the job's replays topic, in one transaction.
// A group's offsets cannot replace the markers: they expire, and cannot represent a filtered subset of the dead letters.

// replaysSuffix is the suffix of the replays topic and of a replay's transactional id.
const replaysSuffix = "replays"

// DeadLetterLog is a snapshot of the offsets of a job's dead-letter topic, so a record that fails again is not visited twice.
type DeadLetterLog struct {
	client   *Client
	plan     *plan.Plan
	spans    []admin.Span
	topicID  record.TopicID
	replayed map[partitionOffset]bool
}

type partitionOffset struct {
	partition int32
	offset    int64
}

// OpenDeadLetters looks up a job's dead letters, which a reset does not delete.
func (c *Client) OpenDeadLetters(ctx context.Context, jobName string) (l *DeadLetterLog, err error) {
	l = &DeadLetterLog{client: c, plan: c.newNameOnlyPlan(jobName), replayed: map[partitionOffset]bool{}}
	topic := l.plan.DeadLetterTopic()
	if err := c.checkJobExists(ctx, jobName, topic); err != nil {
		return nil, err
	}
	if l.spans, err = c.ListSpans(ctx, topic); err != nil {
		return nil, err
	}
	extent, err := c.Extent(ctx, record.Partition{Topic: topic})
	if err != nil {
		return nil, err
	}
	l.topicID = extent.TopicID
	err = l.readMarkers(ctx)
	return l, err
}

func (l *DeadLetterLog) getMarkerPartition() record.Partition {
	return record.Partition{Topic: l.plan.TopicPrefix() + replaysSuffix}
}

// formatMarkerPrefix is the prefix of a marker's key. It has the topic id, so markers do not apply to a recreated topic.
func (l *DeadLetterLog) formatMarkerPrefix() string { return fmt.Sprintf("%x/", l.topicID) }

// readMarkers reads to the high watermark, so it waits for the outcome of a replay in progress.
func (l *DeadLetterLog) readMarkers(ctx context.Context) error {
	existing, _, err := l.client.LookUpTopics(ctx, []string{l.getMarkerPartition().Topic})
	if err != nil || len(existing) == 0 {
		return err
	}
	extent, err := l.client.Extent(ctx, l.getMarkerPartition())
	if err != nil {
		return err
	}
	prefix := l.formatMarkerPrefix()
	spans := []admin.Span{{Partition: l.getMarkerPartition(), Offset: extent.Start, End: extent.End}}
	return l.client.Scan(ctx, spans, func(_ int32, r *record.Record) error {
		suffix, ok := strings.CutPrefix(string(r.Key), prefix)
		if !ok {
			return nil
		}
		var position partitionOffset
		if _, err := fmt.Sscanf(suffix, "%d/%d", &position.partition, &position.offset); err == nil {
			l.replayed[position] = true
		}
		return nil
	}, nil)
}

// ForEach calls visit with each dead letter, oldest first.
func (l *DeadLetterLog) ForEach(ctx context.Context, visit func(r *record.Record, isReplayed bool) error) error {
	return l.client.Scan(ctx, l.spans, func(partition int32, r *record.Record) error {
		return visit(r, l.replayed[partitionOffset{partition, r.Offset}])
	}, nil)
}

// maxReplayTransactionBytes is the size at which a replay commits, since the job cannot read past an open transaction.
const maxReplayTransactionBytes = 1 << 20

// Replay writes the result of convert for each dead letter to one of topics, and returns the number that it committed.
// It skips nil results. A replay fences any other, so no dead letter is sent twice unintentionally.
func (l *DeadLetterLog) Replay(
	ctx context.Context, topics []string, convert func(r *record.Record, isReplayed bool) *record.Outgoing,
) (committedCount int64, err error) {
	committer, err := l.openReplayCommitter(ctx, topics)
	if err != nil {
		return 0, client.ExplainACLError(err, l.plan.JobName)
	}
	var (
		pending                               record.Buffer
		pendingCount, firstOffset, lastOffset int64
		// lastMarker is the marker of the last pending dead letter. It is not in pending.
		lastMarker record.Outgoing
	)
	commit := func() error {
		if pendingCount == 0 || ctx.Err() != nil {
			return ctx.Err()
		}
		if err := committer.CommitRecords(ctx, &pending, lastMarker); err != nil {
			return fmt.Errorf("the dead letters at offsets %d to %d: %w", firstOffset, lastOffset, err)
		}
		committedCount += pendingCount
		pendingCount = 0
		pending = record.Buffer{}
		return nil
	}
	prefix := l.formatMarkerPrefix()
	now := strconv.AppendInt(nil, time.Now().UnixMilli(), 10)
	err = l.client.Scan(ctx, l.spans, func(partition int32, r *record.Record) error {
		outgoing := convert(r, l.replayed[partitionOffset{partition, r.Offset}])
		if outgoing == nil {
			return nil
		}
		if pendingCount == 0 {
			firstOffset = r.Offset
		} else {
			pending.Add(&lastMarker)
		}
		pendingCount++
		lastOffset = r.Offset
		pending.Add(outgoing)
		key := fmt.Appendf(nil, "%s%d/%d", prefix, partition, r.Offset)
		lastMarker = record.Outgoing{Topic: l.getMarkerPartition().Topic, Key: key, Value: now, Time: record.NoTime}
		if pending.Size() < maxReplayTransactionBytes {
			return nil
		}
		return commit()
	}, commit)
	if err == nil {
		err = commit()
	}
	if client.IsAnyOf(err, kerr.ProducerFenced, kerr.InvalidProducerEpoch) {
		committer.Close()
		return committedCount, fmt.Errorf("another replay has fenced this one, or its transaction timed out: %w", err)
	}
	return committedCount, errors.Join(err, committer.VerifyAndClose())
}

// FinishReplayRewrites finishes the rewrite of a transaction marker that an interrupted replay has begun.
// It must precede OpenDeadLetters, which waits for any open transaction in the replays topic.
func (c *Client) FinishReplayRewrites(ctx context.Context, jobName string) error {
	l := &DeadLetterLog{client: c, plan: c.newNameOnlyPlan(jobName)}
	existing, _, err := c.LookUpTopics(ctx, []string{l.getMarkerPartition().Topic})
	if err != nil || len(existing) == 0 {
		return err
	}
	committer, err := l.newReplayCommitter(existing)
	if err != nil {
		return err
	}
	return client.ExplainACLError(committer.FinishRewrites(ctx), jobName)
}

// pollReplayJournal finishes the marker rewrites of replays that were killed, until ctx ends. A failure does not stop
// the job, which may lack the Write ACL on the replay's destination.
func (l *Log) pollReplayJournal(ctx context.Context) {
	journal := record.Partition{Topic: l.plan.TopicPrefix() + replaysSuffix}
	// The topic has a record for each replayed dead letter, so it is read again only after its end offset has changed.
	var checkedEnd int64
	for retry.Sleep(ctx, journalPollInterval) {
		if existing, _, _ := l.DescribeTopics(ctx, journal.Topic); len(existing) == 0 {
			continue
		}
		ends, err := l.ListOffsets(ctx, client.LatestOffset, journal)
		if err == nil && ends[journal] != checkedEnd {
			err = l.FinishReplayRewrites(ctx, l.plan.JobName)
		}
		if err == nil {
			checkedEnd = ends[journal]
		} else if ctx.Err() == nil {
			l.Logger.Warn("finishing the marker rewrites of dead-letter replays failed; run millrace dead-letters --replay",
				"topic", journal.Topic, "error", err)
		}
	}
}

// newReplayCommitter returns a Committer for the topics in existing. Its producer is not open.
func (l *DeadLetterLog) newReplayCommitter(existing map[string]client.TopicMetadata) (*txn.Committer, error) {
	committer, err := txn.NewCommitter(l.client.Client.Client, txn.Config{
		GroupID:       l.plan.JobName,
		ExclusiveID:   l.plan.JobName + "-" + replaysSuffix,
		Journal:       txn.Journal{Topic: l.getMarkerPartition().Topic},
		LacksTopicIDs: lacksTopicIDs(existing),
	})
	if err == nil {
		committer.Topics = replayTopics(slices.Collect(maps.Keys(existing)))
	}
	return committer, err
}

func (l *DeadLetterLog) openReplayCommitter(ctx context.Context, topics []string) (*txn.Committer, error) {
	c := l.client
	markerTopics := []plan.Topic{{Name: l.getMarkerPartition().Topic, Role: plan.ManifestLog, Partitions: 1}}
	existing, brokers, err := c.LookUpTopics(ctx, append(getTopicNames(markerTopics), topics...))
	if err != nil {
		return nil, err
	}
	for _, name := range topics {
		if _, ok := existing[name]; !ok {
			return nil, &admin.TopicNotFoundError{Topic: name}
		}
	}
	if _, err := c.EnsureTopics(ctx, newTopicSpecs(markerTopics), existing, brokers); err != nil {
		return nil, err
	}
	committer, err := l.newReplayCommitter(existing)
	if err != nil {
		return nil, err
	}
	// Another replay may have run during the confirmation prompt.
	for _, step := range []func(context.Context) error{committer.FinishRewrites, committer.Open, l.readMarkers} {
		if err := step(ctx); err != nil {
			committer.Close()
			return nil, err
		}
	}
	return committer, nil
}

// replayTopics implements txn.Topics for the names of the topics that a replay writes.
type replayTopics []string

func (t replayTopics) ListWritten() []string              { return slices.Clone(t) }
func (replayTopics) CheckID(string, record.TopicID) error { return nil }
func (replayTopics) NewMissingError(name string) error    { return &admin.TopicNotFoundError{Topic: name} }
func (replayTopics) ObservePartitionCount(string, int)    {}
func (replayTopics) GetMaxRecordBytes(string) (int, bool) { return 0, false }
