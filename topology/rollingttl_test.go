package topology_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/millrace-go/millrace/codec"
	"github.com/millrace-go/millrace/internal/plan"
	"github.com/millrace-go/millrace/kafkaio"
	"github.com/millrace-go/millrace/millracetest"
	"github.com/millrace-go/millrace/topology"
)

type keyedCounts = topology.KeyedStream[string, int64]

func newCountJob(options ...topology.AggregateOption) func(*topology.Job) {
	return func(job *topology.Job) {
		kafkaio.Write(readKeyedEvents(job, "in", time.Minute).Count(options...), "out", codec.JSON)
	}
}

func assertStateSize(t *testing.T, d *millracetest.Driver, expected int) {
	t.Helper()
	wantEqual(t, "the number of stored entries", d.StateSize(), expected)
}

// runWithAndWithoutCrashes gives test a function to call wherever a crash must not change the results.
func runWithAndWithoutCrashes(t *testing.T, build func(*topology.Job), test func(t *testing.T, d *millracetest.Driver, crashIfEnabled func())) {
	t.Helper()
	t.Run("without crashes", func(t *testing.T) { test(t, millracetest.New(t, build), func() {}) })
	t.Run("with crashes", func(t *testing.T) {
		d := millracetest.New(t, build)
		test(t, d, d.Crash)
	})
}

func TestEveryRollingAggregateRestartsAfterItsTTL(t *testing.T) {
	type reading struct{ At, Value int64 }
	type readings = topology.KeyedStream[string, reading]
	type option = topology.AggregateOption
	type results = topology.Flow[int64]
	field := func(r *reading) *int64 { return &r.Value }
	getValue := func(r reading) int64 { return r.Value }
	subtract := func(a, b reading) reading { return reading{Value: a.Value - b.Value} }
	for name, c := range map[string]struct {
		aggregate func(readings, option) results
		expected  []any
	}{
		"Count": {func(in readings, ttl option) results { return in.Count(ttl) }, []any{1, 2, 1, 2}},
		"Reduce": {func(in readings, ttl option) results {
			return in.Reduce(subtract, ttl).Map(getValue)
		}, []any{1, -8, 5, 2}},
		"Fold": {func(in readings, ttl option) results {
			return in.Fold(subtract, ttl).Map(getValue)
		}, []any{-1, -10, -5, -8}},
		"Sum": {func(in readings, ttl option) results {
			return in.Sum(field, ttl).Map(getValue)
		}, []any{1, 10, 5, 8}},
		"Min": {func(in readings, ttl option) results {
			return in.Min(field, ttl).Map(getValue)
		}, []any{1, 1, 5, 3}},
		"Max": {func(in readings, ttl option) results {
			return in.Max(field, ttl).Map(getValue)
		}, []any{1, 9, 5, 5}},
		"MinBy": {func(in readings, ttl option) results {
			return in.MinBy(getValue, ttl).Map(getValue)
		}, []any{1, 1, 5, 3}},
		"MaxBy": {func(in readings, ttl option) results {
			return in.MaxBy(getValue, topology.KeepNewer, ttl).Map(getValue)
		}, []any{1, 9, 5, 5}},
		"global": {func(in readings, ttl option) results { return in.Global().Count(ttl) }, []any{1, 2, 1, 2}},
	} {
		for ttlName, ttl := range map[string]option{"TTL": topology.TTL(time.Second), "EventTTL": topology.EventTTL(time.Second)} {
			t.Run(name+" "+ttlName, func(t *testing.T) {
				d := millracetest.New(t, func(job *topology.Job) {
					in := kafkaio.Read(job, "in", codec.JSON[reading]).
						WithEventTime(func(r reading) time.Time { return time.UnixMilli(r.At) }, time.Minute).
						KeyBy(func(reading) string { return "k" })
					kafkaio.Write(c.aggregate(in, ttl), "out", codec.JSON)
				})
				d.Send("in", reading{0, 1}, reading{0, 9})
				if ttlName == "TTL" {
					d.AdvanceClock(time.Second)
				}
				d.Send("in", reading{1000, 5}, reading{1000, 3})
				d.Expect("out", c.expected...)
			})
		}
	}
}

func TestTTLOfAnAggregateCountsFromEachKeysLastRecord(t *testing.T) {
	runWithAndWithoutCrashes(t, newCountJob(topology.TTL(time.Minute)), func(t *testing.T, d *millracetest.Driver, crashIfEnabled func()) {
		d.Send("in", event{"a", 0}, event{"b", 0})
		d.AdvanceClock(time.Minute - time.Millisecond)
		crashIfEnabled()
		d.Send("in", event{"a", 1e9}) // event time has no effect
		d.AdvanceClock(time.Millisecond)
		crashIfEnabled()
		d.Send("in", event{"a", 0}, event{"b", 0})
		d.Expect("out", 1, 1, 2, 3, 1)
		assertStateSize(t, d, 2)

		crashIfEnabled()
		d.AdvanceClock(75 * time.Second) // the TTL and the sweep interval
		assertStateSize(t, d, 0)
		crashIfEnabled()
		assertStateSize(t, d, 0)
		d.Expect("out")
	})
}

