package admin

import (
	"context"
	"fmt"
	"math"
	"slices"
	"strconv"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace-go/millrace/internal/record"
)

// setting is a config entry of an internal topic.
type setting struct {
	name, value string
	// isSafe, if not nil, must accept the value of an existing topic.
	isSafe func(actual string) bool
	// consequence is the consequence of a value that isSafe rejects.
	consequence string
}

const (
	// minInternalBatchBytes is approximately Kafka's default max.message.bytes.
	minInternalBatchBytes = 1_000_000
	// defaultTombstoneMillis is Kafka's default delete.retention.ms.
	defaultTombstoneMillis = 24 * 60 * 60 * 1000
)

const unreadRecordsReason = "Kafka would delete records that the job has not read"

// listSettings returns the default settings of a topic with role. isCompacted applies only to Repartition.
func listSettings(role Role, isCompacted bool) []setting {
	// Only closed segments are compacted or trimmed.
	segmentSize := setting{name: "segment.bytes", value: strconv.Itoa(64 << 20)}
	messageSize := setting{"max.message.bytes", strconv.Itoa(record.MaxBatchBytes), isSafeMessageSize, "a large record could not be written"}
	switch role {
	case Changelog:
		return []setting{requireCleanupPolicy("compact", "Kafka would delete live state, or keep every change"), messageSize, segmentSize}
	case ManifestLog:
		return []setting{requireCleanupPolicy("compact", "Kafka would delete the manifest"), messageSize}
	case DeadLetters:
		return []setting{
			requireCleanupPolicy("delete", "compaction would drop or reject records"),
			messageSize,
			{name: "retention.ms", value: "-1"},
			{name: "retention.bytes", value: "-1"},
		}
	}
	if isCompacted {
		return []setting{requireCleanupPolicy("compact", "Kafka would delete unread records, or keep consumed ones"), messageSize, segmentSize}
	}
	// A service that does not report retention.bytes has no such limit.
	isSafeRetentionBytes := func(actual string) bool { return actual == "" || isUnlimited(actual) }
	return []setting{
		requireCleanupPolicy("delete", unreadRecordsReason),
		{"retention.ms", "-1", isUnlimited, unreadRecordsReason},
		{"retention.bytes", "-1", isSafeRetentionBytes, unreadRecordsReason},
		messageSize,
		segmentSize,
	}
}

func requireCleanupPolicy(policy, consequence string) setting {
	return setting{"cleanup.policy", policy, func(actual string) bool { return actual == policy }, consequence}
}

func isSafeMessageSize(actual string) bool {
	size, err := strconv.Atoi(actual)
	return err != nil || size >= minInternalBatchBytes
}

// isUnlimited reports whether a retention is negative or math.MaxInt64. Services use both for unlimited.
func isUnlimited(value string) bool {
	n, err := strconv.ParseInt(value, 10, 64)
	return err == nil && (n < 0 || n == math.MaxInt64)
}

// GetTombstoneMillis returns a topic's delete.retention.ms, or Kafka's default.
func GetTombstoneMillis(config map[string]string) int64 {
	value := config["delete.retention.ms"]
	if isUnlimited(value) {
		return math.MaxInt64
	}
	if millis, err := strconv.ParseInt(value, 10, 64); err == nil {
		return millis
	}
	return defaultTombstoneMillis
}

// ListUnsafeSettings returns an error for each setting of an internal topic that would lose data.
func (c *Client) ListUnsafeSettings(t TopicSpec, config map[string]string) (errs []error) {
	for _, s := range listSettings(t.Role, IsCompacted(config)) {
		if s.isSafe == nil || s.isSafe(config[s.name]) {
			continue
		}
		if s.name == "retention.ms" && c.explicitRetentionMillis > 0 {
			if parseRetention(config) >= c.explicitRetentionMillis {
				continue
			}
			s.value = fmt.Sprint(c.explicitRetentionMillis)
		}
		errs = append(errs, fmt.Errorf("internal topic %q has %s=%s, so %s; set %s=%s with kafka-configs.sh",
			t.Name, s.name, config[s.name], s.consequence, s.name, s.value))
	}
	return errs
}

// CheckTopicOptions rejects the user's settings for internal topics if they would lose data.
func (c *Client) CheckTopicOptions(topics []TopicSpec) error {
	if factor := c.options.Replication; factor < 0 || factor > math.MaxInt16 {
		return fmt.Errorf("the replication factor of internal topics must be between 0 and %d, got %d", math.MaxInt16, factor)
	}
	for _, t := range topics {
		for _, s := range listSettings(t.Role, false) {
			value, isGiven := c.options.Settings[s.name]
			if !isGiven || s.isSafe == nil || s.isSafe(value) {
				continue
			}
			advice := "omit that setting"
			if s.name == "retention.ms" {
				if c.explicitRetentionMillis >= minRetentionMillis {
					continue
				}
				advice += fmt.Sprintf(", or use at least %d (one day)", minRetentionMillis)
			}
			return fmt.Errorf("internal topic %q cannot have %s=%s, as %s; %s", t.Name, s.name, value, s.consequence, advice)
		}
	}
	return nil
}

// DescribeConfigs returns the settings of the named topics, by topic. It omits a topic whose settings it may not read.
func (c *Client) DescribeConfigs(ctx context.Context, names []string) (map[string]map[string]string, error) {
	configs := map[string]map[string]string{}
	return configs, c.Retry(ctx, "reading the topics' settings", func() error {
		req := kmsg.NewPtrDescribeConfigsRequest()
		for _, name := range slices.Compact(slices.Sorted(slices.Values(names))) {
			resource := kmsg.DescribeConfigsRequestResource{ResourceType: kmsg.ConfigResourceTypeTopic, ResourceName: name}
			req.Resources = append(req.Resources, resource)
		}
		resp, err := req.RequestWith(ctx, c.Client)
		if err != nil {
			return err
		}
		for _, resource := range resp.Resources {
			// Producers often lack DescribeConfigs on an output topic. Callers then assume Kafka's defaults.
			if resource.ErrorCode == kerr.TopicAuthorizationFailed.Code {
				continue
			}
			if err := kerr.ErrorForCode(resource.ErrorCode); err != nil {
				return fmt.Errorf("topic %q: %w", resource.ResourceName, err)
			}
			configs[resource.ResourceName] = map[string]string{}
			for _, entry := range resource.Configs {
				if entry.Value != nil {
					configs[resource.ResourceName][entry.Name] = *entry.Value
				}
			}
		}
		return nil
	})
}
