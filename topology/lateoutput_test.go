package topology_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/millrace-go/millrace"
	"github.com/millrace-go/millrace/codec"
	"github.com/millrace-go/millrace/internal/testutil"
	"github.com/millrace-go/millrace/kafkaio"
	"github.com/millrace-go/millrace/millracetest"
	"github.com/millrace-go/millrace/topology"
)

type keyedEvents = topology.KeyedStream[string, event]

// savePlan also checks that building a job does not change its plan.
func savePlan(t *testing.T, build func(*topology.Job)) string {
	t.Helper()
	job := topology.NewJob("test")
	build(job)
	first, firstErr := millrace.SavePlan(job, millrace.Config{})
	second, secondErr := millrace.SavePlan(job, millrace.Config{})
	testutil.NoError(t, firstErr, secondErr)
	wantEqual(t, "the job's second plan", string(second), string(first))
	return string(first)
}

// countLateRecords gives the late records state and a repartition, so that their consumers appear in the saved plan.
func countLateRecords(late keyedEvents, topic string) {
	kafkaio.Write(late, topic, codec.JSON)
	kafkaio.Write(late.KeyBy(func(event) string { return "all" }).Count().WithName(topic), topic+"-count", codec.JSON)
}

// forEachOrder calls test with the job that requests the late records before the function is applied, and after.
func forEachOrder(t *testing.T, test func(t *testing.T, callInOrder func(readLate, applyFunction func()))) {
	t.Helper()
	t.Run("Late first", func(t *testing.T) {
		test(t, func(readLate, applyFunction func()) {
			readLate()
			applyFunction()
		})
	})
	t.Run("function first", func(t *testing.T) {
		test(t, func(readLate, applyFunction func()) {
			applyFunction()
			readLate()
		})
	})
}

func TestLateRecordsComeFromAnEqualWindow(t *testing.T) {
	second := topology.Tumbling(time.Second)
	// Each function returns the windows whose Late is called, given the base of the aggregated ones, which have a second of lateness.
	for name, selectWindows := range map[string]func(in keyedEvents, base, aggregated eventWindows) eventWindows{
		"base":    func(_ keyedEvents, base, _ eventWindows) eventWindows { return base },
		"sibling": func(_ keyedEvents, base, _ eventWindows) eventWindows { return base.WithLateness(time.Second) },
		"derived": func(_ keyedEvents, _, aggregated eventWindows) eventWindows {
			return aggregated.WithEarlyResults(time.Second)
		},
		"separate": func(in keyedEvents, _, _ eventWindows) eventWindows {
			return in.Window(topology.Sliding(time.Second, time.Second))
		},
		"separate with the lateness": func(in keyedEvents, _, _ eventWindows) eventWindows {
			return in.Window(second).WithLateness(time.Second)
		},
	} {
		t.Run(name, func(t *testing.T) {
			forEachOrder(t, func(t *testing.T, callInOrder func(readLate, applyFunction func())) {
				newJob := func(selectWindows func(keyedEvents, eventWindows, eventWindows) eventWindows) func(*topology.Job) {
					return func(job *topology.Job) {
						in := readKeyedEvents(job, "in", 0)
						base := in.Window(second)
						aggregated := base.WithLateness(time.Second)
						callInOrder(
							func() { countLateRecords(selectWindows(in, base, aggregated).Late(), "late") },
							func() { kafkaio.Write(aggregated.Count().WithName("counts"), "out", codec.JSON) },
						)
					}
				}
				reference := newJob(func(_ keyedEvents, _, aggregated eventWindows) eventWindows { return aggregated })
				wantEqual(t, "the plan", savePlan(t, newJob(selectWindows)), savePlan(t, reference))

				d := millracetest.New(t, reference)
				d.Send("in", event{"a", 100}, event{"a", 1500})
				d.Upgrade(newJob(selectWindows))
				d.Send("in", event{"a", 200}, event{"a", 2500}, event{"a", 300})
				d.Expect("out", newResult[int64]("a", 0, 1000, 1), newResult[int64]("a", 0, 1000, 2), newResult[int64]("a", 1000, 2000, 1))
				d.Expect("late", millracetest.Record{Key: "a", Value: event{"a", 300}})
				d.Expect("late-count", 1)
				wantEqual(t, "the dead letters", d.DeadLetters(), nil)
			})
		})
	}
}

