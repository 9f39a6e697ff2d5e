package sim_test

import (
	"cmp"
	"encoding/json"
	"math"
	"slices"
	"strconv"
	"time"

	"github.com/millrace-go/millrace/codec"
	"github.com/millrace-go/millrace/internal/record"
	"github.com/millrace-go/millrace/kafkaio"
	"github.com/millrace-go/millrace/statestore"
	"github.com/millrace-go/millrace/topology"
)

// addTableTopic creates a topic of updates, deletions and reinsertions in event-time order, and returns them. Each
// Kafka timestamp is the event time plus lag. A deletion has an empty Name.
func (g *generator) addTableTopic(lag int64, getValue func(modelRecord) any) (topic string, changes []modelRecord) {
	topic = g.newName("table")
	g.partitions[topic] = 1 + g.Int32N(3)
	at := int64(1)
	keyCount := 1 + g.IntN(8)
	for range g.IntN(60) {
		at += g.Int64N(30)
		r := modelRecord{key: []string{"n", ""}[g.IntN(2)] + strconv.Itoa(g.IntN(keyCount)), time: at}
		o := record.Outgoing{Topic: topic, Route: record.ByKey, Key: []byte(r.key), Time: at + lag}
		if g.IntN(4) > 0 {
			r.event = event{"update", g.Int64N(100), at}
			o.Value, _ = json.Marshal(getValue(r))
		}
		g.input = append(g.input, o)
		changes = append(changes, r)
	}
	return topic, changes
}

func getEvent(r modelRecord) any { return r.event }

func (g *generator) readTable(topic string) topology.Table[string, event] {
	return kafkaio.ReadTable(g.job, topic, codec.String, codec.JSON[event])
}

func (g *generator) addTable() (topology.Table[string, event], []modelRecord) {
	topic, changes := g.addTableTopic(0, getEvent)
	return g.readTable(topic), changes
}

// lookUpChanges is the model of a table join. Without asOf, each record finds its key's last version.
func lookUpChanges(s stream, changes []modelRecord, asOf bool, kind joinKind) model {
	m := model{hasEventTime: true}
	for _, r := range s.records {
		at := record.MaxTime
		if asOf {
			at = r.time
		}
		if b := getValueAsOf(changes, r.key, at); b != nil || kind == leftJoin {
			m.records = append(m.records, modelRecord{joinEvents(&r.event, b), r.key, r.time})
		}
	}
	return m
}

func addTableJoin(g *generator, s stream) stream {
	table, changes := g.addTable()
	asOf := g.IntN(2) == 0
	kind := joinKind(g.IntN(2))
	m := lookUpChanges(s, changes, asOf, kind)
	if asOf {
		return stream{m, joinPairs(g, s.flow.(keyedStream).AsOf(table.WithEventTime(nil, 0)), kind)}
	}
	return stream{m, joinPairs(g, s.flow.(keyedStream).Latest(table), kind)}
}

func addLaggingTableJoin(g *generator, s stream) stream {
	const longLag = 3_600_000
	lag := []int64{20, 2000, longLag}[g.IntN(3)]
	topic, changes := g.addTableTopic(lag, getEvent)
	if lag == longLag {
		// Until an update follows a deletion, so long a lag cannot be told from the age of a snapshot's rows.
		for _, change := range slices.Clone(changes) {
			if change.Name != "" {
				continue
			}
			const at = 1_000_000
			update := modelRecord{event{"update", 0, at}, change.key, at}
			value, _ := json.Marshal(update.event)
			g.input = append(g.input, record.Outgoing{Topic: topic, Route: record.ByKey, Key: []byte(update.key), Value: value, Time: at + lag})
			changes = append(changes, update)
		}
	}
	table := g.readTable(topic).WithEventTime(event.getTime, 0)
	return stream{lookUpChanges(s, changes, true, leftJoin), joinPairs(g, s.flow.(keyedStream).AsOf(table), leftJoin)}
}

// keyedChange is an update of a table, or a deletion if the event has no name.
type keyedChange struct {
	Key   string
	Event event
}

