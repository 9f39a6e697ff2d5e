//go:build integration

package integration

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/millrace-go/millrace/codec"
	"github.com/millrace-go/millrace/kafkaio"
	"github.com/millrace-go/millrace/statestore"
	"github.com/millrace-go/millrace/topology"
)

// sale is an order, or the payment for the order of the same ID.
type sale struct {
	ID, Amount int64
	Key        string
	At         time.Time
	IsPayment  bool
	// Partition is the input partition, and Seq the sale's sequence number among those of its key in that partition.
	Partition int32
	Seq       int
}

const (
	reminderDelay   = 3 * time.Second
	maxPaymentDelay = 2 * time.Second
	saleKeyCount    = 50
	salesPerBatch   = 20
)

// salesJob uses keyed state, broadcast state, timers, a window and an interval join.
var salesJob = registerJob("shop", func(job *topology.Job) {
	sales := kafkaio.Read(job, getInputTopic(),
		codec.JSON[sale]).WithEventTime(func(s sale) time.Time { return s.At }, maxOutOfOrderness).
		Filter(func(s sale) bool { return s.Key != sentinelKey })
	rates := kafkaio.Read(job, getInputTopic()+".rates", codec.String).
		Broadcast().
		FoldBroadcast(func(m *statestore.Map[string, int64], key string) error {
			m.Set(key, m.Get(key)+1)
			return nil
		})
	key := func(s sale) string { return s.Key }
	id := func(s sale) int64 { return s.ID }
	kafkaio.Write(sales.KeyBy(key).ProcessBroadcast(rates, processSale).WithName("ledger"),
		getOutputTopic(), codec.String)

	sums := sales.KeyBy(key).
		Window(topology.Tumbling(windowSize)).
		Aggregate(func(sum int64, s sale) int64 { return sum + s.Amount }, func(a, b int64) int64 { return a + b })
	kafkaio.Write(sums.Map(func(r topology.Result[string, int64]) string {
		return fmt.Sprint("sum ", formatWindow(r.Key, r.Start), " ", r.Value)
	}), getOutputTopic(), codec.String)

	orders := sales.Filter(func(s sale) bool { return !s.IsPayment })
	payments := sales.Filter(func(s sale) bool { return s.IsPayment })
	statuses := orders.KeyBy(id).
		Interval(payments.KeyBy(id), 0, maxPaymentDelay).
		LeftJoin(func(order sale, payment *sale) string {
			return fmt.Sprint("order ", order.ID, " paid ", payment != nil)
		})
	kafkaio.Write(statuses, getOutputTopic(), codec.String)
})

// processSale emits each sale with its arrival number within its key, and emits a reminder reminderDelay after each
// order's event time.
func processSale(c *topology.KeyedContext[string, string], rates statestore.View[string, int64]) func(sale) error {
	saleCount := statestore.NewValue[int](c, "n")
	due := statestore.NewMap[int64, []int64](c, "due")
	timer := c.EventTimer("remind", func(at time.Time) error {
		for _, id := range due.Get(at.UnixMilli()) {
			c.Emit(fmt.Sprint("remind ", id))
		}
		due.Delete(at.UnixMilli())
		return nil
	})
	return func(s sale) error {
		rate, _ := rates.Lookup(s.Key)
		saleCount.Set(saleCount.Get() + 1)
		c.Emit(fmt.Sprint("sale ", s.Partition, " ", s.Seq, " ", saleCount.Get(), " ", s.Key, " ", s.Amount*rate))
		if at := s.At.Add(reminderDelay); !s.IsPayment {
			due.Set(at.UnixMilli(), append(due.Get(at.UnixMilli()), s.ID))
			timer.Set(at)
		}
		return nil
	}
}

// salesApp produces input for salesJob and compares the output with a model that shares no code with the library.
type salesApp struct {
	*outputChecker
	partitionCount int32
	random         *rand.Rand
	clock          time.Time
	stopLoad       func()

	// Only the producer goroutine may access these until stopLoad returns.
	sent    []sale
	sentSeq map[string]int

	received                           []*kgo.Record
	countByKeyAndPartition, countByKey map[string]int
}

func getRate(key string) int64 { return int64(len(key)) }

func newSalesApp(a *testApp, partitions int32) *salesApp {
	s := &salesApp{
		outputChecker: a.newOutputChecker(), partitionCount: partitions,
		random: rand.New(rand.NewPCG(seed, 2)), clock: getWindowStartHourAgo().Add(-24 * time.Hour),
		sentSeq: map[string]int{}, countByKeyAndPartition: map[string]int{}, countByKey: map[string]int{},
	}
	a.createTopic(a.inputTopic+".rates", 2)
	var rates []*kgo.Record
	for i := range saleKeyCount {
		key := fmt.Sprint("key", i)
		for j := range getRate(key) {
			rates = append(rates, &kgo.Record{Topic: a.inputTopic + ".rates", Partition: int32(j % 2), Value: []byte(key)})
		}
	}
	a.produce(rates...)
	return s
}

