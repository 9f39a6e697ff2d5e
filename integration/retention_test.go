//go:build integration

package integration

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace-go/millrace/internal/testutil"
)

const dayMillis = 24 * 60 * 60 * 1000

var (
	withoutDeleteRecords = serviceModel{missingRequests: []kmsg.Key{kmsg.DeleteRecords}}
	withRetentionCap     = serviceModel{maxRetentionMillis: dayMillis}
)

// blockFetches keeps the job from reading a topic while isBlocked is set.
func blockFetches(topicID [16]byte, isBlocked *atomic.Bool, resp kmsg.Response) {
	forEachFetchedPartition(resp, func(id [16]byte, p *kmsg.FetchResponseTopicPartition) {
		if id == topicID && isBlocked.Load() {
			p.ErrorCode = kerr.KafkaStorageError.Code
			p.RecordBatches = nil
		}
	})
}

// startWithUnreadFrames returns a running instance that has written frames, and cannot read them while isBlocked is set.
func startWithUnreadFrames(t *testing.T, isBlocked *atomic.Bool) (*wordCountApp, *instance) {
	t.Helper()
	app := newWordCountApp(t, getProxiedBroker, 1)
	app.runOnce()
	topicID := app.getTopicID(app.repartitionTopic())
	isBlocked.Store(true)
	app.setInterceptor(interceptor{rewrite: func(_ kmsg.Request, resp kmsg.Response) { blockFetches(topicID, isBlocked, resp) }})
	inst := app.startInstance(app.proxyFlag())
	app.produceBatch()
	app.waitForZeroLag(app.inputTopic)
	return app, inst
}

// emulateServiceWithBlocking is emulateService, and also fails fetches of the repartition topic while isBlocked is set.
func (w *wordCountApp) emulateServiceWithBlocking(m serviceModel, isBlocked *atomic.Bool) {
	w.t.Helper()
	w.emulateService(m)
	topicID := w.getTopicID(w.repartitionTopic())
	w.setInterceptor(interceptor{respond: m.respond, rewrite: func(req kmsg.Request, resp kmsg.Response) {
		m.rewrite(req, resp)
		blockFetches(topicID, isBlocked, resp)
	}})
}

// waitForCompaction waits until the log cleaner has reduced the repartition topic, which has one partition, to the
// records at expectedOffsets.
func (w *wordCountApp) waitForCompaction(expectedOffsets []int64) {
	w.t.Helper()
	w.waitUntil(func() error {
		// Only a write rolls the active segment, which the log cleaner skips.
		w.beginTransaction(&kgo.Record{Topic: w.repartitionTopic(), Key: []byte{0}})(kgo.TryAbort)
		var offsets []int64
		for _, r := range w.readTopic(w.repartitionTopic()) {
			offsets = append(offsets, r.Offset)
		}
		return errorUnless(slices.Equal(offsets, expectedOffsets), "the topic has records at %v, expected %v", offsets, expectedOffsets)
	})
}

// waitForRetentionCheck waits until the broker has deleted a record from a new topic with retention.ms=1.
func (a *testApp) waitForRetentionCheck() {
	a.t.Helper()
	topic := a.name + ".expiring"
	a.createTopic(topic, 1)
	a.setTopicConfig(topic, "retention.ms", "1")
	a.produce(&kgo.Record{Topic: topic, Value: []byte("expires")})
	a.waitUntil(func() error {
		return errorUnless(a.listStartOffsets(topic)[0] > 0, "the record in %s has not expired", topic)
	})
}

