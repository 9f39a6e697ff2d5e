package kafkajob

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/kversion"

	"github.com/millrace-go/millrace/internal/plan"
	"github.com/millrace-go/millrace/internal/transport/kafka/client"
	"github.com/millrace-go/millrace/internal/transport/kafka/txn"
)

// Verdict is the outcome of a Check.
type Verdict string

// The verdicts. A job would not start, or could lose data, after a Failed check.
const (
	Passed  Verdict = "ok"
	Warning Verdict = "warning"
	Failed  Verdict = "failed"
)

// Check is one finding about a cluster. Unless it has passed, Detail includes the remedy.
type Check struct {
	Name    string  `json:"check"`
	Verdict Verdict `json:"verdict"`
	Detail  string  `json:"detail"`
}

// checkTimeout limits each check, whose requests would otherwise be retried indefinitely.
const checkTimeout = 15 * time.Second

// checker runs the checks for one job, which need not exist.
type checker struct {
	*Client
	job                          *plan.Plan
	published                    *plan.Manifest
	sources, sinks, unkeyedSinks []string
	internalTopics               []plan.Topic

	existing    map[string]client.TopicMetadata
	brokerCount int
}

// RunChecks checks that a job could run on the cluster, and does not modify the job. jobName may be empty.
// saved is the plan that is to run, and published the job's manifest on the cluster; either may be nil.
func (c *Client) RunChecks(ctx context.Context, jobName string, saved, published *plan.Manifest) []Check {
	return newChecker(c, jobName, saved, published).runChecks(ctx)
}

// newChecker lists the job's topics. Without a manifest, it assumes one stage with a repartition topic.
func newChecker(c *Client, jobName string, saved, published *plan.Manifest) *checker {
	manifest := cmp.Or(saved, published)
	if manifest == nil {
		manifest = &plan.Manifest{Stages: []plan.StageEntry{{Name: "example", Inputs: make([]plan.InputEntry, 1)}}}
	}
	e := &checker{Client: c, published: published, job: c.newNameOnlyPlan(cmp.Or(jobName, "millrace-doctor"))}
	e.internalTopics = e.job.InternalTopics()
	for _, stage := range manifest.Stages {
		if stage.Source != "" {
			e.sources = append(e.sources, stage.Source)
		}
		e.sinks = append(e.sinks, stage.Sinks...)
		e.unkeyedSinks = append(e.unkeyedSinks, stage.UnkeyedSinks...)
		stage.Tasks = max(stage.Tasks, 1)
		e.internalTopics = append(e.internalTopics, stage.Topics(e.job.TopicPrefix())...)
	}
	return e
}

func (e *checker) runChecks(ctx context.Context) []Check {
	var checks []Check
	for _, step := range []struct {
		name string
		run  func(context.Context) (Verdict, string, error)
	}{
		{"requests", e.checkRequests},
		{"ACLs", e.checkACLs},
		{"transactions", e.checkTransactions},
		{"topics", e.checkTopics},
		{"topic policy", e.checkPolicy},
		{"replication", e.checkReplication},
		{"broker bugs", e.checkKnownBugs},
	} {
		stepCtx, cancel := context.WithTimeout(ctx, checkTimeout)
		verdict, detail, err := step.run(stepCtx)
		cancel()
		if err != nil {
			verdict = Failed
			detail = client.ExplainACLError(err, e.job.JobName).Error()
		}
		checks = append(checks, Check{step.name, verdict, detail})
	}
	return checks
}

func (e *checker) checkRequests(context.Context) (Verdict, string, error) {
	if err := e.CheckRequiredAPIs(); err != nil {
		return Failed, "", fmt.Errorf("%w\nuse a cluster that has Kafka's transactions", err)
	}
	if !e.APIs.Supports(kmsg.DeleteRecords) {
		return Passed, "the cluster lacks only DeleteRecords, so repartition topics are compacted instead of trimmed", nil
	}
	return Passed, "the cluster supports every request that a job sends", nil
}

