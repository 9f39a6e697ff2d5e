// Enrich looks up each Avro record of "orders" in the compacted topic "customers", whose keys are Java Longs, and writes
// it to "shipments" with its customer's name and country.
//
//	go run ./examples/enrich -dev -feed customers=examples/enrich/customers.tsv -feed orders=examples/enrich/orders.jsonl
package main

import (
	"math/big"
	"time"

	"github.com/millrace-go/millrace"
	"github.com/millrace-go/millrace/codec"
	"github.com/millrace-go/millrace/kafkaio"
	"github.com/millrace-go/millrace/topology"
)

type order struct {
	ID       string    `avro:"id"`
	Customer int64     `avro:"customer"`
	Total    big.Rat   `avro:"total,decimal(12,2)"`
	At       time.Time `avro:"at"`
}

func (o order) customer() int64 { return o.Customer }

type customer struct {
	Name string `avro:"name"`
	// Country is a pointer, so records from before the field was added can be read.
	Country *string `avro:"country"`
}

type shipment struct {
	Order   string  `avro:"order"`
	Total   big.Rat `avro:"total,decimal(12,2)"`
	Name    *string `avro:"name"`
	Country *string `avro:"country"`
}

func toShipment(o order, c *customer) shipment {
	s := shipment{Order: o.ID, Total: o.Total}
	if c != nil {
		s.Name = &c.Name
		s.Country = c.Country
	}
	return s
}

func enrich(job *topology.Job) {
	customers := kafkaio.ReadTable(job, "customers", codec.Long, codec.Avro[customer])
	shipments := kafkaio.Read(job, "orders", codec.Avro[order]).
		KeyBy(order.customer).
		Latest(customers).
		LeftJoin(toShipment)
	kafkaio.WriteKeyed(shipments, "shipments", codec.Long, codec.Avro)
}

func main() { millrace.Main("enrich", enrich) }
