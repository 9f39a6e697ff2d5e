package job_test

import (
	"bufio"
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/millrace-go/millrace"
	"github.com/millrace-go/millrace/codec"
	"github.com/millrace-go/millrace/internal/testutil"
	"github.com/millrace-go/millrace/kafkaio"
	"github.com/millrace-go/millrace/topology"
)

// optionsProgramName is the TEST_PROGRAM that selects runOptionsProgram.
const optionsProgramName = "options"

// runOptionsProgram is the main function of a word count with handlers and services. TEST_OPTIONS lists the options to
// give to millrace.Main, and the flag -pattern adds a handler that responds with "user".
func runOptionsProgram() {
	extraPattern := flag.String("pattern", "", "the pattern of an additional handler")
	var counts topology.Table[string, int64]
	build := func(job *topology.Job) {
		words := kafkaio.Read(job, "in", codec.String).Filter(func(word string) bool {
			if word == "panic" {
				panic("the job's function panicked")
			}
			return true
		})
		wordCounts := words.KeyBy(strings.ToLower).Count()
		kafkaio.Write(wordCounts, "out", codec.JSON)
		counts = topology.ToTable(wordCounts)
	}
	addCountHandler := func(mux *http.ServeMux, in *millrace.Instance) {
		mux.HandleFunc("GET /count/{word}", func(w http.ResponseWriter, r *http.Request) {
			count, _, err := millrace.Query(r.Context(), in, counts, r.PathValue("word"))
			if err != nil {
				http.Error(w, err.Error(), http.StatusServiceUnavailable)
				return
			}
			fmt.Fprint(w, count)
		})
	}
	optionsByName := map[string]millrace.MainOption{
		"count": millrace.WithHandlers(addCountHandler),
		"pattern": millrace.WithHandlers(func(mux *http.ServeMux, _ *millrace.Instance) {
			fmt.Fprintln(os.Stderr, "handlers registered")
			if *extraPattern != "" {
				mux.HandleFunc(strings.ReplaceAll(*extraPattern, "+", " "), func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "user") })
			}
		}),
		"slow": millrace.WithHandlers(func(mux *http.ServeMux, in *millrace.Instance) {
			mux.HandleFunc("GET /slow", func(w http.ResponseWriter, r *http.Request) {
				_ = http.NewResponseController(w).Flush()
				for isInstanceRunning(r.Context(), in, counts) {
					time.Sleep(10 * time.Millisecond)
				}
				time.Sleep(500 * time.Millisecond)
				fmt.Fprint(w, "finished")
			})
		}),
		"server": millrace.WithService(func(ctx context.Context, in *millrace.Instance) error {
			listener, err := net.Listen("tcp", "127.0.0.1:0")
			if err != nil {
				return err
			}
			fmt.Fprintf(os.Stderr, "service at http://%s\n", listener.Addr())
			mux := http.NewServeMux()
			addCountHandler(mux, in)
			server := &http.Server{Handler: mux}
			context.AfterFunc(ctx, func() { _ = server.Close() })
			return server.Serve(listener)
		}),
		"waiting": millrace.WithService(func(ctx context.Context, _ *millrace.Instance) error {
			<-ctx.Done()
			time.Sleep(200 * time.Millisecond) // Main must wait for this
			fmt.Fprintln(os.Stderr, "service stopped")
			return ctx.Err()
		}),
		"returning": millrace.WithService(func(context.Context, *millrace.Instance) error { return nil }),
		"failing":   millrace.WithService(func(context.Context, *millrace.Instance) error { return errors.New("no license") }),
		"canceled":  millrace.WithService(func(context.Context, *millrace.Instance) error { return context.Canceled }),
		"failing-later": millrace.WithService(func(ctx context.Context, in *millrace.Instance) error {
			for ctx.Err() == nil {
				if count, _, _ := millrace.Query(ctx, in, counts, "a"); count == 2 {
					return errors.New("the count is 2")
				}
				time.Sleep(10 * time.Millisecond)
			}
			return nil
		}),
		"failing-at-shutdown": millrace.WithService(func(ctx context.Context, _ *millrace.Instance) error {
			<-ctx.Done()
			return errors.New("flush failed")
		}),
		"blocked": millrace.WithService(func(context.Context, *millrace.Instance) error { select {} }),
	}
	var options []millrace.MainOption
	for name := range strings.FieldsSeq(os.Getenv("TEST_OPTIONS")) {
		options = append(options, optionsByName[name])
	}
	millrace.Main("job", build, options...)
}

func isInstanceRunning(ctx context.Context, in *millrace.Instance, counts topology.Table[string, int64]) bool {
	_, _, err := millrace.Query(ctx, in, counts, "a")
	return err == nil || !strings.Contains(err.Error(), "has stopped")
}

func newOptionsProgram(t *testing.T, optionNames, commandLine string) *testProgram {
	program := newProgram(t, optionsProgramName, commandLine)
	program.Env = append(program.Env, "TEST_OPTIONS="+optionNames)
	program.writeFile("words", "a\nb\nA\n")
	return program
}

