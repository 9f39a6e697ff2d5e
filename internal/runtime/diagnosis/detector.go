package diagnosis

import (
	"maps"
	"slices"
	"time"

	"github.com/millrace-go/millrace/internal/record"
	"github.com/millrace-go/millrace/internal/runtime/engine"
	"github.com/millrace-go/millrace/internal/runtime/kafkajob"
	"github.com/millrace-go/millrace/internal/runtime/task"
	"github.com/millrace-go/millrace/internal/transport/kafka/client"
)

const (
	// StallThreshold is how long a task must have input and make no progress to be stalled.
	StallThreshold = 10 * time.Second
	// trackerExpiry keeps the timers of a task that is revoked and assigned again and again.
	trackerExpiry = 30 * time.Second
)

// Observation is an instance's tasks and its view of Kafka at one time.
type Observation struct {
	Now   time.Time
	Tasks []Task
	// Ends has the high watermark of each open input for which Kafka answered. It is nil for a job without Kafka.
	Ends     map[record.Partition]int64
	Problems []client.Problem
}

// Task is one of the tasks that the instance owns.
type Task struct {
	engine.TaskView
	Changelog record.Partition
	// Outputs has the topics whose client.BlockedOutput problems are reported as a stall of this task.
	Outputs []string
	// MayHaveLag substitutes for Inputs until the task has opened.
	MayHaveLag bool
	// IsLost says that the instance has dropped out of its group, and cannot learn whether another runs the task.
	IsLost bool
}

func (t *Task) isEndUnknown(o *Observation) bool {
	return o.Ends != nil && slices.ContainsFunc(t.Inputs, func(in task.InputState) bool {
		_, isKnown := o.Ends[in.Partition]
		return !isKnown && !in.Closed && in.Topic != ""
	})
}

func (t *Task) isGated() bool {
	return slices.ContainsFunc(t.Inputs, func(in task.InputState) bool { return in.Gated })
}

// hasUnread counts an input whose end is unknown, since an outage would otherwise hide every stall.
func (o *Observation) hasUnread(in task.InputState) bool {
	end, isKnown := o.Ends[in.Partition]
	switch {
	case in.Closed:
		return false
	case in.Topic == "":
		return true
	case !isKnown:
		return o.Ends != nil
	}
	return in.Offset < end
}

// Detector finds the stalls of an instance's own tasks. Its zero value is ready to use.
//
// Progress is a commit that moves an input's position, or one with output of a resumable loop. Output of
// processing-time timers is none, because it would hide an input that cannot be fetched.
type Detector struct {
	trackers map[record.TaskID]*tracker
}

type tracker struct {
	observedAt  time.Time
	recordCount int64
	// waitingSince is zero while the task has nothing to do.
	waitingSince time.Time
	inputs       []inputTracker
	// explained is the last stall that had a known cause.
	explained   kafkajob.Stall
	explainedAt time.Time
}

type inputTracker struct {
	offset       int64
	entry        int
	waitingSince time.Time
}

// Observe returns the tasks that are stalled at o.Now.
func (d *Detector) Observe(o *Observation) map[record.TaskID]kafkajob.Stall {
	if d.trackers == nil {
		d.trackers = map[record.TaskID]*tracker{}
	}
	maps.DeleteFunc(d.trackers, func(_ record.TaskID, tr *tracker) bool { return o.Now.Sub(tr.observedAt) > trackerExpiry })
	stalls := map[record.TaskID]kafkajob.Stall{}
	for i := range o.Tasks {
		t := &o.Tasks[i]
		if d.trackers[t.TaskID] == nil {
			d.trackers[t.TaskID] = new(tracker)
		}
		tr := d.trackers[t.TaskID]
		unreadPartitions := tr.update(o, t)
		if stall, ok := tr.findStall(o, t, unreadPartitions); ok {
			stall.Detail = truncateDetail(stall.Detail)
			stalls[t.TaskID] = stall
		}
	}
	return stalls
}

// update advances the timers, and returns the input partitions that have unread offsets.
func (tr *tracker) update(o *Observation, t *Task) (unreadPartitions []record.Partition) {
	tr.observedAt = o.Now
	isLooping := t.Wait == engine.PropagationWait
	hasProgressed := false
	isRetryingCall := t.Retry != nil && t.Retry.Location != "" && o.Now.Sub(t.Retry.At) < StallThreshold
	hasWork := t.Inputs == nil && t.MayHaveLag || isLooping || t.CallDuration >= time.Second || isRetryingCall
	if t.Inputs != nil && tr.inputs == nil {
		for _, in := range t.Inputs {
			tr.inputs = append(tr.inputs, inputTracker{offset: in.Offset, entry: in.Entry})
		}
	}
	for i, in := range t.Inputs {
		tracked := &tr.inputs[i]
		hasUnread := o.hasUnread(in)
		hasMoved := in.Offset != tracked.offset || in.Entry != tracked.entry
		*tracked = inputTracker{in.Offset, in.Entry, updateTimer(tracked.waitingSince, o.Now, hasUnread, hasMoved)}
		hasProgressed = hasProgressed || hasMoved
		hasWork = hasWork || hasUnread
		if hasUnread && in.Topic != "" {
			unreadPartitions = append(unreadPartitions, in.Partition)
		}
	}
	if t.Last != nil {
		var recordCount int64
		for _, count := range t.Last.RecordCounts {
			recordCount += count
		}
		hasProgressed = hasProgressed || isLooping && recordCount > tr.recordCount
		tr.recordCount = recordCount
	}
	tr.waitingSince = updateTimer(tr.waitingSince, o.Now, hasWork, hasProgressed)
	return unreadPartitions
}

// updateTimer returns since when there has been work and no progress, or zero if there is no work.
func updateTimer(since, now time.Time, hasWork, hasProgressed bool) time.Time {
	switch {
	case !hasWork:
		return time.Time{}
	case hasProgressed || since.IsZero():
		return now
	}
	return since
}

func (tr *tracker) findStall(o *Observation, t *Task, unreadPartitions []record.Partition) (_ kafkajob.Stall, ok bool) {
	hasExpired := func(since time.Time) bool { return !since.IsZero() && o.Now.Sub(since) >= StallThreshold }
	if hasExpired(tr.waitingSince) {
		stall := kafkajob.Stall{Since: tr.waitingSince.UnixMilli()}
		stall.Cause, stall.Detail = findCause(o, t, unreadPartitions)
		if stall.Cause != Unknown {
			tr.explained = stall
			tr.explainedAt = o.Now
		} else if o.Now.Sub(tr.explainedAt) < StallThreshold {
			stall = tr.explained // the cause has ended, and the task has yet to commit
		}
		return stall, true
	}
	// A join may read only one input for long, by design. The other is stalled only if it cannot be read.
	for i, in := range t.Inputs {
		since := tr.inputs[i].waitingSince
		if p := findPartitionProblem(o.Problems, in.Partition); p != nil && hasExpired(since) {
			cause, detail := describeProblem(p)
			return kafkajob.Stall{Cause: cause, Detail: detail, Since: since.UnixMilli()}, true
		}
	}
	return findBlockedOutputs(o.Problems, t.Outputs)
}
