package topology

import (
	"fmt"
	"reflect"
	"slices"

	"github.com/millrace-go/millrace/internal/encoding/printable"
	"github.com/millrace-go/millrace/internal/erased"
	"github.com/millrace-go/millrace/internal/graph"
	"github.com/millrace-go/millrace/internal/operator"
	"github.com/millrace-go/millrace/internal/record"
)

// FromSlice returns a bounded stream of values, which one task emits in order, exactly once. Every instance
// must pass the same values. A job with several slices must name them with WithName.
func FromSlice[T any](job *Job, values []T) Stream[T] {
	return Stream[T]{handle: addSliceSource(job, erased.Slice{Element: erased.TypeFor[T](), Pointer: new(slices.Clone(values))})}
}

func addSliceSource(job *Job, values erased.Slice) handle {
	n := (*graph.Job)(job).Add(&graph.Node{
		Kind: "slice", Source: &graph.Source{Local: graph.IndexSource(values.Len()), Bounded: true}, Topics: []string{""},
		Definition: operator.Define(func(c *operator.Context) operator.Operator {
			emit := c.BindOutput()
			return operator.FromHandlers(func(m *record.Meta, r erased.Pointer) { emit(m, values.At(int(r.(*record.Record).Offset))) })
		}),
	})
	return graph.NewHandle(n.AddSourcePort(values.Element))
}

func addPrint(in handle) Sink {
	port := getPort(in)
	n := addNode("print", func(c *operator.Context) operator.Operator {
		keyCodec := port.Key.NewCodec()
		return operator.FromReadOnlyHandler(func(m *record.Meta, value erased.Pointer) {
			var line []byte
			if port.Key != nil {
				text, _ := keyCodec.AppendText(nil, m.Key)
				line = append(printable.Append(line, text), '\t')
			}
			c.EnterUserCode()
			fmt.Printf("%s\n", printable.Append(line, fmt.Appendf(nil, "%+v", reflect.ValueOf(value).Elem().Interface())))
		})
	}, port)
	return Sink{graph.Ref{Node: n}.ToHandle()}
}
