package topology_test

import (
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/millrace-go/millrace/codec"
	"github.com/millrace-go/millrace/internal/graph"
	"github.com/millrace-go/millrace/internal/plan"
	"github.com/millrace-go/millrace/kafkaio"
	"github.com/millrace-go/millrace/millracetest"
	"github.com/millrace-go/millrace/statestore"
	"github.com/millrace-go/millrace/topology"
)

func readTimedTable(job *topology.Job, topic string, disorder time.Duration) topology.Table[string, event] {
	return kafkaio.ReadTable(job, topic, codec.String, codec.JSON[event]).WithEventTime(event.time, disorder)
}

// newRow is a table's update with an event time and a Kafka timestamp, in seconds.
func newRow(name string, eventTime, kafkaTime int64) millracetest.Record {
	return newUpdateAt(1000*kafkaTime, "k", event{name, 1000 * eventTime})
}

func newTombstone(kafkaTime int64) millracetest.Record { return newUpdateAt(1000*kafkaTime, "k", nil) }

func lookUpRows(job *topology.Job, table topology.Table[string, event]) {
	writeOut(readKeyedEvents(job, "in", 0).AsOf(table).LeftJoin(func(_ event, row *event) string {
		if row == nil {
			return "none"
		}
		return row.Key
	}).WithName("as-of"))
}

// forEachMode runs a job live, on a backlog, and in batch mode.
func forEachMode(t *testing.T, build func(*topology.Job), send, check func(*millracetest.Driver)) {
	for _, mode := range []string{"live", "replayed", "batch"} {
		t.Run(mode, func(t *testing.T) {
			var options []millracetest.Option
			if mode == "batch" {
				options = append(options, millracetest.Batch())
			}
			d := millracetest.New(t, build, options...)
			if mode == "replayed" {
				d.Pause("table")
			}
			send(d)
			d.Resume("table")
			d.End()
			check(d)
		})
	}
}

func TestChangesKeepTheirOrderInEveryMode(t *testing.T) {
	forEachMode(t, func(job *topology.Job) {
		joined := readTimedTable(job, "a", 0).LeftJoinTables(readTimedTable(job, "table", 0), formatLeftPair)
		values := joined.Changes().Map(func(c topology.Change[string]) string { return c.Value })
		writeOut(values.KeyBy(func(string) string { return "all" }).Reduce(func(_, newer string) string { return newer }))
	}, func(d *millracetest.Driver) {
		d.Send("a", newRow("A", 20, 20))
		d.Send("table", newRow("B", 10, 20))
	}, func(d *millracetest.Driver) {
		got := millracetest.Output[string](d, "out")
		wantEqual(t, "the last result", got[len(got)-1], "{A 20000} {B 10000}")
	})
}

