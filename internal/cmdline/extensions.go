package cmdline

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"os"
	"time"

	"github.com/millrace-go/millrace/internal/plan"
	"github.com/millrace-go/millrace/internal/runtime/instance"
)

const (
	// serviceShutdownTimeout bounds the wait for services after the job has stopped, so that a service that ignores its
	// context cannot keep the process of a failed job alive.
	serviceShutdownTimeout = 10 * time.Second
	// devHTTPAddress is the default of -http under -dev, in a program that has handlers.
	devHTTPAddress = "127.0.0.1:0"
)

// Extensions holds the functions given to millrace.WithHandlers and millrace.WithService, which document them.
type Extensions struct {
	HandlerRegistrations []func(*http.ServeMux, *instance.Instance)
	Services             []func(context.Context, *instance.Instance) error
}

func (c *command) hasHandlers() bool { return len(c.extensions.HandlerRegistrations) > 0 }

func (c *command) hasUnservedHandlers() bool { return c.hasHandlers() && c.config.HTTP.Addr == "" }

// runInstance runs the job of p, with the user's handlers and services.
func (c *command) runInstance(ctx context.Context, p *plan.Plan, options instance.Options) error {
	if c.isDev && c.hasHandlers() {
		c.config.HTTP.Addr = cmp.Or(c.config.HTTP.Addr, devHTTPAddress)
		// The default log level of -dev hides the log line that has the URL.
		options.OnListen = func(url string) { fmt.Fprintf(os.Stderr, "%s: serving HTTP at %s\n", p.JobName, url) }
	}
	if c.hasUnservedHandlers() {
		slog.Warn("the program's HTTP handlers are not served, because -http is not set", "job", p.JobName)
	}
	in, err := instance.NewFromPlan(p, c.config, options)
	if err != nil {
		return err
	}
	if c.hasHandlers() {
		mux := http.NewServeMux()
		for _, register := range c.extensions.HandlerRegistrations {
			register(mux, in)
		}
		if err := in.AddUserHandlers(mux); err != nil {
			return fmt.Errorf("WithHandlers: %w", err)
		}
	}
	return c.runWithServices(ctx, in)
}

// runWithServices runs in and the services concurrently. It stops them all when in stops or a service fails.
func (c *command) runWithServices(ctx context.Context, in *instance.Instance) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	serviceResults := make(chan error, len(c.extensions.Services))
	for _, runService := range c.extensions.Services {
		go func() {
			err := runService(ctx, in)
			if err == nil || isShutdownError(ctx, err) {
				serviceResults <- nil
				return
			}
			serviceResults <- fmt.Errorf("a service failed: %w", err)
			cancel()
		}()
	}
	jobErr := in.Run(ctx)
	cancel()

	var errs []error
	timeout := time.After(serviceShutdownTimeout)
	for range c.extensions.Services {
		select {
		case err := <-serviceResults:
			errs = append(errs, err)
		case <-timeout:
			timeoutErr := fmt.Errorf("a service is still running %v after the job stopped; "+
				"the function given to WithService must return when its context ends", serviceShutdownTimeout)
			return errors.Join(append(errs, jobErr, timeoutErr)...)
		}
	}
	return errors.Join(append(errs, jobErr)...)
}

// isShutdownError reports whether err, the result of a service, only says that the service stopped because ctx ended.
func isShutdownError(ctx context.Context, err error) bool {
	if ctx.Err() == nil {
		return false
	}
	return errors.Is(err, ctx.Err()) || errors.Is(err, context.Cause(ctx)) || errors.Is(err, http.ErrServerClosed)
}
