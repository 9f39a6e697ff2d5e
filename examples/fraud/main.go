// Fraud writes to "alerts" when a card in "payments" spends more within a time window than a rule allows.
// The rules come from the topic "rules" and can change while the job runs.
//
//	go run ./examples/fraud -dev -feed rules=examples/fraud/rules.jsonl -feed payments=examples/fraud/payments.jsonl
package main

import (
	"fmt"
	"time"

	"github.com/millrace-go/millrace"
	"github.com/millrace-go/millrace/codec"
	"github.com/millrace-go/millrace/kafkaio"
	"github.com/millrace-go/millrace/statestore"
	"github.com/millrace-go/millrace/topology"
)

const (
	disorder        = 5 * time.Second
	maxRuleDuration = 24 * time.Hour
)

type payment struct {
	Card  string    `json:"card"`
	Cents int64     `json:"cents"`
	At    time.Time `json:"at"`
}

func (p payment) card() string    { return p.Card }
func (p payment) time() time.Time { return p.At }

// A rule limits spending to Cents within Seconds. A rule with Seconds == 0 deletes the rule with that Name.
type rule struct {
	Name    string `json:"name"`
	Cents   int64  `json:"cents"`
	Seconds int32  `json:"seconds"`
}

func (r rule) duration() time.Duration { return time.Duration(r.Seconds) * time.Second }

type alert struct {
	Rule  string    `json:"rule"`
	Cents int64     `json:"cents"`
	At    time.Time `json:"at"`
}

func main() { millrace.Main("fraud", build) }

func build(job *topology.Job) {
	rules := kafkaio.Read(job, "rules", codec.JSON[rule]).Broadcast().FoldBroadcast(updateRules)
	alerts := kafkaio.Read(job, "payments", codec.JSON[payment]).
		WithEventTime(payment.time, disorder).
		KeyBy(payment.card).
		ProcessBroadcast(rules, detect).WithName("detect")
	kafkaio.Write(alerts, "alerts", codec.JSON)
}

func updateRules(rules *statestore.Map[string, rule], r rule) error {
	switch {
	case r.duration() < 0 || r.duration() > maxRuleDuration:
		return fmt.Errorf("rule %q: seconds must be from 0 to %.0f, got %d", r.Name, maxRuleDuration.Seconds(), r.Seconds)
	case r.duration() == 0:
		rules.Delete(r.Name)
	default:
		rules.Set(r.Name, r)
	}
	return nil
}

func detect(c *topology.KeyedContext[string, alert], rules statestore.View[string, rule]) func(payment) error {
	recent := statestore.NewList[payment](c, "recent").WithEventTTL(maxRuleDuration)
	// A payment is checked in an event-time timer, which fires after all earlier payments have arrived.
	checkTimer := c.EventTimer("judge", func(at time.Time) error {
		for name, r := range rules.All() {
			var cents int64
			for p := range recent.All() {
				if age := at.Sub(p.At.Truncate(time.Millisecond)); age >= 0 && age < r.duration() {
					cents += p.Cents
				}
			}
			if cents > r.Cents {
				c.Emit(alert{name, cents, at})
			}
		}
		return nil
	})
	return func(p payment) error {
		recent.Append(p)
		checkTimer.Set(p.At)
		return nil
	}
}
