package txn

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace-go/millrace/internal/record"
	"github.com/millrace-go/millrace/internal/transport/kafka/client"
)

// Any one of these shows that a producer's last transaction in a partition is closed:
//
//  1. The last stable offset has passed its records. This is the cheapest, but an older open transaction blocks it.
//  2. DescribeProducers lists no open transaction of the producer. This needs Read, which a job may lack on its outputs.
//  3. The coordinator has completed it, and has seen the same leader in the same epoch since before it ended.

const (
	backgroundCheckTimeout = time.Second
	// cancelCheckDelay lets a responsive broker answer first, because kgo closes the connection of a canceled request.
	cancelCheckDelay = 50 * time.Millisecond
	// denialExpiry is how long a denied DescribeProducers is not repeated, to keep it out of the brokers' audit logs.
	denialExpiry = time.Minute
)

var lastStableOffsetQuery = client.OffsetQuery{
	Isolation:   client.ReadCommitted,
	LeaderEpoch: client.AnyEpoch,
	Timestamp:   client.LatestOffset,
}

// leaderView is a partition's leader as a transaction coordinator sees it.
type leaderView struct {
	hasLeader   bool
	coordinator int32
	leader      client.PartitionLeader
}

func (c *Committer) canCheckMarkers() bool {
	return c.APIs.Supports(kmsg.DescribeProducers) && c.APIs.Supports(kmsg.DescribeTransactions)
}

// startMarkerCheck checks the last commit's markers while the producer is idle. verifyMarkers repeats whatever fails here.
func (p *producer) startMarkerCheck() {
	written := p.uncheckedWrites
	p.uncheckedWrites = nil
	if written == nil || !p.committer.canCheckMarkers() {
		return
	}
	ctx, cancel := context.WithTimeout(context.Background(), backgroundCheckTimeout)
	p.cancelMarkerCheck = cancel
	p.markerCheck.Go(func() {
		defer cancel()
		p.checkStableOffsets(ctx, written)
		if _, err := p.checkMarkers(ctx, p.markers.added); err != nil {
			p.committer.Logger.Debug("a transaction's markers are not verified yet", "error", err)
		}
	})
}

// stopMarkerCheck returns once the goroutine of startMarkerCheck has ended. It cancels the check after cancelCheckDelay.
func (p *producer) stopMarkerCheck() {
	if p.cancelMarkerCheck == nil {
		return
	}
	timer := time.AfterFunc(cancelCheckDelay, p.cancelMarkerCheck)
	p.markerCheck.Wait()
	timer.Stop()
	p.cancelMarkerCheck = nil
}

// checkStableOffsets marks the last transaction as closed where the last stable offset has passed it. It addresses the
// leaders in written directly, because kgo would first request metadata.
func (p *producer) checkStableOffsets(ctx context.Context, written map[record.Partition]writtenRange) {
	byLeader := map[int32][]record.Partition{}
	for _, partition := range p.markers.excludeClosed(p.markers.added) {
		leader := written[partition].leader
		byLeader[leader] = append(byLeader[leader], partition)
	}
	var requests sync.WaitGroup
	for broker, partitions := range byLeader {
		requests.Go(func() {
			req := client.NewListOffsetsRequest(lastStableOffsetQuery, partitions)
			resp, err := req.RequestWith(ctx, p.client.Broker(int(broker)))
			if err != nil {
				return
			}
			stableOffsets := map[record.Partition]int64{}
			_ = client.CollectOffsets(resp, stableOffsets) // a partition with an error stays unverified
			for _, partition := range partitions {
				state := p.markers.states[partition]
				state.isClosed = stableOffsets[partition] >= state.closingOffset
			}
		})
	}
	requests.Wait()
}

// checkMarkers marks the producer's last transaction as closed in each of partitions where it is, and returns the open
// transactions. With an error, the result may be incomplete.
func (p *producer) checkMarkers(ctx context.Context, partitions []record.Partition) ([]openTransaction, error) {
	unverified := p.markers.excludeClosed(partitions)
	isDenied := func(partition record.Partition) bool {
		return time.Since(p.readDeniedAt[partition.Topic]) < denialExpiry
	}
	open, err := p.describeOpenTransactions(ctx, slices.DeleteFunc(slices.Clone(unverified), isDenied))
	if err != nil {
		return open, err
	}
	undescribed := slices.DeleteFunc(p.markers.excludeClosed(unverified), func(partition record.Partition) bool {
		return slices.ContainsFunc(open, func(t openTransaction) bool { return t.Partition == partition })
	})
	inferred, err := p.inferOpenTransactions(ctx, undescribed)
	return append(open, inferred...), err
}

