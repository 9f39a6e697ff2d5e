package kafkajob

import (
	"cmp"
	"context"
	"encoding/hex"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"time"

	"github.com/millrace-go/millrace/internal/plan"
	"github.com/millrace-go/millrace/internal/record"
	"github.com/millrace-go/millrace/internal/transport/kafka/admin"
	"github.com/millrace-go/millrace/internal/transport/kafka/client"
)

// topicCatalog is the metadata of a job's internal topics, as read at startup.
type topicCatalog struct {
	ids        map[string]string // hex topic ids of the changelog and repartition topics
	changelogs map[string]changelogSettings
	// partitionCounts is the last observed partition count of each repartition topic. Only the committer accesses it.
	partitionCounts map[string]int
}

type changelogSettings struct{ tombstoneMillis int64 }

func (t *topicCatalog) listNames() []string { return slices.Sorted(maps.Keys(t.ids)) }

// CheckID returns an error if an internal topic's id differs from the one read at startup.
func (t *topicCatalog) CheckID(name string, id record.TopicID) error {
	if storedID, ok := t.ids[name]; ok && !matchesID(storedID, id) {
		return client.Fatalf("%w; if this cluster is a mirror that keeps offsets, start once with -accept-new-topic-ids",
			newLostTopicError(name, "deleted and made again"))
	}
	return nil
}

// checkListed returns an error if an internal topic in t.ids is missing or has a different id.
func (t *topicCatalog) checkListed(name string, existing map[string]client.TopicMetadata) error {
	found, exists := existing[name]
	if _, isListed := t.ids[name]; isListed && !exists {
		return newLostTopicError(name, "deleted")
	}
	return t.CheckID(name, found.ID)
}

// matchesID compares a topic's id with one that a manifest has stored.
func matchesID(stored string, id record.TopicID) bool {
	var storedID record.TopicID
	decoded, err := hex.DecodeString(stored)
	return err == nil && copy(storedID[:], decoded) == len(storedID) && storedID.Matches(id)
}

func (t *topicCatalog) warnOfAddedPartitions(logger *slog.Logger, name string, partitionCount int) {
	if known, ok := t.partitionCounts[name]; ok && partitionCount > known {
		t.partitionCounts[name] = partitionCount
		logger.Warn("partitions were added to an internal topic, and stay unused; millrace rescale changes a stage's number of tasks",
			"topic", name, "partitions", partitionCount)
	}
}

// NewMissingError returns the error for a topic that was deleted while the job ran.
func (t *topicCatalog) NewMissingError(name string) error {
	if _, ok := t.ids[name]; ok {
		return newLostTopicError(name, "deleted")
	}
	return client.Fatalf("topic %q does not exist any more; create it and restart the job", name)
}

func newLostTopicError(name, event string) error {
	return client.Fatalf("internal topic %q was %s, so the job has lost state or records in flight, "+
		"unless a later release has removed that operator; to start with empty state, run the job under a new name", name, event)
}

// lookUpJobTopics returns those of an unresolved plan's topics that exist, or an error if an ACL, an input or an output is missing.
func (c *Client) lookUpJobTopics(
	ctx context.Context, p *plan.Plan,
) (existing map[string]client.TopicMetadata, brokerCount int, err error) {
	if err := errors.Join(c.CheckTopicOptions(newTopicSpecs(p.InternalTopics())), c.checkACLs(ctx, p)); err != nil {
		return nil, 0, err
	}
	existing, brokerCount, err = c.LookUpTopics(ctx, slices.Concat(p.Sources(), p.Sinks(), getTopicNames(p.InternalTopics())))
	if err != nil {
		return nil, 0, err
	}
	var errs []error
	for role, list := range map[string][]string{"input": p.Sources(), "output": p.Sinks()} {
		for _, name := range list {
			if _, ok := existing[name]; !ok && name != p.DeadLetterTopic() {
				errs = append(errs, fmt.Errorf("%s topic %q does not exist; create it, or correct its name in the job", role, name))
			}
		}
	}
	return existing, brokerCount, errors.Join(errs...)
}

