// Command shop is a job of about 500 lines and 20 record types, whose compile time is measured.
package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"slices"
	"strings"
	"time"

	"github.com/millrace-go/millrace"
	"github.com/millrace-go/millrace/codec"
	"github.com/millrace-go/millrace/kafkaio"
	"github.com/millrace-go/millrace/statestore"
	"github.com/millrace-go/millrace/topology"
)

const disorder = 5 * time.Second

func main() { millrace.Main("shop", buildJob) }

// inputs has the streams and tables that several parts of the job read.
type inputs struct {
	orders    topology.Stream[Order]
	payments  topology.Stream[Payment]
	customers topology.Table[string, Customer]
	products  topology.Table[string, Product]
}

func buildJob(job *topology.Job) {
	in := inputs{
		orders:    kafkaio.Read(job, "orders", codec.JSON[Order]).WithEventTime(func(o Order) time.Time { return o.At }, disorder),
		payments:  kafkaio.Read(job, "payments", codec.JSON[Payment]).WithEventTime(func(p Payment) time.Time { return p.At }, disorder),
		customers: kafkaio.ReadTable(job, "customers", codec.String, codec.JSON[Customer]),
		products:  kafkaio.ReadTable(job, "products", codec.String, codec.JSON[Product]),
	}
	sales := addSales(job, in)
	addRevenue(job, in, sales)
	addMargins(in)
	addDeliveries(job, in)
	addRefunds(job, in)
	addFraudAlerts(in)
	addVisits(job)
	addStock(job, in)
	addRatings(job)
	addSupport(job)
}

func addSales(job *topology.Job, in inputs) topology.KeyedStream[string, Sale] {
	coupons := kafkaio.Read(job, "coupons", codec.JSON[Coupon]).Broadcast().FoldBroadcast(storeCoupon)
	valid := in.orders.TryMap(validateOrder)
	kafkaio.Write(valid.Failures(), "invalid-orders", codec.JSON)
	discounted := valid.ProcessBroadcast(coupons, applyCoupons).WithName("coupons")

	orders := discounted.KeyBy(func(o Order) string { return o.ID }).WithName("orders-by-id")
	payments := in.payments.KeyBy(func(p Payment) string { return p.Order }).WithName("payments-by-order")
	pairs := orders.Interval(payments, 0, time.Hour)
	sales := pairs.LeftJoin(func(o Order, p *Payment) Sale { return Sale{o, p} }).WithName("sales")

	unpaid := sales.Filter(func(s Sale) bool { return s.Payment == nil })
	kafkaio.Write(unpaid.Map(func(s Sale) Alert { return Alert{s.Order.ID, "unpaid"} }), "alerts", codec.JSON)
	return sales.Filter(func(s Sale) bool { return s.Payment != nil })
}

func storeCoupon(coupons *statestore.Map[string, Coupon], coupon Coupon) error {
	if coupon.Percent == 0 {
		coupons.Delete(coupon.Code)
	} else {
		coupons.Set(coupon.Code, coupon)
	}
	return nil
}

func validateOrder(order Order) (Order, error) {
	if len(order.Lines) == 0 {
		return order, errors.New("the order has no lines")
	}
	for i, line := range order.Lines {
		if line.Quantity <= 0 {
			return order, fmt.Errorf("line %d has the quantity %d", i, line.Quantity)
		}
		order.Lines[i].Order = order.ID
	}
	return order, nil
}

func applyCoupons(c *topology.Context[Order], coupons statestore.View[string, Coupon]) func(Order) error {
	return func(order Order) error {
		if coupon, ok := coupons.Lookup(order.Coupon); ok {
			for i := range order.Lines {
				order.Lines[i].Cents -= order.Lines[i].Cents * coupon.Percent / 100
			}
		}
		c.Emit(order)
		return nil
	}
}

func addRevenue(job *topology.Job, in inputs, sales topology.KeyedStream[string, Sale]) {
	byCustomer := sales.KeyBy(func(s Sale) string { return s.Order.Customer }).WithName("sales-by-customer")
	located := byCustomer.Latest(in.customers).Join(func(s Sale, c Customer) LocalSale {
		return LocalSale{Order: s.Order.ID, Country: c.Country, Cents: s.Payment.Cents}
	}).WithName("located")

	rates := kafkaio.ReadTable(job, "rates", codec.String, codec.JSON[ExchangeRate]).
		WithEventTime(func(r ExchangeRate) time.Time { return r.At }, disorder)
	byCountry := located.KeyBy(func(s LocalSale) string { return s.Country }).WithName("sales-by-country")
	converted := byCountry.AsOf(rates).Join(func(s LocalSale, r ExchangeRate) LocalSale {
		s.Euros = float64(s.Cents) / 100 / r.PerEuro
		return s
	}).WithName("converted")

	hours := converted.Window(topology.Tumbling(time.Hour)).WithLateness(time.Minute)
	kafkaio.Write(hours.Late(), "late-sales", codec.JSON)
	revenue := hours.SumOf(func(s LocalSale) float64 { return s.Euros }).WithName("revenue")
	kafkaio.Write(revenue, "revenue", codec.JSON)

	largest := converted.MaxBy(func(s LocalSale) int64 { return s.Cents }, topology.LatestOnly).WithName("largest-sale")
	kafkaio.Write(largest, "largest-sales", codec.JSON)
}

