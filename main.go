package millrace

import (
	"context"
	"flag"
	"net/http"
	_ "time/tzdata" // calendar windows and stored times need time zones in an image that has none

	"github.com/millrace-go/millrace/internal/cmdline"
	"github.com/millrace-go/millrace/internal/graph"
	"github.com/millrace-go/millrace/internal/runtime/instance"
	"github.com/millrace-go/millrace/topology"
)

// Main runs a job as the whole program. It adds Millrace's flags to the command line and parses it, so build
// can use flags of your own. Each flag can also be set by an environment variable: -state-dir by MILLRACE_STATE_DIR.
//
// It returns after SIGINT or SIGTERM, once the work is committed, or when the job has finished.
// It exits with status 2 if the flags are invalid, and 1 if the job or a service fails.
//
// The options add your own HTTP handlers and services. They apply after build has returned, and only when the job runs,
// so not with -plan, -save-plan or -check-plan.
func Main(name string, build func(*topology.Job), options ...MainOption) {
	var extensions cmdline.Extensions
	for _, option := range options {
		option.apply(&extensions)
	}
	var cfg Config
	cfg.RegisterFlags(flag.CommandLine, "")
	getConfig := func() instance.Config { return cfg.toInstanceConfig() }
	buildJob := func() *graph.Job {
		job := topology.NewJob(name)
		build(job)
		return (*graph.Job)(job)
	}
	cmdline.Main(name, getConfig, buildJob, extensions)
}

// MainOption is an option of [Main]: [WithHandlers] or [WithService]. Each can be given several times.
type MainOption interface{ apply(*cmdline.Extensions) }

type mainOptionFunc func(*cmdline.Extensions)

func (f mainOptionFunc) apply(extensions *cmdline.Extensions) { f(extensions) }

// WithHandlers serves your own HTTP handlers on the address of -http. [Main] calls register once, before the job starts,
// with the mux to add them to and the instance to pass to [Query]. Main runs the instance, so do not call its Run.
//
// The dashboard moves to /millrace/, and / redirects there unless you handle it. The other built-in endpoints, such as
// /healthz and /metrics, keep their paths and take precedence over your wildcard patterns. A pattern that names one
// of them is an error. -http-token does not protect your handlers.
//
// Main then requires -http, except that -dev defaults to a free port on loopback, and -drain only logs a warning.
// WithHandlers panics if register is nil.
func WithHandlers(register func(mux *http.ServeMux, in *Instance)) MainOption {
	if register == nil {
		panic("millrace: WithHandlers: register is nil")
	}
	return mainOptionFunc(func(extensions *cmdline.Extensions) {
		extensions.HandlerRegistrations = append(extensions.HandlerRegistrations, func(mux *http.ServeMux, impl *instance.Instance) {
			register(mux, &Instance{impl})
		})
	})
}

// WithService calls run in its own goroutine while [Main] runs the job, for example to serve gRPC. It starts with the
// job, so [Query] returns [ErrUnavailable] at first. Main runs the instance, so do not call its Run.
//
// ctx ends on SIGINT or SIGTERM, when the job finishes or fails, or when another service fails. run must then return
// within 10 seconds after the job has stopped, or Main exits with status 1.
//
// If run returns an error, the job stops as it does on SIGTERM, and Main exits with status 1. Once ctx has ended, its
// error and [http.ErrServerClosed] are not failures. If run returns nil, the job continues.
// WithService panics if run is nil.
func WithService(run func(ctx context.Context, in *Instance) error) MainOption {
	if run == nil {
		panic("millrace: WithService: run is nil")
	}
	return mainOptionFunc(func(extensions *cmdline.Extensions) {
		extensions.Services = append(extensions.Services, func(ctx context.Context, impl *instance.Instance) error {
			return run(ctx, &Instance{impl})
		})
	})
}
