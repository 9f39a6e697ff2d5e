package topology

import (
	"fmt"
	"strings"

	"github.com/millrace-go/millrace/internal/erased"
	"github.com/millrace-go/millrace/internal/graph"
)

// Tag names a side output of type T:
//
//	const rejects topology.Tag[Order] = "rejects"
type Tag[T any] string

// Scope is the context of any process function.
type Scope interface{ process() *process }

// Bind returns a function that emits to the side output. Call it in the setup function. The job must read
// the side output with [Stream.Side], or it is rejected at build.
func (t Tag[T]) Bind(c Scope) func(T) {
	return newTypedEmitter[T](c.process().bindSideOutput(string(t), erased.TypeFor[T]()))
}

func newTypedEmitter[T any](emit func(erased.Pointer)) func(T) {
	out := new(T)
	return func(value T) {
		*out = value
		emit(out)
	}
}

func (p *process) bindSideOutput(tag string, valueType *erased.Type) func(erased.Pointer) {
	p.Description.SideOutputs = append(p.Description.SideOutputs, tag)
	port := p.Node.Port(tag)
	switch {
	case p.isSetUp:
		p.Host.Stop(p.Context, fmt.Errorf("side output %q is bound while records are handled; bind it in the setup function", tag))
	case !isValidTag(tag):
		p.AddValidationError(errTag)
	case port != nil && port.Type != valueType:
		p.AddValidationError(fmt.Errorf("side output %q is written as %v and read as %v", tag, valueType, port.Type))
	case port != nil:
		return p.bindCallbackPort(port)
	}
	return func(erased.Pointer) {}
}

var errTag = fmt.Errorf("a tag cannot be empty or begin with %q", '#')

func isValidTag(tag string) bool { return tag != "" && !strings.HasPrefix(tag, "#") }

func getSideOutput(of handle, tag string, valueType *erased.Type) handle {
	n := graph.GetRef(of).Node
	port := n.Port(tag)
	switch {
	case !isValidTag(tag):
		n.Job.AddValidationError("%w", errTag)
	case n.Kind != graph.KindProcess:
		n.Job.AddValidationError("%s has no side outputs; call Side on the stream that the process function returns", n.Label())
	case port != nil && port.Type != valueType:
		n.Job.AddValidationError("side output %q is read as both %v and %v", tag, port.Type, valueType)
	}
	if port == nil {
		port = n.AddPort(tag, valueType, n.Ports[0])
	}
	if in := getPort(of); in.Key == nil && !in.IsGlobal {
		port = dropKey(port)
	}
	return newSideOutputHandle(port, n)
}