func (e *checker) checkACLs(ctx context.Context) (Verdict, string, error) {
	if err := e.CheckTopicACLs(ctx, e.sources, e.sinks, newTopicSpecs(e.internalTopics)); err != nil {
		return Failed, "", err
	}
	req := kmsg.NewPtrDescribeGroupsRequest()
	req.Groups = []string{e.job.JobName}
	req.IncludeAuthorizedOperations = true
	resp, err := req.RequestWith(ctx, e.Client)
	if err != nil {
		return Failed, "", fmt.Errorf("looking up consumer group %q: %w", e.job.JobName, err)
	}
	for _, group := range resp.Groups {
		operations := group.AuthorizedOperations
		mayOnlyDescribe := operations&(1<<kmsg.ACLOperationDescribe) != 0 && operations&(1<<kmsg.ACLOperationRead) == 0
		if group.ErrorCode == kerr.GroupAuthorizationFailed.Code || mayOnlyDescribe {
			return Failed, "", kerr.GroupAuthorizationFailed
		}
	}
	return Passed, "none is missing on the group, or on the topics that exist", nil
}

// checkTransactions starts a producer under an id that no instance has.
func (e *checker) checkTransactions(ctx context.Context) (Verdict, string, error) {
	if !e.APIs.Supports(kmsg.InitProducerID) {
		return Failed, "the cluster has no transactions; use one that has", nil
	}
	var lastErr error
	err := e.Retry(ctx, "starting a transactional producer", func() error {
		resp, err := txn.NewFenceRequest(e.job.JobName+"-doctor").RequestWith(ctx, e.Client)
		err = client.GetResponseError(err, func() int16 { return resp.ErrorCode })
		if ctx.Err() == nil {
			lastErr = err
		}
		return err
	})
	if errors.Is(err, context.DeadlineExceeded) {
		return Failed, "", fmt.Errorf("no transaction coordinator responds: %w; "+
			"check that transaction.state.log.replication.factor is at most the number of brokers", cmp.Or(lastErr, err))
	}
	return Passed, "a transactional producer starts", err
}

func (e *checker) lookUpTopics(ctx context.Context) (err error) {
	if e.existing == nil {
		e.existing, e.brokerCount, err = e.LookUpTopics(ctx, slices.Concat(e.sources, e.sinks, getTopicNames(e.internalTopics)))
	}
	return err
}

func (e *checker) checkTopics(ctx context.Context) (Verdict, string, error) {
	if err := e.lookUpTopics(ctx); err != nil {
		return Failed, "", err
	}
	var errs []error
	for _, name := range slices.Concat(e.sources, e.sinks) {
		if _, ok := e.existing[name]; !ok && name != e.job.DeadLetterTopic() {
			errs = append(errs, fmt.Errorf("topic %q does not exist; create it", name))
		}
	}
	configs, err := e.readConfigs(ctx)
	for _, t := range e.internalTopics {
		if config := configs[t.Name]; config != nil {
			errs = append(errs, e.ListUnsafeSettings(newTopicSpec(t), config)...)
		}
		if e.published != nil {
			known := &topicCatalog{ids: e.published.Topics}
			errs = append(errs, known.checkListed(t.Name, e.existing))
		}
	}
	errs = append(errs, listUnwritableSinks(e.unkeyedSinks, configs)...)
	errs = append(errs, err)
	i := slices.IndexFunc(e.internalTopics, func(t plan.Topic) bool {
		return t.Role == plan.Repartition && configs[t.Name] != nil && e.NeedsCompaction(configs[t.Name])
	})
	if i >= 0 {
		return Warning, fmt.Sprintf("topic %q keeps consumed records until the job has set cleanup.policy=compact on it; "+
			"give the job AlterConfigs on the topic", e.internalTopics[i].Name), errors.Join(errs...)
	}
	detail := fmt.Sprintf("%d of the job's topics exist, and their settings preserve its data", len(e.existing))
	return Passed, detail, errors.Join(errs...)
}

