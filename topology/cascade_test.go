package topology_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/millrace-go/millrace/codec"
	"github.com/millrace-go/millrace/kafkaio"
	"github.com/millrace-go/millrace/millracetest"
	"github.com/millrace-go/millrace/statestore"
	"github.com/millrace-go/millrace/topology"
)

func TestSessionStaysOpenForARecordAtItsEnd(t *testing.T) {
	for _, options := range [][]millracetest.Option{nil, {millracetest.Batch()}} {
		d := millracetest.New(t, newWindowCountJob(topology.Session(10*time.Second), 0), options...)
		d.Send("in", event{"a", 0}, event{"b", 10_000}, event{"a", 10_000})
		d.End()
		d.ExpectUnordered("out", newResult("a", 0, 20_000, int64(2)), newResult("b", 10_000, 20_000, int64(1)))
	}
}

func TestSessionResultIsOnTimeDownstream(t *testing.T) {
	d := millracetest.New(t, func(job *topology.Job) {
		sessions := readKeyedEvents(job, "in", 0).Window(topology.Session(time.Second)).Count().WithName("sessions")
		kafkaio.Write(sessions.Window(topology.Tumbling(time.Second)).Count(), "out", codec.JSON)
	})
	d.Send("in", event{"a", 0}, event{"b", 1000}, event{"b", 1001})
	d.Expect("out", newResult("a", 0, 1000, int64(1)))
}

// countCascades aggregates the counts per second again, in each way that would count a record twice.
func countCascades(configure func(eventWindows) eventWindows, hasState bool) func(*topology.Job) {
	return func(job *topology.Job) {
		counts := configure(readKeyedEvents(job, "in", 0).Window(topology.Tumbling(time.Second))).Count().WithName("counts")
		top := counts.Global().Window(topology.Tumbling(time.Minute)).Top(3, topology.ByValue).WithName("top")
		writeOut(top.Map(func(r topology.Result[struct{}, []windowCount]) (text string) {
			for _, count := range r.Value {
				text += fmt.Sprint(count.Key, count.Value)
			}
			return text
		}))
		values := counts.Process(func(c *totalsContext) func(windowCount) error {
			if hasState {
				statestore.NewValue[bool](c, "unused")
			}
			return func(r windowCount) error {
				c.Emit(r.Value)
				return nil
			}
		}).WithName("values")
		rekeyed := func() topology.KeyedStream[string, int64] {
			return values.KeyBy(func(int64) string { return "all" })
		}
		kafkaio.Write(rekeyed().Window(topology.Tumbling(time.Minute)).SumOf(getSelf).WithName("window-sum"), "window-sum", codec.JSON)
		kafkaio.Write(rekeyed().Sum(getSelf[*int64]), "rolling-sum", codec.JSON)
	}
}

func TestEarlyResultsDoNotChangeDownstreamResults(t *testing.T) {
	for _, hasState := range []bool{false, true} {
		d := millracetest.New(t, countCascades(func(w eventWindows) eventWindows { return w.WithEarlyResults(time.Second) }, hasState))
		for _, key := range []string{"a", "a", "b", "a"} {
			d.Send("in", event{key, 0})
			d.AdvanceClock(time.Second)
		}
		d.End()
		d.Expect("out", "a3b1")
		d.Expect("window-sum", newResult("all", 0, 60_000, int64(4)))
		d.Expect("rolling-sum", 3, 4)
	}
}

func TestLateFiringIsNotAddedAgainDownstream(t *testing.T) {
	for _, hasState := range []bool{false, true} {
		d := millracetest.New(t, countCascades(func(w eventWindows) eventWindows { return w.WithLateness(time.Minute) }, hasState))
		sendLateRecord(d)
		d.Expect("out", "a2b1")
		d.Expect("window-sum", newResult("all", 0, 60_000, int64(3)))
		d.Expect("rolling-sum", 2, 3)
		wantEqual(t, "dead letters", len(d.DeadLetters()), 3)
	}
}

// sendLateRecord makes the first second of key a fire with the count 2, and again with 3.
func sendLateRecord(d *millracetest.Driver) {
	d.Send("in", event{"a", 0}, event{"a", 1}, event{"b", 1000}, event{"a", 2})
	d.End()
}

func countWithLateness(job *topology.Job) topology.KeyedStream[string, windowCount] {
	return readKeyedEvents(job, "in", 0).Window(topology.Tumbling(time.Second)).WithLateness(time.Minute).Count().WithName("counts")
}

