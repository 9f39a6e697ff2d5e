package kafkajob

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/millrace-go/millrace/internal/plan"
	"github.com/millrace-go/millrace/internal/record"
	"github.com/millrace-go/millrace/internal/retry"
	"github.com/millrace-go/millrace/internal/transport/kafka/client"
	"github.com/millrace-go/millrace/internal/watermark"
)

// On a cluster without DeleteRecords, an existing repartition topic with cleanup.policy=delete and unlimited retention
// would grow without bound, so the job converts it to cleanup.policy=compact. Kafka's log cleaner discards records
// without a key, which the first release wrote, so the conversion has three steps:
//
//  1. Wait until the current release has committed every task. All later frames have unique keys.
//  2. Read the topic's end offsets, and wait until the job has committed them.
//  3. Change cleanup.policy.
//
// Every instance runs these steps, and starts again after a restart. The change is idempotent.

const (
	conversionPollInterval  = time.Second
	conversionRetryInterval = time.Minute
)

// convertToCompacted sets cleanup.policy=compact on topic once that is safe. It retries until ctx ends.
func (l *Log) convertToCompacted(ctx context.Context, topic plan.Topic) {
	for {
		err := l.waitForEarlierFrames(ctx, topic)
		if err == nil {
			err = l.SetTopicSetting(ctx, topic.Name, "cleanup.policy", "compact")
		}
		if err == nil {
			l.Logger.Info("the cluster does not support DeleteRecords, so a repartition topic is now compacted", "topic", topic.Name)
			return
		}
		if ctx.Err() == nil {
			detail := fmt.Sprintf("the cluster does not support DeleteRecords, and setting cleanup.policy=compact on topic %q failed: %v; "+
				"if the cluster forbids that change, millrace rescale moves the stage to new, compacted topics", topic.Name, err)
			l.Problems.ReportRarely(client.Problem{Kind: client.TrimProblem, Broker: client.NoBroker, Detail: detail})
		}
		if !retry.Sleep(ctx, conversionRetryInterval) {
			return
		}
	}
}

// waitForEarlierFrames returns nil once every frame of topic that may lack a unique key has been consumed.
func (l *Log) waitForEarlierFrames(ctx context.Context, topic plan.Topic) error {
	var taskPartitions, topicPartitions []record.Partition
	for _, id := range l.plan.Tasks() {
		taskPartitions = append(taskPartitions, l.plan.Stage(id.Stage).OffsetCommitPartitions(id.Partition)[0])
	}
	for i := range topic.Partitions {
		topicPartitions = append(topicPartitions, record.Partition{Topic: topic.Name, Index: i})
	}
	err := l.waitForOffsets(ctx, taskPartitions, func(_ record.Partition, committed record.GroupOffset) bool {
		report, _ := watermark.ParseReport(committed.Metadata)
		return report.Sequence > 0 // the first release reports no Sequence
	})
	if err != nil {
		return err
	}
	ends := map[record.Partition]int64{}
	for _, p := range topicPartitions {
		extent, err := l.Extent(ctx, p)
		if err != nil {
			return err
		}
		ends[p] = extent.End
	}
	return l.waitForOffsets(ctx, topicPartitions, func(p record.Partition, committed record.GroupOffset) bool {
		return committed.Offset >= ends[p]
	})
}

// waitForOffsets polls the group's offsets until isExpected returns true for all of partitions.
func (l *Log) waitForOffsets(
	ctx context.Context, partitions []record.Partition, isExpected func(record.Partition, record.GroupOffset) bool,
) error {
	for retry.Sleep(ctx, conversionPollInterval) {
		offsets, err := l.Offsets(ctx, partitions)
		if err != nil || !slices.ContainsFunc(partitions, func(p record.Partition) bool { return !isExpected(p, offsets[p]) }) {
			return err
		}
	}
	return ctx.Err()
}
