package graph

import "github.com/millrace-go/millrace/internal/callsite"

// RecordSite sets the Site and the Stack of n to those of the user's current call into the library.
func (n *Node) RecordSite() {
	n.Stack = callsite.Capture()
	n.Site = n.Stack.GetSite()
}

// FormatSite returns the site of n for an error message. See [Job.FormatSite].
func (n *Node) FormatSite() string { return n.Job.FormatSite(n.Stack) }

// FormatSite returns the site of a declaration in j for an error message. Inside a helper function that the job calls
// several times, it includes the lines of the callers that identify the call.
func (j *Job) FormatSite(stack callsite.Stack) string {
	var nodeStacks []callsite.Stack
	for _, n := range j.nodes {
		nodeStacks = append(nodeStacks, n.Stack)
	}
	return stack.Format(nodeStacks)
}
