package txn

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/millrace-go/millrace/internal/record"
	"github.com/millrace-go/millrace/internal/retry"
	"github.com/millrace-go/millrace/internal/transport"
	"github.com/millrace-go/millrace/internal/transport/kafka/client"
)

type emptyChanges struct{}

func (emptyChanges) Len() int                   { return 0 }
func (emptyChanges) At(int) (key, value []byte) { return nil, nil }
func (emptyChanges) Size() int                  { return 0 }

// CommitRecords writes records and then last in one transaction without offsets, for a Committer with
// Config.ExclusiveID. last must have an explicit Route. It retries for client.HangingTimeout while the marker of an
// earlier transaction is unverified. An attempt that has begun continues after ctx ends.
func (c *Committer) CommitRecords(ctx context.Context, records *record.Buffer, last record.Outgoing) error {
	epochs := []*transport.Epoch{{Output: records, Changes: emptyChanges{}, Checkpoint: last}}
	deadline := time.Now().Add(client.HangingTimeout)
	canRetry := func(err error) bool { return errors.Is(err, errLostMarker) && time.Now().Before(deadline) }
	return retry.Request.Do(ctx, canRetry, func(int) error {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), client.HangingTimeout)
		defer cancel()
		_, err := c.Commit(ctx, epochs)
		return err
	})
}

// VerifyAndClose is Close for a process that has no successor to report a lost marker. It retries failed checks for
// client.HangingTimeout, and returns an error if a marker is still unverified.
func (c *Committer) VerifyAndClose() error {
	err := c.closeAfterSweep(client.HangingTimeout, func(err error) bool { return !client.IsFatal(err) })
	if err = cmp.Or(c.sweepErr, err); err != nil {
		return fmt.Errorf("verifying transaction markers: %w", err)
	}
	return nil
}