// describeOpenTransactions is checkMarkers by DescribeProducers. It skips topics without the Read ACL.
func (p *producer) describeOpenTransactions(ctx context.Context, partitions []record.Partition) (open []openTransaction, _ error) {
	if len(partitions) == 0 {
		return nil, nil
	}
	req := kmsg.NewPtrDescribeProducersRequest()
	for name, indexes := range client.GroupByTopic(partitions) {
		req.Topics = append(req.Topics, kmsg.DescribeProducersRequestTopic{Topic: name, Partitions: indexes})
	}
	resp, err := req.RequestWith(ctx, p.client)
	if err != nil {
		return nil, err
	}
	var partitionErr error
	for _, t := range resp.Topics {
		for _, part := range t.Partitions {
			err := kerr.ErrorForCode(part.ErrorCode)
			if errors.Is(err, kerr.TopicAuthorizationFailed) {
				p.readDeniedAt[t.Topic] = time.Now()
				continue
			}
			if err != nil {
				partitionErr = cmp.Or[error](partitionErr, &client.WriteError{Topic: t.Topic, Err: err})
				continue
			}
			partition := record.Partition{Topic: t.Topic, Index: part.Partition}
			i := slices.IndexFunc(part.ActiveProducers, func(active kmsg.DescribeProducersResponseTopicPartitionActiveProducer) bool {
				return active.ProducerID == p.producerID && active.CurrentTxnStartOffset >= 0
			})
			p.markers.getState(partition).isClosed = i < 0
			if i >= 0 {
				start := record.Position{Partition: partition, Offset: part.ActiveProducers[i].CurrentTxnStartOffset}
				open = append(open, openTransaction{Position: start, isCertain: true})
			}
		}
	}
	return open, partitionErr
}

// inferOpenTransactions is checkMarkers by last stable offsets and leader views, which need only the Describe ACL.
func (p *producer) inferOpenTransactions(ctx context.Context, partitions []record.Partition) (open []openTransaction, _ error) {
	if len(partitions) == 0 {
		return nil, nil
	}
	if err := p.updateLeaderViews(ctx, partitions); err != nil {
		return nil, err
	}
	if err := p.loadClosingOffsets(ctx, partitions); err != nil {
		return nil, err
	}
	stableOffsets, err := p.committer.QueryOffsets(ctx, lastStableOffsetQuery, partitions...)
	if err != nil {
		return nil, err
	}
	for _, partition := range partitions {
		state := p.markers.states[partition]
		stable := record.Position{Partition: partition, Offset: stableOffsets[partition]}
		isOwnTransaction := stable.Offset == state.firstOffset
		state.isClosed = stable.Offset >= state.closingOffset || state.isViewContinuous && !isOwnTransaction
		if !state.isClosed {
			open = append(open, openTransaction{Position: stable, isCertain: isOwnTransaction})
		}
	}
	return open, nil
}

// loadClosingOffsets sets each unknown closingOffset to the partition's high watermark.
func (p *producer) loadClosingOffsets(ctx context.Context, partitions []record.Partition) error {
	unbounded := slices.DeleteFunc(slices.Clone(partitions), func(partition record.Partition) bool {
		return p.markers.states[partition].closingOffset != unknownOffset
	})
	if len(unbounded) == 0 {
		return nil
	}
	ends, err := p.committer.ListOffsets(ctx, client.LatestOffset, unbounded...)
	for partition, end := range ends {
		p.markers.getState(partition).closingOffset = end
	}
	return err
}

// updateLeaderViews reads the metadata by which the coordinator routes markers. It fails until the coordinator has sent
// all of the producer's markers.
func (p *producer) updateLeaderViews(ctx context.Context, partitions []record.Partition) error {
	coordinator, err := p.checkCompleted(ctx)
	if err != nil {
		return err
	}
	names := slices.Collect(maps.Keys(client.GroupByTopic(partitions)))
	topics, _, err := client.DescribeTopics(ctx, p.client.Broker(int(coordinator)), names...)
	if err != nil {
		return err
	}
	for _, partition := range partitions {
		var view leaderView
		leaders := topics[partition.Topic].Leaders
		if int(partition.Index) < len(leaders) {
			leader := leaders[partition.Index]
			view = leaderView{hasLeader: leader.Broker != client.NoBroker, coordinator: coordinator, leader: leader}
		}
		state := p.markers.states[partition]
		state.isViewContinuous = state.isViewContinuous && view.hasLeader && view == state.view
		state.view = view
	}
	return nil
}

// waitForCompletion waits until the coordinator has written the producer's markers.
func (p *producer) waitForCompletion(ctx context.Context) error {
	return p.retryRequest(ctx, func() error {
		_, err := p.checkCompleted(ctx)
		return err
	})
}

// checkCompleted returns ConcurrentTransactions while the coordinator is still writing the producer's markers.
func (p *producer) checkCompleted(ctx context.Context) (coordinator int32, _ error) {
	req := kmsg.NewPtrDescribeTransactionsRequest()
	req.TransactionalIDs = []string{p.transactionalID}
	for _, shard := range p.client.RequestSharded(ctx, req) {
		if shard.Err != nil {
			return 0, shard.Err
		}
		for _, state := range shard.Resp.(*kmsg.DescribeTransactionsResponse).TransactionStates {
			if err := kerr.ErrorForCode(state.ErrorCode); err != nil {
				return 0, err
			}
			if !strings.HasPrefix(state.State, "Prepare") {
				return shard.Meta.NodeID, nil
			}
		}
	}
	return 0, kerr.ConcurrentTransactions
}
