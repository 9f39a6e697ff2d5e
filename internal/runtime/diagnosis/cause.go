// Package diagnosis decides whether a task is stalled, and why. The log, the metrics, the dashboard and
// millrace status all show its result.
//
// A [Detector] judges an instance's own tasks, and its heartbeats carry the result through Kafka. A [Monitor] adds
// what no owner can report: that a task has none. Both take the time as an argument and do no I/O.
package diagnosis

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/millrace-go/millrace/internal/record"
	"github.com/millrace-go/millrace/internal/runtime/engine"
	"github.com/millrace-go/millrace/internal/runtime/kafkajob"
	"github.com/millrace-go/millrace/internal/transport/kafka/client"
)

// The causes of a stall.
const (
	Fetch           kafkajob.StallCause = "fetch"
	OpenTransaction kafkajob.StallCause = "open_transaction"
	BlockedOutput   kafkajob.StallCause = "blocked_output"
	Commit          kafkajob.StallCause = "commit"
	Throttled       kafkajob.StallCause = "throttled"
	Unreachable     kafkajob.StallCause = "kafka_unreachable"
	TransientError  kafkajob.StallCause = "transient_error"
	BlockedCallback kafkajob.StallCause = "blocked_callback"
	ResumableLoop   kafkajob.StallCause = "resumable_loop"
	Restoring       kafkajob.StallCause = "restoring"
	Alignment       kafkajob.StallCause = "watermark_alignment"
	Loading         kafkajob.StallCause = "loading"
	NoOwner         kafkajob.StallCause = "no_owner"
	Unknown         kafkajob.StallCause = "unknown"
)

const (
	// A call or a commit that has lasted slowOperation explains a stall.
	slowOperation = 3 * time.Second
	// A retry explains one for retryExpiry, which covers the longest backoff and a transaction that times out.
	retryExpiry = 20 * time.Second
	// maxDetailBytes keeps a stall well within a heartbeat.
	maxDetailBytes = 500
	// maxListedPositions is the number of blocked output partitions that a detail names.
	maxListedPositions = 3
)

// findCause returns the most specific explanation for a stalled task. unreadPartitions has its inputs that have unread offsets.
func findCause(o *Observation, t *Task, unreadPartitions []record.Partition) (kafkajob.StallCause, string) {
	if t.IsLost {
		return Unreachable, "this instance has lost its membership of the group, and cannot reach Kafka to join again"
	}
	if cause, detail := findCallbackCause(o, t); cause != "" {
		return cause, detail
	}
	isRetrying := t.Retry != nil && o.Now.Sub(t.Retry.At) < retryExpiry
	if t.CommitWait >= slowOperation || isRetrying && t.Retry.IsCommit {
		return findCommitCause(o, t)
	}
	if t.Phase == engine.Restoring {
		unreadPartitions = append(slices.Clip(unreadPartitions), t.Changelog)
	}
	if p := findPartitionProblem(o.Problems, unreadPartitions...); p != nil {
		return describeProblem(p)
	}
	if p := findProblem(o.Problems, client.RequestProblem); p != nil && t.isEndUnknown(o) {
		return describeProblem(p)
	}
	switch {
	case t.isEndUnknown(o):
		return Unreachable, "Kafka does not answer requests for the end offsets of its input"
	case isRetrying && t.Retry.Err != nil:
		return TransientError, "it keeps reopening after a transient error, which the instance's log has"
	case t.Wait == engine.OpenWait:
		return BlockedCallback, "it has not finished opening: an open hook, or a request to Kafka, has not returned"
	case t.Phase == engine.Restoring:
		return Restoring, fmt.Sprintf("it is restoring its state, and has read %d of %d changelog offsets", t.Restored, t.ToRestore)
	case t.Wait == engine.PropagationWait:
		return ResumableLoop, "it is working through windows or timers that are due, and has emitted nothing from them"
	case t.Wait == engine.AlignmentWait:
		return Alignment, "it is paused until a partition that is behind in event time catches up"
	case t.isGated():
		return Loading, "its input waits until a broadcast or a table is loaded"
	}
	if p := findProblem(o.Problems, client.Throttled, client.RequestProblem); p != nil {
		return describeProblem(p)
	}
	if len(unreadPartitions) > 0 {
		return Unknown, fmt.Sprintf("fetches of %v return no records although it has unread offsets; look for an open transaction there", unreadPartitions[0])
	}
	return Unknown, "no cause is known; take a goroutine profile of the instance"
}

