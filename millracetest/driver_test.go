package millracetest_test

import (
	"fmt"
	"maps"
	"runtime"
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

type driver = *millracetest.Driver

// recordingTB records failure messages instead of failing the test.
type recordingTB struct {
	testing.TB
	messages strings.Builder
}

func (s *recordingTB) Errorf(format string, args ...any) { fmt.Fprintf(&s.messages, format, args...) }
func (s *recordingTB) Fatalf(format string, args ...any) {
	s.Errorf(format, args...)
	runtime.Goexit()
}
func (s *recordingTB) Fatal(args ...any) { s.Fatalf("%s", fmt.Sprint(args...)) }

// captureFailures returns what the driver reports during a test of build.
func captureFailures(t *testing.T, build func(*topology.Job), test func(driver), options ...millracetest.Option) string {
	s := &recordingTB{TB: t}
	done := make(chan struct{})
	go func() {
		defer close(done)
		test(millracetest.New(s, build, options...))
	}()
	<-done
	return strings.Join(strings.Fields(s.messages.String()), " ") // cmp varies its spaces on purpose
}

func readWords(job *topology.Job) topology.KeyedStream[string, string] {
	return kafkaio.Read(job, "words", codec.String).KeyBy(strings.ToLower)
}

func countWords(job *topology.Job) {
	kafkaio.Write(readWords(job).Count(), "counts", codec.JSON)
	kafkaio.Write(kafkaio.Read(job, "sizes", codec.JSON[uint64]), "copies", codec.JSON)
}

func TestDriverFailureMessages(t *testing.T) {
	for wantMessage, test := range map[string]func(driver){
		`topic "counts": 2 records expected, 2 written (-want +got): []any{ int64(1), - int64(3), + int64(2), }`: func(d driver) {
			d.Send("words", "a", "a")
			d.Expect("counts", 1, 3)
		},
		`- Key: string("b"), + Key: string("a")`: func(d driver) {
			d.Send("words", "a")
			d.Expect("counts", millracetest.Record{Key: "b", Value: 1})
		},
		`0 records expected, 1 written`: func(d driver) {
			d.Send("words", "a")
			d.Expect("counts")
		},
		`3 records expected, 3 written`: func(d driver) {
			d.Send("words", "a", "a", "b")
			d.ExpectUnordered("counts", 2, 2, 1)
		},
		`1 went to the dead-letter topic, the last from "read"`: func(d driver) {
			d.Send("words", nil)
			d.Expect("counts", 1)
		},

		`does not read topic "wrods"; it reads [`:       func(d driver) { d.Send("wrods", "a") },
		`does not write topic "count"; it writes [`:     func(d driver) { d.Expect("count") },
		`are of type string, and 1 is of type int`:      func(d driver) { d.Send("words", 1) },
		`are of type int64, and 1.5 is of type float64`: func(d driver) { d.Expect("counts", 1.5) },
		`are of type uint64, and -1 is of type int`:     func(d driver) { d.Send("sizes", -1) },
		`which is not of type string`: func(d driver) {
			d.Send("words", "a")
			millracetest.Output[string](d, "counts")
		},
		`has no partition 1`:               func(d driver) { d.Send("words", millracetest.Record{Value: "a", Partition: new(1)}) },
		`topic "words" has no partition 2`: func(d driver) { d.Pause("words", 2) },
		`after End`: func(d driver) {
			d.End()
			d.Send("words", "a")
		},
		`cannot go back`: func(d driver) { d.AdvanceClock(-time.Second) },
		`did not stop`:   func(d driver) { _ = d.Stops(d.Crash) },
		`the job stopped: job "test" does not fit`: func(d driver) { d.Upgrade(func(job *topology.Job) { readWords(job) }) },

		`has no state "n"; the job has ["count: value"]`: func(d driver) { millracetest.Value[int64](d, "count", "n", "a") },
		`is a value, not a list`:                         func(d driver) { millracetest.List[int64](d, "count", "value", "a") },
		`holds values of type int64, not int`:            func(d driver) { millracetest.Value[int](d, "count", "value", "a") },
		`and 1 is of type int`:                           func(d driver) { millracetest.Value[int64](d, "count", "value", 1) },
	} {
		if got := captureFailures(t, countWords, test); !strings.Contains(got, wantMessage) {
			t.Errorf("the driver reported: %s\nwant: %s", got, wantMessage)
		}
	}
}

func TestInvalidJobFailsTest(t *testing.T) {
	got := captureFailures(t, func(job *topology.Job) { readWords(job).Global().Global() }, func(driver) { t.Error("the test continued after an invalid job") })
	if !strings.Contains(got, "driver_test.go:") || !strings.Contains(got, "global already") {
		t.Errorf("the driver reported: %s", got)
	}
}

func TestStateIsReadFromTaskThatOwnsKey(t *testing.T) {
	d := millracetest.New(t, func(job *topology.Job) {
		readWords(job).Global().Count().WithName("total")
		readWords(job).Process(func(c *topology.KeyedContext[string, int]) func(string) error {
			list := statestore.NewList[string](c, "list")
			counts := statestore.NewMap[string, int](c, "counts")
			return func(word string) error {
				list.Append(word)
				counts.Set(word, counts.Get(word)+1)
				return nil
			}
		})
	}, millracetest.Parallelism(3))
	d.Send("words", "a", "ab", "A", "a")
	if got := millracetest.List[string](d, "process", "list", "a"); !slices.Equal(got, []string{"a", "A", "a"}) {
		t.Errorf("the list is %q", got)
	}
	if got := millracetest.Map[string, int](d, "process", "counts", "a"); !maps.Equal(got, map[string]int{"a": 2, "A": 1}) {
		t.Errorf("the map is %v", got)
	}
	if got, ok := millracetest.Value[int64](d, "total", "value", struct{}{}); got != 4 || !ok {
		t.Errorf("the total is %d, %t", got, ok)
	}
}

func TestStateSurvivesAcceptedAndRejectedUpgrades(t *testing.T) {
	d := millracetest.New(t, countWords)
	d.Send("words", "a")
	err := d.Stops(func() { d.Upgrade(func(job *topology.Job) { readWords(job).Count().WithName("renamed") }) })
	if !strings.Contains(err.Error(), `operator "count" is gone`) {
		t.Errorf("the error is %v", err)
	}
	d.Upgrade(func(job *topology.Job) {
		kafkaio.Write(readWords(job).Filter(func(w string) bool { return w != "b" }).Count(), "counts", codec.JSON)
	})
	d.Send("words", "b", "a")
	d.Expect("counts", 1, 2)
}

func BenchmarkDriver(b *testing.B) {
	for _, records := range []int{100, 1000} {
		b.Run(fmt.Sprint("records=", records), func(b *testing.B) {
			for b.Loop() {
				d := millracetest.New(b, countWords)
				for i := range records {
					d.Send("words", fmt.Sprint(i))
					d.Expect("counts", 1)
				}
			}
			b.ReportMetric(float64(b.Elapsed())/float64(b.N*records), "ns/record")
		})
	}
}

func TestDeadLettersIgnoresRecordsOriginalHeaders(t *testing.T) {
	d := millracetest.New(t, func(job *topology.Job) { kafkaio.Write(kafkaio.Read(job, "in", codec.JSON[int]), "out", codec.JSON) })
	d.Send("in", millracetest.Record{Value: millracetest.Raw("x"), Headers: kafkaio.Headers{{Key: "file", Value: []byte("own")}}})
	if failures := d.DeadLetters(); len(failures) != 1 || failures[0].File != "" || failures[0].Topic != "in" {
		t.Errorf("got %+v", failures)
	}
}
