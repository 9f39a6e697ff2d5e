package kafkaio_test

import (
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/millrace-go/millrace/codec"
	"github.com/millrace-go/millrace/internal/graph"
	"github.com/millrace-go/millrace/internal/plan"
	log "github.com/millrace-go/millrace/internal/record"
	"github.com/millrace-go/millrace/internal/runtime/sim"
	"github.com/millrace-go/millrace/internal/testutil"
	"github.com/millrace-go/millrace/kafkaio"
	"github.com/millrace-go/millrace/topology"
)

// millracetest.Driver ends sources only on request, so this test uses the simulation directly.
func TestBoundedSourceEndsAtItsBoundOrTheInitialEndOffset(t *testing.T) {
	for name, c := range map[string]struct {
		option kafkaio.Option
		want   []string
	}{
		"bounded":             {kafkaio.Bounded(), []string{"10", "20", "15", "end"}},
		"until a record":      {kafkaio.UntilTime(time.Unix(20, 0)), []string{"10", "15", "end"}},
		"until a later time":  {kafkaio.UntilTime(time.Unix(99, 0)), []string{"10", "20", "15", "end"}},
		"until the year 1970": {kafkaio.UntilTime(time.Unix(0, 0)), []string{"end"}},
	} {
		t.Run(name, func(t *testing.T) {
			got := readBounded(t, c.option, []int64{10, 20, 15}, []int64{11})
			if !slices.Equal(got, c.want) {
				t.Errorf("got %q, want %q", got, c.want)
			}
		})
	}
}

// readBounded writes records with these times in seconds, and restarts the job after each batch.
func readBounded(t *testing.T, option kafkaio.Option, batches ...[]int64) (got []string) {
	job := topology.NewJob("bounded")
	kafkaio.Read(job, "in", codec.String, option).Process(func(c *topology.Context[string]) func(string) error {
		c.OnEnd(func() error {
			got = append(got, "end")
			return nil
		})
		return func(s string) error {
			got = append(got, s)
			return nil
		}
	})
	p, err := plan.Build((*graph.Job)(job), plan.Options{})
	testutil.NoError(t, err)
	testutil.NoError(t, p.Resolve(nil, nil))
	s, err := sim.New(p, nil, 1, time.Unix(0, 0))
	testutil.NoError(t, err)
	for _, batch := range batches {
		for _, second := range batch {
			s.Log.Append(&log.Outgoing{Topic: "in", Value: strconv.AppendInt(nil, second, 10), Time: second * 1000})
		}
		testutil.NoError(t, s.RunUntilIdle(100))
		testutil.NoError(t, s.Restart())
	}
	testutil.NoError(t, s.Close())
	return got
}