func addMargins(in inputs) {
	lines := in.orders.FlatMap(func(o Order) iter.Seq[OrderLine] { return slices.Values(o.Lines) })
	margins := lines.Lookup(in.products.Broadcast(), func(l OrderLine) string { return l.Product }, computeMargin).WithName("margins")
	byCategory := margins.KeyBy(func(m Margin) string { return m.Category }).WithName("margins-by-category")
	totals := byCategory.Sum(func(m *Margin) *int64 { return &m.Cents }).WithName("margin-totals")
	kafkaio.Write(totals, "margins", codec.JSON)

	byProduct := lines.KeyBy(func(l OrderLine) string { return l.Product }).WithName("lines-by-product")
	sold := byProduct.Window(topology.Sliding(time.Hour, 5*time.Minute)).Count().WithName("sold")
	ranking := sold.Global().Window(topology.Tumbling(5*time.Minute)).Top(10, topology.ByValue[string, int64]).WithName("ranking")
	kafkaio.Write(ranking, "best-sellers", codec.JSON)
}

func computeMargin(line OrderLine, product *Product) Margin {
	if product == nil {
		return Margin{Category: "unknown"}
	}
	return Margin{product.Category, line.Quantity * (line.Cents - product.CostCents)}
}

func addDeliveries(job *topology.Job, in inputs) {
	shipments := kafkaio.Read(job, "shipments", codec.JSON[Shipment]).WithEventTime(func(s Shipment) time.Time { return s.At }, disorder)
	payments := in.payments.KeyBy(func(p Payment) string { return p.Order }).WithName("payments-to-ship")
	byOrder := shipments.KeyBy(func(s Shipment) string { return s.Order }).WithName("shipments-by-order")
	deliveries := payments.ProcessTwoInput(byOrder, trackShipments).WithName("deliveries")
	kafkaio.Write(deliveries.Side(overdueTag), "alerts", codec.JSON)

	byCarrier := deliveries.KeyBy(func(d Delivery) string { return d.Carrier }).WithName("deliveries-by-carrier")
	days := byCarrier.Window(topology.Days(1, time.UTC))
	kafkaio.Write(days.ProcessWindow(emitMedianDelay).WithName("median-delay"), "delays", codec.JSON)
}

const overdueTag topology.Tag[Alert] = "overdue"

func trackShipments(c *topology.KeyedContext[string, Delivery]) (func(Payment) error, func(Shipment) error) {
	pending := statestore.NewValue[Payment](c, "pending")
	emitOverdue := overdueTag.Bind(c)
	deadline := c.EventTimer("deadline", func(time.Time) error {
		if _, ok := pending.Lookup(); ok {
			emitOverdue(Alert{c.Key(), "not shipped"})
			pending.Clear()
		}
		return nil
	})
	handlePayment := func(payment Payment) error {
		pending.Set(payment)
		deadline.Set(payment.At.Add(48 * time.Hour))
		return nil
	}
	handleShipment := func(shipment Shipment) error {
		if payment, ok := pending.Lookup(); ok {
			c.Emit(Delivery{shipment.Carrier, shipment.At.Sub(payment.At)})
			pending.Clear()
		}
		return nil
	}
	return handlePayment, handleShipment
}

func emitMedianDelay(c *topology.WindowContext[string, Delivery], deliveries []Delivery) error {
	slices.SortFunc(deliveries, func(a, b Delivery) int { return cmp.Compare(a.Delay, b.Delay) })
	c.Emit(deliveries[len(deliveries)/2])
	return nil
}

func addRefunds(job *topology.Job, in inputs) {
	refunds := kafkaio.Read(job, "refunds", codec.JSON[Refund]).WithEventTime(func(r Refund) time.Time { return r.At }, disorder)
	byOrder := refunds.KeyBy(func(r Refund) string { return r.Order }).WithName("refunds-by-order")
	orders := in.orders.KeyBy(func(o Order) string { return o.ID }).WithName("orders-to-refund")
	sameDay := byOrder.SameWindow(orders, topology.Days(1, time.UTC)).Join(func(r Refund, o Order) Alert {
		return Alert{o.Customer, fmt.Sprintf("refunded %d of %d cents on the day of the order", r.Cents, o.getTotalCents())}
	}).WithName("same-day-refunds")
	kafkaio.Write(sameDay, "alerts", codec.JSON)

	byReason := refunds.KeyBy(func(r Refund) string { return strings.ToLower(r.Reason) }).WithName("refunds-by-reason")
	kafkaio.Write(byReason.Count().WithName("refund-reasons"), "refund-reasons", codec.JSON)
}

