package instance

import (
	"context"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"os"
	"strconv"
	"time"
)

// httpShutdownTimeout bounds the wait for requests in progress, on a listener that has the user's handlers.
const httpShutdownTimeout = 3 * time.Second

// AddUserHandlers makes the listener serve mux beside the built-in endpoints. It must be called before Run, at most once.
func (in *Instance) AddUserHandlers(mux *http.ServeMux) (err error) {
	in.userRouter, err = in.api.NewRouter(mux)
	return err
}

// startListener serves Handler on HTTP.Addr, if that is set, and derives HTTP.URL if that is empty.
func (in *Instance) startListener(ctx context.Context) (stop func(), err error) {
	config := &in.config.HTTP
	logger := in.config.Logger
	if config.Addr == "" {
		return func() {}, nil
	}
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", config.Addr)
	if err != nil {
		return nil, fmt.Errorf("serving HTTP: %w; choose another address with -http", err)
	}
	if config.URL == "" {
		config.URL = "http://" + getAdvertisedAddress(listener.Addr().(*net.TCPAddr), config.Token != "")
	}
	server := &http.Server{
		Handler:           in.api,
		ReadHeaderTimeout: 10 * time.Second,
		IdleTimeout:       2 * time.Minute,
		ErrorLog:          slog.NewLogLogger(logger.Handler(), slog.LevelDebug),
	}
	if in.userRouter != nil {
		server.Handler = in.userRouter
		// The server reports a panic in one of the user's handlers here.
		server.ErrorLog = slog.NewLogLogger(logger.Handler(), slog.LevelError)
	}
	go func() { _ = server.Serve(listener) }() // it returns when it is closed
	logger.Info("serving HTTP", "url", config.URL)
	if in.onListen != nil {
		in.onListen(config.URL)
	}
	return func() {
		if in.userRouter != nil {
			shutdownCtx, cancel := context.WithTimeout(ctx, httpShutdownTimeout)
			defer cancel()
			_ = server.Shutdown(shutdownCtx) // after the timeout, Close aborts the remaining requests
		}
		_ = server.Close()
	}, nil
}

// getAdvertisedAddress returns the address at which other instances reach a listener, which may be bound to every
// interface. Without a token only loopback requests are authorized, so the host is then localhost.
func getAdvertisedAddress(bound *net.TCPAddr, hasToken bool) string {
	if !bound.IP.IsUnspecified() {
		return bound.String()
	}
	port := strconv.Itoa(bound.Port)
	host, err := os.Hostname()
	if err != nil || !hasToken {
		return net.JoinHostPort("localhost", port)
	}
	// A pod's host name resolves only inside the pod, but to an IP address that other pods can use.
	addr, err := net.ResolveIPAddr("ip", host)
	if err == nil && !addr.IP.IsLoopback() {
		host = addr.String()
	}
	return net.JoinHostPort(host, port)
}
