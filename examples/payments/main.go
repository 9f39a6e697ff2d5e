// Payments joins the topics "orders" and "payments". It writes to "settlements" each payment that came within an
// hour of its order, and each order for which none did, once that hour has passed.
//
//	go run ./examples/payments -dev -feed orders=examples/payments/orders.jsonl -feed payments=examples/payments/payments.jsonl
package main

import (
	"time"

	"github.com/millrace-go/millrace"
	"github.com/millrace-go/millrace/codec"
	"github.com/millrace-go/millrace/kafkaio"
	"github.com/millrace-go/millrace/topology"
)

type order struct {
	ID    string
	Cents int64
	At    time.Time
}

func (o order) id() string      { return o.ID }
func (o order) time() time.Time { return o.At }

type payment struct {
	Order string
	Cents int64
	At    time.Time
}

func (p payment) order() string   { return p.Order }
func (p payment) time() time.Time { return p.At }

type settlement struct {
	Order, Status string
}

func settle(o order, p *payment) settlement {
	switch {
	case p == nil:
		return settlement{o.ID, "unpaid"}
	case p.Cents != o.Cents:
		return settlement{o.ID, "wrong amount"}
	}
	return settlement{o.ID, "paid"}
}

func settlements(job *topology.Job) {
	orders := kafkaio.Read(job, "orders", codec.JSON[order]).WithEventTime(order.time, time.Minute)
	payments := kafkaio.Read(job, "payments", codec.JSON[payment]).WithEventTime(payment.time, time.Minute)
	settled := orders.KeyBy(order.id).
		Interval(payments.KeyBy(payment.order), 0, time.Hour).
		LeftJoin(settle)
	kafkaio.Write(settled, "settlements", codec.JSON)
}

func main() { millrace.Main("payments", settlements) }
