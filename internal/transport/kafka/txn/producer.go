package txn

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/kversion"

	"github.com/millrace-go/millrace/internal/record"
	"github.com/millrace-go/millrace/internal/retry"
	"github.com/millrace-go/millrace/internal/transport/kafka/client"
)

var errProducerNotOpen = errors.New("the producer is not open")

// producer is one of an instance's two transactional producers.
//
// It sends raw requests, because kgo's producer locks, queues and acknowledges each record, whereas a transaction's
// records are all available at once and succeed or fail together. After an error it is closed and reopened.
type producer struct {
	committer *Committer
	// transactionalID ends with the index in Committer.producers, until replaceProducerID.
	transactionalID string
	// isExclusive makes initProducerID fail once another process has used transactionalID, instead of fencing it.
	isExclusive bool
	client      *kgo.Client
	// usesTransactionsV2 reports whether the cluster has transaction version 2, in which a write adds its partition to
	// the transaction, and each transaction has its own producer epoch.
	usesTransactionsV2 bool

	producerID         int64
	epoch              int16
	sequences          map[record.Partition]int32
	transactionTimeout time.Duration
	// hasUnansweredRequest reports whether a request of this producer epoch got no response, and so may still reach a
	// broker.
	hasUnansweredRequest atomic.Bool

	markers markerTracker
	// retiredMarkers has the trackers of earlier producer ids that have unverified transactions.
	retiredMarkers []markerTracker
	// rewrite is the marker rewrite that has begun and not finished, or nil.
	rewrite *markerRewrite
	// uncheckedWrites has the last commit's offset ranges, until startMarkerCheck takes them.
	uncheckedWrites map[record.Partition]writtenRange
	// markerCheck tracks the goroutine of startMarkerCheck, which has exclusive use of the producer while it runs.
	markerCheck       sync.WaitGroup
	cancelMarkerCheck context.CancelFunc
	// readDeniedAt is the time of the last denied DescribeProducers request, by topic.
	readDeniedAt map[string]time.Time
}

func (c *Committer) formatTransactionalID(suffix uint64) string {
	return fmt.Sprintf("%s-%s-%d", c.config.GroupID, c.config.InstanceID, suffix)
}

// open creates the client, and fences any earlier producer with the same transactional id.
func (p *producer) open(ctx context.Context) error {
	err := p.committer.Retry(ctx, "starting transactional producer "+p.transactionalID, func() error {
		if err := p.connect(ctx); err != nil {
			return err
		}
		// initProducerID would abort an unfinished rewrite.
		if err := p.runRewrite(ctx); err != nil {
			return err
		}
		// If InitProducerID aborts a transaction, Kafka may fence the producer epoch that an exclusive producer sends.
		if p.isExclusive && p.sequences != nil {
			if err := p.endTransaction(ctx, false); client.IsAnyOf(err, kerr.ProducerFenced, kerr.InvalidProducerEpoch) {
				return retry.Fatal(err)
			}
		}
		return p.initProducerID(ctx, client.TransactionTimeout)
	})
	if err != nil {
		p.close()
	}
	return err
}

// connect reuses the client of a failed attempt, because brokers may limit the rate of new connections.
func (p *producer) connect(ctx context.Context) (err error) {
	if p.client != nil {
		return nil
	}
	clusterVersions := p.committer.InitialVersions
	// The error that closed the producer may have come from a change of transaction.version.
	hasBeenOpen := p.sequences != nil
	if hasBeenOpen {
		if clusterVersions, err = client.FetchAPIVersions(ctx, p.committer.Client.Client); err != nil {
			return err
		}
	}
	p.usesTransactionsV2 = hasTransactionsV2(clusterVersions)
	// A request's version tells the broker which protocol the producer follows.
	versions := kversion.Stable()
	if p.committer.config.LacksTopicIDs {
		versions.SetMaxKeyVersion(kmsg.Produce.Int16(), client.LastVersionWithTopicNames)
		versions.SetMaxKeyVersion(kmsg.TxnOffsetCommit.Int16(), 5)
	}
	if !p.usesTransactionsV2 {
		for key, version := range map[kmsg.Key]int16{kmsg.Produce: 11, kmsg.TxnOffsetCommit: 4, kmsg.EndTxn: 4} {
			versions.SetMaxKeyVersion(key.Int16(), version)
		}
	}
	// kgo must not retry, so that this package tracks and logs every retry.
	p.client, err = p.committer.NewKgoClient(kgo.MaxVersions(versions), kgo.RequestRetries(0))
	if err != nil {
		return retry.Fatal(err)
	}
	return nil
}

// initProducerID starts a producer epoch with the transaction timeout timeout. It halves a timeout that the brokers
// reject, down to client.TransactionTimeout.
func (p *producer) initProducerID(ctx context.Context, timeout time.Duration) error {
	req := NewFenceRequest(p.transactionalID)
	req.TransactionTimeoutMillis = int32(timeout.Milliseconds())
	if p.isExclusive && p.sequences != nil {
		req.ProducerID, req.ProducerEpoch = p.producerID, p.epoch
	}
	resp, err := req.RequestWith(ctx, p.client)
	err = client.GetResponseError(err, func() int16 { return resp.ErrorCode })
	if errors.Is(err, kerr.InvalidTransactionTimeout) && timeout > client.TransactionTimeout {
		return p.initProducerID(ctx, max(timeout/2, client.TransactionTimeout))
	}
	if p.isExclusive && client.IsAnyOf(err, expiredEpochCodes...) {
		return retry.Fatal(err)
	}
	if err != nil {
		return err
	}
	p.setEpoch(resp.ProducerID, resp.ProducerEpoch)
	p.transactionTimeout = timeout
	p.hasUnansweredRequest.Store(false)
	return nil
}