func addFraudAlerts(in inputs) {
	byCard := in.payments.KeyBy(func(p Payment) string { return p.Card }).WithName("payments-by-card")
	alerts := byCard.Process(detectBursts).WithName("bursts")
	kafkaio.Write(alerts.MapAsync(describeAlert, topology.Async{InFlight: 10}), "alerts", codec.JSON)
}

const maxPaymentsPerMinute = 5

func detectBursts(c *topology.KeyedContext[string, Alert]) func(Payment) error {
	recent := statestore.NewList[Payment](c, "recent").WithEventTTL(time.Minute)
	orderCounts := statestore.NewMap[string, int](c, "orders").WithEventTTL(time.Hour)
	return func(payment Payment) error {
		recent.Append(payment)
		orderCounts.Set(payment.Order, orderCounts.Get(payment.Order)+1)
		if orderCounts.Get(payment.Order) > 1 {
			c.Emit(Alert{payment.Order, "paid twice"})
		}
		if len(slices.Collect(recent.All())) > maxPaymentsPerMinute {
			c.Emit(Alert{c.Key(), "too many payments"})
			recent.Clear()
		}
		return nil
	}
}

func describeAlert(ctx context.Context, alert Alert) (Alert, error) {
	alert.Reason = "possible fraud: " + alert.Reason
	return alert, ctx.Err()
}

func addVisits(job *topology.Job) {
	views := kafkaio.Read(job, "views", codec.JSON[PageView]).WithEventTime(func(v PageView) time.Time { return v.At }, disorder)
	pages := views.Filter(func(v PageView) bool { return !strings.HasPrefix(v.Path, "/static/") })
	byVisitor := pages.KeyBy(func(v PageView) string { return v.Visitor }).WithName("views-by-visitor")
	visits := byVisitor.Window(topology.Session(30*time.Minute)).Aggregate(addPageView, mergeVisits).WithName("visits")
	kafkaio.Write(visits, "visits", codec.JSON)

	byOutcome := visits.KeyBy(func(r topology.Result[string, Visit]) bool { return r.Value.HasCheckout }).WithName("visits-by-outcome")
	longest := byOutcome.Window(topology.Tumbling(time.Hour)).MaxOf(func(r topology.Result[string, Visit]) int {
		return r.Value.PageCount
	}).WithName("longest-visit")
	kafkaio.Write(longest, "longest-visits", codec.JSON)
}

func addPageView(visit Visit, view PageView) Visit {
	return mergeVisits(visit, Visit{PageCount: 1, HasCheckout: view.Path == "/checkout"})
}

func mergeVisits(a, b Visit) Visit {
	return Visit{a.PageCount + b.PageCount, a.HasCheckout || b.HasCheckout}
}

func addStock(job *topology.Job, in inputs) {
	changes := kafkaio.Read(job, "stock-changes", codec.JSON[StockChange])
	byLocation := changes.KeyBy(func(s StockChange) stockKey { return stockKey{s.Product, s.Warehouse} }).WithName("stock-by-location")
	levels := byLocation.Reduce(func(level, change StockChange) StockChange {
		level.Delta += change.Delta
		return level
	}).WithName("stock-levels")
	negative := levels.Filter(func(level StockChange) bool { return level.Delta < 0 })
	kafkaio.Write(negative.MapKeyed(func(key stockKey, _ StockChange) Alert {
		return Alert{key.Product, "negative stock in " + key.Warehouse}
	}), "alerts", codec.JSON)

	byProduct := changes.KeyBy(func(s StockChange) string { return s.Product }).WithName("stock-by-product")
	totals := byProduct.Fold(func(total int64, s StockChange) int64 { return total + s.Delta }).WithName("stock-totals")
	listings := in.products.LeftJoinTables(topology.ToTable(totals), newListing).WithName("listings")
	kafkaio.WriteTable(listings, "listings", codec.String, codec.JSON)
}

func newListing(product Product, stock *int64) Listing {
	listing := Listing{Title: product.Title}
	if stock != nil {
		listing.Stock = *stock
	}
	return listing
}

func addRatings(job *topology.Job) {
	reviews := kafkaio.Read(job, "reviews", codec.JSON[Review]).Filter(func(r Review) bool { return r.Stars >= 1 && r.Stars <= 5 })
	byProduct := reviews.KeyBy(func(r Review) string { return r.Product }).WithName("reviews-by-product")
	ratings := byProduct.Fold(func(rating Rating, r Review) Rating {
		return Rating{rating.StarSum + r.Stars, rating.ReviewCount + 1}
	}, topology.LatestOnly).WithName("ratings")
	kafkaio.WriteKeyed(ratings, "ratings", codec.String, codec.JSON)

	worst := byProduct.Window(topology.TumblingCount(100)).MinBy(func(a, b Review) int { return a.Stars - b.Stars }).WithName("worst-review")
	kafkaio.WriteFunc(worst, codec.JSON[Review], func(r topology.Result[string, Review]) (Review, kafkaio.Envelope) {
		return r.Value, kafkaio.Envelope{Topic: "worst-reviews", Key: []byte(r.Key)}
	})
}
