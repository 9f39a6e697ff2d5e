package topology_test

import (
	"fmt"
	"log/slog"
	"strings"
	"testing"
	"time"

	"github.com/millrace-go/millrace/codec"
	"github.com/millrace-go/millrace/internal/testutil"
	"github.com/millrace-go/millrace/kafkaio"
	"github.com/millrace-go/millrace/millracetest"
	"github.com/millrace-go/millrace/topology"
)

// clockStart is the real time at which these tests begin.
var clockStart = time.Date(2026, 3, 1, 0, 0, 0, 0, time.UTC)

// newSkewedEvent is an event produced now, by a producer whose two clocks are off by the given durations.
func newSkewedEvent(d *millracetest.Driver, key string, eventSkew, kafkaSkew time.Duration) millracetest.Record {
	return millracetest.Record{Value: event{key, d.Now().Add(eventSkew).UnixMilli()}, Time: d.Now().Add(kafkaSkew), Partition: new(0)}
}

func sumCounts(d *millracetest.Driver, key string) (total int64) {
	for _, r := range millracetest.Output[windowCount](d, "out") {
		if r.Key == key {
			total += r.Value
		}
	}
	return total
}

func TestFastClockMakesNoOtherRecordLate(t *testing.T) {
	const recordCount, fast = 60, 4 * time.Minute
	for name, c := range map[string]struct {
		eventSkew, kafkaSkew, lag time.Duration
		every                     int
	}{
		"event time":          {fast, 0, 0, recordCount},
		"both clocks":         {fast, fast, 0, recordCount},
		"again and again":     {fast, fast, 0, 3},
		"others lag":          {fast, fast, time.Minute, 3},
		"by a second":         {time.Second, 0, 0, 3},
		"by a hundred years":  {876_000 * time.Hour, 876_000 * time.Hour, 0, 7},
		"by less than a year": {4000 * time.Hour, 0, 0, 7},
	} {
		for _, isReplay := range []bool{false, true} {
			t.Run(fmt.Sprint(name, ", replay ", isReplay), func(t *testing.T) {
				d := millracetest.New(t, newWindowCountJob(topology.Tumbling(time.Second), 0), millracetest.Clock(clockStart))
				if isReplay {
					d.Pause("in")
				}
				for i := range recordCount {
					if i%c.every == 0 {
						d.Send("in", newSkewedEvent(d, "fast", c.eventSkew, c.kafkaSkew))
					}
					d.Send("in", newSkewedEvent(d, "right", -c.lag, 0))
					d.AdvanceClock(500 * time.Millisecond)
				}
				d.AdvanceClock(time.Hour)
				d.Resume("in")
				// The last window has had no later record.
				wantEqual(t, "records in closed windows", sumCounts(d, "right"), recordCount-2)
				wantEqual(t, "dead letters", len(d.DeadLetters()), 0)
			})
		}
	}
}

func TestTwoFutureRecordsDoNotMakeALaggingStreamLate(t *testing.T) {
	d := millracetest.New(t, newWindowCountJob(topology.Tumbling(time.Second), 0), millracetest.Clock(clockStart))
	d.Send("in", newSkewedEvent(d, "fast", time.Hour, 0), newSkewedEvent(d, "fast", 2*time.Hour, 0), newSkewedEvent(d, "right", -time.Hour, 0))
	d.End()
	wantEqual(t, "records in windows", sumCounts(d, "right"), 1)
}

func TestPartitionWithAFastClockDoesNotStallTheOthers(t *testing.T) {
	for _, kafkaSkew := range []time.Duration{0, 6 * time.Minute} {
		d := millracetest.New(t, newWindowCountJob(topology.Tumbling(time.Second), 0), millracetest.Clock(clockStart), millracetest.Partitions("in", 2))
		for range 30 {
			fast := newSkewedEvent(d, "fast", 6*time.Minute, kafkaSkew)
			fast.Partition = new(1)
			d.Send("in", fast, newSkewedEvent(d, "right", 0, 0))
			d.AdvanceClock(time.Second)
		}
		wantEqual(t, "records in closed windows", sumCounts(d, "right"), 29)
		d.End()
		wantEqual(t, "records of the fast partition", sumCounts(d, "fast"), 30)
	}
}

