// Package instance runs one instance of a job. It implements millrace.Instance.
//
// Run starts the HTTP listener (listener.go), and then does one of two things:
//   - For a job on Kafka (kafka.go), it locks the state directory (statedir.go), connects, creates the internal topics,
//     registers the output schemas, opens the state backend, joins the group and runs the engine.
//   - For a job that touches only files (brokerless.go), it runs every task over a spool in a temporary directory,
//     and publishes the output if the job finishes.
//
// Invariants: an instance runs at most once, and the state backend is not closed while a task may still use it.
package instance

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"sync/atomic"

	"github.com/millrace-go/millrace/codec"
	"github.com/millrace-go/millrace/internal/connect"
	"github.com/millrace-go/millrace/internal/graph"
	"github.com/millrace-go/millrace/internal/httpapi"
	"github.com/millrace-go/millrace/internal/plan"
	"github.com/millrace-go/millrace/internal/runtime/engine"
	"github.com/millrace-go/millrace/internal/state/backend"
	"github.com/millrace-go/millrace/internal/transport"
)

// stateRetentionSessions is the number of session timeouts for which the local state of a revoked task is kept.
const stateRetentionSessions = 6

// Instance is one running copy of a job.
type Instance struct {
	config     Config
	plan       *plan.Plan
	cluster    *connect.Cluster // nil for a brokerless job
	api        *httpapi.Server
	hasRun     atomic.Bool
	progress   progressReporter
	background func(context.Context, *engine.Engine) error
	// userRouter, if not nil, replaces api on the listener.
	userRouter http.Handler
	onListen   func(url string)
}

// Options are the settings that only the command line uses. All are optional.
type Options struct {
	// Cluster replaces the cluster that Config.Kafka describes.
	Cluster *connect.Cluster
	// Terminal receives a progress bar, which replaces the progress log lines.
	Terminal io.Writer
	// Background runs concurrently with the engine of a job on Kafka. An error from it stops the job.
	Background func(context.Context, *engine.Engine) error
	// OnListen receives the instance's URL once its HTTP listener is open.
	OnListen func(url string)
}

// New builds the plan of job and validates config. It does not connect.
func New(job *graph.Job, config Config) (*Instance, error) {
	p, err := plan.Build(job, config.PlanOptions())
	if err != nil {
		return nil, err
	}
	return NewFromPlan(p, config, Options{})
}

// NewFromPlan is New for a plan that is already built.
func NewFromPlan(p *plan.Plan, config Config, options Options) (_ *Instance, err error) {
	if config.Drain && (p.IsBrokerless || p.IsBounded()) {
		return nil, errors.New("only a job that never ends can be drained")
	}
	cluster := options.Cluster
	if cluster == nil && !p.IsBrokerless {
		if cluster, err = connect.Load(config.Kafka); err != nil {
			return nil, err
		}
		p.Registry = (*codec.Registry)(cluster.Registry)
		if p.RegistryUser != nil && p.Registry == nil {
			return nil, fmt.Errorf("%s: the format needs a schema registry, and none is given; set -registry URL or Config.Kafka.Registry",
				p.RegistryUser.FormatSite())
		}
	}
	if config, err = config.resolve(); err != nil {
		return nil, err
	}
	config.Logger = config.Logger.With("job", p.JobName)
	return &Instance{
		config:     config,
		plan:       p,
		cluster:    cluster,
		api:        httpapi.New(p, string(config.HTTP.Token), config.HTTP.StuckAfter),
		progress:   progressReporter{logger: config.Logger, terminal: options.Terminal},
		background: options.Background,
		onListen:   options.OnListen,
	}, nil
}

// Handler returns the instance's HTTP API.
func (in *Instance) Handler() http.Handler { return in.api }

// Run runs the job until it finishes, it fails or ctx ends. millrace.Instance.Run documents its result.
func (in *Instance) Run(ctx context.Context) error {
	if in.hasRun.Swap(true) {
		return errors.New("the instance has run already; make another with New")
	}
	stopListener, err := in.startListener(context.WithoutCancel(ctx))
	if err != nil {
		return err
	}
	defer stopListener()
	if in.plan.IsBrokerless {
		return in.runBrokerless(ctx)
	}
	dir, err := lockStateDir(in.config.StateDir, in.plan.JobName)
	if err != nil {
		return err
	}
	err = in.runOnKafka(ctx, dir)
	if dir.isDBInUse {
		in.config.Logger.Warn("a task is stuck, so the state directory stays locked until the process exits")
		return err
	}
	return errors.Join(err, dir.lock.Unlock())
}

func (in *Instance) newEngine(log transport.Log, db *backend.DB) *engine.Engine {
	return engine.New(engine.Config{
		Plan:               in.plan,
		Log:                log,
		DB:                 db,
		Logger:             in.config.Logger,
		Memory:             engine.Budget(in.config.Memory),
		CommitInterval:     in.config.CommitInterval,
		AcceptMovedOffsets: in.config.AcceptMovedOffsets,
		OnProgress:         in.progress.update,
		Meter:              &in.api.Meter,
		StateCleanupDelay:  stateRetentionSessions * in.config.SessionTimeout,
	})
}
