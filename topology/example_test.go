package topology_test

import (
	"errors"
	"fmt"
	"log"
	"strconv"
	"strings"
	"time"

	"github.com/millrace-go/millrace/internal/graph"
	"github.com/millrace-go/millrace/internal/plan"
	"github.com/millrace-go/millrace/internal/runtime/sim"
	"github.com/millrace-go/millrace/statestore"
	"github.com/millrace-go/millrace/topology"
)

// runToEnd replaces millrace.Run, so that the examples need no broker.
func runToEnd(job *topology.Job) {
	p, err := plan.Build((*graph.Job)(job), plan.Options{})
	if err == nil {
		err = p.Resolve(nil, nil)
	}
	if err != nil {
		log.Fatal(err)
	}
	s, err := sim.New(p, nil, 1, time.Now())
	if err == nil {
		err = errors.Join(s.RunUntilIdle(100), s.Close())
	}
	if err != nil {
		log.Fatal(err)
	}
}

// Purchase is the record type of the examples. Second is its event time, in Unix seconds.
type Purchase struct {
	Customer string
	Cents    int64
	Second   int64
}

func (p Purchase) Key() string     { return p.Customer }
func (p Purchase) Time() time.Time { return time.Unix(p.Second, 0) }

func ExampleStream_Map() {
	job := topology.NewJob("lengths")
	topology.FromSlice(job, []string{"kafka", "go"}).
		Map(func(word string) int { return len(word) }).
		Print()
	runToEnd(job)
	// Output:
	// 5
	// 2
}

func ExampleStream_FlatMap() {
	job := topology.NewJob("words")
	topology.FromSlice(job, []string{"to be", "", "or"}).FlatMap(strings.FieldsSeq).Print()
	runToEnd(job)
	// Output:
	// to
	// be
	// or
}

func ExampleStream_TryMap() {
	job := topology.NewJob("parse")
	numbers := topology.FromSlice(job, []string{"1", "two"}).TryMap(strconv.Atoi)
	numbers.Print()
	numbers.Failures().
		Map(func(f topology.Failure) string { return "rejected " + string(f.Input) }).
		Print()
	runToEnd(job)
	// Output:
	// 1
	// rejected two
}

// The key is carried separately from the value, so Map preserves it.
func ExampleStream_KeyBy() {
	job := topology.NewJob("by-customer")
	topology.FromSlice(job, []Purchase{{Customer: "ann", Cents: 250}, {Customer: "bob", Cents: 100}}).
		KeyBy(Purchase.Key).
		Map(func(p Purchase) int64 { return p.Cents }).
		Print()
	runToEnd(job)
	// Output:
	// ann	250
	// bob	100
}

func ExampleKeyedStream_Count() {
	job := topology.NewJob("word-count")
	topology.FromSlice(job, []string{"To be", "to do"}).
		FlatMap(strings.FieldsSeq).
		KeyBy(strings.ToLower).
		Count().
		Print()
	runToEnd(job)
	// Output:
	// to	1
	// be	1
	// to	2
	// do	1
}

func ExampleKeyedStream_Sum() {
	type Order struct {
		Buyer string
		Cents int64
	}
	job := topology.NewJob("spending")
	topology.FromSlice(job, []Order{{"ann", 250}, {"ann", 100}}).
		KeyBy(func(o Order) string { return o.Buyer }).
		Sum(func(o *Order) *int64 { return &o.Cents }).
		Unkeyed().
		Print()
	runToEnd(job)
	// Output:
	// {Buyer:ann Cents:250}
	// {Buyer:ann Cents:350}
}

// The third purchase is more than one TTL after the second, so it starts a new total.
func ExampleKeyedStream_Reduce() {
	job := topology.NewJob("recent-spending")
	topology.FromSlice(job, []Purchase{{"ann", 250, 0}, {"ann", 100, 30}, {"ann", 5, 100}}).
		WithEventTime(Purchase.Time, 0).
		KeyBy(Purchase.Key).
		Map(func(p Purchase) int64 { return p.Cents }).
		Reduce(func(total, cents int64) int64 { return total + cents }, topology.EventTTL(time.Minute)).
		Print()
	runToEnd(job)
	// Output:
	// ann	250
	// ann	350
	// ann	5
}