// addLateTableJoin follows deletions, some records later and at the end, with updates from a millisecond before them.
// No record is looked up at that time, so such an update changes no result, whether or not the join finds it late.
func addLateTableJoin(g *generator, s stream) stream {
	first := len(g.input)
	topic, changes := g.addTableTopic(0, getEvent)
	// With Kafka timestamps, a short backlog would move no watermark before its end, and no update would be late.
	newRecord := func(key string, e event, at int64) record.Outgoing {
		e.At = at
		value, _ := json.Marshal(keyedChange{key, e})
		return record.Outgoing{Topic: topic, Route: record.ByKey, Key: []byte(key), Value: value}
	}
	for i, change := range changes {
		g.input[first+i] = newRecord(change.key, change.event, change.time)
	}
	for i, change := range slices.Backward(changes) {
		isLookedUp := slices.ContainsFunc(s.records, func(r modelRecord) bool {
			return r.key == change.key && r.time == change.time-1
		})
		if change.Name == "" && !isLookedUp {
			stale := newRecord(change.key, event{Name: "stale"}, change.time-1)
			g.input = append(slices.Insert(g.input, min(first+i+1+g.IntN(8), len(g.input)), stale), stale)
		}
	}
	byKey := kafkaio.Read(g.job, topic, codec.JSON[keyedChange]).
		WithEventTime(func(c keyedChange) time.Time { return c.Event.getTime() }, 0).
		KeyBy(func(c keyedChange) string { return c.Key }).
		WithName(g.newName("key"))
	table := topology.FromChanges(byKey.Map(func(c keyedChange) topology.Change[event] {
		return topology.Change[event]{Value: c.Event, Deleted: c.Event.Name == ""}
	}))
	pairs := s.flow.(keyedStream).AsOf(table).DropLate()
	joined := stream{lookUpChanges(s, changes, true, leftJoin), joinPairs(g, pairs, leftJoin)}
	g.addSink(joined) // later operators could hide one wrong row
	return joined
}

// addStateJoin looks up, as of each record, another source's total. A process function keeps the total over the last
// span of event time, and a rolling aggregate that of all time.
func addStateJoin(g *generator, s stream) stream {
	addends := addKeyBy(g, g.addSource())
	span := 1 + g.Int64N(200)
	var totals topology.Table[string, int64]
	if g.IntN(3) == 0 {
		span = math.MaxInt64 / 2
		totals = topology.ToTable(addends.flow.(keyedStream).Fold(addToTotal).WithName(g.newName("total")))
	} else {
		totals = addends.flow.(keyedStream).
			Process(keepRecentTotal(span)).
			WithName(g.newName("recent")).
			StateTable[int64]("total")
	}
	m := s.flatMap(func(lookup modelRecord) []event {
		result := event{Name: lookup.Name, At: lookup.At}
		for _, addend := range addends.records {
			if addend.key == lookup.key && addend.time <= lookup.time && lookup.time < addend.time+span {
				result.Value += addend.Value
			}
		}
		return []event{result}
	})
	m.order = unordered
	return stream{m, s.flow.(keyedStream).AsOf(totals).LeftJoin(replaceValueWithTotal).WithName(g.newName("join"))}
}

func addToTotal(total int64, e event) int64 { return total + e.Value }

func replaceValueWithTotal(e event, total *int64) event {
	e.Value = *cmp.Or(total, new(int64))
	return e
}

func keepRecentTotal(span int64) func(*topology.KeyedContext[string, event]) func(event) error {
	return func(c *topology.KeyedContext[string, event]) func(event) error {
		total := statestore.NewValue[int64](c, "total")
		expiring := statestore.NewMap[int64, int64](c, "expiring")
		expiry := c.EventTimer("expiry", func(at time.Time) error {
			total.Set(total.Get() - expiring.Get(at.UnixMilli()))
			expiring.Delete(at.UnixMilli())
			return nil
		})
		return func(e event) error {
			expiresAt := c.Time().UnixMilli() + span
			total.Set(total.Get() + e.Value)
			expiring.Set(expiresAt, expiring.Get(expiresAt)+e.Value)
			expiry.Set(time.UnixMilli(expiresAt))
			return nil
		}
	}
}

