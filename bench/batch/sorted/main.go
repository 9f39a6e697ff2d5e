// Sorted is a job whose whole input batch mode must sort. It reads lines of "KEY MILLISECONDS PAYLOAD", writes the
// sum of each key's times, and fails if a key's lines come out of order.
package main

import (
	"errors"
	"strconv"
	"strings"
	"time"

	"github.com/millrace-go/millrace"
	"github.com/millrace-go/millrace/codec"
	"github.com/millrace-go/millrace/kafkaio"
	"github.com/millrace-go/millrace/statestore"
	"github.com/millrace-go/millrace/topology"
)

func main() {
	millrace.Main("sorted", func(job *topology.Job) {
		lines := kafkaio.Read(job, "lines", codec.String).WithEventTime(timeOf, 0)
		kafkaio.Write(lines.KeyBy(keyOf).Process(sumTimes), "sums", codec.JSON)
	})
}

func keyOf(line string) string {
	key, _, _ := strings.Cut(line, " ")
	return key
}

func timeOf(line string) time.Time {
	_, rest, _ := strings.Cut(line, " ")
	ms, err := strconv.ParseInt(keyOf(rest), 10, 64)
	if err != nil {
		return time.Time{} // a zero event time fails the record
	}
	return time.UnixMilli(ms)
}

type keyState struct{ Last, Sum int64 }

func sumTimes(c *topology.KeyedContext[string, int64]) func(string) error {
	state := statestore.NewValue[keyState](c, "progress")
	c.OnEnd(func() error {
		c.Emit(state.Get().Sum)
		return nil
	})
	return func(string) error {
		p := state.Get()
		at := c.Time().UnixMilli()
		if at < p.Last {
			return errors.New("the line is out of order")
		}
		state.Set(keyState{at, p.Sum + at})
		return nil
	}
}