// Each heartbeat resets its device's timer, which fires after a minute without heartbeats.
func ExampleKeyedStream_Process() {
	type Heartbeat struct {
		Device string
		Second int64
	}
	detectSilence := func(c *topology.KeyedContext[string, string]) func(Heartbeat) error {
		deadline := statestore.NewValue[time.Time](c, "deadline")
		timeout := c.EventTimer("timeout", func(at time.Time) error {
			deadline.Clear()
			c.Emit(fmt.Sprint("silent at ", at.Unix()))
			return nil
		})
		return func(Heartbeat) error {
			if at, ok := deadline.Lookup(); ok {
				timeout.Delete(at)
			}
			deadline.Set(c.Time().Add(time.Minute))
			timeout.Set(deadline.Get())
			return nil
		}
	}

	job := topology.NewJob("silence")
	topology.FromSlice(job, []Heartbeat{{"pump", 0}, {"pump", 30}, {"fan", 100}}).
		WithEventTime(func(h Heartbeat) time.Time { return time.Unix(h.Second, 0) }, 0).
		KeyBy(func(h Heartbeat) string { return h.Device }).
		Process(detectSilence).
		Print()
	runToEnd(job)
	// Output:
	// pump	silent at 90
	// fan	silent at 160
}

func ExampleStream_Side() {
	const odd topology.Tag[string] = "odd"
	job := topology.NewJob("halve")
	halves := topology.FromSlice(job, []int{4, 5}).Process(func(c *topology.Context[int]) func(int) error {
		emitOdd := odd.Bind(c)
		return func(n int) error {
			if n%2 == 0 {
				c.Emit(n / 2)
			} else {
				emitOdd(fmt.Sprint(n, " is odd"))
			}
			return nil
		}
	})
	halves.Print()
	halves.Side(odd).Print()
	runToEnd(job)
	// Output:
	// 2
	// 5 is odd
}

func ExampleKeyedStream_Window() {
	job := topology.NewJob("purchases-per-minute")
	topology.FromSlice(job, []Purchase{{"ann", 250, 10}, {"ann", 100, 50}, {"ann", 5, 70}}).
		WithEventTime(Purchase.Time, 5*time.Second).
		KeyBy(Purchase.Key).
		Window(topology.Tumbling(time.Minute)).
		Count().
		Map(func(r topology.Result[string, int64]) string {
			return fmt.Sprintf("%d in [%d, %d)", r.Value, r.Start.Unix(), r.End.Unix())
		}).
		Print()
	runToEnd(job)
	// Output:
	// ann	2 in [0, 60)
	// ann	1 in [60, 120)
}

func ExampleWindowed_Aggregate() {
	type Mean struct{ Sum, Count int64 }
	add := func(m Mean, p Purchase) Mean { return Mean{m.Sum + p.Cents, m.Count + 1} }
	merge := func(a, b Mean) Mean { return Mean{a.Sum + b.Sum, a.Count + b.Count} }

	job := topology.NewJob("mean-purchase")
	topology.FromSlice(job, []Purchase{{"ann", 250, 10}, {"ann", 100, 50}, {"ann", 5, 70}}).
		WithEventTime(Purchase.Time, 5*time.Second).
		KeyBy(Purchase.Key).
		Window(topology.Tumbling(time.Minute)).
		Aggregate(add, merge).
		Map(func(r topology.Result[string, Mean]) int64 { return r.Value.Sum / r.Value.Count }).
		Print()
	runToEnd(job)
	// Output:
	// ann	175
	// ann	5
}

