package job_test

import (
	"bufio"
	"context"
	"flag"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/millrace-go/millrace"
	"github.com/millrace-go/millrace/codec"
	"github.com/millrace-go/millrace/internal/testutil"
	"github.com/millrace-go/millrace/kafkaio"
	"github.com/millrace-go/millrace/topology"
)

var programs = map[string]func(*topology.Job){
	"copy": copyInput, "count": countInput, "numbers": copyNumbers,
	"avro": copyAvro, "protobuf": copyProtobuf, "table": copyTable,
	"two": func(job *topology.Job) {
		copyInput(job)
		kafkaio.Write(kafkaio.Read(job, "in2", codec.String), "out2", codec.String)
	},
	"chain": func(job *topology.Job) {
		copyInput(job)
		kafkaio.Write(kafkaio.Read(job, "out", codec.String).Map(strings.ToUpper), "out2", codec.String)
	},
	"loop": func(job *topology.Job) { kafkaio.Write(kafkaio.Read(job, "in", codec.String), "in", codec.String) },
	"own-flag": func(job *topology.Job) {
		kafkaio.Write(kafkaio.Read(job, "in", codec.String), flag.Lookup("to").Value.String(), codec.String)
	},
	"panic": func(job *topology.Job) {
		kafkaio.Write(kafkaio.Read(job, "in", codec.String).Filter(func(string) bool { panic("boom") }), "out", codec.String)
	},
}

// TestMain runs the job that TEST_PROGRAM names, if it is set, so that tests can execute the test binary as a job's
// main program.
func TestMain(m *testing.M) {
	if os.Getenv("TEST_PROGRAM") == optionsProgramName {
		runOptionsProgram()
		return
	}
	if build := programs[os.Getenv("TEST_PROGRAM")]; build != nil {
		flag.String("to", "out", "the output topic")
		millrace.Main("job", build)
		return
	}
	m.Run()
}

// testProgram is a child process that runs one of programs through millrace.Main.
type testProgram struct {
	*exec.Cmd
	t              *testing.T
	stdout, stderr strings.Builder
}

// newProgram prepares the program called name to run in a temporary directory. commandLine has its arguments and any
// MILLRACE_ environment variables.
func newProgram(t *testing.T, name, commandLine string) *testProgram {
	executable, err := os.Executable()
	testutil.NoError(t, err)
	ctx, cancel := context.WithTimeout(t.Context(), testTimeout)
	t.Cleanup(cancel)
	p := &testProgram{Cmd: exec.CommandContext(ctx, executable), t: t}
	tempDir := t.TempDir()
	p.Dir = t.TempDir()
	p.Stdout = &p.stdout
	p.Stderr = &p.stderr
	p.Env = slices.DeleteFunc(os.Environ(), func(v string) bool { return strings.HasPrefix(v, "MILLRACE_") })
	p.Env = append(p.Env, "TEST_PROGRAM="+name, "TMPDIR="+tempDir, "GORACE=atexit_sleep_ms=0")
	for word := range strings.FieldsSeq(commandLine) {
		if strings.HasPrefix(word, "MILLRACE_") {
			p.Env = append(p.Env, word)
		} else {
			p.Args = append(p.Args, word)
		}
	}
	t.Cleanup(func() {
		if leftovers, _ := os.ReadDir(tempDir); len(leftovers) > 0 {
			t.Errorf("the program did not remove its temporary files %v", leftovers)
		}
	})
	return p
}

func (p *testProgram) writeFile(name, content string) {
	testutil.NoError(p.t, os.WriteFile(filepath.Join(p.Dir, name), []byte(content), 0o600))
}

// openPipe replaces the program's standard output or standard error with a pipe.
func (p *testProgram) openPipe(output *io.Writer, open func() (io.ReadCloser, error)) (*bufio.Reader, io.Closer) {
	*output = nil
	r, err := open()
	testutil.NoError(p.t, err)
	return bufio.NewReader(r), r
}

// assertExitCode starts the program unless it is running, waits for it, and checks its exit code.
func (p *testProgram) assertExitCode(want int) {
	p.t.Helper()
	if p.Process == nil {
		testutil.NoError(p.t, p.Start())
	}
	if err := p.Wait(); p.ProcessState.ExitCode() != want {
		p.t.Fatalf("got %v, want status %d; standard error:\n%s", err, want, &p.stderr)
	}
}

func TestMainRejectsInvalidCommandLines(t *testing.T) {
	t.Parallel()
	for _, tc := range []struct {
		program, line string
		status        int
		want          string
	}{
		{"copy", "", 2, "set -brokers HOST:PORT or MILLRACE_BROKERS, or try the job with -dev"},
		{"copy", "-brokres x", 2, `job: there is no flag "-brokres"; did you mean -brokers?`},
		{"copy", "-xyzzy", 2, "-help lists them"},
		{"copy", "-help", 0, "-state-dir"},
		{"copy", "-feed in=a", 2, "-feed requires -dev"},
		{"copy", "MILLRACE_BROKERS=unused -dev", 2, "cannot go with -brokers or MILLRACE_BROKERS"},
		{"copy", "-dev -feed a", 2, "give TOPIC=FILE"},
		{"copy", "-dev -log-level loud", 2, "give debug, info, warn or error"},
		{"copy", "MILLRACE_MEMORY=lots -dev", 2, "MILLRACE_MEMORY"},
		{"copy", "-dev -memory 512", 2, "at least 16 MiB"},
		{"two", "-dev -feed in=- -feed in2=-", 2, "standard input can feed only one"},
		{"copy", "-dev -feed in=missing", 1, "open missing"},
		{"copy", "-dev -feed in=.", 1, "is a directory"},
		{"two", "-dev -feed inn=a", 1, `does not read topic "inn"; it reads: in, in2`},
		{"loop", "-dev -feed in=a", 1, "run it without -feed"},
		{"panic", "-dev -feed in=a", 1, "boom"},
	} {
		t.Run(tc.program+" "+tc.line, func(t *testing.T) {
			program := newProgram(t, tc.program, tc.line)
			program.writeFile("a", "line\n")
			program.assertExitCode(tc.status)
			assertContains(t, &program.stderr, tc.want)
			if program.stdout.Len() > 0 {
				t.Errorf("standard output has %q", &program.stdout)
			}
		})
	}
}

func TestMainAsAService(t *testing.T) {
	t.Parallel()
	cluster := newCluster(t, 1)
	cluster.produceValues("a", "a")
	program := newProgram(t, "count",
		"MILLRACE_BROKERS="+cluster.ListenAddrs()[0]+" MILLRACE_STATE_DIR=state MILLRACE_MEMORY=1 -memory 32MiB")
	testutil.NoError(t, program.Start())
	cluster.assertOutput("1", "2")
	testutil.NoError(t, program.Process.Signal(syscall.SIGTERM))
	program.assertExitCode(0)
	assertContains(t, &program.stderr, "INFO instance started job=job", "INFO instance stopped")
	if g := cluster.GroupInfo("job"); len(g.Members) > 0 || program.stdout.Len() > 0 {
		t.Errorf("the group still has %d members, and standard output has %q", len(g.Members), &program.stdout)
	}
	_, err := os.Stat(filepath.Join(program.Dir, "state", "job", "instance"))
	testutil.NoError(t, err)
}
