//go:build integration

package integration

import (
	"bytes"
	"encoding/json"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/millrace-go/millrace/codec"
	"github.com/millrace-go/millrace/internal/testutil"
	"github.com/millrace-go/millrace/kafkaio"
	"github.com/millrace-go/millrace/topology"
)

// newSteadyEvents returns count events, step apart, whose Kafka timestamps equal their event times.
func newSteadyEvents(key string, partition int32, from time.Time, step time.Duration, count int) (events []event) {
	for i := range count {
		at := from.Add(time.Duration(i) * step).Truncate(time.Millisecond)
		events = append(events, event{Key: key, At: at, KafkaTime: at, Amount: 1, Partition: partition})
	}
	return events
}

func newClosingEvent(partition int32, after time.Time) event {
	at := after.Add(2 * windowSize)
	return event{Key: sentinelKey, At: at, KafkaTime: at, Partition: partition}
}

func TestFastClockInBacklogCausesNoLateRecords(t *testing.T) {
	checker := newApp(t, getSharedBroker, windowJob, 1).newOutputChecker()
	events := newSteadyEvents("right", 0, getWindowStartHourAgo(), 100*time.Millisecond, 3000)
	// This event's event time and Kafka timestamp are both in the past, so only the following records show that they
	// are wrong.
	fast := newSteadyEvents(sentinelKey, 0, events[1500].At.Add(4*time.Minute), 0, 1)
	checker.produceEvents(slices.Concat(events[:1500], fast, events[1500:],
		[]event{newClosingEvent(0, events[len(events)-1].At)})...)
	checker.addExpectedWindows(events, acceptAllEvents)
	checker.startInstance()
	checker.stopAndVerify()
}

func TestPartitionThatIsAheadDoesNotStallWindows(t *testing.T) {
	checker := newApp(t, getSharedBroker, windowJob, 2).newOutputChecker()
	from := getWindowStartHourAgo()
	events := newSteadyEvents("right", 0, from, time.Second, 100)
	checker.produceEvents(append(events, newClosingEvent(0, events[len(events)-1].At))...)
	checker.addExpectedWindows(events, acceptAllEvents)
	// Keep partition 1 from becoming idle.
	checker.producePeriodically(100*time.Millisecond, func() []*kgo.Record {
		value, err := json.Marshal(event{Key: "fast", At: time.Now().Add(6 * time.Minute)})
		testutil.NoError(t, err)
		return []*kgo.Record{{Partition: 1, Value: value}}
	})
	checker.startInstance().waitForLog("an event time is ahead")
	checker.stopAndVerify()
}

func TestZeroKafkaTimestampsDoNotStallWindows(t *testing.T) {
	checker := newApp(t, getSharedBroker, windowJob, 1).newOutputChecker()
	events := newSteadyEvents("right", 0, getWindowStartHourAgo(), time.Second, 100)
	events = append(events, newClosingEvent(0, events[len(events)-1].At))
	for i := range events {
		events[i].KafkaTime = time.UnixMilli(0)
	}
	// The broker would delete records from 1970 at its next check.
	_, err := checker.admin.AlterTopicConfigs(t.Context(),
		[]kadm.AlterConfig{{Name: "retention.ms", Value: new("-1")}}, checker.inputTopic)
	testutil.NoError(t, err)
	checker.produceEvents(events...)
	checker.addExpectedWindows(events, isNotSentinel)
	checker.startInstance()
	checker.stopAndVerify()
}

func TestShortPauseInBusyPartitionCausesNoLateRecords(t *testing.T) {
	const silence = 14 * time.Second
	checker := newApp(t, getSharedBroker, windowJob, 2).newOutputChecker()
	from := getWindowStartHourAgo()
	steady := newSteadyEvents("steady", 0, from, time.Second, 100)
	delayed := newSteadyEvents("delayed", 1, from, time.Second, 100)
	end := steady[len(steady)-1].At
	checker.produceEvents(slices.Concat(steady, delayed[:50], []event{newClosingEvent(0, end)})...)
	checker.addExpectedWindows(slices.Concat(steady, delayed), acceptAllEvents)
	checker.startInstance()
	checker.waitForPartialOutput()
	time.Sleep(silence)
	checker.produceEvents(append(delayed[50:], newClosingEvent(1, end))...)
	checker.stopAndVerify()
}

var largeWindowJob = registerJob("large-window", func(job *topology.Job) {
	lines := kafkaio.Read(job, getInputTopic(), codec.String, kafkaio.Bounded())
	timed := lines.WithEventTime(func(string) time.Time { return time.Unix(1e9, 0) }, 0)
	windows := timed.KeyBy(func(line string) byte { return line[0] }).Window(topology.Tumbling(time.Minute))
	kafkaio.Write(windows.ProcessWindow(func(c *topology.WindowContext[byte, string], lines []string) error {
		c.Emit(fmt.Sprintf("%c %d", c.Key(), len(lines)))
		return nil
	}), getOutputTopic(), codec.String)
})

// Reading the large key takes longer than the time between two commits.
func TestWindowWithAMillionRecordsOfOneKeyFires(t *testing.T) {
	const batchCount, batchSize = 20, 50_000
	checker := newApp(t, getSharedBroker, largeWindowJob, 1).newOutputChecker()
	checker.produce(&kgo.Record{Value: []byte("a")}, &kgo.Record{Value: []byte("z")})
	value := bytes.Repeat([]byte("m"), 100)
	for range batchCount {
		records := make([]*kgo.Record, batchSize)
		for i := range records {
			records[i] = &kgo.Record{Value: value}
		}
		checker.produce(records...)
	}
	checker.addExpected("a 1", fmt.Sprint("m ", batchCount*batchSize), "z 1")
	waitForCompletion(checker.startInstance())
	checker.stopAndVerify()
}