func TestDifferenceBetweenFiringsIsAddedDownstream(t *testing.T) {
	d := millracetest.New(t, func(job *topology.Job) {
		differences := countWithLateness(job).Process(func(c *totalsContext) func(windowCount) error {
			emitted := statestore.NewValue[int64](c, "emitted")
			return func(r windowCount) error {
				c.EmitFinal(r.Value - emitted.Get())
				emitted.Set(r.Value)
				return nil
			}
		})
		kafkaio.Write(differences.Global().Sum(getSelf[*int64]), "out", codec.JSON)
	})
	sendLateRecord(d)
	d.Expect("out", 2, 3, 4)
	wantEqual(t, "dead letters", len(d.DeadLetters()), 0)
}

func TestStoredLateFiringIsNotAddedAgainAfterAJoin(t *testing.T) {
	d := millracetest.New(t, func(job *topology.Job) {
		pairs := countWithLateness(job).SameKey(readKeyedTexts(job, "names"))
		values := pairs.Join(func(r windowCount, _ string) int64 { return r.Value })
		kafkaio.Write(values.Sum(getSelf[*int64]), "out", codec.JSON)
	})
	d.Send("in", event{"a", 0}, event{"a", 1}, event{"b", 1000}, event{"a", 2})
	d.Send("names", "a")
	d.Expect("out", 2)
	wantEqual(t, "dead letters", len(d.DeadLetters()), 1)
}

func countWithEarlyResults(job *topology.Job) topology.KeyedStream[string, windowCount] {
	return readKeyedEvents(job, "in", 0).Window(topology.Tumbling(time.Second)).WithEarlyResults(time.Second).Count().WithName("counts")
}

// alertOnce emits, for each key's first result, whether that is early.
func alertOnce(c *topology.KeyedContext[string, bool]) func(windowCount) error {
	alerted := statestore.NewValue[bool](c, "alerted")
	return func(windowCount) error {
		if !alerted.Get() {
			c.Emit(c.Early())
			alerted.Set(true)
		}
		return nil
	}
}

func TestFunctionWithStateGetsEarlyResultsUnlessAnAggregateFollows(t *testing.T) {
	d := millracetest.New(t, func(job *topology.Job) {
		counts := countWithEarlyResults(job)
		kafkaio.Write(counts.Process(alertOnce).WithName("direct"), "is-early", codec.JSON)
		kafkaio.Write(counts.Process(alertOnce).WithName("counted").Count(), "alert-count", codec.JSON)
	})
	d.Send("in", event{"a", 0})
	d.AdvanceClock(time.Second)
	d.Expect("is-early", true)
	d.End()
	d.Expect("alert-count", 1)
}

func TestEarlyResultInAJoinOfTablesDoesNotReachAnAggregate(t *testing.T) {
	d := millracetest.New(t, func(job *topology.Job) {
		joined := topology.ToTable(countWithEarlyResults(job)).JoinTables(topology.ToTable(readKeyedTexts(job, "names")),
			func(r windowCount, _ string) int64 { return r.Value })
		values := joined.Changes().Map(func(c topology.Change[int64]) int64 { return c.Value })
		kafkaio.Write(values.Sum(getSelf[*int64]), "out", codec.JSON)
	})
	d.Send("in", event{"a", 0})
	d.AdvanceClock(time.Second)
	d.Send("names", "a")
	d.Send("in", event{"a", 1})
	d.End()
	d.Expect("out", 2)
}

func TestClockWindowsFireAtTheEndOfInput(t *testing.T) {
	for _, assigner := range []topology.Assigner{topology.Tumbling(time.Second), topology.Session(time.Second)} {
		d := millracetest.New(t, func(job *topology.Job) {
			kafkaio.Write(readKeyedTexts(job, "in").Window(assigner.ByClock()).Count(), "out", codec.JSON)
		}, millracetest.Clock(time.UnixMilli(0)))
		d.Send("in", "a", "a")
		d.End()
		d.Expect("out", newResult("a", 0, 1000, int64(2)))
	}
}

func TestLateFiringReachesOnlyAnAggregateThatAcceptsIt(t *testing.T) {
	d := millracetest.New(t, func(job *topology.Job) {
		counts := countWithLateness(job).Global()
		values := counts.Map(func(r windowCount) int64 { return r.Value })
		kafkaio.Write(values.Reduce(func(a, b int64) int64 { return a + b }).WithName("summing"), "sum", codec.JSON)
		kafkaio.Write(values.Fold(func(all []int64, n int64) []int64 { return append(all, n) }).WithName("appending"), "list", codec.JSON)
		kafkaio.Write(values.Reduce(func(_, newer int64) int64 { return newer }, topology.AcceptLateFirings).WithName("replacing"), "newest", codec.JSON)
		byKey := counts.Fold(func(totals map[string]int64, r windowCount) map[string]int64 {
			if totals == nil {
				totals = map[string]int64{}
			}
			totals["all"] += r.Value - totals[r.Key]
			totals[r.Key] = r.Value
			return totals
		}, topology.AcceptLateFirings).WithName("correcting")
		kafkaio.Write(byKey.Map(func(totals map[string]int64) int64 { return totals["all"] }), "corrected", codec.JSON)
	})
	sendLateRecord(d)
	d.Expect("sum", 2, 3)
	d.Expect("list", []int64{2}, []int64{2, 1})
	d.Expect("newest", 2, 3, 1)
	d.Expect("corrected", 2, 3, 4)
	wantEqual(t, "dead letters", len(d.DeadLetters()), 2)
}

