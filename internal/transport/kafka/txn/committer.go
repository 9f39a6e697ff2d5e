// Package txn writes epochs to Kafka in transactions. commit.go lists the steps and invariants.
package txn

import (
	"context"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/millrace-go/millrace/internal/record"
	"github.com/millrace-go/millrace/internal/transport"
	"github.com/millrace-go/millrace/internal/transport/kafka/client"
	"github.com/millrace-go/millrace/internal/transport/kafka/group"
)

// Config has the settings of a Committer.
type Config struct {
	// GroupID is the consumer group whose offsets are committed. Transactional ids begin with GroupID and InstanceID.
	GroupID    string
	InstanceID string
	// Identity is the group membership under which offsets are committed.
	Identity *group.IdentityStore
	// LacksTopicIDs is true if the cluster reports zero topic ids, so requests must use topic names.
	LacksTopicIDs bool
	// Journal stores unfinished marker rewrites.
	Journal Journal
	// ExclusiveID, if not empty, is the transactional id of a single producer that commits no offsets. A later Committer
	// with the same ExclusiveID fences this one permanently. InstanceID and Identity are then unused.
	ExclusiveID string
}

// Topics describes the topics that a Committer writes.
type Topics interface {
	// ListWritten returns the topics' names, in a slice that the caller may modify.
	ListWritten() []string
	// CheckID returns a fatal error if the topic was deleted and created again.
	CheckID(name string, id record.TopicID) error
	// NewMissingError returns the fatal error for a topic that has been deleted.
	NewMissingError(name string) error
	// ObservePartitionCount receives the number of partitions in the latest metadata.
	ObservePartitionCount(name string, partitionCount int)
	// GetMaxRecordBytes returns the size limit of a record in the topic, if it is known.
	GetMaxRecordBytes(name string) (limit int, ok bool)
}

// Committer commits one instance's epochs. Commit must not be called concurrently.
type Committer struct {
	*client.Client
	// Topics must be set before the first Commit. It need not be set for Open, so that topics can be created meanwhile.
	Topics Topics

	config Config

	// commitSignal wakes runSweeps.
	commitSignal transport.Signal
	// stopSweeps is nil unless runSweeps has started.
	stopSweeps context.CancelFunc
	sweeps     sync.WaitGroup

	// mu excludes a sweep from a commit.
	mu sync.Mutex
	// sweepErr is a sweep's fatal error, which the next Commit returns.
	sweepErr     error
	producers    []*producer
	nextProducer int
	writers      writerCache
	compressor   compressor
	sizer        transactionSizer
	splittings   map[string]*batchSplitting // by topic
	// lastWrites has the offsets of the last committed records in each partition, for checkTruncation.
	lastWrites map[record.Partition]writtenRange
}

// NewCommitter returns a Committer whose producers are not open yet.
func NewCommitter(connection *client.Client, config Config) (*Committer, error) {
	compressor, err := newCompressor(connection.Compression)
	if err != nil {
		return nil, err
	}
	c := &Committer{
		Client:       connection,
		config:       config,
		commitSignal: transport.NewSignal(),
		compressor:   compressor,
		sizer:        newTransactionSizer(),
		splittings:   map[string]*batchSplitting{},
		lastWrites:   map[record.Partition]writtenRange{},
	}
	transactionalIDs := []string{c.formatTransactionalID(0), c.formatTransactionalID(1)}
	isExclusive := config.ExclusiveID != ""
	if isExclusive {
		transactionalIDs = []string{config.ExclusiveID}
	}
	for _, id := range transactionalIDs {
		p := &producer{committer: c, transactionalID: id, isExclusive: isExclusive, readDeniedAt: map[string]time.Time{}}
		c.producers = append(c.producers, p)
	}
	return c, nil
}

// Open opens the producers concurrently, which aborts any transaction that an earlier run of the instance left open.
func (c *Committer) Open(ctx context.Context) error {
	var opening errgroup.Group
	for _, p := range c.producers {
		opening.Go(func() error { return p.open(ctx) })
	}
	if err := opening.Wait(); err != nil {
		return err
	}
	if c.canCheckMarkers() {
		sweepCtx, cancel := context.WithCancel(context.WithoutCancel(ctx))
		c.stopSweeps = cancel
		c.sweeps.Go(func() { c.runSweeps(sweepCtx) })
	}
	return nil
}

// Close verifies and repairs the remaining transaction markers, and closes the producers. The client stays open.
func (c *Committer) Close() {
	if err := c.closeAfterSweep(finalSweepTimeout, isWaitingForMarker); err != nil {
		c.Logger.Warn("stopping with unverified transaction markers", "error", err)
	}
}

// closeAfterSweep closes the producers, and returns the result of runFinalSweep.
func (c *Committer) closeAfterSweep(timeout time.Duration, canRetry func(error) bool) (err error) {
	if c.stopSweeps != nil {
		c.stopSweeps()
		c.stopSweeps = nil
		c.sweeps.Wait()
		err = c.runFinalSweep(timeout, canRetry)
	}
	for _, p := range c.producers {
		p.close()
	}
	return err
}
