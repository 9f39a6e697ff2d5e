package txn

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace-go/millrace/internal/record"
	"github.com/millrace-go/millrace/internal/retry"
	"github.com/millrace-go/millrace/internal/transport"
	"github.com/millrace-go/millrace/internal/transport/kafka/client"
)

// sendOffsets adds the offsets of epochs to the open transaction. It fails if a task has been revoked.
func (p *producer) sendOffsets(ctx context.Context, epochs []*transport.Epoch) error {
	if p.isExclusive {
		return nil
	}
	req := p.newOffsetCommitRequest(epochs)
	if err := p.addGroupOffsets(ctx); err != nil {
		return err
	}
	if p.committer.canCheckMarkers() {
		p.markers.pendingOffsets = []record.Partition{epochs[0].Offsets[0].Partition}
	}
	for attempt := 0; ; attempt++ {
		// Load the identity before checking the tokens: a lost session cancels them before it publishes a new identity.
		identity, identityChanged := p.committer.config.Identity.Load()
		for _, epoch := range epochs {
			if epoch.Token.Err() != nil {
				return fmt.Errorf("commit aborted: task %v was revoked from instance %s", epoch.Task, p.committer.config.InstanceID)
			}
		}
		// The coordinator does not fence a request with an empty MemberID, so wait for an identity instead.
		err := error(kerr.IllegalGeneration)
		if identity.MemberID != "" {
			req.MemberID = identity.MemberID
			req.Generation = identity.Generation
			err = p.commitOffsets(ctx, req)
		}
		switch {
		case errors.Is(err, kerr.IllegalGeneration) || errors.Is(err, kerr.RebalanceInProgress):
			p.committer.Logger.Debug("the commit is waiting for the group's next generation", "error", err)
			// If the instance keeps its tasks in this rebalance, the transaction continues under the next identity.
			select {
			case <-identityChanged:
			case <-ctx.Done():
				return err
			}
		case !client.IsRetriable(err) || client.IsUnknownTopic(err):
			return err
		default:
			p.reportCoordinatorRetry(ctx, attempt, err)
			if !retry.Sleep(ctx, transactionBackoff.Delay(attempt)) {
				return err
			}
		}
	}
}

func (p *producer) commitOffsets(ctx context.Context, req *kmsg.TxnOffsetCommitRequest) error {
	resp, err := req.RequestWith(ctx, p.client)
	if err != nil {
		return err
	}
	for _, t := range resp.Topics {
		for _, part := range t.Partitions {
			if part.ErrorCode != 0 {
				return kerr.ErrorForCode(part.ErrorCode)
			}
		}
	}
	return nil
}

// newOffsetCommitRequest returns the request for the offsets of epochs, without a group identity.
func (p *producer) newOffsetCommitRequest(epochs []*transport.Epoch) *kmsg.TxnOffsetCommitRequest {
	req := kmsg.NewPtrTxnOffsetCommitRequest()
	req.TransactionalID = p.transactionalID
	req.Group = p.committer.config.GroupID
	req.InstanceID = &p.committer.config.InstanceID
	req.ProducerID = p.producerID
	req.ProducerEpoch = p.epoch
	for _, epoch := range epochs {
		for _, offset := range epoch.Offsets {
			i := slices.IndexFunc(req.Topics, func(t kmsg.TxnOffsetCommitRequestTopic) bool { return t.Topic == offset.Topic })
			if i < 0 {
				i = len(req.Topics)
				req.Topics = append(req.Topics, kmsg.TxnOffsetCommitRequestTopic{Topic: offset.Topic})
			}
			part := kmsg.NewTxnOffsetCommitRequestTopicPartition()
			part.Partition = offset.Index
			part.Offset = offset.Offset
			part.Metadata = &offset.Metadata
			req.Topics[i].Partitions = append(req.Topics[i].Partitions, part)
		}
	}
	return req
}
