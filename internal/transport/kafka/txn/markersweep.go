package txn

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/millrace-go/millrace/internal/record"
	"github.com/millrace-go/millrace/internal/retry"
	"github.com/millrace-go/millrace/internal/transport/kafka/client"
)

// A commit verifies only the partitions that it writes. A sweep verifies and repairs the others, on a timer and in
// Close. Otherwise a lost marker would block read_committed consumers until the producer's next write to that
// partition, and a restart would lose the transaction's outcome.
//
// A periodic sweep holds Committer.mu, so it does not wait for a marker: one sweep records that a transaction is open,
// and the first sweep more than markerTimeout later rewrites the marker.

const (
	// sweepInterval is the delay between sweeps, and the minimum age of a transaction that a periodic sweep checks.
	sweepInterval = 2 * time.Second
	// finalSweepTimeout bounds the sweep in Close. A marker rewrite that has begun may take client.TransactionTimeout more.
	finalSweepTimeout = markerTimeout + 2*time.Second
)

// sweepBackoff limits how often an unresponsive broker can delay a commit by backgroundCheckTimeout.
var sweepBackoff = retry.Backoff{Initial: sweepInterval, Max: 8 * sweepInterval}

// runSweeps sweeps until ctx ends. While all transactions are known to be closed, it blocks until the next commit.
func (c *Committer) runSweeps(ctx context.Context) {
	for {
		select {
		case <-c.commitSignal:
		case <-ctx.Done():
			return
		}
		failureCount := 0
		for hasUnverified := true; hasUnverified; {
			if !retry.Sleep(ctx, sweepBackoff.Delay(failureCount)) {
				return
			}
			var err error
			hasUnverified, err = c.sweepProducers(ctx)
			if err == nil {
				failureCount = 0
				continue
			}
			failureCount++
			c.Logger.Debug("verifying transaction markers failed", "error", err)
		}
	}
}

// sweepProducers sweeps each producer once, and lets a commit run between them.
func (c *Committer) sweepProducers(ctx context.Context) (hasUnverified bool, err error) {
	for _, p := range c.producers {
		c.mu.Lock()
		_, sweepErr := p.sweepMarkers(ctx, sweepInterval)
		if retry.IsFatal(sweepErr) && c.sweepErr == nil {
			c.Logger.Error("repairing a transaction marker failed; the next commit stops the job", "error", sweepErr)
			c.sweepErr = sweepErr
		}
		err = errors.Join(err, sweepErr)
		hasUnverified = hasUnverified || len(p.markers.pendingOffsets) > 0 || len(p.listUnverified()) > 0
		c.mu.Unlock()
	}
	return hasUnverified, err
}

// runFinalSweep repairs what only this process can repair, because no other knows the transactions' outcomes.
func (c *Committer) runFinalSweep(timeout time.Duration, canRetry func(error) bool) error {
	ctx, cancel := context.WithTimeout(context.Background(), timeout)
	defer cancel()
	errs := make([]error, len(c.producers))
	var sweeps sync.WaitGroup
	for i, p := range c.producers {
		sweeps.Go(func() {
			err := transactionBackoff.Do(ctx, canRetry, func(int) error {
				pending, err := p.sweepMarkers(ctx, 0)
				if len(pending) > 0 && !retry.IsFatal(err) {
					return &pendingMarkerError{pending[0].Position}
				}
				return err
			})
			if err != nil {
				errs[i] = fmt.Errorf("producer %d in %v: %w; if consumers are blocked, %s",
					p.producerID, p.listUnverified(), err, hangingTransactionHint)
			}
		})
	}
	sweeps.Wait()
	return errors.Join(errs...)
}

// listUnverified returns the partitions where a transaction of the current or a retired producer id may be open.
func (p *producer) listUnverified() []record.Partition {
	partitions := p.markers.listUnclosed(0)
	for _, markers := range p.retiredMarkers {
		partitions = append(partitions, markers.listUnclosed(0)...)
	}
	return partitions
}

// sweepMarkers checks the transactions that are at least minAge old, and rewrites the markers that are overdue.
// It returns the open transactions that a later sweep could repair. An error in one partition does not stop it.
func (p *producer) sweepMarkers(ctx context.Context, minAge time.Duration) ([]openTransaction, error) {
	p.stopMarkerCheck()
	pending, err := p.sweepCurrent(ctx, minAge)
	for _, markers := range p.retiredMarkers {
		retiredPending, retiredErr := p.sweepRetired(ctx, markers)
		pending = append(pending, retiredPending...)
		err = errors.Join(err, retiredErr)
	}
	p.retiredMarkers = slices.DeleteFunc(p.retiredMarkers, func(markers markerTracker) bool { return len(markers.listUnclosed(0)) == 0 })
	return pending, err
}