// setEpoch starts a producer epoch. Kafka assigns a new producerID when the epoch overflows, and the tracker of the
// previous one is then retired.
func (p *producer) setEpoch(producerID int64, epoch int16) {
	p.producerID = producerID
	p.epoch = epoch
	if p.sequences == nil {
		p.sequences = map[record.Partition]int32{}
	}
	clear(p.sequences)
	if p.markers.states != nil && producerID == p.markers.producerID {
		return
	}
	if p.committer.canCheckMarkers() && len(p.markers.listUnclosed(0)) > 0 {
		p.retiredMarkers = append(p.retiredMarkers, p.markers)
	}
	p.markers = markerTracker{producerID: producerID, isInherited: epoch > 0, states: map[record.Partition]*markerState{}}
}

// prepareEpoch starts a new producer epoch if the timeout changes or a request may still be in transit. Under
// transaction version 1 an epoch spans transactions, so a delayed duplicate of a request could end the next transaction
// early.
func (p *producer) prepareEpoch(ctx context.Context, timeout time.Duration) error {
	if timeout == p.transactionTimeout && (p.usesTransactionsV2 || !p.hasUnansweredRequest.Load()) {
		return nil
	}
	err := p.startEpoch(ctx, timeout)
	if err == nil && p.transactionTimeout < timeout {
		p.committer.sizer.timeoutCap = p.transactionTimeout
	}
	return err
}

// startEpoch is initProducerID with retries.
func (p *producer) startEpoch(ctx context.Context, timeout time.Duration) error {
	ctx, cancel := context.WithTimeout(ctx, client.TransactionTimeout)
	defer cancel()
	return p.retryRequest(ctx, func() error { return p.initProducerID(ctx, timeout) })
}

// NewFenceRequest returns the request that ends the open transaction of the transactional id, and fences its earlier
// producers.
func NewFenceRequest(id string) *kmsg.InitProducerIDRequest {
	req := kmsg.NewPtrInitProducerIDRequest()
	req.TransactionalID = &id
	req.TransactionTimeoutMillis = int32(client.TransactionTimeout.Milliseconds())
	return req
}

func (p *producer) close() {
	p.stopMarkerCheck()
	p.uncheckedWrites = nil // startMarkerCheck needs a client
	if p.client != nil {
		p.client.Close()
		p.client = nil
	}
}

// addPartitions verifies the markers in partitions, and adds them to the transaction. Under transaction version 2 the
// first write adds them instead.
func (p *producer) addPartitions(ctx context.Context, partitions []record.Partition) error {
	if err := p.verifyMarkers(ctx, partitions); err != nil {
		return err
	}
	p.markers.markAdded(partitions)
	if p.usesTransactionsV2 || len(partitions) == 0 {
		return nil
	}
	return p.sendAddPartitions(ctx, partitions)
}

func (p *producer) sendAddPartitions(ctx context.Context, partitions []record.Partition) error {
	return p.retryRequest(ctx, func() error {
		req := kmsg.NewPtrAddPartitionsToTxnRequest()
		req.TransactionalID = p.transactionalID
		req.ProducerID = p.producerID
		req.ProducerEpoch = p.epoch
		for name, indexes := range client.GroupByTopic(partitions) {
			req.Topics = append(req.Topics, kmsg.AddPartitionsToTxnRequestTopic{Topic: name, Partitions: indexes})
		}
		resp, err := req.RequestWith(ctx, p.client)
		if err != nil {
			return err
		}
		for _, t := range resp.Topics {
			for _, part := range t.Partitions {
				// If one partition fails, the others get OPERATION_NOT_ATTEMPTED, which must not hide the cause.
				code := kerr.ErrorForCode(part.ErrorCode)
				if code != nil && (err == nil || errors.Is(err, kerr.OperationNotAttempted)) {
					err = &client.WriteError{Topic: t.Topic, Err: code}
				}
			}
		}
		return err
	})
}

// addGroupOffsets adds the group's offsets to the transaction. Under transaction version 2 TxnOffsetCommit adds them
// instead.
func (p *producer) addGroupOffsets(ctx context.Context) error {
	if p.usesTransactionsV2 {
		return nil
	}
	return p.sendAddOffsets(ctx)
}

func (p *producer) sendAddOffsets(ctx context.Context) error {
	req := kmsg.NewPtrAddOffsetsToTxnRequest()
	req.TransactionalID = p.transactionalID
	req.ProducerID = p.producerID
	req.ProducerEpoch = p.epoch
	req.Group = p.committer.config.GroupID
	return p.retryRequest(ctx, func() error {
		resp, err := req.RequestWith(ctx, p.client)
		return client.GetResponseError(err, func() int16 { return resp.ErrorCode })
	})
}

// endTransaction commits or aborts the transaction.
func (p *producer) endTransaction(ctx context.Context, commit bool) error {
	req := kmsg.NewPtrEndTxnRequest()
	req.TransactionalID = p.transactionalID
	req.ProducerID = p.producerID
	req.ProducerEpoch = p.epoch
	req.Commit = commit
	return p.retryRequest(ctx, func() error {
		resp, err := req.RequestWith(ctx, p.client)
		err = client.GetResponseError(err, func() int16 { return resp.ErrorCode })
		// Under transaction version 2, the response has the next producer epoch.
		if err == nil && resp.Version >= 5 && resp.ProducerID >= 0 {
			p.setEpoch(resp.ProducerID, resp.ProducerEpoch)
		}
		return err
	})
}

func hasTransactionsV2(versions *kmsg.ApiVersionsResponse) bool {
	return slices.ContainsFunc(versions.FinalizedFeatures, func(f kmsg.ApiVersionsResponseFinalizedFeature) bool {
		return f.Name == "transaction.version" && f.MaxVersionLevel >= 2
	})
}
