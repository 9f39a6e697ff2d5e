package topology_test

import (
	"cmp"
	"fmt"
	"math"
	"strings"
	"testing"
	"time"
	_ "time/tzdata"

	gocmp "github.com/google/go-cmp/cmp"

	"github.com/millrace-go/millrace/codec"
	"github.com/millrace-go/millrace/internal/graph"
	"github.com/millrace-go/millrace/internal/plan"
	"github.com/millrace-go/millrace/internal/testutil"
	"github.com/millrace-go/millrace/kafkaio"
	"github.com/millrace-go/millrace/millracetest"
	"github.com/millrace-go/millrace/topology"
)

type (
	eventWindows = topology.Windowed[string, event]
	windowCount  = topology.Result[string, int64]
)

func toDuration(n int64) time.Duration { return time.Duration(n) * time.Millisecond }

func newResult[V any](key string, start, end int64, v V) topology.Result[string, V] {
	return millracetest.Result(key, time.UnixMilli(start), time.UnixMilli(end), v)
}

func toAnySlice[T any](vs []T) (all []any) {
	for _, v := range vs {
		all = append(all, v)
	}
	return all
}

func wantEqual[T any](t *testing.T, what string, got, want T) {
	t.Helper()
	if diff := gocmp.Diff(want, got); diff != "" {
		t.Errorf("%s (-want +got):\n%s", what, diff)
	}
}

func newWindowCountJob(a topology.Assigner, disorder time.Duration, options ...topology.TimeOption) func(*topology.Job) {
	return func(job *topology.Job) {
		kafkaio.Write(readKeyedEvents(job, "in", disorder, options...).Window(a).Count(), "out", codec.JSON)
	}
}

func TestCalendarDaysFollowTheClockChanges(t *testing.T) {
	for _, c := range []struct {
		name, zone string
		days       int
		offset     time.Duration
		start, end string
	}{
		{"23 hours", "Europe/Berlin", 1, 0, "2024-03-31T00:00:00+01:00", "2024-04-01T00:00:00+02:00"},
		{"25 hours", "America/New_York", 1, 0, "2024-11-03T00:00:00-04:00", "2024-11-04T00:00:00-05:00"},
		{"no midnight", "America/Sao_Paulo", 1, 0, "2018-11-04T01:00:00-02:00", "2018-11-05T00:00:00-02:00"},
		{"two midnights, west", "America/Havana", 1, 0, "2023-11-05T00:00:00-04:00", "2023-11-06T00:00:00-05:00"},
		{"two midnights, east", "Asia/Amman", 1, 0, "2021-10-29T00:00:00+03:00", "2021-10-30T00:00:00+02:00"},
		{"before a skipped day", "Pacific/Apia", 1, 0, "2011-12-29T00:00:00-10:00", "2011-12-31T00:00:00+14:00"},
		{"after a skipped day", "Pacific/Apia", 1, 0, "2011-12-31T00:00:00+14:00", "2012-01-01T00:00:00+14:00"},
		{"from six", "Europe/Berlin", 1, 6 * time.Hour, "2024-03-30T06:00:00+01:00", "2024-03-31T06:00:00+02:00"},
		{"a week from Monday", "Europe/Berlin", 7, 96 * time.Hour, "2024-10-21T00:00:00+02:00", "2024-10-28T00:00:00+01:00"},
	} {
		t.Run(c.name, func(t *testing.T) {
			zone, err := time.LoadLocation(c.zone)
			testutil.NoError(t, err)
			parse := func(s string) int64 {
				at, err := time.Parse(time.RFC3339, s)
				testutil.NoError(t, err)
				return at.UnixMilli()
			}
			start := parse(c.start)
			end := parse(c.end)
			d := millracetest.New(t, newWindowCountJob(topology.Days(c.days, zone).WithOffset(c.offset), 0))
			d.Send("in", event{"a", start}, event{"a", end - 1})
			d.Expect("out")
			d.Send("in", event{"a", end})
			d.Expect("out", newResult("a", start, end, int64(2)))
		})
	}
}