func TestTombstoneKeepsItsLogOrder(t *testing.T) {
	for name, c := range map[string]struct {
		changes []any
		want    []any // at 7 s, 10.5 s and 50 s
	}{
		"steady lag":           {[]any{newRow("old", 5, 7), newTombstone(12), newRow("new", 11, 13)}, []any{"old", "none", "new"}},
		"growing lag":          {[]any{newRow("old", 5, 5), newTombstone(12), newRow("new", 11, 13)}, []any{"old", "old", "new"}},
		"an hour of lag":       {[]any{newRow("old", 5, 3605), newTombstone(3610), newRow("new", 11, 3611)}, []any{"old", "none", "new"}},
		"fast tombstone":       {[]any{newRow("old", 5, 5), newTombstone(40), newRow("new", 11, 13)}, []any{"old", "old", "new"}},
		"slow tombstone":       {[]any{newRow("old", 8, 8), newTombstone(1)}, []any{"none", "none", "none"}},
		"snapshot":             {[]any{newRow("old", -86_400, 1), newTombstone(10)}, []any{"old", "none", "none"}},
		"recent snapshot":      {[]any{newRow("first", -86_400, 1), newRow("old", -1800, 1), newTombstone(10)}, []any{"old", "none", "none"}},
		"one recent row":       {[]any{newRow("old", -1800, 1), newTombstone(10)}, []any{"old", "none", "none"}},
		"recent rows alike":    {[]any{newRow("first", -1801, 1), newRow("old", -1800, 1), newTombstone(10), newRow("new", 11, 11)}, []any{"old", "none", "new"}},
		"a day of lag at once": {[]any{newRow("old", 5, 86_405), newTombstone(86_410), newRow("new", 11, 86_411)}, []any{"old", "none", "new"}},
		"snapshot burst":       {[]any{newUpdateAt(1000, "k", event{"first", -86_400_000}), newUpdateAt(1001, "k", event{"old", -86_399_999}), newTombstone(10)}, []any{"old", "none", "none"}},
		"delayed update":       {[]any{newRow("first", 1, 1), newRow("old", 2, 8), newTombstone(10)}, []any{"old", "none", "none"}},
		"a day of lag":         {[]any{newRow("first", 1, 86_401), newRow("old", 2, 86_402), newTombstone(86_410)}, []any{"old", "none", "none"}},
		"lag with an outlier":  {[]any{newRow("first", 1, 86_401), newRow("first", 2, 86_404), newRow("old", 6, 86_406), newTombstone(86_410)}, []any{"old", "none", "none"}},
		"future update":        {[]any{newRow("old", 40, 5), newTombstone(6)}, []any{"none", "none", "none"}},
		"older reinserted":     {[]any{newRow("old", 9, 9), newTombstone(10), newRow("new", 8, 11)}, []any{"none", "new", "new"}},
	} {
		t.Run(name, func(t *testing.T) {
			forEachMode(t, func(job *topology.Job) { lookUpRows(job, readTimedTable(job, "table", time.Second)) }, func(d *millracetest.Driver) {
				for _, change := range c.changes {
					d.Send("table", change)
					d.Crash()
				}
				d.Send("in", event{"k", 7000}, event{"k", 10_500}, event{"k", 50_000})
			}, func(d *millracetest.Driver) {
				d.Expect("out", c.want...)
				wantEqual(t, "dead letters", len(d.DeadLetters()), 0)
			})
		})
	}
}

func TestOnlyAnAsOfJoinReceivesADeletionTwice(t *testing.T) {
	forEachMode(t, func(job *topology.Job) {
		table := readTimedTable(job, "table", time.Second)
		lookUpRows(job, table)
		kafkaio.Write(table.Changes(), "changes", codec.JSON)
	}, func(d *millracetest.Driver) {
		d.Send("table", newRow("old", 5, 3605), newTombstone(3610), newRow("new", 11, 3611))
	}, func(d *millracetest.Driver) {
		wantEqual(t, "changes", len(millracetest.Output[topology.Change[event]](d, "changes")), 3)
	})
}

func TestDeclaredDeletionLagReplacesTheMeasuredOne(t *testing.T) {
	forEachMode(t, func(job *topology.Job) {
		table := kafkaio.ReadTable(job, "table", codec.String, codec.JSON[event])
		lookUpRows(job, table.WithEventTime(event.time, time.Minute, topology.DeletionLag(2*time.Second)))
	}, func(d *millracetest.Driver) {
		d.Send("table", newRow("old", -1800, 1), newUpdateAt(11_000, "other", event{"other", 11_000}), newTombstone(12))
		d.Send("in", event{"k", 9999}, event{"k", 10_000})
	}, func(d *millracetest.Driver) { d.Expect("out", "old", "none") })
}

func TestLateUpdateDoesNotUndoANewerDeletion(t *testing.T) {
	for name, watermark := range map[string]int64{"recent": 40, "expired": 200_000} {
		t.Run(name, func(t *testing.T) {
			d := millracetest.New(t, buildAsOfJob)
			d.Send("table", newUpdateAt(10_000, "k", "old"), newUpdateAt(30_000, "k", nil))
			d.AdvanceWatermark(time.Unix(watermark, 0))
			d.Crash()
			d.Send("table", newUpdateAt(20_000, "k", "late"), newUpdateAt(35_000, "new", "late"))
			d.Send("in", event{"k", 300_000_000}, event{"new", 300_000_000})
			d.End()
			d.ExpectUnordered("out", "{k 300000000} -", "{new 300000000} late")
			wantEqual(t, "dead letters", len(d.DeadLetters()), 1)
		})
	}
}

