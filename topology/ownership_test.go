package topology_test

import (
	"cmp"
	"context"
	"errors"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/millrace-go/millrace/codec"
	"github.com/millrace-go/millrace/kafkaio"
	"github.com/millrace-go/millrace/millracetest"
	"github.com/millrace-go/millrace/statestore"
	"github.com/millrace-go/millrace/topology"
)

// payment has each kind of reference that two holders could share.
type payment struct {
	Key   string
	At    int64
	Total *money
	Tags  map[string]int64
}

type money struct{ Cents int64 }

type paymentStream = topology.KeyedStream[string, payment]

func newPayment(at, cents int64) payment {
	return payment{"k", at, &money{cents}, map[string]int64{"cents": cents}}
}

func newPayments(cents ...int64) (payments []any) {
	for i, c := range cents {
		payments = append(payments, newPayment(int64(i), c))
	}
	return payments
}

func (p payment) cents() int64 { return p.Total.Cents }

func centsField(p *payment) *int64 { return &p.Total.Cents }

// addInPlace changes both of its arguments.
func addInPlace(total, p payment) payment {
	total.Total.Cents += p.Total.Cents
	p.Total.Cents = -1
	return total
}

func readPayments(job *topology.Job) topology.Stream[payment] {
	return kafkaio.Read(job, "in", codec.JSON[payment]).WithEventTime(func(p payment) time.Time { return time.UnixMilli(p.At) }, 0)
}

func keyPayments(in topology.Stream[payment]) paymentStream {
	return in.KeyBy(func(p payment) string { return p.Key })
}

func writeCents(in paymentStream, topic string) {
	kafkaio.Write(in.Map(payment.cents), topic, codec.JSON)
}

func writeUnkeyedCents(in topology.Stream[payment], topic string) {
	kafkaio.Write(in.Map(payment.cents), topic, codec.JSON)
}

func newPreloaded(t *testing.T, build func(*topology.Job), values ...any) *millracetest.Driver {
	t.Helper()
	return millracetest.New(t, build, millracetest.Preload("in", values...))
}

type totalsContext = topology.KeyedContext[string, int64]

func TestRejectedRecordLeavesNoTraceInState(t *testing.T) {
	d := millracetest.New(t, func(job *topology.Job) {
		kafkaio.Write(keyPayments(readPayments(job)).Process(func(c *totalsContext) func(payment) error {
			totals := statestore.NewValue[map[string]int64](c, "totals")
			c.OnEnd(func() error {
				c.Emit(-totals.Get()["item"])
				return nil
			})
			return func(p payment) error {
				m := totals.Get()
				if m == nil {
					m = map[string]int64{}
				}
				m["item"] += p.cents()
				p.Total.Cents = 0
				if m["item"] > 100 {
					return errors.New("over the limit")
				}
				totals.Set(m)
				c.Emit(m["item"])
				m["item"] = 99 // after Set, so it is not state
				return nil
			}
		}), "out", codec.JSON)
	})
	onlyRejected := newPayment(3, 2000)
	onlyRejected.Key = "other"
	d.Send("in", append(newPayments(1, 1000, 1), onlyRejected)...)
	d.End()
	d.Expect("out", 1, 2, -2)
	letters := d.DeadLetters()
	if len(letters) != 2 || !strings.Contains(string(letters[0].Input), `"Cents":1000`) {
		t.Errorf("the dead letters are %+v; want the two records as they came", letters)
	}
}

func TestUpdateChangesStateInPlace(t *testing.T) {
	d := millracetest.New(t, func(job *topology.Job) {
		kafkaio.Write(keyPayments(readPayments(job)).Process(func(c *totalsContext) func(payment) error {
			history := statestore.NewValue[[]int64](c, "history")
			return func(p payment) error {
				history.Update(func(cents []int64) []int64 { return append(cents, p.cents()) })
				c.Emit(history.Get()[0] * int64(len(history.Get())))
				return nil
			}
		}), "out", codec.JSON)
	})
	d.Send("in", newPayments(5, 7)...)
	d.Crash()
	d.Send("in", newPayment(2, 9))
	d.Expect("out", 5, 10, 15)
}

func TestRetrySeesTheRecordAsItCame(t *testing.T) {
	var calls atomic.Int64
	addFee := func(p payment) (payment, error) {
		p.Total.Cents += 10
		if calls.Add(1)%2 == 1 {
			return p, topology.Transient(errors.New("unavailable"))
		}
		return p, nil
	}
	d := millracetest.New(t, func(job *topology.Job) {
		once := readPayments(job).TryMap(addFee)
		writeUnkeyedCents(once.MapAsync(func(_ context.Context, p payment) (payment, error) { return addFee(p) }, topology.Async{}), "out")
	})
	d.Send("in", newPayments(1, 2)...)
	d.Expect("out", 21, 22)
}

func TestAggregatesOfOneStreamDoNotShareRecords(t *testing.T) {
	d := newPreloaded(t, func(job *topology.Job) {
		keyed := keyPayments(readPayments(job))
		writeCents(keyed.Sum(centsField), "sum")
		writeCents(keyed.Max(centsField), "max")
		writeCents(keyed.Reduce(addInPlace), "reduce")
		writeCents(keyed.MinBy(payment.cents), "min")
		writeCents(keyed, "unchanged")
	}, newPayments(5, 7, 1)...)
	d.Expect("sum", 5, 12, 13)
	d.Expect("max", 5, 7, 7)
	d.Expect("reduce", 5, 12, 13)
	d.Expect("min", 5, 5, 1)
	d.Expect("unchanged", 5, 7, 1)
}

