package topology_test

import (
	"errors"
	"strconv"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/millrace-go/millrace/codec"
	"github.com/millrace-go/millrace/kafkaio"
	"github.com/millrace-go/millrace/millracetest"
	"github.com/millrace-go/millrace/statestore"
	"github.com/millrace-go/millrace/topology"
)

var errBad = errors.New("bad record")

func TestARejectedRecordGoesToFailuresOrElseToTheDeadLetters(t *testing.T) {
	want := []topology.Failure{{
		Operator: "parse", Error: `strconv.Atoi: parsing "x": invalid syntax`, Key: []byte("k"), Input: []byte("x"), Format: "source", Topic: "in", Offset: 1,
	}}
	for _, read := range []bool{false, true} {
		d := millracetest.New(t, func(job *topology.Job) {
			numbers := readTexts(job, "in").TryMap(strconv.Atoi).WithName("parse")
			kafkaio.Write(numbers, "out", codec.JSON)
			if read {
				kafkaio.Write(numbers.Failures(), "failures", codec.JSON)
			}
		})
		d.Send("in", "1", millracetest.Record{Key: "k", Value: "x"}, "2")
		d.Crash()
		d.Expect("out", 1, 2)
		got := d.DeadLetters()
		if read {
			got = append(got, millracetest.Output[topology.Failure](d, "failures")...)
			d.Expect("failures")
		}
		if diff := cmp.Diff(want, got); diff != "" {
			t.Errorf("with Failures read=%t (-want +got):\n%s", read, diff)
		}
	}
}

func TestARecordRejectedAfterARepartitionKeepsItsKeyAndValue(t *testing.T) {
	d := millracetest.New(t, func(job *topology.Job) {
		writeOut(readKeyedEvents(job, "in", 0).Process(func(c *keyedContext) func(event) error {
			seen := statestore.NewValue[bool](c, "seen")
			return func(event) error {
				seen.Get() // reading changes nothing
				return errBad
			}
		}))
	})
	d.Send("in", event{"a", 7})
	if fs := d.DeadLetters(); len(fs) != 1 || string(fs[0].Key) != "a" || string(fs[0].Input) != `{"Key":"a","At":7}` || fs[0].Format != "json" {
		t.Errorf("the dead letters are %+v", fs)
	}
}

func TestErrorAfterASideEffectStopsTheJobWithNothingCommitted(t *testing.T) {
	for _, fault := range []string{"value", "list", "map", "timer", "emit", "side", "panic", "firing"} {
		t.Run(fault, func(t *testing.T) {
			const side topology.Tag[string] = "side"
			broken := true
			d := millracetest.New(t, func(job *topology.Job) {
				out := readKeyedTexts(job, "in").Process(func(c *keyedContext) func(string) error {
					value := statestore.NewValue[int](c, "value")
					list := statestore.NewList[int](c, "list")
					entries := statestore.NewMap[int, int](c, "map")
					emitSide := side.Bind(c)
					finish := func() error {
						if broken {
							return errBad
						}
						c.Emit("done")
						return nil
					}
					timer := c.ClockTimer("timer", func(time.Time) error { return finish() })
					return func(string) error {
						if fault == "firing" {
							timer.Set(c.Now())
							return nil
						}
						if broken {
							map[string]func(){
								"value": func() { value.Set(1) }, "list": func() { list.Append(1) }, "map": func() { entries.Set(1, 1) },
								"timer": func() { timer.Set(c.Now()) }, "emit": func() { c.Emit("early") }, "side": func() { emitSide("early") },
								"panic": func() { panic(errBad) },
							}[fault]()
						}
						return finish()
					}
				}).WithName("faulty")
				writeOut(out)
				writeOut(out.Side(side))
			})
			wantError(t, d.Stops(func() { d.Send("in", "a") }), "bad record", `operator "faulty"`, "failures_test.go:")
			broken = false
			d.Crash()
			d.Expect("out", "done")
			if n, fs := d.StateSize(), d.DeadLetters(); n != 0 || len(fs) != 0 {
				t.Errorf("%d entries of state and the dead letters %+v were committed", n, fs)
			}
		})
	}
}

func TestAPanicNamesTheFusedOperatorAndThePosition(t *testing.T) {
	d := millracetest.New(t, func(job *topology.Job) {
		first := readTexts(job, "in").Map(func(s string) string { return s[:1] }).WithName("first")
		writeOut(first.Map(getSelf).WithName("second"))
	})
	wantError(t, d.Stops(func() { d.Send("in", "ok", "") }), `operator "first"`, "out of range", "offset 1")
}

func TestATransientErrorIsRetriedAndChangesNothingTwice(t *testing.T) {
	for _, afterChange := range []bool{false, true} {
		outage := 3
		d := millracetest.New(t, func(job *topology.Job) {
			writeOut(readKeyedTexts(job, "in").Process(func(c *keyedContext) func(string) error {
				count := statestore.NewValue[int](c, "count")
				return func(string) error {
					if outage == 0 || afterChange {
						count.Set(count.Get() + 1)
						c.Emit(strconv.Itoa(count.Get()))
					}
					if outage == 0 {
						return nil
					}
					outage--
					return topology.Transient(errBad)
				}
			}))
		})
		d.Send("in", "a", "a")
		d.Expect("out", "1", "2")
		if fs := d.DeadLetters(); len(fs) != 0 {
			t.Errorf("the dead letters are %+v", fs)
		}
	}
}
