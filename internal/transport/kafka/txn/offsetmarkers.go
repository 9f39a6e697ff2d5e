package txn

import (
	"context"
	"errors"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace-go/millrace/internal/record"
	"github.com/millrace-go/millrace/internal/retry"
	"github.com/millrace-go/millrace/internal/transport/kafka/client"
)

// The group's partition of __consumer_offsets can lose a marker too. After a lost abort marker, the producer's next
// commit would also commit the aborted offsets. They would be ahead of the changelog, which stops the job permanently.
// A lost commit marker only leaves the offsets behind the changelog, which is allowed, so an abort is always safe there.

// stableOffsetBackoff is short, because the commits of other instances make their offsets unstable much of the time.
var stableOffsetBackoff = retry.Backoff{Initial: retry.Request.Initial, Max: 4 * retry.Request.Initial}

// CheckInheritedOffsets makes each producer whose id an earlier process may have used verify the group's offsets in
// partitions, before its first commit or in the next sweep. It must follow Open, and sends no request itself.
func (c *Committer) CheckInheritedOffsets(partitions []record.Partition) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, p := range c.producers {
		if p.markers.isInherited && c.canCheckMarkers() {
			p.markers.pendingOffsets = partitions
			c.commitSignal.Notify()
		}
	}
}

// repairOffsetsMarker returns nil once the producer's next commit cannot commit the offsets of a failed transaction.
// It runs between transactions, and sends no request unless such a transaction may have sent offsets.
func (p *producer) repairOffsetsMarker(ctx context.Context) error {
	if len(p.markers.pendingOffsets) == 0 {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, client.TransactionTimeout)
	defer cancel()
	// Another producer's transaction also makes an offset unstable, but an extra abort costs less than waiting for it.
	err := p.waitForStableOffsets(ctx, 0)
	if errors.Is(err, kerr.UnstableOffsetCommit) {
		partition := p.markers.pendingOffsets[0]
		p.committer.Logger.Info("a group offset is unstable after a restart or a failed commit; rewriting the abort marker",
			"topic", partition.Topic, "partition", partition.Index, "producer", p.producerID)
		if err := p.rewriteOffsetsAbort(ctx); err != nil {
			return err
		}
		err = p.waitForStableOffsets(ctx, markerTimeout)
	}
	if errors.Is(err, kerr.UnstableOffsetCommit) {
		partition := p.markers.pendingOffsets[0]
		p.committer.Logger.Warn("a group offset is still unstable after a second abort; continuing under a new producer id",
			"topic", partition.Topic, "partition", partition.Index, "producer", p.producerID)
		err = p.replaceProducerID(ctx, nil)
	}
	return err
}

// waitForStableOffsets waits until the coordinator has written the producer's markers. It then returns
// UnstableOffsetCommit if one of pendingOffsets stays pending in some transaction for timeout.
func (p *producer) waitForStableOffsets(ctx context.Context, timeout time.Duration) error {
	if err := p.waitForCompletion(ctx); err != nil {
		return err
	}
	deadline := time.Now().Add(timeout)
	canRetry := func(err error) bool { return errors.Is(err, kerr.UnstableOffsetCommit) && time.Now().Before(deadline) }
	return stableOffsetBackoff.Do(ctx, canRetry, func(int) error {
		err := p.retryRequest(ctx, func() error { return p.removeStableOffsets(ctx) })
		if err == nil && len(p.markers.pendingOffsets) > 0 {
			return kerr.UnstableOffsetCommit
		}
		return err
	})
}

// removeStableOffsets removes from pendingOffsets the partitions whose offsets are pending in no transaction. It uses
// the producer's client, because the shared client retries UnstableOffsetCommit itself.
func (p *producer) removeStableOffsets(ctx context.Context) error {
	if len(p.markers.pendingOffsets) == 0 {
		return nil
	}
	req := kmsg.NewPtrOffsetFetchRequest()
	req.Group = p.committer.config.GroupID
	req.RequireStable = true
	for name, indexes := range client.GroupByTopic(p.markers.pendingOffsets) {
		req.Topics = append(req.Topics, kmsg.OffsetFetchRequestTopic{Topic: name, Partitions: indexes})
	}
	resp, err := req.RequestWith(ctx, p.client)
	switch err = client.GetResponseError(err, func() int16 { return resp.ErrorCode }); {
	case errors.Is(err, kerr.UnstableOffsetCommit):
		return nil
	case errors.Is(err, kerr.GroupIDNotFound):
		p.markers.pendingOffsets = nil
		return nil
	case err != nil:
		return err
	}
	var unstable []record.Partition
	for _, topic := range resp.Topics {
		for _, part := range topic.Partitions {
			err := kerr.ErrorForCode(part.ErrorCode)
			if errors.Is(err, kerr.UnstableOffsetCommit) {
				unstable = append(unstable, record.Partition{Topic: topic.Topic, Index: part.Partition})
			} else if err != nil && !client.IsUnknownTopic(err) {
				return err
			}
		}
	}
	p.markers.pendingOffsets = unstable
	return nil
}

// rewriteOffsetsAbort aborts an empty transaction that includes the group's partition of __consumer_offsets.
func (p *producer) rewriteOffsetsAbort(ctx context.Context) error {
	if err := p.sendAddOffsets(ctx); err != nil {
		return err
	}
	if err := p.endTransaction(ctx, false); err != nil {
		return err
	}
	return p.prepareEpoch(ctx, p.transactionTimeout)
}