func TestDeletedKeysLeaveAnAsOfJoinsState(t *testing.T) {
	const keyCount = 100
	d := millracetest.New(t, buildAsOfJob)
	for i := range keyCount {
		d.Send("table", newUpdateAt(10, fmt.Sprint(i), "row"), newUpdateAt(10, fmt.Sprint(i), nil))
	}
	d.AdvanceWatermark(time.Unix(200_000, 0))
	wantEqual(t, "entries of state, which are two counters", d.StateSize(), 2)
}

func TestAsOfReadsAnAggregateAsOfEachTime(t *testing.T) {
	forEachMode(t, func(job *topology.Job) {
		names := readKeyedEvents(job, "table", time.Minute).Reduce(func(a, b event) event { return event{a.Key + b.Key, 0} })
		lookUpRows(job, topology.ToTable(names))
	}, func(d *millracetest.Driver) {
		d.Send("table", event{"k", 20_000}, event{"k", 10_000})
		d.Crash()
		d.Send("in", event{"k", 5000}, event{"k", 15_000}, event{"k", 50_000})
	}, func(d *millracetest.Driver) { d.Expect("out", "none", "k", "kk") })
}

func TestAsOfReadsAJoinOfTablesAsOfEachTime(t *testing.T) {
	forEachMode(t, func(job *topology.Job) {
		lookUpRows(job, readTimedTable(job, "a", 0).JoinTables(readTimedTable(job, "table", 0), func(a, b event) event {
			return event{a.Key + b.Key, 0}
		}))
	}, func(d *millracetest.Driver) {
		d.Send("a", newRow("a", 10, 10), newRow("b", 30, 30), newTombstone(50))
		d.Crash()
		d.Send("table", newRow("1", 10, 10), newRow("2", 20, 20))
		d.Send("in", event{"k", 15_000}, event{"k", 25_000}, event{"k", 35_000}, event{"k", 55_000})
	}, func(d *millracetest.Driver) { d.Expect("out", "a1", "a2", "b2", "none") })
}

func TestAsOfReadsAFunctionsStateAsOfEachTime(t *testing.T) {
	forEachMode(t, func(job *topology.Job) {
		history := readKeyedEvents(job, "table", time.Minute).Process(func(c *keyedContext) func(event) error {
			row := statestore.NewValue[event](c, "row")
			return func(e event) error {
				row.Set(event{Key: fmt.Sprint(row.Get().Key, e.At/1000, ";")})
				return nil
			}
		})
		lookUpRows(job, history.StateTable[event]("row"))
	}, func(d *millracetest.Driver) {
		d.Send("table", event{"k", 20_000}, event{"k", 10_000})
		d.Crash()
		d.Send("in", event{"k", 5000}, event{"k", 15_000}, event{"k", 50_000})
	}, func(d *millracetest.Driver) { d.Expect("out", "none", "10;", "10;20;") })
}

func TestTimersFireBetweenTheRecordsOfAFunctionThatIsReadAsOf(t *testing.T) {
	forEachMode(t, func(job *topology.Job) {
		history := readKeyedEvents(job, "table", time.Minute).Process(func(c *keyedContext) func(event) error {
			row := statestore.NewValue[event](c, "row")
			expiry := c.EventTimer("expiry", func(time.Time) error {
				row.Clear()
				return nil
			})
			return func(e event) error {
				row.Set(event{Key: fmt.Sprint(row.Get().Key, e.At/1000, ";")})
				expiry.Set(c.Time().Add(10 * time.Second))
				return nil
			}
		})
		lookUpRows(job, history.StateTable[event]("row"))
	}, func(d *millracetest.Driver) {
		d.Send("table", event{"k", 30_000}, event{"k", 12_000}, event{"k", 10_000})
		d.Send("in", event{"k", 15_000}, event{"k", 25_000}, event{"k", 35_000}, event{"k", 45_000})
	}, func(d *millracetest.Driver) { d.Expect("out", "10;12;", "none", "30;", "none") })
}

