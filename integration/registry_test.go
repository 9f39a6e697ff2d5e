//go:build integration

package integration

import (
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/sr"
	"github.com/twmb/franz-go/pkg/sr/srfake"

	"github.com/millrace-go/millrace/codec"
	"github.com/millrace-go/millrace/kafkaio"
	"github.com/millrace-go/millrace/topology"
)

type avroNumber struct{ N int64 }

var fromAvroJob = registerJob("from-avro", func(job *topology.Job) {
	numbers := kafkaio.Read(job, getInputTopic(), codec.Avro[avroNumber]).Map(func(v avroNumber) int64 { return v.N })
	kafkaio.Write(numbers, getOutputTopic(), codec.JSON)
})

func TestInvalidRecordsAreDeadLetteredAndRegistryOutageIsRetried(t *testing.T) {
	app := newApp(t, getSharedBroker, fromAvroJob, 1)
	registry := srfake.New()
	t.Cleanup(registry.Close)
	for id, kind := range map[int]string{1: "long", 2: "int", 3: "string"} {
		registry.SeedSchema(kind, 1, id,
			sr.Schema{Schema: `{"type":"record","name":"Number","fields":[{"name":"n","type":"` + kind + `"}]}`})
	}
	var isDown atomic.Bool
	registry.Intercept(func(w http.ResponseWriter, _ *http.Request) bool {
		if !isDown.Load() {
			return false
		}
		w.WriteHeader(http.StatusServiceUnavailable)
		return true
	})
	const frame = "\x00\x00\x00\x00"
	invalidValues := []string{"garbage", frame + "\x09\x02", frame + "\x01", frame + "\x03\x02x"}
	app.produceValues(append(invalidValues, frame+"\x01\x02")...)
	inst := app.startInstance("-registry", registry.URL())
	app.waitForValues(app.outputTopic, "1")

	isDown.Store(true)
	app.produceValues(frame+"\x02\x04", frame+"\x01\x06")
	inst.waitForLog("retrying after a transient error.*503")
	// The outage is longer than every timeout, and includes a restart.
	time.Sleep(20 * time.Second)
	inst.stop()
	inst = inst.restart()
	inst.waitForLog("waiting for the schema registry")
	time.Sleep(10 * time.Second)
	isDown.Store(false)
	app.waitForValues(app.outputTopic, "1", "2", "3")
	for i, deadLetter := range app.waitForValues(app.internalTopic("dead-letters"), invalidValues...) {
		reason := string(deadLetter.Headers[1].Value)
		want := []string{"magic byte", "id 9", "Avro", "schema 3"}[i]
		assertTrue(t, strings.Contains(reason, want), "the reason for %q does not contain %q: %s", deadLetter.Value, want, reason)
	}
}