func (e *checker) readConfigs(ctx context.Context) (map[string]map[string]string, error) {
	if len(e.existing) == 0 {
		return map[string]map[string]string{}, nil
	}
	return e.DescribeConfigs(ctx, slices.Collect(maps.Keys(e.existing)))
}

func (e *checker) checkPolicy(ctx context.Context) (Verdict, string, error) {
	if err := e.lookUpTopics(ctx); err != nil {
		return Failed, "", err
	}
	missing := slices.DeleteFunc(slices.Clone(e.internalTopics), func(t plan.Topic) bool { return e.existing[t.Name].Leaders != nil })
	if len(missing) == 0 {
		return Passed, "the internal topics exist", nil
	}
	variant, err := e.CreateTopics(ctx, newTopicSpecs(missing), e.brokerCount, true)
	if err != nil {
		return Failed, "", fmt.Errorf("the internal topics cannot be created: %w; "+
			"grant the Create ACL, satisfy the policy with --internal-replication or --internal-setting, or create them manually", err)
	}
	detail := "the internal topics can be created"
	if len(variant.Omitted) > 0 {
		detail += ", without " + strings.Join(variant.Omitted, " and ")
	}
	if variant.RetentionCapMillis > 0 {
		return Warning, fmt.Sprintf("%s, but with retention.ms of at most %d; "+
			"repartition topics are compacted instead, and dead letters must be replayed before they expire",
			detail, variant.RetentionCapMillis), nil
	}
	if variant.MaxMessageBytes == 0 {
		return Warning, detail + ", but only with the default max.message.bytes, which limits the size of a state value; " +
			"pass the cluster's maximum as --internal-setting max.message.bytes=N", nil
	}
	return Passed, fmt.Sprintf("%s, with max.message.bytes=%d", detail, variant.MaxMessageBytes), nil
}

func (e *checker) checkReplication(ctx context.Context) (Verdict, string, error) {
	if err := e.lookUpTopics(ctx); err != nil {
		return Failed, "", err
	}
	configs, err := e.readConfigs(ctx)
	if err != nil {
		return Failed, "", err
	}
	var findings []string
	if e.brokerCount < 3 {
		findings = append(findings, fmt.Sprintf(
			"the cluster has %d brokers; use three, unless it keeps its data in an object store", e.brokerCount))
	}
	for _, name := range slices.Sorted(maps.Keys(e.existing)) {
		replicaCount := e.existing[name].ReplicaCount
		switch {
		case configs[name]["unclean.leader.election.enable"] == "true":
			findings = append(findings, fmt.Sprintf("topic %q can lose committed records; set unclean.leader.election.enable=false", name))
		case replicaCount < min(3, e.brokerCount):
			findings = append(findings, fmt.Sprintf("topic %q has %d replicas; add more with kafka-reassign-partitions.sh", name, replicaCount))
		case replicaCount >= 3 && configs[name]["min.insync.replicas"] == "1":
			findings = append(findings, fmt.Sprintf("topic %q can acknowledge a write with one replica; set min.insync.replicas=2", name))
		}
	}
	if len(findings) > 0 {
		return Warning, strings.Join(findings, "\n"), nil
	}
	return Passed, fmt.Sprintf("the cluster has %d brokers, and the job's topics tolerate the loss of one", e.brokerCount), nil
}

// checkKnownBugs infers the Kafka version from the API versions, which do not identify a patch release.
func (e *checker) checkKnownBugs(context.Context) (Verdict, string, error) {
	version := kversion.FromApiVersionsResponse(e.InitialVersions).VersionGuess()
	if strings.Contains(version, "v4.3") || strings.Contains(version, "v4.4") {
		return Warning, fmt.Sprintf("the brokers look like Kafka %s, and 4.3.0 to 4.4.0 lose a transaction's marker "+
			"in a partition with no leader (KAFKA-20734); upgrade them, or give every topic three replicas", version), nil
	}
	return Passed, fmt.Sprintf("the brokers look like Kafka %s, for which none is known", version), nil
}
