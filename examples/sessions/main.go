// Sessions reads clicks from the topic "clicks", and writes each user's visits to "visits". A visit ends after
// half an hour without a click. Clicks that come too late for their visit go to "late-clicks".
//
//	go run ./examples/sessions -dev -feed clicks=examples/sessions/clicks.jsonl
package main

import (
	"time"

	"github.com/millrace-go/millrace"
	"github.com/millrace-go/millrace/codec"
	"github.com/millrace-go/millrace/kafkaio"
	"github.com/millrace-go/millrace/topology"
)

type click struct {
	User, Page string
	At         time.Time
}

func (c click) user() string    { return c.User }
func (c click) time() time.Time { return c.At }

type visit struct {
	Clicks    int
	Purchased bool
}

func (v visit) add(c click) visit { return v.merge(visit{1, c.Page == "/checkout"}) }

// merge is needed because a click that arrives out of order can join two visits.
func (v visit) merge(other visit) visit {
	return visit{v.Clicks + other.Clicks, v.Purchased || other.Purchased}
}

func sessions(job *topology.Job) {
	visits := kafkaio.Read(job, "clicks", codec.JSON[click]).
		WithEventTime(click.time, time.Minute).
		KeyBy(click.user).
		Window(topology.Session(30 * time.Minute))
	kafkaio.Write(visits.Aggregate(visit.add, visit.merge), "visits", codec.JSON)
	kafkaio.Write(visits.Late(), "late-clicks", codec.JSON)
}

func main() { millrace.Main("sessions", sessions) }
