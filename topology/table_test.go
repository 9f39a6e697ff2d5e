package topology_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/millrace-go/millrace/codec"
	"github.com/millrace-go/millrace/kafkaio"
	"github.com/millrace-go/millrace/millracetest"
	"github.com/millrace-go/millrace/statestore"
	"github.com/millrace-go/millrace/topology"
)

func readTextTable(job *topology.Job, topic string) topology.Table[string, string] {
	return kafkaio.ReadTable(job, topic, codec.String, codec.String)
}

// newUpdate is an update of a table, or with nil a deletion.
func newUpdate(key string, value any) millracetest.Record {
	return millracetest.Record{Key: key, Value: value}
}

func newUpdateAt(at int64, key string, value any) millracetest.Record {
	return millracetest.Record{Key: key, Value: value, Time: time.UnixMilli(at)}
}

func TestLatestLoadsTheTableFirstWhateverItsTimes(t *testing.T) {
	var table []any
	for i := range 3000 {
		table = append(table, newUpdateAt(1e12, fmt.Sprint(i), "old"))
	}
	d := millracetest.New(t, func(job *topology.Job) {
		writeOut(readKeyedEvents(job, "in", 0).Latest(readTextTable(job, "table")).LeftJoin(formatLeftPair))
	}, millracetest.Partitions("table", 3), millracetest.Preload("in", event{"2999", 1}, event{"none", 2}), millracetest.Preload("table", table...))
	d.ExpectUnordered("out", "{2999 1} old", "{none 2} -")
	d.Send("table", newUpdate("1", "new"), newUpdate("2", nil), newUpdate("3", ""))
	d.Crash()
	d.Send("in", event{"1", 3}, event{"2", 4}, event{"3", 5})
	d.Expect("out", "{1 3} new", "{2 4} -", "{3 5} ")
}

func buildAsOfJob(job *topology.Job) {
	writeOut(readKeyedEvents(job, "in", 0).AsOf(readTextTable(job, "table").WithEventTime(nil, 0)).LeftJoin(formatLeftPair))
}

func TestAsOfWaitsForADelayedTable(t *testing.T) {
	d := millracetest.New(t, buildAsOfJob)
	d.Pause("table")
	d.Send("table", newUpdateAt(10, "k", "first"), newUpdateAt(20, "k", "second"), newUpdateAt(30, "k", nil), newUpdateAt(40, "k", "third"))
	d.Send("in", event{"k", 9}, event{"k", 10}, event{"k", 19}, event{"k", 20}, event{"k", 30}, event{"k", 50})
	d.AdvanceClock(time.Minute)
	d.Crash()
	d.Expect("out")
	d.Resume("table")
	d.Expect("out", "{k 9} -", "{k 10} first", "{k 19} first", "{k 20} second", "{k 30} -")
	d.End()
	d.Expect("out", "{k 50} third")
}

func TestALateTableUpdateTakesEffectUnlessItsKeyHasANewerOne(t *testing.T) {
	d := millracetest.New(t, buildAsOfJob)
	d.Send("table", newUpdateAt(10, "stale", "old"), newUpdateAt(50, "fresh", "new"))
	d.AdvanceWatermark(time.UnixMilli(100))
	d.Crash()
	d.Send("table", newUpdateAt(30, "stale", "late"), newUpdateAt(30, "fresh", "late"))
	d.Send("in", event{"stale", 101}, event{"fresh", 102})
	d.End()
	d.Expect("out", "{stale 101} late", "{fresh 102} new")
	wantEqual(t, "dead letters", len(d.DeadLetters()), 1)
}

func TestTableJoinsFollowUpdatesAndDeletions(t *testing.T) {
	d := millracetest.New(t, func(job *topology.Job) {
		a := readTextTable(job, "a")
		b := readTextTable(job, "b")
		kafkaio.WriteTable(a.JoinTables(b, formatInnerPair).WithName("inner"), "inner", codec.String, codec.String)
		kafkaio.WriteTable(a.LeftJoinTables(b, formatLeftPair).WithName("left"), "left", codec.String, codec.String)
		kafkaio.WriteTable(a.OuterJoinTables(b, formatOuterPair).WithName("outer"), "outer", codec.String, codec.String)
	})
	for _, step := range []struct {
		topic string
		value any
	}{{"a", nil}, {"a", "1"}, {"b", "x"}, {"a", "2"}, {"a", nil}, {"b", "y"}, {"b", nil}} {
		d.Send(step.topic, newUpdate("k", step.value))
		d.Crash()
	}
	k := func(value any) any { return newUpdate("k", value) }
	d.Expect("inner", k("1 x"), k("2 x"), k(nil))
	d.Expect("left", k("1 -"), k("1 x"), k("2 x"), k(nil))
	d.Expect("outer", k("1 -"), k("1 x"), k("2 x"), k("- x"), k("- y"), k(nil))
	wantEqual(t, "entries of state", d.StateSize(), 0)
}

func TestChangesRoundTripWithTheirDeletions(t *testing.T) {
	d := millracetest.New(t, func(job *topology.Job) {
		kafkaio.WriteTable(topology.FromChanges(readTextTable(job, "in").Changes()), "out", codec.String, codec.String)
	})
	updates := []any{newUpdate("k", "v"), newUpdate("k", ""), newUpdate("k", nil)}
	d.Send("in", updates...)
	d.Expect("out", updates...)
}

func TestAStateTableShowsEachSetAndClear(t *testing.T) {
	d := millracetest.New(t, func(job *topology.Job) {
		toggles := readKeyedTexts(job, "in").Process(func(c *keyedContext) func(string) error {
			on := statestore.NewValue[string](c, "on")
			return func(s string) error {
				if _, ok := on.Lookup(); ok {
					on.Clear()
				} else {
					on.Set(strings.ToUpper(s))
				}
				return nil
			}
		})
		kafkaio.WriteTable(toggles.StateTable[string]("on"), "out", codec.String, codec.String)
		kafkaio.WriteTable(readKeyedTexts(job, "in").Count().StateTable[int64]("value"), "counts", codec.String, codec.JSON)
	})
	d.Send("in", "a", "b")
	d.Crash()
	d.Send("in", "a")
	d.Expect("out", newUpdate("a", "A"), newUpdate("b", "B"), newUpdate("a", nil))
	d.Expect("counts", newUpdate("a", 1), newUpdate("b", 1), newUpdate("a", 2))
}

func TestLookupFindsAnyKeyInEveryTask(t *testing.T) {
	d := millracetest.New(t, func(job *topology.Job) {
		writeOut(readTexts(job, "in").Lookup(readTextTable(job, "table").Broadcast(), strings.ToLower, formatLeftPair))
	}, millracetest.Partitions("in", 3), millracetest.Preload("in", "A", "A", "A", "B"), millracetest.Preload("table", newUpdate("a", "1")))
	d.ExpectUnordered("out", "A 1", "A 1", "A 1", "B -")
	d.Send("table", newUpdate("a", nil), newUpdate("b", "2"))
	d.Send("in", "A", "B")
	d.Expect("out", "A -", "B 2")
}
