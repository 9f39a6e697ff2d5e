package kafkajob

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/millrace-go/millrace/internal/plan"
	"github.com/millrace-go/millrace/internal/record"
	"github.com/millrace-go/millrace/internal/retry"
	"github.com/millrace-go/millrace/internal/transport"
	"github.com/millrace-go/millrace/internal/transport/kafka/admin"
	"github.com/millrace-go/millrace/internal/transport/kafka/client"
	"github.com/millrace-go/millrace/internal/transport/kafka/group"
	"github.com/millrace-go/millrace/internal/transport/kafka/txn"
)

const (
	trimInterval        = 5 * time.Second
	journalPollInterval = 30 * time.Second
)

// Log is one instance's view of a job on Kafka. It implements transport.Log.
type Log struct {
	*catalog
	instanceID string
	planHash   string // of the resolved plan
	identity   *group.IdentityStore
	consumer   *group.Consumer // set by Join
	committer  *txn.Committer
	trimmer    *admin.Trimmer
	outputs    *outputMonitor

	stopBackground context.CancelFunc
	background     sync.WaitGroup
}

// The engine and the task find these by type assertion.
var (
	_ transport.RateLimitedLog      = (*Log)(nil)
	_ transport.EpochCatalog        = (*Log)(nil)
	_ transport.StableOffsetFetcher = (*Log)(nil)
)

// Open resolves a plan against the cluster, creates or validates its topics, and aborts any
// transaction that an earlier run of this instance left open.
func Open(ctx context.Context, c *Client, p *plan.Plan, instanceID string) (*Log, error) {
	if err := c.CheckRequiredAPIs(); err != nil {
		return nil, err
	}
	existing, brokerCount, err := c.lookUpJobTopics(ctx, p)
	if err != nil {
		return nil, err
	}
	l := &Log{catalog: newCatalog(c, p), instanceID: instanceID, identity: group.NewIdentityStore(), trimmer: c.NewTrimmer()}
	config := txn.Config{GroupID: p.JobName, InstanceID: instanceID, Identity: l.identity, LacksTopicIDs: lacksTopicIDs(existing)}
	config.Journal = txn.Journal{Topic: p.ManifestTopic(), Read: func(ctx context.Context) (map[string][]byte, error) {
		log, err := c.readOwnManifestLog(ctx, p)
		return log.journal, err
	}}
	l.committer, err = txn.NewCommitter(c.Client.Client, config)
	if err != nil {
		return nil, err
	}

	// The producers open while the topics are prepared.
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	openResult := make(chan error, 1)
	_, hasManifestTopic := existing[p.ManifestTopic()]
	go func() { openResult <- l.openCommitter(ctx, hasManifestTopic) }()
	l.topics, err = prepareTopics(ctx, c, p, instanceID, existing, brokerCount)
	if err != nil {
		cancel()
	}
	openErr := <-openResult
	if err := cmp.Or(err, openErr); err != nil {
		l.committer.Close()
		return nil, client.ExplainACLError(err, p.JobName)
	}
	l.outputs = newOutputMonitor(c.Client.Client, append(p.Sinks(), p.DeadLetterTopic()))
	l.committer.Topics = writtenTopics{topicCatalog: l.topics, plan: p, logger: c.Logger, outputs: l.outputs}
	l.committer.CheckInheritedOffsets(listOffsetCommitPartitions(p))
	l.planHash = p.Hash()
	l.startBackground()
	return l, nil
}

func (l *Log) openCommitter(ctx context.Context, hasManifestTopic bool) error {
	if hasManifestTopic {
		if err := l.committer.FinishRewrites(ctx); err != nil {
			return err
		}
	}
	return l.committer.Open(ctx)
}

// listOffsetCommitPartitions returns the partitions on which any task of the resolved plan p commits offsets.
func listOffsetCommitPartitions(p *plan.Plan) (partitions []record.Partition) {
	for _, stage := range p.Stages {
		for index := range stage.TaskCount() {
			partitions = append(partitions, stage.OffsetCommitPartitions(index)...)
		}
	}
	return partitions
}

// pollJournal finishes the marker rewrites of processes that have not restarted, until ctx ends. It calls fail if a
// marker cannot be repaired.
func (l *Log) pollJournal(ctx context.Context, fail func(error)) {
	for retry.Sleep(ctx, journalPollInterval) {
		err := l.committer.FinishRewrites(ctx)
		if errors.Is(err, txn.ErrMarkerNotRepaired) {
			fail(err)
		} else if err != nil && ctx.Err() == nil {
			l.Logger.Warn("checking for unfinished marker rewrites failed", "error", err)
		}
	}
}

func lacksTopicIDs(existing map[string]client.TopicMetadata) bool {
	for _, t := range existing {
		if t.ID == (record.TopicID{}) {
			return true
		}
	}
	return len(existing) == 0
}

// startBackground starts the goroutines that monitor the outputs and bound the size of the repartition topics.
func (l *Log) startBackground() {
	ctx, cancel := context.WithCancel(context.Background())
	l.stopBackground = cancel
	l.background.Go(func() { l.outputs.runPolls(ctx) })
	l.background.Go(func() {
		for retry.Sleep(ctx, trimInterval) {
			l.trimmer.Trim(ctx)
		}
	})
	for _, t := range l.plan.InternalTopics() {
		if l.plan.FrameCleanup[t.Name] == plan.CompactionPending {
			l.background.Go(func() { l.convertToCompacted(ctx, t) })
		}
	}
}

// Commit implements transport.Log.
func (l *Log) Commit(ctx context.Context, epochs []*transport.Epoch) ([]int64, error) {
	ends, err := l.committer.Commit(ctx, epochs)
	if err != nil {
		return nil, err
	}
	l.trimmer.MarkConsumed(epochs)
	return ends, nil
}

// ListSelectedOutputs returns the topics that this instance has written and that only a sink's per-record selection names.
func (l *Log) ListSelectedOutputs() []string {
	return slices.Collect(maps.Keys(l.outputs.getSelectedTopics()))
}

// GetTransactionLimit implements transport.RateLimitedLog.
func (l *Log) GetTransactionLimit() int { return l.committer.GetTransactionLimit() }

// Close trims the repartition topics a last time and closes the producers. The client stays open.
func (l *Log) Close() {
	l.stopBackground()
	l.background.Wait()
	l.trimmer.Trim(context.Background())
	l.committer.Close()
}
