package topology_test

import (
	"context"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/millrace-go/millrace/codec"
	"github.com/millrace-go/millrace/internal/record"
	"github.com/millrace-go/millrace/internal/testutil"
	"github.com/millrace-go/millrace/kafkaio"
	"github.com/millrace-go/millrace/topology"
)

// A seal flushes the operators that buffer records, possibly into one whose firing it has interrupted.
func TestFlushingBufferedRecordsLosesNoWindowThatIsFiring(t *testing.T) {
	type keyed = topology.KeyedStream[string, event]
	const events, disorder = 400, 50 * time.Millisecond
	slow := func(_ context.Context, e event) (event, error) {
		time.Sleep(time.Duration(e.At%3) * 200 * time.Microsecond)
		return e, nil
	}
	for name, buffer := range map[string]func(keyed) keyed{
		"LatestOnly": func(in keyed) keyed {
			return in.WithEventTime(event.time, disorder).Reduce(func(_, e event) event { return e }, topology.LatestOnly)
		},
		"MapAsync": func(in keyed) keyed {
			return in.WithEventTime(event.time, disorder).MapAsync(slow, topology.Async{})
		},
		"MapAsync before event time": func(in keyed) keyed {
			return in.MapAsync(slow, topology.Async{}).WithEventTime(event.time, disorder)
		},
	} {
		t.Run(name, func(t *testing.T) {
			job := topology.NewJob("held")
			in := kafkaio.ReadKeyed(job, "in", codec.String, codec.JSON[event])
			kafkaio.Write(buffer(in).Window(topology.Tumbling(5*time.Millisecond)).Count(), "out", codec.JSON)
			s := newSim(t, job)
			r := rand.New(rand.NewPCG(1, 0))
			fired := map[string]int{}
			s.Limits.Records = 7
			s.Log.OnCommit = func(p record.Partition, r record.Record) {
				if p.Topic == "out" {
					fired[string(r.Key)]++
				}
			}
			at := int64(0)
			for i := range events + 1 {
				at += r.Int64N(4) + r.Int64N(11)/10*60
				if i == events {
					at += 1000
				}
				value, _ := json.Marshal(event{At: at})
				s.Log.Append(&record.Outgoing{Topic: "in", Key: fmt.Append(nil, i), Value: value, Time: record.NoTime})
			}
			testutil.NoError(t, s.RunUntilIdle(10_000))
			for i := range events {
				if n := fired[fmt.Sprint(i)]; n != 1 {
					t.Fatalf("the window of record %d fired %d times", i, n)
				}
			}
		})
	}
}