// prepareTopics resolves the plan, and creates or validates every topic that it uses:
//
//  1. It reads the manifest, and resolves the plan against it.
//  2. It checks that no other job owns the plan's topics.
//  3. It creates the manifest and dead-letter topics, and claims the remaining ones.
//  4. It creates those, and checks the ACLs and settings of all.
//
// A rejected job creates no topic, except the two of step 3 if its claim then fails.
func prepareTopics(
	ctx context.Context, c *Client, p *plan.Plan, instanceID string, existing map[string]client.TopicMetadata, brokerCount int,
) (*topicCatalog, error) {
	staleDeadline := time.Now().Add(staleManifestTimeout)
	previous, err := c.readStartManifest(ctx, p, existing, staleDeadline)
	if err != nil {
		return nil, err
	}
	partitions := map[string]int32{}
	for name, t := range existing {
		partitions[name] = int32(len(t.Leaders))
	}
	if err := p.Resolve(partitions, previous); err != nil {
		return nil, err
	}
	// Resolving may have given stages their earlier names.
	if existing, _, err = c.LookUpTopics(ctx, getTopicNames(p.InternalTopics())); err != nil {
		return nil, err
	}
	if err := c.checkOtherJobs(ctx, p); err != nil {
		return nil, err
	}
	if err := c.checkOwnership(ctx, p, existing, previous, staleDeadline); err != nil {
		return nil, err
	}
	jobTopics := slices.DeleteFunc(p.InternalTopics(), isStageTopic)
	if _, err := c.EnsureTopics(ctx, newTopicSpecs(jobTopics), existing, brokerCount); err != nil {
		// An administrator needs the commands for all of the topics.
		_, allErr := c.EnsureTopics(ctx, newTopicSpecs(p.InternalTopics()), existing, brokerCount)
		return nil, cmp.Or(allErr, err)
	}
	if err := c.claimTopics(ctx, p, previous, instanceID); err != nil {
		return nil, errors.Join(c.checkACLs(ctx, p), err)
	}
	if existing, err = c.EnsureTopics(ctx, newTopicSpecs(p.InternalTopics()), existing, brokerCount); err != nil {
		return nil, err
	}
	// Kafka reports authorized operations only for topics that exist.
	if err := c.checkACLs(ctx, p); err != nil {
		return nil, err
	}
	return c.checkSettings(ctx, p, existing, previous)
}

func getTopicNames(topics []plan.Topic) (names []string) {
	for _, t := range topics {
		names = append(names, t.Name)
	}
	return names
}

// isStageTopic reports whether t holds a stage's state or frames.
func isStageTopic(t plan.Topic) bool { return t.Role == plan.Changelog || t.Role == plan.Repartition }

// checkACLs names every ACL that the job lacks on its topics. Otherwise a missing Write would fail only at the first output.
func (c *Client) checkACLs(ctx context.Context, p *plan.Plan) error {
	return c.CheckTopicACLs(ctx, p.Sources(), p.Sinks(), newTopicSpecs(p.InternalTopics()))
}

// writtenTopics implements txn.Topics.
type writtenTopics struct {
	*topicCatalog
	plan    *plan.Plan
	logger  *slog.Logger
	outputs *outputMonitor
}

func (w writtenTopics) ListWritten() []string { return append(w.listNames(), w.plan.Sinks()...) }

func (w writtenTopics) ObservePartitionCount(name string, partitionCount int) {
	w.warnOfAddedPartitions(w.logger, name, partitionCount)
	if _, isStageTopic := w.ids[name]; !isStageTopic && name != w.plan.ManifestTopic() {
		w.outputs.addWrittenTopic(name, partitionCount)
	}
}

func (w writtenTopics) GetMaxRecordBytes(name string) (limit int, ok bool) {
	limit, ok = w.plan.MaxBytes[name]
	return limit, ok
}

var topicRoles = map[plan.Role]admin.Role{
	plan.Repartition: admin.Repartition,
	plan.Changelog:   admin.Changelog,
	plan.DeadLetters: admin.DeadLetters,
	plan.ManifestLog: admin.ManifestLog,
}

func newTopicSpec(t plan.Topic) admin.TopicSpec {
	return admin.TopicSpec{Name: t.Name, Role: topicRoles[t.Role], Partitions: t.Partitions, GrowsWithSource: t.GrowsWithSource}
}

func newTopicSpecs(topics []plan.Topic) (specs []admin.TopicSpec) {
	for _, t := range topics {
		specs = append(specs, newTopicSpec(t))
	}
	return specs
}
