package topology_test

import (
	"context"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/millrace-go/millrace/internal/testutil"
	"github.com/millrace-go/millrace/millracetest"
	"github.com/millrace-go/millrace/topology"
)

func TestHooksOpenDownstreamAndCloseInReverse(t *testing.T) {
	var (
		calls   []string
		taskCtx context.Context
	)
	step := func(name string) func(*topology.Context[string]) func(string) error {
		return func(c *topology.Context[string]) func(string) error {
			note := func(what string) { calls = append(calls, name+" "+what) }
			for _, n := range []string{"1", "2"} {
				c.OnOpen(func(ctx context.Context) error {
					taskCtx = ctx
					note("open" + n)
					return nil
				})
				c.OnClose(func() error {
					note("close" + n)
					return nil
				})
			}
			c.OnEnd(func() error {
				c.Emit("last")
				note("end")
				return nil
			})
			return func(s string) error {
				note(s)
				c.Emit(s)
				return nil
			}
		}
	}
	t.Run("job", func(t *testing.T) {
		d := millracetest.New(t, func(job *topology.Job) {
			writeOut(readTexts(job, "in").Process(step("a")).Process(step("b")))
		})
		d.Send("in", "x")
		d.End()
		testutil.NoError(t, taskCtx.Err())
	})
	want := []string{"a open1", "a open2", "b open1", "b open2", "a x", "b x", "b last", "a end", "b end", "b close2", "b close1", "a close2", "a close1"}
	if !slices.Equal(calls, want) {
		t.Errorf("the calls were\n%q, want\n%q", calls, want)
	}
	if taskCtx.Err() == nil {
		t.Error("the open hook's context outlived its task")
	}
}

func TestAFailedOpenHookStopsTheJobUnlessItIsTransient(t *testing.T) {
	var errs []error
	d := millracetest.New(t, func(job *topology.Job) {
		writeOut(readTexts(job, "in").Process(func(c *topology.Context[string]) func(string) error {
			c.OnOpen(func(context.Context) (err error) {
				if len(errs) > 0 {
					err = errs[0]
					errs = errs[1:]
				}
				return err
			})
			return func(s string) error {
				c.Emit(s)
				return nil
			}
		}))
	})
	errs = []error{topology.Transient(errBad), topology.Transient(errBad)}
	d.Crash()
	d.Send("in", "a")
	d.Expect("out", "a")
	errs = []error{errBad}
	wantError(t, d.Stops(d.Crash), "opening", "bad record")
}

func TestEachInputHasItsEndHookAndOnEndFollowsTheTimers(t *testing.T) {
	d := millracetest.New(t, func(job *topology.Job) {
		first := topology.FromSlice(job, []event{{"a", 1}}).WithEventTime(event.time, 0).KeyBy(event.key)
		writeOut(first.ProcessTwoInput(readKeyedEvents(job, "in", 0), func(c *keyedContext) (a, b func(event) error) {
			say := func(what string) func() error {
				return func() error {
					c.Emit(fmt.Sprint(c.Key(), " ", what))
					return nil
				}
			}
			c.OnEnd(say("end"))
			c.OnSecondEnd(say("second"))
			c.OnFirstEnd(say("first"))
			timer := c.EventTimer("timer", func(time.Time) error { return say("timer")() })
			set := func(e event) error {
				timer.Set(e.time().Add(time.Hour))
				return nil
			}
			return set, set
		}))
	})
	d.Expect("out", "a first")
	d.Send("in", event{"b", 2})
	d.Crash()
	d.End()
	d.Crash()
	d.Expect("out", "a timer", "b timer", "a second", "b second", "a end", "b end")
	if n := d.StateSize(); n != 0 {
		t.Errorf("%d entries of state are left", n)
	}
}

func TestEmittingFromAnOpenHookStopsTheJob(t *testing.T) {
	early := false
	d := millracetest.New(t, func(job *topology.Job) {
		writeOut(readTexts(job, "in").Process(func(c *topology.Context[string]) func(string) error {
			c.OnOpen(func(context.Context) error {
				if early {
					c.Emit("early")
				}
				return nil
			})
			return func(string) error { return nil }
		}))
	})
	early = true
	wantError(t, d.Stops(d.Crash), "no current record")
}
