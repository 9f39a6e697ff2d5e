package topology_test

import (
	"fmt"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/millrace-go/millrace/millracetest"
	"github.com/millrace-go/millrace/topology"
)

type reading struct {
	Value float64
	Text  string
}

func TestFloatsAreOrderedAsInJava(t *testing.T) {
	type readings = topology.GlobalStream[reading]
	field := func(r *reading) *float64 { return &r.Value }
	value := func(r reading) float64 { return r.Value }
	for _, c := range []struct {
		name      string
		aggregate func(readings) readings
		in, want  string
	}{
		{"Min", func(in readings) readings { return in.Min(field) }, "nan 1 NaN 0 -0 0", "NaN/nan 1/nan 1/nan 0/nan -0/nan -0/nan"},
		{"Max", func(in readings) readings { return in.Max(field) }, "-0 0 -0 inf nan 1", "-0/-0 0/-0 0/-0 +Inf/-0 NaN/-0 NaN/-0"},
		{"MinBy", func(in readings) readings { return in.MinBy(value) }, "nan NaN 0 -0 -0.0", "NaN/nan NaN/nan 0/0 -0/-0 -0/-0"},
		{"MaxBy", func(in readings) readings { return in.MaxBy(value) }, "-0 0 nan NaN inf", "-0/-0 0/0 NaN/nan NaN/nan NaN/nan"},
		{"MaxBy KeepNewer", func(in readings) readings { return in.MaxBy(value, topology.KeepNewer) }, "0 -0 0.0 nan NaN", "0/0 0/0 0/0.0 NaN/nan NaN/NaN"},
		{"Sum", func(in readings) readings { return in.Sum(field) }, "-0 -0 inf -inf 1", "-0/-0 -0/-0 +Inf/-0 NaN/-0 NaN/-0"},
	} {
		t.Run(c.name, func(t *testing.T) {
			d := millracetest.New(t, func(job *topology.Job) {
				in := readTexts(job, "in").TryMap(func(s string) (reading, error) {
					f, err := strconv.ParseFloat(s, 64)
					return reading{f, s}, err
				})
				writeOut(c.aggregate(in.Global()).Map(func(r reading) string { return fmt.Sprintf("%v/%s", r.Value, r.Text) }))
			})
			want := strings.Fields(c.want)
			for i, text := range strings.Fields(c.in) {
				d.Send("in", text)
				d.Expect("out", want[i])
				d.Crash()
			}
		})
	}
}

func TestFoldKeepsAnAccumulatorOfItsOwnType(t *testing.T) {
	d := millracetest.New(t, func(job *topology.Job) {
		times := readKeyedEvents(job, "in", 0).Fold(func(acc []int64, e event) []int64 { return append(acc, e.At) })
		writeOut(times.MapKeyed(func(key string, acc []int64) string { return fmt.Sprint(key, acc) }))
	})
	d.Send("in", event{"a", 1}, event{"b", 2})
	d.Crash()
	d.Send("in", event{"a", 3})
	d.Expect("out", "a[1]", "b[2]", "a[1 3]")
}

func TestLatestOnlyEmitsEachChangedKeyOncePerCommit(t *testing.T) {
	d := millracetest.New(t, func(job *topology.Job) {
		counts := readKeyedEvents(job, "in", 0).Count(topology.LatestOnly)
		writeOut(counts.Process(func(c *keyedContext) func(int64) error {
			return func(n int64) error {
				c.Emit(fmt.Sprintf("%s=%d@%d late=%t", c.Key(), n, c.Time().UnixMilli(), !c.Time().After(c.Watermark())))
				return nil
			}
		}))
	})
	d.Pause("in")
	d.Send("in", event{"a", 1}, event{"b", 2}, event{"a", 3}, event{"a", time.Hour.Milliseconds()})
	d.Resume("in")
	d.ExpectUnordered("out", "a=3@3600000 late=false", "b=1@2 late=false")
	d.Crash()
	d.Send("in", event{"a", 3_600_001})
	d.End()
	d.Expect("out", "a=4@3600001 late=false")
}