// findCallbackCause returns an empty cause unless the job's own code blocks the task.
func findCallbackCause(o *Observation, t *Task) (kafkajob.StallCause, string) {
	// CallDuration starts again at each retry, so an attempt that is merely slow is still a retry.
	isRetrying := t.Retry != nil && t.Retry.Location != "" && o.Now.Sub(t.Retry.At) < retryExpiry
	switch {
	case isRetrying:
		return TransientError, t.Retry.Location + " keeps returning a transient error, which the instance's log has"
	case t.CallDuration >= slowOperation:
		return BlockedCallback, "a call of the job's code has not returned; the instance's goroutine profile shows where it is"
	case t.Wait == engine.PredecessorWait:
		return BlockedCallback, "a call of the job's code from before the task was reassigned has not returned"
	}
	return "", ""
}

func findCommitCause(o *Observation, t *Task) (kafkajob.StallCause, string) {
	if p := findProblem(o.Problems, client.Throttled, client.CommitProblem, client.RequestProblem); p != nil {
		return describeProblem(p)
	}
	if t.isEndUnknown(o) {
		return Unreachable, "Kafka answers neither its commit nor requests for the end offsets of its input"
	}
	if t.CommitWait < slowOperation {
		return Commit, "its commits keep failing, with an error that the instance's log has"
	}
	return Commit, "its transaction has not completed"
}

// findProblem returns the oldest problem of the first of kinds that has one, or nil.
func findProblem(problems []client.Problem, kinds ...client.ProblemKind) *client.Problem {
	for _, kind := range kinds {
		if i := slices.IndexFunc(problems, func(p client.Problem) bool { return p.Kind == kind }); i >= 0 {
			return &problems[i]
		}
	}
	return nil
}

// findPartitionProblem returns the oldest problem that keeps one of partitions from being read, or nil.
func findPartitionProblem(problems []client.Problem, partitions ...record.Partition) *client.Problem {
	for i, p := range problems {
		if (p.Kind == client.FetchProblem || p.Kind == client.OpenTransaction) && slices.Contains(partitions, p.Partition) {
			return &problems[i]
		}
	}
	return nil
}

// findBlockedOutputs returns one stall for all the blocked partitions of topics.
func findBlockedOutputs(problems []client.Problem, topics []string) (stall kafkajob.Stall, ok bool) {
	var positions []string
	for _, p := range problems {
		if p.Kind != client.BlockedOutput || !slices.Contains(topics, p.Partition.Topic) {
			continue
		}
		if positions == nil {
			// The oldest problem is first. Its transaction had been open for HangingTimeout when it was reported.
			stall.Since = p.Since.Add(-client.HangingTimeout).UnixMilli()
		}
		positions = append(positions, record.Position{Partition: p.Partition, Offset: p.Offset}.String())
	}
	if positions == nil {
		return stall, false
	}
	if omittedCount := len(positions) - maxListedPositions; omittedCount > 0 {
		positions = append(positions[:maxListedPositions], fmt.Sprintf("and %d more", omittedCount))
	}
	stall.Cause = BlockedOutput
	stall.Detail = fmt.Sprintf("%s (%s): %s", client.BlockedOutput.Summary(), strings.Join(positions, ", "), client.HangingDetail)
	return stall, true
}

var problemCauses = map[client.ProblemKind]kafkajob.StallCause{
	client.FetchProblem: Fetch, client.OpenTransaction: OpenTransaction, client.CommitProblem: Commit,
	client.Throttled: Throttled, client.RequestProblem: Unreachable,
}

func describeProblem(p *client.Problem) (cause kafkajob.StallCause, detail string) {
	var location []string
	if p.Partition.Topic != "" {
		location = append(location, p.Partition.String())
	}
	if p.Broker != client.NoBroker {
		location = append(location, fmt.Sprint("broker ", p.Broker))
	}
	detail = p.Kind.Summary()
	if len(location) > 0 {
		detail += " (" + strings.Join(location, ", ") + ")"
	}
	return problemCauses[p.Kind], detail + ": " + strings.TrimSuffix(p.Detail, ".")
}

func truncateDetail(detail string) string {
	if len(detail) <= maxDetailBytes {
		return detail
	}
	return strings.ToValidUTF8(detail[:maxDetailBytes], "") + "…"
}
