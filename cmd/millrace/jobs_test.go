package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/millrace-go/millrace/codec"
	"github.com/millrace-go/millrace/internal/testutil"
	"github.com/millrace-go/millrace/kafkaio"
	"github.com/millrace-go/millrace/statestore"
	"github.com/millrace-go/millrace/topology"
)

type (
	sale struct {
		Region string
		User   int
		Item   string
		Minute int64
	}
	buyer struct {
		Region string
		User   int
	}
)

func (s sale) buyer() buyer    { return buyer{s.Region, s.User} }
func (s sale) region() string  { return s.Region }
func (s sale) time() time.Time { return time.Unix(60*s.Minute, 0) }

func buildShopJob(job *topology.Job) {
	sales := kafkaio.Read(job, "sales", codec.JSON[sale]).WithEventTime(sale.time, 0, topology.NeverIdle())
	prices := kafkaio.Read(job, "prices", codec.JSON[item]).Broadcast().
		FoldBroadcast(func(m *statestore.Map[string, item], i item) error {
			m.Set(i.Name, i)
			return nil
		})
	ledger := sales.KeyBy(sale.buyer).ProcessBroadcast(prices,
		func(c *topology.KeyedContext[buyer, sale], _ statestore.View[string, item]) func(sale) error {
			last := statestore.NewValue[sale](c, "last")
			items := statestore.NewMap[string, bool](c, "items")
			minutes := statestore.NewList[int64](c, "minutes")
			remind := c.EventTimer("remind", func(time.Time) error { return nil })
			c.EventTimer("unused", func(time.Time) error { return nil })
			return func(s sale) error {
				last.Set(s)
				if s.Item == "" {
					last.Clear()
					return nil
				}
				items.Set(s.Item, true)
				minutes.Append(s.Minute)
				remind.Set(s.time().Add(time.Hour))
				c.Emit(s)
				return nil
			}
		}).WithName("ledger")
	kafkaio.Write(ledger, "seen", codec.JSON)
	hours := sales.KeyBy(sale.region).Window(topology.Tumbling(time.Hour))
	kafkaio.Write(hours.SumOf(func(s sale) int { return s.User }).WithName("hourly"), "hours", codec.JSON)
}

func TestStatusStateAndConsumeInspectJob(t *testing.T) {
	s := startDevServer(t, "--topic=sales:3")
	s.runWithInput(`{"name":"tea","price":3}`, "produce", "prices")
	for p, lines := range []string{
		`{"Region":"eu","User":7,"Item":"tea","Minute":5}` + "\n" + `{"Region":"eu","User":7,"Item":"jam\u001b","Minute":9}`,
		`{"Region":"us","User":0,"Item":"tea","Minute":2}`,
		`{"Region":"gone","User":1,"Item":"tea","Minute":6}`,
	} {
		s.runWithInput(lines, "produce", "sales", fmt.Sprint("--partition=", p))
	}
	stop := s.startJob("shop", buildShopJob)

	const holder = `topic "sales" partition 1, which is at 1970-01-01T00:01:59.999Z and has nothing more to read`
	assertContains(t, s.waitForOutput("in ledger, hourly is held back by "+holder, "status", "shop"),
		`Job "shop" has 1 instance`, "ledger/0")
	s.waitForOutput(`"Item":"jam`, "consume", "seen")
	s.waitForOutput(`"gone"`, "consume", "seen")
	s.runWithInput(`{"Region":"gone","User":1,"Minute":7}`, "produce", "sales", "--partition=2")
	s.waitForOutput("delete\tledger/last\t\t"+`{"Region":"gone","User":1}`, "consume", "shop-ledger-changelog")
	s.waitForOutput(`"value":14`, "state", "shop", "hourly", "windows", "eu", "--json")
	stop()

	s.runWithInput("{}\n{}\n", "produce", "sales", "--partition=1")
	assertContains(t, s.run("status", "shop"), "is not running", "is 2 records behind")
	var status jobStatus
	testutil.NoError(t, json.Unmarshal([]byte(s.run("status", "shop", "--json")), &status))
	assertEqual(t, []any{status.Job, status.HeldBy[0].Topic, status.HeldBy[0].Partition}, []any{"shop", "sales", int32(1)})

	const eu = `{"Region":"eu","User":7}`
	assertContains(t, s.run("state", "shop", "--json"),
		`{"step":"ledger","state":"items","kind":"map","key":"struct {.Region string, .User int}","mapKey":"string","value":"bool"}`)
	assertEqual(t, s.run("state", "shop", "ledger", "last"), `KEY                       VALUE
{"Region":"eu","User":7}  {"Item":"jam\u001b","Minute":9,"Region":"eu","User":7}
{"Region":"us","User":0}  {"Item":"tea","Minute":2,"Region":"us","User":0}
`)
	for state, want := range map[string]string{
		"items":   `{"key":EU,"sub":"jam\u001b","value":true} {"key":EU,"sub":"tea","value":true} `,
		"minutes": `{"key":EU,"sub":0,"value":5} {"key":EU,"sub":1,"value":9} `,
		"remind":  `{"key":EU,"at":3900000,"value":null} {"key":EU,"at":4140000,"value":null} `,
	} {
		assertEqual(t, s.run("state", "shop", "ledger", state, `{"User": 7, "Region": "eu"}`, "--json"),
			strings.NewReplacer("EU", eu, " ", "\n").Replace(want))
	}
	assertEqual(t, s.run("state", "shop", "ledger", "unused"), "")
	assertEqual(t, s.run("state", "shop", "ledger", "#broadcast", "--json"), `{"key":"tea","value":{"Name":"tea","Price":3}}`+"\n")
	assertEqual(t, strings.Count(s.run("state", "shop", "ledger", "items", "--json", "--limit=3"), "\n"), 3)
	assertContains(t, s.stderr, "raise --limit")
	s.run("state", "shop", "ledger", "items", "--limit=4")
	assertEqual(t, s.stderr, "")
	s.assertFails("has no entry for key", "", "state", "shop", "ledger", "last", `{"Region":"gone","User":1}`)
	s.assertFails("is not a key of type struct {.Region string, .User int}", "", "state", "shop", "ledger", "last", "eu")
	s.assertFails(`did you mean "ledger"?`, "", "state", "shop", "leger")
	s.assertFails(`did you mean "items"?`, "", "state", "shop", "ledger", "item")
	s.assertFails("would stop that job", "x", "produce", "shop-ledger-changelog")
	for _, command := range []string{"status", "state", "dead-letters", "reset"} {
		s.assertFails(`did you mean "shop"?`, "", command, "shpo")
		s.assertFails(`the jobs are "shop"`, "", command, "billing")
		assertContains(t, s.run("__complete", command, "s"), "shop\n:4\n")
	}
	assertEqual(t, s.run("__complete", "state", "shop", "ledger", "m"), "minutes\n:4\n")
	assertContains(t, s.run("consume", "shop-ledger-changelog"), "checkpoint\t", "set\tledger/items\t\t"+eu+"\ttea\ttrue\n")

	assertEqual(t, s.run("rescale", "shop", "ledger", "3", "--json"), `{"job":"shop","step":"ledger","was":3,"tasks":3}`+"\n")
	assertContains(t, s.runWithInput("shop\n", "reset", "shop", "--json"), `{"job":"shop","deleted":["shop-`)
	assertContains(t, s.stderr, "This deletes", "Type the job's name")
}