func TestClockWindowsFireByTheClockAndSurviveACrash(t *testing.T) {
	for name, c := range map[string]struct {
		assigner topology.Assigner
		want     []windowCount
	}{
		"tumbling": {topology.Tumbling(time.Second), []windowCount{newResult("a", 0, 1000, int64(2))}},
		"sliding":  {topology.Sliding(2*time.Second, time.Second), []windowCount{newResult("a", -1000, 1000, int64(2)), newResult("a", 0, 2000, int64(2))}},
		"session":  {topology.Session(time.Second), []windowCount{newResult("a", 0, 1999, int64(2))}},
	} {
		t.Run(name, func(t *testing.T) {
			d := millracetest.New(t, func(job *topology.Job) {
				kafkaio.Write(readKeyedTexts(job, "in").Window(c.assigner.ByClock()).Count(), "out", codec.JSON)
			}, millracetest.Clock(time.UnixMilli(0)))
			d.Send("in", "a")
			d.AdvanceClock(toDuration(999))
			d.Send("in", "a")
			d.Crash()
			d.Expect("out")
			d.AdvanceClock(toDuration(1001))
			d.Crash()
			d.Expect("out", toAnySlice(c.want)...)
		})
	}
}

func TestEarlyResultsAreMarkedAndComeOnlyAfterAChange(t *testing.T) {
	for name, a := range map[string]topology.Assigner{"tumbling": topology.Tumbling(time.Minute), "session": topology.Session(time.Minute)} {
		t.Run(name, func(t *testing.T) {
			d := millracetest.New(t, func(job *topology.Job) {
				kafkaio.Write(readKeyedEvents(job, "in", 0).Window(a).WithEarlyResults(time.Second).Count(), "out", codec.JSON)
			})
			early := newResult("a", 0, 60_000, int64(2))
			early.Early = true
			d.Send("in", event{"a", 0}, event{"a", 0})
			d.Expect("out")
			d.AdvanceClock(time.Second)
			d.Expect("out", early)
			d.AdvanceClock(time.Second)
			d.Expect("out")
			d.Send("in", event{"a", 0})
			d.AdvanceWatermark(time.UnixMilli(map[string]int64{"tumbling": 59_999, "session": 60_000}[name]))
			d.AdvanceClock(time.Second)
			d.Expect("out", newResult("a", 0, 60_000, int64(3)))
		})
	}
}

func TestRankingsKeepTiesAsDocumented(t *testing.T) {
	byTens := func(a, b event) int { return cmp.Compare(a.At/10, b.At/10) }
	d := millracetest.New(t, func(job *topology.Job) {
		w := readKeyedEvents(job, "in", time.Second).Window(topology.Tumbling(time.Second))
		kafkaio.Write(w.Top(3, byTens).WithName("top"), "top", codec.JSON)
		kafkaio.Write(w.Greatest(byTens).WithName("greatest"), "greatest", codec.JSON)
		kafkaio.Write(w.MinBy(byTens).WithName("min-by"), "min-by", codec.JSON)
		kafkaio.Write(w.MaxBy(byTens).WithName("max-by"), "max-by", codec.JSON)
		kafkaio.Write(w.MinOf(func(e event) int64 { return e.At }).WithName("min"), "min", codec.JSON)
	})
	for _, at := range []int64{15, 52, 91, 11, 51, 95} {
		d.Send("in", event{"a", at})
	}
	d.End()
	d.Expect("top", newResult("a", 0, 1000, []event{{"a", 91}, {"a", 95}, {"a", 52}}))
	d.ExpectUnordered("greatest", event{"a", 91}, event{"a", 95})
	d.Expect("min-by", newResult("a", 0, 1000, event{"a", 15}))
	d.Expect("max-by", newResult("a", 0, 1000, event{"a", 91}))
	d.Expect("min", newResult("a", 0, 1000, int64(11)))
}

func TestAResultDoesNotChangeWhenItsWindowDoes(t *testing.T) {
	type ranking = topology.Result[string, []event]
	for name, a := range map[string]topology.Assigner{"tumbling": topology.Tumbling(time.Second), "session": topology.Session(time.Second)} {
		t.Run(name, func(t *testing.T) {
			d := millracetest.New(t, func(job *topology.Job) {
				tops := readKeyedEvents(job, "in", 0).Window(a).WithLateness(time.Minute).Top(1, func(a, b event) int { return cmp.Compare(a.At, b.At) })
				first := tops.Reduce(func(first, _ ranking) ranking { return first }, topology.AcceptLateFirings)
				kafkaio.Write(first.Map(func(r ranking) int64 { return r.Value[0].At }), "out", codec.JSON)
			})
			d.Pause("in")
			d.Send("in", event{"a", 1}, event{"b", 5000}, event{"a", 2}, event{"a", 3})
			d.Resume("in")
			d.Expect("out", 1, 1, 1)
		})
	}
}

