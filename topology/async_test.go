package topology_test

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/millrace-go/millrace/codec"
	"github.com/millrace-go/millrace/internal/retry"
	"github.com/millrace-go/millrace/kafkaio"
	"github.com/millrace-go/millrace/millracetest"
	"github.com/millrace-go/millrace/topology"
)

func newAsyncDriver(t *testing.T, o topology.Async, f func(context.Context, string) (string, error)) *millracetest.Driver {
	return millracetest.New(t, func(job *topology.Job) { writeOut(readTexts(job, "in").MapAsync(f, o)) }, millracetest.Partitions("in", 1))
}

// newPreloadedAsyncDriver has all its input at once, so that calls overlap.
func newPreloadedAsyncDriver(t *testing.T, build func(*topology.Job), values []any) *millracetest.Driver {
	return millracetest.New(t, build, millracetest.Partitions("in", 1), millracetest.Preload("in", values...))
}

func TestMapAsyncReachesItsLimitAndKeepsOrder(t *testing.T) {
	const limit = 7
	var (
		running, over atomic.Int32
		once          sync.Once
		values        []any
	)
	for i := range 200 {
		values = append(values, strconv.Itoa(i))
	}
	full := make(chan struct{})
	call := func(ctx context.Context, s string) (string, error) {
		defer running.Add(-1)
		if n := running.Add(1); n > limit {
			over.Store(n)
		} else if n == limit {
			once.Do(func() { close(full) })
		}
		select {
		case <-full:
		case <-ctx.Done():
			return "", errors.New("the limit was never reached")
		}
		n, _ := strconv.Atoi(s)
		time.Sleep(time.Duration(n*7%5) * 200 * time.Microsecond) // so that calls end out of order
		return s, nil
	}
	newPreloadedAsyncDriver(t, func(job *topology.Job) {
		writeOut(readTexts(job, "in").MapAsync(call, topology.Async{InFlight: limit, Attempts: 1, Timeout: 2 * time.Second}))
	}, values).Expect("out", values...)
	if n := over.Load(); n > 0 {
		t.Errorf("%d calls ran at once", n)
	}
}

func TestMapAsyncRetriesTimeoutsAndTransientErrors(t *testing.T) {
	var calls atomic.Int32
	d := newAsyncDriver(t, topology.Async{Timeout: 5 * time.Millisecond}, func(ctx context.Context, s string) (string, error) {
		switch calls.Add(1) {
		case 1:
			<-ctx.Done()
			return "", ctx.Err()
		case 2:
			return "", topology.Transient(errors.New("busy"))
		}
		return s, nil
	})
	d.Send("in", "a")
	d.Expect("out", "a")
	if calls.Load() != 3 || len(d.DeadLetters()) > 0 {
		t.Errorf("%d calls, and the dead letters %v", calls.Load(), d.DeadLetters())
	}
}

func TestMapAsyncFailuresNameTheirOrigin(t *testing.T) {
	var busy atomic.Int32
	call := func(ctx context.Context, s string) (string, error) {
		switch s {
		case "bad":
			return "", errors.New("no such user")
		case "busy":
			busy.Add(1)
			return "", topology.Transient(errors.New("try later"))
		case "slow":
			<-ctx.Done()
			return "", ctx.Err()
		}
		return s, nil
	}
	d := newPreloadedAsyncDriver(t, func(job *topology.Job) {
		writeOut(readTexts(job, "in").MapAsync(call, topology.Async{Attempts: 3, Timeout: 20 * time.Millisecond}))
	}, []any{"slow", "a", "bad", "busy", "b"})
	d.Expect("out", "a", "b")
	var got string
	for _, f := range d.DeadLetters() {
		got += fmt.Sprintln(f.Topic, f.Offset, string(f.Input))
	}
	if got != "in 0 slow\nin 2 bad\nin 3 busy\n" || busy.Load() != 3 {
		t.Errorf("after %d attempts, the dead letters are:\n%s", busy.Load(), got)
	}
}

func TestMapAsyncPanicStopsTheJob(t *testing.T) {
	d := newAsyncDriver(t, topology.Async{}, func(_ context.Context, s string) (string, error) {
		if s == "b" {
			panic("boom")
		}
		return s, nil
	})
	wantError(t, d.Stops(func() { d.Send("in", "a", "b", "c") }), "boom", "offset 1", "async_test.go")
}

