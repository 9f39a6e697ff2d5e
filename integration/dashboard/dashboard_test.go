//go:build integration

package dashboard

import (
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"math"
	"net/http"
	"net/http/httptest"
	"regexp"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/millrace-go/millrace"
	"github.com/millrace-go/millrace/codec"
	"github.com/millrace-go/millrace/integration/internal/browser"
	"github.com/millrace-go/millrace/internal/plan"
	"github.com/millrace-go/millrace/internal/runtime/diagnosis"
	"github.com/millrace-go/millrace/internal/runtime/kafkajob"
	"github.com/millrace-go/millrace/internal/testutil"
	"github.com/millrace-go/millrace/kafkaio"
	"github.com/millrace-go/millrace/topology"
)

const (
	mountPath = "/jobs/checkout/"
	token     = "0123456789abcdef"
)

type order struct {
	ID, Region, Currency string
	Cents                int64
	At                   time.Time
}

type payment struct {
	Order string
	At    time.Time
}

// regions has the region of each partition of the orders.
var regions = []string{"north", "east", "south", "west"}

// newCheckoutJob returns a job that falls behind on the orders of region south while isSlow is set.
func newCheckoutJob(isSlow *atomic.Bool) *topology.Job {
	job := topology.NewJob("checkout")
	orders := kafkaio.Read(job, "orders", codec.JSON[order]).WithEventTime(func(o order) time.Time { return o.At }, time.Second, topology.NeverIdle())
	priced := orders.TryMap(func(o order) (order, error) {
		if o.Currency != "EUR" {
			return o, fmt.Errorf("no exchange rate for %s", o.Currency)
		}
		if o.Region == "south" && isSlow.Load() {
			time.Sleep(10 * time.Millisecond)
		}
		return o, nil
	}).WithName("price")
	payments := kafkaio.Read(job, "payments", codec.JSON[payment]).WithEventTime(func(p payment) time.Time { return p.At }, time.Second, topology.NeverIdle())
	pairs := priced.
		KeyBy(func(o order) string { return o.ID }).
		Interval(payments.KeyBy(func(p payment) string { return p.Order }), 0, time.Second)
	paid := pairs.Join(func(o order, _ payment) order { return o }).WithName("settle")
	kafkaio.Write(paid, "settlements", codec.JSON)
	byRegion := paid.KeyBy(func(o order) string { return o.Region }).Window(topology.Tumbling(time.Second))
	kafkaio.Write(byRegion.SumOf(func(o order) int64 { return o.Cents }).WithName("revenue"), "revenue", codec.JSON)
	return job
}

// produceOrders sends orders, and payments for most of them, until ctx ends.
func produceOrders(ctx context.Context, client *kgo.Client) {
	send := func(topic string, partition int, v any) {
		value, _ := json.Marshal(v) // plain structs cannot fail
		client.Produce(ctx, &kgo.Record{Topic: topic, Partition: int32(partition), Value: value}, nil)
	}
	for tick, n := 0, 0; ctx.Err() == nil; tick++ {
		for range 40 + int(12*math.Sin(float64(tick)/45)) {
			o := order{ID: fmt.Sprint("A-", n), Region: regions[n%4], Currency: "EUR", Cents: 1999, At: time.Now()}
			send("orders", n%4, o)
			if n%5 > 0 {
				send("payments", n%2, payment{o.ID, o.At})
			}
			n++
		}
		time.Sleep(50 * time.Millisecond)
	}
}

// runInBackground runs f until stop is called or the test ends.
func runInBackground(t *testing.T, f func(context.Context)) (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	var wg sync.WaitGroup
	wg.Go(func() { f(ctx) })
	stop = func() {
		cancel()
		wg.Wait()
	}
	t.Cleanup(stop)
	return stop
}

