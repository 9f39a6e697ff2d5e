package instance

import (
	"context"
	"errors"
	"fmt"
	"reflect"

	"github.com/millrace-go/millrace/internal/erased"
	"github.com/millrace-go/millrace/internal/graph"
	"github.com/millrace-go/millrace/internal/httpapi"
	"github.com/millrace-go/millrace/internal/plan"
	"github.com/millrace-go/millrace/internal/record"
	"github.com/millrace-go/millrace/repartition"
)

// Query writes the committed value of key, in the table at port, to value. It asks the instance that owns the key's task.
func Query(ctx context.Context, in *Instance, port *graph.Port, key, value erased.Pointer) (ok bool, err error) {
	if port.State == "" || in.plan.Batch {
		return false, fmt.Errorf("%s: the table keeps no state to query; in a streaming job, "+
			"call .StateTable[V](name) on the output of Process, or pass a rolling aggregate to topology.ToTable", port.Node.FormatSite())
	}
	if !in.api.IsResolved() {
		return false, fmt.Errorf("%w: the instance is starting, or has stopped", httpapi.ErrUnavailable)
	}
	for _, stage := range in.plan.Stages {
		for _, op := range stage.Operators {
			for _, state := range op.States {
				if op.Node != port.Node || state.Name != port.State {
					continue
				}
				stateKey := port.Key.NewCodec().Append(nil, key)
				routingKey, err := encodeRoutingKey(stage, op, key, stateKey)
				if err != nil {
					return false, fmt.Errorf("the key: %w", err)
				}
				return in.api.QueryValue(ctx, state, value, httpapi.QueryRequest{
					Task:  record.TaskID{Stage: stage.Name, Partition: repartition.Partition(routingKey, stage.TaskCount())},
					State: op.StoredNames.ID(state.Name),
					Key:   stateKey,
				})
			}
		}
	}
	return false, errors.New("the table belongs to another job than the instance")
}

// encodeRoutingKey returns the bytes that determine the task of key: stateKey after a repartition, and otherwise the
// key in the source's Kafka key format.
func encodeRoutingKey(stage *plan.Stage, op *plan.Operator, key erased.Pointer, stateKey []byte) ([]byte, error) {
	if stage.Source() == nil {
		return stateKey, nil
	}
	for op.Reads == nil {
		op = op.Feeds[0].From
	}
	env := stage.Plan.NewCodecEnv(stage.Source().Topic, true)
	return op.Node.Serdes.Key.Encode(env, reflect.ValueOf(key).Elem())
}
