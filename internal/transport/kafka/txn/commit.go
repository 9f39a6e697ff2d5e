package txn

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/millrace-go/millrace/internal/record"
	"github.com/millrace-go/millrace/internal/retry"
	"github.com/millrace-go/millrace/internal/transport"
	"github.com/millrace-go/millrace/internal/transport/kafka/client"
)

// A commit is one Kafka transaction. Its steps are:
//
//  1. Prepare the producer: start a new producer epoch if needed, and repair any marker that Kafka has lost.
//  2. Produce every record, each task's checkpoint last, and check every acknowledgement.
//  3. Send the offsets under the current group identity.
//  4. End the transaction.
//
// The invariants are:
//
//   - Offsets are sent only after every record is acknowledged. Kafka would otherwise commit a transaction that lacks
//     some of its records.
//   - A zombie cannot commit, because the group coordinator rejects offsets from a member with a stale identity. If the
//     coordinator accepts them, the checkpoint is already below the high watermark to which a later owner restores, so
//     that owner waits for this transaction's outcome.
//   - After any error the producer is reopened under the same transactional id. That aborts the transaction, or
//     completes a commit that is in progress.
//   - A producer writes to a partition only after its previous transaction there is closed. See markers.go.
//   - A commit and a marker sweep never run concurrently. See markersweep.go.
//
// Two producers alternate, so that neither waits for the markers of its previous transaction.

// Commit implements transport.Log.
func (c *Committer) Commit(ctx context.Context, epochs []*transport.Epoch) ([]int64, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.sweepErr != nil {
		return nil, c.sweepErr
	}
	defer c.commitSignal.Notify()
	changelogEnds, err := c.attemptCommit(ctx, epochs)
	if err != nil {
		c.Problems.Report(client.Problem{Kind: client.CommitProblem, Broker: client.NoBroker, Detail: err.Error()}, 0)
		return nil, c.classifyCommitError(ctx, fmt.Errorf("committing: %w", client.ExplainACLError(err, c.config.GroupID)))
	}
	c.Problems.ClearKind(client.CommitProblem)
	return changelogEnds, nil
}

// attemptCommit runs one transaction. It retries only if a topic has started to reject records, with that topic's
// batches split.
func (c *Committer) attemptCommit(ctx context.Context, epochs []*transport.Epoch) ([]int64, error) {
	for {
		p := c.producers[c.nextProducer]
		changelogEnds, err := p.runTransaction(ctx, epochs)
		// Only this producer can repair its lost marker.
		if !errors.Is(err, errLostMarker) {
			c.nextProducer = (c.nextProducer + 1) % len(c.producers)
		}
		if err == nil {
			return changelogEnds, nil
		}
		c.writers = writerCache{}
		p.close()
		if openErr := p.open(ctx); openErr != nil {
			if client.IsFatal(err) {
				return nil, err
			}
			return nil, openErr
		}
		if !p.isExclusive {
			p.resolveInDoubt(ctx, epochs[0].Offsets[0])
		}
		if !c.startSplitting(err) {
			return nil, err
		}
	}
}

// classifyCommitError returns a fatal error if a written topic was deleted or recreated. Otherwise it returns err,
// marked as transient unless it is fatal.
func (c *Committer) classifyCommitError(ctx context.Context, err error) error {
	names := c.Topics.ListWritten()
	if writeErr, ok := errors.AsType[*client.WriteError](err); ok {
		names = append(names, writeErr.Topic)
	}
	const pollInterval = 200 * time.Millisecond
	start := time.Now()
	for !client.IsFatal(err) {
		topics, _, describeErr := c.DescribeTopics(ctx, names...)
		if describeErr != nil {
			break
		}
		for name, t := range topics {
			if err := c.Topics.CheckID(name, t.ID); err != nil {
				return err
			}
		}
		i := slices.IndexFunc(names, func(name string) bool { return topics[name].Leaders == nil })
		if i < 0 || !retry.Sleep(ctx, pollInterval) {
			break
		}
		if time.Since(start) > client.UnknownTopicTimeout {
			return c.Topics.NewMissingError(names[i])
		}
	}
	return client.MarkTransient(err)
}

