package conformance

import (
	"github.com/millrace-go/millrace/codec"
	"github.com/millrace-go/millrace/kafkaio"
	"github.com/millrace-go/millrace/topology"
)

func joinEvents(a, b event) row { return row{"key": a.Key, "a": a.Tag, "b": b.Tag} }

var joinJobs = jobsByCase{
	"interval_join": func(job *topology.Job) {
		pairs := readKeyed(job, "a", 20).Interval(readKeyed(job, "b", 20), -20*ms, 10*ms)
		writeRows(pairs.Join(joinEvents), "main")
	},
	"interval_join_late": func(job *topology.Job) {
		// Flink's exclusive bounds equal inclusive bounds that are one millisecond narrower.
		pairs := readKeyed(job, "a", 0).Interval(readKeyed(job, "b", 0), -19*ms, 9*ms)
		writeRows(pairs.Join(joinEvents), "main")
		lateA, lateB := pairs.Late()
		writeEvents(lateA, "late_a")
		writeEvents(lateB, "late_b")
	},
	"window_join": func(job *topology.Job) {
		pairs := readKeyed(job, "a", 20).SameWindow(readKeyed(job, "b", 20), topology.Tumbling(100*ms))
		writeRows(pairs.Join(joinEvents), "main")
	},
	"v2_join": func(job *topology.Job) {
		side := func(topic string) topology.KeyedStream[string, event] {
			return kafkaio.Read(job, topic, codec.JSON[event]).KeyBy(event.key)
		}
		writeRows(side("a").SameKey(side("b")).Join(joinEvents), "main")
	},
}
