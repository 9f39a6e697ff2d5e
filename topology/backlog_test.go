package topology_test

import (
	"fmt"
	"math"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/millrace-go/millrace/changelog"
	"github.com/millrace-go/millrace/codec"
	"github.com/millrace-go/millrace/internal/record"
	"github.com/millrace-go/millrace/internal/runtime/sim"
	"github.com/millrace-go/millrace/internal/testutil"
	"github.com/millrace-go/millrace/kafkaio"
	"github.com/millrace-go/millrace/millracetest"
	"github.com/millrace-go/millrace/topology"
)

func TestLiveReplayedAndBatchRunsGiveTheSameWindows(t *testing.T) {
	const partitions = 12
	r := rand.New(rand.NewPCG(1, 0))
	var input, want []any
	counts := map[event]int64{}
	for i := range 600 {
		e := event{fmt.Sprint(r.IntN(8)), 5000 + int64(i)*100 - r.Int64N(5001)}
		input = append(input, inPartition(r.IntN(partitions), e))
		counts[event{e.Key, e.At - e.At%10_000}]++
	}
	for w, n := range counts {
		want = append(want, newResult(w.Key, w.At, w.At+10_000, n))
	}
	for _, run := range []string{"live", "replayed", "batch"} {
		t.Run(run, func(t *testing.T) {
			options := []millracetest.Option{millracetest.Partitions("in", partitions), millracetest.Parallelism(3)}
			if run == "batch" {
				options = append(options, millracetest.Batch(), millracetest.Preload("in", input...))
			}
			d := millracetest.New(t, newWindowCountJob(topology.Tumbling(10*time.Second), 5*time.Second), options...)
			switch run {
			case "live":
				d.Send("in", input...)
			case "replayed":
				d.Pause("in")
				d.Send("in", input...)
				// Each partition stays blocked for far longer than the idle timeout.
				for p := range partitions {
					d.Expect("out")
					d.AdvanceClock(time.Minute)
					d.Resume("in", p)
				}
			}
			d.End()
			d.ExpectUnordered("out", want...)
			wantEqual(t, "dead letters", len(d.DeadLetters()), 0)
		})
	}
}

func TestLastWindowOfAnIdleStreamClosesOnlyOnRequest(t *testing.T) {
	for _, closes := range []bool{false, true} {
		var options []topology.TimeOption
		if closes {
			options = append(options, topology.CloseWhenQuiet())
		}
		d := millracetest.New(t, newWindowCountJob(topology.Tumbling(time.Minute), 0, options...), millracetest.Partitions("in", 3), millracetest.Clock(time.UnixMilli(61_000)))
		d.Send("in", inPartition(0, event{"a", 1}), inPartition(1, event{"a", 2}), inPartition(0, event{"a", 60_000}), inPartition(1, event{"a", 61_000}))
		d.Expect("out")
		d.AdvanceClock(11 * time.Second)
		d.Expect("out", newResult("a", 0, 60_000, int64(2)))
		d.AdvanceClock(time.Hour)
		if closes {
			d.Expect("out", newResult("a", 60_000, 120_000, int64(2)))
		}
		d.Expect("out")
	}
}

// compactedChangelogs follows what a job's changelogs would hold after compaction.
type compactedChangelogs struct {
	live map[string]bool
	peak int
}

func (c *compactedChangelogs) subscribe(s *sim.Sim) {
	c.live = map[string]bool{}
	changelogs := map[string]bool{}
	for _, stage := range s.Plan.Stages {
		changelogs[stage.ChangelogTopic()] = true
	}
	s.Log.OnCommit = func(p record.Partition, r record.Record) {
		if !changelogs[p.Topic] || r.Key[0] != byte(changelog.ByKey) && r.Key[0] != byte(changelog.ByTime) {
			return
		}
		if key := fmt.Sprint(p, string(r.Key)); r.Value == nil {
			delete(c.live, key)
		} else {
			c.live[key] = true
		}
		c.peak = max(c.peak, len(c.live))
	}
}

