package admin

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"regexp"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace-go/millrace/internal/transport/kafka/client"
)

// EnsureTopics creates the missing internal topics, adds partitions to those with GrowsWithSource, and returns the metadata of all.
func (c *Client) EnsureTopics(
	ctx context.Context, topics []TopicSpec, existing map[string]client.TopicMetadata, brokerCount int,
) (map[string]client.TopicMetadata, error) {
	if commands := c.formatCommands(topics, existing, brokerCount); commands != "" && c.options.Premade {
		return nil, client.Fatalf("-internal-premade is set, and internal topics or partitions are missing; "+
			"run these commands, then restart the job:%s", commands)
	}
	startTime := time.Now()
	err := c.Retry(ctx, "creating the internal topics", func() (err error) {
		var missing []TopicSpec
		hasAddedPartitions := false
		for _, t := range topics {
			switch found, exists := existing[t.Name]; {
			case !exists:
				missing = append(missing, t)
			case t.GrowsWithSource && len(found.Leaders) < int(t.Partitions):
				hasAddedPartitions = true
				if err := c.addPartitions(ctx, t); err != nil {
					return err
				}
			}
		}
		if len(missing) > 0 {
			if _, err := c.CreateTopics(ctx, missing, brokerCount, false); err != nil {
				return err
			}
		} else if !hasAddedPartitions {
			return nil
		}
		if existing, _, err = c.DescribeTopics(ctx, getTopicNames(topics)...); err != nil {
			return err
		}
		return fmt.Errorf("the topics or partitions are not in the metadata after %v", time.Since(startTime).Round(time.Second))
	})
	if isAuthorizationError(err) {
		err = fmt.Errorf("%w; give the job the ACLs Create and Alter on its internal topics, or run these commands and restart it:%s",
			err, c.formatCommands(topics, existing, brokerCount))
	}
	if isPolicyRejection(err) {
		err = fmt.Errorf("%w; the cluster's topic policy rejects even the minimal settings that preserve a job's data; "+
			"satisfy it with -internal-replication or -internal-setting, or run these commands and restart the job:%s",
			err, c.formatCommands(topics, existing, brokerCount))
	}
	return existing, err
}

func (c *Client) addPartitions(ctx context.Context, t TopicSpec) error {
	results, err := c.NewAdminClient().UpdatePartitions(ctx, int(t.Partitions), t.Name)
	if err == nil {
		err = results.Error()
	}
	if errors.Is(err, kerr.InvalidPartitions) {
		return nil // another instance has already added them
	}
	return err
}

// retentionCapAdvice follows commands that request an unlimited retention.
const retentionCapAdvice = "\nIf the cluster's topic policy rejects retention.ms=-1, give the repartition and broadcast topics " +
	"cleanup.policy=compact and no retention settings, and the dead-letter topic the longest retention.ms that it accepts."

// formatCommands returns the shell commands that create the missing topics and partitions, or "" if none is missing.
func (c *Client) formatCommands(topics []TopicSpec, existing map[string]client.TopicMetadata, brokerCount int) (commands string) {
	for _, t := range topics {
		const tool = "\n  kafka-topics.sh --bootstrap-server \"$BROKERS\""
		switch found, exists := existing[t.Name]; {
		case !exists:
			replication := cmp.Or(c.options.Replication, min(3, brokerCount))
			commands += fmt.Sprintf("%s --create --topic=%s --partitions %d --replication-factor %d", tool, t.Name, t.Partitions, replication)
			choice := replicationChoice{factor: int16(replication), needsMinISR: replication >= 3}
			for _, config := range c.newCreateRequest(t, topicVariants[0], choice).Configs {
				commands += " --config " + quoteShellWord(config.Name+"="+*config.Value)
			}
		case t.GrowsWithSource && len(found.Leaders) < int(t.Partitions):
			commands += fmt.Sprintf("%s --alter --topic=%s --partitions %d", tool, t.Name, t.Partitions)
		}
	}
	if strings.Contains(commands, "retention.ms=-1") {
		commands += retentionCapAdvice
	}
	return commands
}

var shellSafeWord = regexp.MustCompile(`^[\w.,=-]+$`)

func quoteShellWord(word string) string {
	if shellSafeWord.MatchString(word) {
		return word
	}
	return "'" + strings.ReplaceAll(word, "'", `'\''`) + "'"
}

// CreateTopicLike creates t with the replication factor and the settings of the topic named template.
// A repartition topic gets the cleanup settings that suit the cluster, unless template has a finite retention.
func (c *Client) CreateTopicLike(ctx context.Context, t TopicSpec, template string) (client.TopicMetadata, error) {
	admin := c.NewAdminClient()
	details, listErr := admin.ListTopics(ctx, template)
	configs, configErr := admin.DescribeTopicConfigs(ctx, template)
	existing, brokerCount, err := c.LookUpTopics(ctx, []string{t.Name})
	if err = cmp.Or(listErr, details.Error(), configErr, err); err != nil {
		return client.TopicMetadata{}, fmt.Errorf("looking up topic %q: %w", template, err)
	}
	creator := *c
	creator.options.Replication = details[template].Partitions.NumReplicas()
	creator.explicitRetentionMillis = 0
	creator.options.Settings = map[string]string{}
	for _, resource := range configs {
		for _, config := range resource.Configs {
			isOverride := config.Source == kmsg.ConfigSourceDynamicTopicConfig && config.Value != nil
			if isOverride && !strings.HasSuffix(config.Key, "throttled.replicas") {
				creator.options.Settings[config.Key] = *config.Value
			}
		}
	}
	if settings := creator.options.Settings; t.Role == Repartition {
		if !IsCompacted(settings) && parseRetention(settings) != unlimitedRetention {
			creator.explicitRetentionMillis = parseRetention(settings)
		} else {
			for _, name := range []string{"cleanup.policy", "retention.ms", "retention.bytes"} {
				delete(settings, name)
			}
		}
	}
	existing, err = creator.EnsureTopics(ctx, []TopicSpec{t}, existing, brokerCount)
	return existing[t.Name], err
}

// DeleteTopic deletes a topic, and ignores one that does not exist.
func (c *Client) DeleteTopic(ctx context.Context, name string) error {
	if _, err := c.NewAdminClient().DeleteTopic(ctx, name); err != nil && !client.IsUnknownTopic(err) {
		return fmt.Errorf("deleting topic %q: %w", name, err)
	}
	return nil
}

// ListTopicNames returns the sorted names of the topics that the client may describe.
func (c *Client) ListTopicNames(ctx context.Context) ([]string, error) {
	topics, err := c.NewAdminClient().ListTopics(ctx)
	if err != nil {
		return nil, fmt.Errorf("listing the topics: %w", err)
	}
	return topics.Names(), nil
}