// sweepRetired is sweepMarkers for a retired producer id, which cannot write a marker. For an overdue transaction with
// a known outcome, it saves a journal entry and returns a fatal error.
func (p *producer) sweepRetired(ctx context.Context, markers markerTracker) (pending []openTransaction, _ error) {
	if p.client == nil {
		return nil, errProducerNotOpen
	}
	retired := &producer{
		committer: p.committer, transactionalID: p.transactionalID, client: p.client, readDeniedAt: p.readDeniedAt,
		producerID: markers.producerID, markers: markers,
	}
	open, err := retired.findOpenTransactions(ctx, markers.listUnclosed(0))
	ctx, cancel := context.WithTimeout(ctx, backgroundCheckTimeout)
	defer cancel()
	for _, transaction := range open {
		switch state := markers.states[transaction.Partition]; {
		case !transaction.isCertain:
		case !state.isOverdue():
			pending = append(pending, transaction)
		case state.outcome == outcomeInDoubt:
			p.reportOpenTransaction(transaction.Position)
		default:
			rewrite := retired.newRewrite(transaction)
			rewrite.TransactionalID = ""
			err = errors.Join(err, p.committer.saveRewrite(ctx, rewrite), p.committer.newReplacedIDError(rewrite))
		}
	}
	return pending, err
}

// sweepCurrent is sweepMarkers for the current producer id.
func (p *producer) sweepCurrent(ctx context.Context, minAge time.Duration) (pending []openTransaction, _ error) {
	partitions := p.markers.listUnclosed(minAge)
	mustReopen := p.client == nil && len(p.retiredMarkers) > 0
	if len(partitions) == 0 && len(p.markers.pendingOffsets) == 0 && !mustReopen {
		return nil, nil
	}
	open, checkErr := p.findOpenTransactions(ctx, partitions)
	if checkErr != nil && len(open) == 0 {
		return nil, checkErr
	}
	var overdue []openTransaction
	for _, transaction := range open {
		state := p.markers.states[transaction.Partition]
		isOverdue := state.isOverdue()
		switch {
		case state.outcome != outcomeInDoubt && isOverdue:
			overdue = append(overdue, transaction)
		case state.outcome != outcomeInDoubt:
			pending = append(pending, transaction)
		case isOverdue && transaction.isCertain:
			// No repair is safe. The job stops if the producer writes to the partition again.
			p.reportOpenTransaction(transaction.Position)
		}
	}
	if err := p.repairOverdue(ctx, overdue); err != nil {
		// As after a failed commit, reopening the producer ends the transaction that the repair may have begun.
		p.close()
		ctx, cancel := context.WithTimeout(ctx, backgroundCheckTimeout)
		defer cancel()
		return nil, errors.Join(err, p.open(ctx))
	}
	return pending, checkErr
}

// findOpenTransactions returns the completed transactions that are still open in partitions, and sets their openSince.
func (p *producer) findOpenTransactions(ctx context.Context, partitions []record.Partition) ([]openTransaction, error) {
	ctx, cancel := context.WithTimeout(ctx, backgroundCheckTimeout)
	defer cancel()
	if p.client == nil {
		if err := p.open(ctx); err != nil {
			return nil, err
		}
		partitions = p.markers.listUnclosed(0) // the producer id may have changed
	}
	if p.uncheckedWrites != nil {
		p.checkStableOffsets(ctx, p.uncheckedWrites)
	}
	open, checkErr := p.checkMarkers(ctx, partitions)
	if err := p.startMarkerTimeouts(ctx, open); err != nil {
		return nil, err
	}
	return open, checkErr
}

// repairOverdue rewrites the markers of overdue, whose outcomes are known, and then that of any aborted offsets.
func (p *producer) repairOverdue(ctx context.Context, overdue []openTransaction) error {
	if len(overdue) == 0 && len(p.markers.pendingOffsets) == 0 {
		return nil
	}
	if err := p.prepareEpoch(ctx, p.transactionTimeout); err != nil {
		return err
	}
	if err := p.rewriteMarkers(ctx, overdue); err != nil {
		return err
	}
	return p.repairOffsetsMarker(ctx)
}

// reportOpenTransaction records that the transaction at start blocks consumers.
func (p *producer) reportOpenTransaction(start record.Position) {
	p.committer.Problems.Report(client.Problem{
		Kind:      client.OpenTransaction,
		Partition: start.Partition,
		Offset:    start.Offset,
		Broker:    client.NoBroker,
		Detail:    client.HangingDetail,
	}, 0)
}
