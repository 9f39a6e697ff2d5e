package txn

import (
	"context"
	"regexp"
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace-go/millrace/internal/transport/kafka/client"
)

// FenceAbsent aborts the open transactions of the job's instances that are not in presentInstanceIDs. Kafka takes up to
// 20 s to time them out, and until then they block read_committed consumers.
func (c *Committer) FenceAbsent(ctx context.Context, presentInstanceIDs []string) {
	ctx, cancel := context.WithTimeout(ctx, client.TransactionTimeout)
	defer cancel()
	// An instance id has no hyphen, so this cannot match another job whose name has GroupID as a prefix.
	idPattern := regexp.MustCompile(`^` + regexp.QuoteMeta(c.config.GroupID) + `-([a-z2-7]{16})-\d+$`)
	req := kmsg.NewPtrListTransactionsRequest()
	req.StateFilters = []string{"Ongoing"}
	// Errors are ignored, because Kafka aborts the transactions after their timeout.
	for _, shard := range c.RequestSharded(ctx, req) {
		if shard.Err != nil {
			continue
		}
		for _, txn := range shard.Resp.(*kmsg.ListTransactionsResponse).TransactionStates {
			match := idPattern.FindStringSubmatch(txn.TransactionalID)
			if len(match) < 2 || slices.Contains(presentInstanceIDs, match[1]) || !c.canFence(ctx, txn.TransactionalID) {
				continue
			}
			_, err := NewFenceRequest(txn.TransactionalID).RequestWith(ctx, c.Client)
			if err == nil {
				c.Logger.Info("aborted the transaction of an instance that is gone", "instance", match[1])
			}
		}
	}
}

// canFence reports whether the open transaction of transactionalID is not a marker rewrite, which must not be aborted.
// A rewrite that was open before FinishRewrites has ended after it, and a later one has another producer epoch.
func (c *Committer) canFence(ctx context.Context, transactionalID string) bool {
	if !c.canCheckMarkers() {
		return true
	}
	getOpenEpoch := func() (epoch int16, isOpen bool) {
		described, err := c.NewAdminClient().DescribeTransactions(ctx, transactionalID)
		return described[transactionalID].ProducerEpoch, err == nil && described[transactionalID].State == "Ongoing"
	}
	previousEpoch, wasOpen := getOpenEpoch()
	err := c.FinishRewrites(ctx)
	epoch, isOpen := getOpenEpoch()
	return err == nil && wasOpen && isOpen && epoch == previousEpoch
}