func TestFramesAndJoinsAreUnpacked(t *testing.T) {
	s := startDevServer(t)
	s.runWithInput(`{"Region":"eu","User":7,"Item":"tea","Minute":5}`, "produce", "sales", "--header=traceparent=t")
	// A job deletes the frames that it has committed, so this job's operator fails until release is closed.
	release := make(chan struct{})
	s.startJob("slow", func(job *topology.Job) {
		sales := kafkaio.Read(job, "sales", codec.JSON[sale]).WithEventTime(sale.time, 0)
		sales.KeyBy(sale.buyer).Process(func(c *topology.KeyedContext[buyer, sale]) func(sale) error {
			statestore.NewValue[int](c, "n")
			return func(sale) error {
				select {
				case <-release:
					return nil
				default:
					return topology.Transient(errors.New("not yet"))
				}
			}
		}).WithName("wait")
	})
	defer close(release)
	assertContains(t, s.waitForOutput(`"kind":"watermark","of":"sales/0","key":null,"at":299999`, "consume",
		"slow-wait-repartition", "--json"),
		`"kind":"record","of":"sales/0","key":{"Region":"eu","User":7},"at":300000,"value":{"Item":"tea","Minute":5,"Region":"eu","User":7},"headers":[{"key":"traceparent","value":"t"}]`)

	s.startJob("pairs", func(job *topology.Job) {
		read := func(topic string) topology.KeyedStream[string, sale] {
			return kafkaio.Read(job, topic, codec.JSON[sale]).WithEventTime(sale.time, 0, topology.NeverIdle()).KeyBy(sale.region)
		}
		pairs := read("sales").Interval(read("refunds"), 0, time.Hour)
		hours := read("ticks").Window(topology.Tumbling(time.Hour))
		kafkaio.Write(hours.SumOf(func(s sale) int { return s.User }).WithName("sum"), "sums", codec.JSON)
		kafkaio.Write(pairs.Join(func(a, _ sale) sale { return a }).WithName("join"), "refunded", codec.JSON)
	})
	s.waitForOutput(`{"key":"eu","value":[{"time":300000,"value":{"Item":"tea",`, "state", "pairs", "join", "left", "--json")
	// A sender combines records only once it knows that the receiver waits for it.
	waitForPhrase(t, "partial\tticks/0\t", func() string {
		s.runWithInput(`{"Region":"eu","User":7,"Minute":5}`, "produce", "ticks")
		return s.run("consume", "pairs-sum-repartition")
	})
}

