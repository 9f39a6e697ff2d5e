package txn

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace-go/millrace/internal/record"
	"github.com/millrace-go/millrace/internal/retry"
	"github.com/millrace-go/millrace/internal/transport/kafka/client"
)

// sendBatches sends batches to their leaders concurrently, and retries until each is acknowledged. If allowsRejections
// is true, a batch that is rejected for its records is also complete, and keeps its err.
func (p *producer) sendBatches(ctx context.Context, batches []*batch, allowsRejections bool) error {
	// Corruption in transit is transient, so a persistent CORRUPT_MESSAGE is caused by a record.
	const maxCorruptionRetries = 3
	for attempt := 0; ; attempt++ {
		byLeader := map[int32][]*batch{}
		for _, b := range batches {
			byLeader[b.leader] = append(byLeader[b.leader], b)
		}
		var requests sync.WaitGroup
		for broker, brokerBatches := range byLeader {
			requests.Go(func() { p.sendToBroker(ctx, broker, brokerBatches) })
		}
		requests.Wait()
		batches = slices.DeleteFunc(batches, func(b *batch) bool {
			canRetry := errors.Is(b.err, kerr.CorruptMessage) && attempt < maxCorruptionRetries
			return b.err == nil || allowsRejections && isRecordRejection(b.err) && !canRetry
		})
		if len(batches) == 0 {
			return nil
		}
		metadataCache := map[string]client.TopicMetadata{}
		for _, b := range batches {
			if allowsRejections && isRecordRejection(b.err) {
				continue
			}
			if err := p.refreshLeader(ctx, b.partitionWriter, b.err, metadataCache); err != nil {
				return &client.WriteError{Topic: b.Topic, Err: err}
			}
		}
		first := batches[0]
		p.reportRetry(ctx, attempt, client.Problem{Partition: first.Partition, Broker: first.leader}, first.err)
		if !retry.Sleep(ctx, transactionBackoff.Delay(attempt)) {
			return &client.WriteError{Topic: first.Topic, Err: first.err}
		}
	}
}

// refreshLeader updates writer.leader for a retry after the error cause. It returns an error if a retry cannot succeed.
func (p *producer) refreshLeader(
	ctx context.Context, writer *partitionWriter, cause error, metadataCache map[string]client.TopicMetadata,
) (err error) {
	if errors.Is(cause, kerr.ConcurrentTransactions) {
		return nil
	}
	if !client.IsRetriable(cause) {
		return cause
	}
	metadata, ok := metadataCache[writer.Topic]
	if !ok {
		if metadata, err = p.describeTopic(ctx, writer.Topic); err != nil {
			return err
		}
		metadataCache[writer.Topic] = metadata
	}
	if !metadata.ID.Matches(writer.topicID) || int(writer.Index) >= len(metadata.Leaders) {
		return kerr.InconsistentTopicID
	}
	writer.leader = metadata.Leaders[writer.Index].Broker
	return nil
}

// sendToBroker sends batches to broker in one request, and stores each result in its batch.
func (p *producer) sendToBroker(ctx context.Context, broker int32, batches []*batch) {
	req := kmsg.NewPtrProduceRequest()
	req.TransactionID = new(p.transactionalID)
	req.Acks = -1 // all in-sync replicas
	req.TimeoutMillis = int32(client.TransactionTimeout.Milliseconds())
	sent := map[record.Partition]*batch{}
	for _, b := range batches {
		i := slices.IndexFunc(req.Topics, func(t kmsg.ProduceRequestTopic) bool { return t.Topic == b.Topic })
		if i < 0 {
			i = len(req.Topics)
			req.Topics = append(req.Topics, kmsg.ProduceRequestTopic{Topic: b.Topic, TopicID: b.topicID})
		}
		part := kmsg.ProduceRequestTopicPartition{Partition: b.Index, Records: b.encoded}
		req.Topics[i].Partitions = append(req.Topics[i].Partitions, part)
		sent[b.Partition] = b
	}
	resp, err := req.RequestWith(ctx, p.client.Broker(int(broker)))
	for _, b := range batches {
		b.err = cmp.Or(err, client.ErrPartitionOmitted)
	}
	if err != nil {
		return
	}
	p.committer.Throttle.DelayProduce(resp.ThrottleMillis)
	for _, t := range resp.Topics {
		// Responses after client.LastVersionWithTopicNames identify a topic only by its id.
		i := slices.IndexFunc(req.Topics, func(r kmsg.ProduceRequestTopic) bool { return r.TopicID == t.TopicID })
		if t.Topic == "" && i >= 0 {
			t.Topic = req.Topics[i].Topic
		}
		for _, part := range t.Partitions {
			if b, ok := sent[record.Partition{Topic: t.Topic, Index: part.Partition}]; ok {
				b.applyResponse(&part)
			}
		}
	}
}

func (b *batch) applyResponse(resp *kmsg.ProduceResponseTopicPartition) {
	code := kerr.ErrorForCode(resp.ErrorCode)
	if code == nil {
		if b.written.end == 0 {
			b.written = writtenRange{topicID: b.topicID, start: resp.BaseOffset}
		}
		b.err = nil
		b.written.end = resp.BaseOffset + int64(b.recordCount)
		b.written.leader = b.leader
		return
	}
	b.err = client.WithMessage(code, resp.ErrorMessage)
	b.rejections = map[int32]error{}
	for _, rejected := range resp.ErrorRecords {
		if 0 <= rejected.RelativeOffset && rejected.RelativeOffset < b.recordCount {
			b.rejections[rejected.RelativeOffset] = client.WithMessage(code, rejected.ErrorMessage)
		}
	}
}