func TestDashboardExplainsARunningJob(t *testing.T) {
	t.Parallel()
	cluster, err := kfake.NewCluster(kfake.NumBrokers(1), kfake.SeedTopics(4, "orders"), kfake.SeedTopics(2, "payments", "settlements", "revenue"))
	testutil.NoError(t, err)
	t.Cleanup(cluster.Close)
	client, err := kgo.NewClient(kgo.SeedBrokers(cluster.ListenAddrs()...), kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.DisableClientMetrics())
	testutil.NoError(t, err)
	t.Cleanup(client.Close)

	var isSlow atomic.Bool
	newInstance := func(rack string) *millrace.Instance {
		in, err := millrace.New(newCheckoutJob(&isSlow), millrace.Config{
			Kafka: kafkaio.Connection{Brokers: cluster.ListenAddrs()}, HTTP: millrace.HTTP{Token: token}, StateDir: t.TempDir(), Memory: 64 << 20,
			CommitInterval: 100 * time.Millisecond, HandoverTimeout: -1, Standbys: 1, Rack: rack, Logger: slog.New(slog.NewTextHandler(t.Output(), nil)),
		})
		testutil.NoError(t, err)
		return in
	}
	startInstance := func(in *millrace.Instance) (stop func()) {
		return runInBackground(t, func(ctx context.Context) {
			if err := in.Run(ctx); err != nil {
				t.Errorf("Run: %v", err)
			}
		})
	}
	first := newInstance("eu-west-1a")
	second := newInstance("eu-west-1b")
	p := openPage(t, first.Handler())
	p.WaitForText("#state", "^Starting$")
	p.SaveScreenshots("starting")

	stop := startInstance(first)
	startInstance(second)
	runInBackground(t, func(ctx context.Context) { produceOrders(ctx, client) })
	p.WaitForText("#state", "^Running$")
	p.WaitForText("#job", "^checkout$")
	p.WaitForText("#about", "2 instances · 14 tasks")
	p.WaitForText(".instance:has(.tag):has(.active):has(.standby)", "this one .* rack eu-west-1a")
	p.WaitForText(".instance:not(:has(.tag)):has(.active):has(.standby)", "rack eu-west-1b")
	p.WaitForText(`[data-stage=orders] .operator`, `^price try-map [1-9]`)
	p.WaitForText(`[data-stage=revenue] .operator`, `^revenue window .* [1-9][\d,.]*$`) // it is fed partial aggregates
	p.WaitForText(`[data-stage=revenue] .operator:has(.line)`, `^write to revenue [\d.]*[1-9]`)
	p.WaitForText("#bottleneck", "The job keeps up")
	p.WaitForText("#time", `Event time moves on .* Windows of revenue have fired up to .*\d\d:\d\d:\d\d`)
	p.WaitForText("#failures", "There are no dead letters")
	p.WaitForValue(`document.querySelectorAll('.edge').length`, "3")
	p.WaitForChartData()
	p.SaveScreenshots("healthy")

	isSlow.Store(true)
	const markup = `<h1>502 Bad Gateway</h1><img src="gateway.png">`
	invalidOrder := fmt.Appendf(nil, `{"ID":"A-17","Currency":"<nil>","At":%q}`, time.Now().Format(time.RFC3339))
	testutil.NoError(t, client.ProduceSync(t.Context(), &kgo.Record{Topic: "orders", Partition: 1, Value: invalidOrder},
		&kgo.Record{Topic: "payments", Key: []byte("<none>"), Value: []byte(markup)}).FirstErr())
	p.WaitForText(".failure", `^price orders/1, offset \d+ [\d:]+$`)
	p.WaitForText(".failure", `^read payments/0, offset \d+ [\d:]+$`)
	p.submitToken(token[1:])
	p.WaitForText("#token-rejected", "not accepted")
	p.SaveScreenshots("unauthorized")
	p.submitToken(token)
	p.WaitForText(".failure", "no exchange rate for <nil>")
	p.WaitForText(".failure", "key <none> value "+regexp.QuoteMeta(markup))
	p.WaitForValue(`document.querySelectorAll('#failures :is(h1, img, nil, none)').length`, "0")
	p.WaitForValue(`[document.getElementById('unlock').hidden, Object.values(sessionStorage), localStorage.length]`, `[true,["`+token+`"],0]`)

	p.WaitForText("#bottleneck", `orders is the bottleneck Task orders/2 is busy \d+% .* The rest of its stage keeps up`)
	p.WaitForText("#time", `orders partition 2 holds time back It has a backlog .* Windows of revenue .* revenue/\d waits for settle/\d, which waits for orders/2`)
	p.WaitForText(".stage.warn h3", "^orders$")
	p.WaitForChartData()
	p.SaveScreenshots("behind")

	isSlow.Store(false)
	p.WaitForText("#bottleneck", "The job keeps up")
	p.Reload()
	p.WaitForText(".failure", "no exchange rate") // the token was kept

	// One more dead letter is long, and 36 more are late.
	failing := []*kgo.Record{{Topic: "payments", Value: []byte("x" + strings.Repeat("é", 1000))}}
	for range 36 {
		failing = append(failing, &kgo.Record{Topic: "payments", Value: []byte(`{"Order":"A-1","At":"2020-01-01T00:00:00Z"}`)})
	}
	testutil.NoError(t, client.ProduceSync(t.Context(), failing...).FirstErr())
	p.WaitForText("#failure-count", "^39 dead letters$")
	p.WaitForValue(`document.querySelectorAll('.failure').length`, "39")
	p.WaitForText(".failure", "value xé{511}… 978 more bytes$")
	p.WaitForText(".failure header", `^settle from payments, after a repartition [\d:]+$`)
	p.Resize(browser.PhoneWidth)
	p.WaitForValue(`[...document.querySelectorAll('.failure header, .failure header *, #tasks')].filter(e => e.scrollWidth > e.clientWidth).length`, "0")
	p.WaitForText("#tasks tr", `^revenue/0 \d+ \d+ s behind running$`)
	p.Resize(browser.DesktopWidth)

	stop()
	p.WaitForText("#state", "^Stopped$")
	p.WaitForText(".stale #graph", "revenue")
	p.SaveScreenshots("stopped")
	p.CheckRequestsAndConsole()
	p.server.Close()
	p.WaitForText("#state", "^Unreachable$")
}