// runTransaction performs the steps of a commit, and returns the offset after each epoch's checkpoint.
func (p *producer) runTransaction(ctx context.Context, epochs []*transport.Epoch) ([]int64, error) {
	p.stopMarkerCheck()
	p.uncheckedWrites = nil
	p.markers.added = nil
	if p.client == nil {
		return nil, errProducerNotOpen
	}
	// A quota's throttle delay must not count against the transaction timeout.
	delay := p.committer.Throttle.GetProduceDelay()
	if delay > 0 && !retry.Sleep(ctx, delay) {
		return nil, ctx.Err()
	}
	size := 0
	for _, epoch := range epochs {
		size += epoch.Size()
	}
	if err := p.prepareEpoch(ctx, p.committer.sizer.getTimeout(size)); err != nil {
		return nil, err
	}
	if err := p.repairMarkers(ctx); err != nil {
		return nil, err
	}
	if err := p.repairOffsetsMarker(ctx); err != nil {
		return nil, err
	}
	// The coordinator aborts the transaction after transactionTimeout.
	ctx, cancel := context.WithTimeout(ctx, p.transactionTimeout)
	defer cancel()
	start := time.Now()
	result, err := p.produceRecords(ctx, epochs, size)
	if err != nil {
		return nil, err
	}
	written := result.written
	// The other producer's markers have had time to arrive, and their check overlaps the two round trips below.
	for _, other := range p.committer.producers {
		other.startMarkerCheck()
	}
	if err := p.committer.checkTruncation(epochs, written); err != nil {
		return nil, err
	}
	if err := p.sendOffsets(ctx, epochs); err != nil {
		return nil, err
	}
	p.markers.markCommitting(written)
	markers := p.markers // endTransaction retires the tracker if the epoch overflows
	if err := p.endTransaction(ctx, true); err != nil {
		return nil, err
	}
	markers.setOutcome(outcomeCommitted)
	p.markers.pendingOffsets = nil
	p.uncheckedWrites = written
	p.committer.sizer.recordCommit(time.Since(start), p.transactionTimeout)
	if result.firstRejection != nil {
		p.committer.Logger.Warn("a record went to the dead-letter topic", "error", result.firstRejection)
	}
	maps.Copy(p.committer.lastWrites, written)
	var changelogEnds []int64
	for _, epoch := range epochs {
		changelogEnds = append(changelogEnds, written[getChangelogPartition(epoch)].end)
	}
	return changelogEnds, nil
}

func getChangelogPartition(epoch *transport.Epoch) record.Partition {
	return record.Partition{Topic: epoch.Checkpoint.Topic, Index: int32(epoch.Checkpoint.Route)}
}

// checkTruncation returns an error if a partition assigned offsets to this transaction that a committed one already
// had.
func (c *Committer) checkTruncation(epochs []*transport.Epoch, written map[record.Partition]writtenRange) error {
	for _, epoch := range epochs {
		partition := getChangelogPartition(epoch)
		// This error is not fatal: the task recovers from the changelog, and detects any loss then.
		if written[partition].start < epoch.Stats.PreviousChangelogOffset {
			delete(c.lastWrites, partition)
			return &transport.TruncatedError{Partition: partition, Offset: epoch.Stats.PreviousChangelogOffset, End: written[partition].start}
		}
	}
	for partition, offsets := range written {
		last, ok := c.lastWrites[partition]
		if ok && last.topicID == offsets.topicID && offsets.start < last.end {
			return client.Fatalf("%w; committed records there are lost. Give the topic three replicas and no unclean elections",
				&transport.TruncatedError{Partition: partition, Offset: last.end, End: offsets.start})
		}
	}
	return nil
}
