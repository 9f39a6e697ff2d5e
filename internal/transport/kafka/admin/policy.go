package admin

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace-go/millrace/internal/record"
	"github.com/millrace-go/millrace/internal/retry"
	"github.com/millrace-go/millrace/internal/transport/kafka/client"
)

// TopicVariant is a combination of an internal topic's optional settings. Some managed service caps or forbids each of them.
type TopicVariant struct {
	// MaxMessageBytes is zero for the cluster's default.
	MaxMessageBytes int
	// Omitted lists the settings that keep the cluster's default.
	Omitted []string
	// IsRetentionCapped is set if the policy rejects retention.ms=-1. Repartition topics are then compacted.
	IsRetentionCapped bool
	// RetentionCapMillis is the dead-letter topic's retention.ms under such a policy, or zero.
	RetentionCapMillis int64
}

// topicVariants is in order of preference.
var topicVariants = func() (variants []TopicVariant) {
	optional := []string{"segment.bytes", "retention.bytes", "min.insync.replicas"}
	for _, size := range []int{record.MaxBatchBytes, 8 << 20, 0} {
		for subset := range 1 << len(optional) {
			variant := TopicVariant{MaxMessageBytes: size}
			for i, name := range optional {
				if subset&(1<<i) != 0 {
					variant.Omitted = append(variant.Omitted, name)
				}
			}
			variants = append(variants, variant)
		}
	}
	return variants
}()

func isPolicyRejection(err error) bool {
	return client.IsAnyOf(err, kerr.PolicyViolation, kerr.InvalidConfig, kerr.InvalidRequest)
}

func isAuthorizationError(err error) bool {
	return client.IsAnyOf(err, kerr.TopicAuthorizationFailed, kerr.ClusterAuthorizationFailed)
}

// replicationChoice is how a new topic is replicated. A factor of -1 is the cluster's default.
type replicationChoice struct {
	factor int16
	// needsMinISR is set if the topic has at least 3 replicas and the default min.insync.replicas is below 2.
	needsMinISR bool
}

func (c *Client) newCreateRequest(t TopicSpec, variant TopicVariant, replication replicationChoice) kmsg.CreateTopicsRequestTopic {
	values := map[string]string{}
	for _, s := range listSettings(t.Role, c.shouldCompact(t, variant)) {
		values[s.name] = s.value
	}
	if t.Role == DeadLetters && variant.RetentionCapMillis > 0 {
		values["retention.ms"] = fmt.Sprint(variant.RetentionCapMillis)
	}
	values["max.message.bytes"] = strconv.Itoa(variant.MaxMessageBytes)
	if variant.MaxMessageBytes == 0 {
		delete(values, "max.message.bytes")
	}
	if replication.needsMinISR {
		values["min.insync.replicas"] = "2"
	}
	for _, name := range variant.Omitted {
		delete(values, name)
	}
	maps.Copy(values, c.options.Settings)
	if c.explicitRetentionMillis > 0 && !hasRetention(t) {
		delete(values, "retention.ms")
	}
	req := kmsg.CreateTopicsRequestTopic{Topic: t.Name, NumPartitions: t.Partitions, ReplicationFactor: replication.factor}
	for _, name := range slices.Sorted(maps.Keys(values)) {
		req.Configs = append(req.Configs, kmsg.CreateTopicsRequestTopicConfig{Name: name, Value: new(values[name])})
	}
	return req
}

// CreateTopics creates topics, or only validates them, and returns the first of topicVariants that the cluster's policy accepts.
// If the policy rejects them all, it tries them again without an unlimited retention.ms.
func (c *Client) CreateTopics(
	ctx context.Context, topics []TopicSpec, brokerCount int, validateOnly bool,
) (variant TopicVariant, err error) {
	replication, err := c.chooseReplication(ctx, topics[0], brokerCount)
	if err != nil {
		return variant, err
	}
	variant, err = c.requestBestVariant(ctx, topics, TopicVariant{}, replication, validateOnly)
	if !isPolicyRejection(err) || !slices.ContainsFunc(topics, hasRetention) {
		return variant, err
	}
	capped := TopicVariant{IsRetentionCapped: true}
	if i := slices.IndexFunc(topics, func(t TopicSpec) bool { return t.Role == DeadLetters }); i >= 0 {
		capMillis, capErr := c.findRetentionCap(ctx, topics[i], replication)
		if capMillis == 0 {
			return variant, cmp.Or(capErr, err)
		}
		capped.RetentionCapMillis = capMillis
	}
	return c.requestBestVariant(ctx, topics, capped, replication, validateOnly)
}

