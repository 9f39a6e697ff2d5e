//go:build integration

package integration

import (
	"fmt"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/millrace-go/millrace/codec"
	"github.com/millrace-go/millrace/kafkaio"
	"github.com/millrace-go/millrace/topology"
)

func registerCountJob(name jobName, operator string) jobName {
	return registerJob(name, func(job *topology.Job) {
		counts := kafkaio.Read(job, getInputTopic(), codec.String).KeyBy(strings.ToLower).Count().WithName(operator)
		kafkaio.Write(counts.MapKeyed(func(word string, n int64) string { return fmt.Sprint(word, n) }),
			getOutputTopic(), codec.String)
	})
}

var (
	countAsBCJob = registerCountJob("count-as-b-c", "b-c")
	countAsCJob  = registerCountJob("count-as-c", "c")
)

// newCollidingApps returns job X with operator b-c and job X-b with operator c, whose internal topic names collide.
// Each has one distinct input record.
func newCollidingApps(t *testing.T, secondPartitions int32) [2]*testApp {
	apps := [2]*testApp{
		newSerialApp(t, sharedBroker, countAsBCJob, 2),
		newSerialApp(t, sharedBroker, countAsCJob, secondPartitions),
	}
	apps[1].name = apps[0].name + "-b"
	for _, app := range apps {
		app.produce(&kgo.Record{Topic: app.inputTopic, Value: []byte(app.name)})
	}
	return apps
}

func assertCollision(rejected *instance, owner *testApp) {
	owner.t.Helper()
	rejected.waitForFailure(fmt.Sprintf("job %q and job %q both need", rejected.app.name, owner.name), "-app")
}

func TestConcurrentTopicNameCollisionRejectsOneJob(t *testing.T) {
	t.Parallel()
	for round := range int32(4) {
		apps := newCollidingApps(t, 2+round%2)
		instances := [2]*instance{apps[0].startInstance(), apps[1].startInstance()}
		waitUntil(t, func() error { return errorUnless(!instances[0].isAlive() || !instances[1].isAlive(), "both jobs run") })
		owner := 0
		if !instances[0].isAlive() {
			owner = 1
		}
		assertCollision(instances[1-owner], apps[owner])
		apps[owner].waitForValues(apps[owner].outputTopic, apps[owner].name+"1")
		instances[owner].stop()
		assertTrue(t, len(apps[1-owner].readTopic(apps[1-owner].outputTopic)) == 0, "the rejected job has written output")
	}
}

func TestResetKeepsTopicOwnedByAnotherJob(t *testing.T) {
	t.Parallel()
	apps := newCollidingApps(t, 2)
	first := apps[0]
	second := apps[1]
	inst := first.startInstance()
	first.waitForValues(first.outputTopic, first.name+"1")
	inst.stop()
	assertCollision(second.startInstance(), first)

	// The first job's manifest still lists these names.
	first.deleteTopic(first.internalTopic("b-c-changelog"))
	first.deleteTopic(first.internalTopic("b-c-repartition"))
	inst = second.startInstance()
	second.waitForValues(second.outputTopic, second.name+"1")
	first.assertCommand(0, "is reset", "reset", first.name, "--yes")
	inst.stop()
	second.produce(&kgo.Record{Topic: second.inputTopic, Value: []byte(second.name)})
	second.startInstance()
	second.waitForValues(second.outputTopic, second.name+"1", second.name+"2")
	assertCollision(first.startInstance(), second)
}

func TestJobWithSameNameAndOtherTopicsDoesNotInheritState(t *testing.T) {
	first := newApp(t, getSharedBroker, countAsCJob, 2)
	first.produce(&kgo.Record{Topic: first.inputTopic, Value: []byte("a")})
	inst := first.startInstance()
	first.waitForValues(first.outputTopic, "a1")
	inst.stop()

	second := newSerialApp(t, sharedBroker, countAsCJob, 2)
	second.name = first.name
	second.startInstance().waitForFailure(fmt.Sprintf("job.ReplaceSource(%q, %q)", first.inputTopic, second.inputTopic), "-app")
}

func TestPrefixedJobNameCollisionIsRejected(t *testing.T) {
	first := newApp(t, getSharedBroker, countAsCJob, 2)
	first.produce(&kgo.Record{Topic: first.inputTopic, Value: []byte("a")})
	inst := first.startInstance()
	first.waitForValues(first.outputTopic, "a1")
	inst.stop()

	owner := first.name
	prefix := "-internal-prefix=count-"
	first.name = strings.TrimPrefix(owner, "count-")
	first.startInstance(prefix).waitForFailure(fmt.Sprintf("job %q and job %q both need", first.name, owner))
	first.assertCommand(1, fmt.Sprintf("is the manifest of job %q", owner), "reset", first.name, "--yes", "-"+prefix)
}
