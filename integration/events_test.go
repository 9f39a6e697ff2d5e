//go:build integration

package integration

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/millrace-go/millrace/codec"
	"github.com/millrace-go/millrace/internal/testutil"
	"github.com/millrace-go/millrace/kafkaio"
	"github.com/millrace-go/millrace/topology"
)

const (
	maxOutOfOrderness = 5 * time.Second
	windowSize        = 10 * time.Second
	eventSpan         = 200 * windowSize
	// sentinelKey is the key of each partition's last event, which closes every window except its own.
	sentinelKey = "last"
)

type event struct {
	Key         string
	At          time.Time
	Amount      int64
	IsThrottled bool
	// Partition and KafkaTime are the partition and timestamp of the event's record.
	Partition int32     `json:"-"`
	KafkaTime time.Time `json:"-"`
}

func readEvents(job *topology.Job, options ...topology.TimeOption) topology.Stream[event] {
	events := kafkaio.Read(job, getInputTopic(), codec.JSON[event]).WithEventTime(func(e event) time.Time { return e.At },
		maxOutOfOrderness, options...)
	return events.Filter(func(e event) bool {
		if e.IsThrottled {
			throttleUntilGateOpen()
		}
		return true
	})
}

func keyEvents(events topology.Stream[event]) topology.KeyedStream[string, event] {
	return events.KeyBy(func(e event) string { return e.Key })
}

// generateBacklog returns out-of-order events that cover eventSpan, in partitions of very different sizes. The events
// of partition 0 are throttled until the gate opens.
func generateBacklog(from time.Time, partitions int32) (events []event) {
	random := rand.New(rand.NewPCG(seed, 1))
	for p := range partitions {
		n := 20_000 / (1 + p*p)
		for i := range n {
			sent := from.Add(eventSpan / time.Duration(n) * time.Duration(i)).Truncate(time.Millisecond)
			events = append(events, event{
				Key:    fmt.Sprint("key", random.IntN(20)),
				At:     sent.Add(-time.Duration(random.Int64N(maxOutOfOrderness.Milliseconds()+1)) * time.Millisecond),
				Amount: random.Int64N(1000), IsThrottled: p == 0, Partition: p, KafkaTime: sent,
			})
		}
		end := from.Add(eventSpan + 2*windowSize)
		events = append(events, event{Key: sentinelKey, At: end, Partition: p, KafkaTime: end})
	}
	return events
}

func getWindowStartHourAgo() time.Time { return time.Now().Add(-time.Hour).Truncate(windowSize) }

func (a *testApp) produceEvents(events ...event) {
	a.t.Helper()
	var records []*kgo.Record
	for _, e := range events {
		value, err := json.Marshal(e)
		testutil.NoError(a.t, err)
		records = append(records, &kgo.Record{Partition: e.Partition, Timestamp: e.KafkaTime, Value: value})
	}
	a.produce(records...)
}

// groupByWindow groups the events that pass keep by key and window start.
func groupByWindow(events []event, keep func(event) bool) map[string][]event {
	windows := map[string][]event{}
	for _, e := range events {
		if keep(e) {
			w := formatWindow(e.Key, e.At)
			windows[w] = append(windows[w], e)
		}
	}
	return windows
}

func formatWindow(key string, at time.Time) string {
	return fmt.Sprint(key, "@", at.Truncate(windowSize).Unix())
}

func isNotSentinel(e event) bool { return e.Key != sentinelKey }

func acceptAllEvents(event) bool { return true }
