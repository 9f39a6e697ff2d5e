package kafkajob

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/millrace-go/millrace/internal/plan"
	"github.com/millrace-go/millrace/internal/record"
	"github.com/millrace-go/millrace/internal/transport/kafka/client"
	"github.com/millrace-go/millrace/internal/watermark"
)

// catalog reads one job's offsets, heartbeats and manifest, for an instance or a tool. It implements transport.Catalog.
type catalog struct {
	*Client
	// plan has only the job's name and prefix in a tool.
	plan   *plan.Plan
	topics *topicCatalog
	// processTopicID is a random id for changelogs on a cluster without topic ids. A local state store could then belong
	// to an earlier topic of the same name, so it is valid only within this process.
	processTopicID record.TopicID
}

func newCatalog(c *Client, p *plan.Plan) *catalog {
	job := &catalog{Client: c, plan: p, topics: new(topicCatalog)}
	rand.Read(job.processTopicID[:])
	return job
}

// Extent implements transport.Catalog.
func (c *catalog) Extent(ctx context.Context, p record.Partition) (record.Extent, error) {
	extent, err := c.Client.Extent(ctx, p)
	if errors.Is(err, client.ErrTopicDeleted) {
		return extent, c.topics.NewMissingError(p.Topic)
	}
	if err != nil {
		return extent, err
	}
	err = c.topics.CheckID(p.Topic, extent.TopicID)
	if changelog, ok := c.topics.changelogs[p.Topic]; ok {
		extent.TombstoneRetention = changelog.tombstoneMillis
		extent.TopicID = cmp.Or(extent.TopicID, c.processTopicID)
	}
	return extent, err
}

// GetLastStableOffset implements transport.StableOffsetFetcher.
func (c *catalog) GetLastStableOffset(ctx context.Context, p record.Partition) (int64, error) {
	query := client.OffsetQuery{Isolation: client.ReadCommitted, LeaderEpoch: client.AnyEpoch, Timestamp: client.LatestOffset}
	var offsets map[record.Partition]int64
	err := c.Retry(ctx, "reading the last stable offset of "+p.String(), func() (err error) {
		offsets, err = c.QueryOffsets(ctx, query, p)
		return err
	})
	return offsets[p], err
}

// Offsets implements transport.Catalog.
func (c *catalog) Offsets(
	ctx context.Context, partitions []record.Partition,
) (offsets map[record.Partition]record.GroupOffset, err error) {
	// The job's own offsets may safely be one commit behind. An offset that another tool has set changes where a task
	// starts, so it is read again with require_stable, in case a pending commit of the job replaces it.
	requireStable := false
	err = c.Retry(ctx, "reading the group's offsets", func() error {
		offsets, err = c.FetchOffsets(ctx, c.plan.JobName, partitions, requireStable)
		if err != nil || requireStable {
			return err
		}
		for _, offset := range offsets {
			if _, isJobOffset := watermark.ParseReport(offset.Metadata); !isJobOffset {
				requireStable = true
				return kerr.UnstableOffsetCommit
			}
		}
		return nil
	})
	return offsets, client.ExplainACLError(err, c.plan.JobName)
}

// Committed returns the report in a task's last commit, after any pending transaction has completed.
func (c *catalog) Committed(ctx context.Context, p record.Partition) (report watermark.Report, ok bool, err error) {
	var offsets map[record.Partition]record.GroupOffset
	err = c.Retry(ctx, "reading the group's offsets", func() (err error) {
		offsets, err = c.FetchOffsets(ctx, c.plan.JobName, []record.Partition{p}, true)
		return err
	})
	report, ok = watermark.ParseReport(offsets[p].Metadata)
	return report, ok, err
}