// startAndReadURL starts the program, and returns the first HTTP URL in its standard error.
func (p *testProgram) startAndReadURL() string {
	p.t.Helper()
	reader, writer, err := os.Pipe()
	testutil.NoError(p.t, err)
	p.t.Cleanup(func() { _ = reader.Close() })
	p.Stderr = writer
	testutil.NoError(p.t, p.Start())
	testutil.NoError(p.t, writer.Close())
	stderr := bufio.NewReader(reader)
	for {
		line := readLine(p.t, stderr)
		p.t.Log(line)
		if _, address, isFound := strings.Cut(line, "http://"); isFound {
			go func() { _, _ = io.Copy(io.Discard, stderr) }()
			return "http://" + address
		}
	}
}

func (p *testProgram) terminateAndAssertSuccess() {
	p.t.Helper()
	testutil.NoError(p.t, p.Process.Signal(syscall.SIGTERM))
	p.assertExitCode(0)
}

// fetchURL sends a GET request, follows redirects, and returns the final status code and body.
func fetchURL(t *testing.T, url string, header http.Header) (statusCode int, body string) {
	t.Helper()
	request, err := http.NewRequestWithContext(t.Context(), http.MethodGet, url, nil)
	testutil.NoError(t, err)
	request.Header = header.Clone()
	request.Close = true
	response, err := http.DefaultClient.Do(request)
	testutil.NoError(t, err)
	defer response.Body.Close()
	content, err := io.ReadAll(response.Body)
	testutil.NoError(t, err)
	return response.StatusCode, string(content)
}

// waitForBody polls url. It fails when newProgram's timeout kills the server.
func waitForBody(t *testing.T, url, expectedBody string) {
	t.Helper()
	for {
		if _, body := fetchURL(t, url, nil); body == expectedBody {
			return
		}
		time.Sleep(10 * time.Millisecond)
	}
}

func assertResponse(t *testing.T, url string, header http.Header, expectedStatusCode int, expectedPart string) {
	t.Helper()
	statusCode, body := fetchURL(t, url, header)
	if statusCode != expectedStatusCode || !strings.Contains(body, expectedPart) {
		t.Errorf("GET %s: got %d %.200q, expected %d and %q", url, statusCode, body, expectedStatusCode, expectedPart)
	}
}

func TestQueryWorksUnderDev(t *testing.T) {
	t.Parallel()
	for _, optionNames := range []string{"count", "server returning"} {
		t.Run(optionNames, func(t *testing.T) {
			t.Parallel()
			program := newOptionsProgram(t, optionNames, "-dev -feed in=-")
			stdin, err := program.StdinPipe()
			testutil.NoError(t, err)
			url := program.startAndReadURL()
			_, err = io.WriteString(stdin, "a\nb\nA\n")
			testutil.NoError(t, err)
			waitForBody(t, url+"/count/a", "2")
			assertResponse(t, url+"/count/b", nil, http.StatusOK, "1")
			program.terminateAndAssertSuccess()
			assertContains(t, &program.stdout, "out\ta\t2\n")
		})
	}
}

func TestHandlersShareTheListenerWithProtectedEndpoints(t *testing.T) {
	t.Parallel()
	const token = "0123456789abcdef"
	cluster := newCluster(t, 1)
	cluster.produceValues("a", "a")
	program := newOptionsProgram(t, "count pattern slow", "-pattern / MILLRACE_STATE_DIR=state MILLRACE_HTTP=127.0.0.1:0 "+
		"MILLRACE_HTTP_TOKEN="+token+" MILLRACE_BROKERS="+cluster.ListenAddrs()[0])
	url := program.startAndReadURL()
	waitForBody(t, url+"/count/a", "2")
	for path, expectedPart := range map[string]string{
		"/":                    "user",
		"/main.js":             "user",
		"/api/orders":          "user",
		"/healthz":             "ok",
		"/metrics":             "millrace_",
		"/api/status":          "{",
		"/millrace":            "<noscript>",
		"/millrace/":           "<noscript>",
		"/millrace/main.js":    "import",
		"/millrace/api/status": "{",
	} {
		assertResponse(t, url+path, nil, http.StatusOK, expectedPart)
	}
	for _, path := range []string{"/debug/pprof/goroutine?debug=1", "/millrace/debug/pprof/goroutine?debug=1"} {
		assertResponse(t, url+path, nil, http.StatusUnauthorized, "-http-token")
		assertResponse(t, url+path, http.Header{"Authorization": {"Bearer " + token}}, http.StatusOK, "goroutine profile")
	}

	slowResponse, err := http.Get(url + "/slow")
	testutil.NoError(t, err)
	defer slowResponse.Body.Close()
	program.terminateAndAssertSuccess()
	if body, err := io.ReadAll(slowResponse.Body); err != nil || string(body) != "finished" {
		t.Errorf("the request in progress at SIGTERM got %q and the error %v, expected \"finished\"", body, err)
	}
}

