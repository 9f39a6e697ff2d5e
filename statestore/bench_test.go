package statestore_test

import (
	"fmt"
	"math"
	"strconv"
	"testing"
	"time"

	"github.com/millrace-go/millrace/codec"
	"github.com/millrace-go/millrace/internal/testutil"
	"github.com/millrace-go/millrace/kafkaio"
	"github.com/millrace-go/millrace/statestore"
	"github.com/millrace-go/millrace/topology"
)

type benchContext = *topology.KeyedContext[int, int]

// readNumbers reads 0, 1, 2..., each with that many milliseconds as its event time.
func readNumbers(job *topology.Job, topic string) topology.Stream[int] {
	return kafkaio.Read(job, topic, codec.String).TryMap(strconv.Atoi).
		WithEventTime(func(n int) time.Time { return time.UnixMilli(int64(n)) }, 0)
}

// runBenchmark runs a new job over 5*size records, and size rules if it reads them.
func runBenchmark(b *testing.B, build func(job *topology.Job, size int)) {
	for _, size := range []int{10_000, 100_000} {
		b.Run(fmt.Sprint("size=", size), func(b *testing.B) {
			records := 5 * size
			for range b.N {
				b.StopTimer()
				s := newSim(b, func(job *topology.Job) { build(job, size) })
				for n := range size {
					produceRecord(s, "rules", strconv.AppendInt(nil, int64(n), 10))
				}
				testutil.NoError(b, s.RunUntilIdle(math.MaxInt))
				for n := range records {
					produceRecord(s, "in", strconv.AppendInt(nil, int64(n), 10))
				}
				b.StartTimer()
				testutil.NoError(b, s.RunUntilIdle(math.MaxInt))
				b.StopTimer()
				testutil.NoError(b, s.Close())
			}
			b.ReportMetric(float64(b.Elapsed())/float64(b.N*records), "ns/record")
		})
	}
}

func readKeyedNumbers(job *topology.Job, keys int) topology.KeyedStream[int, int] {
	return readNumbers(job, "in").KeyBy(func(n int) int { return n % keys })
}

// The size is the number of keys.
func BenchmarkValue(b *testing.B) {
	runBenchmark(b, func(job *topology.Job, size int) {
		readKeyedNumbers(job, size).Process(func(c benchContext) func(int) error {
			sum := statestore.NewValue[int](c, "sum")
			return func(n int) error {
				sum.Set(sum.Get() + n)
				return nil
			}
		})
	})
}

// The size is the length that each of five lists reaches.
func BenchmarkList(b *testing.B) {
	runBenchmark(b, func(job *topology.Job, _ int) {
		readKeyedNumbers(job, 5).Process(func(c benchContext) func(int) error {
			list := statestore.NewList[int](c, "list")
			return func(n int) error {
				list.Append(n)
				return nil
			}
		})
	})
}

// The size is the number of entries in one key's map.
func BenchmarkMap(b *testing.B) {
	runBenchmark(b, func(job *topology.Job, size int) {
		readKeyedNumbers(job, 1).Process(func(c benchContext) func(int) error {
			sums := statestore.NewMap[int, int](c, "sums")
			return func(n int) error {
				sums.Set(n%size, sums.Get(n%size)+n)
				return nil
			}
		})
	})
}

// The size is the number of live keys; each record creates one, and another expires.
func BenchmarkTTL(b *testing.B) {
	runBenchmark(b, func(job *topology.Job, size int) {
		readKeyedNumbers(job, math.MaxInt).Process(func(c benchContext) func(int) error {
			last := statestore.NewValue[int](c, "last").WithEventTTL(time.Duration(size) * time.Millisecond)
			return func(n int) error {
				last.Set(n)
				return nil
			}
		})
	})
}

// The size is the number of pending timers; each record sets one, and another fires.
func BenchmarkTimers(b *testing.B) {
	runBenchmark(b, func(job *topology.Job, size int) {
		readKeyedNumbers(job, size).Process(func(c benchContext) func(int) error {
			timer := c.EventTimer("timer", func(time.Time) error { return nil })
			return func(n int) error {
				timer.Set(time.UnixMilli(int64(n + size)))
				return nil
			}
		})
	})
}

// The size is the number of rules, of which each record looks one up.
func BenchmarkBroadcast(b *testing.B) {
	runBenchmark(b, func(job *topology.Job, size int) {
		rules := readNumbers(job, "rules").Broadcast().FoldBroadcast(func(m *statestore.Map[int, int], n int) error {
			m.Set(n, n)
			return nil
		})
		readKeyedNumbers(job, size).ProcessBroadcast(rules, func(_ benchContext, rules statestore.View[int, int]) func(int) error {
			return func(n int) error {
				if _, ok := rules.Lookup(n % size); !ok {
					b.Fatalf("rule %d is missing", n%size)
				}
				return nil
			}
		})
	})
}
