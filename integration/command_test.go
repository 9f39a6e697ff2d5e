//go:build integration

package integration

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/millrace-go/millrace/codec"
	"github.com/millrace-go/millrace/internal/testutil"
	"github.com/millrace-go/millrace/kafkaio"
	"github.com/millrace-go/millrace/topology"
)

var quotedCountJob = registerJob("quoted-count", func(job *topology.Job) {
	writeCounts(kafkaio.Read(job, getInputTopic(), codec.JSON[string]).KeyBy(strings.ToLower).Count())
})

func TestCommandProducesToAndInspectsJob(t *testing.T) {
	app := newApp(t, getSharedBroker, quotedCountJob, 3)
	lines := filepath.Join(app.sharedDir, "lines")
	// The file is larger than one produce batch.
	testutil.NoError(t, os.WriteFile(lines, []byte(strings.Repeat(`"many"`+"\r\n", 200_000)+`"one"`+"\r\nunquoted\r\n"), 0o600))
	app.beginTransaction(&kgo.Record{Value: []byte(`"aborted"`)})(kgo.TryAbort)
	app.assertCommand(0, "Wrote 200,002 records", "produce", app.inputTopic, lines)
	inst := app.startInstance()
	app.waitForZeroLag(app.inputTopic, app.internalTopic("count-repartition"))
	app.waitForMarkers(app.internalTopic("count-changelog"))
	app.waitForMarkers(app.outputTopic)

	app.assertCommand(0, "has 1 instance", "status", app.name)
	app.assertCommand(1, "did you mean", "status", app.name+"x")
	app.assertCommand(2, "did you mean --limit?", "state", app.name, "--limti=1")
	app.assertCommand(0, "KEY   VALUE\nmany  200000\none   1\n", "state", app.name, "count", "value")
	app.assertCommand(0, `{"key":"one","value":1}`, "state", app.name, "count", "value", "one", "--json")
	app.assertCommand(0, "set\tcount/value\t\tone\t1\n", "consume", app.internalTopic("count-changelog"))
	app.assertCommand(0, "one\t{\"N\":1,", "consume", app.outputTopic)
	inst.stop()

	app.assertCommand(0, "value    unquoted", "dead-letters", app.name)
	app.assertCommand(0, "Replayed 1 letter", "dead-letters", app.name, "--replay", "-y")
	app.assertCommand(0, "nothing to replay", "dead-letters", app.name, "--replay", "-y")
	app.waitForMarkers(app.inputTopic)
	end := app.beginTransaction(&kgo.Record{Value: []byte(`"open"`)})
	p := app.startCommand("consume", app.inputTopic)
	<-p.exited
	end(kgo.TryAbort)
	assertTrue(t, strings.Count(p.log(), "\n") == 200_003 && strings.Count(p.log(), "unquoted") == 2,
		"consume printed %d lines:\n%s", strings.Count(p.log(), "\n"), p.logTail())
}
