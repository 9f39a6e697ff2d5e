//go:build integration

package integration

import (
	"crypto/sha256"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/millrace-go/millrace/codec"
	"github.com/millrace-go/millrace/kafkaio"
	"github.com/millrace-go/millrace/statestore"
	"github.com/millrace-go/millrace/topology"
)

func TestKillDuringCommitRestoresOnlyChangelogTail(t *testing.T) {
	const keys = 100_000
	app := newWordCountApp(t, getProxiedBroker, 1)
	newLargeBatch := func() (records []*kgo.Record) {
		for i := 0; i < keys; i += 100 {
			var text strings.Builder
			for j := range 100 {
				fmt.Fprint(&text, " key", i+j)
			}
			records = append(records, app.newLine(0, text.String()))
		}
		return records
	}
	app.produce(newLargeBatch()...)
	inst := app.startInstance(app.proxyFlag())
	app.waitForCounts()
	// Wait for three new SSTables: one may come from a flush that started too early, and one from a compaction.
	app.startLoad()
	for range 3 {
		inst.waitForFlush()
	}
	for _, point := range []commitPoint{beforeOffsetCommit, beforeEndTxn, afterEndTxn} {
		commit := app.pauseCommit(app.repartitionTopic(), point)
		inst.kill()
		commit.drop()
		inst = inst.restart()
		// The interrupted commit is in the changelog's tail, so the restore must read at least one offset.
		if n, offsetCount := inst.waitForRestore("count"), app.listEndOffsets(app.changelogTopic())[0]; n == 0 || n > offsetCount-keys {
			t.Fatalf("killed at %v, %s restored %d of %d offsets, of which the first %d were flushed",
				point.key.Name(), inst.name, n, offsetCount, keys)
		}
		app.waitForOutputFrom(inst)
	}
	app.produce(newLargeBatch()...)
	app.stopAndVerify()
}

// waitForFlush waits for a new SSTable in the instance's state directory.
func (inst *instance) waitForFlush() {
	inst.app.t.Helper()
	newest := func() string {
		return slices.Max(append(inst.globStoreFiles("*.sst"), ""))
	}
	before := newest()
	inst.app.waitUntil(func() error { return errorUnless(newest() > before, "%s has not flushed", inst.name) })
}

func TestNewOwnerAbortsTransactionOfKilledInstance(t *testing.T) {
	app := newWordCountApp(t, getProxiedBroker, 2)
	app.startLoad()
	killed := app.startInstance(app.proxyFlag())
	app.waitForCounts()
	commit := app.pauseCommit(app.repartitionTopic(), beforeEndTxn)
	killed.kill()
	commit.drop()
	survivor := app.startInstance()
	survivor.waitForLog("aborted the transaction of an instance that is gone")
	app.waitForOutputFrom(survivor)
	app.stopAndVerify()
}

// readOldestChanges returns a copy of each key's first changelog record. Applying them would roll the state back.
func (w *wordCountApp) readOldestChanges() (records []*kgo.Record) {
	seen := map[string]bool{}
	for _, r := range w.readTopic(w.changelogTopic()) {
		if !seen[string(r.Key)] {
			seen[string(r.Key)] = true
			records = append(records, &kgo.Record{Topic: r.Topic, Partition: r.Partition, Key: r.Key, Value: r.Value})
		}
	}
	return records
}

func TestRestoreReadsPastAnOpenTransaction(t *testing.T) {
	app := newWordCountApp(t, getSharedBroker, 1)
	app.produceBatch()
	first := app.startInstance()
	app.waitForCounts()
	end := app.beginTransaction(app.readOldestChanges()...)
	app.produceBatch()
	app.waitForCounts() // committed, but past the changelog's last stable offset
	first.stop()
	offsetCount := app.listEndOffsets(app.changelogTopic())[0]

	next := app.startInstance()
	app.produceBatch()
	app.waitForZeroLag(app.inputTopic) // so the other task has had time to open
	end(kgo.TryAbort)
	if n := next.waitForRestore("count"); n < offsetCount-1 { // its last marker may be later
		t.Fatalf("restored %d of the changelog's %d offsets", n, offsetCount)
	}
	app.stopAndVerify()
}

func TestRestoreCompletesForEveryChangelogTail(t *testing.T) {
	t.Parallel()
	for name, prepare := range map[string]func(*wordCountApp){
		"a marker":         func(*wordCountApp) {},
		"an aborted batch": func(app *wordCountApp) { app.beginTransaction(app.readOldestChanges()...)(kgo.TryAbort) },
		"a compacted gap":  (*wordCountApp).compactChangelog,
	} {
		t.Run(name, func(t *testing.T) {
			app := newWordCountApp(t, getProxiedBroker, 1)
			app.runOnce()
			app.runOnce()
			app.waitForMarkers(app.changelogTopic())
			prepare(app)
			offsetCount := app.listEndOffsets(app.changelogTopic())[0] - app.listStartOffsets(app.changelogTopic())[0]
			if n := app.startInstance().waitForRestore("count"); n != offsetCount {
				t.Fatalf("restored %d of the changelog's %d offsets", n, offsetCount)
			}
			app.stopAndVerify()
		})
	}
}

// compactChangelog makes Kafka compact all committed changelog records and an aborted batch that follows them.
func (w *wordCountApp) compactChangelog() {
	old := w.readOldestChanges()
	assertTrue(w.t, len(w.readTopic(w.changelogTopic())) > len(old), "the changelog has nothing to compact")
	w.setTopicConfig(w.changelogTopic(), "min.cleanable.dirty.ratio", "0.0")
	w.setTopicConfig(w.changelogTopic(), "segment.ms", "1")
	w.waitUntil(func() error {
		// Only a write rolls the active segment, and the log cleaner skips the active segment.
		w.beginTransaction(&kgo.Record{Topic: w.changelogTopic(), Key: old[0].Key, Value: old[0].Value})(kgo.TryAbort)
		n := len(w.readTopic(w.changelogTopic()))
		return errorUnless(n == len(old), "the changelog has %d records for %d keys", n, len(old))
	})
}

// largeValueJob stores a 2 MB value on "STORE" and deletes it on "Store". For every record it emits the digest of the
// stored value.
var largeValueJob = registerJob("large-value", func(job *topology.Job) {
	keyed := kafkaio.Read(job, getInputTopic(), codec.String).KeyBy(strings.ToLower)
	kafkaio.Write(keyed.Process(func(c *topology.KeyedContext[string, string]) func(string) error {
		stored := statestore.NewValue[[]byte](c, "kept")
		return func(command string) error {
			switch command {
			case "STORE":
				stored.Set(newLargeValue())
			case "Store":
				stored.Clear()
			}
			c.Emit(computeDigest(stored.Get()))
			return nil
		}
	}), getOutputTopic(), codec.String)
})

// newLargeValue returns 2 MB of deterministic, incompressible data.
func newLargeValue() []byte {
	b := make([]byte, 2<<20)
	_, _ = rand.NewChaCha8([32]byte{}).Read(b) // it cannot fail
	return b
}

func computeDigest(b []byte) string { return fmt.Sprintf("%x", sha256.Sum256(b)) }

func TestLargeValueIsStoredAndRestored(t *testing.T) {
	app := newApp(t, getSharedBroker, largeValueJob, 1)
	var want []string
	// "store" has the same key as "STORE", and only reads the value.
	for _, command := range []string{"STORE", "store"} {
		app.produce(kgo.StringRecord(command))
		inst := app.startInstance()
		want = append(want, computeDigest(newLargeValue()))
		app.waitForValues(app.outputTopic, want...)
		inst.stop()
	}
}
