package statestore_test

import (
	"testing"

	"github.com/millrace-go/millrace/codec"
	"github.com/millrace-go/millrace/kafkaio"
	"github.com/millrace-go/millrace/millracetest"
	"github.com/millrace-go/millrace/statestore"
	"github.com/millrace-go/millrace/topology"
)

func TestLoopsOverStateAllocateNoClosures(t *testing.T) {
	// A scan of the store allocates the two bounds of its key range, and the stack of a B-tree iterator.
	const scanAllocations = 3
	var listAllocations, mapAllocations, viewAllocations float64
	total := 0
	driver := millracetest.New(t, newJobBuilder(func(c keyedContext) func(command) error {
		list := statestore.NewList[int](c, "list")
		entries := statestore.NewMap[int, int](c, "entries")
		return func(input command) error {
			list.Append(input.N)
			entries.Set(input.N, input.N)
			listAllocations = testing.AllocsPerRun(100, func() {
				for element := range list.All() {
					total += element
				}
			})
			mapAllocations = testing.AllocsPerRun(100, func() {
				for _, value := range entries.All() {
					total += value
				}
			})
			viewAllocations = testing.AllocsPerRun(100, func() {
				for _, value := range entries.View().All() {
					total += value
				}
			})
			return nil
		}
	}))
	driver.Send("in", command{Key: "a", N: 1, At: 1})

	if total == 0 {
		t.Fatal("the loops yielded no elements")
	}
	if listAllocations != 0 {
		t.Errorf("List.All of an uncommitted list made %v allocations, expected 0", listAllocations)
	}
	if mapAllocations > scanAllocations {
		t.Errorf("Map.All made %v allocations, expected at most %d", mapAllocations, scanAllocations)
	}
	if viewAllocations > scanAllocations {
		t.Errorf("View.All made %v allocations, expected at most %d", viewAllocations, scanAllocations)
	}
}

func TestBroadcastUpdateAllocatesNoMoreThanKeyedUpdate(t *testing.T) {
	measureSet := func(entries *statestore.Map[int, int], value int) float64 {
		return testing.AllocsPerRun(100, func() { entries.Set(1, value) })
	}
	var keyedAllocations, broadcastAllocations float64
	driver := millracetest.New(t, func(job *topology.Job) {
		updates := kafkaio.Read(job, "updates", codec.JSON[int]).Broadcast()
		state := updates.FoldBroadcast(func(entries *statestore.Map[int, int], value int) error {
			broadcastAllocations = measureSet(entries, value)
			return nil
		})
		keys := kafkaio.Read(job, "keys", codec.JSON[int]).KeyBy(func(key int) int { return key })
		values := keys.ProcessBroadcast(state, func(c *topology.KeyedContext[int, int], view statestore.View[int, int]) func(int) error {
			entries := statestore.NewMap[int, int](c, "entries")
			return func(key int) error {
				value, _ := view.Lookup(key)
				keyedAllocations = measureSet(entries, value)
				c.Emit(value)
				return nil
			}
		})
		kafkaio.Write(values, "values", codec.JSON)
	})
	for _, value := range []int{10, 20} {
		driver.Send("updates", value)
		driver.Send("keys", 1)
		driver.Expect("values", value)
	}
	if broadcastAllocations > keyedAllocations {
		t.Errorf("updating a broadcast entry made %v allocations, expected at most %v", broadcastAllocations, keyedAllocations)
	}
}
