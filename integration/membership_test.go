//go:build integration

package integration

import (
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"testing/fstest"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace-go/millrace/internal/testutil"
	"github.com/millrace-go/millrace/topology"
)

func TestCountsAreExactAcrossMembershipChanges(t *testing.T) {
	app := newWordCountApp(t, getSharedBroker, 6)
	app.startLoad()
	// inject applies a fault to one instance and returns the instance that replaces it.
	type fault struct {
		name   string
		strike func(inst *instance, others []*instance) *instance
	}
	waitForTakeover := func(others []*instance) {
		app.waitForMembers(others...)
		app.waitForCounts()
	}
	faults := []fault{
		{"stops and restarts", func(inst *instance, others []*instance) *instance {
			inst.stop()
			waitForTakeover(others)
			return inst.restart()
		}},
		{"is killed and restarts at once", func(inst *instance, _ []*instance) *instance {
			inst.kill()
			return inst.restart()
		}},
		{"is killed and restarts with stale local state", func(inst *instance, others []*instance) *instance {
			inst.kill()
			waitForTakeover(others)
			return inst.restart()
		}},
		{"is killed and loses its state directory", func(inst *instance, _ []*instance) *instance {
			inst.kill()
			return app.startInstance()
		}},
		{"is suspended past its session timeout", func(inst *instance, others []*instance) *instance {
			inst.signal(syscall.SIGSTOP)
			waitForTakeover(others)
			inst.signal(syscall.SIGCONT)
			return inst
		}},
		{"is killed as another joins", func(inst *instance, _ []*instance) *instance {
			next := app.startInstance()
			next.waitForLog("instance started")
			inst.kill()
			return next
		}},
	}
	var running []*instance
	for range 3 {
		running = append(running, app.startInstance())
		app.waitForOutputFrom(running...)
	}
	random := rand.New(rand.NewPCG(seed, 1))
	for _, i := range random.Perm(len(faults)) {
		random.Shuffle(len(running), func(a, b int) { running[a], running[b] = running[b], running[a] })
		t.Log(running[0].name, faults[i].name)
		running[0] = faults[i].strike(running[0], running[1:])
		app.waitForMembers(running...)
		app.waitForOutputFrom(running...)
	}
	app.stopAndVerify()
}

func TestTasksMoveImmediatelyAfterGracefulShutdown(t *testing.T) {
	app := newWordCountApp(t, getSharedBroker, 4)
	app.startLoad()
	first := app.startInstance(longSessionFlag)
	second := app.startInstance(longSessionFlag)
	app.waitForMembers(first, second)
	app.waitForOutputFrom(first, second)
	first.stop()
	app.waitForMembers(second)
	app.stopAndVerify()
}

func TestRestartedInstanceRejoinsAsStaticMember(t *testing.T) {
	app := newWordCountApp(t, getSharedBroker, 2)
	app.startLoad()
	inst := app.startInstance(longSessionFlag)
	app.waitForOutputFrom(inst)
	inst.kill()
	app.waitForOutputFrom(inst.restart())
	app.stopAndVerify()
}

// secondReleaseJob has an additional stateful operator, so it cannot run concurrently with wordCountJob.
var secondReleaseJob = registerJob("second-release", func(job *topology.Job) {
	writeCounts(readWords(job).Count().Reduce(func(a, b int64) int64 { return max(a, b) }))
})

func TestNewReleaseWaitsForOldReleaseToStop(t *testing.T) {
	app := newWordCountApp(t, getSharedBroker, 4)
	app.startLoad()
	first := app.startInstance()
	last := app.startInstance()
	app.waitForOutputFrom(first, last)
	app.job = secondReleaseJob
	next := app.startInstance()
	next.waitForLog("waiting for the instances of another release")
	first.stop()
	app.waitForMembers(last, next)
	app.waitForCounts()
	assertTrue(t, app.outputsByInstance[next.name] == 0,
		"the second release wrote %d records while the first was running", app.outputsByInstance[next.name])
	last.stop()
	app.waitForOutputFrom(next)
	app.stopAndVerify()
}

func TestInstanceRestartedWithNewReleaseGetsItsTasks(t *testing.T) {
	app := newWordCountApp(t, getSharedBroker, 2)
	app.startLoad()
	inst := app.startInstance(longSessionFlag)
	app.waitForOutputFrom(inst)
	inst.kill()
	app.job = secondReleaseJob
	app.waitForOutputFrom(inst.restart())
	app.stopAndVerify()
}

func TestFencedInstanceRejoinsButDuplicateInstanceIDIsFatal(t *testing.T) {
	app := newWordCountApp(t, getSharedBroker, 2)
	app.startLoad()
	inst := app.startInstance()
	app.waitForOutputFrom(inst)
	// Simulate a delayed JoinGroup request from the same instance.
	join := kmsg.NewPtrJoinGroupRequest()
	join.Group = app.name
	join.InstanceID = &inst.waitForLog(`instance=(\w+)`)[1]
	join.SessionTimeoutMillis = 4000
	join.RebalanceTimeoutMillis = 4000
	join.ProtocolType = "consumer"
	join.Protocols = []kmsg.JoinGroupRequestProtocol{{Name: "millrace-1", Metadata: []byte{}}}
	resp, err := join.RequestWith(t.Context(), app.client)
	testutil.NoError(t, err)
	testutil.NoError(t, kerr.ErrorForCode(resp.ErrorCode))
	inst.waitForLog("FENCED_INSTANCE_ID")
	app.waitForCounts()

	dir := t.TempDir()
	testutil.NoError(t, os.CopyFS(filepath.Join(dir, app.name), fstest.MapFS{"instance": {Data: []byte(*join.InstanceID)}}))
	duplicate := app.startInstanceIn(dir)
	inst.mayExit = true
	duplicate.mayExit = true
	app.waitUntil(func() error {
		return errorUnless(!inst.isAlive() || !duplicate.isAlive(), "both instances with the same instance id are still running")
	})
	assertTrue(t, strings.Contains(inst.log()+duplicate.log(), "the state directory was copied"),
		"neither instance logged that the state directory was copied")
	inst.kill()
	duplicate.kill()
	inst.restart()
	app.stopAndVerify()
}
