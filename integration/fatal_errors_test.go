//go:build integration

package integration

import (
	"strings"
	"testing"

	"github.com/millrace-go/millrace/topology"
)

func TestMissingTopicFailsStartup(t *testing.T) {
	app := newWordCountApp(t, getSharedBroker, 2)
	app.deleteTopic(app.inputTopic)
	app.deleteTopic(app.outputTopic)
	app.startInstance().waitForFailure(`input topic "`+app.inputTopic+`" does not exist`, "create it")
	app.createTopic(app.inputTopic, 2)
	app.produceBatch()
	app.startInstance().waitForFailure(`output topic "`+app.outputTopic+`" does not exist`, "create it")
	app.createTopic(app.outputTopic, outputPartitionCount)
	app.startInstance()
	app.stopAndVerify()
}

func TestDeletedOutputTopicStopsRunningJob(t *testing.T) {
	app := newApp(t, getSharedBroker, copyNumbersJob, 1)
	app.produceValues("1")
	inst := app.startInstance()
	app.waitForValues(app.outputTopic, "1")
	app.deleteTopic(app.outputTopic)
	app.produceValues("2")
	inst.waitForFailure(app.outputTopic, "does not exist", "create it")
	app.createTopic(app.outputTopic, outputPartitionCount)
	inst.restart()
	app.waitForValues(app.outputTopic, "2")
}

func TestInvalidInternalTopicConfigFailsStartup(t *testing.T) {
	app := newWordCountApp(t, getSharedBroker, 2)
	inst := app.runOnce()
	for _, c := range []struct{ topic, name, wrong, right string }{
		{app.changelogTopic(), "cleanup.policy", "delete", "compact"},
		{app.repartitionTopic(), "retention.ms", "86400000", "-1"},
	} {
		app.setTopicConfig(c.topic, c.name, c.wrong)
		inst.restart().waitForFailure(c.topic, c.name+"="+c.wrong, "set "+c.name+"="+c.right)
		app.setTopicConfig(c.topic, c.name, c.right)
	}
	inst.restart()
	app.stopAndVerify()
}

func TestDeletedInternalTopicStopsJob(t *testing.T) {
	t.Parallel()
	for _, suffix := range []string{"count-changelog", "count-repartition"} {
		t.Run(suffix, func(t *testing.T) {
			app := newWordCountApp(t, getSharedBroker, 2)
			topic := app.internalTopic(suffix)
			app.startLoad()
			inst := app.startInstance()
			app.waitForCounts()
			inst.mayExit = true
			app.deleteTopic(topic)
			inst.waitForFailure(topic, "deleted", "under a new name")
			inst.restart().waitForFailure(topic, "deleted", "under a new name")
			app.createTopic(topic, 2)
			inst.restart().waitForFailure(topic, "made again", "under a new name")

			// Under a new name, the job counts its whole input again.
			app.checkOutput((*topicReader).readToEnd)
			clear(app.got)
			app.name += "-2"
			app.startInstance()
			app.stopAndVerify()
		})
	}
}

var panickingJob = registerJob("panicking", func(job *topology.Job) {
	writeCounts(readWords(job).Count().Map(func(n int64) int64 {
		if n == 150 {
			panic("the count is too high")
		}
		return n
	}))
})

func TestPanicStopsInstanceWithoutDataLoss(t *testing.T) {
	app := newWordCountApp(t, getSharedBroker, 2)
	app.job = panickingJob
	app.produceBatch()
	inst := app.startInstance()
	app.waitForCounts()
	app.produceBatch()
	inst.waitForFailure(`operator "map"`, "fatal_errors_test.go",
		app.repartitionTopic(), "offset", "panic: the count is too high")
	app.job = wordCountJob
	inst.restart()
	app.stopAndVerify()
}

func TestLockedStateDirectoryStopsSecondInstance(t *testing.T) {
	app := newWordCountApp(t, getSharedBroker, 2)
	app.startLoad()
	first := app.startInstance()
	app.waitForOutputFrom(first)
	app.startInstanceIn(first.stateDir).waitForFailure(first.stateDir, "in use by another instance", "-state-dir")
	app.waitForOutputFrom(first, app.startInstance())
	assertTrue(t, !strings.Contains(first.log(), "opening the task again"),
		"the rejected instance caused the first to reopen a task")
	app.stopAndVerify()
}

var renamedOperatorJob = registerJob("renamed", func(job *topology.Job) {
	writeCounts(readWords(job).Count().WithName("tally"))
})

func TestRenamedStatefulOperatorFailsStartup(t *testing.T) {
	app := newWordCountApp(t, getSharedBroker, 2)
	inst := app.runOnce()
	app.job = renamedOperatorJob
	inst.restart().waitForFailure(`operator "count" is gone`, "RenameStep")
	app.job = wordCountJob
	inst.restart()
	app.stopAndVerify()
}
