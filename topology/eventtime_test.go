package topology_test

import (
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/millrace-go/millrace/millracetest"
	"github.com/millrace-go/millrace/statestore"
	"github.com/millrace-go/millrace/topology"
)

// countBySecond counts each key's events by the second, as a window would.
func countBySecond(c *keyedContext) func(event) error {
	counts := statestore.NewMap[int64, int](c, "counts")
	timer := c.EventTimer("close", func(at time.Time) error {
		c.Emit(fmt.Sprintf("%s@%d=%d", c.Key(), at.Unix(), counts.Get(at.Unix())))
		counts.Delete(at.Unix())
		return nil
	})
	return func(e event) error {
		if !c.Time().After(c.Watermark()) {
			c.Emit("late " + e.Key)
			return nil
		}
		second := c.Time().Unix()
		counts.Set(second, counts.Get(second)+1)
		timer.Set(time.Unix(second, 999e6))
		return nil
	}
}

func countPerSecond(disorder time.Duration, options ...topology.TimeOption) func(*topology.Job) {
	return func(job *topology.Job) {
		writeOut(readKeyedEvents(job, "in", disorder, options...).Process(countBySecond))
	}
}

func TestAFutureTimestampMakesNothingLate(t *testing.T) {
	d := millracetest.New(t, countPerSecond(0), millracetest.Clock(time.Unix(10, 0)))
	d.Send("in", event{"future", 86_400_000})
	for i := range int64(10) {
		d.Send("in", event{"a", i})
		if i == 4 {
			d.Crash()
		}
	}
	d.End()
	d.Expect("out", "a@0=10", "future@86400=1")
}

func TestSkewIsMeasuredFromTheKafkaTimestampToo(t *testing.T) {
	d := millracetest.New(t, countPerSecond(0, topology.MaxSkew(time.Second)))
	d.Send("in", event{"a", 0}, millracetest.Record{Value: event{"b", 6001}, Time: time.Unix(5, 0)})
	d.Expect("out")
	d.Send("in", millracetest.Record{Value: event{"b", 6000}, Time: time.Unix(5, 0)})
	d.Expect("out", "a@0=1")
}

func TestResultsDoNotDependOnSpeedOrRestarts(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	counts := map[string]int{}
	var input, want []any
	for i := range int64(60) {
		e := event{string(rune('a' + random.IntN(4))), 100*i + random.Int64N(501)}
		input = append(input, e)
		counts[fmt.Sprintf("%s@%d", e.Key, e.At/1000)]++
	}
	for bucket, n := range counts {
		want = append(want, fmt.Sprintf("%s=%d", bucket, n))
	}
	for name, pace := range map[string]struct{ before, between func(*millracetest.Driver) }{
		"all at once":          {before: func(d *millracetest.Driver) { d.Pause("in") }},
		"one partition behind": {before: func(d *millracetest.Driver) { d.Pause("in", 1) }},
		"slowly":               {between: func(d *millracetest.Driver) { d.AdvanceClock(time.Second) }},
		"with restarts":        {between: (*millracetest.Driver).Crash},
	} {
		t.Run(name, func(t *testing.T) {
			d := millracetest.New(t, countPerSecond(500*time.Millisecond), millracetest.Partitions("in", 3))
			if pace.before != nil {
				pace.before(d)
			}
			for i, e := range input {
				d.Send("in", e)
				if pace.between != nil && i%4 == 0 {
					pace.between(d)
				}
			}
			d.Resume("in")
			d.End()
			d.ExpectUnordered("out", want...)
		})
	}
}

func TestTheWatermarkSurvivesACrash(t *testing.T) {
	d := millracetest.New(t, countPerSecond(0))
	d.Send("in", event{"a", 0}, event{"a", 1000})
	d.Crash()
	d.Send("in", event{"b", 999})
	d.Expect("out", "a@0=1", "late b")
}

func TestAnIdlePartitionStopsHoldingTimeBack(t *testing.T) {
	for name, c := range map[string]struct {
		options []topology.TimeOption
		after   time.Duration
		want    []any
	}{
		"by default": {nil, 10 * time.Second, []any{"a@0=1"}},
		"IdleAfter":  {[]topology.TimeOption{topology.IdleAfter(time.Hour)}, time.Hour, []any{"a@0=1"}},
		"NeverIdle":  {[]topology.TimeOption{topology.NeverIdle()}, 1000 * time.Hour, nil},
	} {
		t.Run(name, func(t *testing.T) {
			d := millracetest.New(t, countPerSecond(0, c.options...), millracetest.Partitions("in", 3))
			d.Send("in", inPartition(0, event{"a", 0}))
			d.AdvanceClock(c.after - time.Millisecond)
			d.Send("in", inPartition(0, event{"a", 1000}), inPartition(1, event{"b", 1000}), inPartition(0, event{"a", 5000}))
			d.Expect("out")
			// The empty partition now follows the slower of the active ones.
			d.AdvanceClock(time.Millisecond)
			d.Expect("out", c.want...)
		})
	}
}

func TestIdlePartitionsGoNoFurtherThanTheLatestRecord(t *testing.T) {
	d := millracetest.New(t, countPerSecond(0), millracetest.Partitions("in", 3))
	d.Send("in", inPartition(0, event{"a", 0}), inPartition(1, event{"b", 5000}))
	d.AdvanceClock(time.Hour)
	d.Expect("out", "a@0=1")
}

func TestABlockedPartitionIsNotIdle(t *testing.T) {
	d := millracetest.New(t, countPerSecond(0), millracetest.Partitions("in", 2))
	d.Pause("in", 1)
	d.Send("in", inPartition(1, event{"a", 1}), inPartition(0, event{"a", 0}), inPartition(0, event{"a", 5000}))
	d.AdvanceClock(time.Hour)
	d.AdvanceClock(time.Hour)
	d.Expect("out")
	d.Resume("in")
	d.AdvanceClock(time.Hour)
	d.Expect("out", "a@0=2")
}

func countTwoSources(job *topology.Job) {
	writeOut(readKeyedEvents(job, "in", 0).ProcessTwoInput(readKeyedEvents(job, "quiet", 0), func(c *keyedContext) (a, b func(event) error) {
		count := countBySecond(c)
		return count, count
	}))
}

func TestIdleSourceFollowsTheSourceThatItIsMergedWith(t *testing.T) {
	d := millracetest.New(t, countTwoSources, millracetest.Partitions("quiet", 2))
	d.Send("in", event{"a", 0}, event{"a", 1000})
	d.Expect("out")
	d.AdvanceClock(10 * time.Second)
	d.Expect("out", "a@0=1")
	d.Send("in", event{"a", 2000})
	d.Expect("out", "a@1=1")
}

func TestSourceWithABacklogDoesNotFollowOtherSources(t *testing.T) {
	d := millracetest.New(t, countTwoSources, millracetest.Partitions("quiet", 2))
	d.Pause("quiet", 0)
	d.Send("quiet", inPartition(0, event{"a", 1}))
	d.Send("in", event{"a", 0}, event{"b", 1000})
	d.AdvanceClock(time.Hour)
	d.Resume("quiet")
	d.End()
	d.Expect("out", "a@0=2", "b@1=1")
}

func TestRecordWithTheZeroTimeIsDeadLettered(t *testing.T) {
	d := millracetest.New(t, countPerSecond(0))
	d.Send("in", event{"a", time.Time{}.UnixMilli()})
	d.End()
	d.Expect("out")
	if fs := d.DeadLetters(); len(fs) != 1 || fs[0].Format != "source" {
		t.Errorf("the dead letters are %+v; want the source's record", fs)
	}
}
