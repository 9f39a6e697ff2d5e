package topology_test

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/millrace-go/millrace/codec"
	"github.com/millrace-go/millrace/internal/record"
	"github.com/millrace-go/millrace/internal/testutil"
	"github.com/millrace-go/millrace/kafkaio"
	"github.com/millrace-go/millrace/millracetest"
	"github.com/millrace-go/millrace/topology"
)

func TestWithParallelismSpreadsANonKeyedStepEvenly(t *testing.T) {
	for name, ask := range map[string][2]bool{"on the source": {true, false}, "on the step": {false, true}, "on both": {true, true}} {
		t.Run(name, func(t *testing.T) {
			var handled []int // by task
			d := millracetest.New(t, func(job *topology.Job) {
				in := readTexts(job, "in")
				if ask[0] {
					in = in.WithParallelism(3)
				}
				out := in.Process(func(c *topology.Context[string]) func(string) error {
					var task int
					c.OnOpen(func(context.Context) error {
						task = len(handled)
						handled = append(handled, 0)
						return nil
					})
					return func(string) error {
						handled[task]++
						return nil
					}
				})
				if ask[1] {
					out = out.WithParallelism(3)
				}
				writeOut(out)
			})
			d.Send("in", "a", "a", "a", "a", "a", "a")
			if !slices.Equal(handled, []int{2, 2, 2}) {
				t.Errorf("the tasks handled %v records", handled)
			}
		})
	}
}

func TestAKeyedUnionBringsEqualKeysTogether(t *testing.T) {
	d := millracetest.New(t, func(job *topology.Job) {
		a := readKeyedTexts(job, "a")
		kafkaio.Write(a.Union(readKeyedTexts(job, "b"), a).Count().WithParallelism(4), "out", codec.JSON)
	}, millracetest.Partitions("b", 3))
	d.Send("a", "x")
	d.Send("b", "x", "y", "x")
	d.Expect("out", 1, 2, 3, 1, 4)
}

// secret is a type that the default codec rejects.
type secret struct{ text string }

type secretCodec struct{}

func (secretCodec) Append(dst []byte, s secret) ([]byte, error) { return append(dst, s.text...), nil }
func (secretCodec) Decode(b []byte) (secret, error)             { return secret{string(b)}, nil }

func TestWithCodecCarriesValuesThroughRepartitionsAndState(t *testing.T) {
	d := millracetest.New(t, func(job *topology.Job) {
		secrets := readTexts(job, "in").Map(func(s string) secret { return secret{s} }).
			WithCodec(func(codec.Env) (codec.Codec[secret], error) { return secretCodec{}, nil })
		keyed := secrets.Filter(func(secret) bool { return true }).KeyBy(func(s secret) byte { return s.text[0] })
		joined := keyed.Reduce(func(a, b secret) secret { return secret{a.text + b.text} })
		writeOut(joined.Global().Map(func(s secret) string { return s.text }))
	})
	d.Send("in", "a1", "b1")
	d.Crash()
	d.Send("in", "a2")
	d.Expect("out", "a1", "b1", "a1a2")
}

func TestASliceIsEmittedOnceAndEnds(t *testing.T) {
	values := strings.Fields(strings.Repeat("a b c ", 2000))
	d := millracetest.New(t, func(job *topology.Job) {
		writeOut(topology.FromSlice(job, values).Process(func(c *topology.Context[string]) func(string) error {
			c.OnEnd(func() error {
				c.Emit("end")
				return nil
			})
			return func(s string) error {
				c.Emit(s)
				return nil
			}
		}))
	})
	d.Crash()
	if got := millracetest.Output[string](d, "out"); !slices.Equal(got, slices.Concat(values, []string{"end"})) {
		t.Errorf("%d values came out; want the %d in order, then the end", len(got), len(values))
	}
}

func TestASideOutputKeepsItsKeyAndTime(t *testing.T) {
	const side topology.Tag[int] = "side"
	d := millracetest.New(t, func(job *topology.Job) {
		main := readKeyedEvents(job, "in", 0).Process(func(c *keyedContext) func(event) error {
			emit := side.Bind(c)
			return func(event) error {
				emit(1)
				return nil
			}
		})
		writeOut(main.Side(side).Process(func(c *keyedContext) func(int) error {
			return func(int) error {
				c.Emit(fmt.Sprint(c.Key(), c.Time().UnixMilli()))
				return nil
			}
		}))
	})
	d.Send("in", event{"a", 7})
	d.Expect("out", millracetest.Record{Key: "a", Value: "a7"})
}

func TestFusedOperatorsAllocateNothingPerRecord(t *testing.T) {
	const records = 5000
	allocations := func(operators int) float64 {
		job := topology.NewJob("fused")
		seen := 0
		in := kafkaio.Read(job, "in", codec.JSON[event])
		for range operators {
			in = in.Map(func(e event) event {
				e.At++
				return e
			}).Filter(func(e event) bool { return e.At > 0 })
			in = in.TryMap(func(e event) (event, error) { return e, nil })
		}
		in.Filter(func(event) bool {
			seen++
			return false
		})
		s := newSim(t, job)
		n := testing.AllocsPerRun(1, func() {
			for range records {
				s.Log.Append(&record.Outgoing{Topic: "in", Value: []byte(`{"Key":"a","At":1000}`), Time: record.NoTime})
			}
			testutil.NoError(t, s.RunUntilIdle(100))
		})
		if seen != 2*records {
			t.Fatalf("%d records came through; want %d", seen, 2*records)
		}
		return n
	}
	if added := (allocations(5) - allocations(0)) / records; added > 0.5 {
		t.Errorf("fused operators add %.2f allocations per record", added)
	}
}
