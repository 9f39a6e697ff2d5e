package topology_test

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/millrace-go/millrace/codec"
	"github.com/millrace-go/millrace/kafkaio"
	"github.com/millrace-go/millrace/millracetest"
	"github.com/millrace-go/millrace/topology"
)

// firing is a window's bounds, and the sum of its events' times.
type firing struct {
	Key             string
	Start, End, Sum int64
}

// windowModel is the rules of windows without optimization: every window is stored separately.
type windowModel struct {
	size, slide, lateness, disorder int64 // a slide of zero makes size a session's gap

	watermark int64
	open      []firing
	fired     []firing
	late      []event
}

func (m *windowModel) assigner() topology.Assigner {
	if m.slide == 0 {
		return topology.Session(toDuration(m.size))
	}
	return topology.Sliding(toDuration(m.size), toDuration(m.slide))
}

// fireTime waits, for a session, until a record that touches its end is no longer on time.
func (m *windowModel) fireTime(w firing) int64 {
	if m.slide == 0 {
		return w.End
	}
	return w.End - 1
}

func (m *windowModel) add(e event) {
	taken := false
	place := func(w firing, joins func(firing) bool) {
		openCount := len(m.open)
		m.open = slices.DeleteFunc(m.open, func(old firing) bool {
			if old.Key != e.Key || !joins(old) {
				return false
			}
			w.Start = min(w.Start, old.Start)
			w.End = max(w.End, old.End)
			w.Sum += old.Sum
			return true
		})
		hasMerged := len(m.open) < openCount
		if hasMerged || w.End-1+m.lateness > m.watermark {
			taken = true
			m.open = append(m.open, w)
			if m.fireTime(w) <= m.watermark {
				m.fired = append(m.fired, w)
			}
		}
	}
	if m.slide == 0 {
		place(firing{e.Key, e.At, e.At + m.size, e.At}, func(old firing) bool { return old.Start <= e.At+m.size && e.At <= old.End })
	}
	for start := e.At - m.size + 1; m.slide > 0 && start <= e.At; start++ {
		if start%m.slide == 0 {
			place(firing{e.Key, start, start + m.size, e.At}, func(old firing) bool { return old.Start == start })
		}
	}
	if !taken && e.At+m.lateness <= m.watermark {
		m.late = append(m.late, e)
	}
	m.advance(e.At - m.disorder - 1)
}

func (m *windowModel) advance(to int64) {
	slices.SortFunc(m.open, func(a, b firing) int { return cmp.Compare(a.End, b.End) })
	for _, w := range m.open {
		if m.watermark < m.fireTime(w) && m.fireTime(w) <= to {
			m.fired = append(m.fired, w)
		}
	}
	m.watermark = max(m.watermark, to)
	m.open = slices.DeleteFunc(m.open, func(w firing) bool { return max(w.End-1+m.lateness, m.fireTime(w)) <= m.watermark })
}

// sumFunctions add up times in each of the ways that a window can be kept.
var sumFunctions = map[string]func(eventWindows) topology.KeyedStream[string, firing]{
	"combined": func(w eventWindows) topology.KeyedStream[string, firing] {
		return w.SumOf(func(e event) int64 { return e.At }).Map(func(r topology.Result[string, int64]) firing {
			return firing{r.Key, r.Start.UnixMilli(), r.End.UnixMilli(), r.Value}
		})
	},
	"reduced": func(w eventWindows) topology.KeyedStream[string, firing] {
		return w.Reduce(func(a, b event) event { return event{a.Key, a.At + b.At} }).Map(func(r topology.Result[string, event]) firing {
			return firing{r.Key, r.Start.UnixMilli(), r.End.UnixMilli(), r.Value.At}
		})
	},
	"collected": func(w eventWindows) topology.KeyedStream[string, firing] {
		return w.ProcessWindow(func(c *topology.WindowContext[string, firing], es []event) error {
			f := firing{c.Key(), c.Start().UnixMilli(), c.End().UnixMilli(), 0}
			for _, e := range es {
				f.Sum += e.At
			}
			c.Emit(f)
			return nil
		})
	},
}

func TestLateRecordsRefireOrAreRejectedOnceAsInTheModel(t *testing.T) {
	shapes := [][2]int64{{20, 20}, {30, 10}, {25, 10}, {7, 20}, {9, 0}}
	var seed uint64
	for _, shape := range shapes {
		for _, summer := range slices.Sorted(maps.Keys(sumFunctions)) {
			for i := range 6 {
				seed++
				m := &windowModel{size: shape[0], slide: shape[1], lateness: []int64{0, 25}[i%2], disorder: int64(seed % 4 * 3), watermark: math.MinInt64}
				route := []string{"output", "dead letters", "dropped"}[i/2]
				t.Run(fmt.Sprintf("%v %s %s seed %d", shape, summer, route, seed), func(t *testing.T) {
					checkLateness(t, rand.New(rand.NewPCG(seed, 0)), m, summer, route)
				})
			}
		}
	}
}

func checkLateness(t *testing.T, r *rand.Rand, m *windowModel, summer, route string) {
	d := millracetest.New(t, func(job *topology.Job) {
		w := readKeyedEvents(job, "in", toDuration(m.disorder)).Window(m.assigner()).WithLateness(toDuration(m.lateness))
		switch route {
		case "output":
			kafkaio.Write(w.Late(), "late", codec.JSON)
		case "dropped":
			w = w.DropLate()
		}
		kafkaio.Write(sumFunctions[summer](w), "out", codec.JSON)
	}, millracetest.Parallelism(1+r.IntN(2)))
	now := int64(-200)
	for range 8 {
		d.Pause("in") // so that one commit holds many records to combine
		for range 1 + r.IntN(40) {
			now += r.Int64N(5) + 90*(r.Int64N(50)/49)
			e := event{string(rune('a' + r.IntN(3))), now - r.Int64N([]int64{5, 40, 120}[r.IntN(3)])}
			m.add(e)
			d.Send("in", e)
		}
		d.Resume("in")
		if r.IntN(4) == 0 {
			d.Crash()
		}
	}
	m.advance(math.MaxInt64)
	d.End()
	got := millracetest.Output[firing](d, "out")
	for _, fs := range [][]firing{got, m.fired} {
		slices.SortStableFunc(fs, func(a, b firing) int { return cmp.Compare(a.Key, b.Key) })
	}
	wantEqual(t, "firings", got, m.fired)
	if len(m.late) == 0 {
		t.Error("the input has no late record")
	}
	dead := 0
	switch route {
	case "output":
		d.ExpectUnordered("late", toAnySlice(m.late)...)
	case "dead letters":
		dead = len(m.late)
	}
	wantEqual(t, "dead letters", len(d.DeadLetters()), dead)
}

func TestTwoFunctionsOnOneWindowDeadLetterALateRecordOnce(t *testing.T) {
	d := millracetest.New(t, func(job *topology.Job) {
		w := readKeyedEvents(job, "in", 0).Window(topology.Tumbling(time.Second))
		kafkaio.Write(w.Count().WithName("count"), "out", codec.JSON)
		kafkaio.Write(w.MaxOf(func(e event) int64 { return e.At }).WithName("max"), "max", codec.JSON)
	})
	d.Send("in", event{"a", 7}, event{"a", 1000}, event{"a", 8})
	d.Expect("out", newResult("a", 0, 1000, int64(1)))
	d.Expect("max", newResult("a", 0, 1000, int64(7)))
	dead := d.DeadLetters()
	if len(dead) != 1 || string(dead[0].Key) != "a" {
		t.Errorf("the dead letters are %+v; want one, of key a", dead)
	}
}
