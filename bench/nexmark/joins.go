package nexmark

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/millrace-go/millrace/statestore"
	"github.com/millrace-go/millrace/topology"
)

// q3 finds who sells in one category from three states.
func q3(s source) topology.KeyedStream[int64, localListing] {
	events := s.events()
	listings := auctions(events).
		Filter(func(a Auction) bool { return a.Category == firstCategory }).
		Map(func(a Auction) [2]int64 { return [2]int64{a.Seller, a.ID} })
	sellers := people(events).
		Filter(func(p Person) bool { return p.State == "OR" || p.State == "ID" || p.State == "CA" }).
		Map(func(p Person) Person { return Person{ID: p.ID, Name: p.Name, City: p.City, State: p.State} })
	return listings.
		KeyBy(func(a [2]int64) int64 { return a[0] }).
		SameKey(sellers.KeyBy(func(p Person) int64 { return p.ID })).
		Join(func(a [2]int64, p Person) localListing { return localListing{p.Name, p.City, p.State, a[1]} })
}

// keyByAuction keys auctions and bids by auction ID.
func keyByAuction(events topology.Stream[Event]) topology.KeyedStream[int64, Event] {
	return events.
		Filter(func(e Event) bool { return e.Person == nil }).
		KeyBy(func(e Event) int64 {
			if e.Bid != nil {
				return e.Bid.Auction
			}
			return e.Auction.ID
		})
}

// compareBids orders bids by price, and then prefers the earlier and the lower bidder.
func compareBids(a, b Bid) int {
	return cmp.Or(cmp.Compare(a.Price, b.Price), cmp.Compare(b.At, a.At), cmp.Compare(b.Bidder, a.Bidder))
}

// emitWinningBid emits an auction's best bid when it closes.
func emitWinningBid(c *topology.KeyedContext[int64, auctionBid]) func(Event) error {
	auctionState := statestore.NewValue[Auction](c, "auction")
	best := statestore.NewValue[Bid](c, "best")
	// A bid may arrive before its auction, but not later than the watermark.
	early := statestore.NewList[Bid](c, "early")
	considerBid := func(a Auction, b Bid) {
		if old, ok := best.Lookup(); a.At <= b.At && b.At <= a.Expires && (!ok || compareBids(b, old) > 0) {
			best.Set(b)
		}
	}
	closeTimer := c.EventTimer("closes", func(time.Time) error {
		if b, ok := best.Lookup(); ok {
			c.Emit(auctionBid{auctionState.Get(), b})
		}
		auctionState.Clear()
		best.Clear()
		return nil
	})
	expiryTimer := c.EventTimer("forget", func(at time.Time) error {
		waiting := slices.Collect(early.All())
		early.Clear()
		for _, b := range waiting {
			if b.At > at.UnixMilli() {
				early.Append(b)
			}
		}
		return nil
	})
	return func(e Event) error {
		switch a, known := auctionState.Lookup(); {
		case e.Auction != nil:
			auctionState.Set(*e.Auction)
			closeTimer.Set(time.UnixMilli(e.Auction.Expires))
			for b := range early.All() {
				considerBid(*e.Auction, b)
			}
			early.Clear()
		case known:
			considerBid(a, *e.Bid)
		default:
			early.Append(*e.Bid)
			expiryTimer.Set(c.Time().Truncate(time.Second).Add(time.Second))
		}
		return nil
	}
}

// q9 finds each auction's winning bid.
func q9(s source) topology.KeyedStream[int64, auctionBid] {
	return keyByAuction(s.timedEvents()).Process(emitWinningBid).WithName("winners")
}

type sale struct{ Auction, Seller, Category, Price int64 }

// computeSales is q9 on only the fields that a price depends on.
func computeSales(s source) topology.KeyedStream[int64, sale] {
	projected := s.timedEvents().Map(func(e Event) Event {
		if a := e.Auction; a != nil {
			e.Auction = &Auction{ID: a.ID, At: a.At, Expires: a.Expires, Seller: a.Seller, Category: a.Category}
		} else if b := e.Bid; b != nil {
			e.Bid = &Bid{Auction: b.Auction, Price: b.Price, At: b.At}
		}
		return e
	})
	return keyByAuction(projected).
		Process(emitWinningBid).WithName("winners").
		Map(func(w auctionBid) sale {
			return sale{w.Auction.ID, w.Auction.Seller, w.Auction.Category, w.Bid.Price}
		})
}

// q4 keeps the mean winning price of each category.
func q4(s source) topology.KeyedStream[int64, categoryMean] {
	return computeSales(s).
		KeyBy(func(s sale) int64 { return s.Category }).
		Fold(func(m categoryMean, s sale) categoryMean {
			return categoryMean{s.Category, m.Sales + 1, m.Sum + s.Price, (m.Sum + s.Price) / (m.Sales + 1)}
		})
}

// q6 gives, at each sale, the mean price of the seller's last ten.
func q6(s source) topology.KeyedStream[int64, sellerMean] {
	return computeSales(s).KeyBy(func(s sale) int64 { return s.Seller }).Process(emitSellerMeans)
}

func emitSellerMeans(c *topology.KeyedContext[int64, sellerMean]) func(sale) error {
	// Sales arrive from several tasks, so they are buffered and processed in event-time order.
	pendingSales := statestore.NewMap[int64, map[int64]int64](c, "due")
	last := statestore.NewValue[[]int64](c, "last")
	timer := c.EventTimer("sold", func(at time.Time) error {
		prices := last.Get()
		sold := pendingSales.Get(at.UnixMilli())
		for _, auction := range slices.Sorted(maps.Keys(sold)) {
			prices = append(slices.Clone(prices[max(len(prices)-9, 0):]), sold[auction])
			var sum int64
			for _, p := range prices {
				sum += p
			}
			c.Emit(sellerMean{c.Key(), auction, sum / int64(len(prices))})
		}
		last.Set(prices)
		pendingSales.Delete(at.UnixMilli())
		return nil
	})
	return func(s sale) error {
		sold := map[int64]int64{s.Auction: s.Price}
		maps.Copy(sold, pendingSales.Get(c.Time().UnixMilli()))
		pendingSales.Set(c.Time().UnixMilli(), sold)
		timer.Set(c.Time())
		return nil
	}
}

// q20 joins every bid in one category to its auction.
func q20(s source) topology.KeyedStream[int64, auctionBid] {
	projected := s.events().Map(func(e Event) Event {
		// For an auction in another category only the ID is needed, to discard its bids.
		if a := e.Auction; a != nil && a.Category != firstCategory {
			e.Auction = &Auction{ID: a.ID}
		}
		return e
	})
	return keyByAuction(projected).Process(joinBidsToAuction)
}

func joinBidsToAuction(c *topology.KeyedContext[int64, auctionBid]) func(Event) error {
	auction := statestore.NewValue[Auction](c, "auction")
	early := statestore.NewList[Bid](c, "early")
	emitMatch := func(a Auction, b Bid) {
		if a.Category == firstCategory {
			c.Emit(auctionBid{a, b})
		}
	}
	return func(e Event) error {
		switch a, known := auction.Lookup(); {
		case e.Auction != nil:
			auction.Set(*e.Auction)
			for b := range early.All() {
				emitMatch(*e.Auction, b)
			}
			early.Clear()
		case known:
			emitMatch(a, *e.Bid)
		default:
			early.Append(*e.Bid)
		}
		return nil
	}
}
