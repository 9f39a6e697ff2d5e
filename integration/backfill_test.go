//go:build integration

package integration

import (
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/millrace-go/millrace/codec"
	"github.com/millrace-go/millrace/kafkaio"
	"github.com/millrace-go/millrace/topology"
)

func getCustomersTopic(inst string) string { return inst + ".customers" }

// enrichmentJob joins each order with its customer. The first byte of an order is the customer's key.
var enrichmentJob = registerJob("enriching", func(job *topology.Job) {
	orders := kafkaio.Read(job, getInputTopic(), codec.String).KeyBy(func(order string) string { return order[:1] })
	customers := kafkaio.ReadTable(job, getCustomersTopic(getInputTopic()), codec.String, codec.String)
	kafkaio.Write(orders.Latest(customers).LeftJoin(func(order string, customer *string) string {
		if customer == nil {
			return order + " unknown"
		}
		return order + " " + *customer
	}), getOutputTopic(), codec.String)
})

func TestBackfillSelectsItsTimeRangeAndReadsEntireTables(t *testing.T) {
	checker := newApp(t, getSharedBroker, enrichmentJob, 3).newOutputChecker()
	start := time.Now().Add(-time.Hour).Truncate(time.Second)
	since := start.Add(20 * time.Second)
	until := start.Add(60 * time.Second)
	checker.createTopic(getCustomersTopic(checker.inputTopic), 2)
	const customerKeys = "abcde"
	for i, key := range customerKeys {
		// Some rows were written before the range and some within it.
		checker.produce(&kgo.Record{
			Topic:     getCustomersTopic(checker.inputTopic),
			Partition: int32(i % 2),
			Key:       []byte{byte(key)},
			Value:     fmt.Append(nil, "customer", i),
			Timestamp: start.Add(time.Duration(i) * 8 * time.Second),
		})
	}
	random := rand.New(rand.NewPCG(seed, 0))
	for batch := range 20 {
		var orders []*kgo.Record
		for i := range 30 {
			customer := i % len(customerKeys)
			timestamp := start.Add(time.Duration(random.IntN(80)) * time.Second)
			order := fmt.Sprintf("%c-%d-%d", customerKeys[customer], batch, i)
			orders = append(orders, &kgo.Record{
				Topic:     checker.inputTopic,
				Partition: int32(i % 3),
				Value:     []byte(order),
				Timestamp: timestamp,
			})
			if !timestamp.Before(since) && timestamp.Before(until) {
				checker.addExpected(fmt.Sprint(order, " customer", customer))
			}
		}
		checker.produce(orders...)
	}
	sinceFlag := "-since=" + since.Format(time.RFC3339)
	ignored := checker.startInstance(sinceFlag)
	ignored.waitForExit(2)
	ignored.waitForLog("would join the live job")

	waitForCompletion(checker.startInstance(sinceFlag, "-until="+until.Format(time.RFC3339)))
	checker.stopAndVerify()
}
