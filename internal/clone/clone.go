// Package clone makes deep copies, so that no two owners share the mutable memory of a value.
package clone

import (
	"reflect"
	"unsafe"

	"github.com/millrace-go/millrace/internal/erased"
)

// Cloner makes deep copies of one type. It is nil for a type that assignment copies completely, and its methods accept
// that. It is not safe for concurrent use.
type Cloner struct {
	valueType *erased.Type
	detach    func(root reflect.Value)
	scratch   erased.Pointer
}

// For returns the Cloner of t. Two pointers to one value are copied as two pointers to one copy.
func For(t *erased.Type) *Cloner { return newCloner(t, &copier{keepsAliases: true}) }

// ForStored is For for a value in state. As after decoding, each pointer gets its own copy, so that a restart changes nothing.
func ForStored(t *erased.Type) *Cloner { return newCloner(t, new(copier)) }

func newCloner(t *erased.Type, c *copier) *Cloner {
	c.plans = map[reflect.Type]*copyPlan{}
	detach := c.newDetachFunc(t.Go)
	if detach == nil {
		return nil
	}
	return &Cloner{valueType: t, detach: detach, scratch: t.New()}
}

// Clone returns a deep copy of value, or nil for nil. The Pointer is valid until the next Clone, and the memory that the
// copy refers to is the caller's.
func (c *Cloner) Clone(value erased.Pointer) erased.Pointer {
	if c == nil || value == nil {
		return value
	}
	return c.cloneToScratch(value)
}

func (c *Cloner) cloneToScratch(value erased.Pointer) erased.Pointer {
	c.valueType.Assign(c.scratch, value)
	c.Detach(c.scratch)
	return c.scratch
}

// Detach turns the shallow copy at value into a deep one.
func (c *Cloner) Detach(value erased.Pointer) {
	if c != nil {
		c.detach(reflect.ValueOf(value).Elem())
	}
}

// IsFlat reports whether assigning a value of t copies all of it that can change.
func IsFlat(t reflect.Type) bool {
	if isImmutable(t) {
		return true
	}
	switch t.Kind() {
	case reflect.Array:
		return IsFlat(t.Elem())
	case reflect.Struct:
		for field := range t.Fields() {
			if !IsFlat(field.Type) {
				return false
			}
		}
	case reflect.Pointer, reflect.Slice, reflect.Map, reflect.Interface:
		return false
	}
	return true
}

// maxDepth bounds the nesting of maps and slices, so that one that contains itself cannot overflow the stack.
const maxDepth = 10_000

// copyPlan is how to copy one type. Its detach takes an addressable shallow copy, and replaces each reference in it
// with one to new memory.
type copyPlan struct {
	detach func(reflect.Value) // nil if there is nothing to replace
	// isRecursive says that the type holds an interface or a type that contains itself, so its values may have cycles.
	isRecursive bool
	isComplete  bool
}

type copier struct {
	plans map[reflect.Type]*copyPlan
	// incomplete lists the plans being built, outermost first.
	incomplete   []*copyPlan
	keepsAliases bool
	// firstCopies, and moreCopies once that is full, hold the copy of each visited pointer that may be visited again.
	firstCopies []pointerCopy
	moreCopies  map[visitedPointer]reflect.Value
	depth       int
}

type visitedPointer struct {
	plan    *copyPlan
	address unsafe.Pointer
}

type pointerCopy struct {
	visitedPointer
	target reflect.Value
}

// maxFirstCopies is the number of pointers up to which a linear search is faster than a map.
const maxFirstCopies = 32

func (c *copier) findCopy(visited visitedPointer) (reflect.Value, bool) {
	for i := range c.firstCopies {
		if c.firstCopies[i].visitedPointer == visited {
			return c.firstCopies[i].target, true
		}
	}
	target, ok := c.moreCopies[visited]
	return target, ok
}

func (c *copier) addCopy(visited visitedPointer, target reflect.Value) {
	if len(c.firstCopies) < maxFirstCopies {
		c.firstCopies = append(c.firstCopies, pointerCopy{visited, target})
		return
	}
	if c.moreCopies == nil {
		c.moreCopies = map[visitedPointer]reflect.Value{}
	}
	c.moreCopies[visited] = target
}

// newDetachFunc returns a function that detaches a value of type t, or nil if t is flat.
func (c *copier) newDetachFunc(t reflect.Type) func(root reflect.Value) {
	if IsFlat(t) {
		return nil
	}
	p := c.getPlan(t)
	// The root value is always copied, even if its type looks like a resource.
	if isResource(t) {
		p = new(copyPlan)
		p.detach = c.buildPointer(t, p)
	}
	if p.detach == nil {
		return nil
	}
	return func(root reflect.Value) {
		c.depth = 0
		p.detach(root)
		clear(c.firstCopies)
		c.firstCopies = c.firstCopies[:0]
		c.moreCopies = nil
	}
}

func (c *copier) getPlan(t reflect.Type) *copyPlan {
	p := c.plans[t]
	if p != nil {
		if !p.isComplete || p.isRecursive {
			c.markRecursive()
		}
		return p
	}
	p = new(copyPlan)
	c.plans[t] = p
	c.incomplete = append(c.incomplete, p)
	p.detach = c.buildDetach(t, p)
	c.incomplete = c.incomplete[:len(c.incomplete)-1]
	p.isComplete = true
	return p
}

func (c *copier) markRecursive() {
	for _, p := range c.incomplete {
		p.isRecursive = true
	}
}

// needsDetach treats a plan that is still being built as one with references, as every recursive type has some.
func (p *copyPlan) needsDetach() bool { return !p.isComplete || p.detach != nil }
