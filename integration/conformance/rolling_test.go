package conformance

import "github.com/millrace-go/millrace/topology"

func getValueField(e *event) *int64 { return &e.Value }

func reduceEvents(acc, next event) event {
	acc.Value = floorMod(3*floorMod(acc.Value, 1009)+floorMod(next.Value, 1009), 1009)
	acc.Tag = next.Tag
	return acc
}

var rollingJobs = jobsByCase{
	"reduce": func(job *topology.Job) {
		writeEvents(readKeyed(job, "events", 0).Reduce(reduceEvents), "main")
	},
	"sum":    func(job *topology.Job) { writeEvents(readKeyed(job, "events", 0).Sum(getValueField), "main") },
	"min":    func(job *topology.Job) { writeEvents(readKeyed(job, "events", 0).Min(getValueField), "main") },
	"max":    func(job *topology.Job) { writeEvents(readKeyed(job, "events", 0).Max(getValueField), "main") },
	"min_by": func(job *topology.Job) { writeEvents(readKeyed(job, "events", 0).MinBy(event.value), "main") },
	"max_by": func(job *topology.Job) { writeEvents(readKeyed(job, "events", 0).MaxBy(event.value), "main") },
	"min_by_last": func(job *topology.Job) {
		writeEvents(readKeyed(job, "events", 0).MinBy(event.value, topology.KeepNewer), "main")
	},
}