// addNewestChange joins two tables whose event times are in no order, and checks the last change of each key.
func addNewestChange(g *generator, s stream) stream {
	withRandomTime := func(r modelRecord) any { return event{r.Name, r.Value, g.Int64N(1000)} }
	leftTopic, leftChanges := g.addTableTopic(1000, withRandomTime)
	rightTopic, rightChanges := g.addTableTopic(1000, withRandomTime)
	joined := g.readTable(leftTopic).
		WithEventTime(event.getTime, time.Second).
		OuterJoinTables(g.readTable(rightTopic).WithEventTime(event.getTime, time.Second), joinEvents).
		WithName(g.newName("tables"))
	rows := joined.Changes().Map(func(c topology.Change[event]) event { return c.Value })
	newest := rows.Reduce(func(_, newer event) event { return newer }).WithName(g.newName("newest"))

	updates := slices.DeleteFunc(slices.Concat(leftChanges, rightChanges), func(r modelRecord) bool { return r.Name == "" })
	m := model{records: updates}.mapGroups(orderedByKey, false, func(key string, _ []modelRecord) []modelRecord {
		left := getValueAsOf(leftChanges, key, record.MaxTime)
		right := getValueAsOf(rightChanges, key, record.MaxTime)
		if left == nil && right == nil {
			return []modelRecord{{}} // a deletion
		}
		return []modelRecord{{event: joinEvents(left, right)}}
	})
	m.lastOnly = true
	g.addSink(stream{m, newest})
	return s
}

func getValueAsOf(updates []modelRecord, key string, at int64) (e *event) {
	for _, u := range updates {
		if u.key == key && u.time <= at {
			e = &u.event
			if u.Name == "" {
				e = nil
			}
		}
	}
	return e
}

// addTableTableJoin joins an operator's state with a table topic, and emits the result's remaining rows at the end of
// input.
func addTableTableJoin(g *generator, s stream) stream {
	table, updates := g.addTable()
	last := g.addProcess(s, func(_ processContext, s stateScope) func(event) error {
		state := statestore.NewValue[event](s, "last")
		return func(e event) error {
			state.Set(e)
			if !passesFilter(e) {
				state.Clear()
			}
			return nil
		}
	}).(keyedStream)
	left := last.StateTable[event]("last")
	kind := joinKind(g.IntN(3))
	m := model{order: orderedByKey}
	joined := []func() topology.Table[string, event]{
		func() topology.Table[string, event] {
			return left.JoinTables(table, func(a, b event) event { return joinEvents(&a, &b) })
		},
		func() topology.Table[string, event] {
			return left.LeftJoinTables(table, func(a event, b *event) event { return joinEvents(&a, b) })
		},
		func() topology.Table[string, event] { return left.OuterJoinTables(table, joinEvents) },
	}[kind]().WithName(g.newName("tables"))
	leftRows := map[string]*event{}
	for _, u := range updates {
		leftRows[u.key] = nil
	}
	for _, r := range s.records {
		leftRows[r.key] = nil
		if passesFilter(r.event) {
			leftRows[r.key] = &r.event
		}
	}
	for key, a := range leftRows {
		if b := getValueAsOf(updates, key, record.MaxTime); a != nil && (b != nil || kind != innerJoin) || b != nil && kind == outerJoin {
			m.records = append(m.records, modelRecord{event: joinEvents(a, b), key: key})
		}
	}
	slices.SortFunc(m.records, func(a, b modelRecord) int { return cmp.Compare(a.key, b.key) })
	return stream{m, joined.Changes().Process(func(c keyedContext) func(topology.Change[event]) error {
		state := statestore.NewValue[topology.Change[event]](c, "last")
		c.OnEnd(func() error {
			if change := state.Get(); !change.Deleted {
				c.Emit(change.Value)
			}
			return nil
		})
		return func(change topology.Change[event]) error {
			state.Set(change)
			return nil
		}
	}).WithName(g.newName("final"))}
}