func TestEventTTLOfAnAggregateCountsFromEachKeysLatestRecord(t *testing.T) {
	runWithAndWithoutCrashes(t, newCountJob(topology.EventTTL(time.Second)), func(t *testing.T, d *millracetest.Driver, crashIfEnabled func()) {
		// The watermark is a minute behind, so only the records' own times expire a result.
		for _, step := range []struct {
			record   event
			expected int
		}{
			{event{"a", 1000}, 1},
			{event{"b", 1000}, 1},
			{event{"a", 1999}, 2},
			{event{"a", 500}, 3}, // an older record does not shorten the TTL
			{event{"a", 2998}, 4},
			{event{"b", 2000}, 1},
			{event{"a", 3998}, 1},
		} {
			d.Send("in", step.record)
			d.Expect("out", millracetest.Record{Key: step.record.Key, Value: step.expected})
			d.AdvanceClock(2 * time.Second) // the clock has no effect
			crashIfEnabled()
		}
		assertStateSize(t, d, 2)
		d.AdvanceWatermark(time.UnixMilli(4000))
		assertStateSize(t, d, 1)
		crashIfEnabled()
		d.AdvanceWatermark(time.UnixMilli(6000))
		assertStateSize(t, d, 0)
		d.Expect("out")
	})
}

func TestLatestOnlyEmitsAResultThatExpiresBeforeTheCommit(t *testing.T) {
	backlog := []any{event{"a", 0}, event{"a", 1}, event{"a", 2}, event{"b", 3}, event{"b", 4}, event{"b", 500_000}, event{"b", 500_001}}
	d := newPreloaded(t, newCountJob(topology.LatestOnly, topology.EventTTL(time.Second)), backlog...)
	d.Expect("out", newUpdate("a", 3), newUpdate("b", 2))
	d.AdvanceWatermark(time.UnixMilli(450_000)) // starts the next sweep
	assertStateSize(t, d, 1)
	d.Crash()
	d.Send("in", event{"b", 500_002}, event{"a", 500_002})
	d.Expect("out", newUpdate("b", 3), newUpdate("a", 1))
}

func TestLatestOnlyAggregateRestartsAfterItsTTL(t *testing.T) {
	d := newPreloaded(t, newCountJob(topology.TTL(time.Minute), topology.LatestOnly), event{"a", 0}, event{"a", 0}, event{"a", 0})
	d.Expect("out", 3)
	d.AdvanceClock(75 * time.Second)
	assertStateSize(t, d, 0)
	d.Pause("in")
	d.Send("in", event{"a", 0}, event{"a", 0})
	d.Resume("in")
	d.Expect("out", 2)
}

// forEachTableOfCounts runs test with each way to get the table of a rolling aggregate.
func forEachTableOfCounts(t *testing.T, test func(t *testing.T, getTable func(keyedCounts) topology.Table[string, int64])) {
	t.Helper()
	t.Run("ToTable", func(t *testing.T) { test(t, topology.ToTable) })
	t.Run("StateTable", func(t *testing.T) {
		test(t, func(counts keyedCounts) topology.Table[string, int64] { return counts.StateTable[int64]("value") })
	})
}

func newCountTableJob(getTable func(keyedCounts) topology.Table[string, int64], options ...topology.AggregateOption) func(*topology.Job) {
	return func(job *topology.Job) {
		counts := readKeyedEvents(job, "in", time.Minute).Count(options...)
		kafkaio.Write(counts, "out", codec.JSON)
		kafkaio.WriteTable(getTable(counts), "rows", codec.String, codec.JSON)
	}
}

