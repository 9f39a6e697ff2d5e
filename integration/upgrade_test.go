//go:build integration

package integration

import (
	"bytes"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/twmb/franz-go/pkg/kadm"

	"github.com/millrace-go/millrace/codec"
	"github.com/millrace-go/millrace/internal/testutil"
	"github.com/millrace-go/millrace/kafkaio"
	"github.com/millrace-go/millrace/topology"
)

var commandDir string

var buildCommand = sync.OnceValues(func() (string, error) {
	executable := filepath.Join(commandDir, "millrace")
	p, err := startProcess(nil, "go", "build", "-o", executable, "../cmd/millrace")
	if err == nil {
		<-p.exited
		err = errorUnless(p.cmd.ProcessState.Success(), "building the command:\n%s", p.log())
	}
	return executable, err
})

// startCommand starts the millrace command with args on the app's cluster.
func (a *testApp) startCommand(args ...string) *process {
	a.t.Helper()
	executable, err := buildCommand()
	testutil.NoError(a.t, err)
	p, err := startProcess([]string{"MILLRACE_BROKERS=" + a.broker.addrs}, executable, args...)
	testutil.NoError(a.t, err)
	a.t.Cleanup(func() { p.signalAndWait(syscall.SIGKILL) })
	return p
}

// assertCommand runs the millrace command, and checks that it exits with exitCode and prints phrase.
func (a *testApp) assertCommand(exitCode int, phrase string, args ...string) {
	a.t.Helper()
	p := a.startCommand(args...)
	<-p.exited
	assertTrue(a.t, p.cmd.ProcessState.ExitCode() == exitCode && strings.Contains(p.log(), phrase),
		"millrace %v: %v, want status %d and %q:\n%s", args, p.cmd.ProcessState, exitCode, phrase, p.log())
}

func (a *testApp) drain() {
	a.t.Helper()
	inst := a.startInstance("-drain")
	inst.waitForExit(0)
	inst.waitForLog("the job is drained")
}

func (a *testApp) waitForTopicDeletion(topics ...string) {
	a.t.Helper()
	a.waitUntil(func() error {
		all, err := a.admin.ListTopics(a.t.Context())
		for _, topic := range topics {
			testutil.NoError(a.t, err)
			if all.Has(topic) {
				return fmt.Errorf("topic %s still exists", topic)
			}
		}
		return nil
	})
}

func TestRescalingKeepsStateAndTimers(t *testing.T) {
	app := newSalesApp(newApp(t, getProxiedBroker, salesJob, 3), 3)
	app.startLoad()
	inst := app.startInstance()
	app.waitForProgress()
	app.assertCommand(1, "is running", "rescale", "-y", app.name, "ledger", "5")
	app.startInstance("-drain").waitForFailure("the job is running")
	inst.stop()
	app.assertCommand(1, "-drain", "rescale", "-y", app.name, "ledger", "5")
	app.drain()
	app.assertCommand(1, `"ledger"`, "rescale", "-y", app.name, "leger", "5")
	app.assertCommand(1, "each partition of its input", "rescale", "-y", app.name, app.inputTopic, "5")
	app.assertCommand(1, "nothing was changed", "rescale", app.name, "ledger", "5")

	// Kill the rescale while it copies state. The job must continue with its old task count.
	app.killRescale("4", func(key kmsg.Key, request []byte) bool {
		return key == kmsg.Produce && !bytes.Contains(request, []byte("manifest"))
	})
	inst = inst.restart()
	app.waitForProgress()
	app.waitForTopicDeletion(app.internalTopic("ledger.2-changelog"))
	inst.stop()
	app.drain()

	// Kill the rescale while it switches the manifest. A second rescale must complete the switch.
	writes := 0
	app.killRescale("4", func(key kmsg.Key, request []byte) bool {
		if key == kmsg.Produce && bytes.Contains(request, []byte("manifest")) {
			writes++
		}
		return writes == 3
	})
	app.startInstance().waitForFailure("is being rescaled")

	app.setTopicConfig(app.internalTopic("window-changelog"), "segment.ms", "123456789")
	for operator, tasks := range map[string]string{"ledger": "5", "window": "2", "join": "7"} {
		app.assertCommand(0, "has "+tasks+" tasks", "rescale", "-y", app.name, operator, tasks)
	}
	app.waitForTopicDeletion(app.internalTopic("ledger-changelog"), app.internalTopic("ledger-broadcast"),
		app.internalTopic("window-repartition"), app.internalTopic("ledger.3-changelog"))
	configs, err := app.admin.DescribeTopicConfigs(t.Context(), app.internalTopic("window.2-changelog"))
	testutil.NoError(t, err)
	assertTrue(t, slices.ContainsFunc(configs[0].Configs, func(c kadm.Config) bool { return c.MaybeValue() == "123456789" }),
		"the new changelog lacks the old one's setting")
	first := inst.restart()
	second := app.startInstance()
	app.waitForBalance(3+2+5+2+7, first, second)
	app.waitForProgress()
	app.stopAndVerify()
}

// killRescale starts a rescale of the ledger operator, and kills it at the first request that matches shouldKill. That
// request is dropped.
func (s *salesApp) killRescale(tasks string, shouldKill func(kmsg.Key, []byte) bool) {
	s.t.Helper()
	var reached atomic.Bool
	s.broker.proxy.filters.Store("millrace", messageFilter(func(key kmsg.Key, request []byte, isResponse bool) bool {
		if !isResponse && !reached.Load() && shouldKill(key, request) {
			reached.Store(true)
		}
		return !reached.Load()
	}))
	defer s.broker.proxy.filters.Delete("millrace")
	p := s.startCommand("rescale", "-y", "-"+s.proxyFlag(), s.name, "ledger", tasks)
	s.waitUntil(func() error {
		return errorUnless(reached.Load(), "the rescale has not sent the matching request:\n%s", p.log())
	})
	p.signalAndWait(syscall.SIGKILL)
}

var (
	twoCountsJob = registerJob("two-counts", func(job *topology.Job) {
		writeCounts(readWords(job).Count())
		kafkaio.Read(job, getInputTopic(), codec.String).Global().Count().WithName("lines")
	})
	renameAndDropJob = registerJob("one-renamed", func(job *topology.Job) {
		writeCounts(readWords(job).Filter(func(w string) bool { return w != "" }).Count().WithName("tally"))
		job.RenameStep("count", "tally")
		job.DropStep("lines")
	})
)

func TestRollingDeployRenamesOneOperatorAndDropsAnother(t *testing.T) {
	app := newWordCountApp(t, getSharedBroker, 2)
	saved := filepath.Join(app.sharedDir, "plan.json")
	app.job = twoCountsJob
	app.startInstance("-save-plan", saved, "-brokers=").waitForExit(0)
	app.startLoad()
	first := app.startInstance()
	second := app.startInstance()
	app.waitForOutputFrom(first, second)

	app.job = wordCountJob
	app.startInstance("-check-plan", saved, "-brokers=").waitForFailure(`operator "lines" is gone`)
	app.job = renameAndDropJob
	app.startInstance("-check-plan", saved, "-brokers=").waitForExit(0)
	var next []*instance
	for _, old := range []*instance{first, second} {
		next = append(next, app.startInstance())
		next[len(next)-1].waitForLog("waiting for the instances of another release")
		old.stop()
	}
	app.waitForOutputFrom(next...)
	app.waitForTopicDeletion(app.internalTopic("lines-changelog"), app.internalTopic("lines-repartition"))
	app.job = twoCountsJob
	app.startInstance().waitForFailure(`operator "tally" is gone`)
	app.stopAndVerify()
}
