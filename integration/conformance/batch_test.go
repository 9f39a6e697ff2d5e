package conformance

import (
	"github.com/millrace-go/millrace/statestore"
	"github.com/millrace-go/millrace/topology"
)

// batchJobs has the jobs of the batch-mode cases. Most are shared with streaming cases.
var batchJobs = jobsByCase{
	"batch_reduce":        rollingJobs["reduce"],
	"batch_count_timer":   timerJobs["process_count_timer"],
	"batch_timer_chained": timerJobs["timer_past_and_chained"],
	"batch_session":       newWindowJob(0, topology.Session(30*ms), 0, emitTotals, writeLate),
	"batch_tumbling":      newWindowJob(20, topology.Tumbling(100*ms), 50, emitTagsInArrivalOrder, writeLate),
	"batch_broadcast": func(job *topology.Job) {
		sums := readEvents(job, "b", 0).Broadcast().FoldBroadcast(func(m *statestore.Map[string, int64], e event) error {
			m.Set(e.Key, m.Get(e.Key)+e.Value)
			return nil
		})
		writeRows(readKeyed(job, "a", 0).ProcessBroadcast(sums, countWithTotal), "main")
	},
}

func countWithTotal(c *keyedContext, sums statestore.View[string, int64]) func(event) error {
	count := statestore.NewValue[int64](c, "count")
	return func(e event) error {
		count.Set(count.Get() + 1)
		c.Emit(row{"key": e.Key, "tag": e.Tag, "count": count.Get(), "total": valueOrNull(sums.Lookup(e.Key))})
		return nil
	}
}