func TestTableOfAnAggregateDeletesExpiredKeys(t *testing.T) {
	for name, c := range map[string]struct {
		ttl         topology.AggregateOption
		advanceTime func(d *millracetest.Driver, from, to time.Duration)
	}{
		"TTL": {topology.TTL(time.Minute), func(d *millracetest.Driver, from, to time.Duration) { d.AdvanceClock(to - from) }},
		"EventTTL": {topology.EventTTL(time.Minute), func(d *millracetest.Driver, _, to time.Duration) {
			d.AdvanceWatermark(time.UnixMilli(to.Milliseconds()))
		}},
	} {
		t.Run(name, func(t *testing.T) {
			forEachTableOfCounts(t, func(t *testing.T, getTable func(keyedCounts) topology.Table[string, int64]) {
				runWithAndWithoutCrashes(t, newCountTableJob(getTable, c.ttl), func(t *testing.T, d *millracetest.Driver, crashIfEnabled func()) {
					d.Send("in", event{"a", 0}, event{"b", 0})
					c.advanceTime(d, 0, 40*time.Second)
					d.Send("in", event{"b", 41_000})
					d.Expect("rows", newUpdate("a", 1), newUpdate("b", 1), newUpdate("b", 2))
					crashIfEnabled()
					c.advanceTime(d, 40*time.Second, 80*time.Second)
					d.Expect("rows", newUpdate("a", nil))
					crashIfEnabled()
					d.Send("in", event{"a", 81_000})
					d.Expect("rows", newUpdate("a", 1))
					c.advanceTime(d, 80*time.Second, 200*time.Second)
					d.Expect("rows", newUpdate("a", nil), newUpdate("b", nil))
					crashIfEnabled()
					d.Expect("rows")
					d.Expect("out", 1, 1, 2, 1) // the stream has no deletions
					assertStateSize(t, d, 0)
				})
			})
		})
	}
}

func TestLatestOnlyAppliesToTheTableOfAnAggregateWithATTL(t *testing.T) {
	forEachTableOfCounts(t, func(t *testing.T, getTable func(keyedCounts) topology.Table[string, int64]) {
		build := newCountTableJob(getTable, topology.LatestOnly, topology.EventTTL(time.Second))
		d := newPreloaded(t, build, event{"a", 0}, event{"a", 1}, event{"b", 2}, event{"a", 2})
		d.Expect("rows", newUpdate("a", 3), newUpdate("b", 1))

		// Both keys expire in the transaction that updates them, and only b gets a later record.
		d.Pause("in")
		d.Send("in", event{"a", 3}, event{"b", 3}, event{"c", 500_000}, event{"b", 500_000}, event{"b", 500_001})
		d.Resume("in")
		rows := map[string]any{}
		for _, row := range d.Records("rows") {
			rows[row.Key.(string)] = row.Value
		}
		wantEqual(t, "the last change of each key", rows, map[string]any{"a": nil, "b": int64(2), "c": int64(1)})
		assertStateSize(t, d, 2)
	})
}

func TestTableOfAnAggregateWithATTLHasItsResultsInBatchMode(t *testing.T) {
	forEachTableOfCounts(t, func(t *testing.T, getTable func(keyedCounts) topology.Table[string, int64]) {
		d := millracetest.New(t, newCountTableJob(getTable, topology.EventTTL(time.Second)), millracetest.Batch())
		d.Send("in", event{"a", 500_999}, event{"a", 0}, event{"b", 0}, event{"a", 500_000})
		d.End()
		d.ExpectUnordered("rows", newUpdate("a", 2), newUpdate("b", 1))
		d.ExpectUnordered("out", newUpdate("a", 2), newUpdate("b", 1))
	})
}

func TestEventTTLDoesNotExpireTheResultsOfCountWindows(t *testing.T) {
	d := millracetest.New(t, func(job *topology.Job) {
		kafkaio.Write(readKeyedEvents(job, "in", 0).Window(topology.TumblingCount(1)).Count().Count(topology.EventTTL(time.Hour)), "out", codec.JSON)
	})
	d.Send("in", event{"a", 1}, event{"a", 2})
	d.Expect("out", 1, 2)
}

func TestAsOfDoesNotFindAnExpiredAggregate(t *testing.T) {
	forEachTableOfCounts(t, func(t *testing.T, getTable func(keyedCounts) topology.Table[string, int64]) {
		forEachMode(t, func(job *topology.Job) {
			counts := readKeyedEvents(job, "table", time.Minute).Count(topology.EventTTL(100*time.Second), topology.LatestOnly)
			writeOut(readKeyedEvents(job, "in", 0).AsOf(getTable(counts)).LeftJoin(func(e event, count *int64) string {
				return fmt.Sprint(e.At, ":", formatOrDash(count))
			}))
		}, func(d *millracetest.Driver) {
			d.Send("table", event{"k", 60_000}, event{"k", 10_000}, event{"k", 500_000})
			d.Crash()
			d.Send("table", event{"k", 600_000}, event{"k", 650_000})
			for _, at := range []int64{9999, 10_000, 111_000, 159_999, 160_000, 599_999, 600_000, 749_999, 750_000} {
				d.Send("in", event{"k", at})
			}
		}, func(d *millracetest.Driver) {
			d.Expect("out", "9999:-", "10000:1", "111000:2", "159999:2", "160000:-", "599999:1", "600000:1", "749999:2", "750000:-")
		})
	})
}

