//go:build integration

package integration

import (
	"fmt"
	"testing"
	"time"

	"github.com/millrace-go/millrace/codec"
	"github.com/millrace-go/millrace/kafkaio"
	"github.com/millrace-go/millrace/topology"
)

var (
	windowJob      = registerJob("windows", func(job *topology.Job) { writeWindows(readEvents(job)) })
	idleTimeoutJob = registerJob("idling", func(job *topology.Job) {
		writeWindows(readEvents(job, topology.IdleAfter(time.Second)))
	})
	closeWhenQuietJob = registerJob("close-when-quiet", func(job *topology.Job) {
		writeWindows(readEvents(job, topology.IdleAfter(time.Second), topology.CloseWhenQuiet()))
	})
)

// writeWindows has one window that is combined before its repartition, and one that cannot be.
func writeWindows(events topology.Stream[event]) {
	counts := keyEvents(events).Window(topology.Tumbling(windowSize)).Count().WithName("counts")
	kafkaio.Write(counts.Map(func(r topology.Result[string, int64]) string {
		return fmt.Sprint(formatWindow(r.Key, r.Start), " count ", r.Value)
	}), getOutputTopic(), codec.String)
	sums := keyEvents(events).Window(topology.Tumbling(windowSize)).
		ProcessWindow(func(c *topology.WindowContext[string, string], events []event) error {
			c.Emit(fmt.Sprint(formatWindow(c.Key(), c.Start()), " sum ", sumAmounts(events)))
			return nil
		}).WithName("sums")
	kafkaio.Write(sums, getOutputTopic(), codec.String)
}

func sumAmounts(events []event) (sum int64) {
	for _, e := range events {
		sum += e.Amount
	}
	return sum
}

func (r *outputChecker) addExpectedWindows(events []event, keep func(event) bool) {
	for w, events := range groupByWindow(events, keep) {
		r.addExpected(fmt.Sprint(w, " count ", len(events)), fmt.Sprint(w, " sum ", sumAmounts(events)))
	}
}

func TestNothingIsLateInAnUnevenBacklogWithKills(t *testing.T) {
	checker := newApp(t, getSharedBroker, windowJob, 12).newOutputChecker()
	events := generateBacklog(getWindowStartHourAgo(), 12)
	checker.produceEvents(events...)
	checker.addExpectedWindows(events, isNotSentinel)
	instances := []*instance{checker.startInstance(), checker.startInstance(), checker.startInstance()}
	killAndRestartEach(instances, checker.waitForPartialOutput)
	checker.waitForPartialOutput()
	checker.openGate()
	checker.stopAndVerify()

	checker.startInstance("-bounded", "-mode=batch").waitForFailure("batch", "-app")
	checker.checkRecords(checker.output.readToEnd())
}

// newBackfill returns a copy of the app with a different name, and the flags that run it in batch mode.
func (a *testApp) newBackfill() (*testApp, []string) {
	b := *a
	b.liveName = a.name
	b.name = a.name + "-backfill"
	b.instances = nil
	return &b, []string{"-app=" + b.name, "-bounded", "-mode=batch"}
}

// waitForOffsetAdvance waits until the group's committed offset in input partition 0 increases.
func (a *testApp) waitForOffsetAdvance() {
	a.t.Helper()
	position := func() int64 {
		offsets, _ := a.admin.FetchOffsets(a.t.Context(), a.name) // the group may not exist yet
		o, _ := offsets.Lookup(a.inputTopic, 0)
		return max(o.At, 0)
	}
	before := position()
	a.waitUntil(func() error { return errorUnless(position() > before, "the committed offset is still %d", before) })
}

func TestBatchRunSurvivesKillsAndRunsAgainOnlyAfterAReset(t *testing.T) {
	app, flags := newApp(t, getSharedBroker, windowJob, 12).newBackfill()
	checker := app.newOutputChecker()
	events := generateBacklog(getWindowStartHourAgo(), 12)
	checker.produceEvents(events...)
	instances := []*instance{checker.startInstance(flags...), checker.startInstance(flags...)}
	killAndRestartEach(instances, checker.waitForOffsetAdvance)
	checker.waitForOffsetAdvance()
	checker.checkRecords(checker.output.poll()) // nothing is final yet

	afterTheStart := event{Key: "later", At: time.Now(), Amount: 1}
	checker.produceEvents(afterTheStart)
	checker.addExpectedWindows(events, acceptAllEvents)
	for _, inst := range instances {
		inst.mayExit = true
	}
	checker.openGate()
	waitForCompletion(instances...)
	checker.stopAndVerify()

	again := instances[0].restart()
	waitForCompletion(again)
	again.waitForLog(fmt.Sprintf("had finished before this start.* records_in=%d ", len(events)))
	checker.checkRecords(checker.output.readToEnd())

	checker.assertCommand(0, "is reset", "reset", "--yes", checker.name)
	checker.addExpectedWindows(append(events, afterTheStart), acceptAllEvents)
	waitForCompletion(again.restart()) // its state directory still has the first run's state
	checker.stopAndVerify()
}

func TestBatchRunReadsOnlyItsTimeRange(t *testing.T) {
	app, flags := newApp(t, getSharedBroker, windowJob, 3).newBackfill()
	checker := app.newOutputChecker()
	from := getWindowStartHourAgo()
	since := from.Add(333 * time.Second)
	until := from.Add(777 * time.Second)
	// The last partition ends before the range begins.
	events := append(generateBacklog(from, 2), event{Key: "early", At: from, KafkaTime: from, Partition: 2})
	checker.produceEvents(events...)
	checker.addExpectedWindows(events, func(e event) bool { return !e.KafkaTime.Before(since) && e.KafkaTime.Before(until) })
	checker.openGate()
	waitForCompletion(checker.startInstance(append(flags,
		"-since="+since.Format(time.RFC3339), "-until="+until.Format(time.RFC3339))...))
	checker.stopAndVerify()
}

// startWithEmptyPartition starts two instances on two input partitions, of which only partition 0 has events.
func startWithEmptyPartition(t *testing.T, j jobName) (*outputChecker, []event) {
	t.Helper()
	checker := newApp(t, getSharedBroker, j, 2).newOutputChecker()
	events := generateBacklog(getWindowStartHourAgo(), 1)
	checker.produceEvents(events...)
	checker.addExpectedWindows(events, isNotSentinel)
	instances := []*instance{checker.startInstance(), checker.startInstance()}
	checker.waitForMembers(instances...)
	for _, inst := range instances {
		inst.waitForLog("task running")
	}
	checker.waitForPartialOutput()
	return checker, events
}

func TestEmptyPartitionDoesNotStallWindows(t *testing.T) {
	checker, events := startWithEmptyPartition(t, idleTimeoutJob)
	checker.openGate()
	checker.waitForAllOutput()

	// The last window is still open, so it accepts another event.
	last := events[len(events)-1]
	checker.addExpectedWindows([]event{last, last}, acceptAllEvents)
	checker.produceEvents(last, event{Key: sentinelKey, At: last.At.Add(2 * windowSize)})
	checker.stopAndVerify()
}

func TestCloseWhenQuietClosesTheLastWindow(t *testing.T) {
	checker, events := startWithEmptyPartition(t, closeWhenQuietJob)
	checker.addExpectedWindows(events[len(events)-1:], acceptAllEvents)
	checker.openGate()
	checker.stopAndVerify()
}