func hasRetention(t TopicSpec) bool { return t.Role == Repartition || t.Role == DeadLetters }

// requestBestVariant requests each of topicVariants, with the retention fields of base, until the policy accepts one.
func (c *Client) requestBestVariant(
	ctx context.Context, topics []TopicSpec, base TopicVariant, replication replicationChoice, validateOnly bool,
) (variant TopicVariant, err error) {
	for _, variant = range topicVariants {
		variant.IsRetentionCapped = base.IsRetentionCapped
		variant.RetentionCapMillis = base.RetentionCapMillis
		if err = c.requestVariant(ctx, topics, variant, replication, validateOnly); !isPolicyRejection(err) {
			return variant, err
		}
		c.Logger.Debug("the cluster's topic policy rejects some settings", "error", err)
	}
	return variant, retry.Fatal(err)
}

func (c *Client) requestVariant(
	ctx context.Context, topics []TopicSpec, variant TopicVariant, replication replicationChoice, validateOnly bool,
) error {
	req := kmsg.NewPtrCreateTopicsRequest()
	req.ValidateOnly = validateOnly
	for _, t := range topics {
		req.Topics = append(req.Topics, c.newCreateRequest(t, variant, replication))
	}
	_, err := c.sendCreateRequest(ctx, req)
	return err
}

// chooseReplication returns options.Replication if set, or else the cluster's default factor, but at least min(3, brokerCount).
func (c *Client) chooseReplication(ctx context.Context, t TopicSpec, brokerCount int) (replicationChoice, error) {
	choice := replicationChoice{factor: int16(cmp.Or(c.options.Replication, -1))}
	if brokerCount == 1 {
		return choice, nil
	}
	req := kmsg.NewPtrCreateTopicsRequest()
	req.ValidateOnly = true
	req.Topics = append(req.Topics, c.newCreateRequest(t, topicVariants[len(topicVariants)-1], choice))
	resp, err := c.sendCreateRequest(ctx, req)
	// A policy may reject just the default factor.
	if resp == nil || err != nil && !isPolicyRejection(err) {
		return choice, err
	}
	factor := choice.factor
	minISR := 1
	for _, validated := range resp.Topics {
		factor = max(factor, validated.ReplicationFactor)
		for _, config := range validated.Configs {
			if config.Name == "min.insync.replicas" && config.Value != nil {
				minISR, _ = strconv.Atoi(*config.Value)
			}
		}
	}
	if minFactor := int16(min(3, brokerCount)); c.options.Replication == 0 && factor < minFactor {
		factor = minFactor
		choice.factor = minFactor
	}
	choice.needsMinISR = factor >= 3 && minISR < 2
	return choice, nil
}

// sendCreateRequest returns the first per-topic error other than TOPIC_ALREADY_EXISTS.
func (c *Client) sendCreateRequest(ctx context.Context, req *kmsg.CreateTopicsRequest) (*kmsg.CreateTopicsResponse, error) {
	if !c.APIs.Supports(kmsg.CreateTopics) {
		return nil, fmt.Errorf("the cluster does not support CreateTopics: %w", kerr.PolicyViolation)
	}
	resp, err := req.RequestWith(ctx, c.Client)
	if err != nil {
		return nil, err
	}
	for _, t := range resp.Topics {
		err := kerr.ErrorForCode(t.ErrorCode)
		if err != nil && !errors.Is(err, kerr.TopicAlreadyExists) {
			return resp, fmt.Errorf("topic %q: %w", t.Topic, client.WithMessage(err, t.ErrorMessage))
		}
	}
	return resp, nil
}