func TestOverlappingWindowsShareNoAccumulator(t *testing.T) {
	type tally = map[string]int
	d := millracetest.New(t, func(job *topology.Job) {
		ones := readKeyedEvents(job, "in", 0).Map(func(e event) tally { return tally{e.Key: 1} })
		sums := ones.Window(topology.Sliding(2*time.Second, time.Second)).Reduce(func(a, b tally) tally {
			a["a"] += b["a"]
			return a
		})
		kafkaio.Write(sums, "out", codec.JSON)
	})
	d.Send("in", event{"a", 1}, event{"a", 2})
	d.End()
	d.Expect("out", newResult("a", -1000, 1000, tally{"a": 2}), newResult("a", 0, 2000, tally{"a": 2}))
}

func TestAWindowWithManyKeysAndPanesFiresEachKeyOnce(t *testing.T) {
	const keys = 30_000
	d := millracetest.New(t, newWindowCountJob(topology.Sliding(3*time.Second, time.Second), 0))
	want := map[string]int64{}
	d.Pause("in")
	// Panes of unequal density end their key ranges at different keys.
	for pane, step := range []int64{7, 1, 3} {
		for k := int64(0); k < keys; k += step {
			d.Send("in", event{fmt.Sprint(k), int64(pane) * 1000})
			want[fmt.Sprint(k)]++
		}
	}
	d.Resume("in")
	d.AdvanceWatermark(time.UnixMilli(2999))
	for _, r := range millracetest.Output[windowCount](d, "out") {
		if r.Start.UnixMilli() != 0 {
			continue
		}
		if r.Value != want[r.Key] {
			t.Fatalf("key %s has the count %d; want %d", r.Key, r.Value, want[r.Key])
		}
		delete(want, r.Key)
	}
	wantEqual(t, "keys without a result", len(want), 0)
}

func TestChangedWindowIsRejectedAtAnUpgrade(t *testing.T) {
	d := millracetest.New(t, newWindowCountJob(topology.Tumbling(time.Second), 0))
	d.Send("in", event{"a", 1})
	for change, a := range map[string]topology.Assigner{
		"2000 ms":   topology.Tumbling(2 * time.Second),
		"every 500": topology.Sliding(time.Second, toDuration(500)),
		"offset":    topology.Tumbling(time.Second).WithOffset(toDuration(1)),
		"session":   topology.Session(time.Second),
		"clock":     topology.Tumbling(time.Second).ByClock(),
	} {
		wantError(t, d.Stops(func() { d.Upgrade(newWindowCountJob(a, 0)) }), change)
	}
	d.Upgrade(newWindowCountJob(topology.Tumbling(time.Second), time.Minute))
	d.End()
	d.Expect("out", newResult("a", 0, 1000, int64(1)))
}

func secretFormat(codec.Env) (codec.Codec[secret], error) { return secretCodec{}, nil }

// readKeyedSecrets has values that the default codec rejects.
func readKeyedSecrets(job *topology.Job, topic string) topology.KeyedStream[string, secret] {
	events := kafkaio.Read(job, topic, codec.JSON[event]).WithEventTime(event.time, 0)
	secrets := events.Map(func(e event) secret { return secret{e.Key} }).WithCodec(secretFormat)
	return secrets.KeyBy(func(s secret) string { return s.text[:1] })
}

func TestWindowsStoreValuesWithTheirOwnCodec(t *testing.T) {
	concat := func(a, b secret) secret { return secret{a.text + b.text} }
	text := func(r topology.Result[string, secret]) string { return r.Value.text }
	for name, a := range map[string]topology.Assigner{
		"tumbling": topology.Tumbling(time.Second), "session": topology.Session(time.Second),
		"count": topology.TumblingCount(2), "sliding count": topology.SlidingCount(3, 2),
	} {
		t.Run(name, func(t *testing.T) {
			d := millracetest.New(t, func(job *topology.Job) {
				w := readKeyedSecrets(job, "in").Window(a)
				writeOut(w.Reduce(concat).WithName("reduced").Map(text))
				writeOut(w.ProcessWindow(func(c *topology.WindowContext[string, string], ss []secret) error {
					c.Emit(ss[0].text + ss[1].text)
					return nil
				}).WithName("collected"))
				add := func(acc secret, e event) secret { return secret{acc.text + strings.Repeat("x", int(e.At))} }
				lengths := readKeyedEvents(job, "in", 0).Window(a).Aggregate(add, concat).WithName("combined")
				if name != "sliding count" {
					lengths = lengths.WithAccumulatorCodec(secretFormat)
				}
				writeOut(lengths.Map(text))
			})
			d.Send("in", event{"a1", 0})
			d.Send("in", event{"b", 1})
			d.Crash()
			d.Send("in", event{"a2", 2}, event{"b", 3})
			d.End()
			got := map[string]int{}
			for _, s := range millracetest.Output[string](d, "out") {
				got[s]++
			}
			wantEqual(t, "results", []int{got["a1a2"], got["bb"], got["xxxx"]}, []int{2, 2, 1})
		})
	}
}

