package conformance

import (
	"fmt"
	"iter"
	"slices"
	"time"

	"github.com/millrace-go/millrace/statestore"
	"github.com/millrace-go/millrace/topology"
)

var twoSourceJobs = jobsByCase{
	"union": func(job *topology.Job) {
		a := readEvents(job, "a", 0)
		writeEvents(a.Union(readEvents(job, "b", 0), a), "main")
	},
	"co_map": func(job *topology.Job) {
		writeRows(readEvents(job, "a", 0).CoMap(readEvents(job, "b", 0),
			func(e event) row { return row{"key": e.Key, "text": fmt.Sprint("Number: ", e.Value)} },
			func(e event) row { return row{"key": e.Key, "text": "Label: " + e.Tag} }), "main")
	},
	"co_flat_map": func(job *topology.Job) {
		writeRows(readEvents(job, "a", 0).CoFlatMap(readEvents(job, "b", 0), func(e event) iter.Seq[row] {
			if e.Value <= 0 {
				return nil
			}
			return slices.Values([]row{{"key": e.Key, "number": e.Value}})
		}, splitWords), "main")
	},
	"co_process_buckets": func(job *topology.Job) {
		writeRows(readKeyed(job, "a", 20).ProcessTwoInput(readKeyed(job, "b", 20), sumBuckets), "main")
	},
	"co_process_rules": func(job *topology.Job) {
		writeRows(readKeyed(job, "a", 0).ProcessTwoInput(readKeyed(job, "b", 0), matchRules), "main")
	},
}

func sumBuckets(c *keyedContext) (first, second func(event) error) {
	a := statestore.NewMap[int64, int64](c, "a")
	b := statestore.NewMap[int64, int64](c, "b")
	timer := c.EventTimer("bucket", func(at time.Time) error {
		t := at.UnixMilli()
		c.Emit(row{"key": c.Key(), "timer": t, "sum_a": valueOrNull(a.Lookup(t)), "sum_b": valueOrNull(b.Lookup(t))})
		a.Delete(t)
		b.Delete(t)
		return nil
	})
	addTo := func(sums *statestore.Map[int64, int64]) func(event) error {
		return func(e event) error {
			t := e.TS - floorMod(e.TS, 100) + 99
			sums.Set(t, sums.Get(t)+e.Value)
			timer.Set(time.UnixMilli(t))
			return nil
		}
	}
	return addTo(a), addTo(b)
}

func matchRules(c *keyedContext) (first, second func(event) error) {
	limit := statestore.NewValue[int64](c, "limit")
	expiry := statestore.NewValue[int64](c, "expiry")
	timer := c.EventTimer("expire", func(at time.Time) error {
		if _, set := limit.Lookup(); set && expiry.Get() == at.UnixMilli() {
			limit.Clear()
			c.Emit(row{"key": c.Key(), "kind": "expired", "timer": at.UnixMilli()})
		}
		return nil
	})
	first = func(e event) error {
		kind := "below"
		if n, set := limit.Lookup(); !set {
			kind = "no_rule"
		} else if e.Value >= n {
			kind = "match"
		}
		c.Emit(row{"key": e.Key, "kind": kind, "tag": e.Tag, "wm": c.Watermark().UnixMilli()})
		return nil
	}
	second = func(e event) error {
		limit.Set(e.Value)
		expiry.Set(e.TS + 50)
		timer.Set(time.UnixMilli(e.TS + 50))
		return nil
	}
	return first, second
}