func TestUnreadFramesOutliveRetentionAndConsumedFramesAreDeleted(t *testing.T) {
	t.Parallel()
	kafka := startBroker(t, "log.retention.check.interval.ms=200", "log.initial.task.delay.ms=0")
	for name, model := range map[string]serviceModel{"WarpStream": serviceModels["WarpStream"], "retention cap": withRetentionCap} {
		t.Run(name, func(t *testing.T) {
			app := newWordCountApp(t, func(*testing.T) *broker { return kafka }, 1)
			topic := app.repartitionTopic()
			app.produceBatch()
			inst := app.startInstance(emptyBrokersFlag, app.emulateService(model))
			app.waitForCounts()
			inst.stop()
			consumedEnd := app.listEndOffsets(topic)[0]

			var isBlocked atomic.Bool
			isBlocked.Store(true)
			app.emulateServiceWithBlocking(model, &isBlocked)
			inst = inst.restart()
			for range 2 {
				app.produceBatch()
				app.waitForZeroLag(app.inputTopic)
			}
			inst.kill()
			var unreadOffsets []int64
			for _, r := range app.readTopic(topic) {
				if r.Offset >= consumedEnd {
					unreadOffsets = append(unreadOffsets, r.Offset)
				}
			}
			assertTrue(t, len(unreadOffsets) >= 2, "got unread frames at %v, expected at least 2", unreadOffsets)

			// retention.ms=1 makes the stop longer than the retention.
			for setting, value := range map[string]string{
				"retention.ms": "1", "segment.ms": "1", "min.cleanable.dirty.ratio": "0.0", "delete.retention.ms": "500",
			} {
				app.setTopicConfig(topic, setting, value)
			}
			app.waitForRetentionCheck()
			app.waitForCompaction(unreadOffsets)
			app.assertCommand(0, `"lag":400,`, "status", app.name, "--json")

			isBlocked.Store(false)
			inst = inst.restart()
			app.waitForCounts()
			app.waitForZeroLag(topic)
			time.Sleep(3 * time.Second) // the task reads its last tombstones, and commits once more
			idleEnd := app.listEndOffsets(app.changelogTopic())[0]
			time.Sleep(2 * time.Second)
			assertTrue(t, app.listEndOffsets(app.changelogTopic())[0] == idleEnd, "the idle job still commits")
			inst.kill()
			app.waitForCompaction(nil)
			inst.restart()
			app.stopAndVerify()
		})
	}
}

func TestCompactedRepartitionsAreDrainedAndRescaled(t *testing.T) {
	app := newSalesApp(newApp(t, getProxiedBroker, salesJob, 3), 3)
	properties := app.emulateService(withRetentionCap)
	app.startLoad()
	inst := app.startInstance(emptyBrokersFlag, properties)
	app.waitForProgress()
	inst.stop()
	app.drain()
	for _, suffix := range []string{"ledger-1-repartition", "ledger-broadcast", "window-repartition"} {
		topic := app.internalTopic(suffix)
		isDeleted := map[string]bool{}
		for _, r := range app.readTopic(topic) {
			key := fmt.Sprintf("%d/%x", r.Partition, r.Key)
			_, isRepeated := isDeleted[key]
			assertTrue(t, r.Value == nil || !isRepeated, "%s has two frames with key %s", topic, key)
			isDeleted[key] = r.Value == nil
		}
		assertTrue(t, len(isDeleted) > 0, "%s has no frames", topic)
		assertTrue(t, !slices.Contains(slices.Collect(maps.Values(isDeleted)), false), "%s has a consumed frame without a tombstone", topic)
	}
	consume := app.startCommand("consume", app.internalTopic("ledger-broadcast"))
	<-consume.exited
	assertTrue(t, strings.Contains(consume.log(), "record") && !strings.Contains(consume.log(), "corrupt"),
		"expected only the entries of frames:\n%s", consume.log())

	app.assertCommand(0, "has 2 tasks", "rescale", "-y", app.name, "ledger", "2", emptyBrokersFlag, properties)
	app.waitForTopicConfig(app.internalTopic("ledger.2-1-repartition"), "cleanup.policy", "compact")
	app.waitForTopicConfig(app.internalTopic("ledger.2-broadcast"), "cleanup.policy", "compact")
	inst.restart()
	app.waitForProgress()
	app.stopAndVerify()
}