func TestWrongKafkaTimestampsDoNotStallEventTime(t *testing.T) {
	for name, getKafkaTime := range map[string]func(time.Time) time.Time{
		"zero":         func(time.Time) time.Time { return time.UnixMilli(0) },
		"seconds":      func(now time.Time) time.Time { return time.UnixMilli(now.Unix()) },
		"an hour slow": func(now time.Time) time.Time { return now.Add(-time.Hour) },
		"constant":     func(time.Time) time.Time { return clockStart.AddDate(-3, 0, 0) },
		"fast":         func(now time.Time) time.Time { return now.Add(time.Hour) },
	} {
		t.Run(name, func(t *testing.T) {
			d := millracetest.New(t, newWindowCountJob(topology.Tumbling(time.Second), 0), millracetest.Clock(clockStart))
			for range 30 {
				r := newSkewedEvent(d, "right", 0, 0)
				r.Time = getKafkaTime(d.Now())
				d.Send("in", r)
				d.AdvanceClock(time.Second)
			}
			wantEqual(t, "records in closed windows", sumCounts(d, "right"), 29)
		})
	}
}

func TestEventTimesIn1970GetOneWarning(t *testing.T) {
	for at, wantCount := range map[int64]int{clockStart.Unix(): 1, 1e12 - 100: 0} {
		job := topology.NewJob("test")
		newWindowCountJob(topology.Tumbling(time.Second), 0)(job)
		var log strings.Builder
		s := newSim(t, job)
		s.Logger = slog.New(slog.NewTextHandler(&log, nil))
		s.Log.Create("out", 1)
		for i := range int64(3) {
			appendEvent(s, "in", 0, event{"a", at + i})
		}
		testutil.NoError(t, s.RunUntilIdle(100))
		wantEqual(t, "warnings", strings.Count(log.String(), "time.Unix and not time.UnixMilli"), wantCount)
	}
}

func TestIdleTimeoutDependsOnHowBusyAPartitionWas(t *testing.T) {
	for name, c := range map[string]struct {
		interval, timeout time.Duration
	}{"busy": {time.Second, 2 * time.Minute}, "barely busy": {9 * time.Second, 2 * time.Minute}, "sparse": {30 * time.Second, 10 * time.Second}} {
		t.Run(name, func(t *testing.T) {
			d := millracetest.New(t, newWindowCountJob(topology.Tumbling(time.Second), 0), millracetest.Clock(clockStart), millracetest.Partitions("in", 2))
			sendToOther := func() {
				other := newSkewedEvent(d, "other", 0, 0)
				other.Partition = new(1)
				d.Send("in", other)
			}
			for range 10 {
				d.AdvanceClock(c.interval)
				d.Send("in", newSkewedEvent(d, "silent", 0, 0))
				sendToOther()
			}
			d.Crash()
			d.AdvanceClock(c.timeout - time.Second)
			sendToOther()
			wantEqual(t, "records in closed windows before the timeout", sumCounts(d, "silent"), 9)
			d.AdvanceClock(time.Second)
			wantEqual(t, "records in the window that the timeout closes", sumCounts(d, "silent"), 1)
		})
	}
}

func TestPartitionWhoseRecordsAreAllFilteredOutIsIdle(t *testing.T) {
	d := millracetest.New(t, func(job *topology.Job) {
		kept := kafkaio.Read(job, "in", codec.JSON[event]).Filter(func(e event) bool { return e.Key == "kept" })
		kafkaio.Write(kept.WithEventTime(event.time, 0).KeyBy(event.key).Window(topology.Tumbling(time.Second)).Count(), "out", codec.JSON)
	}, millracetest.Clock(clockStart), millracetest.Partitions("in", 2))
	for range 20 {
		dropped := newSkewedEvent(d, "dropped", 0, 0)
		dropped.Partition = new(1)
		d.Send("in", dropped, newSkewedEvent(d, "kept", 0, 0))
		d.AdvanceClock(time.Second)
	}
	wantEqual(t, "records in closed windows", sumCounts(d, "kept"), 19)
}