func TestMapAsyncHoldsTheWatermarkBack(t *testing.T) {
	var values, want []any
	for i := range int64(50) {
		values, want = append(values, event{"k", 10 * i}), append(want, fmt.Sprint(10*i, true))
	}
	newPreloadedAsyncDriver(t, func(job *topology.Job) {
		events := kafkaio.Read(job, "in", codec.JSON[event]).WithEventTime(event.time, 0)
		slow := events.MapAsync(func(_ context.Context, e event) (event, error) {
			time.Sleep(time.Millisecond)
			return e, nil
		}, topology.Async{InFlight: 10})
		writeOut(slow.Process(func(c *topology.Context[string]) func(event) error {
			return func(event) error {
				c.Emit(fmt.Sprint(c.Time().UnixMilli(), c.Time().UnixMilli() > c.Watermark().UnixMilli()))
				return nil
			}
		}))
	}, values).Expect("out", want...)
}

func TestMapAsyncIsExactlyOnceAcrossACrash(t *testing.T) {
	d := newAsyncDriver(t, topology.Async{}, func(_ context.Context, s string) (string, error) { return s + "!", nil })
	d.Send("in", "a", "b")
	d.Crash()
	d.Send("in", "c")
	d.Expect("out", "a!", "b!", "c!")
}

func TestMapAsyncStopsOnAFatalError(t *testing.T) {
	d := newAsyncDriver(t, topology.Async{}, func(context.Context, string) (string, error) { return "", retry.Fatal(errors.New("no access")) })
	if err := d.Stops(func() { d.Send("in", "a") }); !strings.Contains(fmt.Sprint(err), "no access") || len(d.DeadLetters()) > 0 {
		t.Errorf("got %v", err)
	}
}

func TestMapAsyncRunsOneKeysCallsInOrder(t *testing.T) {
	const keyCount, versionCount = 4, 30
	var values []any
	want := map[string][]int64{}
	for i := range int64(keyCount * versionCount) {
		e := event{fmt.Sprint(i % keyCount), i}
		values = append(values, e)
		want[e.Key] = append(want[e.Key], e.At)
	}
	var (
		mu        sync.Mutex
		written   = map[string][]int64{}
		hasFailed = map[int64]bool{}
		allKeys   sync.WaitGroup
	)
	allKeys.Add(keyCount)
	upsert := func(_ context.Context, e event) (event, error) {
		// The first calls return only if those of different keys overlap.
		if e.At < keyCount {
			allKeys.Done()
			allKeys.Wait()
		}
		time.Sleep(time.Duration(e.At*7%5) * 100 * time.Microsecond)
		mu.Lock()
		defer mu.Unlock()
		if e.At%9 == 8 && !hasFailed[e.At] {
			hasFailed[e.At] = true
			return e, topology.Transient(errors.New("unavailable"))
		}
		written[e.Key] = append(written[e.Key], e.At)
		return e, nil
	}
	newPreloadedAsyncDriver(t, func(job *topology.Job) {
		kafkaio.Write(readKeyedEvents(job, "in", time.Second).MapAsync(upsert, topology.Async{}), "out", codec.JSON)
	}, values).Expect("out", values...)
	wantEqual(t, "writes by key", written, want)
}

func TestMapAsyncOverlapsOneKeysCallsOnRequest(t *testing.T) {
	var started sync.WaitGroup
	started.Add(3)
	lookUp := func(_ context.Context, s string) (string, error) {
		started.Done()
		started.Wait()
		return s, nil
	}
	newPreloadedAsyncDriver(t, func(job *topology.Job) {
		writeOut(readKeyedTexts(job, "in").MapAsync(lookUp, topology.Async{OverlapKeys: true}))
	}, []any{"k", "k", "k"}).Expect("out", "k", "k", "k")
}

func TestMapAsyncRunsAGlobalStreamsCallsInOrder(t *testing.T) {
	var stored atomic.Int64
	upsert := func(_ context.Context, count int64) (int64, error) {
		time.Sleep(time.Duration(3-count) * 2 * time.Millisecond)
		return stored.Swap(count), nil
	}
	newPreloadedAsyncDriver(t, func(job *topology.Job) {
		kafkaio.Write(readTexts(job, "in").Global().Count().MapAsync(upsert, topology.Async{}), "out", codec.JSON)
	}, []any{"a", "b", "c"}).Expect("out", 0, 1, 2)
}
