package topology_test

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/millrace-go/millrace/codec"
	"github.com/millrace-go/millrace/kafkaio"
	"github.com/millrace-go/millrace/millracetest"
	"github.com/millrace-go/millrace/statestore"
	"github.com/millrace-go/millrace/topology"
)

type ruleView = statestore.View[string, string]

func readRuleTable(job *topology.Job) topology.BroadcastState[string, string] {
	return kafkaio.ReadTable(job, "rules", codec.String, codec.String).Broadcast()
}

func rule(key string, value any) millracetest.Record {
	return millracetest.Record{Key: key, Value: value}
}

func countRules(job *topology.Job) {
	writeOut(readKeyedTexts(job, "in").ProcessBroadcast(readRuleTable(job), func(c *keyedContext, rules ruleView) func(string) error {
		return func(key string) error {
			c.Emit(fmt.Sprint(key, len(maps.Collect(rules.All()))))
			return nil
		}
	}))
}

func TestRulesLoadBeforeTheFirstRecord(t *testing.T) {
	var rules []any
	for i := range 10_000 {
		rules = append(rules, rule(fmt.Sprint(i), "on"))
	}
	d := millracetest.New(t, countRules, millracetest.Partitions("rules", 2), millracetest.Parallelism(3),
		millracetest.Preload("in", "a", "b", "c"), millracetest.Preload("rules", rules...))
	d.ExpectUnordered("out", "a10000", "b10000", "c10000")
	d.Crash()
	d.Send("in", "a", "b", "c")
	d.Expect("out", "a10000", "b10000", "c10000")
}

func TestAnEmptyRulesTopicDoesNotHoldRecordsBack(t *testing.T) {
	d := millracetest.New(t, countRules, millracetest.Preload("in", "a"))
	d.Expect("out", "a0")
}

func TestBroadcastTombstonesDeleteAndEmptyValuesDoNot(t *testing.T) {
	d := millracetest.New(t, func(job *topology.Job) {
		writeOut(readTexts(job, "in").ProcessBroadcast(readRuleTable(job), func(c *topology.Context[string], rules ruleView) func(string) error {
			return func(string) error {
				c.Emit(fmt.Sprintf("%q", maps.Collect(rules.All())))
				return nil
			}
		}))
	})
	d.Send("rules", rule("", "empty key"), rule("empty", ""), rule("gone", "x"), rule("gone", nil), rule("never", nil))
	for range 2 {
		d.Send("in", "look")
		d.Expect("out", `map["":"empty key" "empty":""]`)
		d.Crash()
	}
}

func TestOnChangeRunsInEveryTask(t *testing.T) {
	d := millracetest.New(t, func(job *topology.Job) {
		writeOut(readTexts(job, "in").ProcessBroadcast(readRuleTable(job), func(c *topology.Context[string], rules ruleView) func(string) error {
			rules.OnChange(func(key string) error {
				value, ok := rules.Lookup(key)
				c.Emit(fmt.Sprintf("%s=%s %t", key, value, ok))
				return nil
			})
			return func(string) error { return nil }
		}))
	}, millracetest.Parallelism(2))
	d.Send("rules", rule("a", "1"), rule("absent", nil))
	d.Crash()
	d.Send("rules", rule("a", nil))
	d.Expect("out", "a=1 true", "a=1 true", "a= false", "a= false")
}

func TestEachKeyVisitsEveryKeyWithStateOnce(t *testing.T) {
	d := millracetest.New(t, func(job *topology.Job) {
		writeOut(readKeyedTexts(job, "in").ProcessBroadcast(readRuleTable(job), func(c *keyedContext, rules ruleView) func(string) error {
			value := statestore.NewValue[bool](c, "value")
			list := statestore.NewList[int](c, "list")
			rules.OnChange(func(rule string) error {
				return c.EachKey(func() error {
					if rule == "bad" {
						return errors.New("no such rule")
					}
					c.Emit(fmt.Sprintf("%s %t %v", c.Key(), value.Get(), slices.Collect(list.All())))
					value.Clear()
					return nil
				})
			})
			return func(key string) error {
				if strings.Contains(key, "v") {
					value.Set(true)
				}
				if strings.Contains(key, "l") {
					list.Append(1)
				}
				return nil
			}
		}))
	}, millracetest.Parallelism(3))
	d.Send("in", "v", "l", "vl", "vl", "none")
	d.Send("rules", rule("a", "1"))
	d.ExpectUnordered("out", "v true []", "l false [1]", "vl true [1 1]")
	d.Crash()
	d.Send("rules", rule("a", "2"))
	d.ExpectUnordered("out", "l false [1]", "vl false [1 1]")
	wantError(t, d.Stops(func() { d.Send("rules", rule("bad", "")) }), "OnChange", "no such rule")
}

func TestRejectedBroadcastRecordIsDeadLetteredOnce(t *testing.T) {
	d := millracetest.New(t, func(job *topology.Job) {
		rules := readTexts(job, "rules").Broadcast().FoldBroadcast(func(m *statestore.Map[string, string], line string) error {
			if line == "half" {
				m.Set(line, "")
			}
			return errors.New("bad rule")
		})
		writeOut(readTexts(job, "in").ProcessBroadcast(rules, func(*topology.Context[string], ruleView) func(string) error {
			return func(string) error { return nil }
		}))
	}, millracetest.Parallelism(3))
	d.Send("rules", "junk")
	if fs := d.DeadLetters(); len(fs) != 1 || string(fs[0].Input) != "junk" {
		t.Errorf("the dead letters are %+v; want junk, once", fs)
	}
	wantError(t, d.Stops(func() { d.Send("rules", "half") }), "bad rule", "changed state")
}

func TestABroadcastHoldsTimeBackOnlyWithWatermarks(t *testing.T) {
	for _, timed := range []bool{false, true} {
		d := millracetest.New(t, func(job *topology.Job) {
			rules := readKeyedEvents(job, "rules", 0).Broadcast().FoldBroadcast(func(*statestore.Map[string, string], event) error { return nil })
			if timed {
				rules = rules.WithWatermarks()
			}
			writeOut(readKeyedEvents(job, "in", 0).ProcessBroadcast(rules, func(c *keyedContext, _ ruleView) func(event) error { return countBySecond(c) }))
		})
		d.Send("in", event{"a", 0}, event{"a", 1000})
		if timed {
			d.Expect("out")
			d.Send("rules", event{"r", 1000})
		}
		d.Expect("out", "a@0=1")
	}
}
