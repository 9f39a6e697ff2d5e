package statestore_test

import (
	"testing"

	"github.com/millrace-go/millrace/statestore"
	"github.com/millrace-go/millrace/topology"
)

type flatOrder struct{ ID, Cents, First, Second int }

type orderWithReferences struct {
	ID    int
	Cents *int
	Items []int
}

// benchmarkRecords passes each record to two readers, one of which stores it.
func benchmarkRecords[T any](b *testing.B, newRecord func(int) T) {
	runBenchmark(b, func(job *topology.Job, size int) {
		records := readKeyedNumbers(job, size).Map(newRecord)
		records.Map(func(T) bool { return true })
		records.Process(func(c benchContext) func(T) error {
			last := statestore.NewValue[T](c, "last")
			return func(v T) error {
				last.Get()
				last.Set(v)
				return nil
			}
		})
	})
}

// benchmarkMapValue counts in a map of 100 entries, which is one value.
func benchmarkMapValue(b *testing.B, update func(*statestore.Value[map[int]int], func(map[int]int) map[int]int)) {
	const keyCount, entryCount = 7, 100
	runBenchmark(b, func(job *topology.Job, _ int) {
		readKeyedNumbers(job, keyCount).Process(func(c benchContext) func(int) error {
			counts := statestore.NewValue[map[int]int](c, "counts")
			return func(n int) error {
				update(counts, func(m map[int]int) map[int]int {
					if m == nil {
						m = map[int]int{}
					}
					m[n%entryCount]++
					return m
				})
				return nil
			}
		})
	})
}

func BenchmarkCopies(b *testing.B) {
	b.Run("flat record", func(b *testing.B) { benchmarkRecords(b, func(n int) flatOrder { return flatOrder{n, n, n, n} }) })
	b.Run("record with references", func(b *testing.B) {
		benchmarkRecords(b, func(n int) orderWithReferences { return orderWithReferences{n, &n, []int{n, n}} })
	})
	b.Run("map with Get and Set", func(b *testing.B) {
		benchmarkMapValue(b, func(v *statestore.Value[map[int]int], change func(map[int]int) map[int]int) { v.Set(change(v.Get())) })
	})
	b.Run("map with Update", func(b *testing.B) { benchmarkMapValue(b, (*statestore.Value[map[int]int]).Update) })
}
