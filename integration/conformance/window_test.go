package conformance

import (
	"slices"
	"time"

	"github.com/millrace-go/millrace/topology"
)

const ms = time.Millisecond

type (
	windowedStream = topology.Windowed[string, event]
	windowContext  = topology.WindowContext[string, row]
)

var windowJobs = jobsByCase{
	"tumbling_aggregate":      newWindowJob(0, topology.Tumbling(100*ms), 0, emitTotals, dropLate),
	"tumbling_lateness":       newWindowJob(20, topology.Tumbling(100*ms), 50, emitTotals, writeLate),
	"tumbling_offset_process": newWindowJob(0, topology.Tumbling(100*ms).WithOffset(-30*ms), 0, emitTagsInArrivalOrder, dropLate),
	"tumbling_out_of_order":   newWindowJob(20, topology.Tumbling(100*ms), 0, emitTagsInArrivalOrder, writeLate),
	"sliding_aggregate":       newWindowJob(0, topology.Sliding(100*ms, 40*ms).WithOffset(10*ms), 0, emitTotals, writeLate),
	"sliding_gaps_process":    newWindowJob(0, topology.Sliding(30*ms, 100*ms), 0, emitTagsInArrivalOrder, writeLate),
	"sliding_lateness":        newWindowJob(0, topology.Sliding(100*ms, 50*ms), 70, emitTagsInArrivalOrder, writeLate),
	"session_aggregate":       newWindowJob(50, topology.Session(30*ms), 0, emitTotals, dropLate),
	"session_late_process":    newWindowJob(0, topology.Session(30*ms), 0, emitSortedTags, writeLate),
	"session_lateness":        newWindowJob(0, topology.Session(30*ms), 60, emitTotals, writeLate),
	"count_aggregate": func(job *topology.Job) {
		w := readKeyed(job, "events", 0).Window(topology.TumblingCount(3))
		writeRows(w.Aggregate(countAndSum.add, countAndSum.merge).Map(func(r topology.Result[string, countAndSum]) row {
			return row{"key": r.Key, "count": r.Value.Count, "sum": r.Value.Sum}
		}), "main")
	},
	"count_sliding_process": func(job *topology.Job) {
		w := readKeyed(job, "events", 0).Window(topology.SlidingCount(5, 2))
		writeRows(w.ProcessWindow(func(c *windowContext, events []event) error {
			c.Emit(row{"key": c.Key(), "tags": collectTags(events)})
			return nil
		}), "main")
	},
	"window_cascade": buildCascadeJob,
}

func newWindowJob(delayMillis int64, assigner topology.Assigner, latenessMillis int64,
	function func(windowedStream) topology.KeyedStream[string, row], late func(windowedStream) windowedStream,
) func(*topology.Job) {
	return func(job *topology.Job) {
		windows := readKeyed(job, "events", delayMillis).Window(assigner).WithLateness(time.Duration(latenessMillis) * ms)
		writeRows(function(late(windows)), "main")
	}
}

func dropLate(w windowedStream) windowedStream { return w.DropLate() }

func writeLate(w windowedStream) windowedStream {
	writeEvents(w.Late(), "late")
	return w
}

type countAndSum struct{ Count, Sum int64 }

func (t countAndSum) add(e event) countAndSum { return t.merge(countAndSum{1, e.Value}) }
func (t countAndSum) merge(u countAndSum) countAndSum {
	return countAndSum{t.Count + u.Count, t.Sum + u.Sum}
}

func emitFiring(c *windowContext, r row) error {
	r["key"] = c.Key()
	r["start"] = c.Start().UnixMilli()
	r["end"] = c.End().UnixMilli()
	r["wm"] = c.Watermark().UnixMilli()
	c.Emit(r)
	return nil
}

func emitTotals(w windowedStream) topology.KeyedStream[string, row] {
	return w.ProcessAggregate(countAndSum.add, countAndSum.merge, func(c *windowContext, t countAndSum) error {
		return emitFiring(c, row{"count": t.Count, "sum": t.Sum})
	})
}

func collectTags(events []event) (all []string) {
	for _, e := range events {
		all = append(all, e.Tag)
	}
	return all
}

func emitTagsInArrivalOrder(w windowedStream) topology.KeyedStream[string, row] {
	return w.ProcessWindow(func(c *windowContext, events []event) error {
		return emitFiring(c, row{"tags": collectTags(events)})
	})
}

func emitSortedTags(w windowedStream) topology.KeyedStream[string, row] {
	return w.ProcessWindow(func(c *windowContext, events []event) error {
		return emitFiring(c, row{"tags": slices.Sorted(slices.Values(collectTags(events)))})
	})
}

func buildCascadeJob(job *topology.Job) {
	sums := readKeyed(job, "events", 0).
		Window(topology.Tumbling(50 * ms)).DropLate().
		SumOf(event.value).WithName("sums")
	add := func(t countAndSum, r topology.Result[string, int64]) countAndSum {
		return t.merge(countAndSum{1, r.Value})
	}
	all := sums.Global().Window(topology.Tumbling(100*ms)).Aggregate(add, countAndSum.merge).WithName("all")
	writeRows(all.Map(func(r topology.Result[struct{}, countAndSum]) row {
		return row{
			"key":   "all",
			"start": r.Start.UnixMilli(),
			"end":   r.End.UnixMilli(),
			"count": r.Value.Count,
			"sum":   r.Value.Sum,
		}
	}), "main")
}
