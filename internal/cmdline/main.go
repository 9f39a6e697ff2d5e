// Package cmdline implements millrace.Main: the command line of a job's own program.
//
// Main parses and validates the flags (flags.go), builds the job, and then checks or saves its plan, prints its plan,
// runs it on a temporary broker (dev.go), or runs it normally. The user's HTTP handlers and services run only with
// the job (extensions.go).
package cmdline

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"os/signal"
	"syscall"

	"golang.org/x/term"

	"github.com/millrace-go/millrace/internal/connect"
	"github.com/millrace-go/millrace/internal/graph"
	"github.com/millrace-go/millrace/internal/plan"
	"github.com/millrace-go/millrace/internal/runtime/instance"
)

// The process's exit statuses.
const (
	exitFailure = 1
	exitUsage   = 2
)

// Main runs the job called name, and exits the process on an error. The caller has registered the configuration's flags
// in flag.CommandLine. Main calls getConfig and buildJob after it has parsed them.
func Main(name string, getConfig func() instance.Config, buildJob func() *graph.Job, extensions Extensions) {
	exit := func(status int, message any) {
		fmt.Fprintf(os.Stderr, "%s: %v\n", name, message)
		os.Exit(status)
	}
	c := command{extensions: extensions}
	if err := c.parse(flag.CommandLine, os.Args[1:], getConfig); err != nil {
		exit(exitUsage, err)
	}
	job := buildJob()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // a second signal terminates the process
	go instance.LimitHeap(ctx, c.config.WithDefaults().Memory)
	err := c.run(ctx, job)
	stop()
	_, isUsageError := errors.AsType[plan.UsageError](err)
	switch {
	case errors.Is(err, connect.ErrNoBrokers):
		exit(exitUsage, "no brokers are given; set -brokers HOST:PORT or MILLRACE_BROKERS, or try the job with -dev")
	case isUsageError:
		exit(exitUsage, err)
	case err != nil:
		exit(exitFailure, err)
	}
}

func (c *command) run(ctx context.Context, job *graph.Job) error {
	if c.usesPlanFile() {
		return c.checkAndSavePlan(job)
	}
	planOptions := c.config.PlanOptions()
	planOptions.MayEnd = len(c.feeds) > 0
	p, err := plan.Build(job, planOptions)
	if err != nil {
		return err
	}
	if c.renderPlan != nil {
		_, err := io.WriteString(os.Stdout, c.renderPlan(p.Outline()))
		return err
	}
	if c.isDev && (!p.IsBrokerless || len(c.feeds) > 0) {
		return c.runDev(ctx, p)
	}
	var options instance.Options
	if term.IsTerminal(int(os.Stderr.Fd())) {
		options.Terminal = os.Stderr
	}
	return c.runInstance(ctx, p, options)
}

// checkAndSavePlan checks first, so that -check-plan and -save-plan can name the same file.
func (c *command) checkAndSavePlan(job *graph.Job) error {
	if c.checkPlanPath != "" {
		saved, err := os.ReadFile(c.checkPlanPath)
		if err != nil {
			return fmt.Errorf("reading the saved plan: %w; -save-plan writes one", err)
		}
		if err := instance.CheckUpgrade(job, c.config, saved); err != nil {
			return fmt.Errorf("%s: %w", c.checkPlanPath, err)
		}
		fmt.Fprintf(os.Stderr, "the job fits %s\n", c.checkPlanPath)
	}
	if c.savePlanPath == "" {
		return nil
	}
	manifest, err := instance.SavePlan(job, c.config)
	if err != nil {
		return err
	}
	return os.WriteFile(c.savePlanPath, manifest, 0o644)
}