func TestRootRedirectsToTheDashboardWithoutAUserHandler(t *testing.T) {
	t.Parallel()
	program := newOptionsProgram(t, "pattern", "-dev -http 127.0.0.1:0 -pattern GET+/{name}")
	url := program.startAndReadURL()
	assertResponse(t, url+"/", nil, http.StatusOK, "<noscript>")
	assertResponse(t, url+"/style.css", nil, http.StatusOK, "user")
	assertResponse(t, url+"/healthz", nil, http.StatusOK, "ok")
	assertResponse(t, url+"/no/handler", nil, http.StatusNotFound, "")
	// Without a token, only direct requests from loopback are authorized.
	assertResponse(t, url+"/debug/pprof/heap", nil, http.StatusOK, "")
	assertResponse(t, url+"/debug/pprof/heap", http.Header{"Via": {"1.1 proxy"}}, http.StatusUnauthorized, "")
	program.terminateAndAssertSuccess()
}

func TestExitCodesWithOptions(t *testing.T) {
	t.Parallel()
	const feedWords = "-dev -feed in=words"
	for _, testCase := range []struct {
		optionNames, commandLine string
		expectedExitCode         int
		expectedMessages         []string
	}{
		{"count", "-read in=words -write out=output -state-dir state", 2, []string{"set -http HOST:PORT or MILLRACE_HTTP"}},
		{"pattern", feedWords + " -pattern /metrics", 1, []string{`WithHandlers: the pattern "/metrics" conflicts with the built-in path /metrics`}},
		{"pattern", feedWords + " -pattern PUT+/api/query", 1, []string{`"PUT /api/query" conflicts`}},
		{"pattern", feedWords + " -pattern /debug/pprof/", 1, []string{`"/debug/pprof/" conflicts`}},
		{"pattern", feedWords + " -pattern /millrace/{name}", 1, []string{`"/millrace/{name}" conflicts`}},
		{"pattern", feedWords + " -pattern /api/", 0, []string{"handlers registered"}},
		{"waiting", feedWords, 0, []string{"service stopped"}},
		{"waiting", feedWords + " -http-url https://localhost:8443", 0, []string{"service stopped"}},
		{"waiting", "-read in=words -write out=output -state-dir state", 0, []string{"service stopped"}},
		{"waiting", "-dev -feed in=panic", 1, []string{"service stopped", "the job's function panicked"}},
		{"failing waiting", "-dev", 1, []string{"service stopped", "job: a service failed: no license"}},
		{"canceled", "-dev", 1, []string{"a service failed: context canceled"}},
		{"failing-at-shutdown", feedWords, 1, []string{"a service failed: flush failed"}},
		{"blocked", feedWords, 1, []string{"must return when its context ends"}},
	} {
		t.Run(testCase.optionNames+" "+testCase.commandLine, func(t *testing.T) {
			t.Parallel()
			program := newOptionsProgram(t, testCase.optionNames, testCase.commandLine)
			program.writeFile("panic", "panic\n")
			program.assertExitCode(testCase.expectedExitCode)
			assertContains(t, &program.stderr, testCase.expectedMessages...)
		})
	}
}

func TestFailingServiceStopsTheJobGracefully(t *testing.T) {
	t.Parallel()
	cluster := newCluster(t, 1)
	cluster.produceValues("a", "a")
	commandLine := "-state-dir state -brokers " + cluster.ListenAddrs()[0]
	program := newOptionsProgram(t, "failing-later", commandLine)
	program.assertExitCode(1)
	assertContains(t, &program.stderr, "instance stopped", "a service failed: the count is 2")
	if memberCount := len(cluster.GroupInfo("job").Members); memberCount > 0 {
		t.Errorf("the group still has %d members", memberCount)
	}
	cluster.assertOutput("1", "2")

	drain := newOptionsProgram(t, "count", commandLine+" -drain")
	drain.assertExitCode(0)
	assertContains(t, &drain.stderr, "HTTP handlers are not served", "the job is drained")
}

func TestPlanFlagsDoNotRunOptions(t *testing.T) {
	t.Parallel()
	directory := t.TempDir()
	for _, commandLine := range []string{"-plan text", "-save-plan plan.json", "-check-plan plan.json"} {
		program := newOptionsProgram(t, "pattern failing", commandLine)
		program.Dir = directory
		program.assertExitCode(0)
		if strings.Contains(program.stderr.String(), "handlers registered") {
			t.Errorf("%s registered the handlers", commandLine)
		}
	}
}

func TestOptionsRejectNilFunctions(t *testing.T) {
	for expectedMessage, newOption := range map[string]func(){
		"WithHandlers: register is nil": func() { millrace.WithHandlers(nil) },
		"WithService: run is nil":       func() { millrace.WithService(nil) },
	} {
		t.Run(expectedMessage, func(t *testing.T) {
			defer func() { assertContains(t, recover(), expectedMessage) }()
			newOption()
		})
	}
}
