// Logs reads a web server's access log from the topic "access", and writes each path's requests, errors and bytes
// per minute to "traffic". Lines that it cannot parse go to "bad-lines". The same program runs live, or on files:
//
//	go run ./examples/logs -brokers localhost:9092
//	go run ./examples/logs -mode batch -read access=examples/logs/testdata/access.log -write traffic=out/traffic -write bad-lines=out/bad
package main

import (
	"net/http"
	"time"

	"github.com/millrace-go/millrace"
	"github.com/millrace-go/millrace/codec"
	"github.com/millrace-go/millrace/kafkaio"
	"github.com/millrace-go/millrace/topology"
)

// disorder allows for servers that log a request when it ends, with the time at which it began.
const disorder = 30 * time.Second

type traffic struct{ Requests, Errors, Bytes int64 }

func (t traffic) add(r request) traffic {
	if r.Status >= http.StatusInternalServerError {
		t.Errors++
	}
	return traffic{t.Requests + 1, t.Errors, t.Bytes + r.Bytes}
}

func (t traffic) merge(u traffic) traffic {
	return traffic{t.Requests + u.Requests, t.Errors + u.Errors, t.Bytes + u.Bytes}
}

type badLine struct{ Line, Error string }

func toBadLine(f topology.Failure) badLine { return badLine{string(f.Input), f.Error} }

func main() {
	millrace.Main("access-logs", func(job *topology.Job) {
		lines := kafkaio.Read(job, "access", codec.String)
		requests := lines.TryMap(parseRequest)
		badLines := requests.Failures().Union(lines.Failures()).Map(toBadLine)
		kafkaio.Write(badLines, "bad-lines", codec.JSON)

		totals := requests.
			WithEventTime(request.time, disorder).
			KeyBy(request.path).
			Window(topology.Tumbling(time.Minute)).
			Aggregate(traffic.add, traffic.merge)
		kafkaio.Write(totals, "traffic", codec.JSON)
	})
}
