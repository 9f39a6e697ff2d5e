//go:build integration

package integration

import (
	"context"
	"encoding/json"
	"fmt"
	"iter"
	"log/slog"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/millrace-go/millrace/codec"
	"github.com/millrace-go/millrace/internal/testutil"
	"github.com/millrace-go/millrace/kafkaio"
	"github.com/millrace-go/millrace/topology"
)

const timerCount, timersPerEvent = 1_000_000, 1000

var timersJob = registerJob("timers", func(job *topology.Job) {
	ids := readEvents(job).Filter(isNotSentinel).FlatMap(func(e event) iter.Seq[int64] {
		return func(yield func(int64) bool) {
			for i := int64(0); i < timersPerEvent && yield(e.Amount+i); i++ {
			}
		}
	})
	firedIDs := ids.
		KeyBy(func(id int64) int64 { return id }).
		Process(func(c *topology.KeyedContext[int64, string]) func(int64) error {
			fired := 0
			timer := c.EventTimer("ring", func(time.Time) error {
				fired++
				if fired == timerCount*3/4 {
					waitForGate()
				}
				c.Emit(strconv.FormatInt(c.Key(), 10))
				return nil
			})
			return func(int64) error {
				timer.Set(c.Time())
				return nil
			}
		})
	kafkaio.Write(firedIDs, getOutputTopic(), codec.String)
})

func TestMillionTimersDueAtOnceSpanCommitsAndAKill(t *testing.T) {
	checker := newApp(t, getSharedBroker, timersJob, 1).newOutputChecker()
	at := getWindowStartHourAgo()
	var events []event
	for id := range timerCount {
		checker.addExpected(strconv.Itoa(id))
		if id%timersPerEvent == 0 {
			events = append(events, event{At: at, Amount: int64(id)})
		}
	}
	checker.produceEvents(append(events, event{Key: sentinelKey, At: at.Add(time.Minute)})...)
	inst := checker.startInstance()
	// The gate keeps the only task from firing all timers, so any output comes from a commit between two timers.
	checker.waitForPartialOutput()
	inst.kill()
	t.Logf("killed with %d timers not yet seen", len(checker.pending))
	checker.openGate()
	inst.restart()
	checker.stopAndVerify()
}

var blockingCallbackJob = registerJob("stalling", func(job *topology.Job) {
	lines := kafkaio.Read(job, getInputTopic(), codec.String).Filter(func(line string) bool {
		if line == "stall" {
			slog.Info("the callback stalls")
			waitForGate()
		}
		return true
	})
	writeCounts(lines.FlatMap(strings.FieldsSeq).KeyBy(strings.ToLower).Count())
})

func TestCallbackExceedingTransactionTimeoutBlocksOnlyItsTask(t *testing.T) {
	const stall = 12 * time.Second // a transaction times out after 10
	app := newWordCountApp(t, getSharedBroker, 2)
	app.job = blockingCallbackJob
	app.produceBatch()
	inst := app.startInstance()
	app.waitForCounts()
	// Add these lines to the model only after the stall, because waitForCounts would otherwise wait for them.
	blockedLines := []string{"before", "stall", "after"}
	app.produce(&kgo.Record{Value: []byte(blockedLines[0])},
		&kgo.Record{Value: []byte(blockedLines[1])}, &kgo.Record{Value: []byte(blockedLines[2])})
	inst.waitForLog("the callback stalls")
	for startTime := time.Now(); time.Since(startTime) < stall; {
		app.produce(app.newLine(1, "the other task goes on"))
		app.waitForCounts()
	}
	assertTrue(t, app.got["stall"]+app.got["after"] == 0, "the blocked task has produced output")
	for _, text := range blockedLines {
		app.newLine(0, text)
	}
	app.openGate()
	app.stopAndVerify()
	assertTrue(t, strings.Count(inst.log(), "the callback stalls") == 1, "the stalled record was processed again")
}

const callCount, callKeyCount, maxCallsInFlight = 20_000, 7, 100

// asyncResult is a call's input, and the number of calls in flight when it started.
type asyncResult struct{ N, Running int64 }

var asyncJob = registerJob("async", func(job *topology.Job) {
	var running atomic.Int64
	requests := kafkaio.ReadKeyed(job, getInputTopic(), codec.String, codec.JSON[int64])
	kafkaio.Write(requests.MapAsync(func(_ context.Context, n int64) (asyncResult, error) {
		r := asyncResult{n, running.Add(1)}
		defer running.Add(-1)
		if n == callCount*3/4 {
			waitForGate()
		}
		// The latency averages 20 ms and varies, so that a key's calls complete out of order.
		time.Sleep(time.Duration(18+n%5) * time.Millisecond)
		return r, nil
	}, topology.Async{InFlight: maxCallsInFlight, Timeout: waitTimeout, OverlapKeys: true}), getOutputTopic(), codec.JSON)
})

func TestAsyncCallsOverlapAndKeepOrderAcrossAKill(t *testing.T) {
	app := newApp(t, getSharedBroker, asyncJob, 1)
	var requests []*kgo.Record
	next := map[string]int64{}
	for n := range int64(callCount) {
		key := fmt.Sprint("key", n%callKeyCount)
		next[key] = n % callKeyCount
		requests = append(requests, &kgo.Record{Key: []byte(key), Value: strconv.AppendInt(nil, n, 10)})
	}
	app.produce(requests...)
	var got, maxInFlight int64
	output := app.newReader(app.outputTopic)
	checkResults := func(records []*kgo.Record) {
		for _, rec := range records {
			var r asyncResult
			testutil.NoError(t, json.Unmarshal(rec.Value, &r))
			key := string(rec.Key)
			assertTrue(t, r.N == next[key], "%s has result %d, want %d", key, r.N, next[key])
			next[key] = r.N + callKeyCount
			got++
			maxInFlight = max(maxInFlight, r.Running)
		}
	}
	waitForResults := func(n int64) {
		app.waitUntil(func() error {
			checkResults(output.poll())
			return errorUnless(got >= n, "got %d results, want %d", got, n)
		})
	}
	inst := app.startInstance()
	waitForResults(1)
	inst.kill()
	app.openGate()
	inst = inst.restart()
	inst.waitForLog("task running")
	checkResults(output.poll())
	startTime := time.Now()
	before := got
	waitForResults(callCount)
	t.Logf("killed after %d calls; then %.0f a second", before, float64(callCount-before)/time.Since(startTime).Seconds())
	inst.stop()
	checkResults(output.readToEnd())
	testutil.NoError(t, errorUnless(got == callCount, "got %d results, want %d", got, callCount),
		errorUnless(maxInFlight == maxCallsInFlight, "at most %d calls ran at once, want %d", maxInFlight, maxCallsInFlight))
}
