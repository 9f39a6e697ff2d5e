package plan

import (
	"bytes"
	"fmt"
	"path"
	"reflect"
	"regexp"
	"slices"
	"strings"

	"github.com/millrace-go/millrace/internal/encoding/typeschema"
	"github.com/millrace-go/millrace/internal/state/store"
)

// checkFieldEdits rejects a RenameField whose new name the struct does not have.
func (b *builder) checkFieldEdits() error {
	p := b.plan
	for _, e := range p.declarations.FieldEdits {
		p.fieldEdits = append(p.fieldEdits, e.Edit)
	}
	for _, e := range p.declarations.FieldEdits {
		if !e.IsResolved(p.fieldEdits) {
			return fmt.Errorf("%s: RenameField: %v has no field %q; give the earlier Go name and then the current one",
				b.job.FormatSite(e.Stack), e.Type, e.To)
		}
	}
	return nil
}

// evolveEncoding returns an encoding with the stored names that read what old describes, and binds its codec to them.
func (p *Plan) evolveEncoding(declared, old store.Encoding) store.Encoding {
	evolved, _ := declared.Evolve(old, p.fieldEdits) // CheckCompatibility reports what cannot be read
	declared.Bind(evolved)
	return evolved
}

// removedField is a field that is removed without a declaration, with the states and topics that store it.
type removedField struct {
	typeschema.Removal
	locations []string
}

// compareEncodings checks what one state or repartition stores. remedy says how to discard all of that.
func (c *compatibilityChecker) compareEncodings(location string, previous, current store.Encoding, remedy string) {
	if previous.Codec != current.Codec {
		c.addProblem("%s: the codec was the %s one and is now the %s one; %s", location, previous.Codec, current.Codec, remedy)
	}
	for i := range min(len(previous.Parts), len(current.Parts)) {
		if previous.Parts[i].Codec != current.Parts[i].Codec {
			c.addProblem("%s: the codec was the %s one and is now the %s one; %s", location, previous.Parts[i].Codec, current.Parts[i].Codec, remedy)
		}
	}
	if !c.isSameKey(previous.SubKey, current.SubKey) {
		c.addProblem("%s: the map's keys were %s and are now %s%s; %s", location, previous.SubKey, current.SubKey, keyRule, remedy)
	}
	evolved, results := current.Evolve(previous, c.plan.fieldEdits)
	for _, result := range results {
		c.hasUnrelatedType = c.hasUnrelatedType || result.IsUnrelated
		for _, conflict := range result.Conflicts {
			if conflict.Type == nil {
				c.addProblem("%s: %s; %s", location, conflict.Text, remedy)
			} else {
				c.addProblem("%s: %s; to start that field at zero, declare %s",
					location, conflict.Text, c.plan.formatDropField(conflict.Type, conflict.Field))
			}
		}
		for _, removal := range result.Removals {
			c.addRemoval(removal, location)
		}
	}
	c.isStale = c.isStale || !bytes.Equal(marshalJSON(evolved.Canonical()), marshalJSON(current.Canonical()))
}

func (c *compatibilityChecker) addRemoval(removal typeschema.Removal, location string) {
	i := slices.IndexFunc(c.removedFields, func(r removedField) bool { return r.Type == removal.Type && r.Field == removal.Field })
	if i < 0 {
		i = len(c.removedFields)
		c.removedFields = append(c.removedFields, removedField{Removal: removal})
	}
	if r := &c.removedFields[i]; !slices.Contains(r.locations, location) {
		r.locations = append(r.locations, location)
	}
}

// formatRemoval returns one line for a field, however many steps and repartitions store it.
func (p *Plan) formatRemoval(r removedField) string {
	typeName := p.formatType(r.Type)
	var renames []string
	for _, candidate := range r.Candidates {
		renames = append(renames, fmt.Sprintf("job.RenameField[%s](%q, %q)", typeName, r.Field, candidate))
	}
	if len(renames) == 0 {
		renames = []string{fmt.Sprintf("job.RenameField[%s](%q, NEW)", typeName, r.Field)}
	}
	text := fmt.Sprintf("field %q was removed from %s, and is stored in %s; declare %s to keep its values, or %s to discard them",
		r.Field, typeName, strings.Join(r.locations, " and "), strings.Join(renames, " or "), p.formatDropField(r.Type, r.Field))
	if r.IsRepeated {
		text += "; add it after the existing declaration, which applied to an earlier field of that name"
	}
	return text
}

func (p *Plan) formatDropField(t reflect.Type, name string) string {
	return fmt.Sprintf("job.DropField[%s](%q)", p.formatType(t), name)
}

var (
	importDirectory = regexp.MustCompile(`[\w.~%-]+/|·\d+`)
	packageName     = regexp.MustCompile(`\w+\.`)
)

// formatType formats t as it is written in the package that declares the job.
func (p *Plan) formatType(t reflect.Type) string {
	text := t.String()
	if t.Name() != "" {
		text = importDirectory.ReplaceAllString(text, "") // reflect gives type arguments their import paths
	}
	directory := path.Dir(p.Stages[0].Operators[0].Node.Site)
	return packageName.ReplaceAllStringFunc(text, func(qualifier string) string {
		if qualifier == "main." || qualifier == directory+"." || strings.HasSuffix(qualifier, "_test.") {
			return ""
		}
		return qualifier
	})
}

// keyRule explains why a declaration may not resolve a change of a key's type.
const keyRule = " (RenameField covers a key only if its fields keep their alphabetical order)"

func (c *compatibilityChecker) isSameKey(previous, current string) bool {
	return typeschema.IsSameKey(previous, current, c.plan.fieldEdits)
}

// listKeyShapes returns the shapes of all keys of some stages, those of map state included.
func listKeyShapes(stages []StageEntry) []string {
	var shapes []string
	for _, s := range stages {
		shapes = append(shapes, s.Key)
		for _, in := range s.Inputs {
			shapes = append(shapes, in.Key)
		}
		for _, op := range s.Operators {
			for _, st := range op.States {
				shapes = append(shapes, st.SubKey)
			}
		}
	}
	slices.Sort(shapes)
	return slices.Compact(shapes)
}

// selectKeyEdits returns the edits that reassign a field that remains in a key of stages.
func (p *Plan) selectKeyEdits(stages ...StageEntry) []typeschema.Edit {
	shapes := listKeyShapes(stages)
	return slices.DeleteFunc(slices.Clone(p.fieldEdits), func(e typeschema.Edit) bool { return !slices.ContainsFunc(shapes, e.ReassignsKeyField) })
}

// compareKeyEdits rejects a swap or a reset of a stored key's fields, which leaves the key's shape as it was.
func (c *compatibilityChecker) compareKeyEdits(previous StageEntry) {
	for _, e := range c.plan.selectKeyEdits(previous) {
		if !slices.Contains(c.old.KeyEdits, e.ID()) {
			c.addProblem("field %q of %s is part of a stored key, whose fields cannot be swapped or reset; remove that declaration, or %s",
				e.From, c.plan.formatType(e.Type), formatDropStage(previous))
		}
	}
}
