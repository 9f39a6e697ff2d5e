//go:build integration

package integration

import (
	"encoding/json"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/millrace-go/millrace/codec"
	"github.com/millrace-go/millrace/internal/testutil"
	"github.com/millrace-go/millrace/kafkaio"
	"github.com/millrace-go/millrace/statestore"
	"github.com/millrace-go/millrace/topology"
)

// feeRule gives the fee for one amount.
type feeRule struct{ Amount, Fee int64 }

func computeFee(amount int64) int64 { return amount*7 + 1 }

type charge struct {
	Due time.Time
	Fee int64
}

var billingJob = registerJob("billing", func(job *topology.Job) {
	rules := kafkaio.Read(job, getInputTopic()+".rules", codec.JSON[feeRule]).Broadcast().
		FoldBroadcast(func(m *statestore.Map[int64, int64], f feeRule) error {
			m.Set(f.Amount, f.Fee)
			return nil
		})
	bills := keyEvents(readEvents(job).Shuffle()).ProcessBroadcast(rules, sumCharges).WithName("bill")
	kafkaio.Write(bills.Global().Process(numberBills).WithName("number"), getOutputTopic(), codec.String)
})

// sumCharges keeps a key's charges in list state, and emits each window's sum when its event-time timer fires.
func sumCharges(c *topology.KeyedContext[string, string], fees statestore.View[int64, int64]) func(event) error {
	charges := statestore.NewList[charge](c, "charges")
	timer := c.EventTimer("due", func(at time.Time) error {
		var sum int64
		all := slices.Collect(charges.All())
		charges.Clear()
		for _, ch := range all {
			if ch.Due.After(at) {
				charges.Append(ch)
			} else {
				sum += ch.Fee
			}
		}
		c.Emit(fmt.Sprint(formatWindow(c.Key(), at), " owes ", sum))
		return nil
	})
	return func(e event) error {
		f, ok := fees.Lookup(e.Amount)
		if !ok {
			panic("an event came before its rule")
		}
		due := e.At.Truncate(windowSize).Add(windowSize - time.Millisecond)
		charges.Append(charge{due, f})
		timer.Set(due)
		return nil
	}
}

func numberBills(c *topology.GlobalContext[string]) func(string) error {
	n := statestore.NewValue[int](c, "n")
	return func(bill string) error {
		n.Set(n.Get() + 1)
		c.Emit(bill)
		c.Emit(fmt.Sprint("bill ", n.Get()))
		return nil
	}
}

func TestAllFourKindsOfStreamSurviveKills(t *testing.T) {
	checker := newApp(t, getSharedBroker, billingJob, 3).newOutputChecker()
	events := generateBacklog(getWindowStartHourAgo(), 3)
	checker.produceEvents(events...)
	checker.createTopic(checker.inputTopic+".rules", 2)
	var rules []*kgo.Record
	for amount := int64(9999); amount >= 0; amount-- { // the rules that the events need are produced last
		value, err := json.Marshal(feeRule{amount, computeFee(amount)})
		testutil.NoError(t, err)
		rules = append(rules, &kgo.Record{Topic: checker.inputTopic + ".rules", Partition: int32(amount % 2), Value: value})
	}
	checker.produce(rules...)
	n := 0
	for w, events := range groupByWindow(events, isNotSentinel) {
		var sum int64
		for _, e := range events {
			sum += computeFee(e.Amount)
		}
		n++
		checker.addExpected(fmt.Sprint(w, " owes ", sum), fmt.Sprint("bill ", n))
	}

	instances := []*instance{checker.startInstance(), checker.startInstance()}
	killAndRestartEach(instances, checker.waitForPartialOutput)
	checker.waitForPartialOutput()
	instances[0].kill() // not restarted, so its broadcast state, lists and timers move
	checker.waitForPartialOutput()
	checker.openGate()
	checker.stopAndVerify()
}
