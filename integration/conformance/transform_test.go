package conformance

import (
	"regexp"
	"strconv"

	"github.com/millrace-go/millrace/topology"
)

var transformJobs = jobsByCase{
	"map": func(job *topology.Job) {
		writeEvents(readEvents(job, "events", 0).Map(func(e event) event {
			e.Value *= 2
			return e
		}), "main")
	},
	"filter": func(job *topology.Job) {
		writeEvents(readEvents(job, "events", 0).Filter(func(e event) bool { return e.Value > 0 }), "main")
	},
	"flat_map": func(job *topology.Job) {
		writeRows(readEvents(job, "events", 0).FlatMap(splitWords), "main")
	},
	"side_output": buildSideOutputJob,
}

func buildSideOutputJob(job *topology.Job) {
	const errs, negative, unused topology.Tag[row] = "errors", "negative", "unused"
	number := regexp.MustCompile(`^-?[0-9]{1,9}$`)
	main := readEvents(job, "events", 0).Process(func(c *topology.Context[row]) func(event) error {
		emitError := errs.Bind(c)
		emitNegative := negative.Bind(c)
		unused.Bind(c)
		return func(e event) error {
			if n, _ := strconv.Atoi(e.Tag); number.MatchString(e.Tag) {
				c.Emit(row{"key": e.Key, "number": n})
			} else {
				emitError(row{"key": e.Key, "tag": e.Tag})
			}
			if e.Value < 0 {
				emitNegative(e.row())
			}
			return nil
		}
	})
	writeRows(main, "main")
	for _, tag := range []topology.Tag[row]{errs, negative, unused} {
		writeRows(main.Side(tag), string(tag))
	}
}
