package txn

import (
	"context"
	"errors"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/millrace-go/millrace/internal/retry"
	"github.com/millrace-go/millrace/internal/transport/kafka/client"
)

// retryRequest repeats request while its error is retriable, until ctx ends.
func (p *producer) retryRequest(ctx context.Context, request func() error) error {
	const maxUnknownTopicRetries = 8 // enough for a new topic's metadata to reach the broker
	var attempt int
	canRetry := func(err error) bool {
		isTopicMissing := client.IsUnknownTopic(err) && attempt >= maxUnknownTopicRetries
		if !client.IsRetriable(err) || isTopicMissing {
			return false
		}
		p.reportCoordinatorRetry(ctx, attempt, err)
		return true
	}
	return transactionBackoff.Do(ctx, canRetry, func(currentAttempt int) error {
		attempt = currentAttempt
		return request()
	})
}

// reportCoordinatorRetry is reportRetry for a request that has no sequence number by which the broker could detect a
// duplicate. It sets hasUnansweredRequest if the request may still be in transit.
func (p *producer) reportCoordinatorRetry(ctx context.Context, attempt int, err error) {
	problem := client.Problem{Broker: client.NoBroker}
	_, isBrokerError := errors.AsType[*kerr.Error](err)
	if pending, ok := errors.AsType[*pendingMarkerError](err); ok {
		problem.Partition = pending.Partition
	} else if !isBrokerError || errors.Is(err, kerr.RequestTimedOut) {
		p.hasUnansweredRequest.Store(true)
	}
	p.reportRetry(ctx, attempt, problem, err)
}

// transactionBackoff is a fifth of retry.Request, since a commit waits for these retries.
var transactionBackoff = retry.Backoff{Initial: retry.Request.Initial / 5, Max: retry.Request.Max / 5}

// reportRetry reports the retriable error err of attempt as problem.
func (p *producer) reportRetry(ctx context.Context, attempt int, problem client.Problem, err error) {
	// A short wait for the previous transaction's markers is normal, and is not reported.
	const expectedAttempts = 6
	isExpected := attempt < expectedAttempts && isWaitingForMarker(err)
	if ctx.Err() == nil && !isExpected {
		problem.Kind = client.CommitProblem
		problem.Detail = err.Error()
		p.committer.Problems.Report(problem, time.Second)
	}
}

// isWaitingForMarker reports whether err only says that the producer's previous transaction is not complete yet.
func isWaitingForMarker(err error) bool {
	_, isMarkerPending := errors.AsType[*pendingMarkerError](err)
	return isMarkerPending || errors.Is(err, kerr.ConcurrentTransactions)
}
