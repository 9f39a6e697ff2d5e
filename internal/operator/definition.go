package operator

import (
	"slices"

	"github.com/millrace-go/millrace/internal/graph"
)

// Factory constructs an operator and declares its state. It runs once for each task, and once more to validate the job.
type Factory func(*Context) Operator

// Definition specifies how a node is executed. Package graph stores it as an untyped value.
type Definition struct {
	New Factory
	// GetCombiner, if not nil, returns the operator's combiner in streaming or batch mode, or nil.
	GetCombiner func(isBatch bool) Combiner
	// StateObservers connect outputs to the operator's states, after New has declared those.
	StateObservers []func(*Context) error
}

// Define returns the graph.Node.Definition of the operator that factory constructs.
func Define(factory Factory) *Definition { return &Definition{New: factory} }

// GetDefinition returns the definition of n, which must not be a repartition.
func GetDefinition(node *graph.Node) *Definition { return node.Definition.(*Definition) }

// New constructs the operator of c.Node and opens its state. The operators that consume its outputs must exist already.
func New(c *Context) (Operator, error) {
	if port := c.Node.Port(FailuresPort); port != nil && len(c.Consumers(port)) > 0 {
		c.emitFailure = c.BindPort(port)
	}
	definition := GetDefinition(c.Node)
	op := definition.New(c)
	if c.err != nil {
		return nil, c.err
	}
	if c.DrainsTimeQueue {
		op = newTimeQueueDrainer(c, op)
	}
	for _, scope := range c.Scopes {
		if c.err != nil {
			break
		}
		c.err = scope.Open()
	}
	for _, observe := range definition.StateObservers {
		if c.err != nil {
			break
		}
		c.AddValidationError(observe(c))
	}
	return copyInputs(c.Node, op), c.err
}

// copyInputs inserts a deep copy before each handler whose values are shared with another operator.
func copyInputs(node *graph.Node, op Operator) Operator {
	description := op.Describe()
	if description.IsReadOnly || node.SinkTopic != "" || node.OutputDirectory != "" {
		return op
	}
	handlers := slices.Clone(description.Handlers)
	hasCopy := false
	for i, input := range node.Inputs {
		if node.NeedsCopy(i) {
			handlers[i] = handlers[i].WithCopy(input.Type)
			hasCopy = true
		}
	}
	if !hasCopy {
		return op
	}
	return WithHandlers(op, handlers...)
}
