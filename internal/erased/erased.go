// Package erased lets code that is compiled once handle the values of any type. The public API is generic, and passes
// each value on as a [Pointer] and each type as a [Type], so a job's package does not instantiate the runtime.
//
// Only this package builds a Pointer from an address. Typed code reaches the value through a type assertion.
package erased

import (
	"reflect"
	"sync"
	"unsafe"
)

// Pointer holds a *T. A function that receives one may read *T during the call, and writes it only if documented.
type Pointer any

// interfaceWords is the memory layout of an empty interface.
type interfaceWords struct{ dynamicType, address unsafe.Pointer }

func getWords(p Pointer) interfaceWords { return *(*interfaceWords)(unsafe.Pointer(&p)) }

// Type describes a type T. Equal types have the same *Type.
type Type struct {
	Go   reflect.Type
	Size uintptr

	pointerType unsafe.Pointer // the dynamic type of a Pointer to T
	hasPointers bool
	zero        Pointer
}

var typeCache sync.Map // reflect.Type to *Type

// TypeFor returns the Type of T.
func TypeFor[T any]() *Type { return TypeAt((*T)(nil)) }

// TypeAt returns the Type of the value at p, which may be a nil *T.
//
//go:noinline
func TypeAt(p Pointer) *Type { return TypeOf(reflect.TypeOf(p).Elem()) }

// TypeOf returns the Type of goType.
func TypeOf(goType reflect.Type) *Type {
	cached, ok := typeCache.Load(goType)
	if !ok {
		zero := reflect.New(goType).Interface()
		t := &Type{Go: goType, Size: goType.Size(), pointerType: getWords(zero).dynamicType, hasPointers: hasPointers(goType), zero: zero}
		cached, _ = typeCache.LoadOrStore(goType, t)
	}
	return cached.(*Type)
}

func hasPointers(t reflect.Type) bool {
	switch t.Kind() {
	case reflect.Array:
		return hasPointers(t.Elem())
	case reflect.Struct:
		for field := range t.Fields() {
			if hasPointers(field.Type) {
				return true
			}
		}
		return false
	}
	return t.Kind() > reflect.Complex128
}

// String returns the name of T.
func (t *Type) String() string { return t.Go.String() }

// New allocates a zero T.
func (t *Type) New() Pointer { return reflect.New(t.Go).Interface() }

// Zero returns a shared zero T, which must not be written.
func (t *Type) Zero() Pointer { return t.zero }

func (t *Type) newPointer(address unsafe.Pointer) Pointer {
	return *(*Pointer)(unsafe.Pointer(&interfaceWords{t.pointerType, address}))
}

// Address returns the address of the value at p. It panics unless p holds a *T.
func (t *Type) Address(p Pointer) unsafe.Pointer {
	words := getWords(p)
	if words.dynamicType != t.pointerType {
		panic("millrace: a value has another type than its stream or state")
	}
	return words.address
}

// getBytes returns the memory of the value at p. T must have no pointers.
func (t *Type) getBytes(p Pointer) []byte { return unsafe.Slice((*byte)(t.Address(p)), t.Size) }

// Assign is *dst = *src.
func (t *Type) Assign(dst, src Pointer) {
	if t.hasPointers {
		reflect.ValueOf(dst).Elem().Set(reflect.ValueOf(src).Elem())
		return
	}
	copy(t.getBytes(dst), t.getBytes(src))
}

// Clear sets the value at p to zero.
func (t *Type) Clear(p Pointer) {
	if t.hasPointers {
		reflect.ValueOf(p).Elem().SetZero()
		return
	}
	clear(t.getBytes(p))
}

// Field is a field of a struct type.
type Field struct {
	Type   *Type
	offset uintptr
}

// Field returns the field with the given index. T must be a struct.
func (t *Type) Field(index int) Field {
	field := t.Go.Field(index)
	return Field{TypeOf(field.Type), field.Offset}
}

// In returns the field in the struct at p, which must have the type that the field came from.
func (f Field) In(p Pointer) Pointer {
	return f.Type.newPointer(unsafe.Add(getWords(p).address, f.offset))
}
