package main

import "time"

type Order struct {
	ID, Customer, Coupon string
	Lines                []OrderLine
	At                   time.Time
}

type OrderLine struct {
	Order, Product string
	Quantity       int64
	Cents          int64
}

type Payment struct {
	Order, Card string
	Cents       int64
	At          time.Time
}

type Shipment struct {
	Order, Carrier string
	Grams          int64
	At             time.Time
}

type Refund struct {
	Order, Reason string
	Cents         int64
	At            time.Time
}

type Customer struct {
	Name, Country string
	Tags          []string
}

type Product struct {
	Title, Category string
	CostCents       int64
}

type Coupon struct {
	Code    string
	Percent int64
}

type ExchangeRate struct {
	PerEuro float64
	At      time.Time
}

type PageView struct {
	Visitor, Path string
	At            time.Time
}

type StockChange struct {
	Product, Warehouse string
	Delta              int64
}

type Review struct {
	Product, Text string
	Stars         int
	At            time.Time
}

type Ticket struct {
	ID, Subject, Channel string
	IsClosed             bool
	At                   time.Time
}

type Sale struct {
	Order   Order
	Payment *Payment
}

type LocalSale struct {
	Order, Country string
	Cents          int64
	Euros          float64
}

type Margin struct {
	Category string
	Cents    int64
}

type Delivery struct {
	Carrier string
	Delay   time.Duration
}

type Visit struct {
	PageCount   int
	HasCheckout bool
}

type Rating struct{ StarSum, ReviewCount int }

type Alert struct{ Subject, Reason string }

type Listing struct {
	Title string
	Stock int64
}

type stockKey struct{ Product, Warehouse string }

func (o Order) getTotalCents() (cents int64) {
	for _, line := range o.Lines {
		cents += line.Quantity * line.Cents
	}
	return cents
}
