package txn

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace-go/millrace/internal/record"
	"github.com/millrace-go/millrace/internal/transport/kafka/client"
)

// A rewrite is an empty transaction of two requests, AddPartitionsToTxn and EndTxn. If Kafka aborts it between them,
// the abort marker also aborts the records whose commit marker was lost. These rules let any process finish it:
//
//   - It has its own producer epoch, so repeating both requests cannot end another transaction.
//   - It is in the journal from before the first request until the partition's transaction is closed.
//   - Its transaction timeout is rewriteTimeout, and no process fences its transactional id before repeating it.
//
// If Kafka has aborted it nevertheless, its journal entry remains and stops the job until an operator deletes it.

// rewriteTimeout can be long because an empty transaction blocks no consumer.
const rewriteTimeout = maxTransactionTimeout

// ErrMarkerNotRepaired is wrapped by the fatal error for a lost marker that needs an operator.
var ErrMarkerNotRepaired = errors.New("a transaction marker that Kafka lost could not be rewritten")

// expiredEpochCodes are the errors for a producer epoch that can no longer end a transaction with the requested outcome.
var expiredEpochCodes = []error{
	kerr.ProducerFenced, kerr.InvalidProducerEpoch, kerr.InvalidProducerIDMapping, kerr.InvalidTxnState,
}

// rewriteMarkers rewrites the marker of each of transactions, whose outcomes must be known. After an error the producer
// must be reopened.
func (p *producer) rewriteMarkers(ctx context.Context, transactions []openTransaction) error {
	if len(transactions) == 0 {
		return nil
	}
	producerID, timeout := p.producerID, p.transactionTimeout
	for _, open := range transactions {
		if err := p.startEpoch(ctx, rewriteTimeout); err != nil {
			return err
		}
		// After an epoch overflow, sweepRetired handles the remaining transactions.
		if p.producerID != producerID {
			break
		}
		p.rewrite = p.newRewrite(open)
		p.committer.Logger.Warn("Kafka may have lost a transaction's marker; writing it again",
			"topic", open.Topic, "partition", open.Index, "offset", open.Offset, "committed", p.rewrite.IsCommitted)
		// A shutdown waits for a rewrite that has begun.
		rewriteCtx, cancel := context.WithTimeout(context.WithoutCancel(ctx), client.TransactionTimeout)
		err := p.runRewrite(rewriteCtx)
		cancel()
		if err != nil {
			return err
		}
	}
	return p.startEpoch(ctx, timeout)
}

func (p *producer) newRewrite(open openTransaction) *markerRewrite {
	state := p.markers.states[open.Partition]
	rewrite := &markerRewrite{
		TransactionalID: p.transactionalID,
		ProducerID:      p.producerID,
		Epoch:           p.epoch,
		Topic:           open.Topic,
		PartitionIndex:  open.Index,
		FirstOffset:     state.firstOffset,
		IsCommitted:     state.outcome == outcomeCommitted,
	}
	if open.isCertain {
		rewrite.FirstOffset = open.Offset
	}
	return rewrite
}

// runRewrite saves and finishes p.rewrite, if it is not nil.
func (p *producer) runRewrite(ctx context.Context) error {
	if p.rewrite == nil {
		return nil
	}
	if err := p.committer.saveRewrite(ctx, p.rewrite); err != nil {
		return err
	}
	if err := p.finishRewrite(ctx, p.rewrite); err != nil {
		return err
	}
	state := p.markers.getState(p.rewrite.getPosition().Partition)
	state.isViewContinuous = true
	state.openSince = time.Time{}
	p.rewrite = nil
	return nil
}

// FinishRewrites finishes the marker rewrites in the journal, whichever process began them. It must precede Open if the
// journal's topic exists, and may run concurrently with Commit.
func (c *Committer) FinishRewrites(ctx context.Context) error {
	if !c.canCheckMarkers() {
		return nil
	}
	entries, err := c.readJournal(ctx)
	for _, rewrite := range entries {
		c.Logger.Warn("finishing the rewrite of a transaction marker that Kafka may have lost",
			"topic", rewrite.Topic, "partition", rewrite.PartitionIndex, "offset", rewrite.FirstOffset, "committed", rewrite.IsCommitted)
		// A non-nil sequences makes connect read the current transaction version.
		p := &producer{committer: c, transactionalID: rewrite.TransactionalID, sequences: map[record.Partition]int32{}}
		err = errors.Join(err, c.Retry(ctx, "finishing the rewrite of a transaction marker", func() error {
			if err := p.connect(ctx); err != nil {
				return err
			}
			return p.finishRewrite(ctx, rewrite)
		}))
		p.close()
	}
	return err
}

