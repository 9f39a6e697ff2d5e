package nexmark

import (
	"cmp"
	"slices"
	"time"

	"github.com/millrace-go/millrace/statestore"
	"github.com/millrace-go/millrace/topology"
)

func dayOf(b Bid) string { return time.UnixMilli(b.At).UTC().Format(time.DateOnly) }

// ranksOf returns the indexes of the two counters that price increments: the total, and its price rank.
func ranksOf(price int64) [2]int {
	switch {
	case price < 10_000:
		return [2]int{0, 1}
	case price < 1_000_000:
		return [2]int{0, 2}
	}
	return [2]int{0, 3}
}

func projectBids(s source) topology.Stream[Bid] {
	return bids(s.events()).Map(func(b Bid) Bid {
		b.URL = ""
		b.Extra = ""
		return b
	})
}

type channelDay struct{ Channel, Day string }

// countDistinct counts the bids, bidders and auctions of each key.
func countDistinct(c *topology.KeyedContext[channelDay, dailyStats]) func(Bid) error {
	totals := statestore.NewValue[dailyStats](c, "totals")
	bidders := statestore.NewMap[int64, [4]bool](c, "bidders")
	auctions := statestore.NewMap[int64, [4]bool](c, "auctions")
	markSeen := func(seen *statestore.Map[int64, [4]bool], id int64, ranks [2]int, counts *[4]int64) {
		in := seen.Get(id)
		for _, rank := range ranks {
			if !in[rank] {
				in[rank] = true
				counts[rank]++
				seen.Set(id, in)
			}
		}
	}
	return func(b Bid) error {
		t := totals.Get()
		ranks := ranksOf(b.Price)
		key := c.Key()
		t.Channel = key.Channel
		t.Day = key.Day
		if t.Channel != "" {
			t.Minute = max(t.Minute, time.UnixMilli(b.At).UTC().Format("15:04"))
		}
		t.Bids[0]++
		t.Bids[ranks[1]]++
		markSeen(bidders, b.Bidder, ranks, &t.Bidders)
		markSeen(auctions, b.Auction, ranks, &t.Auctions)
		totals.Set(t)
		c.Emit(t)
		return nil
	}
}

// q15 keeps each day's distinct counts.
func q15(s source) topology.KeyedStream[channelDay, dailyStats] {
	return projectBids(s).
		KeyBy(func(b Bid) channelDay { return channelDay{Day: dayOf(b)} }).
		Process(countDistinct)
}

// q16 keeps the distinct counts per channel and day.
func q16(s source) topology.KeyedStream[channelDay, dailyStats] {
	return projectBids(s).
		KeyBy(func(b Bid) channelDay { return channelDay{b.Channel, dayOf(b)} }).
		Process(countDistinct)
}

type dayKey struct {
	Auction int64
	Day     string
}

// q17 keeps the statistics of each auction's prices, by day.
func q17(s source) topology.KeyedStream[dayKey, auctionDay] {
	return projectBids(s).
		KeyBy(func(b Bid) dayKey { return dayKey{b.Auction, dayOf(b)} }).
		Fold(func(t auctionDay, b Bid) auctionDay {
			if t.Bids[0] == 0 {
				t.Auction, t.Day, t.Min = b.Auction, dayOf(b), b.Price
			}
			for _, rank := range ranksOf(b.Price) {
				t.Bids[rank]++
			}
			t.Min = min(t.Min, b.Price)
			t.Max = max(t.Max, b.Price)
			t.Sum += b.Price
			t.Mean = t.Sum / t.Bids[0]
			return t
		})
}

// q18 gives, at each bid, its bidder's last on that auction. Of two in one millisecond, that is the higher.
func q18(s source) topology.KeyedStream[[2]int64, lastBid] {
	return bids(s.events()).
		Map(func(b Bid) lastBid { return lastBid(b) }).
		KeyBy(func(b lastBid) [2]int64 { return [2]int64{b.Bidder, b.Auction} }).
		Reduce(func(last, b lastBid) lastBid {
			if cmp.Or(cmp.Compare(b.At, last.At), cmp.Compare(b.Price, last.Price), cmp.Compare(b.Extra, last.Extra)) > 0 {
				return b
			}
			return last
		})
}

// q19 gives an auction's ten highest bids whenever they change.
func q19(s source) topology.KeyedStream[int64, topTen] {
	return bids(s.events()).KeyBy(auctionOf).Process(emitTopTen)
}

func emitTopTen(c *topology.KeyedContext[int64, topTen]) func(Bid) error {
	top := statestore.NewValue[topTen](c, "top")
	return func(b Bid) error {
		old := top.Get()
		if rank, _ := slices.BinarySearchFunc(old, b, func(a, b Bid) int { return compareBids(b, a) }); rank < 10 {
			top.Set(slices.Concat(old[:rank], topTen{b}, old[rank:min(len(old), 9)]))
			c.Emit(top.Get())
		}
		return nil
	}
}
