//go:build integration

package integration

import (
	"encoding/base64"
	"fmt"
	"iter"
	"math/rand/v2"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace-go/millrace/codec"
	"github.com/millrace-go/millrace/internal/testutil"
	"github.com/millrace-go/millrace/kafkaio"
	"github.com/millrace-go/millrace/topology"
)

var copyTextJob = registerJob("copy-text", func(job *topology.Job) {
	kafkaio.Write(kafkaio.Read(job, getInputTopic(), codec.String), getOutputTopic(), codec.String)
})

// setProduceQuota limits the produce rate of the app's instances to bytesPerSecond.
func (a *testApp) setProduceQuota(bytesPerSecond float64) {
	a.t.Helper()
	testutil.NoError(a.t, a.alterProduceQuota(bytesPerSecond))
}

func (a *testApp) alterProduceQuota(bytesPerSecond float64) error {
	results, err := a.admin.AlterClientQuotas(a.t.Context(), []kadm.AlterClientQuotaEntry{{
		Entity: kadm.ClientQuotaEntity{{Type: "client-id", Name: &a.name}},
		Ops:    []kadm.AlterClientQuotaOp{{Key: "producer_byte_rate", Value: bytesPerSecond}},
	}})
	if err != nil {
		return err
	}
	return results[0].Err
}

func TestJobProgressesUnderAProduceQuota(t *testing.T) {
	const recordCount, recordBytes = 20_000, 1000
	app := newApp(t, getSharedBroker, copyTextJob, 1)
	checker := app.newOutputChecker()
	random := rand.NewChaCha8([32]byte{})
	var records []*kgo.Record
	for range recordCount {
		randomBytes := make([]byte, recordBytes*3/4) // incompressible
		_, _ = random.Read(randomBytes)              // it cannot fail
		records = append(records, kgo.StringRecord(base64.StdEncoding.EncodeToString(randomBytes)))
		checker.addExpected(string(records[len(records)-1].Value))
	}
	app.produce(records...)
	app.setProduceQuota(300_000)
	inst := app.startInstance()
	inst.waitForLog("WARN a broker throttles this client")
	for range 3 {
		checker.waitForPartialOutput()
	}
	app.setProduceQuota(1e9)
	checker.stopAndVerify()
}

const expansionCount = 1_000_000

var expandJob = registerJob("expand", func(job *topology.Job) {
	kafkaio.Write(kafkaio.Read(job, getInputTopic(), codec.String).FlatMap(func(string) iter.Seq[string] {
		return func(yield func(string) bool) {
			for i := 0; i < expansionCount && yield(fmt.Sprintf("%024d", i)); i++ {
			}
		}
	}), getOutputTopic(), codec.String)
})

func TestLargeOutputOfOneRecordCommitsOnSlowBroker(t *testing.T) {
	app := newApp(t, getProxiedBroker, expandJob, 1)
	app.setMessageFilter(func(key kmsg.Key, _ []byte, isResponse bool) bool {
		if key == kmsg.Produce && isResponse {
			time.Sleep(400 * time.Millisecond)
		}
		return true
	})
	app.produceValues("x")
	app.startInstance(app.proxyFlag())
	app.waitForZeroLag(app.inputTopic)
	output := app.newReader(app.outputTopic)
	count := 0
	app.waitUntil(func() error {
		for records := output.poll(); len(records) > 0; records = output.poll() {
			for _, r := range records {
				if n, _ := strconv.Atoi(string(r.Value)); n != count {
					t.Fatalf("record %d is %s", count, r.Value)
				}
				count++
			}
		}
		return errorUnless(count == expansionCount, "the output has %d records", count)
	})
	assertTrue(t, len(output.readToEnd()) == 0, "the output has too many records")
}

func TestOneSlowWriteDoesNotLengthenTheTransactionTimeout(t *testing.T) {
	app := newApp(t, getProxiedBroker, copyTextJob, 1)
	var longestTimeout atomic.Int32
	delayOnce := sync.OnceFunc(func() { time.Sleep(4 * time.Second) })
	app.setInterceptor(interceptor{respond: func(req kmsg.Request) kmsg.Response {
		if init, ok := req.(*kmsg.InitProducerIDRequest); ok && init.TransactionalID != nil && init.TransactionTimeoutMillis > 10_000 {
			longestTimeout.Store(init.TransactionTimeoutMillis)
		}
		if produce, ok := req.(*kmsg.ProduceRequest); ok && produce.TransactionID != nil {
			delayOnce()
		}
		return nil
	}})
	app.startInstance(app.proxyFlag())
	for _, value := range []string{"small", strings.Repeat("large", 100_000)} {
		app.produceValues(value)
		app.waitForZeroLag(app.inputTopic)
	}
	assertTrue(t, longestTimeout.Load() == 0, "a transaction had a timeout of %d ms", longestTimeout.Load())
}