// buildLargeJobStatus returns the response to poll pollIndex for a job with 120 tasks. Each operator of a task gets 100 records/s.
// Three sources feed a chain of three windows, two of them at its end.
func buildLargeJobStatus(pollIndex int64) (plan.Outline, *kafkajob.Status) {
	const taskCount = 20
	formatName := func(kind string, i int) string {
		return fmt.Sprintf("%s-%d-of-the-<i>customer</i>-loyalty-programme-in-every-region", kind, i)
	}
	now := 1_800_000_000_000 + 1000*pollIndex
	outline := plan.Outline{Job: formatName("job", 0), Mode: "streaming"}
	status := &kafkajob.Status{At: now, Group: "Stable", Instances: []kafkajob.Member{{ID: "a", Host: "pod-a"}, {ID: "b", Host: "pod-b", Leaving: true}, {ID: "c", Host: "pod-c", Waiting: true}}}
	for i, kind := range []string{"read", "read", "read", "window", "window", "window"} {
		stage := plan.StageOutline{Name: formatName(kind, i%3), Operators: []plan.OperatorOutline{{Name: formatName(kind, i%3), Kind: kind, Reads: formatName(kind, i%3)}}}
		for j := range 6 {
			stage.Operators = append(stage.Operators, plan.OperatorOutline{Name: formatName("step", j), Kind: "map", From: []int{j - j%3}})
		}
		if i < 5 {
			to := formatName("window", []int{0, 2, 2, 1, 2}[i])
			stage.Operators[6].Sends = to
			stage.Operators[6].Writes = to
		}
		if i == 0 { // an edge that skips columns
			stage.Operators[5].Sends = formatName("window", 2)
			stage.Operators[5].Writes = formatName("window", 2)
		}
		s := kafkajob.StageStatus{Name: stage.Name}
		for p := range taskCount {
			task := kafkajob.TaskStatus{Instance: status.Instances[p%2].ID}
			age := pollIndex
			task.OpenedAt = 1
			if p == 0 {
				task.OpenedAt = pollIndex
				age = 1 // it reopens between any two polls
			}
			task.HasEventTime = true
			task.Watermark = new(now - 2000)
			task.BusyMillis = 100 * age
			task.PreviousChangelogOffset = pollIndex
			for range stage.Operators {
				task.RecordCounts = append(task.RecordCounts, 100*age)
			}
			if kind == "window" {
				task.HeldBy = formatName("read", 0) + "/3"
			}
			s.Tasks = append(s.Tasks, task)
			status.Instances[p%2].Active = append(status.Instances[p%2].Active, fmt.Sprint(stage.Name, "/", p))
		}
		outline.Stages = append(outline.Stages, stage)
		status.Stages = append(status.Stages, s)
	}
	status.Instances[0].Warming = []string{formatName("window", 0) + "/1"}
	return outline, status
}

