package topology_test

import (
	"strings"
	"testing"
	"time"

	"github.com/millrace-go/millrace/codec"
	"github.com/millrace-go/millrace/internal/graph"
	"github.com/millrace-go/millrace/internal/plan"
	"github.com/millrace-go/millrace/internal/runtime/sim"
	"github.com/millrace-go/millrace/internal/testutil"
	"github.com/millrace-go/millrace/kafkaio"
	"github.com/millrace-go/millrace/millracetest"
	"github.com/millrace-go/millrace/topology"
)

type event struct {
	Key string
	At  int64 // ms
}

func (e event) key() string     { return e.Key }
func (e event) time() time.Time { return time.UnixMilli(e.At) }

type keyedContext = topology.KeyedContext[string, string]

func getSelf[T any](v T) T { return v }

func readTexts(job *topology.Job, topic string) topology.Stream[string] {
	return kafkaio.Read(job, topic, codec.String)
}

func readKeyedTexts(job *topology.Job, topic string) topology.KeyedStream[string, string] {
	return readTexts(job, topic).KeyBy(getSelf)
}

func readKeyedEvents(job *topology.Job, topic string, disorder time.Duration, options ...topology.TimeOption) topology.KeyedStream[string, event] {
	return kafkaio.Read(job, topic, codec.JSON[event]).WithEventTime(event.time, disorder, options...).KeyBy(event.key)
}

func writeOut(in topology.Flow[string]) { kafkaio.Write(in, "out", codec.String) }

func inPartition(partition int, v any) millracetest.Record {
	return millracetest.Record{Value: v, Partition: &partition}
}

func wantError(t *testing.T, err error, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if err == nil || !strings.Contains(err.Error(), part) {
			t.Errorf("the error is %v; want it to say %q", err, part)
		}
	}
}

// newSim runs a job without the driver, for tests that look at commits or send records in bulk.
func newSim(t testing.TB, job *topology.Job) *sim.Sim {
	t.Helper()
	p, err := plan.Build((*graph.Job)(job), plan.Options{})
	testutil.NoError(t, err)
	testutil.NoError(t, p.Resolve(nil, nil))
	s, err := sim.New(p, nil, 1, time.Unix(1e9, 0))
	testutil.NoError(t, err)
	t.Cleanup(func() { testutil.NoError(t, s.Close()) })
	return s
}
