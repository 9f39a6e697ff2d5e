package client

import (
	"cmp"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/millrace-go/millrace/internal/record"
)

// ProblemKind names the work that a Problem affects. It is a metric's label.
type ProblemKind string

// The kinds.
const (
	FetchProblem    ProblemKind = "fetch"
	OpenTransaction ProblemKind = "open_transaction"
	BlockedOutput   ProblemKind = "blocked_output"
	CommitProblem   ProblemKind = "commit"
	Throttled       ProblemKind = "throttled"
	TrimProblem     ProblemKind = "trim"
	RequestProblem  ProblemKind = "request"
)

var problemSummaries = map[ProblemKind]string{
	FetchProblem:    "fetches are failing",
	OpenTransaction: "an open transaction holds back reading",
	BlockedOutput:   "an open transaction blocks the read_committed consumers of an output",
	CommitProblem:   "commits are failing",
	Throttled:       "a broker throttles this client for exceeding a quota",
	TrimProblem:     "the repartition topics cannot be trimmed, and will keep growing",
	RequestProblem:  "waiting for Kafka",
}

// Summary describes the kind in a sentence.
func (k ProblemKind) Summary() string { return problemSummaries[k] }

// NoBroker is the Broker of a Problem that concerns none in particular.
const NoBroker = -1

// Problem is a current condition of the cluster that slows or stops a client's work.
type Problem struct {
	Kind ProblemKind
	// Partition is the zero value if the problem concerns none in particular.
	Partition record.Partition
	// Offset is the first offset of the transaction of an OpenTransaction or a BlockedOutput.
	Offset int64
	Broker int32
	// Detail is the last error or measurement.
	Detail      string
	Since, Last time.Time
}

const (
	// warningInterval is the minimum time between two log lines of one kind.
	warningInterval = 10 * time.Second
	// problemExpiry ends a problem that has not recurred, such as that of a partition that is no longer read.
	problemExpiry = 30 * time.Second
)

type problemKey struct {
	kind      ProblemKind
	partition record.Partition
}

// ProblemTracker logs, counts and keeps a client's problems.
type ProblemTracker struct {
	logger *slog.Logger

	mu       sync.Mutex
	current  map[problemKey]Problem
	counts   map[ProblemKind]int64
	warnedAt map[ProblemKind]time.Time
}

func newProblemTracker(logger *slog.Logger) *ProblemTracker {
	t := &ProblemTracker{logger: logger, current: map[problemKey]Problem{}, counts: map[ProblemKind]int64{}, warnedAt: map[ProblemKind]time.Time{}}
	for kind := range problemSummaries {
		t.counts[kind] = 0
	}
	return t
}

// Report records one occurrence. It logs a warning if the problem has lasted for at least warnAfter, and else a debug line.
func (t *ProblemTracker) Report(p Problem, warnAfter time.Duration) {
	t.recordProblem(p, warnAfter, warningInterval)
}

// ReportRarely is for a problem that is permanent, and does not stop the job.
func (t *ProblemTracker) ReportRarely(p Problem) { t.recordProblem(p, 0, time.Hour) }

func (t *ProblemTracker) recordProblem(p Problem, warnAfter, interval time.Duration) {
	key := problemKey{p.Kind, p.Partition}
	now := time.Now()
	t.mu.Lock()
	p.Since = now
	p.Last = now
	if previous, ok := t.current[key]; ok && now.Sub(previous.Last) < problemExpiry {
		p.Since = previous.Since
	}
	t.current[key] = p
	t.counts[p.Kind]++
	log := t.logger.Debug
	if now.Sub(p.Since) >= warnAfter && now.Sub(t.warnedAt[p.Kind]) >= interval {
		log = t.logger.Warn
		t.warnedAt[p.Kind] = now
	}
	t.mu.Unlock()

	attributes := []any{"cause", p.Detail, "duration", now.Sub(p.Since).Round(time.Second)}
	if p.Broker != NoBroker {
		attributes = append(attributes, "broker", p.Broker)
	}
	if p.Partition.Topic != "" {
		attributes = append(attributes, "topic", p.Partition.Topic, "partition", p.Partition.Index)
	}
	if p.Kind == OpenTransaction || p.Kind == BlockedOutput {
		attributes = append(attributes, "offset", p.Offset)
	}
	log(p.Kind.Summary(), attributes...)
}

// Clear ends the problem of a kind in a partition.
func (t *ProblemTracker) Clear(kind ProblemKind, partition record.Partition) {
	t.mu.Lock()
	defer t.mu.Unlock()
	delete(t.current, problemKey{kind, partition})
}

// ClearKind ends all problems of a kind.
func (t *ProblemTracker) ClearKind(kind ProblemKind) {
	t.mu.Lock()
	defer t.mu.Unlock()
	maps.DeleteFunc(t.current, func(key problemKey, _ Problem) bool { return key.kind == kind })
}

// GetProblems returns the client's current problems, oldest first.
func (c *Client) GetProblems() []Problem {
	t := c.Problems
	t.mu.Lock()
	defer t.mu.Unlock()
	maps.DeleteFunc(t.current, func(_ problemKey, p Problem) bool { return time.Since(p.Last) >= problemExpiry })
	return slices.SortedFunc(maps.Values(t.current), func(a, b Problem) int {
		return cmp.Or(a.Since.Compare(b.Since), cmp.Compare(a.Kind, b.Kind), cmp.Compare(a.Partition.String(), b.Partition.String()))
	})
}

// GetProblemCounts returns how often each kind of problem has occurred.
func (c *Client) GetProblemCounts() map[ProblemKind]int64 {
	c.Problems.mu.Lock()
	defer c.Problems.mu.Unlock()
	return maps.Clone(c.Problems.counts)
}
