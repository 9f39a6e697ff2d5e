package erased

import (
	"reflect"
	"unsafe"
)

// Slice is a *[]T. The methods that add elements invalidate the Pointers to earlier ones.
type Slice struct {
	Element *Type
	// Pointer must hold a *[]T for the type T of Element. That is not checked.
	Pointer Pointer
}

// sliceHeader is the memory layout of a slice.
type sliceHeader struct {
	data             unsafe.Pointer
	length, capacity int
}

// NewSlice allocates a nil slice of element.
func NewSlice(element *Type) Slice {
	return Slice{element, reflect.New(reflect.SliceOf(element.Go)).Interface()}
}

func (s Slice) getHeader() *sliceHeader { return (*sliceHeader)(getWords(s.Pointer).address) }

// Len returns the slice's length.
func (s Slice) Len() int { return s.getHeader().length }

// Cap returns the slice's capacity.
func (s Slice) Cap() int { return s.getHeader().capacity }

// At returns the element at index.
func (s Slice) At(index int) Pointer {
	header := s.getHeader()
	if uint(index) >= uint(header.length) {
		panic("millrace: slice index out of range")
	}
	return s.Element.newPointer(unsafe.Add(header.data, uintptr(index)*s.Element.Size))
}

// Grow makes room for count more elements.
func (s Slice) Grow(count int) { reflect.ValueOf(s.Pointer).Elem().Grow(count) }

// Extend adds an element, and returns it. It is zero if only this type's methods have shortened the slice.
func (s Slice) Extend() Pointer {
	header := s.getHeader()
	if header.length == header.capacity {
		s.Grow(1)
	}
	header.length++
	return s.At(header.length - 1)
}

// Append adds a shallow copy of value.
func (s Slice) Append(value Pointer) { s.Element.Assign(s.Extend(), value) }

// Insert adds a zero element at index, and returns it.
func (s Slice) Insert(index int) Pointer {
	s.Extend()
	for i := s.Len() - 1; i > index; i-- {
		s.Element.Assign(s.At(i), s.At(i-1))
	}
	s.Element.Clear(s.At(index))
	return s.At(index)
}

// Delete removes the elements in [start, end).
func (s Slice) Delete(start, end int) {
	if start == end {
		return
	}
	for i := end; i < s.Len(); i++ {
		s.Element.Assign(s.At(start+i-end), s.At(i))
	}
	s.Truncate(s.Len() - (end - start))
}

// Truncate shortens the slice to length, and clears the removed elements.
func (s Slice) Truncate(length int) {
	if length == 0 {
		reflect.ValueOf(s.Pointer).Elem().Clear()
	} else {
		for i := length; i < s.Len(); i++ {
			s.Element.Clear(s.At(i))
		}
	}
	header := s.getHeader()
	header.length = min(length, header.length)
}

// Release sets the slice to nil. Its elements stay intact for whoever else holds them.
func (s Slice) Release() { *s.getHeader() = sliceHeader{} }
