//go:build integration

package integration

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"maps"
	"net/http"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/millrace-go/millrace"
	"github.com/millrace-go/millrace/internal/testutil"
	"github.com/millrace-go/millrace/kafkaio"
	"github.com/millrace-go/millrace/topology"
)

const httpFlag = "-http=127.0.0.1:0"

func (inst *instance) waitForURL() string { return inst.waitForLog(`serving HTTP .*url=(\S+)`)[1] }

func (inst *instance) httpGet(path string) string {
	inst.app.t.Helper()
	resp, err := http.Get(inst.waitForURL() + path)
	testutil.NoError(inst.app.t, err)
	defer resp.Body.Close()
	b, err := io.ReadAll(resp.Body)
	testutil.NoError(inst.app.t, err)
	assertTrue(inst.app.t, resp.StatusCode == http.StatusOK, "GET %s returned %s: %s", path, resp.Status, b)
	return string(b)
}

// sumMetrics returns the sum, over instances, of the metric samples whose lines start with prefix.
func sumMetrics(prefix string, instances ...*instance) (total float64) {
	for _, inst := range instances {
		body := inst.httpGet("/metrics")
		for line := range strings.Lines(body) {
			if strings.HasPrefix(line, prefix) {
				v, err := strconv.ParseFloat(strings.TrimSpace(line[strings.LastIndexByte(line, ' '):]), 64)
				testutil.NoError(inst.app.t, err)
				total += v
			}
		}
	}
	return total
}

func TestMetricsCountEachRecordOnceThroughAnAbort(t *testing.T) {
	app := newWordCountApp(t, getProxiedBroker, 2)
	inst := app.startInstance(httpFlag, app.proxyFlag())
	app.produceBatch()
	app.waitForCounts()
	commit := app.pauseCommitAfter(app.repartitionTopic(), beforeOffsetCommit, app.produceBatch)
	app.waitUntil(func() error {
		lag := sumMetrics(`millrace_lag_records{partition="0",stage="count"}`, inst) +
			sumMetrics(`millrace_lag_records{partition="1",stage="count"}`, inst)
		return errorUnless(lag > 0, "millrace_lag_records is 0 while a commit is paused")
	})
	app.waitUntil(func() error {
		return errorUnless(sumMetrics("millrace_commit_failures_total", inst) > 0, "the commit has not timed out")
	})
	commit.drop()
	app.waitForCounts()
	app.waitUntil(func() (err error) {
		for prefix, want := range map[string]float64{
			"millrace_read_records_total": 200, "millrace_written_records_total": 800,
			"millrace_failed_records_total": 0, "millrace_lag_records": 0,
			`millrace_operator_records_total{operator="flat-map"`: 200,
			`millrace_operator_records_total{operator="count"`:    800, `millrace_tasks{phase="running"}`: 4,
		} {
			got := sumMetrics(prefix, inst)
			err = errors.Join(err, errorUnless(got == want, "%s is %v, want %v", prefix, got, want))
		}
		return errors.Join(err, errorUnless(sumMetrics("millrace_state_bytes", inst) > 0, "millrace_state_bytes is 0"))
	})
	app.stopAndVerify()
}

// startInProcess runs the word count in the test process, so that the test can query it.
func (w *wordCountApp) startInProcess() (inst *millrace.Instance, counts topology.Table[string, int64]) {
	job := topology.NewJob(w.name)
	counted := readWordsFrom(job, w.inputTopic).Count()
	writeCountsTo(counted, w.outputTopic, "member")
	inst, err := millrace.New(job, millrace.Config{
		Kafka:    kafkaio.Connection{Brokers: strings.Split(w.broker.addrs, ",")},
		StateDir: w.t.TempDir(), Logger: slog.New(slog.DiscardHandler),
		HTTP: millrace.HTTP{Addr: "127.0.0.1:0", Token: httpToken}, SessionTimeout: 4 * time.Second, HandoverTimeout: -1,
	})
	testutil.NoError(w.t, err)
	ctx, cancel := context.WithCancel(context.Background())
	done := make(chan error)
	go func() { done <- inst.Run(ctx) }()
	w.t.Cleanup(func() {
		cancel()
		testutil.NoError(w.t, <-done)
	})
	return inst, topology.ToTable(counted)
}

const httpToken = "a token that is long enough"

