package topology_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/millrace-go/millrace/codec"
	"github.com/millrace-go/millrace/kafkaio"
	"github.com/millrace-go/millrace/millracetest"
	"github.com/millrace-go/millrace/statestore"
	"github.com/millrace-go/millrace/topology"
)

// newCountingRelease is a job that counts each key in each of some states, and sets each of some timers for a minute later.
func newCountingRelease(step, states, timers string, edits ...func(*topology.Job)) func(*topology.Job) {
	return func(job *topology.Job) {
		writeOut(readKeyedTexts(job, "in").Process(func(c *keyedContext) func(string) error {
			var each []func()
			for name := range strings.FieldsSeq(states) {
				n := statestore.NewValue[int](c, name)
				each = append(each, func() {
					n.Set(n.Get() + 1)
					c.Emit(fmt.Sprint(name, n.Get()))
				})
			}
			for name := range strings.FieldsSeq(timers) {
				timer := c.ClockTimer(name, func(time.Time) error {
					c.Emit(name)
					return nil
				})
				each = append(each, func() { timer.Set(c.Now().Add(time.Minute)) })
			}
			return func(string) error {
				for _, f := range each {
					f()
				}
				return nil
			}
		}).WithName(step))
		for _, edit := range edits {
			edit(job)
		}
	}
}

func renameStep(from, to string) func(*topology.Job) {
	return func(j *topology.Job) { j.RenameStep(from, to) }
}

func renameState(step, from, to string) func(*topology.Job) {
	return func(j *topology.Job) { j.RenameState(step, from, to) }
}

func dropState(state string) func(*topology.Job) {
	return func(j *topology.Job) { j.DropState("a", state) }
}

func TestRenamingKeepsStateAndTimers(t *testing.T) {
	d := millracetest.New(t, newCountingRelease("a", "x", "ring"))
	d.Send("in", "k")
	wantError(t, d.Stops(func() { d.Upgrade(newCountingRelease("b", "x", "ring")) }), `operator "a" is gone`, "RenameStep")
	wantError(t, d.Stops(func() { d.Upgrade(newCountingRelease("a", "y", "ring")) }), `state "x" of operator "a" is gone`, "RenameState")
	// One release may have been skipped.
	renamed := newCountingRelease("c", "y", "bell", renameStep("a", "b"), renameStep("b", "c"), renameState("b", "x", "y"), renameState("c", "ring", "bell"))
	for _, next := range []func(*topology.Job){renamed, renamed, newCountingRelease("c", "y", "bell")} {
		d.Upgrade(next)
		d.Crash()
	}
	d.AdvanceClock(time.Minute)
	d.Send("in", "k")
	d.Expect("out", "x1", "bell", "y2")

	// The old names can be used again, and have no state.
	d.Upgrade(newCountingRelease("c", "x y", "ring bell"))
	d.Send("in", "k")
	d.Expect("out", "x1", "y3")
	if n, _ := millracetest.Value[int](d, "c", "y", "k"); n != 3 {
		t.Errorf("the driver finds %d under the new name, want 3", n)
	}
}

func TestDroppingDeletesStatePermanently(t *testing.T) {
	d := millracetest.New(t, newCountingRelease("a", "x y", "ring bell"))
	const keys = 5000 // more than one tick deletes
	for i := range keys {
		d.Send("in", fmt.Sprint(i))
	}
	d.Records("out")
	d.Upgrade(newCountingRelease("a", "y", "bell", dropState("x"), dropState("ring")))
	d.Upgrade(newCountingRelease("a", "x y", "ring bell"))
	d.AdvanceClock(time.Minute)
	if out := millracetest.Output[string](d, "out"); len(out) != keys || slices.Contains(out, "ring") {
		t.Fatalf("%d timers fired, want only the %d that were not dropped", len(out), keys)
	}
	d.Send("in", "0")
	d.Expect("out", "x1", "y2")
	d.Upgrade(newCountingRelease("a", "y", "", dropState("x"), dropState("ring"), dropState("bell")))
	d.Crash()
	if d.StateSize() != keys {
		t.Fatalf("%d entries are stored, want %d", d.StateSize(), keys)
	}
	d.Upgrade(newCountingRelease("b", "y", "", func(j *topology.Job) { j.DropStep("a") }))
	d.Send("in", "0")
	d.Expect("out", "y1")
	if d.StateSize() != 1 {
		t.Fatalf("%d entries are stored, want 1", d.StateSize())
	}
}