// appendSeconds keeps, and emits, the times of a key's records in the order in which they come.
func appendSeconds(ttl time.Duration) func(*topology.KeyedContext[string, event]) func(event) error {
	return func(c *topology.KeyedContext[string, event]) func(event) error {
		row := statestore.NewValue[event](c, "row").WithEventTTL(ttl)
		return func(e event) error {
			if e.At%1000 != 0 {
				return errors.New("the time is not a whole second")
			}
			row.Set(event{Key: fmt.Sprint(row.Get().Key, e.At/1000, ";")})
			c.Emit(row.Get())
			return nil
		}
	}
}

func TestAsOfDoesNotFindAnExpiredRow(t *testing.T) {
	forEachMode(t, func(job *topology.Job) {
		history := readKeyedEvents(job, "table", time.Second).Process(appendSeconds(100 * time.Second))
		lookUpRows(job, history.StateTable[event]("row"))
	}, func(d *millracetest.Driver) {
		d.Send("table", event{"k", 10_000}, event{"k", 60_000}, event{"k", 500_000})
		d.Crash()
		d.Send("in", event{"k", 111_000}, event{"k", 159_999}, event{"k", 160_000}, event{"k", 550_000}, event{"k", 700_000})
	}, func(d *millracetest.Driver) { d.Expect("out", "10;60;", "10;60;", "none", "500;", "none") })
}

func TestAsOfOrdersEveryFunctionOnTheWayToItsTable(t *testing.T) {
	forEachMode(t, func(job *topology.Job) {
		history := readKeyedEvents(job, "table", time.Minute).Process(appendSeconds(time.Hour))
		lookUpRows(job, topology.ToTable(history.Reduce(func(_, newer event) event { return newer })))
	}, func(d *millracetest.Driver) {
		d.Send("table", event{"k", 20_000}, event{"k", 10_000})
		d.Send("in", event{"k", 15_000}, event{"k", 25_000})
	}, func(d *millracetest.Driver) { d.Expect("out", "10;", "10;20;") })
}

func TestRecordThatWaitedForTheWatermarkKeepsItsOrigin(t *testing.T) {
	d := millracetest.New(t, func(job *topology.Job) {
		history := readKeyedEvents(job, "table", time.Minute).Process(appendSeconds(time.Hour))
		kafkaio.Write(history, "history", codec.JSON)
		kafkaio.Write(history.Failures().Map(func(f topology.Failure) bool { return f.Topic != "" && f.Offset >= 0 }), "has-origin", codec.JSON)
		lookUpRows(job, history.StateTable[event]("row"))
	})
	trace := kafkaio.Headers{{Key: "traceparent", Value: []byte("00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01")}}
	d.Send("table", millracetest.Record{Value: event{"k", 10_000}, Headers: trace}, event{"k", 10_001})
	d.Crash()
	d.End()
	d.Expect("history", millracetest.Record{Key: "k", Value: event{Key: "10;"}, Headers: trace})
	d.Expect("has-origin", true)
}

func TestEarlyResultsDoNotChangeAnAsOfJoin(t *testing.T) {
	d := millracetest.New(t, func(job *topology.Job) {
		counts := readKeyedEvents(job, "table", 5*time.Second).Window(topology.Tumbling(10 * time.Second)).WithEarlyResults(time.Second).Count()
		lookUpRows(job, topology.ToTable(counts).JoinTables(topology.ToTable(readKeyedEvents(job, "names", 0)),
			func(r windowCount, _ event) event { return event{Key: fmt.Sprint(r.Value)} }))
	})
	d.Send("names", event{"k", 0})
	d.Send("table", event{"k", 1000}, event{"k", 2000}, event{"k", 11_000})
	d.AdvanceClock(2 * time.Second)
	d.Send("in", event{"k", 15_000}, event{"k", 25_000})
	d.End()
	d.Expect("out", "2", "1")
}