func appendEvent(s *sim.Sim, topic string, partition int, e event) {
	s.Log.Append(&record.Outgoing{Topic: topic, Route: record.Route(partition), Time: record.NoTime, Value: fmt.Appendf(nil, `{"Key":%q,"At":%d}`, e.Key, e.At)})
}

// measurePeakStateOfReplay replays two partitions, one a hundred times denser than the other.
func measurePeakStateOfReplay(t *testing.T, seconds int64, ahead int) int {
	s := newWindowSim(t, 2, 1)
	s.Limits.AlignmentBytes = ahead
	s.Limits.Records = 100
	for i := range seconds * 100 {
		appendEvent(s, "in", 0, event{fmt.Sprint(i % 10), i * 10})
		if i%100 == 0 {
			appendEvent(s, "in", 1, event{"sparse", i * 10})
		}
	}
	var state compactedChangelogs
	state.subscribe(s)
	note := s.Log.OnCommit
	results := int64(0)
	s.Log.OnCommit = func(p record.Partition, r record.Record) {
		note(p, r)
		if p.Topic == "out" {
			results++
		}
	}
	testutil.NoError(t, s.RunUntilIdle(1e6))
	wantEqual(t, "results of all but the last second", results, 11*(seconds-1))
	return state.peak
}

func TestAReplayOfUnevenPartitionsKeepsStateBounded(t *testing.T) {
	const ahead = 2 << 10
	short := measurePeakStateOfReplay(t, 80, ahead)
	long := measurePeakStateOfReplay(t, 800, ahead)
	unaligned := measurePeakStateOfReplay(t, 80, math.MaxInt)
	if long > short*3/2 {
		t.Errorf("ten times the history needs %d entries of state, against %d", long, short)
	}
	if unaligned < 2*short {
		t.Errorf("without alignment the replay needs %d entries, against %d, so the input proves nothing", unaligned, short)
	}
}

func TestClosedWindowsAndJoinsLeaveNoState(t *testing.T) {
	jobs := map[string]func(*topology.Job){
		"interval join": newOuterJoinJob(pairWithin(-time.Second, time.Second)),
		"window join":   newOuterJoinJob(pairInWindow(topology.Sliding(2*time.Second, time.Second))),
	}
	for name, a := range map[string]topology.Assigner{"sliding": topology.Sliding(3*time.Second, time.Second), "session": topology.Session(time.Second)} {
		for kept, sum := range sumFunctions {
			jobs[name+" "+kept] = func(job *topology.Job) {
				both := readKeyedEvents(job, "a", 0).Union(readKeyedEvents(job, "b", 0))
				kafkaio.Write(sum(both.Window(a).WithLateness(time.Second)), "out", codec.JSON)
			}
		}
	}
	const keys, counters = 50, 2 // an operator keeps its cursor and its sequence number
	for name, build := range jobs {
		t.Run(name, func(t *testing.T) {
			job := topology.NewJob("test")
			build(job)
			s := newSim(t, job)
			d := millracetest.New(t, build)
			var logged compactedChangelogs
			logged.subscribe(s)
			for i := range int64(keys) {
				topic := []string{"a", "b"}[i%2]
				e := event{fmt.Sprint(i), i}
				appendEvent(s, topic, 0, e)
				d.Send(topic, e)
			}
			testutil.NoError(t, s.RunUntilIdle(1000))
			if d.StateSize() < keys || len(logged.live) < keys {
				t.Errorf("%d entries are stored and %d logged, for %d keys", d.StateSize(), len(logged.live), keys)
			}
			s.MinWatermark = 10_000
			testutil.NoError(t, s.RunUntilIdle(1000))
			d.AdvanceWatermark(time.UnixMilli(10_000))
			if d.StateSize() > counters || len(logged.live) > counters {
				t.Errorf("%d entries are still stored, and %d have no tombstone", d.StateSize(), len(logged.live))
			}
		})
	}
}
