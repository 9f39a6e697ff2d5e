package sim_test

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/millrace-go/millrace/topology"
)

// This file has the rolling aggregates with an EventTTL. No record is late, so the watermark deletes only results that
// the key's next record would discard anyway, and the output does not depend on when the watermark advances.

func isOrderedByKeyWithTime(s stream) bool { return s.isOrderedByKey() && s.hasEventTime }

// drawTTL returns a TTL in milliseconds. With boundaryTimes, records often arrive exactly at an expiry time.
func (g *generator) drawTTL() int64 {
	ttl := 1 + g.Int64N(120)
	if g.features[boundaryTimes] {
		return (ttl/timeGrid + 1) * timeGrid
	}
	return ttl
}

// splitAtExpiries splits one key's records before each one that is at least ttl after all the preceding ones.
func splitAtExpiries(records []modelRecord, ttl int64) (groups [][]modelRecord) {
	var latestTime int64
	for _, r := range records {
		if len(groups) == 0 || r.time >= latestTime+ttl {
			groups = append(groups, nil)
			latestTime = r.time
		}
		latestTime = max(latestTime, r.time)
		groups[len(groups)-1] = append(groups[len(groups)-1], r)
	}
	return groups
}

// addExpiringResults applies an aggregate with a TTL to a new source, and returns s. Few other streams have both the
// order and the event times that these aggregates require.
func addExpiringResults(g *generator, s stream) stream {
	keyed := addKeyBy(g, g.addSource())
	if keyed.isOrderedByKey() && g.IntN(2) == 0 {
		addFinalCountWithTTL(g, keyed)
	} else {
		addExpiringTotalJoin(g, keyed)
	}
	return s
}

func addRollingWithTTL(g *generator, s stream) stream {
	caseIndex := g.IntN(len(reducers))
	ttl := g.drawTTL()
	m := s.mapGroups(s.order, true, func(_ string, records []modelRecord) (results []modelRecord) {
		for _, group := range splitAtExpiries(records, ttl) {
			for i := 1; i < len(group); i++ {
				group[i].event = reducers[caseIndex](group[i-1].event, group[i].event)
			}
			results = append(results, group...)
		}
		return results
	})
	return stream{m, applyRollingAggregate(s, caseIndex, g.newName("rolling"), topology.EventTTL(toDuration(ttl)))}
}

// addFinalCountWithTTL checks each key's last count, and returns s. Batch mode sorts the records by time.
func addFinalCountWithTTL(g *generator, s stream) stream {
	ttl := g.drawTTL()
	options := []topology.AggregateOption{topology.EventTTL(toDuration(ttl))}
	if g.IntN(3) > 0 {
		options = append(options, topology.LatestOnly)
	}
	m := s.mapGroups(orderedByKey, false, func(_ string, records []modelRecord) []modelRecord {
		if g.mode == batchMode {
			slices.SortFunc(records, func(a, b modelRecord) int { return cmp.Compare(a.time, b.time) })
		}
		groups := splitAtExpiries(records, ttl)
		return []modelRecord{{Value: int64(len(groups[len(groups)-1]))}}
	})
	m.lastOnly = g.mode != batchMode
	name := g.newName("count")
	toEvent := func(count int64) event {
		if count < 1 {
			panic(fmt.Sprintf("the count is %d, which is the result of no record", count))
		}
		return event{Value: count}
	}
	g.addSink(stream{m, applyByKind(s, nil,
		func(f keyedStream) keyedStream { return f.Count(options...).WithName(name).Map(toEvent) },
		func(f globalStream) globalStream { return f.Count(options...).WithName(name).Map(toEvent) })})
	return s
}

// addExpiringTotalJoin looks up, as of each record, another source's total that has a TTL. An as-of join reads the
// total, so its records are added in event-time order, and the TTL applies in batch mode too.
func addExpiringTotalJoin(g *generator, s stream) stream {
	addends := addKeyBy(g, g.addSource())
	ttl := g.drawTTL()
	addendsByTime := slices.SortedFunc(slices.Values(addends.records), func(a, b modelRecord) int {
		return cmp.Compare(a.time, b.time)
	})
	m := s.flatMap(func(lookup modelRecord) []event {
		var total, latestTime int64
		for _, addend := range addendsByTime {
			if addend.key != lookup.key || addend.time > lookup.time {
				continue
			}
			if addend.time >= latestTime+ttl {
				total = 0
			}
			total += addend.Value
			latestTime = addend.time
		}
		if lookup.time >= latestTime+ttl {
			total = 0
		}
		return []event{{lookup.Name, total, lookup.At}}
	})
	m.order = unordered
	totals := addends.flow.(keyedStream).
		Fold(addToTotal, topology.EventTTL(toDuration(ttl))).
		WithName(g.newName("total"))
	joined := stream{m, s.flow.(keyedStream).
		AsOf(topology.ToTable(totals)).
		LeftJoin(replaceValueWithTotal).
		WithName(g.newName("join"))}
	g.addSink(joined) // later operators could hide one wrong row
	return joined
}
