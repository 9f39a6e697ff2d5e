package kafkajob

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"strings"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/millrace-go/millrace/internal/plan"
	"github.com/millrace-go/millrace/internal/record"
	"github.com/millrace-go/millrace/internal/retry"
	"github.com/millrace-go/millrace/internal/runtime/rescale"
	"github.com/millrace-go/millrace/internal/transport"
	"github.com/millrace-go/millrace/internal/transport/kafka/client"
	"github.com/millrace-go/millrace/internal/transport/kafka/txn"
	"github.com/millrace-go/millrace/internal/watermark"
)

// A job's manifest topic is compacted and has one partition. It holds the manifest, the claims of ownership.go, and
// the committer's journal. Only the group's leader writes the manifest of a running job. A deposed partition leader may
// return a stale log, so a read is retried until it includes every offset that this client has already read or written.

const manifestKey = "manifest"

// manifestLog is the contents of a manifest topic.
type manifestLog struct {
	topic    string
	end      int64
	manifest []byte                // the latest, or nil
	claims   map[string]topicClaim // by record key
	journal  map[string][]byte     // the result of txn.Journal.Read
}

// staleManifestTimeout is how long a manifest topic may seem to lack records that are known to have been written.
const staleManifestTimeout = 15 * time.Second

var errStaleManifest = errors.New("the broker's response lacks records of the manifest topic, and may be stale")

// endOffsets has the highest end offset that a client has read or written, by topic.
type endOffsets struct {
	mu      sync.Mutex
	byTopic map[string]int64
}

// updateHighest returns the highest end offset of topic, including end.
func (e *endOffsets) updateHighest(topic string, end int64) int64 {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.byTopic[topic] = max(e.byTopic[topic], end)
	return e.byTopic[topic]
}

// readOwnManifestLog reads p's manifest topic, at least up to the highest offset that the client has read or written.
func (c *Client) readOwnManifestLog(ctx context.Context, p *plan.Plan) (manifestLog, error) {
	minEnd := c.manifestEnds.updateHighest(p.ManifestTopic(), 0)
	log, err := c.readManifestLog(ctx, p.ManifestTopic(), minEnd)
	c.manifestEnds.updateHighest(p.ManifestTopic(), log.end)
	return log, err
}

// readManifestLog retries a failed read, and a response that ends before minEnd, as a deposed leader's may.
func (c *Client) readManifestLog(ctx context.Context, topic string, minEnd int64) (log manifestLog, err error) {
	var failingSince time.Time
	err = c.Retry(ctx, fmt.Sprintf("reading the manifest topic %q", topic), func() error {
		log, err = c.fetchManifestLog(ctx, topic, minEnd)
		if err == nil {
			return nil
		}
		failingSince = cmp.Or(failingSince, time.Now())
		if time.Since(failingSince) > staleManifestTimeout {
			return retry.Fatal(err)
		}
		return err
	})
	return log, err
}

func (c *Client) fetchManifestLog(ctx context.Context, topic string, minEnd int64) (manifestLog, error) {
	log := manifestLog{topic: topic, claims: map[string]topicClaim{}, journal: map[string][]byte{}}
	partition := record.Partition{Topic: topic}
	extent, err := c.Extent(ctx, partition)
	if err != nil {
		return log, err
	}
	if extent.End < max(extent.Start, minEnd) {
		return log, errStaleManifest
	}
	log.end = extent.End
	if extent.Start == extent.End {
		return log, nil
	}
	start := record.Position{Partition: partition, Offset: extent.Start}
	err = transport.ReadPartition(ctx, c, start, 1<<20, func(records []record.Record) (bool, error) {
		for i := range records {
			log.applyRecord(&records[i])
		}
		return records[len(records)-1].Offset+1 < extent.End, nil
	})
	return log, err
}

// applyRecord replaces the manifest or a journal entry, or adds or deletes a claim.
func (log *manifestLog) applyRecord(r *record.Record) {
	var claim topicClaim
	switch key := string(r.Key); {
	case key == manifestKey:
		log.manifest = bytes.Clone(r.Value)
	case strings.HasPrefix(key, txn.JournalKeyPrefix):
		log.journal[key] = bytes.Clone(r.Value)
	case strings.HasPrefix(key, claimKeyPrefix) && json.Unmarshal(r.Value, &claim) == nil:
		log.claims[key] = claim
	default:
		delete(log.claims, key)
	}
}

// parseManifest returns the latest manifest, or nil if there is none.
func (log manifestLog) parseManifest() (*plan.Manifest, error) {
	if log.manifest == nil {
		return nil, nil
	}
	manifest, err := plan.ParseManifest(log.manifest)
	if err != nil {
		return nil, client.Fatalf("topic %q: %w", log.topic, err)
	}
	return manifest, nil
}

// readManifest returns the job's latest manifest, or nil if it has none.
func (c *Client) readManifest(ctx context.Context, p *plan.Plan) (*plan.Manifest, error) {
	log, err := c.readOwnManifestLog(ctx, p)
	if err != nil {
		return nil, err
	}
	return log.parseManifest()
}

