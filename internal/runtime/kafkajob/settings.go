package kafkajob

import (
	"context"
	"encoding/hex"
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/millrace-go/millrace/internal/plan"
	"github.com/millrace-go/millrace/internal/record"
	"github.com/millrace-go/millrace/internal/transport/kafka/admin"
	"github.com/millrace-go/millrace/internal/transport/kafka/client"
)

// listUnwritableSinks returns an error for each sink of which Kafka would reject every record.
func listUnwritableSinks(unkeyedSinks []string, configs map[string]map[string]string) (errs []error) {
	for _, name := range unkeyedSinks {
		if strings.Contains(configs[name]["cleanup.policy"], "compact") {
			errs = append(errs, fmt.Errorf("output topic %q is compacted, and so rejects the records of a stream without keys; "+
				"call KeyBy first, or set cleanup.policy=delete", name))
		}
	}
	return errs
}

// checkSettings rejects internal topics that would lose data, and sets p.MaxBytes and p.FrameCleanup from the topics' settings.
func (c *Client) checkSettings(
	ctx context.Context, p *plan.Plan, existing map[string]client.TopicMetadata, previous *plan.Manifest,
) (*topicCatalog, error) {
	configs, err := c.DescribeConfigs(ctx, append(p.Sinks(), getTopicNames(p.InternalTopics())...))
	if err != nil {
		return nil, err
	}
	p.MaxBytes = parseMaxRecordBytes(configs)
	p.FrameCleanup = map[string]plan.FrameCleanup{}
	errs := listSinkErrors(p, configs)
	known := &topicCatalog{ids: map[string]string{}, changelogs: map[string]changelogSettings{}, partitionCounts: map[string]int{}}
	for _, t := range p.InternalTopics() {
		found := existing[t.Name]
		config := configs[t.Name]
		if config == nil {
			return nil, fmt.Errorf("an ACL is missing: the job needs DescribeConfigs on topic %q", t.Name)
		}
		errs = append(errs, c.ListUnsafeSettings(newTopicSpec(t), config)...)
		switch {
		case t.Role != plan.Repartition:
		case admin.IsCompacted(config):
			p.FrameCleanup[t.Name] = plan.Compacted
		case c.NeedsCompaction(config):
			p.FrameCleanup[t.Name] = plan.CompactionPending
		}
		if !isStageTopic(t) {
			continue
		}
		known.ids[t.Name] = hex.EncodeToString(found.ID[:])
		if t.Role == plan.Changelog {
			known.changelogs[t.Name] = changelogSettings{admin.GetTombstoneMillis(config)}
		}
		if t.GrowsWithSource {
			continue
		}
		known.partitionCounts[t.Name] = int(t.Partitions)
		partitionCount := len(found.Leaders)
		isListed := previous != nil && previous.Topics[t.Name] != ""
		switch {
		case partitionCount > int(t.Partitions) && isListed:
			known.warnOfAddedPartitions(c.Logger, t.Name, partitionCount)
		case partitionCount != int(t.Partitions):
			errs = append(errs, fmt.Errorf("internal topic %q has %d partitions, and its stage has %d tasks; "+
				"if no release with that stage has run, delete the topic, and otherwise run the job under a new name",
				t.Name, partitionCount, t.Partitions))
		}
	}
	return known, errors.Join(errs...)
}

// parseMaxRecordBytes returns the maximum record size of each topic that reports max.message.bytes.
func parseMaxRecordBytes(configs map[string]map[string]string) map[string]int {
	limits := map[string]int{}
	for name, config := range configs {
		if batchBytes, err := strconv.Atoi(config["max.message.bytes"]); err == nil {
			limits[name] = min(max(batchBytes, 2*client.BatchOverhead), record.MaxBatchBytes) - client.BatchOverhead
		}
	}
	return limits
}

// listSinkErrors is listUnwritableSinks for a plan, with each sink's call site.
func listSinkErrors(p *plan.Plan, configs map[string]map[string]string) (errs []error) {
	for _, stage := range p.Stages {
		for _, sink := range stage.UnkeyedSinks() {
			for _, err := range listUnwritableSinks([]string{sink.SinkTopic}, configs) {
				errs = append(errs, fmt.Errorf("%s: %w", sink.Site, err))
			}
		}
	}
	return errs
}
