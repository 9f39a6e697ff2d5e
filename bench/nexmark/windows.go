package nexmark

import (
	"cmp"
	"time"

	"github.com/millrace-go/millrace/topology"
)

const (
	window = 10 * time.Second
	hop    = 2 * time.Second
)

func auctionOf(b Bid) int64 { return b.Auction }
func bidderOf(b Bid) int64  { return b.Bidder }
func identity[T any](v T) T { return v }

type count = topology.Result[int64, int64]

func countBy(in topology.Stream[Bid], key func(Bid) int64, windows topology.Assigner) topology.KeyedStream[int64, count] {
	return in.Map(key).KeyBy(identity).Window(windows).Count().WithName("counts")
}

func toWindowCount(c count) windowCount {
	return windowCount{c.Key, c.Value, c.Start.UnixMilli(), c.End.UnixMilli()}
}

// q5 finds the auctions with the most bids in the last 10 s, every 2 s.
func q5(s source) topology.GlobalStream[windowCount] {
	return countBy(bids(s.timedEvents()), auctionOf, topology.Sliding(window, hop)).
		Global().
		Window(topology.Tumbling(hop)).
		Greatest(topology.ByValue).
		Map(toWindowCount)
}

// q7 finds the highest bids of each 10 s.
func q7(s source) topology.GlobalStream[bidRow] {
	return bids(s.timedEvents()).
		Map(toBidRow).
		Global().
		Window(topology.Tumbling(window)).
		Greatest(func(a, b bidRow) int { return cmp.Compare(a.Price, b.Price) })
}

// q8 finds the people who joined and opened an auction in the same 10 s.
func q8(s source) topology.KeyedStream[int64, newSeller] {
	type activity struct {
		ID    int64
		Name  string // set if the person registered in the window
		Sells bool
	}
	events := s.timedEvents()
	joined := people(events).Map(func(p Person) activity { return activity{ID: p.ID, Name: p.Name} })
	listed := auctions(events).Map(func(a Auction) activity { return activity{ID: a.Seller, Sells: true} })
	merge := func(a, b activity) activity { return activity{Name: cmp.Or(a.Name, b.Name), Sells: a.Sells || b.Sells} }
	return joined.Union(listed).
		KeyBy(func(a activity) int64 { return a.ID }).
		Window(topology.Tumbling(window)).
		Aggregate(merge, merge).
		Filter(func(r topology.Result[int64, activity]) bool { return r.Value.Name != "" && r.Value.Sells }).
		Map(func(r topology.Result[int64, activity]) newSeller {
			return newSeller{r.Key, r.Value.Name, r.Start.UnixMilli()}
		})
}

// q11 counts the bids in each bidder's sessions.
func q11(s source) topology.KeyedStream[int64, windowCount] {
	return countBy(bids(s.timedEvents()), bidderOf, topology.Session(window)).Map(toWindowCount)
}

// q12 counts each bidder's bids in each 10 s of the wall clock.
func q12(s source) topology.KeyedStream[int64, windowCount] {
	return countBy(bids(s.events()), bidderOf, topology.Tumbling(window).ByClock()).Map(toWindowCount)
}
