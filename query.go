package millrace

import (
	"context"

	"github.com/millrace-go/millrace/internal/graph"
	"github.com/millrace-go/millrace/internal/httpapi"
	"github.com/millrace-go/millrace/internal/runtime/instance"
	"github.com/millrace-go/millrace/topology"
)

// ErrUnavailable is what [Query] wraps while a key's task is moving or restoring, or its owner cannot be reached. Try again shortly.
var ErrUnavailable = httpapi.ErrUnavailable

// Query returns a key's value in a table of the job that in runs, and whether it has one. The table must come from
// [topology.KeyedStream.StateTable], or be a rolling aggregate given to [topology.ToTable]. Under [Main], [WithHandlers] and
// [WithService] provide the instance.
//
// The result reflects everything that was committed before the call, and nothing that is not committed. If another instance runs
// the key's task, it is queried over HTTP, so each needs Config.HTTP. Query may be called from many goroutines.
func Query[K comparable, V any](ctx context.Context, in *Instance, t topology.Table[K, V], key K) (value V, ok bool, err error) {
	ok, err = instance.Query(ctx, in.impl, graph.GetRef(t).Port, &key, &value)
	return value, ok, err
}
