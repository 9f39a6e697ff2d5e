// Trending reads views of items from the topic "views". Every five minutes it writes the three items that were
// viewed most in the last ten to "trending".
//
//	go run ./examples/trending -dev -feed views=examples/trending/views.jsonl
package main

import (
	"cmp"
	"time"

	"github.com/millrace-go/millrace"
	"github.com/millrace-go/millrace/codec"
	"github.com/millrace-go/millrace/kafkaio"
	"github.com/millrace-go/millrace/topology"
)

const windowSize, slide = 10 * time.Minute, 5 * time.Minute

type view struct {
	Item string
	At   time.Time
}

func (v view) item() string    { return v.Item }
func (v view) time() time.Time { return v.At }

type count = topology.Result[string, int64]

// byViews breaks ties by name, so that the ranking does not depend on which count arrives first.
func byViews(a, b count) int { return cmp.Or(topology.ByValue(a, b), cmp.Compare(b.Key, a.Key)) }

type ranking struct {
	Until time.Time
	Items []rankedItem
}

type rankedItem struct {
	Item  string
	Views int64
}

func toRanking(top topology.Result[struct{}, []count]) ranking {
	c := ranking{Until: top.End}
	for _, n := range top.Value {
		c.Items = append(c.Items, rankedItem{n.Key, n.Value})
	}
	return c
}

func trending(job *topology.Job) {
	counts := kafkaio.Read(job, "views", codec.JSON[view]).
		WithEventTime(view.time, 10*time.Second).
		KeyBy(view.item).
		Window(topology.Sliding(windowSize, slide)).
		Count().WithName("counts")
	// A count has its window's last instant as its time, so one tumbling slide holds one sliding window's counts.
	rankings := counts.Global().
		Window(topology.Tumbling(slide)).
		Top(3, byViews).WithName("top").
		Map(toRanking)
	kafkaio.Write(rankings, "trending", codec.JSON)
}

func main() { millrace.Main("trending", trending) }