func TestRemovingAnAsOfJoinProcessesTheRecordsThatWaited(t *testing.T) {
	type table = topology.Table[string, event]
	joinKeys := func(a, b event) event { return event{Key: a.Key + b.Key} }
	for name, c := range map[string]struct {
		declare func(*topology.Job) table
		want    []string
	}{
		"rolling aggregate": {func(job *topology.Job) table {
			return topology.ToTable(readKeyedEvents(job, "table", time.Minute).Reduce(joinKeys).WithName("rows"))
		}, []string{"k", "kk", "kkk"}},
		"function with a TTL": {func(job *topology.Job) table {
			history := readKeyedEvents(job, "table", time.Minute).Process(appendSeconds(time.Hour)).WithName("rows")
			return history.StateTable[event]("row")
		}, []string{"10;", "10;20;", "10;20;5;"}},
		"join of tables": {func(job *topology.Job) table {
			return topology.ToTable(readKeyedEvents(job, "table", time.Minute)).
				LeftJoinTables(readTimedTable(job, "other", 0), func(a event, _ *event) event { return event{Key: fmt.Sprint(a.At / 1000)} }).
				WithName("rows")
		}, []string{"20", "10", "5"}},
	} {
		t.Run(name, func(t *testing.T) {
			newRelease := func(hasJoin bool) func(*topology.Job) {
				return func(job *topology.Job) {
					rows := c.declare(job)
					kafkaio.Write(rows.Changes().Map(func(c topology.Change[event]) string { return c.Value.Key }), "rows", codec.String)
					if hasJoin {
						lookUpRows(job, rows)
					} else {
						job.DropStep("as-of")
					}
				}
			}
			d := millracetest.New(t, newRelease(true))
			d.Send("table", event{"k", 20_000}, event{"k", 10_000})
			d.Expect("rows")
			d.Upgrade(newRelease(false))
			d.Expect("rows", toAnySlice(c.want[:2])...)
			d.Crash()
			d.Upgrade(newRelease(false))
			d.Send("table", event{"k", 5000})
			d.Expect("rows", c.want[2])
		})
	}
}

func TestAsOfRejectsAFunctionWithTheEndHookOfOneInput(t *testing.T) {
	job := topology.NewJob("test")
	rows := readKeyedEvents(job, "a", 0).ProcessTwoInput(readKeyedEvents(job, "b", 0), func(c *topology.KeyedContext[string, event]) (first, second func(event) error) {
		c.OnFirstEnd(func() error { return nil })
		handle := appendSeconds(time.Hour)(c)
		return handle, handle
	})
	lookUpRows(job, topology.ToTable(rows))
	_, err := plan.Build((*graph.Job)(job), plan.Options{MayEnd: true})
	wantError(t, err, "OnFirstEnd", "tableorder_test.go")
}

func TestRowsExpireOnTimeAfterAnUpgrade(t *testing.T) {
	type release struct {
		hasJoin bool
		ttl     time.Duration
	}
	build := func(r release) func(*topology.Job) {
		return func(job *topology.Job) {
			history := readKeyedEvents(job, "table", 0).Process(func(c *keyedContext) func(event) error {
				row := statestore.NewValue[event](c, "row")
				if r.ttl > 0 {
					row = row.WithEventTTL(r.ttl)
				}
				return func(e event) error {
					row.Set(event{Key: "found"})
					return nil
				}
			})
			if r.hasJoin {
				lookUpRows(job, history.StateTable[event]("row"))
			} else {
				job.DropStep("as-of")
			}
		}
	}
	const ttl = 100 * time.Second
	for name, earlier := range map[string][]release{
		"join added":       {{false, ttl}},
		"join added again": {{true, ttl}, {false, ttl}},
		"TTL added":        {{true, 0}},
		"TTL shortened":    {{true, time.Hour}},
	} {
		t.Run(name, func(t *testing.T) {
			d := millracetest.New(t, build(earlier[0]))
			d.Send("table", event{"k", 1000}, event{"other", 15_000})
			for _, r := range append(earlier[1:], release{true, ttl}) {
				d.Upgrade(build(r))
			}
			d.Send("table", event{"k", 20_000})
			d.Send("in", event{"k", 119_000}, event{"k", 121_000})
			d.Send("table", event{"other", 1_000_000})
			d.End()
			d.Expect("out", "found", "none")
		})
	}
}
