// Millrace implements the streaming benchmark's workloads on the public API, with default settings.
// PROFILE names a file for a CPU profile.
package main

import (
	"cmp"
	"os"
	"time"

	"github.com/millrace-go/millrace"
	"github.com/millrace-go/millrace/bench/bids"
	"github.com/millrace-go/millrace/bench/internal/harness"
	"github.com/millrace-go/millrace/bench/nexmark"
	"github.com/millrace-go/millrace/codec"
	"github.com/millrace-go/millrace/kafkaio"
	"github.com/millrace-go/millrace/statestore"
	"github.com/millrace-go/millrace/topology"
)

var workloads = map[string]func(in topology.Stream[bids.Bid], out string){
	"map": func(in topology.Stream[bids.Bid], out string) {
		converted := in.Map(func(b bids.Bid) bids.Bid {
			b.Price = bids.ConvertPrice(b.Price)
			return b
		})
		kafkaio.Write(converted, out, codec.JSON)
	},
	"count": func(in topology.Stream[bids.Bid], out string) { kafkaio.Write(sumByBidder(in), out, codec.JSON) },
	"dedup": func(in topology.Stream[bids.Bid], out string) {
		unique := in.KeyBy(func(b bids.Bid) string { return b.ID }).Process(emitFirstPerID)
		kafkaio.Write(unique, out, codec.JSON)
	},
	"window": func(in topology.Stream[bids.Bid], out string) {
		countAuctions(in, topology.Tumbling(bids.TumblingSize*time.Millisecond), out)
	},
	"sliding": func(in topology.Stream[bids.Bid], out string) {
		countAuctions(in, topology.Sliding(bids.SlidingSize*time.Millisecond, bids.Slide*time.Millisecond), out)
	},
	"sessions": func(in topology.Stream[bids.Bid], out string) {
		sessions := countBy(in, func(b bids.Bid) int64 { return b.Bidder }, topology.Session(bids.SessionGap*time.Millisecond)).
			Map(func(r topology.Result[int64, int64]) bids.Session {
				return bids.Session{Bidder: r.Key, Start: r.Start.UnixMilli(), Count: r.Value}
			})
		kafkaio.Write(sessions, out, codec.JSON)
	},
	"join": func(in topology.Stream[bids.Bid], out string) {
		type offer struct{ Bidder, Price, TS int64 }
		offers := withEventTime(in).Map(func(b bids.Bid) offer { return offer{b.Bidder, b.Price, b.TS} })
		keyedSide := func(parity int64) topology.KeyedStream[int64, offer] {
			return offers.
				Filter(func(o offer) bool { return o.Price%2 == parity }).
				KeyBy(func(o offer) int64 { return o.Bidder })
		}
		pairs := keyedSide(0).
			Interval(keyedSide(1), -bids.JoinBound*time.Millisecond, bids.JoinBound*time.Millisecond).
			Join(func(even, odd offer) bids.Pair {
				return bids.Pair{Bidder: even.Bidder, Even: even.Price, EvenTS: even.TS, Odd: odd.Price, OddTS: odd.TS}
			})
		kafkaio.Write(pairs, out, codec.JSON)
	},
}

func sumByBidder(in topology.Stream[bids.Bid]) topology.KeyedStream[int64, bids.BidderTotals] {
	return in.
		Map(func(b bids.Bid) bids.BidderTotals {
			return bids.BidderTotals{Bidder: b.Bidder, Count: 1, Total: b.Price, TS: b.TS}
		}).
		KeyBy(func(t bids.BidderTotals) int64 { return t.Bidder }).
		Reduce(func(sum, t bids.BidderTotals) bids.BidderTotals {
			t.Count += sum.Count
			t.Total += sum.Total
			return t
		})
}

func withEventTime(in topology.Stream[bids.Bid]) topology.Stream[bids.Bid] {
	return in.WithEventTime(func(b bids.Bid) time.Time { return time.UnixMilli(b.TS) }, bids.Disorder*time.Millisecond)
}

// countBy sends only the key through the repartition, as the peers do.
func countBy(in topology.Stream[bids.Bid], key func(bids.Bid) int64, windows topology.Assigner) topology.KeyedStream[int64, topology.Result[int64, int64]] {
	return withEventTime(in).
		Map(key).
		KeyBy(func(k int64) int64 { return k }).
		Window(windows).
		Count()
}

func countAuctions(in topology.Stream[bids.Bid], windows topology.Assigner, out string) {
	counts := countBy(in, func(b bids.Bid) int64 { return b.Auction }, windows).
		Map(func(r topology.Result[int64, int64]) bids.Count {
			return bids.Count{Auction: r.Key, Start: r.Start.UnixMilli(), Count: r.Value}
		})
	kafkaio.Write(counts, out, codec.JSON)
}

func emitFirstPerID(c *topology.KeyedContext[string, bids.Bid]) func(bids.Bid) error {
	seen := statestore.NewValue[bool](c, "seen")
	return func(b bids.Bid) error {
		if !seen.Get() {
			seen.Set(true)
			c.Emit(b)
		}
		return nil
	}
}

func main() {
	defer harness.StartProfile()()
	os.Args = append(os.Args, "-brokers", os.Getenv("BROKER"), "-state-dir", os.Getenv("STATE_DIR"), "-registry", os.Getenv("REGISTRY"),
		"-standbys", cmp.Or(os.Getenv("STANDBYS"), "0"))
	millrace.Main(os.Getenv("APP"), func(job *topology.Job) {
		if q, ok := nexmark.Queries[os.Getenv("WORKLOAD")]; ok {
			q.Build(job, os.Getenv("IN"), os.Getenv("OUT"))
			return
		}
		if os.Getenv("REGISTRY") != "" {
			kafkaio.Write(sumByBidder(kafkaio.Read(job, os.Getenv("IN"), codec.Avro[bids.Bid])), os.Getenv("OUT"), codec.Avro)
			return
		}
		workloads[os.Getenv("WORKLOAD")](kafkaio.Read(job, os.Getenv("IN"), codec.JSON[bids.Bid]), os.Getenv("OUT"))
	})
}
