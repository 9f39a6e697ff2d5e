package topology

import (
	"reflect"
	"slices"

	"github.com/millrace-go/millrace/internal/erased"
	"github.com/millrace-go/millrace/internal/graph"
	"github.com/millrace-go/millrace/internal/operator"
	"github.com/millrace-go/millrace/internal/record"
)

func addMap(in handle, f mapFunction) handle {
	f.validate(getJob(in), "Map")
	return addOutput(addNode("map", func(c *operator.Context) operator.Operator {
		return operator.FromHandlers(newMapHandler(c, f))
	}, getPort(in)), f.output)
}

func newMapHandler(c *operator.Context, f mapFunction) graph.Handler {
	emit := c.BindOutput()
	out := f.output.New()
	return func(m *record.Meta, value erased.Pointer) {
		c.EnterUserCode()
		f.call(value, out)
		emit(m, out)
	}
}

func addFlatMap(in handle, f flatMapFunction) handle {
	f.validate(getJob(in), "FlatMap")
	return addOutput(addNode("flat-map", func(c *operator.Context) operator.Operator {
		return operator.FromHandlers(newFlatMapHandler(c, f))
	}, getPort(in)), f.output)
}

func newFlatMapHandler(c *operator.Context, f flatMapFunction) graph.Handler {
	var meta *record.Meta
	emit := c.BindOutput()
	call := f.call(func(out erased.Pointer) {
		emit(meta, out)
		c.EnterUserCode()
	})
	return func(m *record.Meta, value erased.Pointer) {
		c.EnterUserCode()
		meta = m
		call(value)
	}
}

func addFilter(in handle, keep predicate) handle {
	keep.validate(getJob(in), "Filter")
	port := getPort(in)
	return graph.NewHandle(addNode("filter", func(c *operator.Context) operator.Operator {
		emit := c.BindOutput()
		return operator.FromHandlers(func(m *record.Meta, value erased.Pointer) {
			c.EnterUserCode()
			if keep.call(value) {
				emit(m, value)
			}
		})
	}, port).AddPassThroughPort(port))
}

func addTryMap(in handle, f tryFunction) handle {
	f.validate(getJob(in), "TryMap")
	n := addNode("try-map", func(c *operator.Context) operator.Operator {
		emit := c.BindOutput()
		out := f.output.New()
		return operator.FromReadOnlyHandler(operator.GuardCopies(c, 0, func(value erased.Pointer) error {
			err := f.call(value, out)
			if err == nil {
				emit(c.Scope.Meta, out)
			}
			return err
		}))
	}, getPort(in))
	n.CanReject = true
	return addOutput(n, f.output)
}

func addMapKeyed(in handle, f binaryFunction) handle {
	f.validate(getJob(in), "MapKeyed")
	port := getPort(in)
	return addOutput(addNode("map-keyed", func(c *operator.Context) operator.Operator {
		emit := c.BindOutput()
		keyCodec := port.Key.NewCodec()
		out := f.output.New()
		return operator.FromHandlers(func(m *record.Meta, value erased.Pointer) {
			c.EnterUserCode()
			f.call(c.DecodeKey(keyCodec, m), value, out)
			emit(m, out)
		})
	}, port), f.output)
}

// addUnion takes others as a slice of any stream type, so that no stream type needs a loop of its own.
func addUnion(first handle, others any) handle {
	ports := []*graph.Port{getPort(first)}
	for _, other := range reflect.ValueOf(others).Seq2() {
		ports = append(ports, graph.GetRef(other.Interface()).Port)
	}
	if len(ports) == 1 {
		return first
	}
	return graph.NewHandle(addMergeNode("union", func(c *operator.Context) operator.Operator {
		return operator.FromHandlers(slices.Repeat([]graph.Handler{c.BindOutput()}, len(ports))...)
	}, ports...).AddPassThroughPort(ports[0]))
}

func addCoMap(first, second handle, mapFirst, mapSecond mapFunction) handle {
	validateNotNil(getJob(first), "CoMap", mapFirst.isNil || mapSecond.isNil)
	return addOutput(addMergeNode("co-map", func(c *operator.Context) operator.Operator {
		return operator.FromHandlers(newMapHandler(c, mapFirst), newMapHandler(c, mapSecond))
	}, getPort(first), getPort(second)), mapFirst.output)
}

func addCoFlatMap(first, second handle, mapFirst, mapSecond flatMapFunction) handle {
	validateNotNil(getJob(first), "CoFlatMap", mapFirst.isNil || mapSecond.isNil)
	return addOutput(addMergeNode("co-flat-map", func(c *operator.Context) operator.Operator {
		return operator.FromHandlers(newFlatMapHandler(c, mapFirst), newFlatMapHandler(c, mapSecond))
	}, getPort(first), getPort(second)), mapFirst.output)
}

// addMergeNode adds a stateless operator with several inputs. They are copartitioned only if its output is keyed or global.
func addMergeNode(kind string, factory operator.Factory, in ...*graph.Port) *graph.Node {
	n := addNode(kind, factory, in...)
	n.IsCopartitioned = in[0].Key != nil || in[0].IsGlobal
	return n
}