func TestQueryIsNeverStale(t *testing.T) {
	app := newWordCountApp(t, getSharedBroker, 4)
	app.startLoad()
	inst, counts := app.startInProcess()
	// checkQueries checks that each queried count is at least the count already seen in the output, and at most the
	// count produced.
	checkQueries := func() (err error) {
		app.checkOutput((*topicReader).poll)
		for word, seen := range maps.Clone(app.got) {
			if !strings.HasPrefix(word, "слово") {
				continue
			}
			n, ok, queryErr := millrace.Query(t.Context(), inst, counts, word)
			app.mu.Lock()
			produced := app.want[word]
			app.mu.Unlock()
			if errors.Is(queryErr, millrace.ErrUnavailable) {
				return queryErr
			}
			testutil.NoError(t, queryErr, errorUnless(ok && n >= seen && n <= produced,
				"Query(%q) = %d, %v; want a count from %d to %d", word, n, ok, seen, produced))
		}
		return errorUnless(len(app.got) > 200, "too few words are counted")
	}
	app.waitUntil(checkQueries)
	other := app.startInstance(httpFlag, "-http-token="+httpToken)
	app.waitUntil(func() error {
		return errors.Join(checkQueries(),
			errorUnless(app.outputsByInstance[other.name] > 100, "the other instance has written at most 100 records"))
	})
	if n, ok, err := millrace.Query(t.Context(), inst, counts, "unheard of"); ok || err != nil {
		t.Fatalf("Query of an unknown word returned %d, %v, %v", n, ok, err)
	}
	other.signal(syscall.SIGSTOP)
	assertTrue(t, errors.Is(checkQueries(), millrace.ErrUnavailable),
		"queries for a suspended instance's keys did not return ErrUnavailable")
	app.waitUntil(checkQueries)
	other.signal(syscall.SIGCONT)
	before := app.outputsByInstance[other.name]
	app.waitUntil(func() error {
		return errors.Join(checkQueries(),
			errorUnless(app.outputsByInstance[other.name] > before+100, "the other instance has not resumed its output"))
	})
	other.stop()

	untrusted := app.startInstance(httpFlag, "-http-token=another token, just as long")
	app.waitForOutputFrom(untrusted)
	app.waitUntil(func() error {
		for word := range app.got {
			if _, _, err := millrace.Query(t.Context(), inst, counts, word); err != nil && strings.Contains(err.Error(), "does not trust") {
				return nil
			}
		}
		return errors.New("no query to the instance with a different token was rejected")
	})
	assertTrue(t, !strings.Contains(other.log()+untrusted.log(), "token"), "the token is logged")
}

func TestMetricsIdentifyPartitionThatHoldsWatermark(t *testing.T) {
	app := newApp(t, getSharedBroker, neverIdleWindowJob, 2)
	from := getWindowStartHourAgo()
	app.produceEvents(event{Key: "k", At: from.Add(30 * time.Minute), Partition: 0}, event{Key: "k", At: from, Partition: 1})
	app.produce(&kgo.Record{Value: []byte("not JSON")})
	inst := app.startInstance(httpFlag)
	app.waitUntil(func() error {
		held := sumMetrics(fmt.Sprintf(`millrace_watermark_held{by="%s/1"`, app.inputTopic), inst)
		delay := sumMetrics(`millrace_watermark_delay_seconds{partition="0",stage="window"}`, inst)
		wantDelay := time.Since(from.Add(-maxOutOfOrderness)).Seconds()
		return errorUnless(held == 2 && delay <= wantDelay+1 && delay > wantDelay-10,
			"partition 1 holds the watermark of %v tasks with a delay of %v s, want 2 tasks and %v s", held, delay, wantDelay)
	})
	if body := inst.httpGet("/api/failures"); !strings.Contains(body, "not JSON") {
		t.Errorf("the failures are %s", body)
	}
	// The status is cached briefly, so poll it.
	app.waitUntil(func() error {
		body := inst.httpGet("/api/status")
		return errorUnless(strings.Contains(body, fmt.Sprintf(`"heldBy":"%s/1"`, app.inputTopic)), "the status is %s", body)
	})
}

var neverIdleWindowJob = registerJob("strict", func(job *topology.Job) {
	keyEvents(readEvents(job, topology.NeverIdle())).Window(topology.Tumbling(windowSize)).Count()
})