// The purchase at second 70 closes the first window, so the purchase at second 20 is late.
func ExampleWindowed_Late() {
	job := topology.NewJob("late-purchases")
	windows := topology.FromSlice(job, []Purchase{{"ann", 250, 10}, {"ann", 5, 70}, {"ann", 100, 20}}).
		WithEventTime(Purchase.Time, 5*time.Second).
		KeyBy(Purchase.Key).
		Window(topology.Tumbling(time.Minute))
	windows.SumOf(func(p Purchase) int64 { return p.Cents }).
		Map(func(r topology.Result[string, int64]) string { return fmt.Sprint("total ", r.Value) }).
		Print()
	windows.Late().
		Map(func(p Purchase) string { return fmt.Sprint("late ", p.Cents) }).
		Print()
	runToEnd(job)
	// Output:
	// ann	total 250
	// ann	late 100
	// ann	total 5
}

// Each purchase is joined with its customer's refunds in the following minute.
func ExampleKeyedStream_Interval() {
	type Refund struct {
		Customer string
		Second   int64
	}
	job := topology.NewJob("refunds")
	refunds := topology.FromSlice(job, []Refund{{"ann", 40}, {"bob", 200}}).
		WithName("refunds").
		WithEventTime(func(r Refund) time.Time { return time.Unix(r.Second, 0) }, 0).
		KeyBy(func(r Refund) string { return r.Customer })
	topology.FromSlice(job, []Purchase{{"ann", 250, 10}, {"bob", 100, 20}}).
		WithEventTime(Purchase.Time, 0).
		KeyBy(Purchase.Key).
		Interval(refunds, 0, time.Minute).
		LeftJoin(func(p Purchase, r *Refund) string {
			if r == nil {
				return "not refunded"
			}
			return fmt.Sprintf("refunded after %d s", r.Second-p.Second)
		}).
		Print()
	runToEnd(job)
	// Output:
	// ann	refunded after 30 s
	// bob	not refunded
}

// Each purchase is joined with the discount that applied at its event time.
func ExampleKeyedStream_AsOf() {
	type Discount struct {
		Customer string
		Percent  int64
		Second   int64
	}
	job := topology.NewJob("discounts")
	discounts := topology.FromSlice(job, []Discount{{"ann", 10, 0}, {"ann", 50, 60}}).
		WithName("discounts").
		WithEventTime(func(d Discount) time.Time { return time.Unix(d.Second, 0) }, 0).
		KeyBy(func(d Discount) string { return d.Customer })
	topology.FromSlice(job, []Purchase{{"ann", 200, 30}, {"ann", 200, 90}}).
		WithEventTime(Purchase.Time, 0).
		KeyBy(Purchase.Key).
		AsOf(topology.ToTable(discounts)).
		Join(func(p Purchase, d Discount) int64 { return p.Cents * (100 - d.Percent) / 100 }).
		Print()
	runToEnd(job)
	// Output:
	// ann	180
	// ann	100
}

func ExampleStream_Lookup() {
	type Customer struct{ Name, Country string }
	job := topology.NewJob("countries")
	customers := topology.FromSlice(job, []Customer{{"ann", "Norway"}}).
		WithName("customers").
		KeyBy(func(c Customer) string { return c.Name })
	topology.FromSlice(job, []Purchase{{Customer: "ann"}, {Customer: "bob"}}).
		Lookup(topology.ToTable(customers).Broadcast(), Purchase.Key, func(p Purchase, c *Customer) string {
			if c == nil {
				return p.Customer + " is unknown"
			}
			return p.Customer + " is in " + c.Country
		}).
		Print()
	runToEnd(job)
	// Output:
	// ann is in Norway
	// bob is unknown
}

func ExampleStream_ProcessBroadcast() {
	dropBanned := func(c *topology.Context[string], banned statestore.View[string, bool]) func(string) error {
		return func(word string) error {
			if _, ok := banned.Lookup(word); !ok {
				c.Emit(word)
			}
			return nil
		}
	}

	job := topology.NewJob("censor")
	banned := topology.FromSlice(job, []string{"spam"}).
		WithName("banned").
		Broadcast().
		FoldBroadcast(func(m *statestore.Map[string, bool], word string) error {
			m.Set(word, true)
			return nil
		})
	topology.FromSlice(job, []string{"spam", "eggs"}).ProcessBroadcast(banned, dropBanned).Print()
	runToEnd(job)
	// Output: eggs
}
