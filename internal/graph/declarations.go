package graph

import (
	"github.com/millrace-go/millrace/internal/callsite"
	"github.com/millrace-go/millrace/internal/encoding/typeschema"
)

// Declarations list the renames, drops and replacements that a job declares against its earlier releases.
type Declarations struct {
	Edits      []Edit
	FieldEdits []FieldEdit
	// ReplacedSources holds pairs of an earlier input topic and the topic that replaces it.
	ReplacedSources [][2]string
	// DroppedSinks holds the directories of removed file sinks whose unpublished parts may be missing.
	DroppedSinks []string
}

// Edit renames a step or one of its states, or drops it if To is empty.
type Edit struct {
	Step, State, To string
	Stack           callsite.Stack
}

// FieldEdit renames or drops a struct field.
type FieldEdit struct {
	typeschema.Edit
	Stack callsite.Stack
}

// Declarations returns the job's declarations, to read or to add to.
func (j *Job) Declarations() *Declarations { return &j.declarations }
