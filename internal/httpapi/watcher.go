package httpapi

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/millrace-go/millrace/internal/plan"
	"github.com/millrace-go/millrace/internal/record"
	"github.com/millrace-go/millrace/internal/retry"
	"github.com/millrace-go/millrace/internal/runtime/diagnosis"
	"github.com/millrace-go/millrace/internal/runtime/engine"
	"github.com/millrace-go/millrace/internal/runtime/kafkajob"
)

const (
	// detectInterval is how often the instance's own tasks are checked for stalls.
	detectInterval = 2 * time.Second
	// sampleInterval is how often the whole job's status is read while no request asks for it.
	sampleInterval = 5 * time.Second
	// maxStatusAge is how long requests share one status.
	maxStatusAge = 500 * time.Millisecond
)

// watcher runs the diagnosis of one running instance. It runs even without an HTTP listener.
type watcher struct {
	*Attachment
	server *Server
	stalls atomic.Pointer[map[record.TaskID]kafkajob.Stall]

	// Only the single in-flight status read writes these.
	status  responseCache[*kafkajob.Status]
	monitor diagnosis.Monitor

	// Only detectStalls uses these.
	outputsByTask map[record.TaskID][]string
	detector      diagnosis.Detector
	stallLog      diagnosis.StallLog
	lastOwned     []diagnosis.Task
}

func newWatcher(s *Server, r *Attachment) *watcher {
	w := &watcher{
		Attachment:    r,
		server:        s,
		outputsByTask: assignOutputs(r.Engine.Plan),
		monitor:       diagnosis.Monitor{Self: r.ID},
		stallLog:      diagnosis.StallLog{Logger: r.Engine.Logger},
	}
	w.stalls.Store(new(map[record.TaskID]kafkajob.Stall))
	return w
}

// assignOutputs selects one task to report each output topic of p, so that a blocked partition causes one stall: task 0 of
// the first stage that writes the topic. The dead-letter topic belongs to the first stage.
func assignOutputs(p *plan.Plan) map[record.TaskID][]string {
	outputsByTask := map[record.TaskID][]string{}
	isAssigned := map[string]bool{}
	for _, stage := range p.Stages {
		id := record.TaskID{Stage: stage.Name}
		for _, topic := range append(stage.Sinks(), p.DeadLetterTopic()) {
			if !isAssigned[topic] {
				isAssigned[topic] = true
				outputsByTask[id] = append(outputsByTask[id], topic)
			}
		}
	}
	return outputsByTask
}

// start gives each loop its own goroutine, so that a request that hangs delays no other.
func (w *watcher) start() (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	var loops sync.WaitGroup
	runEvery := func(interval time.Duration, step func(context.Context)) {
		loops.Go(func() {
			for delay := interval; retry.Sleep(ctx, delay); {
				started := time.Now()
				step(ctx)
				delay = interval - time.Since(started)
			}
		})
	}
	runEvery(detectInterval, w.detectStalls)
	if w.Log != nil {
		runEvery(diagnosis.HeartbeatInterval, w.sendHeartbeat)
		runEvery(sampleInterval, func(ctx context.Context) { _, _ = w.readStatus(ctx) }) // the history records an error
	}
	return func() {
		cancel()
		loops.Wait()
	}
}

// getStalls returns the stalls of the instance's own tasks, and of those that have input and no live owner.
func (w *watcher) getStalls() map[record.TaskID]kafkajob.Stall { return *w.stalls.Load() }

func (w *watcher) sendHeartbeat(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, kafkaRequestTimeout)
	defer cancel()
	if err := w.Log.SendHeartbeat(ctx, w.Engine.OwnedTasks(), w.getStalls()); err != nil {
		w.Engine.Logger.Debug("a heartbeat failed", "error", err)
	}
}

// readStatus returns the whole job's diagnosed status, which the caller must not change.
func (w *watcher) readStatus(ctx context.Context) (*kafkajob.Status, error) {
	return w.status.get(ctx, maxStatusAge, func(ctx context.Context) (*kafkajob.Status, error) {
		p := w.server.plan
		status, err := w.Log.ReadStatus(ctx, p.JobName, p.Manifest())
		if err != nil {
			w.monitor.NoteOutage()
			w.server.history.addOutage(time.Now().UnixMilli(), err)
			return nil, err
		}
		// The instance's own diagnosis is newer than its heartbeat, which may also have failed.
		stalls := w.getStalls()
		for _, id := range w.Engine.OwnedTasks() {
			t := status.Task(id)
			if t == nil {
				continue
			}
			t.Stall = nil
			if stall, ok := stalls[id]; ok && stall.Cause != diagnosis.NoOwner {
				t.Stall = &stall
			}
		}
		w.monitor.Update(status)
		w.server.history.addStatus(status)
		return status, nil
	})
}

