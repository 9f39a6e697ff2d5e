package clone

import (
	"math"
	"reflect"
	"unsafe"

	"google.golang.org/protobuf/proto"

	"github.com/millrace-go/millrace/internal/erased"
)

// Equal reports whether a could be a copy of b. Unlike with reflect.DeepEqual, a NaN or a function equals itself,
// and the caches inside a Protobuf message do not count.
func Equal(a, b erased.Pointer) bool {
	return comparer{}.isEqual(reflect.ValueOf(a).Elem(), reflect.ValueOf(b).Elem())
}

// comparer is the set of visited pointer pairs, which stops the recursion at a cycle.
type comparer map[pointerPair]struct{}

type pointerPair struct {
	pointerType reflect.Type
	a, b        unsafe.Pointer
}

func (c comparer) isEqual(a, b reflect.Value) bool {
	if !a.IsValid() || !b.IsValid() || a.Type() != b.Type() {
		return !a.IsValid() && !b.IsValid()
	}
	switch a.Kind() {
	case reflect.Float32, reflect.Float64:
		return math.Float64bits(a.Float()) == math.Float64bits(b.Float())
	case reflect.Complex64, reflect.Complex128:
		x := a.Complex()
		y := b.Complex()
		return Equal(&[2]float64{real(x), imag(x)}, &[2]float64{real(y), imag(y)})
	case reflect.Func:
		return a.UnsafePointer() == b.UnsafePointer()
	case reflect.Interface:
		return c.isEqual(a.Elem(), b.Elem())
	case reflect.Pointer:
		return c.hasEqualTarget(a, b)
	case reflect.Struct:
		return isTrueForAll(a.NumField(), func(i int) bool { return c.isEqual(a.Field(i), b.Field(i)) })
	case reflect.Slice, reflect.Array:
		return a.Len() == b.Len() && isTrueForAll(a.Len(), func(i int) bool { return c.isEqual(a.Index(i), b.Index(i)) })
	case reflect.Map:
		for key, value := range a.Seq2() {
			// A key that holds a NaN cannot be looked up, so only the length accounts for it.
			if a.MapIndex(key).IsValid() && !c.isEqual(value, b.MapIndex(key)) {
				return false
			}
		}
		return a.Len() == b.Len()
	default:
		return a.Equal(b)
	}
}

func (c comparer) hasEqualTarget(a, b reflect.Value) bool {
	pair := pointerPair{a.Type(), a.UnsafePointer(), b.UnsafePointer()}
	if _, isVisited := c[pair]; isVisited || pair.a == pair.b {
		return true
	}
	if isProtobufMessage(a.Type()) {
		// NewAt also reaches a message in an unexported field.
		toMessage := func(p unsafe.Pointer) proto.Message {
			return reflect.NewAt(a.Type().Elem(), p).Interface().(proto.Message)
		}
		return proto.Equal(toMessage(pair.a), toMessage(pair.b))
	}
	c[pair] = struct{}{}
	return c.isEqual(a.Elem(), b.Elem())
}

func isTrueForAll(count int, predicate func(index int) bool) bool {
	for i := range count {
		if !predicate(i) {
			return false
		}
	}
	return true
}