func TestInvalidWindowsAndJoinsAreRejected(t *testing.T) {
	second := topology.Tumbling(time.Second)
	with := func(a topology.Assigner, f func(eventWindows)) func(*topology.Job) {
		return func(job *topology.Job) { f(readKeyedEvents(job, "in", 0).Window(a)) }
	}
	count := func(w eventWindows) { kafkaio.Write(w.Count(), "out", codec.JSON) }
	equal := func(_, _ event) int { return 0 }
	for _, c := range []struct {
		want  string
		build func(*topology.Job)
	}{
		{"at least one millisecond", newWindowCountJob(topology.Tumbling(0), 0)},
		{"at least one millisecond", newWindowCountJob(topology.Session(-time.Second), 0)},
		{"at least one millisecond", newWindowCountJob(topology.SlidingCount(3, 0), 0)},
		{"whole milliseconds", newWindowCountJob(topology.Tumbling(1500*time.Microsecond), 0)},
		{"shorter than its slide", newWindowCountJob(second.WithOffset(-time.Second), 0)},
		{"have an offset", newWindowCountJob(topology.Session(time.Second).WithOffset(toDuration(1)), 0)},
		{"longer slide", newWindowCountJob(topology.Sliding(time.Hour, time.Millisecond), 0)},
		{"time zone", newWindowCountJob(topology.Days(1, nil), 0)},
		{"has no time", newWindowCountJob(topology.TumblingCount(2).ByClock(), 0)},
		{"negative", with(second, func(w eventWindows) { count(w.WithLateness(-time.Second)) })},
		{"no record is late", with(second.ByClock(), func(w eventWindows) { count(w.WithLateness(time.Second)) })},
		{"at least a millisecond", with(second, func(w eventWindows) { count(w.WithEarlyResults(0)) })},
		{"no late records", with(second, func(w eventWindows) { kafkaio.Write(w.DropLate().Late(), "late", codec.JSON) })},
		{"call Late after the same WithLateness", with(second, func(w eventWindows) {
			kafkaio.Write(w.WithLateness(time.Second).Late(), "late", codec.JSON)
			count(w)
		})},
		{"at least 1", with(second, func(w eventWindows) { kafkaio.Write(w.Top(0, equal), "out", codec.JSON) })},
		{"marked as early", with(second, func(w eventWindows) {
			kafkaio.Write(w.WithEarlyResults(time.Second).Greatest(equal), "out", codec.JSON)
		})},
		{"merge function", with(topology.Session(time.Second), func(w eventWindows) {
			kafkaio.Write(w.Aggregate(func(n int, _ event) int { return n }, nil), "out", codec.JSON)
		})},
		{"event time", func(job *topology.Job) {
			kafkaio.Write(readKeyedTexts(job, "in").Window(second).Count(), "out", codec.JSON)
		}},
		{"lower first", newOuterJoinJob(pairWithin(time.Second, 0))},
		{"count window", newOuterJoinJob(pairInWindow(topology.TumblingCount(2)))},
		{"only Join", newOuterJoinJob(topology.KeyedStream[string, event].SameKey[event])},
	} {
		job := topology.NewJob("test")
		c.build(job)
		_, err := plan.Build((*graph.Job)(job), plan.Options{})
		wantError(t, err, c.want, "_test.go:")
	}
}

func TestByValueOrdersFloatsAsMaxDoes(t *testing.T) {
	rising := []float64{math.Inf(-1), math.Copysign(0, -1), 0, math.Inf(1), math.NaN()}
	for i, a := range rising {
		for j, b := range rising {
			wantEqual(t, fmt.Sprint(a, " against ", b), topology.ByValue(topology.Result[int, float64]{Value: a}, topology.Result[int, float64]{Value: b}), min(max(i-j, -1), 1))
		}
	}
}