func TestExistingTopicIsCompactedAfterItsFramesAreConsumed(t *testing.T) {
	t.Parallel()
	for name, model := range map[string]serviceModel{
		"IncrementalAlterConfigs": withoutDeleteRecords,
		"AlterConfigs":            {missingRequests: []kmsg.Key{kmsg.DeleteRecords, kmsg.IncrementalAlterConfigs}},
	} {
		t.Run(name, func(t *testing.T) {
			var isBlocked atomic.Bool
			app, inst := startWithUnreadFrames(t, &isBlocked)
			inst.stop()
			topic := app.repartitionTopic()
			app.setTopicConfig(topic, "segment.ms", "3600000")
			app.emulateServiceWithBlocking(model, &isBlocked)
			inst = inst.restart()
			app.produceBatch()
			app.waitForZeroLag(app.inputTopic)
			time.Sleep(4 * time.Second) // the job polls the offsets every second
			app.waitForTopicConfig(topic, "cleanup.policy", "delete")
			isBlocked.Store(false)
			for setting, value := range map[string]string{
				"cleanup.policy": "compact", "retention.ms": "-1", "segment.ms": "3600000", "max.message.bytes": "8519680",
			} {
				app.waitForTopicConfig(topic, setting, value)
			}
			inst.stop()
			app.startInstance() // the cluster has gained DeleteRecords
			app.stopAndVerify()
		})
	}
}

func TestRescaleReplacesTopicThatCannotBeCompacted(t *testing.T) {
	app := newWordCountApp(t, getProxiedBroker, 1)
	inst := app.runOnce()
	properties := app.emulateService(serviceModels["WarpStream"])
	inst = inst.restart(emptyBrokersFlag, properties)
	inst.waitForLog("WARN the repartition topics cannot be trimmed.*millrace rescale")
	app.assertCommand(0, "keeps consumed records", "doctor", app.name, emptyBrokersFlag, properties)
	app.waitForTopicConfig(app.repartitionTopic(), "retention.ms", "-1")
	app.stopAndVerify()
	app.drain()
	app.assertCommand(0, "has 2 tasks", "rescale", "-y", app.name, "count", "2", emptyBrokersFlag, properties)
	app.waitForTopicConfig(app.internalTopic("count.2-repartition"), "cleanup.policy", "compact")
	app.produceBatch()
	inst.restart()
	app.waitForCounts()
}

func TestCompactingFramesWithoutUniqueKeysStopsTheJob(t *testing.T) {
	var isBlocked atomic.Bool
	app, inst := startWithUnreadFrames(t, &isBlocked)
	inst.stop()
	isBlocked.Store(false)
	app.setTopicConfig(app.repartitionTopic(), "cleanup.policy", "compact")
	inst.restart().waitForFailure(app.repartitionTopic(), "set cleanup.policy=delete")
	app.setTopicConfig(app.repartitionTopic(), "cleanup.policy", "delete")
	inst.restart()
	app.stopAndVerify()
}

func TestFrameThatExpiresUnreadStopsTheJob(t *testing.T) {
	var isBlocked atomic.Bool
	app, inst := startWithUnreadFrames(t, &isBlocked)
	// Retention moves the log start offset in the same way.
	var offsets kadm.Offsets
	offsets.AddOffset(app.repartitionTopic(), 0, app.listEndOffsets(app.repartitionTopic())[0], -1)
	deleted, err := app.admin.DeleteRecords(t.Context(), offsets)
	testutil.NoError(t, err, deleted.Error())
	// isBlocked stays set, because a fetch that is in flight may have read the frames before their deletion.
	app.setInterceptor(interceptor{})
	inst.waitForFailure(app.repartitionTopic(), "has lost records in flight")
}