// waitForManifest reads a job's manifest until isExpected accepts it or deadline passes, and returns the last one, or nil.
func (c *Client) waitForManifest(
	ctx context.Context, p *plan.Plan, deadline time.Time, isExpected func(*plan.Manifest) bool,
) (manifest *plan.Manifest, _ error) {
	for attempt := 0; ; attempt++ {
		existing, _, err := c.LookUpTopics(ctx, []string{p.ManifestTopic()})
		if len(existing) > 0 {
			manifest, err = c.readManifest(ctx, p)
		}
		if err != nil || manifest != nil && isExpected(manifest) || time.Now().After(deadline) {
			c.Problems.Clear(client.RequestProblem, record.Partition{})
			return manifest, err
		}
		detail := fmt.Sprintf("topic %q: %v", p.ManifestTopic(), errStaleManifest)
		c.Problems.Report(client.Problem{Kind: client.RequestProblem, Broker: client.NoBroker, Detail: detail}, time.Second)
		if !retry.Sleep(ctx, retry.Request.Delay(attempt)) {
			return nil, ctx.Err()
		}
	}
}

// readStartManifest returns nil for a job that has never run. If the group has offsets that the job committed,
// a manifest was written, so it waits for that until deadline.
func (c *Client) readStartManifest(
	ctx context.Context, p *plan.Plan, existing map[string]client.TopicMetadata, deadline time.Time,
) (*plan.Manifest, error) {
	if _, ok := existing[p.ManifestTopic()]; ok {
		if manifest, err := c.readManifest(ctx, p); manifest != nil || err != nil {
			return manifest, err
		}
	}
	var partitions []record.Partition
	for _, name := range p.Sources() {
		partitions = append(partitions, record.Partition{Topic: name})
	}
	if len(partitions) == 0 {
		return nil, nil
	}
	var offsets map[record.Partition]record.GroupOffset
	err := c.Retry(ctx, "reading the group's offsets", func() (err error) {
		offsets, err = c.FetchOffsets(ctx, p.JobName, partitions, false)
		return err
	})
	for _, offset := range offsets {
		if _, isJobOffset := watermark.ParseReport(offset.Metadata); isJobOffset {
			return c.waitForManifest(ctx, p, deadline, func(*plan.Manifest) bool { return true })
		}
	}
	return nil, err
}

// publishManifest writes the manifest of this instance's plan. The group's leader calls it before it assigns that plan's tasks.
func (l *Log) publishManifest(ctx context.Context) error {
	log, err := l.readOwnManifestLog(ctx, l.plan)
	if err != nil {
		return err
	}
	previous, err := log.parseManifest()
	if err != nil {
		return err
	}
	// Another release may have run since this instance started.
	if err := l.plan.CheckCompatibility(previous); err != nil {
		return retry.Fatal(err)
	}
	// Another job may have taken a topic, if it could not see this one's claim.
	if err := l.checkOtherJobs(ctx, l.plan); err != nil {
		return err
	}
	manifest := l.plan.NextManifest(previous)
	maps.Copy(manifest.Topics, l.topics.ids)
	if !bytes.Equal(manifest.Bytes(), log.manifest) {
		if err := l.writeManifest(ctx, manifest); err != nil {
			return err
		}
	}
	if err := l.deleteClaims(ctx, log.claims, manifest); err != nil {
		return err
	}
	// Only now is it certain that a release with a removed sink cannot continue to write its open part files.
	before := manifest.Bytes()
	err = rescale.PublishRemovedSinks(ctx, l, l.plan, manifest, func(topic string) (int, error) {
		existing, _, err := l.LookUpTopics(ctx, []string{topic})
		return len(existing[topic].Leaders), err
	})
	if err != nil {
		return retry.Fatal(err)
	}
	if err := l.deleteRetiredTopics(ctx, manifest); err != nil {
		l.Logger.Warn("topics that the job no longer uses could not be deleted", "error", err)
	}
	if bytes.Equal(manifest.Bytes(), before) {
		return nil
	}
	return l.writeManifest(ctx, manifest)
}

func (c *Client) writeManifestRecord(ctx context.Context, p *plan.Plan, key string, value []byte) error {
	written, err := c.ProduceSync(ctx, &kgo.Record{Topic: p.ManifestTopic(), Key: []byte(key), Value: value}).First()
	if err != nil {
		return fmt.Errorf("writing to the manifest topic %q: %w", p.ManifestTopic(), err)
	}
	c.manifestEnds.updateHighest(p.ManifestTopic(), written.Offset+1)
	return nil
}

func (c *catalog) writeManifest(ctx context.Context, manifest *plan.Manifest) error {
	return c.writeManifestRecord(ctx, c.plan, manifestKey, manifest.Bytes())
}

// deleteRetiredTopics deletes the retired topics, and removes them from m. It compares ids, since another job may reuse a name.
func (c *catalog) deleteRetiredTopics(ctx context.Context, manifest *plan.Manifest) error {
	for stage, names := range manifest.Retired {
		if len(names) == 0 || manifest.HasPendingSink(stage) {
			continue
		}
		deletable, err := c.excludeOwned(ctx, c.plan, names)
		if err != nil {
			return err
		}
		existing, _, err := c.LookUpTopics(ctx, deletable)
		if err != nil {
			return err
		}
		for _, name := range names {
			if t, ok := existing[name]; ok && matchesID(manifest.Topics[name], t.ID) {
				if err := c.DeleteTopic(ctx, name); err != nil {
					return err
				}
			}
			delete(manifest.Topics, name)
		}
		manifest.Retired[stage] = nil
	}
	return nil
}