func TestOperatorDroppedWithItsRepartitionIsEmptyWhenAddedAgain(t *testing.T) {
	d := millracetest.New(t, newCountingRelease("a", "x", ""))
	d.Send("in", "k")
	d.Upgrade(func(job *topology.Job) {
		writeOut(readTexts(job, "in"))
		job.DropStep("a")
	})
	d.Send("in", "k")
	d.Upgrade(newCountingRelease("a", "x", ""))
	d.Send("in", "k")
	d.Expect("out", "x1", "k", "x1")
}

func TestARenamedWindowKeepsItsPanesAndItsWatermark(t *testing.T) {
	windows := func(name string, edits ...func(*topology.Job)) func(*topology.Job) {
		return func(job *topology.Job) {
			counts := readKeyedEvents(job, "in", 0).Window(topology.Sliding(20*time.Millisecond, 10*time.Millisecond)).Count().WithName(name)
			kafkaio.Write(counts.Map(func(r topology.Result[string, int64]) int64 { return r.Value }), "out", codec.JSON)
			for _, edit := range edits {
				edit(job)
			}
		}
	}
	d := millracetest.New(t, windows("a"))
	d.Send("in", event{"k", 1}, event{"k", 12})
	d.Expect("out", int64(1))
	d.Upgrade(windows("b", renameStep("a", "b")))
	d.Send("in", event{"k", 13})
	d.End()
	d.Expect("out", int64(3), int64(2))
}

func TestDeclarationThatContradictsTheJobIsRejected(t *testing.T) {
	d := millracetest.New(t, newCountingRelease("a", "x", ""))
	for want, edit := range map[string]func(*topology.Job){
		`still has a step with state named "a"`: func(j *topology.Job) { j.DropStep("a") },
		`no step with state named "typo"`:       renameStep("old", "typo"),
		`step "a" still has state "x"`:          dropState("x"),
		`no step "a" with state "typo"`:         renameState("a", "old", "typo"),
		`"old" is renamed or dropped twice`: func(j *topology.Job) {
			j.RenameStep("old", "a")
			j.DropStep("old")
		},
		"a name is empty": renameStep("old", ""),
	} {
		wantError(t, d.Stops(func() { d.Upgrade(newCountingRelease("a", "x", "", edit)) }), "upgrade_test.go:", want)
	}
}

func TestTwoStatesCannotBeRenamedToOne(t *testing.T) {
	d := millracetest.New(t, newCountingRelease("a", "x y", ""))
	wantError(t, d.Stops(func() {
		d.Upgrade(newCountingRelease("a", "z", "", renameState("a", "x", "z"), renameState("a", "y", "z")))
	}), `state "y" of operator "a" is gone`)
}

func TestDroppedSourceIsReadFromItsStartWhenAddedAgain(t *testing.T) {
	counting := func(job *topology.Job) {
		kafkaio.Write(kafkaio.ReadKeyed(job, "keyed", codec.String, codec.String).Count(), "counts", codec.JSON)
	}
	d := millracetest.New(t, counting)
	d.Send("keyed", millracetest.Record{Key: "k", Value: "v"})
	d.Upgrade(func(job *topology.Job) {
		writeOut(readTexts(job, "in"))
		job.DropStep("count")
	})
	d.Upgrade(counting)
	d.Expect("counts", int64(1), int64(1))
}

func newStoringRelease[T any](ttl func(*statestore.Value[T], time.Duration) *statestore.Value[T]) func(*topology.Job) {
	return func(job *topology.Job) {
		writeOut(readKeyedEvents(job, "in", 0).Process(func(c *keyedContext) func(event) error {
			if v := statestore.NewValue[T](c, "v"); ttl != nil {
				ttl(v, time.Hour)
			}
			return func(event) error { return nil }
		}))
	}
}

func TestManifestKeepsWhatAnEarlierReleaseMayHaveStored(t *testing.T) {
	type first struct {
		N int
		B string
	}
	d := millracetest.New(t, newStoringRelease((*statestore.Value[first]).WithEventTTL))
	d.Upgrade(newStoringRelease[first](nil))
	wantError(t, d.Stops(func() { d.Upgrade(newStoringRelease[struct{ N, B int }](nil)) }), ".B was string and is now int")
	wantError(t, d.Stops(func() { d.Upgrade(newStoringRelease((*statestore.Value[first]).WithTTL)) }), "has expired by event time")
}
