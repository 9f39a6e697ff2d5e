package erased_test

import (
	"fmt"
	"reflect"
	"strings"
	"testing"

	"github.com/millrace-go/millrace/internal/erased"
)

// paddedValue has no pointers, and has padding between and after its fields.
type paddedValue struct {
	IsSet bool
	Large int64
	Small uint16
}

// referenceValue has pointers at nonzero offsets.
type referenceValue struct {
	Small   int8
	Pointer *int
	Boxed   [1]any
}

func assertPanics(t *testing.T, description, expectedMessage string, call func()) {
	t.Helper()
	defer func() {
		t.Helper()
		recovered := recover()
		if recovered == nil || !strings.Contains(fmt.Sprint(recovered), expectedMessage) {
			t.Errorf("%s: recovered %v, expected a panic that contains %q", description, recovered, expectedMessage)
		}
	}()
	call()
}

func TestEqualTypesHaveTheSameType(t *testing.T) {
	type namedInt int64
	expected := erased.TypeFor[int64]()
	if erased.TypeAt(new(int64)) != expected || erased.TypeOf(reflect.TypeFor[int64]()) != expected {
		t.Error("TypeFor, TypeAt and TypeOf return different Types for int64")
	}
	if erased.TypeFor[namedInt]() == expected {
		t.Error("a named type has the Type of its underlying type")
	}
	if actual := erased.TypeFor[error]().Go; actual != reflect.TypeFor[error]() {
		t.Errorf("TypeFor[error]().Go = %v, expected the interface type", actual)
	}
}

// assertAssignAndClear uses the middle element of an array, so that it detects a write outside the value.
func assertAssignAndClear[T comparable](t *testing.T, value, neighbor T) {
	t.Helper()
	var zero T
	valueType := erased.TypeFor[T]()
	actual := [3]T{neighbor, neighbor, neighbor}
	valueType.Assign(&actual[1], &value)
	if expected := [3]T{neighbor, value, neighbor}; actual != expected {
		t.Errorf("%v: Assign gives %v, expected %v", valueType, actual, expected)
	}
	valueType.Clear(&actual[1])
	if expected := [3]T{neighbor, zero, neighbor}; actual != expected {
		t.Errorf("%v: Clear gives %v, expected %v", valueType, actual, expected)
	}
	*valueType.New().(*T) = value
	if *valueType.New().(*T) != zero || *valueType.Zero().(*T) != zero {
		t.Errorf("%v: New or Zero is not zero after a write to the result of an earlier New", valueType)
	}
}

func TestAssignAndClearWriteExactlyOneValue(t *testing.T) {
	assertAssignAndClear(t, struct{}{}, struct{}{})
	assertAssignAndClear(t, [3]byte{1, 2, 3}, [3]byte{4, 5, 6})
	assertAssignAndClear(t, complex(1, 2), complex(3, 4))
	assertAssignAndClear(t, paddedValue{true, -1, 2}, paddedValue{false, 3, 0xffff})
	assertAssignAndClear(t, "value", "neighbor")
	assertAssignAndClear(t, new(1), new(2))
	assertAssignAndClear[any](t, 1, "neighbor")
	assertAssignAndClear[any](t, nil, "neighbor")
	assertAssignAndClear(t, referenceValue{1, new(2), [1]any{3}}, referenceValue{4, new(5), [1]any{"6"}})
}

func TestPointerToAnotherTypeIsRejected(t *testing.T) {
	type namedInt int64
	const expectedMessage = "another type"
	int64Type := erased.TypeFor[int64]()
	for name, invalid := range map[string]erased.Pointer{
		"named type":         new(namedInt),
		"same size":          new(float64),
		"smaller type":       new(int8),
		"pointer to pointer": new(*int64),
		"value":              int64(1),
		"nil":                nil,
	} {
		t.Run(name, func(t *testing.T) {
			assertPanics(t, "Address", expectedMessage, func() { int64Type.Address(invalid) })
			assertPanics(t, "Assign to it", expectedMessage, func() { int64Type.Assign(invalid, new(int64)) })
			assertPanics(t, "Assign from it", expectedMessage, func() { int64Type.Assign(new(int64), invalid) })
			assertPanics(t, "Clear", expectedMessage, func() { int64Type.Clear(invalid) })
			assertPanics(t, "Append", expectedMessage, func() { erased.NewSlice(int64Type).Append(invalid) })
		})
	}
	assertPanics(t, "Assign of a type with pointers", "not assignable", func() {
		erased.TypeFor[string]().Assign(new(string), new([2]int64))
	})
}

func TestFieldPointsIntoItsStruct(t *testing.T) {
	value := new(referenceValue)
	structType := erased.TypeAt(value)
	for index, expected := range []erased.Pointer{&value.Small, &value.Pointer, &value.Boxed} {
		field := structType.Field(index)
		if actual := field.In(value); actual != expected || field.Type != erased.TypeAt(expected) {
			t.Errorf("field %d of type %v is %T %[3]p, expected %T %[4]p", index, field.Type, actual, expected)
		}
	}
}
