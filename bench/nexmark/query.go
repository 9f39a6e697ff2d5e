package nexmark

import (
	"fmt"
	"hash/maphash"
	"maps"
	"time"

	json "github.com/goccy/go-json"

	"github.com/millrace-go/millrace/codec"
	"github.com/millrace-go/millrace/kafkaio"
	"github.com/millrace-go/millrace/topology"
)

// Query is a job, with functions that check the output of any system that runs it.
type Query struct {
	// Build declares the job. Only q13 reads the topic in+".side", whose keys are numbers below SideRows.
	Build func(job *topology.Job, in, out string)
	// Model computes the expected results. The events must be in timestamp order.
	Model func(History) *Digest
	// Observe adds a JSON result to d. Results with the same upsert key must be added in order.
	Observe func(d *Digest, value []byte) error
}

// Queries maps each query's name to its definition.
var Queries = map[string]Query{
	"q0": newQuery(q0, model0), "q1": newQuery(q1, model1), "q2": newQuery(q2, model2), "q3": newQuery(q3, model3),
	"q4": newQuery(q4, model4), "q5": newQuery(q5, model5), "q6": newQuery(q6, model6), "q7": newQuery(q7, model7),
	"q8": newQuery(q8, model8), "q9": newQuery(q9, model9), "q11": newQuery(q11, model11), "q12": newQuery(q12, model12),
	"q13": newQuery(q13, model13), "q14": newQuery(q14, model14), "q15": newQuery(q15, model15), "q16": newQuery(q16, model16),
	"q17": newQuery(q17, model17), "q18": newQuery(q18, model18), "q19": newQuery(q19, model19), "q20": newQuery(q20, model20),
	"q21": newQuery(q21, model21), "q22": newQuery(q22, model22),
}

// source is a query's input topic.
type source struct {
	job   *topology.Job
	topic string
}

func (s source) events() topology.Stream[Event] {
	return kafkaio.Read(s.job, s.topic, codec.JSON[Event])
}

func (s source) timedEvents() topology.Stream[Event] {
	return s.events().WithEventTime(func(e Event) time.Time { return time.UnixMilli(e.At()) }, Disorder)
}

func selectEvents[T any](events topology.Stream[Event], field func(Event) *T) topology.Stream[T] {
	return events.
		Filter(func(e Event) bool { return field(e) != nil }).
		Map(func(e Event) T { return *field(e) })
}

func bids(events topology.Stream[Event]) topology.Stream[Bid] {
	return selectEvents(events, func(e Event) *Bid { return e.Bid })
}

func auctions(events topology.Stream[Event]) topology.Stream[Auction] {
	return selectEvents(events, func(e Event) *Auction { return e.Auction })
}

func people(events topology.Stream[Event]) topology.Stream[Person] {
	return selectEvents(events, func(e Event) *Person { return e.Person })
}

func newQuery[S topology.Flow[Row], Row any](build func(source) S, model func(History, func(Row))) Query {
	return Query{
		Build: func(job *topology.Job, in, out string) { kafkaio.Write(build(source{job, in}), out, codec.JSON) },
		Model: func(h History) *Digest {
			d := new(Digest)
			model(h, func(r Row) { addRow(d, r) })
			return d
		},
		Observe: func(d *Digest, value []byte) error {
			var r Row
			err := json.Unmarshal(value, &r)
			if err == nil {
				addRow(d, r)
			}
			return err
		},
	}
}

// Digest is an order-independent hash of a set of results.
type Digest struct {
	// Rows is the number of results, including updates.
	Rows   int64
	sum    uint64
	latest map[string]uint64
}

var seed = maphash.MakeSeed()

func addRow[Row any](d *Digest, r Row) {
	b, _ := json.Marshal(r) // strings and integers cannot fail
	d.Rows++
	upsert, ok := any(r).(interface{ upsertKey() string })
	if !ok {
		d.sum += maphash.Bytes(seed, b)
		return
	}
	if d.latest == nil {
		d.latest = map[string]uint64{}
	}
	d.latest[upsert.upsertKey()] = maphash.Bytes(seed, b)
}

// DescribeMismatch describes how got differs from d, or returns "". Only the last result of each upsert key counts.
func (d *Digest) DescribeMismatch(got *Digest) string {
	switch {
	case d.latest == nil && got.Rows != d.Rows:
		return fmt.Sprintf("got %d results, expected %d", got.Rows, d.Rows)
	case got.sum != d.sum:
		return "the result count matches, but the contents differ"
	case !maps.Equal(got.latest, d.latest):
		return fmt.Sprintf("the final results differ: got %d keys, expected %d", len(got.latest), len(d.latest))
	}
	return ""
}
