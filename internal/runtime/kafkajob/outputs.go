package kafkajob

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/millrace-go/millrace/internal/record"
	"github.com/millrace-go/millrace/internal/retry"
	"github.com/millrace-go/millrace/internal/transport/kafka/client"
)

// An open transaction in an output blocks the output's read_committed consumers while the job continues to commit. Its
// producer may be a process that no longer exists, so every instance polls every output partition.
//
// If the last stable offset is below a high watermark that was read client.HangingTimeout earlier, one transaction has
// been open for that whole time. The two offsets need separate ListOffsets requests, so polls alternate between them.
// A poll sends both only for a partition whose last stable offset was behind at the previous poll.

const (
	outputPollInterval = client.HangingTimeout / 2
	// outputRequestTimeout limits the wait for a partition that has no leader.
	outputRequestTimeout = 3 * time.Second
)

// outputMonitor reports a client.BlockedOutput problem for each blocked partition of topics and selectedTopics.
type outputMonitor struct {
	client    *client.Client
	topics    []string
	pollCount int
	// samples has the high watermarks that the last stable offset is not yet known to have reached.
	samples map[record.Partition]highWatermarkSample

	mu sync.Mutex
	// selectedTopics has the partition count of each written output that is not in topics. The counts come from the
	// committer, because one topic whose ACL has since been removed would make DescribeTopics fail for all.
	selectedTopics map[string]int
}

type highWatermarkSample struct {
	offset int64
	readAt time.Time
}

func newOutputMonitor(c *client.Client, topics []string) *outputMonitor {
	return &outputMonitor{client: c, topics: topics, samples: map[record.Partition]highWatermarkSample{}, selectedTopics: map[string]int{}}
}

// addWrittenTopic includes partitionCount partitions of the output topic name in all later polls.
func (m *outputMonitor) addWrittenTopic(name string, partitionCount int) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if !slices.Contains(m.topics, name) {
		m.selectedTopics[name] = partitionCount
	}
}

// getSelectedTopics returns a copy of m.selectedTopics.
func (m *outputMonitor) getSelectedTopics() map[string]int {
	m.mu.Lock()
	defer m.mu.Unlock()
	return maps.Clone(m.selectedTopics)
}

// runPolls polls every outputPollInterval until ctx ends.
func (m *outputMonitor) runPolls(ctx context.Context) {
	for retry.Sleep(ctx, outputPollInterval) {
		m.pollOffsets(ctx, time.Now())
	}
}

func (m *outputMonitor) pollOffsets(ctx context.Context, now time.Time) {
	sampledPartitions := slices.Collect(maps.Keys(m.samples))
	if m.pollCount%2 == 0 {
		m.sampleHighWatermarks(ctx, now)
	}
	m.pollCount++
	for partition, stableOffset := range m.queryLatestOffsets(ctx, client.ReadCommitted, sampledPartitions) {
		switch sample := m.samples[partition]; {
		case stableOffset >= sample.offset:
			delete(m.samples, partition)
			m.client.Problems.Clear(client.BlockedOutput, partition)
		case now.Sub(sample.readAt) >= client.HangingTimeout:
			m.client.Problems.Report(client.Problem{
				Kind: client.BlockedOutput, Partition: partition, Offset: stableOffset, Broker: client.NoBroker, Detail: client.HangingDetail,
			}, 0)
		}
	}
}

// sampleHighWatermarks adds a sample for each partition that has none.
func (m *outputMonitor) sampleHighWatermarks(ctx context.Context, now time.Time) {
	describeCtx, cancel := context.WithTimeout(ctx, outputRequestTimeout)
	defer cancel()
	topics, _, err := m.client.DescribeTopics(describeCtx, m.topics...)
	if err != nil {
		m.client.Logger.Debug("listing the partitions of the outputs failed", "error", err)
	}
	partitionCounts := m.getSelectedTopics()
	for name, topic := range topics {
		partitionCounts[name] = len(topic.Leaders)
	}
	var partitions []record.Partition
	for name, partitionCount := range partitionCounts {
		for index := range int32(partitionCount) {
			partitions = append(partitions, record.Partition{Topic: name, Index: index})
		}
	}
	for partition, offset := range m.queryLatestOffsets(ctx, client.ReadUncommitted, partitions) {
		// A lower high watermark means that the partition was truncated or recreated.
		if sample, isSampled := m.samples[partition]; !isSampled || offset < sample.offset {
			m.samples[partition] = highWatermarkSample{offset: offset, readAt: now}
		}
	}
}

// queryLatestOffsets omits the partitions whose request fails. A later poll repeats them.
func (m *outputMonitor) queryLatestOffsets(ctx context.Context, isolation int8, partitions []record.Partition) map[record.Partition]int64 {
	if len(partitions) == 0 {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, outputRequestTimeout)
	defer cancel()
	query := client.OffsetQuery{Isolation: isolation, LeaderEpoch: client.AnyEpoch, Timestamp: client.LatestOffset}
	offsets, err := m.client.QueryOffsets(ctx, query, partitions...)
	if err != nil {
		m.client.Logger.Debug("listing the offsets of the outputs failed", "isolation", isolation, "error", err)
	}
	return offsets
}
