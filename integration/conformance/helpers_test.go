package conformance

import (
	"iter"
	"maps"
	"strings"
	"time"

	"github.com/millrace-go/millrace/codec"
	"github.com/millrace-go/millrace/kafkaio"
	"github.com/millrace-go/millrace/topology"
)

// readUntimed reads the input of a one-source case without event time.
func readUntimed(job *topology.Job) topology.Stream[event] {
	return kafkaio.Read(job, "events", codec.JSON[event])
}

// readEvents reads topic with event time. The topic is "events" in a one-source case, and "a" or "b" otherwise.
func readEvents(job *topology.Job, topic string, delayMillis int64) topology.Stream[event] {
	return kafkaio.Read(job, topic, codec.JSON[event]).WithEventTime(event.time, time.Duration(delayMillis)*time.Millisecond)
}

func readKeyed(job *topology.Job, topic string, delayMillis int64) topology.KeyedStream[string, event] {
	return readEvents(job, topic, delayMillis).KeyBy(event.key)
}

// anyStream is a non-keyed, keyed or global stream of T.
type anyStream[T any] interface{ Unkeyed() topology.Stream[T] }

// writeRows adds each row's event time as "record_ts", and writes the row to the topic output.
func writeRows(rows anyStream[row], output string) {
	kafkaio.Write(rows.Unkeyed().Process(func(c *topology.Context[string]) func(row) error {
		return func(r row) error {
			r = maps.Clone(r)
			r["record_ts"] = valueOrNull(c.Time().UnixMilli(), !c.Time().IsZero())
			c.Emit(r.String())
			return nil
		}
	}), output, codec.String)
}

func writeEvents(events anyStream[event], output string) {
	writeRows(events.Unkeyed().Map(event.row), output)
}

func valueOrNull(n int64, ok bool) any {
	if !ok {
		return nil
	}
	return n
}

// floorMod returns a modulo b, in the range [0, b).
func floorMod(a, b int64) int64 { return (a%b + b) % b }

func splitWords(e event) iter.Seq[row] {
	return func(yield func(row) bool) {
		for word := range strings.SplitSeq(e.Tag, " ") {
			if word != "" && !yield(row{"key": e.Key, "word": word}) {
				return
			}
		}
	}
}
