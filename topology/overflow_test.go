package topology_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/millrace-go/millrace/codec"
	"github.com/millrace-go/millrace/kafkaio"
	"github.com/millrace-go/millrace/millracetest"
	"github.com/millrace-go/millrace/topology"
)

func TestIntegerSumThatOverflowsStopsTheJob(t *testing.T) {
	type amount struct {
		At    int64
		Value int32
	}
	const large = 1_500_000_000
	getValue := func(a amount) int32 { return a.Value }
	sumIn := func(assigner topology.Assigner) func(topology.KeyedStream[string, amount]) {
		return func(in topology.KeyedStream[string, amount]) {
			kafkaio.Write(in.Window(assigner).SumOf(getValue).WithName("total"), "out", codec.JSON)
		}
	}
	for name, build := range map[string]func(topology.KeyedStream[string, amount]){
		"tumbling":   sumIn(topology.Tumbling(time.Minute)),
		"two panes":  sumIn(topology.Sliding(2*time.Second, time.Second)),
		"many panes": sumIn(topology.Sliding(time.Minute, time.Second)),
		"session":    sumIn(topology.Session(time.Minute)),
		"count":      sumIn(topology.TumblingCount(2)),
		"rolling": func(in topology.KeyedStream[string, amount]) {
			kafkaio.Write(in.Sum(func(a *amount) *int32 { return &a.Value }).WithName("total"), "out", codec.JSON)
		},
	} {
		for _, sign := range []int32{1, -1} {
			t.Run(fmt.Sprint(name, sign), func(t *testing.T) {
				d := millracetest.New(t, func(job *topology.Job) {
					in := kafkaio.Read(job, "in", codec.JSON[amount]).WithEventTime(func(a amount) time.Time { return time.UnixMilli(a.At) }, 0)
					build(in.KeyBy(func(amount) string { return "shop" }))
				})
				d.Pause("in")
				d.Send("in", amount{0, sign * large}, amount{1000, sign * large})
				err := d.Stops(func() {
					d.Resume("in")
					d.End()
				})
				wantError(t, err, `operator "total"`, `key "shop"`, "overflows int32")
				for _, r := range d.Records("out") {
					if text := fmt.Sprint(r.Value); !strings.Contains(text, fmt.Sprint(sign*large)) {
						t.Errorf("emitted %s", text)
					}
				}
			})
		}
	}
}

func sumNumbers[N topology.Number](job *topology.Job) {
	keyed := kafkaio.Read(job, "in", codec.JSON[N]).KeyBy(func(N) string { return "k" })
	kafkaio.Write(keyed.Sum(getSelf[*N]), "out", codec.JSON)
}

func TestWideningASumKeepsItsTotal(t *testing.T) {
	d := millracetest.New(t, sumNumbers[uint8])
	d.Send("in", 200)
	d.Expect("out", 200)
	wantError(t, d.Stops(func() { d.Send("in", 100) }), "overflows uint8")
	d.Upgrade(sumNumbers[uint64])
	d.Expect("out", 300)
}
