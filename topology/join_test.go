package topology_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/millrace-go/millrace/codec"
	"github.com/millrace-go/millrace/kafkaio"
	"github.com/millrace-go/millrace/millracetest"
	"github.com/millrace-go/millrace/topology"
)

type (
	eventPairs = topology.Pairs[string, event, event]
	pairing    = func(a, b topology.KeyedStream[string, event]) eventPairs
)

func pairWithin(lower, upper time.Duration) pairing {
	return func(a, b topology.KeyedStream[string, event]) eventPairs {
		return a.Interval(b, lower, upper)
	}
}

func pairInWindow(w topology.Assigner) pairing {
	return func(a, b topology.KeyedStream[string, event]) eventPairs { return a.SameWindow(b, w) }
}

func formatOrDash[T any](p *T) string {
	if p == nil {
		return "-"
	}
	return fmt.Sprint(*p)
}

func formatOuterPair[A, B any](a *A, b *B) string { return formatOrDash(a) + " " + formatOrDash(b) }
func formatLeftPair[A, B any](a A, b *B) string   { return formatOuterPair(&a, b) }
func formatInnerPair[A, B any](a A, b B) string   { return formatOuterPair(&a, &b) }

func newOuterJoinJob(pair pairing) func(*topology.Job) {
	return func(job *topology.Job) {
		writeOut(pair(readKeyedEvents(job, "a", 0), readKeyedEvents(job, "b", 0)).OuterJoin(formatOuterPair))
	}
}

func TestOuterJoinEmitsAnUnmatchedRecordOnlyOnceNoMatchCanArrive(t *testing.T) {
	d := millracetest.New(t, newOuterJoinJob(pairWithin(0, 10*time.Second)))
	d.Send("a", event{"paid", 0}, event{"unpaid", 0})
	d.Send("b", event{"paid", 5000})
	d.Expect("out", "{paid 0} {paid 5000}")
	d.Crash()
	d.Send("b", event{"stray", 6000})
	d.AdvanceWatermark(time.UnixMilli(9999))
	d.Expect("out", "- {stray 6000}")
	d.AdvanceWatermark(time.UnixMilli(10_000))
	d.Expect("out", "{unpaid 0} -")
	d.Crash()
	d.End()
	d.Expect("out")
}

func TestUnmatchedRecordIsOnTimeForTheWindowAfterItsJoin(t *testing.T) {
	d := millracetest.New(t, func(job *topology.Job) {
		joined := pairWithin(0, 10*time.Second)(readKeyedEvents(job, "a", 0), readKeyedEvents(job, "b", 0)).LeftJoin(formatLeftPair)
		kafkaio.Write(joined.Window(topology.Tumbling(time.Second)).Count(), "out", codec.JSON)
	})
	d.Send("a", event{"k", 999})
	d.AdvanceWatermark(time.UnixMilli(10_998))
	d.Expect("out")
	d.AdvanceWatermark(time.UnixMilli(10_999))
	d.Expect("out", newResult("k", 0, 1000, int64(1)))
}

func TestWindowJoinEmitsPairsAndUnmatchedRecordsAndRejectsLateOnes(t *testing.T) {
	d := millracetest.New(t, func(job *topology.Job) {
		pairs := readKeyedEvents(job, "a", 0).SameWindow(readKeyedEvents(job, "b", 0), topology.Tumbling(time.Second))
		writeOut(pairs.OuterJoin(formatOuterPair))
		late, _ := pairs.Late()
		kafkaio.Write(late, "late", codec.JSON)
	})
	d.Send("a", event{"k", 1}, event{"k", 2}, event{"left", 3})
	d.Send("b", event{"k", 4}, event{"right", 5})
	d.Expect("out")
	d.AdvanceWatermark(time.UnixMilli(999))
	d.Send("a", event{"k", 6})
	d.Send("b", event{"k", 7})
	d.ExpectUnordered("out", "{k 1} {k 4}", "{k 2} {k 4}", "{left 3} -", "- {right 5}")
	d.Expect("late", event{"k", 6})
	wantEqual(t, "dead letters of the side whose late records are not read", len(d.DeadLetters()), 1)
}

func TestJoinsStoreValuesWithTheirOwnCodec(t *testing.T) {
	d := millracetest.New(t, func(job *topology.Job) {
		a := readKeyedSecrets(job, "a")
		b := readKeyedSecrets(job, "b")
		for name, pairs := range map[string]topology.Pairs[string, secret, secret]{
			"interval": a.Interval(b, -time.Second, 0),
			"window":   a.SameWindow(b, topology.Tumbling(time.Second)),
			"session":  a.SameWindow(b, topology.Session(time.Second)),
			"key":      a.SameKey(b),
			"latest":   a.Latest(topology.ToTable(b)),
			"as-of":    a.AsOf(topology.ToTable(b)),
		} {
			writeOut(pairs.Join(func(a, b secret) string { return name + " " + a.text + b.text }).WithName(name))
		}
	})
	d.Send("b", event{"k1", 1})
	d.Crash()
	d.Send("a", event{"k2", 2})
	d.Crash()
	d.End()
	d.ExpectUnordered("out", "interval k2k1", "window k2k1", "session k2k1", "key k2k1", "latest k2k1", "as-of k2k1")
}