func TestLateRecordsComeFromAnEqualJoin(t *testing.T) {
	for name, pair := range map[string]func(a, b keyedEvents) eventPairs{
		"Interval":   pairWithin(-time.Second, 0),
		"SameWindow": pairInWindow(topology.Tumbling(time.Second)),
		"AsOf":       func(a, b keyedEvents) eventPairs { return a.AsOf(topology.ToTable(b)) },
	} {
		t.Run(name, func(t *testing.T) {
			forEachOrder(t, func(t *testing.T, callInOrder func(readLate, applyFunction func())) {
				newJob := func(isSeparate bool) func(*topology.Job) {
					return func(job *topology.Job) {
						a, b := readKeyedEvents(job, "a", 0), readKeyedEvents(job, "b", 0)
						joined := pair(a, b)
						other := joined
						if isSeparate {
							other = pair(a, b)
						}
						readLate := func() {
							left, right := other.Late()
							countLateRecords(left, "late-a")
							countLateRecords(right, "late-b")
						}
						callInOrder(readLate, func() { kafkaio.Write(joined.Join(addEventTimes), "out", codec.JSON) })
					}
				}
				wantEqual(t, "the plan", savePlan(t, newJob(true)), savePlan(t, newJob(false)))

				d := millracetest.New(t, newJob(true))
				d.Send("b", event{"k", 100})
				d.Send("a", event{"k", 500})
				d.AdvanceWatermark(time.UnixMilli(5000))
				d.Send("a", event{"k", 1})
				d.Send("b", event{"k", 2})
				d.Expect("out", event{"k", 600})
				d.Expect("late-a", event{"k", 1})
				d.Expect("late-b", event{"k", 2})
				wantEqual(t, "the dead letters", d.DeadLetters(), nil)
			})
		})
	}
}

func TestEveryCallOfLateGetsEachLateRecordOnce(t *testing.T) {
	d := millracetest.New(t, func(job *topology.Job) {
		in := newTestInputs(job)
		kafkaio.Write(in.getGlobalWindows().Late(), "before", codec.JSON)
		kafkaio.Write(in.getGlobalWindows().Late().Unkeyed().Shuffle(), "shuffled", codec.JSON)
		aggregated := in.getGlobalWindows()
		kafkaio.Write(aggregated.Late(), "direct", codec.JSON)
		aggregated.Count().WithName("counts")
		aggregated.Reduce(addEventTimes).WithName("sums")
		kafkaio.Write(in.getGlobalWindows().Late(), "after", codec.JSON)
	})
	d.Send("in", event{"a", 5000}, event{"a", 1})
	for _, topic := range []string{"before", "shuffled", "direct", "after"} {
		d.Expect(topic, event{"a", 1})
	}
	wantEqual(t, "the dead letters", d.DeadLetters(), nil)
}

func TestLateSelectsTheWindowWithItsLateness(t *testing.T) {
	d := millracetest.New(t, func(job *topology.Job) {
		base := readKeyedEvents(job, "in", 0).Window(topology.Tumbling(time.Second))
		for seconds := range 3 {
			lateness := time.Duration(seconds) * time.Second
			base.WithLateness(lateness).Count().WithName(fmt.Sprint("counts-", seconds))
			kafkaio.Write(base.WithLateness(lateness).Late(), fmt.Sprint("late-", seconds), codec.JSON)
		}
	})
	d.Send("in", event{"a", 3500}, event{"a", 2500}, event{"a", 1500}, event{"a", 500})
	d.Expect("late-0", event{"a", 2500}, event{"a", 1500}, event{"a", 500})
	d.Expect("late-1", event{"a", 1500}, event{"a", 500})
	d.Expect("late-2", event{"a", 500})
	wantEqual(t, "the dead letters", d.DeadLetters(), nil)
}

func TestLateReadsOnlyTheFirstOfSeveralEqualWindows(t *testing.T) {
	d := millracetest.New(t, func(job *topology.Job) {
		base := readKeyedEvents(job, "in", 0).Window(topology.Tumbling(time.Second))
		base.WithLateness(time.Second).Count().WithName("counts")
		base.WithLateness(time.Second).Reduce(addEventTimes).WithName("sums")
		kafkaio.Write(base.Late(), "late", codec.JSON)
	})
	d.Send("in", event{"a", 5000}, event{"a", 1})
	d.Expect("late", event{"a", 1})
	var operatorNames []string
	for _, failure := range d.DeadLetters() {
		operatorNames = append(operatorNames, failure.Operator)
	}
	wantEqual(t, "the operators of the dead letters", operatorNames, []string{"sums"})
}