func TestDeadLettersAreReplayedOnce(t *testing.T) {
	s := startDevServer(t, "--topic=in:3")
	timestamp := time.UnixMilli(time.Now().UnixMilli() - 5000)
	bad := &kgo.Record{Topic: "in", Key: []byte("k"), Value: []byte("bad\x1b"), Timestamp: timestamp,
		Headers: []kgo.RecordHeader{{Key: "h", Value: []byte("v")}}}
	testutil.NoError(t, s.newKafkaClient().ProduceSync(t.Context(), bad,
		&kgo.Record{Topic: "in", Key: []byte("k"), Value: []byte("worse")},
		&kgo.Record{Topic: "in", Key: []byte("k"), Value: []byte("13")}).FirstErr())
	var acceptsAll atomic.Bool
	s.startJob("job", func(job *topology.Job) {
		failingFormat := func(env codec.Env) (codec.Codec[string], error) {
			c, err := codec.String(env)
			return failingCodec{c, &acceptsAll}, err
		}
		numbers := kafkaio.Read(job, "in", failingFormat).KeyBy(strings.ToLower).
			Process(func(c *topology.KeyedContext[string, string]) func(string) error {
				return func(v string) error {
					if v == "13" {
						return errors.New("unlucky\a")
					}
					c.Emit(v)
					return nil
				}
			}).WithName("check")
		kafkaio.Write(numbers, "out", codec.String)
	})
	listed := s.waitForOutput(`unlucky\a`, "dead-letters", "job")
	assertContains(t, listed, `value    bad\x1b`, "header   h=v", `topic "in" partition`, "(cannot be replayed)")
	assertEqual(t, strings.Count(s.run("dead-letters", "job", "--step=check", "--json"), "\n"), 1)

	acceptsAll.Store(true)
	s.assertFails("nothing was changed", "no\n", "dead-letters", "job", "--replay")
	assertContains(t, s.runWithInput("job\n", "dead-letters", "job", "--replay", "--offset=0"), `"in"  1 record`, "Replayed 1 letter.")
	resent := s.readRecords("in", 4)[3]
	assertEqual(t, []any{resent.Partition, resent.Key, resent.Value, resent.Headers, resent.Timestamp},
		[]any{bad.Partition, bad.Key, bad.Value, bad.Headers, timestamp})
	assertEqual(t, s.run("dead-letters", "job", "--replay", "-y", "--json"),
		`{"job":"job","replayed":1,"topics":{"in":1},"replayedBefore":1,"unreplayable":1}`+"\n")
	assertContains(t, s.run("dead-letters", "job", "--replay", "-y"), "2 dead letters replayed before", "nothing to replay")
	s.waitForOutput("bad\\x1b\tbad\\x1b\n", "consume", "out")
	assertEqual(t, strings.Count(s.run("dead-letters", "job"), "(replayed)"), 2)
	assertContains(t, s.run("dead-letters", "job", "--replay", "--again", "--limit=1", "-y"), "Replayed 1 letter.")
	assertEqual(t, strings.Count(s.run("consume", "in"), "\n"), 6)
}

// failingCodec decodes only "13" until acceptsAll is set.
type failingCodec struct {
	codec.Codec[string]
	acceptsAll *atomic.Bool
}

func (c failingCodec) Decode(b []byte) (string, error) {
	if string(b) != "13" && !c.acceptsAll.Load() {
		return "", errors.New("not a number")
	}
	return string(b), nil
}

func TestReplayWritesNoDuplicates(t *testing.T) {
	s := startDevServer(t, "--topic=in:1")
	s.runWithInput("bad\n1\n", "produce", "in")
	s.startJob("job", func(job *topology.Job) {
		in := kafkaio.Read(job, "in", codec.JSON[int])
		kafkaio.Write(in, "out", codec.JSON)
		in.TryMap(func(int) (int, error) { return 0, errors.New("one branch fails") })
	})
	s.waitForOutput("one branch fails", "dead-letters", "job")
	assertContains(t, s.run("dead-letters", "job", "--replay", "-y", "--json"), `"replayed":1,`, `"unreplayable":1`)
	s.waitForOutput("offset 2", "dead-letters", "job")
	assertContains(t, s.run("dead-letters", "job", "--replay", "--again", "-y", "--json"), `"replayed":1,`, `"replayedBefore":1`)
}

func TestCopyPreservesKeysAndRejectsMissingValue(t *testing.T) {
	s := startDevServer(t)
	s.runWithInput("{\"id\": 1}\t\u202ex\n", "produce", "from", "--keys")
	printed := s.run("consume", "from", "--json")
	assertContains(t, printed, `\u202ex`)
	s.runWithInput(printed, "produce", "to", "--records")
	assertEqual(t, string(s.readRecords("to", 1)[0].Key), `{"id": 1}`)
	s.assertFails(`it has no "value"`, `{"key":"k"}`, "produce", "to", "--records")
}