// finishRewrite sends rewrite until its transaction is closed, and deletes its journal entry. It updates rewrite.Epoch
// if it needs a new producer epoch.
func (p *producer) finishRewrite(ctx context.Context, rewrite *markerRewrite) error {
	c := p.committer
	for {
		err := p.sendRewrite(ctx, rewrite)
		if err == nil {
			// Kafka can lose the new marker too.
			isOpen, err := c.isFirstOpenTransaction(ctx, rewrite.getPosition())
			if err != nil {
				return err
			}
			if !isOpen {
				break
			}
		} else if !client.IsAnyOf(err, expiredEpochCodes...) {
			return err
		}
		entries, err := c.readJournal(ctx)
		current := entries[rewrite.formatKey()]
		if err != nil || current == nil { // another process has finished it
			return err
		}
		if current.Epoch > rewrite.Epoch { // another process has begun it again
			*rewrite = *current
			continue
		}
		// InitProducerID succeeds only after any abort marker has been written, so it must precede checkOutcome.
		if rewrite.TransactionalID != "" {
			if err := p.startEpoch(ctx, rewriteTimeout); err != nil {
				return err
			}
		}
		isOpen, err := c.checkOutcome(ctx, rewrite)
		if err != nil {
			return err
		}
		if !isOpen {
			break
		}
		if rewrite.TransactionalID == "" || p.producerID != rewrite.ProducerID {
			return c.newReplacedIDError(rewrite)
		}
		rewrite.Epoch = p.epoch
		if err := c.saveRewrite(ctx, rewrite); err != nil {
			return err
		}
	}
	return c.writeJournal(ctx, rewrite.formatKey(), nil)
}

// sendRewrite sends both requests of rewrite, and waits until the coordinator has written the marker.
func (p *producer) sendRewrite(ctx context.Context, rewrite *markerRewrite) error {
	if rewrite.TransactionalID == "" {
		return kerr.InvalidProducerIDMapping
	}
	p.producerID, p.epoch = rewrite.ProducerID, rewrite.Epoch
	err := p.sendAddPartitions(ctx, []record.Partition{rewrite.getPosition().Partition})
	// If the rewrite has already ended, Kafka may reject AddPartitionsToTxn and still accept EndTxn as a retry.
	if err != nil && !client.IsAnyOf(err, expiredEpochCodes...) && !client.IsUnknownTopic(err) {
		return err
	}
	if err := p.endTransaction(ctx, rewrite.IsCommitted); err != nil {
		return err
	}
	return p.waitForCompletion(ctx)
}

// isFirstOpenTransaction reports whether start is the last stable offset of its partition.
func (c *Committer) isFirstOpenTransaction(ctx context.Context, start record.Position) (bool, error) {
	stableOffsets, err := c.QueryOffsets(ctx, lastStableOffsetQuery, start.Partition)
	if client.IsUnknownTopic(err) {
		if _, extentErr := c.Extent(ctx, start.Partition); errors.Is(extentErr, client.ErrTopicDeleted) {
			return false, nil
		}
	}
	return err == nil && stableOffsets[start.Partition] == start.Offset, err
}

// checkOutcome reports whether the transaction that rewrite repairs is still open. It returns a fatal error if that
// transaction was committed, and the partition does not show its records as open or committed.
func (c *Committer) checkOutcome(ctx context.Context, rewrite *markerRewrite) (isOpen bool, _ error) {
	start := rewrite.getPosition()
	isOpen, err := c.isFirstOpenTransaction(ctx, start)
	if err != nil || isOpen || start.Offset == unknownOffset {
		return isOpen, err
	}
	lastOffset := int64(unknownOffset)
	var marker *kgo.Record
	err = c.scanUncommitted(ctx, start, func(r *kgo.Record) bool {
		switch {
		case r.ProducerID != rewrite.ProducerID:
		case r.Attrs.IsControl():
			marker = r
		default:
			lastOffset = r.Offset
		}
		return marker == nil
	})
	var markerKey kmsg.ControlRecordKey
	switch {
	case err != nil && !client.IsFatal(err):
		return false, err
	case err == nil && marker == nil && lastOffset != unknownOffset:
		return true, nil
	case !rewrite.IsCommitted:
		return false, nil
	case err != nil:
		return false, c.newRepairError(rewrite, fmt.Sprintf("Kafka may have aborted its committed records, "+
			"and checking that, which needs Read on the topic, failed (%v)", err))
	case marker == nil || markerKey.ReadFrom(marker.Key) != nil:
		return false, c.newRepairError(rewrite, "Kafka may have aborted its committed records, which are no longer in the partition")
	case markerKey.Type == kmsg.ControlRecordKeyTypeCommit:
		return false, nil
	}
	return false, c.newRepairError(rewrite,
		fmt.Sprintf("Kafka has aborted its committed records at offsets %d to %d", start.Offset, max(start.Offset, lastOffset)))
}

func (c *Committer) newReplacedIDError(rewrite *markerRewrite) error {
	return c.newRepairError(rewrite,
		fmt.Sprintf("it is still open (committed=%v), and its producer id has been replaced", rewrite.IsCommitted))
}

func (c *Committer) newRepairError(rewrite *markerRewrite, detail string) error {
	return client.Fatalf("%w: the transaction of producer %d begins at %v; %s. To recover its records, %s. "+
		`Then, to continue, run: echo '{"key":%q,"value":null}' | millrace produce %s --records`,
		ErrMarkerNotRepaired, rewrite.ProducerID, rewrite.getPosition(), detail, hangingTransactionHint,
		rewrite.formatKey(), c.config.Journal.Topic)
}