func (w *watcher) detectStalls(ctx context.Context) {
	sample := w.status.last.Load()
	observation := &diagnosis.Observation{Tasks: w.listTasks(sample)}
	if w.Log != nil {
		observation.Ends = w.readHighWatermarks(ctx, observation.Tasks)
		observation.Problems = w.Log.GetProblems()
	}
	if ctx.Err() != nil {
		return
	}
	observation.Now = time.Now()
	stalls := findUnownedTasks(sample)
	errs := map[record.TaskID]error{}
	for _, t := range observation.Tasks {
		delete(stalls, t.TaskID)
		if t.Retry != nil && observation.Now.Sub(t.Retry.At) < diagnosis.StallThreshold {
			errs[t.TaskID] = t.Retry.Err
		}
	}
	maps.Copy(stalls, w.detector.Observe(observation))
	w.stalls.Store(&stalls)
	w.stallLog.Update(observation.Now, stalls, errs)
}

// listTasks returns the tasks that this instance diagnoses. sample is the last status, or nil.
func (w *watcher) listTasks(sample *cachedResponse[*kafkajob.Status]) (tasks []diagnosis.Task) {
	hasStatus := sample != nil && sample.err == nil
	if !w.Engine.IsAssigned() {
		if hasStatus {
			return nil // the status shows whether its tasks have another owner
		}
		for _, t := range w.lastOwned {
			tasks = append(tasks, diagnosis.Task{TaskID: t.TaskID, Inputs: t.Inputs, MayHaveLag: true, IsLost: true})
		}
		return tasks
	}
	views := w.Engine.Tasks()
	slices.SortFunc(views, func(a, b engine.TaskView) int {
		return cmp.Or(cmp.Compare(a.Stage, b.Stage), cmp.Compare(a.Partition, b.Partition))
	})
	for _, view := range views {
		if !view.IsOwned() {
			continue
		}
		stage := w.Engine.Plan.Stage(view.Stage)
		t := diagnosis.Task{TaskView: view, Changelog: record.Partition{Topic: stage.ChangelogTopic(), Index: view.Partition}, MayHaveLag: true}
		if hasStatus && view.Inputs == nil && stage.Inputs[0].Topic() != "" {
			status := sample.value.Task(view.TaskID)
			t.MayHaveLag = status == nil || status.Lag > 0 || status.LagUnknown
		}
		t.Outputs = w.outputsByTask[view.TaskID]
		// The instance's first task reports the topics that sinks select per record, since no other instance may poll them.
		if len(tasks) == 0 && w.Log != nil {
			t.Outputs = append(w.Log.ListSelectedOutputs(), t.Outputs...)
		}
		tasks = append(tasks, t)
	}
	w.lastOwned = tasks
	return tasks
}

// readHighWatermarks never returns nil, which would mean a job without Kafka.
func (w *watcher) readHighWatermarks(ctx context.Context, tasks []diagnosis.Task) map[record.Partition]int64 {
	var partitions []record.Partition
	for _, t := range tasks {
		for _, in := range t.Inputs {
			if in.Topic != "" && !in.Closed {
				partitions = append(partitions, in.Partition)
			}
		}
	}
	ends := map[record.Partition]int64{}
	if len(partitions) > 0 {
		highWatermarks, _ := w.Log.HighWatermarks(ctx, partitions) // the detector reports a missing high watermark
		maps.Copy(ends, highWatermarks)
	}
	return ends
}

// findUnownedTasks returns the tasks that have had input and no live owner for the stall threshold.
func findUnownedTasks(sample *cachedResponse[*kafkajob.Status]) map[record.TaskID]kafkajob.Stall {
	stalls := map[record.TaskID]kafkajob.Stall{}
	if sample == nil || sample.err != nil {
		return stalls
	}
	for id, t := range sample.value.AllTasks() {
		isUnowned := t.Stall != nil && t.Stall.Cause == diagnosis.NoOwner
		if isUnowned && t.Lag > 0 && sample.value.At-t.Stall.Since >= diagnosis.StallThreshold.Milliseconds() {
			stalls[id] = *t.Stall
		}
	}
	return stalls
}
