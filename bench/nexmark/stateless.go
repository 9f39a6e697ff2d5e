package nexmark

import (
	"regexp"
	"strings"
	"time"

	"github.com/millrace-go/millrace/codec"
	"github.com/millrace-go/millrace/kafkaio"
	"github.com/millrace-go/millrace/topology"
)

func toBidRow(b Bid) bidRow { return bidRow{b.Auction, b.Bidder, b.Price, b.At, b.Extra} }

// q0 copies the bids.
func q0(s source) topology.Stream[bidRow] { return bids(s.events()).Map(toBidRow) }

// q1 converts their prices to euros.
func q1(s source) topology.Stream[bidRow] {
	return q0(s).Map(func(o bidRow) bidRow {
		o.Price = o.Price * 908 / 1000
		return o
	})
}

// q2 keeps the bids on some auctions.
func q2(s source) topology.Stream[auctionPrice] {
	return bids(s.events()).
		Filter(func(b Bid) bool { return b.Auction%123 == 0 }).
		Map(func(b Bid) auctionPrice { return auctionPrice{b.Auction, b.Price} })
}

// SideRows is the size of the table that q13 looks in.
const SideRows = 10_000

// q13 enriches bids from a fixed table.
func q13(s source) topology.Stream[enrichedBid] {
	side := kafkaio.ReadTable(s.job, s.topic+".side", codec.JSON[int64], codec.String).Broadcast()
	return q0(s).Lookup(side,
		func(o bidRow) int64 { return o.Auction % SideRows },
		func(o bidRow, value *string) enrichedBid { return enrichedBid{o, *value} })
}

// q14 classifies expensive bids by time of day.
func q14(s source) topology.Stream[timeOfDay] {
	return q1(s).
		Filter(func(o bidRow) bool { return o.Price > 1_000_000 && o.Price < 50_000_000 }).
		Map(func(o bidRow) timeOfDay {
			part := "otherTime"
			switch hour := time.UnixMilli(o.At).UTC().Hour(); {
			case hour >= 8 && hour <= 18:
				part = "dayTime"
			case hour <= 6 || hour >= 20:
				part = "nightTime"
			}
			return timeOfDay{o, part, strings.Count(o.Extra, "c")}
		})
}

var (
	knownChannels = map[string]string{"apple": "0", "google": "1", "facebook": "2", "baidu": "3"}
	channelID     = regexp.MustCompile(`(?:&|^)channel_id=([^&]*)`)
)

// q21 finds the id of each bid's channel.
func q21(s source) topology.Stream[bidSource] {
	return bids(s.events()).
		Map(func(b Bid) bidSource {
			t := bidSource{b.Auction, b.Bidder, b.Price, b.Channel, nil}
			if id, ok := knownChannels[strings.ToLower(b.Channel)]; ok {
				t.Parts = []string{id}
			} else if match := channelID.FindStringSubmatch(b.URL); match != nil {
				t.Parts = match[1:]
			}
			return t
		}).
		Filter(func(t bidSource) bool { return t.Parts != nil })
}

// q22 extracts the directories from each bid's URL.
func q22(s source) topology.Stream[bidSource] {
	return bids(s.events()).Map(func(b Bid) bidSource {
		return bidSource{b.Auction, b.Bidder, b.Price, b.Channel, strings.Split(b.URL, "/")[3:6]}
	})
}
