package txn

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/millrace-go/millrace/internal/record"
	"github.com/millrace-go/millrace/internal/transport"
	"github.com/millrace-go/millrace/internal/transport/kafka/client"
	"github.com/millrace-go/millrace/internal/watermark"
)

// Kafka 4.3.0 to 4.4.0 drop a transaction's marker if its partition has no leader (KAFKA-20734). The transaction then
// stays open there, and the next marker for the same producer id commits or aborts it too. The client may see no error,
// and API versions do not identify a patch release, so this invariant is enforced wherever DescribeProducers exists:
//
//	A producer adds a partition to a transaction only once its previous transaction there is known to be closed.
//
// Each partition therefore has at most one unverified transaction per producer. markercheck.go verifies it. If it is
// still open after markerTimeout:
//
//   - If its outcome is known, an empty transaction with the same outcome rewrites the marker. See markerrewrite.go.
//   - If its outcome is unknown and the open transaction is certainly this producer's, the job stops.
//   - Otherwise the producer switches to a new producer id, whose markers cannot end that transaction.
//
// markersweep.go covers partitions that are not written again, and offsetmarkers.go covers __consumer_offsets.

// resolveInDoubt determines the outcome of a failed commit by comparing sent, one of its offsets, with the group's. The
// producer must have been reopened, which ends the transaction.
func (p *producer) resolveInDoubt(ctx context.Context, sent transport.Offset) {
	added := p.markers.added
	if len(added) == 0 || p.markers.states[added[0]].outcome != outcomeInDoubt {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, client.TransactionTimeout)
	defer cancel()
	var offsets map[record.Partition]record.GroupOffset
	err := p.committer.Retry(ctx, "reading the outcome of a commit", func() (err error) {
		offsets, err = p.committer.FetchOffsets(ctx, p.committer.config.GroupID, []record.Partition{sent.Partition}, true)
		return err
	})
	if err != nil {
		return
	}
	stored, _ := watermark.ParseReport(offsets[sent.Partition].Metadata)
	attempted, _ := watermark.ParseReport(sent.Metadata)
	// If neither case matches, another instance has committed for the task since, and the outcome stays in doubt.
	switch {
	case offsets[sent.Partition].Metadata == sent.Metadata:
		p.markers.setOutcome(outcomeCommitted)
	case stored.Sequence < attempted.Sequence:
		p.markers.setOutcome(outcomeAborted)
	}
}

// markerTimeout is how long a partition may take to show that a completed transaction is closed.
const markerTimeout = 3 * time.Second

var errLostMarker = errors.New("an earlier transaction of this producer may still be open there")

// pendingMarkerError is the retriable error for a partition that does not yet show the producer's previous transaction
// as closed. Offset may be unknownOffset.
type pendingMarkerError struct{ record.Position }

func (e *pendingMarkerError) Error() string {
	if e.Offset == unknownOffset {
		return fmt.Sprintf("waiting for the marker of the previous transaction in %v", e.Partition)
	}
	return fmt.Sprintf("waiting for the marker of the open transaction at %v", e.Position)
}

// verifyMarkers returns nil once the producer has no earlier transaction open in partitions.
func (p *producer) verifyMarkers(ctx context.Context, partitions []record.Partition) error {
	if !p.committer.canCheckMarkers() {
		return nil
	}
	err := p.retryRequest(ctx, func() error {
		open, err := p.checkMarkers(ctx, partitions)
		if errors.Is(err, kerr.ConcurrentTransactions) {
			partition := p.markers.excludeClosed(partitions)[0]
			return &pendingMarkerError{record.Position{Partition: partition, Offset: p.markers.states[partition].firstOffset}}
		}
		if err != nil || len(open) == 0 {
			return err
		}
		if err := p.startMarkerTimeouts(ctx, open); err != nil && !errors.Is(err, kerr.ConcurrentTransactions) {
			return err
		}
		isPending := func(transaction openTransaction) bool { return !p.markers.states[transaction.Partition].isOverdue() }
		if !slices.ContainsFunc(open, isPending) {
			p.markers.unresolved = open
			return nil
		}
		return &pendingMarkerError{open[0].Position}
	})
	if err == nil && len(p.markers.unresolved) > 0 {
		first := p.markers.unresolved[0]
		return &client.WriteError{Topic: first.Topic, Err: fmt.Errorf("partition %d offset %d: %w", first.Index, first.Offset, errLostMarker)}
	}
	return err
}

// startMarkerTimeouts sets each unset openSince of open, once the coordinator has written the producer's markers.
func (p *producer) startMarkerTimeouts(ctx context.Context, open []openTransaction) error {
	isNew := func(transaction openTransaction) bool {
		return p.markers.states[transaction.Partition].openSince.IsZero()
	}
	if !slices.ContainsFunc(open, isNew) {
		return nil
	}
	if _, err := p.checkCompleted(ctx); err != nil {
		return err
	}
	for _, transaction := range open {
		if isNew(transaction) {
			p.markers.states[transaction.Partition].openSince = time.Now()
		}
	}
	return nil
}

// repairMarkers handles the transactions that verifyMarkers found open. It must run between transactions.
func (p *producer) repairMarkers(ctx context.Context) error {
	unresolved := p.markers.unresolved
	p.markers.unresolved = nil
	var repairable, inDoubt []openTransaction
	for _, open := range unresolved {
		switch {
		case p.markers.states[open.Partition].outcome != outcomeInDoubt:
			repairable = append(repairable, open)
		case open.isCertain:
			// The final sweep rewrites the repairable markers.
			return client.Fatalf("Kafka has lost the marker of a transaction of producer %d, which begins at %v, "+
				"and its outcome is unknown to this instance; writing there could repeat or lose output. "+
				"Aborting it is safe only if it was aborted in the job's changelogs; %s",
				p.producerID, open.Position, hangingTransactionHint)
		default:
			inDoubt = append(inDoubt, open)
		}
	}
	producerID := p.producerID
	if err := p.rewriteMarkers(ctx, repairable); err != nil {
		return err
	}
	if len(inDoubt) == 0 || p.producerID != producerID {
		return nil
	}
	return p.replaceProducerID(ctx, inDoubt)
}

const hangingTransactionHint = `see "A transaction that hangs" in docs/failures.md`

// replaceProducerID moves the producer to a transactional id that has never been used.
func (p *producer) replaceProducerID(ctx context.Context, inDoubt []openTransaction) error {
	if p.isExclusive {
		return fmt.Errorf("the transaction at %v is open, and without Read on that topic its producer is unknown: %w",
			inDoubt[0].Position, errLostMarker)
	}
	ctx, cancel := context.WithTimeout(ctx, client.TransactionTimeout)
	defer cancel()
	// Only the current producer id can rewrite its lost markers, so verify them first.
	repairable := slices.DeleteFunc(slices.Collect(maps.Keys(p.markers.states)), func(partition record.Partition) bool {
		return p.markers.states[partition].outcome == outcomeInDoubt
	})
	if err := p.verifyMarkers(ctx, repairable); err != nil {
		return err
	}
	for _, open := range inDoubt {
		p.committer.Logger.Warn("an open transaction in an output may be one of this instance's whose marker Kafka has lost; "+
			"continuing under a new producer id. Grant the job Read on the topic to let it check; "+
			"if the transaction does not end, "+hangingTransactionHint,
			"topic", open.Topic, "partition", open.Index, "offset", open.Offset, "producer", p.producerID)
	}
	p.transactionalID = p.committer.formatTransactionalID(uint64(len(p.committer.producers)) + rand.Uint64N(1<<48))
	return p.startEpoch(ctx, p.transactionTimeout)
}
