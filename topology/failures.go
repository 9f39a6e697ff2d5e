package topology

import (
	"github.com/millrace-go/millrace/internal/deadletter"
	"github.com/millrace-go/millrace/internal/erased"
	"github.com/millrace-go/millrace/internal/graph"
	"github.com/millrace-go/millrace/internal/operator"
	"github.com/millrace-go/millrace/internal/retry"
)

// Failure is a record that an operator could not process:
//
//	Operator, Error string // the operator's name, and its reason
//	Key, Input      []byte // the record
//	Format          string // "source" if those are the bytes that were in Kafka; else Input is the
//	                       // step's input as "text", "json", "avro", "protobuf", in its stream's "codec", or "printed"
//	Topic           string // the Kafka record that was being processed
//	Partition       int32
//	Offset          int64  // -1 if there was none, as in a timer
//	File            string // instead of those three, for a record that came from a file
//	Line            int64
type Failure = deadletter.Failure

// getFailures returns an operator's failures, and those of the WithEventTime that follows it.
func getFailures(of handle) handle {
	ref := graph.GetRef(of)
	last := ref.Port.Node
	switch {
	case last.EventTime == nil:
		return newSideOutputHandle(getFailuresPort(ref.Node), ref.Node)
	case !ref.Node.CanReject:
		return newSideOutputHandle(getFailuresPort(last), last)
	}
	missingTimes := graph.NewHandle(getFailuresPort(last))
	return addUnion(missingTimes, []handle{graph.NewHandle(getFailuresPort(ref.Node))})
}

func getFailuresPort(n *graph.Node) *graph.Port {
	if !n.CanReject {
		n.Job.AddValidationError("%s never rejects a record, so it has no failures; call Failures on the stream of the source, TryMap or process function", n.Label())
	}
	if p := n.Port(operator.FailuresPort); p != nil {
		return p
	}
	return n.AddPort(operator.FailuresPort, erased.TypeFor[Failure](), nil)
}

// Transient marks an error as temporary, such as a timeout. A handler that returns it is
// called again with the same record, after a wait, without limit; nothing is dead-lettered.
func Transient(err error) error { return retry.Transient(err) }
