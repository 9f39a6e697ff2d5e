package job_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus/testutil/promlint"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/millrace-go/millrace"
	"github.com/millrace-go/millrace/codec"
	"github.com/millrace-go/millrace/internal/testutil"
	"github.com/millrace-go/millrace/kafkaio"
	"github.com/millrace-go/millrace/statestore"
	"github.com/millrace-go/millrace/topology"
)

// startWithHTTP runs an instance with the HTTP settings httpConfig until the test ends. It returns once the instance is
// ready.
func (c *fakeCluster) startWithHTTP(job *topology.Job, httpConfig millrace.HTTP) *millrace.Instance {
	cfg := c.newConfig()
	cfg.HTTP = httpConfig
	inst, err := millrace.New(job, cfg)
	testutil.NoError(c.t, err)
	if code, _ := httpGet(inst, "/readyz", nil); code != http.StatusServiceUnavailable {
		c.t.Errorf("an instance that has not started is ready: %d", code)
	}
	ctx, cancel := context.WithCancel(c.ctx)
	done := make(chan error)
	go func() { done <- inst.Run(ctx) }()
	c.t.Cleanup(func() {
		cancel()
		testutil.NoError(c.t, <-done)
	})
	c.waitForResponse(inst, "/readyz", "ok")
	return inst
}

// httpGet calls the instance's handler with a GET request from a loopback address. modify, if not nil, edits the
// request.
func httpGet(inst *millrace.Instance, path string, modify func(*http.Request)) (int, string) {
	w := httptest.NewRecorder()
	r := httptest.NewRequest(http.MethodGet, "http://localhost:8080"+path, nil)
	r.RemoteAddr = "127.0.0.1:1234"
	if modify != nil {
		modify(r)
	}
	inst.Handler().ServeHTTP(w, r)
	return w.Code, w.Body.String()
}

func (c *fakeCluster) waitForResponse(inst *millrace.Instance, path, part string) (code int, body string) {
	c.t.Helper()
	for ; !strings.Contains(body, part); time.Sleep(5 * time.Millisecond) {
		code, body = httpGet(inst, path, nil)
		if c.ctx.Err() != nil {
			c.t.Fatalf("response of %s does not contain %q: %s", path, part, body)
		}
	}
	return code, body
}

func TestMetricsPassPrometheusLintAndMatchTheInput(t *testing.T) {
	t.Parallel()
	cluster := newCluster(t, 1)
	inst := cluster.startWithHTTP(newJob(func(job *topology.Job) {
		at := func(n int) time.Time { return time.UnixMilli(int64(n)) }
		numbers := kafkaio.Read(job, "in", codec.JSON[int]).WithEventTime(at, 0).Filter(func(n int) bool { return n != 7 })
		firstNumbers := numbers.Global().
			Window(topology.Tumbling(10 * time.Millisecond)).
			Reduce(func(a, _ int) int { return a })
		kafkaio.Write(firstNumbers, "out", codec.JSON)
	}), millrace.HTTP{})
	cluster.produceValues("1", "7", "garbage", "25", "3")
	cluster.waitForResponse(inst, "/metrics", `millrace_late_records_total{stage="window"} 1`)
	_, body := cluster.waitForResponse(inst, "/metrics", `millrace_read_records_total{stage="in"} 5`)
	assertContains(t, body, `millrace_failed_records_total{stage="in"} 1`, `millrace_written_records_total{stage="window"} 1`,
		`millrace_operator_records_total{operator="filter",stage="in"} 4`,
		`millrace_operator_records_total{operator="window",stage="window"} 3`,
		`millrace_watermark_held{by="in/0",partition="0",stage="window"} 1`, "millrace_commit_duration_seconds_count")
	if problems, err := promlint.New(strings.NewReader(body)).Lint(); err != nil || len(problems) > 0 {
		t.Error(problems, err)
	}
}

func TestHealthFailsWhileATaskIsStuck(t *testing.T) {
	t.Parallel()
	cluster := newCluster(t, 1)
	release := make(chan struct{})
	inst := cluster.startWithHTTP(newJob(func(job *topology.Job) {
		kafkaio.Write(kafkaio.Read(job, "in", codec.String).Filter(func(string) bool {
			<-release
			return true
		}), "out", codec.String)
	}), millrace.HTTP{StuckAfter: 100 * time.Millisecond})
	cluster.waitForResponse(inst, "/healthz", "ok")
	cluster.produceValues("a")
	if code, _ := cluster.waitForResponse(inst, "/healthz", "task in/0 has been in one call"); code != http.StatusServiceUnavailable {
		t.Errorf("/healthz returned status %d, want 503", code)
	}
	close(release)
	cluster.waitForResponse(inst, "/healthz", "ok")
}

