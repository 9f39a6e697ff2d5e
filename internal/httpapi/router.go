package httpapi

import (
	"fmt"
	"io/fs"
	"maps"
	"net/http"
	"net/url"
	"runtime/pprof"
	"slices"
	"strings"
)

const (
	// dashboardPrefix is where a router serves the dashboard, so that / and the names of its files are free for the user.
	dashboardPrefix = "/millrace"
	profilePrefix   = "/debug/pprof/"
)

// router divides the requests of one listener between a Server and the user's handlers. A request for a built-in path
// never reaches the user's code, and the Server authorizes it as usual.
type router struct {
	builtInHandlers map[string]http.Handler // by exact path
	userMux         *http.ServeMux
}

// NewRouter returns a handler that serves s beside userMux. It returns an error if a pattern of userMux names a built-in path.
func (s *Server) NewRouter(userMux *http.ServeMux) (http.Handler, error) {
	handlers := map[string]http.Handler{dashboardPrefix: http.HandlerFunc(redirectToDashboard)}
	prefixedServer := http.StripPrefix(dashboardPrefix, s)
	for _, path := range slices.Concat(s.endpointPaths, listProfilePaths()) {
		handlers[path] = s
		handlers[dashboardPrefix+path] = prefixedServer
	}
	for _, path := range listDashboardPaths() {
		handlers[dashboardPrefix+path] = prefixedServer
	}
	for _, path := range slices.Sorted(maps.Keys(handlers)) {
		if pattern, isFound := findConflictingPattern(userMux, path); isFound {
			return nil, fmt.Errorf("the pattern %q conflicts with the built-in path %s; register the handler under another path", pattern, path)
		}
	}
	return &router{builtInHandlers: handlers, userMux: userMux}, nil
}

func (r *router) ServeHTTP(w http.ResponseWriter, request *http.Request) {
	if handler, isBuiltIn := r.builtInHandlers[request.URL.Path]; isBuiltIn {
		handler.ServeHTTP(w, request)
		return
	}
	isRead := request.Method == http.MethodGet || request.Method == http.MethodHead
	if isRead && request.URL.Path == "/" {
		if _, pattern := r.userMux.Handler(request); pattern == "" {
			redirectToDashboard(w, request)
			return
		}
	}
	r.userMux.ServeHTTP(w, request)
}

// redirectToDashboard serves / and dashboardPrefix. Its location is relative, since a proxy may have removed a path prefix.
func redirectToDashboard(w http.ResponseWriter, _ *http.Request) {
	w.Header().Set("Location", "."+dashboardPrefix+"/")
	w.WriteHeader(http.StatusFound)
}

func listProfilePaths() []string {
	paths := []string{profilePrefix + "profile"}
	for _, profile := range pprof.Profiles() {
		paths = append(paths, profilePrefix+profile.Name())
	}
	return paths
}

func listDashboardPaths() []string {
	paths := []string{"/"}
	entries, _ := fs.ReadDir(pageFiles, "page") // fails only for an invalid path
	for _, entry := range entries {
		paths = append(paths, "/"+entry.Name())
	}
	return paths
}

// findConflictingPattern returns a pattern of mux that matches builtInPath, and is not just a wildcard such as / or /api/.
// A ServeMux cannot list its patterns, so this looks up a request for each method.
func findConflictingPattern(mux *http.ServeMux, builtInPath string) (pattern string, isFound bool) {
	methods := []string{
		http.MethodGet, http.MethodHead, http.MethodPost, http.MethodPut, http.MethodPatch, http.MethodDelete, http.MethodOptions,
	}
	for _, method := range methods {
		_, pattern = mux.Handler(&http.Request{Method: method, URL: &url.URL{Path: builtInPath}})
		_, patternPath, _ := strings.Cut(pattern, "/")
		patternPath = "/" + patternPath
		if patternPath == builtInPath || strings.HasPrefix(patternPath, dashboardPrefix+"/") || strings.HasPrefix(patternPath, profilePrefix) {
			return pattern, true
		}
	}
	return "", false
}
