package admin

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strconv"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace-go/millrace/internal/transport/kafka/client"
)

// An unread frame must never expire. A repartition topic therefore has one of two configurations:
//
//   - cleanup.policy=delete and retention.ms=-1, and the job trims it with DeleteRecords.
//   - cleanup.policy=compact, and the job deletes consumed frames with tombstones. This is for a cluster that lacks
//     DeleteRecords, or whose topic policy rejects retention.ms=-1.
//
// Only a retention.ms in TopicOptions.Settings gives it a finite retention. The dead-letter topic also follows a cap.

const (
	hourMillis = 60 * 60 * 1000
	// findRetentionCap searches this range in whole hours.
	minRetentionCapHours, maxRetentionCapHours = 24, 10 * 365 * 24
	// minRetentionMillis is the shortest retention.ms that TopicOptions.Settings may have.
	minRetentionMillis = minRetentionCapHours * hourMillis
	// unlimitedRetention is a value of retention.ms.
	unlimitedRetention = -1
)

// parseRetention returns unlimitedRetention also for a topic that reports no retention.ms.
func parseRetention(config map[string]string) (millis int64) {
	millis, err := strconv.ParseInt(config["retention.ms"], 10, 64)
	if err != nil || isUnlimited(config["retention.ms"]) {
		return unlimitedRetention
	}
	return millis
}

// IsCompacted reports whether config, the settings of a topic, has cleanup.policy=compact.
func IsCompacted(config map[string]string) bool { return config["cleanup.policy"] == "compact" }

// NeedsCompaction reports whether a repartition topic with config would grow without bound, because the cluster cannot trim it.
func (c *Client) NeedsCompaction(config map[string]string) bool {
	return !c.APIs.Supports(kmsg.DeleteRecords) && !IsCompacted(config) && parseRetention(config) == unlimitedRetention
}

// shouldCompact reports whether t is a repartition topic that must be created with cleanup.policy=compact.
func (c *Client) shouldCompact(t TopicSpec, variant TopicVariant) bool {
	cannotTrim := variant.IsRetentionCapped || !c.APIs.Supports(kmsg.DeleteRecords)
	return t.Role == Repartition && cannotTrim && c.explicitRetentionMillis <= 0
}

// findRetentionCap returns the longest retention.ms with which the policy accepts a topic like t.
// It returns zero if the policy accepts an unlimited retention, or rejects the topic for another reason.
func (c *Client) findRetentionCap(ctx context.Context, t TopicSpec, replication replicationChoice) (millis int64, _ error) {
	// Kafka does not apply its policy to a name that exists.
	t.Name += "-probe"
	validate := func(variant TopicVariant, capHours int64) (isAccepted bool, _ error) {
		variant.RetentionCapMillis = capHours * hourMillis
		err := c.requestVariant(ctx, []TopicSpec{t}, variant, replication, true)
		if isPolicyRejection(err) {
			return false, nil
		}
		return err == nil, err
	}
	for _, variant := range topicVariants {
		isAccepted, err := validate(variant, minRetentionCapHours)
		if err != nil {
			return 0, err
		}
		if !isAccepted {
			continue
		}
		if isUncapped, err := validate(variant, 0); isUncapped || err != nil {
			return 0, err
		}
		var acceptedHours, rejectedHours int64 = minRetentionCapHours, maxRetentionCapHours + 1
		for acceptedHours+1 < rejectedHours {
			hours := (acceptedHours + rejectedHours) / 2
			isAccepted, err := validate(variant, hours)
			switch {
			case err != nil:
				return 0, err
			case isAccepted:
				acceptedHours = hours
			default:
				rejectedHours = hours
			}
		}
		return acceptedHours * hourMillis, nil
	}
	return 0, nil
}

// SetTopicSetting changes one setting of an existing topic, and preserves the others.
func (c *Client) SetTopicSetting(ctx context.Context, topic, name, value string) (err error) {
	ctx, cancel := context.WithTimeout(ctx, client.TransactionTimeout)
	defer cancel()
	admin := c.NewAdminClient()
	values := map[string]string{}
	alter := admin.AlterTopicConfigs
	if !c.APIs.Supports(kmsg.IncrementalAlterConfigs) {
		// AlterConfigs resets every setting that it does not name.
		alter = admin.AlterTopicConfigsState
		if values, err = c.readOverrides(ctx, topic); err != nil {
			return err
		}
	}
	values[name] = value
	var changes []kadm.AlterConfig
	for _, name := range slices.Sorted(maps.Keys(values)) {
		changes = append(changes, kadm.AlterConfig{Name: name, Value: new(values[name])})
	}
	results, err := alter(ctx, changes, topic)
	for _, result := range results {
		err = cmp.Or(err, client.WithMessage(result.Err, &result.ErrMessage))
	}
	if isAuthorizationError(err) {
		return fmt.Errorf("%w; give the job AlterConfigs on the topic, or set it with kafka-configs.sh", err)
	}
	return err
}

// readOverrides returns the settings that are set on the topic itself, or whose source is unknown.
func (c *Client) readOverrides(ctx context.Context, topic string) (map[string]string, error) {
	resources, err := c.NewAdminClient().DescribeTopicConfigs(ctx, topic)
	values := map[string]string{}
	for _, resource := range resources {
		err = cmp.Or(err, resource.Err)
		for _, config := range resource.Configs {
			mayBeOverride := config.Source == kmsg.ConfigSourceDynamicTopicConfig || config.Source == kmsg.ConfigSourceUnknown
			if mayBeOverride && config.Value != nil {
				values[config.Key] = *config.Value
			}
		}
	}
	return values, err
}