func TestLateWithoutOneEqualWindowOrJoinIsRejected(t *testing.T) {
	const (
		noFunction = "its late records are read, but no function is applied to it without DropLate; " +
			"call Late and the function on the same stream, with the same assigner or join condition"
		otherLateness = "window: its late records are read, but the windows that have a function, such as the one at SITE, " +
			"have another lateness; call Late after the same WithLateness"
		noLateWindow = "the window has no late records, as it drops them or does not go by event time"
		noLateJoin   = "the join has no late records, as it drops them or does not go by event time"
	)
	withWindow := func(aggregate func(testInputs)) func(testInputs) {
		return func(in testInputs) {
			in.getWindows().Late()
			aggregate(in)
		}
	}
	withAssigners := func(late, aggregated topology.Assigner) func(testInputs) {
		return func(in testInputs) {
			in.keyed.Window(late).Late()
			in.keyed.Window(aggregated).Count()
		}
	}
	withInterval := func(pair func(a, b keyedEvents) eventPairs) func(testInputs) {
		return func(in testInputs) {
			other := readKeyedEvents(in.job, "other", 0)
			in.keyed.Interval(other, 0, time.Second).Late()
			pair(in.keyed, other).Join(addEventTimes)
		}
	}
	second := topology.Tumbling(time.Second)
	runValidationCases(t, []validationCase{
		{"no function", withWindow(func(testInputs) {}), "window: " + noFunction},
		{"function after DropLate", withWindow(func(in testInputs) { in.getWindows().DropLate().Count() }), "window: " + noFunction},
		{"another stream", withWindow(func(in testInputs) { in.keyed.Map(getSelf).Window(second).Count() }), "window: " + noFunction},
		{"join in the window", withWindow(func(in testInputs) { in.keyed.SameWindow(in.keyed, second).Join(addEventTimes) }), "window: " + noFunction},
		{"another size", withAssigners(second, topology.Tumbling(time.Minute)), "window: " + noFunction},
		{"another offset", withAssigners(second, second.WithOffset(time.Millisecond)), "window: " + noFunction},
		{"session", withAssigners(second, topology.Session(time.Second)), "window: " + noFunction},
		{"by the clock", withAssigners(second, second.ByClock()), "window: " + noFunction},
		{"another time zone", withAssigners(topology.Days(1, time.UTC), topology.Days(1, time.FixedZone("east", 3600))), "window: " + noFunction},
		{"ambiguous lateness", withWindow(func(in testInputs) {
			in.getWindows().WithLateness(time.Second).Count().WithName("short")
			in.getWindows().WithLateness(time.Minute).Count().WithName("long")
		}), otherLateness},
		{"another lateness", func(in testInputs) {
			in.getWindows().WithLateness(time.Second).Late()
			in.getWindows().WithLateness(time.Minute).Count()
		}, otherLateness},
		{"Late after DropLate", func(in testInputs) {
			in.getWindows().DropLate().Late()
			in.getWindows().Count()
		}, noLateWindow},
		{"Late of a count window", withAssigners(topology.TumblingCount(2), topology.TumblingCount(2)), noLateWindow},
		{"Late of a clock window", withAssigners(second.ByClock(), second.ByClock()), noLateWindow},

		{"join with other bounds", withInterval(pairWithin(0, time.Minute)), "join: " + noFunction},
		{"join with swapped inputs", withInterval(func(a, b keyedEvents) eventPairs { return b.Interval(a, 0, time.Second) }), "join: " + noFunction},
		{"join after DropLate", withInterval(func(a, b keyedEvents) eventPairs { return a.Interval(b, 0, time.Second).DropLate() }), "join: " + noFunction},
		{"Late of a join after DropLate", func(in testInputs) { in.keyed.Interval(in.keyed, 0, 0).DropLate().Late() }, noLateJoin},
		{"Late of SameKey", func(in testInputs) { in.keyed.SameKey(in.keyed).Late() }, noLateJoin},
		{"Late of Latest", func(in testInputs) { in.keyed.Latest(in.table).Late() }, noLateJoin},
	})
}
