package conformance

import (
	"time"

	"github.com/millrace-go/millrace/statestore"
	"github.com/millrace-go/millrace/topology"
)

type keyedContext = topology.KeyedContext[string, row]

var timerJobs = jobsByCase{
	"process_count_timer": func(job *topology.Job) {
		writeRows(readKeyed(job, "events", 0).Process(countWithTimer), "main")
	},
	"timer_dedup": func(job *topology.Job) {
		writeRows(readKeyed(job, "events", 20).Process(setDuplicateTimers), "main")
	},
	"timer_delete": func(job *topology.Job) {
		writeRows(readKeyed(job, "events", 0).Process(resetDeadlineTimer), "main")
	},
	"timer_past_and_chained": func(job *topology.Job) {
		writeRows(readKeyed(job, "events", 0).Process(setChainedTimers), "main")
	},
}

func countWithTimer(c *keyedContext) func(event) error {
	count := statestore.NewValue[int64](c, "count")
	timer := c.EventTimer("timer", func(at time.Time) error {
		c.Emit(row{
			"key":   c.Key(),
			"kind":  "timer",
			"timer": at.UnixMilli(),
			"count": count.Get(),
			"wm":    c.Watermark().UnixMilli(),
		})
		return nil
	})
	return func(e event) error {
		count.Set(count.Get() + 1)
		timer.Set(time.UnixMilli(e.TS + 10_000))
		c.Emit(row{"key": e.Key, "kind": "event", "tag": e.Tag, "count": count.Get(), "wm": c.Watermark().UnixMilli()})
		return nil
	}
}

func setDuplicateTimers(c *keyedContext) func(event) error {
	count := statestore.NewValue[int64](c, "count")
	timer := c.EventTimer("timer", func(at time.Time) error {
		c.Emit(row{"key": c.Key(), "timer": at.UnixMilli(), "count": count.Get(), "wm": c.Watermark().UnixMilli()})
		return nil
	})
	return func(e event) error {
		count.Set(count.Get() + 1)
		for range 2 {
			timer.Set(time.UnixMilli(e.TS - floorMod(e.TS, 100) + 100))
		}
		return nil
	}
}

func resetDeadlineTimer(c *keyedContext) func(event) error {
	deadline := statestore.NewValue[int64](c, "deadline")
	timer := c.EventTimer("timer", func(at time.Time) error {
		c.Emit(row{"key": c.Key(), "timer": at.UnixMilli(), "wm": c.Watermark().UnixMilli()})
		return nil
	})
	return func(e event) error {
		if at, ok := deadline.Lookup(); ok {
			timer.Delete(time.UnixMilli(at))
		}
		if e.Value >= 0 {
			deadline.Set(e.TS + 100)
			timer.Set(time.UnixMilli(e.TS + 100))
		}
		return nil
	}
}

func setChainedTimers(c *keyedContext) func(event) error {
	var timer *topology.Timer
	timer = c.EventTimer("timer", func(at time.Time) error {
		t := at.UnixMilli()
		c.Emit(row{"key": c.Key(), "kind": "timer", "timer": t, "wm": c.Watermark().UnixMilli()})
		if floorMod(t, 2) == 1 {
			timer.Set(time.UnixMilli(t + 7))
		}
		if floorMod(t, 10) == 4 {
			timer.Set(time.UnixMilli(t - 2))
		}
		return nil
	})
	return func(e event) error {
		timer.Set(time.UnixMilli(e.TS + e.Value))
		c.Emit(row{"key": e.Key, "kind": "event", "tag": e.Tag, "wm": c.Watermark().UnixMilli()})
		return nil
	}
}
