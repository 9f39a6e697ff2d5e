// Package httpapi is an instance's HTTP API: health checks, metrics, the dashboard, and state queries between instances.
// It also runs the stall diagnosis that those report (watcher.go).
//
// A Server exists before the instance runs. Attach gives it the engine and the log, and until then most endpoints
// respond with 503. Invariants:
//   - Every endpoint is read-only.
//   - Record contents, state and profiles require authorization (access.go).
//   - The state backend is used only inside withDB, so it can be closed once detach has returned.
package httpapi

import (
	"encoding/json"
	"fmt"
	"net/http"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/millrace-go/millrace/internal/plan"
	"github.com/millrace-go/millrace/internal/runtime/engine"
	"github.com/millrace-go/millrace/internal/runtime/kafkajob"
)

// Server serves one instance before, during and after its run.
type Server struct {
	// Meter collects the counters of the instance's engines.
	Meter engine.Meter

	plan          *plan.Plan
	token         string
	stuckAfter    time.Duration
	mux           *http.ServeMux
	endpointPaths []string
	members       responseCache[[]kafkajob.Member]
	failures      responseCache[failureList]
	history       history
	decoderMu     sync.Mutex // the plan's codecs are not safe for concurrent use

	mu         sync.RWMutex // held for reading while the database is used
	attachment *Attachment
}

// Attachment holds the components of a running instance. Log is nil for a brokerless job.
type Attachment struct {
	ID     string
	Engine *engine.Engine
	Log    *kafkajob.Log

	watcher     *watcher
	deadLetters deadLetterTail
}

// New returns a server for a plan that need not be resolved yet.
func New(p *plan.Plan, token string, stuckAfter time.Duration) *Server {
	s := &Server{plan: p, token: token, stuckAfter: stuckAfter, mux: http.NewServeMux()}
	s.addEndpoint(http.MethodGet, "/healthz", s.serveHealth)
	s.addEndpoint(http.MethodGet, "/readyz", s.serveReadiness)
	s.addEndpoint(http.MethodGet, "/metrics", promhttp.HandlerFor(s.newMetricRegistry(), promhttp.HandlerOpts{}).ServeHTTP)
	s.addEndpoint(http.MethodGet, "/api/status", s.serveStatus)
	s.addEndpoint(http.MethodGet, "/api/history", s.serveHistory)
	s.addEndpoint(http.MethodGet, "/api/failures", s.serveFailures)
	s.addEndpoint(http.MethodPost, "/api/query", s.serveQuery)
	s.mux.HandleFunc("GET /debug/pprof/{name}", s.serveProfile)
	s.mux.Handle("GET /", newDashboardHandler())
	return s
}

func (s *Server) addEndpoint(method, path string, handler http.HandlerFunc) {
	s.mux.Handle(method+" "+path, handler)
	s.endpointPaths = append(s.endpointPaths, path)
}

// Attach serves r and watches its tasks for stalls until detach is called. detach returns once no request uses the database.
func (s *Server) Attach(r *Attachment) (detach func()) {
	setAttachment := func(r *Attachment) {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.attachment = r
	}
	r.watcher = newWatcher(s, r)
	stopWatching := r.watcher.start()
	setAttachment(r)
	return func() {
		stopWatching()
		setAttachment(nil)
	}
}

func (s *Server) getAttachment() *Attachment {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.attachment
}

// withDB calls f unless r has been detached.
func (s *Server) withDB(r *Attachment, f func()) {
	s.mu.RLock()
	defer s.mu.RUnlock()
	if s.attachment == r && r.Engine.DB.FailureContext().Err() == nil {
		f()
	}
}

func (s *Server) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	h := w.Header()
	h.Set("Content-Security-Policy", "default-src 'self'; img-src 'self' data:; frame-ancestors 'none'; base-uri 'none'; form-action 'none'")
	h.Set("X-Content-Type-Options", "nosniff")
	h.Set("Cache-Control", "no-store")
	s.mux.ServeHTTP(w, r)
}

// serveHealth fails only for a condition that a restart could fix, and so not while Kafka is unreachable.
func (s *Server) serveHealth(w http.ResponseWriter, _ *http.Request) {
	if r := s.getAttachment(); r != nil {
		for _, t := range r.Engine.Tasks() {
			if t.CallDuration > s.stuckAfter {
				message := fmt.Sprintf("task %v has been in one call for %v", t.TaskID, t.CallDuration.Round(time.Second))
				http.Error(w, message, http.StatusServiceUnavailable)
				return
			}
		}
	}
	fmt.Fprintln(w, "ok")
}

func (s *Server) serveReadiness(w http.ResponseWriter, _ *http.Request) {
	r := s.getAttachment()
	if r == nil || !r.Engine.IsAssigned() {
		http.Error(w, "the instance is not in its group", http.StatusServiceUnavailable)
		return
	}
	for _, t := range r.Engine.Tasks() {
		if t.Phase == engine.Restoring {
			http.Error(w, fmt.Sprintf("task %v is restoring", t.TaskID), http.StatusServiceUnavailable)
			return
		}
	}
	fmt.Fprintln(w, "ok")
}

func writeJSON[T any](w http.ResponseWriter, v T) {
	w.Header().Set("Content-Type", "application/json")
	_ = json.NewEncoder(w).Encode(v) // fails only if the client has disconnected
}
