package erased_test

import (
	"fmt"
	"math/rand/v2"
	"runtime"
	"slices"
	"strconv"
	"testing"
	"weak"

	"github.com/millrace-go/millrace/internal/erased"
)

func TestSliceMatchesGoSlice(t *testing.T) {
	runSliceModel(t, "zero-size", func(int) struct{} { return struct{}{} })
	runSliceModel(t, "odd size", func(id int) [3]byte { return [3]byte{byte(id), byte(id >> 8), 1} })
	runSliceModel(t, "pointer-free", func(id int) paddedValue { return paddedValue{true, int64(id), uint16(id)} })
	runSliceModel(t, "string", strconv.Itoa)
	runSliceModel(t, "pointer-holding", func(id int) referenceValue {
		return referenceValue{int8(id), new(id), [1]any{strconv.Itoa(id)}}
	})
}

// runSliceModel applies the same random operations to an erased.Slice and a []T. newValue returns a distinct value for
// each id.
func runSliceModel[T comparable](t *testing.T, name string, newValue func(id int) T) {
	for seed := range uint64(10) {
		t.Run(fmt.Sprintf("%s/seed=%d", name, seed), func(t *testing.T) {
			random := rand.New(rand.NewPCG(seed, 0))
			slice := erased.NewSlice(erased.TypeFor[T]())
			var expected []T
			for step := range 1000 {
				expected = applyRandomOperation(t, random, slice, expected, newValue(step+1))
				assertElements(t, slice, expected)
			}
		})
	}
}

// applyRandomOperation changes slice, and returns model with the same change.
func applyRandomOperation[T comparable](t *testing.T, random *rand.Rand, slice erased.Slice, model []T, value T) []T {
	var zero T
	setNewElement := func(element erased.Pointer) {
		if actual := *element.(*T); actual != zero {
			t.Fatalf("a new element is %v, expected the zero value", actual)
		}
		*element.(*T) = value
	}
	index := random.IntN(len(model) + 1)
	switch draw := random.IntN(100); {
	case draw < 25:
		slice.Append(&value)
		return append(model, value)
	case draw < 50:
		setNewElement(slice.Extend())
		return append(model, value)
	case draw < 75:
		setNewElement(slice.Insert(index))
		return slices.Insert(model, index, value)
	case draw < 88:
		end := min(index+random.IntN(4), len(model))
		slice.Delete(index, end)
		return slices.Delete(model, index, end)
	case draw < 93:
		length := index + random.IntN(3) // may exceed the slice's length
		slice.Truncate(length)
		return model[:min(length, len(model))]
	case draw < 94:
		slice.Truncate(0)
		return nil
	case draw < 99:
		count := random.IntN(40)
		slice.Grow(count)
		if slice.Cap() < len(model)+count {
			t.Fatalf("Cap() = %d after Grow(%d) at length %d", slice.Cap(), count, len(model))
		}
		return model
	default:
		released := *slice.Pointer.(*[]T)
		slice.Release()
		if *slice.Pointer.(*[]T) != nil {
			t.Fatal("the slice is not nil after Release")
		}
		slice.Append(&value)
		if !slices.Equal(released, model) {
			t.Fatalf("the released elements are %v, expected %v", released, model)
		}
		return []T{value}
	}
}

// assertElements checks slice through its methods and as a []T, whose spare capacity must be zero.
func assertElements[T comparable](t *testing.T, slice erased.Slice, expected []T) {
	t.Helper()
	actual := *slice.Pointer.(*[]T)
	if !slices.Equal(actual, expected) {
		t.Fatalf("the elements are %v, expected %v", actual, expected)
	}
	if slice.Len() != len(actual) || slice.Cap() != cap(actual) {
		t.Fatalf("Len() = %d and Cap() = %d, expected %d and %d", slice.Len(), slice.Cap(), len(actual), cap(actual))
	}
	for index := range actual {
		if element := slice.At(index).(*T); *element != expected[index] || slice.Element.Size > 0 && element != &actual[index] {
			t.Fatalf("At(%d) = %p with value %v, expected %p with value %v", index, element, *element, &actual[index], expected[index])
		}
	}
	var zero T
	for offset, element := range actual[len(actual):cap(actual)] {
		if element != zero {
			t.Fatalf("index %d, past length %d, still holds %v", len(actual)+offset, len(actual), element)
		}
	}
}

func TestSliceKeepsReferencedMemoryAlive(t *testing.T) {
	const elementCount = 200
	slice := erased.NewSlice(erased.TypeFor[*[64]byte]())
	references := make([]weak.Pointer[[64]byte], elementCount)
	for index := range references {
		target := new([64]byte)
		references[index] = weak.Make(target)
		slice.Append(&target)
	}
	slice.Delete(0, elementCount/4)
	slice.Truncate(elementCount / 2)
	runtime.GC()
	for index, reference := range references {
		expected := index >= elementCount/4 && index < elementCount*3/4
		if isAlive := reference.Value() != nil; isAlive != expected {
			t.Errorf("the target of element %d is alive = %t, expected %t", index, isAlive, expected)
		}
	}
	runtime.KeepAlive(slice)
}

func TestSliceAtRejectsIndexOutOfRange(t *testing.T) {
	slice := erased.NewSlice(erased.TypeFor[int]())
	assertPanics(t, "At(0) of a nil slice", "index out of range", func() { slice.At(0) })
	slice.Grow(8)
	slice.Append(new(1))
	for _, index := range []int{-1, 1, slice.Cap()} {
		assertPanics(t, fmt.Sprintf("At(%d)", index), "index out of range", func() { slice.At(index) })
	}
}

func TestSliceDoesNotAllocateWithinCapacity(t *testing.T) {
	for _, value := range []erased.Pointer{new(paddedValue), new(referenceValue)} {
		slice := erased.NewSlice(erased.TypeAt(value))
		slice.Grow(3)
		allocationCount := testing.AllocsPerRun(10, func() {
			slice.Append(value)
			slice.Extend()
			slice.Insert(0)
			slice.Delete(0, 1)
			slice.Truncate(0)
		})
		if allocationCount != 0 {
			t.Errorf("%v: %v allocations, expected 0", slice.Element, allocationCount)
		}
	}
}
