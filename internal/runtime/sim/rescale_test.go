package sim_test

import (
	"encoding/json"
	"testing"
	"time"

	"github.com/millrace-go/millrace/codec"
	"github.com/millrace-go/millrace/fileio"
	"github.com/millrace-go/millrace/internal/record"
	"github.com/millrace-go/millrace/internal/runtime/sim"
	"github.com/millrace-go/millrace/internal/testutil"
	"github.com/millrace-go/millrace/kafkaio"
	"github.com/millrace-go/millrace/topology"
)

// rescaleTotals runs a job on one record, and returns the error from rescaling its aggregate, which has a TTL.
// addReader adds the operators that read the totals.
func rescaleTotals(t *testing.T, addReader func(events keyedStream, totals topology.KeyedStream[string, int64])) error {
	job := topology.NewJob("job")
	events := kafkaio.Read(job, "in", codec.JSON[event]).WithEventTime(event.getTime, 0)
	getName := func(e event) string { return e.Name }
	totals := events.KeyBy(getName).Fold(addToTotal, topology.EventTTL(time.Hour)).WithName("totals")
	addReader(events.KeyBy(getName), totals)

	partitions := map[string]int32{"in": 1, "out": 1}
	p, err := resolveJob(job, partitions, nil)
	testutil.NoError(t, err)
	s, err := sim.New(p, partitions, 1, startTime)
	testutil.NoError(t, err)
	defer s.Close()
	value := testutil.Must(json.Marshal(event{"a", 1, 1000}))
	s.Log.Append(&record.Outgoing{Topic: "in", Route: record.ToPartition(0), Value: value, Time: record.NoTime})
	testutil.NoError(t, s.RunUntilIdle(1<<16))
	return s.Rescale("totals", 2)
}

func TestRescaleAcceptsStateWithTTLThatAnAsOfJoinReads(t *testing.T) {
	err := rescaleTotals(t, func(events keyedStream, totals topology.KeyedStream[string, int64]) {
		kafkaio.Write(events.AsOf(topology.ToTable(totals)).LeftJoin(replaceValueWithTotal), "out", codec.JSON)
	})
	testutil.NoError(t, err)
}

func TestRescaleRejectsStageWithFileSink(t *testing.T) {
	err := rescaleTotals(t, func(events keyedStream, totals topology.KeyedStream[string, int64]) {
		kafkaio.Write(events, "out", codec.JSON)
		fileio.Write(totals, t.TempDir(), codec.JSON)
	})
	assertErrorContains(t, err, `stage "totals" writes files`)
}
