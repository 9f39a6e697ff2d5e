//go:build integration

package integration

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"regexp"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"golang.org/x/sys/unix"

	"github.com/millrace-go/millrace/codec"
	"github.com/millrace-go/millrace/internal/testutil"
	"github.com/millrace-go/millrace/kafkaio"
	"github.com/millrace-go/millrace/statestore"
	"github.com/millrace-go/millrace/topology"
)

func TestCorruptStateStoreIsRebuilt(t *testing.T) {
	app := newWordCountApp(t, getSharedBroker, 1)
	app.produceManyKeys()
	inst := app.runOnce()
	// The flipped bit of the first case is detected only when a key is read.
	for _, corruption := range []struct {
		files string
		do    func(b []byte) []byte
	}{
		{"*.sst", func(b []byte) []byte {
			b[len(b)/3] ^= 1
			return b
		}},
		{"*.sst", func(b []byte) []byte { return b[:len(b)/2] }},
		{"MANIFEST-*", func(b []byte) []byte { return b[1:] }},
	} {
		for _, file := range inst.globStoreFiles(corruption.files) {
			b, err := os.ReadFile(file)
			testutil.NoError(t, err, os.WriteFile(file, corruption.do(b), 0o600))
		}
		inst = inst.restart()
		app.produceManyKeys()
		app.waitForCounts()
		inst.waitForLog(`rebuilding the local copy|task=count/0 restored=\d{5}`)
		inst.stop()
	}
	inst.restart()
	app.stopAndVerify()
}

func TestFullDiskStopsInstanceWithoutDataLoss(t *testing.T) {
	app := newWordCountApp(t, getSharedBroker, 1)
	app.startLoad()
	inst := app.startInstance()
	for _, limit := range []uint64{20 << 10, 0} {
		app.waitForOutputFrom(inst)
		testutil.NoError(t, unix.Prlimit(inst.cmd.Process.Pid, unix.RLIMIT_FSIZE, &unix.Rlimit{Cur: limit, Max: limit}, nil))
		inst.mayExit = true
		app.produceManyKeys()
		inst.waitForFailure("the local copy of the state failed", "file too large")
		inst = inst.restart()
	}
	// Starting on a full disk must not modify the local state store.
	app.waitForOutputFrom(inst)
	inst.stop()
	tables := inst.globStoreFiles("*.sst")
	app.shellPrefix = "ulimit -f 0"
	inst.restart().waitForFailure("file too large")
	assertTrue(t, len(tables) > 0 && slices.Equal(inst.globStoreFiles("*.sst"), tables),
		"the SSTables are missing or changed; before the restart they were %v", tables)
	app.shellPrefix = ""
	inst.restart()
	app.stopAndVerify()
}

func (inst *instance) getDiskUsage() (bytes int64) {
	for _, file := range inst.globStoreFiles("*") {
		if info, err := os.Stat(file); err == nil {
			bytes += info.Size()
		}
	}
	return bytes
}

const largeStateValueBytes = 16 << 10

// largeStateJob stores largeStateValueBytes of incompressible data per key, and emits whether the key already had that
// value.
var largeStateJob = registerJob("large-state", func(job *topology.Job) {
	keyed := kafkaio.Read(job, getInputTopic(), codec.String).KeyBy(func(s string) string { return s })
	kafkaio.Write(keyed.Process(func(c *topology.KeyedContext[string, string]) func(string) error {
		stored := statestore.NewValue[[]byte](c, "kept")
		return func(key string) error {
			var seed [32]byte
			copy(seed[:], key)
			want := make([]byte, largeStateValueBytes)
			_, _ = rand.NewChaCha8(seed).Read(want) // it cannot fail
			found := string(stored.Get()) == string(want)
			c.Emit(fmt.Sprint(key, " ", found))
			if !found {
				stored.Set(want)
			}
			return nil
		}
	}), getOutputTopic(), codec.String)
})

// produceKeysAndWait sends keyCount keys to largeStateJob and waits until each reports wantFound.
func (r *outputChecker) produceKeysAndWait(keyCount int, partitions int32, wantFound bool) {
	var records []*kgo.Record
	for i := range keyCount {
		records = append(records, &kgo.Record{Partition: int32(i) % partitions, Value: fmt.Append(nil, i)})
		r.addExpected(fmt.Sprint(i, " ", wantFound))
	}
	r.produce(records...)
	r.waitForAllOutput()
}

func TestStateOfRevokedTasksIsRemoved(t *testing.T) {
	checker := newApp(t, getSharedBroker, largeStateJob, 2).newOutputChecker()
	const keys = 1000
	first := checker.startInstance("-session-timeout=2s")
	checker.produceKeysAndWait(keys, 2, false)
	checker.waitUntil(func() error {
		return errorUnless(first.getDiskUsage() > keys*largeStateValueBytes, "the state is not on disk yet")
	})
	checker.waitForBalance(4, first, checker.startInstance())
	checker.waitUntil(func() error {
		return errorUnless(first.getDiskUsage() < keys*largeStateValueBytes*2/3,
			"%d bytes are still on disk", first.getDiskUsage())
	})
	checker.produceKeysAndWait(keys, 2, true)
	checker.stopAndVerify()
}

var stateSizeFactor = flag.Int("state-times", 2, "state size as a multiple of the memory budget")

func TestOneBudgetHoldsWith100TasksAndASlowBroker(t *testing.T) {
	const budget = 128 << 20
	keys := *stateSizeFactor * budget / largeStateValueBytes
	checker := newSerialApp(t, startDedicatedBroker(t), largeStateJob, 50).newOutputChecker()
	checker.setMessageFilter(func(key kmsg.Key, _ []byte, isResponse bool) bool {
		if key == kmsg.Produce && isResponse {
			time.Sleep(10 * time.Millisecond)
		}
		return true
	})
	// The first instance writes the state, and the second restores it.
	for _, found := range []bool{false, true} {
		inst := checker.startInstance(checker.proxyFlag(), "-memory="+strconv.Itoa(budget), "-session-timeout=30s")
		checker.produceKeysAndWait(keys, 50, found)
		status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", inst.cmd.Process.Pid))
		testutil.NoError(t, err)
		peak, err := strconv.Atoi(string(regexp.MustCompile(`VmHWM:\s*(\d+) kB`).FindSubmatch(status)[1]))
		t.Logf("%s peaked at %d MiB", inst.name, peak>>10)
		testutil.NoError(t, err)
		if peak<<10 > budget*5/4 {
			t.Errorf("%s used %d MiB, want at most 125%% of the %d MiB budget", inst.name, peak>>10, budget>>20)
		}
		inst.stop()
	}
	checker.stopAndVerify()
}
