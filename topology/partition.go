package topology

import (
	"github.com/millrace-go/millrace/internal/erased"
	"github.com/millrace-go/millrace/internal/graph"
	"github.com/millrace-go/millrace/internal/operator"
	"github.com/millrace-go/millrace/internal/record"
)

func addKeyBy(in handle, getKey mapFunction) handle {
	job := getJob(in)
	getKey.validate(job, "KeyBy")
	port := getPort(in)
	keyType := job.NewKeyType(getKey.output)
	keyed := addNode("key-by", func(c *operator.Context) operator.Operator {
		var outputMeta record.Meta
		emit := c.BindOutput()
		keyCodec := keyType.NewCodec()
		key := getKey.output.New()
		return operator.FromHandlers(func(m *record.Meta, value erased.Pointer) {
			c.EnterUserCode()
			getKey.call(value, key)
			outputMeta.Key = keyCodec.Append(outputMeta.Key[:0], key)
			outputMeta.Time = m.Time
			outputMeta.Origin = m.Origin
			outputMeta.Flags = m.Flags
			emit(&outputMeta, value)
		})
	}, port).AddPassThroughPort(port)
	keyed.Key = keyType
	keyed.IsGlobal = false
	return graph.NewHandle(addRepartition("key-by", graph.ByKey, keyed))
}

func addRepartition(kind string, route graph.Route, in *graph.Port) *graph.Port {
	return in.Node.Job.Add(graph.Repartition(kind, route, in)).Ports[0]
}

func addShuffle(in handle) handle {
	return graph.NewHandle(addRepartition("shuffle", graph.RoundRobin, getPort(in)))
}

func addGlobal(in handle) handle {
	if getPort(in).IsGlobal {
		getJob(in).AddValidationError("Global is called on a stream that is global already")
	}
	return graph.NewHandle(addRepartition("global", graph.ToGlobal, getPort(in)))
}

func addUnkeyed(in handle) handle { return graph.GetRef(in).WithPort(dropKey(getPort(in))) }

func dropKey(in *graph.Port) *graph.Port {
	if in.Key == nil && !in.IsGlobal {
		return in
	}
	out := addNode(graph.KindUnkeyed, func(c *operator.Context) operator.Operator { return operator.FromHandlers(c.BindOutput()) }, in).AddPassThroughPort(in)
	out.Key = nil
	out.IsGlobal = false
	return out
}
