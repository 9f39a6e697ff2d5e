package main

import (
	"strings"
	"time"

	"github.com/millrace-go/millrace/codec"
	"github.com/millrace-go/millrace/kafkaio"
	"github.com/millrace-go/millrace/statestore"
	"github.com/millrace-go/millrace/topology"
)

const (
	responseTimeout = 4 * time.Hour
	maxOpenTickets  = 1000
)

func addSupport(job *topology.Job) {
	tickets := kafkaio.ReadFunc(job, "tickets", codec.JSON[Ticket], func(ticket Ticket, origin kafkaio.Origin) Ticket {
		ticket.Channel = string(origin.Headers.Get("channel"))
		return ticket
	})
	timed := tickets.WithEventTime(func(t Ticket) time.Time { return t.At }, disorder)
	byID := timed.KeyBy(func(t Ticket) string { return t.ID }).WithName("tickets-by-id")
	backlogChanges, escalations := byID.ProcessTwoOutput(trackTicket)
	kafkaio.Write(escalations, "alerts", codec.JSON)
	backlog := backlogChanges.WithName("tickets").Global().Process(watchBacklog).WithName("backlog")
	kafkaio.Write(backlog, "alerts", codec.JSON)

	subjects := timed.Map(func(t Ticket) string { return t.Subject })
	words := subjects.FlatMap(strings.FieldsSeq).KeyBy(strings.ToLower).WithName("ticket-words")
	counts := words.Window(topology.Tumbling(time.Hour)).Count().WithName("word-counts")
	kafkaio.Write(counts, "ticket-words", codec.JSON)
}

// trackTicket emits 1 when a ticket opens, and -1 when it closes.
func trackTicket(c *topology.KeyedContext[string, int], escalate func(Alert)) func(Ticket) error {
	open := statestore.NewValue[Ticket](c, "open")
	timeout := c.EventTimer("timeout", func(time.Time) error {
		escalate(Alert{c.Key(), "no response on " + open.Get().Channel})
		return nil
	})
	return func(ticket Ticket) error {
		first, isOpen := open.Lookup()
		switch {
		case isOpen && ticket.IsClosed:
			timeout.Delete(first.At.Add(responseTimeout))
			open.Clear()
			c.Emit(-1)
		case !isOpen && !ticket.IsClosed:
			timeout.Set(ticket.At.Add(responseTimeout))
			open.Set(ticket)
			c.Emit(1)
		}
		return nil
	}
}

func watchBacklog(c *topology.GlobalContext[Alert]) func(int) error {
	openCount := statestore.NewValue[int](c, "open")
	return func(change int) error {
		openCount.Set(openCount.Get() + change)
		if change > 0 && openCount.Get() == maxOpenTickets {
			c.Emit(Alert{"support", "the backlog is full"})
		}
		return nil
	}
}
