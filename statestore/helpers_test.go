package statestore_test

import (
	"testing"
	"time"

	"github.com/millrace-go/millrace/codec"
	"github.com/millrace-go/millrace/internal/graph"
	"github.com/millrace-go/millrace/internal/plan"
	"github.com/millrace-go/millrace/internal/record"
	"github.com/millrace-go/millrace/internal/runtime/sim"
	"github.com/millrace-go/millrace/internal/testutil"
	"github.com/millrace-go/millrace/kafkaio"
	"github.com/millrace-go/millrace/topology"
)

// command tells a test's process function what to do.
type command struct {
	Key, Op string
	N       int
	At      int64
}

type keyedContext = *topology.KeyedContext[string, string]

func newJobBuilder(setup func(keyedContext) func(command) error) func(*topology.Job) {
	return func(job *topology.Job) {
		in := kafkaio.Read(job, "in", codec.JSON[command]).WithEventTime(func(c command) time.Time { return time.UnixMilli(c.At) }, 0)
		kafkaio.Write(in.KeyBy(func(c command) string { return c.Key }).Process(setup), "out", codec.String)
	}
}

// newSim runs a job without millracetest.Driver, which hides changelogs.
func newSim(t testing.TB, build func(*topology.Job)) *sim.Sim {
	job := topology.NewJob("job")
	build(job)
	p, err := plan.Build((*graph.Job)(job), plan.Options{})
	testutil.NoError(t, err)
	testutil.NoError(t, p.Resolve(nil, nil))
	s, err := sim.New(p, nil, 1, time.Unix(1e9, 0))
	testutil.NoError(t, err)
	return s
}

func produceRecord(s *sim.Sim, topic string, value []byte) {
	s.Log.Append(&record.Outgoing{Topic: topic, Value: value, Time: record.NoTime})
}