// newRecord assigns the next sequence number to v, adds v to the model and returns its input record.
func (s *salesApp) newRecord(v sale) *kgo.Record {
	keyAndPartition := fmt.Sprint(v.Key, " ", v.Partition)
	s.sentSeq[keyAndPartition]++
	v.Seq = s.sentSeq[keyAndPartition]
	s.sent = append(s.sent, v)
	s.sent[len(s.sent)-1].Seq = v.Seq
	value, _ := json.Marshal(v) // it cannot fail
	return &kgo.Record{Partition: v.Partition, Value: value}
}

// generateBatch returns the sales of the next 200 ms of event time. Each batch is acknowledged before the next is sent,
// so a partition whose broker is down lags by at most one batch, and no record may be late.
func (s *salesApp) generateBatch() (records []*kgo.Record) {
	s.clock = s.clock.Add(200 * time.Millisecond)
	for range salesPerBatch {
		v := sale{
			ID: int64(len(s.sent)), Key: fmt.Sprint("key", s.random.IntN(saleKeyCount)), Amount: s.random.Int64N(1000),
			At:        s.clock.Add(-maxPaymentDelay - time.Duration(s.random.IntN(2000))*time.Millisecond),
			Partition: s.random.Int32N(s.partitionCount),
		}
		records = append(records, s.newRecord(v))
		if v.ID%3 > 0 {
			v.IsPayment = true
			v.At = v.At.Add(time.Duration(s.random.IntN(2000)) * time.Millisecond)
			v.Partition = s.random.Int32N(s.partitionCount)
			records = append(records, s.newRecord(v))
		}
	}
	// Keep the broadcast input active too.
	return append(records, &kgo.Record{Topic: s.inputTopic + ".rates", Value: []byte("unused")})
}

func (s *salesApp) startLoad() {
	s.stopLoad = s.producePeriodically(100*time.Millisecond, s.generateBatch)
}

// checkOrder checks that each key's arrival numbers are 1, 2, 3 and so on, and that its sales keep their order within
// each input partition. It removes the arrival number, which is not deterministic, from each record.
func (s *salesApp) checkOrder(records []*kgo.Record) []*kgo.Record {
	s.t.Helper()
	for _, r := range records {
		fields := strings.Fields(string(r.Value))
		if fields[0] != "sale" {
			continue
		}
		key := fields[4]
		keyAndPartition := fields[4] + " " + fields[1]
		s.countByKeyAndPartition[keyAndPartition]++
		s.countByKey[key]++
		if fields[2] != fmt.Sprint(s.countByKeyAndPartition[keyAndPartition]) || fields[3] != fmt.Sprint(s.countByKey[key]) {
			s.t.Fatalf("record %q: want sequence number %d in its partition and %d in its key",
				r.Value, s.countByKeyAndPartition[keyAndPartition], s.countByKey[key])
		}
		r.Value = fmt.Append(nil, "sale ", keyAndPartition, " ", fields[2], " ", fields[5])
	}
	return records
}

// waitForProgress waits for new output of all four kinds, which requires progress in every source task and in at least
// one task of each stage.
func (s *salesApp) waitForProgress() {
	s.t.Helper()
	s.received = append(s.received, s.checkOrder(s.output.poll())...)
	kinds := map[string]bool{}
	s.waitUntil(func() error {
		for _, r := range s.checkOrder(s.output.poll()) {
			s.received = append(s.received, r)
			kinds[strings.Fields(string(r.Value))[0]] = true
		}
		return errorUnless(len(kinds) == 4, "got output kinds %v, want 4 kinds", kinds)
	})
}

// stopAndVerify closes every window, stops the job, and checks that the output equals the model's.
func (s *salesApp) stopAndVerify() {
	s.t.Helper()
	s.stopLoad()
	sums := map[string]int64{}
	for _, v := range s.sent {
		sums[formatWindow(v.Key, v.At)] += v.Amount
		s.addExpected(fmt.Sprint("sale ", v.Key, " ", v.Partition, " ", v.Seq, " ", v.Amount*getRate(v.Key)))
		if !v.IsPayment {
			s.addExpected(fmt.Sprint("remind ", v.ID), fmt.Sprint("order ", v.ID, " paid ", v.ID%3 > 0))
		}
	}
	for w, sum := range sums {
		s.addExpected(fmt.Sprint("sum ", w, " ", sum))
	}
	s.t.Logf("%d sales should give %d results", len(s.sent), len(s.pending))
	for p := range s.partitionCount {
		s.produce(s.newRecord(sale{Key: sentinelKey, At: s.clock.Add(time.Minute), Partition: p}))
	}
	s.checkRecords(s.received)
	s.waitUntil(func() error {
		s.checkRecords(s.checkOrder(s.output.poll()))
		return s.checkComplete()
	})
	s.outputChecker.stopAndVerify()
}