func TestTTLAddedByAnUpgradeKeepsTheResultsUntilItExpires(t *testing.T) {
	forEachTableOfCounts(t, func(t *testing.T, getTable func(keyedCounts) topology.Table[string, int64]) {
		d := millracetest.New(t, newCountTableJob(getTable))
		d.Send("in", event{"a", 0}, event{"b", 0})
		d.AdvanceClock(time.Hour)
		d.Upgrade(newCountTableJob(getTable, topology.TTL(time.Minute)))
		d.AdvanceClock(50 * time.Second)
		d.Send("in", event{"a", 0})
		d.Expect("rows", newUpdate("a", 1), newUpdate("b", 1), newUpdate("a", 2))
		d.Crash()
		d.AdvanceClock(30 * time.Second)
		d.Expect("rows", newUpdate("b", nil))

		d.Upgrade(newCountTableJob(getTable))
		d.AdvanceClock(time.Hour)
		d.Send("in", event{"a", 0}, event{"b", 0})
		d.Expect("rows", newUpdate("a", 3), newUpdate("b", 1))
	})
}

func TestEventTTLAddedByAnUpgradeCountsFromTheWatermark(t *testing.T) {
	d := millracetest.New(t, newCountTableJob(topology.ToTable))
	d.Send("in", event{"a", 0}, event{"b", 0})
	d.AdvanceWatermark(time.UnixMilli(1_000_000))
	d.Upgrade(newCountTableJob(topology.ToTable, topology.EventTTL(time.Minute)))
	d.AdvanceWatermark(time.UnixMilli(1_050_000))
	d.Send("in", event{"a", 1_051_000})
	d.Expect("rows", newUpdate("a", 1), newUpdate("b", 1), newUpdate("a", 2))
	d.AdvanceWatermark(time.UnixMilli(1_080_000))
	d.Expect("rows", newUpdate("b", nil))
	d.AdvanceWatermark(time.UnixMilli(1_200_000))
	d.Expect("rows", newUpdate("a", nil))
	assertStateSize(t, d, 0)
}

func TestCodecOfATableAppliesToItsAggregateWhenATTLIsAdded(t *testing.T) {
	newRelease := func(options ...topology.AggregateOption) func(*topology.Job) {
		return func(job *topology.Job) {
			histories := readKeyedTexts(job, "in").Fold(func(history secret, text string) secret { return secret{history.text + text} }, options...)
			table := topology.ToTable(histories).WithCodec(secretFormat) // the default codec rejects a secret
			writeOut(table.Changes().Map(func(c topology.Change[secret]) string { return c.Value.text }))
		}
	}
	d := millracetest.New(t, newRelease())
	d.Send("in", "a")
	d.Upgrade(newRelease(topology.TTL(time.Minute)))
	d.Send("in", "a")
	d.Expect("out", "a", "aa")
}

func TestTableOfAnAggregateWithATTLMarksLateFirings(t *testing.T) {
	for name, ttl := range map[string]topology.AggregateOption{"no TTL": nil, "TTL": topology.TTL(time.Hour)} {
		t.Run(name, func(t *testing.T) {
			d := millracetest.New(t, func(job *topology.Job) {
				newest := countWithLateness(job).Reduce(func(_, newer windowCount) windowCount { return newer }, topology.AcceptLateFirings, ttl)
				values := topology.ToTable(newest).Changes().Map(func(c topology.Change[windowCount]) int64 { return c.Value.Value })
				kafkaio.Write(values.Sum(getSelf[*int64]), "out", codec.JSON)
			})
			d.Send("in", event{"a", 100}, event{"b", 1500}, event{"a", 200})
			d.Expect("out", 1) // adding the late firing would count the first record twice
			wantEqual(t, "the number of dead letters", len(d.DeadLetters()), 1)
		})
	}
}

func TestInvalidTTLOfAnAggregateIsRejected(t *testing.T) {
	runValidationCases(t, []validationCase{
		{"zero", func(in testInputs) { in.keyed.Count(topology.TTL(0)) }, "count: a TTL must be at least a millisecond, got 0s"},
		{"negative", func(in testInputs) { in.global.Count(topology.EventTTL(-time.Second)) }, "count: a TTL must be at least a millisecond, got -1s"},
		{
			"no event time",
			func(in testInputs) { readKeyedTexts(in.job, "other").Count(topology.EventTTL(time.Second)) },
			`count: the TTL of state "value" needs event time, and the source at SITE has none; chain .WithEventTime(at, disorder) to that source`,
		},
		{"another type", func(in testInputs) { in.keyed.Count(topology.TTL(time.Second)).StateTable[int]("value") }, `state "value" is read as both int64 and int`},
	})
	_, err := buildPlan(newCountJob(topology.TTL(0)), plan.Options{Batch: true, MayEnd: true})
	wantError(t, err, "a TTL must be at least a millisecond, got 0s")
}