// A real job cannot be held in these states, so /api/status is stubbed.
func TestDashboardShowsALargeJobInEachState(t *testing.T) {
	t.Parallel()
	in, err := millrace.New(newCheckoutJob(nil), millrace.Config{Kafka: kafkaio.Connection{Brokers: []string{"localhost:0"}}}) // it never runs
	testutil.NoError(t, err)
	var (
		pollCount    atomic.Int64
		modifyStatus atomic.Pointer[func(*kafkajob.Status)]
		mux          = http.NewServeMux()
		mu           sync.Mutex
		monitor      diagnosis.Monitor
		isOutOfGroup atomic.Bool
	)
	setStatusModifier := func(f func(*kafkajob.Status)) { modifyStatus.Store(&f) }
	setStatusModifier(func(*kafkajob.Status) {})
	mux.Handle("/", in.Handler())
	mux.HandleFunc("/api/status", func(w http.ResponseWriter, _ *http.Request) {
		outline, status := buildLargeJobStatus(pollCount.Add(1))
		restores := map[string]float64{status.Instances[0].Warming[0]: 0.4}
		(*modifyStatus.Load())(status)
		mu.Lock()
		defer mu.Unlock()
		monitor.Update(status)
		_ = json.NewEncoder(w).Encode(map[string]any{"self": "a", "inGroup": !isOutOfGroup.Load(), "plan": outline, "status": status, "restores": restores}) // fails only if the page has disconnected
	})
	p := openPage(t, mux)
	p.WaitForText("#bottleneck", "The job keeps up .* works 10% of the time")
	p.WaitForValue(`[...new Set([...document.querySelectorAll('.operator .figure')].map(e => e.textContent))]`, `["2,000"]`)
	p.WaitForValue(`['.operator', '.instance .active', '.edge', 'i:not(.cells i)'].map(s => document.querySelectorAll(s).length)`, "[42,120,6,0]")
	p.WaitForText(".instance:has(.warming)", `^a this one .* Warming window-0\S+/1 40%$`)
	p.WaitForText(".stage h3", "^read-0-of-the-<i>customer</i>")
	p.WaitForText(".instance", "^b leaving")
	p.WaitForText(".instance", "^c waiting .* another release")
	p.WaitForText("#failures", "Not up to date: the instance is starting")
	for _, width := range []int{360, 800, browser.DesktopWidth} {
		p.Resize(width)
		p.WaitForValue(`document.documentElement.scrollWidth <= document.documentElement.clientWidth`, "true")
	}
	p.SaveScreenshots("large")

	// The task that heldBy names is idle, and so only follows the one that has had no record.
	setStatusModifier(func(s *kafkajob.Status) {
		source := s.Stages[0].Tasks
		source[3].Idle = true
		source[3].Watermark = nil
		source[7].Watermark = nil
		for _, stage := range s.Stages[3:] {
			stage.Tasks[5].Watermark = nil
		}
	})
	p.WaitForText("#time", `read-0\S+ partition 7 holds time back It has given no event time yet.* no window of .*/5 waits for \S+/3, which is idle and follows \S+/7`)
	p.SaveScreenshots("large-unfired")

	setStatusModifier(func(s *kafkajob.Status) {
		for i := range s.Stages[0].Tasks {
			s.Stages[0].Tasks[i].Idle = true
			s.Stages[0].Tasks[i].Watermark = nil
		}
		for i := range s.Stages[1].Tasks {
			s.Stages[1].Tasks[i].Idle = true
			s.Stages[2].Tasks[i].Idle = true
		}
	})
	p.WaitForText("#time", "Every partition is idle")

	setStatusModifier(func(s *kafkajob.Status) { *s.Stages[0].Tasks[3].Watermark -= 600_000 })
	p.WaitForText("#time", "partition 3 holds time back It has no backlog, but its records are 10 min older")

	setStatusModifier(func(s *kafkajob.Status) {
		s.Stages[3].Tasks[2].Instance = ""
		s.Stages[3].Tasks[2].Lag = 50000
	})
	p.WaitForText("#bottleneck", `window-0\S+ has a task with no live owner .* 50K records.* No instance runs it`)
	p.WaitForText("#state", "^No owner$")
	p.WaitForText("#tasks tr", `^window-0\S+/2 – 10% 50,000 2 s behind no owner$`)
	p.WaitForText(".instance", `^No instance 1 task window-0\S+ 2$`)

	setStatusModifier(func(s *kafkajob.Status) {
		s.Group = "PreparingRebalance"
		s.Instances = []kafkajob.Member{{ID: "a", Host: "pod-a"}}
	})
	p.WaitForText("#state", "^Rebalancing$")
	p.WaitForText(".instance", "not known during a rebalance")

	_, stalled := buildLargeJobStatus(pollCount.Load())
	stalled.Stages[4].Tasks[1].Lag = 50 // too little to be a backlog, if it moved
	stalled.Stages[4].Tasks[1].Stall = &kafkajob.Stall{Cause: diagnosis.Fetch, Detail: "fetches are failing: <b>EOF</b>", Since: stalled.At - 600_000}
	setStatusModifier(func(s *kafkajob.Status) {
		s.Stages[4].Tasks[1] = stalled.Stages[4].Tasks[1]
	})
	p.WaitForText("#bottleneck", `window-1\S+ has stalled .* no progress for 10 min, .* 50 records. Fetches are failing: <b>EOF`)
	p.Reload()
	p.WaitForText("#stalls", `^fetch window-1\S+/1 for 10 min Fetches are failing: <b>EOF</b>.$`)
	p.WaitForText("#state", "^Stalled$")
	p.SaveScreenshots("large-stalled")

	// The watermark is constant while the count of skewed records rises.
	setStatusModifier(func(s *kafkajob.Status) {
		source := &s.Stages[0].Tasks[3]
		source.Watermark = new(stalled.At - 60_000)
		source.Skewed = s.At - stalled.At
	})
	p.WaitForText("#time", "partition 3 holds time back Its timestamps are ahead of the clock")
	p.Reload()
	p.WaitForText("#time", ".")
	if got := p.Evaluate(`document.querySelector('#time .headline').innerText`); !strings.Contains(got, "holds time back") {
		t.Errorf("the first headline after a reload is %s, want the partition that holds time back", got)
	}

	isOutOfGroup.Store(true)
	p.WaitForText("#state", "^Not in the group$")
	p.Resize(browser.PhoneWidth)
	p.WaitForValue(`(scrollTo(0, 3000), [scrollY, document.querySelector('#notice').getBoundingClientRect().top])`, "[3000,8]")
	p.CheckRequestsAndConsole()
}

// page is the dashboard in Chromium, mounted under a path.
type page struct {
	*browser.Page
	server *httptest.Server
}

func openPage(t *testing.T, handler http.Handler) *page {
	mux := http.NewServeMux()
	mux.Handle(mountPath, http.StripPrefix(strings.TrimSuffix(mountPath, "/"), handler))
	server := httptest.NewServer(mux)
	t.Cleanup(server.Close)
	return &page{browser.Open(t, server.URL+mountPath), server}
}

func (p *page) submitToken(token string) {
	p.WaitForText("#unlock button", "Show")
	p.Evaluate(fmt.Sprintf(`[document.getElementById('token').value = %q, document.querySelector('#unlock button').click()]`, token))
}