func TestStepsDoNotChangeAFunctionsOwnData(t *testing.T) {
	fee := &money{3}
	d := newPreloaded(t, func(job *topology.Job) {
		fees := keyPayments(readPayments(job)).Map(func(payment) payment { return payment{Total: fee} })
		writeCents(fees.Map(func(p payment) payment {
			p.Total.Cents *= 2
			return p
		}), "doubled")
		writeCents(fees.Sum(centsField), "out")
	}, newPayments(0, 0, 0)...)
	d.Expect("doubled", 6, 6, 6)
	d.Expect("out", 3, 6, 9)
}

func TestFoldEmitsSnapshots(t *testing.T) {
	type counts = map[string]int64
	bySum := func(a, b counts) int { return cmp.Compare(a["sum"], b["sum"]) }
	d := newPreloaded(t, func(job *topology.Job) {
		sums := keyPayments(readPayments(job)).Fold(func(acc counts, p payment) counts {
			if acc == nil {
				acc = counts{}
			}
			acc["sum"] += p.cents()
			return acc
		})
		kafkaio.Write(sums.MapAsync(func(_ context.Context, acc counts) (int64, error) {
			time.Sleep(time.Millisecond) // so that the next record is folded meanwhile
			return acc["sum"], nil
		}, topology.Async{}), "async", codec.JSON)
		kafkaio.Write(sums.Window(topology.Tumbling(time.Second)).MinBy(bySum), "least", codec.JSON)
	}, newPayments(1, 1, 1, 1, 1)...)
	d.End()
	d.Expect("async", 1, 2, 3, 4, 5)
	d.Expect("least", newResult("k", 0, 1000, counts{"sum": 1}))
}

func TestOverlappingWindowsEachOwnTheirRecord(t *testing.T) {
	d := newPreloaded(t, func(job *topology.Job) {
		totals := keyPayments(readPayments(job)).Window(topology.Sliding(toDuration(20), toDuration(10))).Reduce(addInPlace)
		kafkaio.Write(totals.Map(func(r topology.Result[string, payment]) int64 { return r.Value.cents() }), "out", codec.JSON)
	}, newPayments(5, 7, 1)...)
	d.End()
	d.Expect("out", 13, 13)
}

func TestJoinFunctionsDoNotChangeStoredRows(t *testing.T) {
	d := millracetest.New(t, func(job *topology.Job) {
		fees := kafkaio.ReadTable(job, "fees", codec.String, codec.JSON[payment])
		writeCents(keyPayments(readPayments(job)).Latest(fees).Join(addInPlace), "out")
	}, millracetest.Preload("fees", newUpdate("k", newPayment(0, 100))), millracetest.Preload("in", newPayments(1, 2, 3)...))
	d.Expect("out", 101, 102, 103)
}

// addFees changes a large looked-up value in place, by each payment's cents.
func addFees(t *testing.T, isReadOnly bool) *millracetest.Driver {
	fee := newPayment(0, 100)
	for i := range 500 {
		fee.Tags[strconv.Itoa(i)] = 1
	}
	return millracetest.New(t, func(job *topology.Job) {
		fees := kafkaio.ReadTable(job, "fees", codec.String, codec.JSON[payment]).Broadcast()
		if isReadOnly {
			fees = fees.ReadOnly()
		}
		writeUnkeyedCents(readPayments(job).Lookup(fees, func(p payment) string { return p.Key }, func(p payment, fee *payment) payment {
			fee.Total.Cents += p.Total.Cents
			return newPayment(0, fee.Total.Cents)
		}), "out")
	}, millracetest.Preload("fees", newUpdate("k", fee)))
}

func TestChangesToABroadcastValueThatCancelAreNotSeenByOtherLookups(t *testing.T) {
	d := addFees(t, false)
	d.Pause("in")
	d.Send("in", newPayments(0, 0, 0, 0, 5, 0, -5, 0)...)
	d.Resume("in")
	d.Expect("out", 100, 100, 100, 100, 105, 100, 95, 100)
}

func TestChangingAReadOnlyBroadcastValueStopsTheJob(t *testing.T) {
	d := addFees(t, true)
	d.Send("in", newPayments(0, 0)...)
	d.Expect("out", 100, 100)
	wantError(t, d.Stops(func() { d.Send("in", newPayments(5)...) }), "ReadOnly")
}

func TestLookupDoesNotChangeBroadcastState(t *testing.T) {
	for name, tagCount := range map[string]int{"small": 1, "large": 500} {
		t.Run(name, func(t *testing.T) {
			fee := newPayment(0, 100)
			for i := range tagCount {
				fee.Tags[strconv.Itoa(i)] = 1
			}
			d := millracetest.New(t, func(job *topology.Job) {
				fees := kafkaio.ReadTable(job, "fees", codec.String, codec.JSON[payment]).Broadcast()
				getKey := func(p payment) string { return p.Key }
				writeUnkeyedCents(readPayments(job).Lookup(fees, getKey, func(p payment, fee *payment) payment { return addInPlace(p, *fee) }), "out")
			}, millracetest.Preload("fees", newUpdate("k", fee)), millracetest.Preload("in", newPayments(1, 2, 3)...))
			d.Expect("out", 101, 102, 103)
		})
	}
}
