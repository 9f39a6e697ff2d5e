package graph

import (
	"reflect"

	"github.com/millrace-go/millrace/internal/callsite"
)

// Ref is a stream or a table as the user holds it.
type Ref struct {
	Port *Port
	// Node is the operator that options such as WithName apply to. It may be upstream of Port.
	Node *Node
	// IsSideOutput says that the stream comes from one of Node's secondary outputs, so its options must not change Node.
	IsSideOutput bool
}

// Handle hides a Ref from users. Each public stream type embeds one.
type Handle struct{ ref *Ref }

// getField is the only method of Handle, since each one is compiled again for every stream type in a job's package.
func (h *Handle) getField() **Ref { return &h.ref }

// holder is a pointer to a type that embeds a Handle.
type holder interface{ getField() **Ref }

// NewHandle returns the handle of an operator's output.
func NewHandle(port *Port) Handle { return Ref{Port: port, Node: port.Node}.ToHandle() }

// ToHandle returns the handle of r.
func (r Ref) ToHandle() Handle { return Handle{&r} }

// WithPort returns the handle of another output, whose options apply to the same operator as those of r.
func (r Ref) WithPort(port *Port) Handle {
	r.Port = port
	return r.ToHandle()
}

// GetRef returns the Ref of a Handle, or of a public type that embeds one. It panics on the zero value.
//
//go:noinline
func GetRef(stream any) Ref {
	var ref *Ref
	if value := reflect.Indirect(reflect.ValueOf(stream)); value.IsValid() {
		addressable := reflect.New(value.Type())
		addressable.Elem().Set(value)
		ref = *addressable.Interface().(holder).getField()
	}
	if ref == nil {
		panic("millrace: " + callsite.Get() + ": the stream is a zero value; streams come from a source, such as kafkaio.Read")
	}
	return *ref
}

// Bind makes stream, which points to a public type that embeds a Handle, refer to node and to its main output, if any.
//
//go:noinline
func Bind(stream holder, node *Node) {
	ref := &Ref{Node: node}
	if len(node.Ports) > 0 {
		ref.Port = node.Ports[0]
	}
	*stream.getField() = ref
}