// advanceLogStartOffset deletes all records of the compacted repartition topic, which has one partition.
// Kafka accepts DeleteRecords only while cleanup.policy includes delete.
func (w *wordCountApp) advanceLogStartOffset() {
	w.t.Helper()
	topic := w.repartitionTopic()
	w.waitForMarkers(topic)
	w.setTopicConfig(topic, "cleanup.policy", "compact,delete")
	var offsets kadm.Offsets
	offsets.AddOffset(topic, 0, w.listEndOffsets(topic)[0], -1)
	w.waitUntil(func() error {
		deleted, err := w.admin.DeleteRecords(w.t.Context(), offsets)
		return cmp.Or(err, deleted.Error())
	})
	w.setTopicConfig(topic, "cleanup.policy", "compact")
}

func TestLogStartOffsetPastTombstonesDoesNotStopTheJob(t *testing.T) {
	app := newWordCountApp(t, getProxiedBroker, 1)
	app.produceBatch()
	inst := app.startInstance(emptyBrokersFlag, app.emulateService(serviceModels["WarpStream"]))
	app.waitForCounts()
	inst.stop()
	// The repeated tombstone is after the committed offset even if the task has read all of its own.
	topic := app.repartitionTopic()
	app.beginTransaction(&kgo.Record{Topic: topic, Key: app.readTopic(topic)[0].Key})(kgo.TryCommit)
	app.advanceLogStartOffset()
	inst.restart()
	app.stopAndVerify()
}

func TestLogStartOffsetPastUnreadCompactedFramesStopsTheJob(t *testing.T) {
	t.Parallel()
	for name, hasReceivedRecords := range map[string]bool{"first frames": false, "later frames": true} {
		t.Run(name, func(t *testing.T) {
			app := newWordCountApp(t, getProxiedBroker, 1)
			inst := app.startInstance(emptyBrokersFlag, app.emulateService(withoutDeleteRecords))
			if hasReceivedRecords {
				app.produceBatch()
				app.waitForCounts()
			}
			inst.stop()
			var isBlocked atomic.Bool
			isBlocked.Store(true)
			app.emulateServiceWithBlocking(withoutDeleteRecords, &isBlocked)
			inst = inst.restart()
			app.produceBatch()
			app.waitForZeroLag(app.inputTopic)
			inst.stop()
			app.advanceLogStartOffset()
			isBlocked.Store(false)
			// The job receives no further input, so the frame that the sender writes at startup must reveal the loss.
			inst.restart().waitForFailure(app.repartitionTopic(), "has lost 200 committed records")
		})
	}
}

func TestJobRunsUnderARetentionCap(t *testing.T) {
	const capMillis = 7*dayMillis + dayMillis/2
	app := newWordCountApp(t, getProxiedBroker, 2)
	model := serviceModels["MSK Serverless"]
	model.maxRetentionMillis = capMillis
	properties := app.emulateService(model)
	app.assertCommand(0, fmt.Sprint("retention.ms of at most ", capMillis), "doctor", emptyBrokersFlag, properties)
	app.produceBatch()
	inst := app.startInstance(emptyBrokersFlag, properties)
	app.waitForCounts()
	inst.stop()
	app.waitForTopicConfig(app.repartitionTopic(), "cleanup.policy", "compact")
	app.waitForTopicConfig(app.internalTopic("dead-letters"), "retention.ms", fmt.Sprint(capMillis))
	app.assertCommand(0, "their settings preserve its data", "doctor", app.name, emptyBrokersFlag, properties)

	app.setTopicConfig(app.repartitionTopic(), "cleanup.policy", "compact,delete")
	inst.restart().waitForFailure(app.repartitionTopic(), "has cleanup.policy=compact,delete")
	app.setTopicConfig(app.repartitionTopic(), "cleanup.policy", "compact")
	inst.restart()
	app.stopAndVerify()
}

func TestRetentionCapBelowOneDayFailsStartup(t *testing.T) {
	app := newWordCountApp(t, getProxiedBroker, 1)
	app.startInstance(emptyBrokersFlag,
		app.emulateService(serviceModel{maxRetentionMillis: dayMillis / 2})).waitForFailure("retention.ms is not allowed", "topic policy")
}
