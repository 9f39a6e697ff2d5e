// Counts holds jobs that compute the same result with different features: for each line "KEY PAYLOAD", the running
// count of KEY. JOB selects one, and PROFILE names a file for a CPU profile.
package main

import (
	"context"
	"os"
	"strings"
	"time"

	"github.com/millrace-go/millrace"
	"github.com/millrace-go/millrace/bench/internal/harness"
	"github.com/millrace-go/millrace/codec"
	"github.com/millrace-go/millrace/kafkaio"
	"github.com/millrace-go/millrace/statestore"
	"github.com/millrace-go/millrace/topology"
)

type (
	lines        = topology.Stream[string]
	counts       = topology.KeyedStream[string, int64]
	keyedContext = *topology.KeyedContext[string, int64]
)

func keyOf(line string) string {
	key, _, _ := strings.Cut(line, " ")
	return key
}

func countByKey(in lines) counts { return in.KeyBy(keyOf).Count() }

func newProcessJob(setup func(keyedContext) func(string) error) func(lines) counts {
	return func(in lines) counts { return in.KeyBy(keyOf).Process(setup) }
}

var jobs = map[string]func(lines) counts{
	"count": countByKey,
	"chain": func(in lines) counts {
		for _, salt := range []string{"a", "b", "c", "d"} {
			in = in.KeyBy(func(line string) string { return salt + keyOf(line) }).WithName(salt).Unkeyed()
		}
		return countByKey(in)
	},
	"async": func(in lines) counts {
		return countByKey(in.MapAsync(func(_ context.Context, line string) (string, error) { return line, nil }, topology.Async{}))
	},
	"large-state": newProcessJob(func(c keyedContext) func(string) error {
		type last struct {
			N    int64
			Line string
		}
		state := statestore.NewValue[last](c, "last")
		return func(line string) error {
			state.Set(last{state.Get().N + 1, line})
			c.Emit(state.Get().N)
			return nil
		}
	}),
	"list": newProcessJob(func(c keyedContext) func(string) error {
		state := statestore.NewList[string](c, "lines")
		return func(line string) error {
			state.Append(line)
			var n int64
			for range state.All() {
				n++
			}
			c.Emit(n)
			return nil
		}
	}),
	"map": newProcessJob(func(c keyedContext) func(string) error {
		state := statestore.NewMap[string, int64](c, "counts").WithTTL(time.Hour)
		return func(line string) error {
			n := state.Get(line[:1]) + 1
			state.Set(line[:1], n)
			c.Emit(n)
			return nil
		}
	}),
	"timers": newProcessJob(func(c keyedContext) func(string) error {
		state := statestore.NewValue[int64](c, "count")
		later := time.Now().Add(time.Hour)
		timeout := c.ClockTimer("timeout", func(time.Time) error {
			state.Clear()
			return nil
		})
		return func(string) error {
			n := state.Get()
			timeout.Delete(later.Add(time.Duration(n) * time.Second))
			timeout.Set(later.Add(time.Duration(n+1) * time.Second))
			state.Set(n + 1)
			c.Emit(n + 1)
			return nil
		}
	}),
}

func main() {
	defer harness.StartProfile()()
	if os.Getenv("JOB") == "queries" {
		timeQueries()
		return
	}
	millrace.Main("counts", func(job *topology.Job) {
		in := kafkaio.Read(job, os.Getenv("IN"), codec.String)
		kafkaio.Write(jobs[os.Getenv("JOB")](in).Unkeyed(), os.Getenv("OUT"), codec.JSON)
	})
}
