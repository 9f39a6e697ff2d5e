// Package callsite finds the user's line that declared an operator or a state, and the callers of that line, for
// error messages.
package callsite

import (
	"fmt"
	"path"
	"runtime"
	"slices"
	"strings"
)

const modulePath = "github.com/millrace-go/millrace"

// Stack holds the program counters of a call into the library, innermost first.
type Stack []uintptr

// Get returns the file and line at which the user's code called into the library.
func Get() string { return Capture().GetSite() }

// Capture returns the stack of the calling goroutine.
func Capture() Stack {
	for capacity := 32; ; capacity *= 2 {
		stack := make(Stack, capacity)
		frameCount := runtime.Callers(2, stack) // skips Callers and Capture
		if frameCount < capacity {
			return stack[:frameCount]
		}
	}
}

// GetSite returns the file and line of the innermost frame of the user's code, or "" if s has none.
func (s Stack) GetSite() string {
	for frame := range s.iterateUserFrames {
		return frame.site
	}
	return ""
}

// Format returns the site of s. If that is in a helper function, it adds the callers that identify this call of the
// helper, as in "app/enrich.go:12 (called from app/main.go:31)". peers are the stacks of the declarations that s could be
// confused with, and may include s. The last caller listed is the first function that peers show to have a single call path.
func (s Stack) Format(peers []Stack) string {
	frames := slices.Collect(s.iterateUserFrames)
	var peerFrames [][]userFrame
	for _, peer := range peers {
		peerFrames = append(peerFrames, slices.Collect(peer.iterateUserFrames))
	}
	var callerSites []string
	for depth, frame := range frames {
		if depth > 0 {
			callerSites = append(callerSites, frame.site)
		}
		if !hasSingleCallPath(frames[depth:], peerFrames) {
			continue
		}
		if depth > 0 {
			return fmt.Sprintf("%s (called from %s)", s.GetSite(), strings.Join(callerSites, ", from "))
		}
		break
	}
	return s.GetSite()
}

// hasSingleCallPath reports whether the function of frames[0] occurs in peers, and always with the callers frames[1:].
func hasSingleCallPath(frames []userFrame, peers [][]userFrame) bool {
	hasSameSite := func(a, b userFrame) bool { return a.site == b.site }
	isFound := false
	for _, peer := range peers {
		for depth, frame := range peer {
			// A closure has a different name in each function that its parent is inlined into, but the same site.
			isInlinedCopy := depth == 0 && frame.site == frames[0].site
			if frame.function != frames[0].function && !isInlinedCopy {
				continue
			}
			if !slices.EqualFunc(peer[depth+1:], frames[1:], hasSameSite) {
				return false
			}
			isFound = true
		}
	}
	return isFound
}

// userFrame is a stack frame outside the library.
type userFrame struct {
	site     string // the file and line of the call
	function string
}

func (s Stack) iterateUserFrames(yield func(userFrame) bool) {
	frames := runtime.CallersFrames(s)
	for hasMore := len(s) > 0; hasMore; {
		var frame runtime.Frame
		frame, hasMore = frames.Next()
		if isLibraryFrame(frame) {
			continue
		}
		directory, file := path.Split(frame.File)
		site := fmt.Sprintf("%s/%s:%d", path.Base(directory), file, frame.Line)
		if !yield(userFrame{site: site, function: frame.Function}) {
			return
		}
	}
}

func isLibraryFrame(frame runtime.Frame) bool {
	for _, pkg := range []string{"/internal/", "/topology.", "/statestore.", "/kafkaio.", "/fileio."} {
		if strings.HasPrefix(frame.Function, modulePath+pkg) {
			return !strings.HasSuffix(frame.File, "_test.go")
		}
	}
	return false
}
