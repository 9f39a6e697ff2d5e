package statestore_test

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/millrace-go/millrace/codec"
	"github.com/millrace-go/millrace/kafkaio"
	"github.com/millrace-go/millrace/millracetest"
	"github.com/millrace-go/millrace/statestore"
	"github.com/millrace-go/millrace/topology"
)

// newSingleKeyDriver runs a process function whose records are event times in seconds, and all have one key.
func newSingleKeyDriver(t *testing.T, setup func(*topology.KeyedContext[string, int64]) func(int64) error) *millracetest.Driver {
	return millracetest.New(t, func(job *topology.Job) {
		in := kafkaio.Read(job, "in", codec.JSON[int64]).WithEventTime(func(seconds int64) time.Time { return time.Unix(seconds, 0) }, time.Hour)
		kafkaio.Write(in.KeyBy(func(int64) string { return "k" }).Process(setup), "out", codec.JSON)
	})
}

func TestRetryDoesNotSeeItsOwnInPlaceChange(t *testing.T) {
	callCount := 0
	driver := newSingleKeyDriver(t, func(c *topology.KeyedContext[string, int64]) func(int64) error {
		counts := statestore.NewValue[[]int64](c, "counts")
		return func(int64) error {
			n := append(counts.Get(), 0)[:1]
			n[0]++
			callCount++
			if callCount%2 == 1 {
				return topology.Transient(errors.New("not now"))
			}
			counts.Set(n)
			c.Emit(n[0])
			return nil
		}
	})
	driver.Send("in", 1, 2, 3, 4)
	driver.Expect("out", 1, 2, 3, 4)
}

func TestEventTTLUsesRecordTimeWhenWatermarkLags(t *testing.T) {
	driver := newSingleKeyDriver(t, func(c *topology.KeyedContext[string, int64]) func(int64) error {
		value := statestore.NewValue[int64](c, "value").WithEventTTL(100 * time.Second)
		entries := statestore.NewMap[string, int64](c, "map").WithEventTTL(100 * time.Second)
		return func(seconds int64) error {
			c.Emit(value.Get())
			c.Emit(entries.Get("k"))
			value.Set(seconds)
			entries.Set("k", seconds)
			return nil
		}
	})
	// The record at 960 does not shorten the TTL of what was written at 1000.
	driver.Send("in", 1000, 960, 1070, 1170)
	driver.Expect("out", 0, 0, 1000, 1000, 960, 960, 0, 0)
}

func TestOnCloseRunsWhenALaterOnOpenFails(t *testing.T) {
	openCount := 0
	closeCount := 0
	newSingleKeyDriver(t, func(c *topology.KeyedContext[string, int64]) func(int64) error {
		c.OnOpen(func(context.Context) error {
			openCount++
			return nil
		})
		c.OnClose(func() error {
			closeCount++
			return nil
		})
		c.OnOpen(func(context.Context) error {
			if openCount < 4 {
				return topology.Transient(errors.New("not now"))
			}
			return nil
		})
		return func(int64) error { return nil }
	})
	if openCount != 4 || closeCount != 3 {
		t.Errorf("%d opens and %d closes, want 4 and 3", openCount, closeCount)
	}
}
