package admin

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/millrace-go/millrace/internal/record"
	"github.com/millrace-go/millrace/internal/transport/kafka/client"
	"github.com/millrace-go/millrace/repartition"
)

// Writer sends a tool's records to topics that exist.
type Writer struct {
	client       *kgo.Client
	topics       map[string]topicLimits
	writtenCount atomic.Int64
	firstError   atomic.Pointer[client.WriteError]
}

type topicLimits struct{ partitionCount, maxBatchBytes int }

// partitioner follows the record.Route that a record carries in its Partition.
var partitioner = kgo.BasicConsistentPartitioner(func(string) func(*kgo.Record, int) int {
	return func(r *kgo.Record, n int) int {
		return int(record.Route(r.Partition).Partition(r.Key, int32(n), repartition.Partition))
	}
})

// NewWriter returns a Writer for topics.
func (c *Client) NewWriter(ctx context.Context, topics ...string) (w *Writer, err error) {
	w = &Writer{topics: map[string]topicLimits{}}
	for _, topic := range topics {
		partitionCount, err := c.readPartitionCount(ctx, topic)
		if err != nil {
			return nil, err
		}
		w.topics[topic] = topicLimits{partitionCount, c.readMaxBatchBytes(ctx, topic)}
	}
	w.client, err = c.NewKgoClient(
		kgo.RecordPartitioner(partitioner),
		kgo.MaxBufferedRecords(48<<10),
		kgo.MaxBufferedBytes(4*record.MaxBatchBytes),
		kgo.ProducerBatchMaxBytesFn(w.getMaxBatchBytes),
	)
	return w, err
}

func (w *Writer) getMaxBatchBytes(topic string) int32 {
	if limits, ok := w.topics[topic]; ok {
		return int32(limits.maxBatchBytes)
	}
	return client.DefaultBatchBytes
}

// readMaxBatchBytes returns topic's max.message.bytes, or Kafka's default if the client may not describe its settings.
func (c *Client) readMaxBatchBytes(ctx context.Context, topic string) int {
	described, _ := c.NewAdminClient().DescribeTopicConfigs(ctx, topic)
	for _, resource := range described {
		for _, config := range resource.Configs {
			maxBytes, err := strconv.Atoi(config.MaybeValue())
			if err == nil && config.Key == "max.message.bytes" {
				return min(max(maxBytes, 2*client.BatchOverhead), record.MaxBatchBytes)
			}
		}
	}
	return client.DefaultBatchBytes
}

// Write queues a copy of outgoing. It also fails once the brokers have rejected an earlier record.
func (w *Writer) Write(ctx context.Context, outgoing *record.Outgoing) error {
	limits := w.topics[outgoing.Topic]
	maxRecordBytes := limits.maxBatchBytes - client.BatchOverhead
	switch {
	case outgoing.Size() > maxRecordBytes:
		return fmt.Errorf("the record takes %d bytes, and topic %q accepts at most %d", outgoing.Size(), outgoing.Topic, maxRecordBytes)
	case int(outgoing.Route) >= limits.partitionCount:
		return fmt.Errorf("topic %q has partitions 0 to %d, and no partition %d", outgoing.Topic, limits.partitionCount-1, outgoing.Route)
	}
	r := &kgo.Record{
		Topic:     outgoing.Topic,
		Partition: int32(outgoing.Route),
		Key:       bytes.Clone(outgoing.Key),
		Value:     bytes.Clone(outgoing.Value),
	}
	if outgoing.Time != record.NoTime {
		r.Timestamp = time.UnixMilli(outgoing.Time)
	}
	for _, header := range outgoing.Headers {
		r.Headers = append(r.Headers, kgo.RecordHeader{Key: strings.Clone(header.Key), Value: bytes.Clone(header.Value)})
	}
	w.client.Produce(ctx, r, w.recordResult)
	return w.getError()
}

func (w *Writer) recordResult(r *kgo.Record, err error) {
	if err != nil {
		w.firstError.CompareAndSwap(nil, &client.WriteError{Topic: r.Topic, Err: err})
	} else {
		w.writtenCount.Add(1)
	}
}

func (w *Writer) getError() error {
	switch writeErr := w.firstError.Load(); {
	case writeErr == nil:
		return nil
	case errors.Is(writeErr, kerr.TopicAuthorizationFailed):
		return fmt.Errorf("an ACL is missing: this needs Write on topic %q (%w)", writeErr.Topic, writeErr.Err)
	default:
		return writeErr
	}
}

// Flush waits for the queued records, and returns the total number of records that the brokers have acknowledged.
func (w *Writer) Flush(ctx context.Context) (written int64, err error) {
	if err = w.client.Flush(ctx); err == nil {
		err = w.getError()
	}
	return w.writtenCount.Load(), err
}

// Close drops the queued records.
func (w *Writer) Close() { w.client.Close() }
