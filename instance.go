// Package millrace runs stream-processing jobs as plain Go programs that need nothing but Kafka.
//
// Declare a job with packages topology and kafkaio, and pass it to [Main]:
//
//	func main() {
//		millrace.Main("word-count", func(job *topology.Job) {
//			words := kafkaio.Read(job, "lines", codec.String).FlatMap(strings.FieldsSeq)
//			kafkaio.Write(words.KeyBy(strings.ToLower).Count(), "counts", codec.JSON)
//		})
//	}
//
// Start more instances of the program and they divide the tasks. Output, state and input offsets commit together, so
// each record takes effect exactly once, whatever crashes.
//
// To serve [Query] results or run other work in the same program, give Main [WithHandlers] or [WithService]. A program
// that has its own command line and signal handling uses [Run] or [New].
package millrace

import (
	"context"
	"net/http"

	"github.com/millrace-go/millrace/internal/graph"
	"github.com/millrace-go/millrace/internal/runtime/instance"
	"github.com/millrace-go/millrace/topology"
)

// Instance is one running copy of a job.
type Instance struct {
	impl *instance.Instance
}

// New validates a job and its configuration. It reads the files that Config.Kafka names, and does not connect.
func New(job *topology.Job, cfg Config) (*Instance, error) {
	impl, err := instance.New((*graph.Job)(job), cfg.toInstanceConfig())
	if err != nil {
		return nil, err
	}
	return &Instance{impl}, nil
}

// Run is New followed by Instance.Run.
func Run(ctx context.Context, job *topology.Job, cfg Config) error {
	in, err := New(job, cfg)
	if err != nil {
		return err
	}
	return in.Run(ctx)
}

// Run processes the job until ctx ends, when it hands its tasks over, leaves the group and returns nil. It also returns nil
// once a job whose sources are all bounded has finished. An error loses nothing: when its cause is fixed, a new
// instance resumes from the last commit. An instance runs only once.
//
// It returns nil too if ctx ends during startup, unless ctx's deadline passes while the brokers are unreachable.
//
// A job that touches only files returns nil only if it has finished, and has then published its output.
func (in *Instance) Run(ctx context.Context) error { return in.impl.Run(ctx) }

// Handler serves the dashboard at /, and /healthz, /readyz, /metrics and /debug/pprof/. It is read-only. To mount it
// under a path, wrap it in [http.StripPrefix], and put that path in Config.HTTP.URL.
func (in *Instance) Handler() http.Handler { return in.impl.Handler() }