func TestLookupSeesEarlyResultsUnlessAnAggregateFollows(t *testing.T) {
	getCount := func(_ string, r *windowCount) int64 {
		if r == nil {
			return 0
		}
		return r.Value
	}
	type counts = topology.Table[string, windowCount]
	for name, lookUp := range map[string]func(topology.KeyedStream[string, string], counts) topology.KeyedStream[string, int64]{
		"Latest": func(in topology.KeyedStream[string, string], table counts) topology.KeyedStream[string, int64] {
			return in.Latest(table).LeftJoin(getCount)
		},
		"Lookup": func(in topology.KeyedStream[string, string], table counts) topology.KeyedStream[string, int64] {
			return in.Lookup(table.Broadcast(), getSelf[string], getCount)
		},
	} {
		t.Run(name, func(t *testing.T) {
			d := millracetest.New(t, func(job *topology.Job) {
				names := readKeyedTexts(job, "names")
				table := topology.ToTable(countWithEarlyResults(job))
				kafkaio.Write(lookUp(names, table).WithName("direct"), "direct", codec.JSON)
				kafkaio.Write(lookUp(names, table).WithName("summed").Sum(getSelf[*int64]), "sum", codec.JSON)
			})
			d.Send("in", event{"a", 0})
			d.AdvanceClock(time.Second)
			d.Send("names", "a")
			d.Send("in", event{"a", 1}, event{"b", 1000})
			d.Send("names", "a")
			d.Expect("direct", 1, 2)
			d.Expect("sum", 0, 2)
		})
	}
}

func sumValues(results topology.KeyedStream[string, windowCount]) topology.KeyedStream[string, int64] {
	return results.Map(func(r windowCount) int64 { return r.Value }).Sum(getSelf[*int64])
}

func TestLateFiringKeepsItsFlagThroughOtherSteps(t *testing.T) {
	type results = topology.KeyedStream[string, windowCount]
	for name, forward := range map[string]func(*topology.Job, results) results{
		"LatestOnly": func(_ *topology.Job, counts results) results {
			return counts.Reduce(func(_, newer windowCount) windowCount { return newer }, topology.LatestOnly, topology.AcceptLateFirings)
		},
		"OnChange": func(job *topology.Job, counts results) results {
			rows := readTexts(job, "other").ProcessBroadcast(topology.ToTable(counts).Broadcast(),
				func(c *topology.Context[windowCount], view statestore.View[string, windowCount]) func(string) error {
					view.OnChange(func(key string) error {
						row, _ := view.Lookup(key)
						c.Emit(row)
						return nil
					})
					return func(string) error { return nil }
				})
			return rows.KeyBy(func(r windowCount) string { return r.Key })
		},
	} {
		t.Run(name, func(t *testing.T) {
			d := millracetest.New(t, func(job *topology.Job) {
				kafkaio.Write(sumValues(forward(job, countWithLateness(job))), "out", codec.JSON)
			})
			d.Send("in", event{"a", 0}, event{"a", 1}, event{"b", 1000})
			d.Send("in", event{"a", 2})
			d.Expect("out", 2)
			wantEqual(t, "dead letters", len(d.DeadLetters()), 1)
		})
	}
}

func TestOnlyAResultThatReplacesAnotherIsALateFiring(t *testing.T) {
	for name, c := range map[string]struct {
		assigner        topology.Assigner
		events          []any
		sums            []any
		deadLetterCount int
	}{
		"empty window":     {topology.Tumbling(time.Second), []any{event{"a", 0}, event{"b", 5000}, event{"a", 1500}}, []any{1, 2}, 0},
		"new session":      {topology.Session(time.Second), []any{event{"a", 0}, event{"b", 5000}, event{"a", 1500}}, []any{1, 2}, 0},
		"reopened session": {topology.Session(time.Second), []any{event{"a", 0}, event{"b", 1500}, event{"a", 900}, event{"b", 2000}}, []any{1}, 1},
	} {
		t.Run(name, func(t *testing.T) {
			d := millracetest.New(t, func(job *topology.Job) {
				counts := readKeyedEvents(job, "in", 0).Window(c.assigner).WithLateness(time.Minute).Count()
				kafkaio.Write(sumValues(counts), "out", codec.JSON)
			})
			for _, e := range c.events {
				d.Send("in", e)
				d.Crash()
			}
			d.Expect("out", c.sums...)
			wantEqual(t, "dead letters", len(d.DeadLetters()), c.deadLetterCount)
		})
	}
}
