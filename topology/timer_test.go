package topology_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/millrace-go/millrace/codec"
	"github.com/millrace-go/millrace/internal/record"
	"github.com/millrace-go/millrace/internal/testutil"
	"github.com/millrace-go/millrace/kafkaio"
	"github.com/millrace-go/millrace/millracetest"
	"github.com/millrace-go/millrace/topology"
)

func TestClockTimersFollowTheClockAndSurviveACrash(t *testing.T) {
	d := millracetest.New(t, func(job *topology.Job) {
		writeOut(readKeyedTexts(job, "in").Process(func(c *keyedContext) func(string) error {
			timer := c.ClockTimer("ring", func(time.Time) error {
				c.Emit(fmt.Sprint(c.Key(), " untimed=", c.Time().IsZero()))
				return nil
			})
			return func(string) error {
				timer.Set(c.Now().Add(time.Minute))
				return nil
			}
		}))
	})
	d.Send("in", "a", "a")
	d.AdvanceClock(time.Minute - time.Millisecond)
	d.Send("in", "pending at the end")
	d.Crash()
	d.Expect("out")
	d.AdvanceClock(time.Millisecond)
	d.Expect("out", "a untimed=true")
	d.End()
	d.AdvanceClock(time.Hour)
	d.Expect("out")
}

func TestTimersOfSeveralKindsFireInOrderOfTimeOnAGlobalStream(t *testing.T) {
	d := millracetest.New(t, func(job *topology.Job) {
		writeOut(readKeyedEvents(job, "in", time.Hour).Global().Process(func(c *topology.GlobalContext[string]) func(event) error {
			kinds := map[string]*topology.Timer{}
			for _, name := range []string{"x", "y"} {
				kinds[name] = c.EventTimer(name, func(at time.Time) error {
					c.Emit(fmt.Sprint(name, at.UnixMilli()))
					return nil
				})
			}
			return func(e event) error {
				kinds[e.Key].Set(c.Time())
				return nil
			}
		}).WithName("timers"))
	})
	d.Send("in", event{"x", 3}, event{"y", 2}, event{"x", -1}, event{"y", 4})
	d.AdvanceWatermark(time.UnixMilli(3))
	d.Expect("out", "x-1", "y2", "x3")
}

// The driver does not show commits, so this test runs the simulation under it.
func TestTimersDueAtOnceSpanManyCommits(t *testing.T) {
	const timers = 100_000
	job := topology.NewJob("timers")
	kafkaio.Write(readKeyedEvents(job, "in", 0).Process(func(c *topology.KeyedContext[string, int64]) func(event) error {
		timer := c.EventTimer("due", func(at time.Time) error {
			c.Emit(at.UnixMilli())
			return nil
		})
		return func(event) error {
			for i := range int64(timers) {
				timer.Set(time.UnixMilli(i))
			}
			return nil
		}
	}), "out", codec.JSON)
	s := newSim(t, job)
	fired := 0
	atCommit := 0
	largest := 0
	s.Log.OnCommit = func(p record.Partition, r record.Record) {
		if p.Topic != "out" {
			largest = max(largest, fired-atCommit)
			atCommit = fired // every commit has a checkpoint
		} else if fired++; string(r.Value) != fmt.Sprint(fired-1) {
			t.Fatalf("timer %s fired in the place of %d", r.Value, fired-1)
		}
	}
	s.Log.Append(&record.Outgoing{Topic: "in", Value: []byte(`{"Key":"a"}`), Time: record.NoTime})
	testutil.NoError(t, s.RunUntilIdle(1000))
	s.MinWatermark = timers
	if s.RunUntilIdle(2) == nil || fired == 0 || fired == timers {
		t.Fatalf("%d timers fired in the first commits; want some of them", fired)
	}
	testutil.NoError(t, s.Restart())
	testutil.NoError(t, s.RunUntilIdle(1000))
	if fired != timers || largest > timers/2 {
		t.Errorf("%d of %d timers fired, %d of them in one commit", fired, timers, largest)
	}
}