func TestRecordsAndProfilesNeedTheTokenOrLoopback(t *testing.T) {
	t.Parallel()
	const token = "0123456789abcdef"
	withHeader := func(name, value string) func(*http.Request) {
		return func(r *http.Request) { r.Header.Set(name, value) }
	}
	fromRemoteHost := func(r *http.Request) { r.RemoteAddr = "192.0.2.1:1234" }
	for configuredToken, cases := range map[kafkaio.Secret]map[bool][]func(*http.Request){
		"": {
			true: {nil},
			false: {
				fromRemoteHost,
				withHeader("X-Forwarded-For", "192.0.2.1"),
				func(r *http.Request) { r.Host = "rebound.example" },
			},
		},
		token: {
			true: {func(r *http.Request) {
				fromRemoteHost(r)
				r.Header.Set("Authorization", "Bearer "+token)
			}},
			false: {nil, fromRemoteHost, withHeader("Authorization", "Bearer "+token[1:])},
		},
	} {
		cluster := newCluster(t, 1)
		cluster.produceValues("a secret")
		inst := cluster.startWithHTTP(newJob(copyNumbers), millrace.HTTP{Token: configuredToken})
		cluster.waitForResponse(inst, "/api/failures", `"operator":"read"`)
		for allowed, modifiers := range cases {
			for i, modify := range modifiers {
				_, failures := httpGet(inst, "/api/failures", modify)
				code, _ := httpGet(inst, "/debug/pprof/goroutine", modify)
				if strings.Contains(failures, "a secret") != allowed || (code == http.StatusOK) != allowed {
					t.Errorf("token %q, case %d, allowed=%v: pprof returned status %d and /api/failures returned %s",
						string(configuredToken), i, allowed, code, failures)
				}
			}
		}
		if code, _ := httpGet(inst, "/api/query", func(r *http.Request) { r.Method = http.MethodPost }); code != http.StatusUnauthorized {
			t.Errorf("an unsigned query returned status %d, want 401", code)
		}
	}
}

func TestQueryFollowsSetsClearsAndExpiry(t *testing.T) {
	t.Parallel()
	cluster := newCluster(t, 3)
	job := topology.NewJob("job")
	// There is no repartition, so a key's task is the partition that Java's default partitioner selects.
	seen := kafkaio.ReadKeyed(job, "in", codec.JSON[int], codec.String).
		Process(func(c *topology.KeyedContext[int, string]) func(string) error {
			last := statestore.NewValue[string](c, "last")
			expiring := statestore.NewValue[string](c, "brief").WithTTL(time.Millisecond)
			return func(s string) error {
				last.Set(s)
				if s == "clear" {
					last.Clear()
				}
				expiring.Set(s)
				c.Emit(s)
				return nil
			}
		})
	kafkaio.Write(seen, "out", codec.String)
	last := seen.StateTable[string]("last")
	expiring := seen.StateTable[string]("brief")
	inst := cluster.startWithHTTP(job, millrace.HTTP{})
	client := newClient(t, cluster.ListenAddrs())
	for round, value := range []string{"a", "b", "clear"} {
		for key := range 10 {
			testutil.NoError(t, client.ProduceSync(cluster.ctx,
				&kgo.Record{Topic: "in", Key: []byte(strconv.Itoa(key)), Value: []byte(value)}).FirstErr())
		}
		cluster.readTopic("out", 10*round+10)
		time.Sleep(2 * time.Millisecond)
		for key := range 10 {
			got, ok, err := millrace.Query(cluster.ctx, inst, last, key)
			_, isExpiredVisible, expiringErr := millrace.Query(cluster.ctx, inst, expiring, key)
			testutil.NoError(t, errors.Join(err, expiringErr))
			if ok == (value == "clear") || ok && got != value || isExpiredVisible {
				t.Fatalf("after %q, key %d has %q, %v, and its expired value is visible: %v",
					value, key, got, ok, isExpiredVisible)
			}
		}
	}
	_, _, err := millrace.Query(cluster.ctx, inst, topology.ToTable(seen), 1)
	assertContains(t, err, "http_test.go:", "keeps no state to query")
}

func TestTraceHeadersFollowARecordAcrossRepartitions(t *testing.T) {
	t.Parallel()
	cluster := newCluster(t, 1)
	cluster.startInstance(func(job *topology.Job) {
		words := kafkaio.Read(job, "in", codec.String).FlatMap(strings.FieldsSeq).KeyBy(strings.ToLower)
		slow := words.MapAsync(func(_ context.Context, s string) (string, error) { return s, nil }, topology.Async{})
		kafkaio.Write(slow.Global().TryMap(strconv.Atoi), "out", codec.JSON)
	}, cluster.newConfig())
	newTraceHeaders := func(id string) []kgo.RecordHeader {
		return []kgo.RecordHeader{{Key: "traceparent", Value: []byte(id)}, {Key: "X-B3-Sampled", Value: []byte("1")}}
	}
	testutil.NoError(t, newClient(t, cluster.ListenAddrs()).ProduceSync(cluster.ctx,
		&kgo.Record{
			Topic:   "in",
			Value:   []byte("1 2"),
			Headers: append(newTraceHeaders("first"), kgo.RecordHeader{Key: "authorization", Value: []byte("x")}),
		},
		&kgo.Record{Topic: "in", Value: []byte("3")},
		&kgo.Record{Topic: "in", Value: []byte("bad 4"), Headers: newTraceHeaders("second")},
	).FirstErr())
	want := map[string][]kgo.RecordHeader{
		"1": newTraceHeaders("first"),
		"2": newTraceHeaders("first"),
		"3": nil,
		"4": newTraceHeaders("second"),
	}
	for _, r := range cluster.readTopic("out", 4) {
		if fmt.Sprint(r.Headers) != fmt.Sprint(want[string(r.Value)]) {
			t.Errorf("%s has the headers %s", r.Value, r.Headers)
		}
	}
	assertContains(t, fmt.Sprintf("%s", cluster.readTopic("job-dead-letters", 1)[0].Headers), "traceparent second")
}
