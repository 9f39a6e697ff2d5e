package topology

import (
	"errors"
	"fmt"
	"time"

	"github.com/millrace-go/millrace/internal/erased"
	"github.com/millrace-go/millrace/internal/graph"
	"github.com/millrace-go/millrace/internal/operator"
	"github.com/millrace-go/millrace/internal/operator/window"
	"github.com/millrace-go/millrace/internal/record"
)

// pendingNode is a window or join that has its inputs and waits for its function. Its late records can be requested
// before the function is given, so the first of those two calls adds the node. If no function follows, graph.Job.Complete
// takes the late records from an equal window or join.
type pendingNode struct {
	kind   string
	inputs []*graph.Port
	// lateness has an empty Condition if late records are dropped.
	lateness graph.Lateness
	node     *graph.Node
}

func (p *pendingNode) getOrAddNode() *graph.Node {
	if p.node == nil {
		p.node = addNode(p.kind, nil, p.inputs...)
		p.node.Ports = []*graph.Port{{Node: p.node}} // reserves the index of the main output
		p.node.Lateness = p.lateness
		p.node.Lateness.IsPlaceholder = true
	}
	return p.node
}

// complete gives the operator its function and its main output. A second function gets a node of its
// own, for which isRepeated is true: it finds the same late records, and only the first reports them.
func (p *pendingNode) complete(output *erased.Type, open func(c *operator.Context, isRepeated bool) operator.Operator) *graph.Port {
	n := p.getOrAddNode()
	isRepeated := !n.Lateness.IsPlaceholder
	if isRepeated {
		n = (&pendingNode{kind: p.kind, inputs: p.inputs}).getOrAddNode()
	}
	n.Lateness.IsPlaceholder = false
	n.RecordSite()
	n.CanReject = true
	n.IsCopartitioned = len(p.inputs) > 1
	operator.GetDefinition(n).New = func(c *operator.Context) operator.Operator { return open(c, isRepeated) }
	mainPort := n.AddPort("", output, p.inputs[0])
	n.Ports = n.Ports[:len(n.Ports)-1]
	n.Ports[0] = mainPort
	return mainPort
}

func formatLatePortName(input int) string { return fmt.Sprint("#late", input) }

// getLateOutput returns the late records of the input with the given index.
func (p *pendingNode) getLateOutput(input int) handle {
	n := p.getOrAddNode()
	port := n.Port(formatLatePortName(input))
	if port == nil {
		port = n.AddPort(formatLatePortName(input), n.Inputs[input].Type, n.Inputs[input])
		port.FormatSource = n.Inputs[input]
	}
	return newSideOutputHandle(port, n)
}

var errInvalidTime = errors.New("the record has no event time, or one more than 140,000 years from now")

var errRevised = errors.New("the record is late: an upstream window fired again for a late record, and adding both of its results would count its records twice")

// newAssignHandler returns the handler for one input of a window or join, which routes the records that assign does not accept.
func newAssignHandler(c *operator.Context, input int, dropsLate, isRepeated bool, assign window.AddFunc) graph.Handler {
	var emitLate graph.Handler
	if p := c.Node.Port(formatLatePortName(input)); p != nil && len(c.Consumers(p)) > 0 {
		emitLate = c.BindPort(p)
	}
	return func(m *record.Meta, v erased.Pointer) {
		c.EnterUserCode()
		switch result := assign(m, v); {
		case result == window.Assigned || isRepeated:
		case result == window.InvalidTime:
			operator.Reject(c, input, m, v, operator.Rejected, errInvalidTime)
		// A stream cannot hold a table's deletion.
		case emitLate != nil && !m.IsTombstone || dropsLate:
			c.Host.ReportFailure(c, m, new(Failure), operator.Late, true)
			if emitLate != nil && !m.IsTombstone {
				emitLate(m, v)
			}
		case result == window.Revised:
			operator.Reject(c, input, m, v, operator.Late, errRevised)
		default:
			operator.Reject(c, input, m, v, operator.Late, fmt.Errorf("the record is late: its time is %s, and the watermark has reached %s",
				toTime(m.Time).Format(time.RFC3339Nano), toTime(c.Watermark).Format(time.RFC3339Nano)))
		}
	}
}
