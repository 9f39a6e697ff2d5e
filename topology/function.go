package topology

import (
	"context"
	"iter"
	"time"

	"github.com/millrace-go/millrace/internal/erased"
	"github.com/millrace-go/millrace/internal/graph"
)

// This file erases the types of the functions that users pass to operators. Its generic functions are not inlined, since
// each caller would get its own copy of their closures.

// function is a user's function, wrapped in a closure of type F over erased.Pointer.
type function[F any] struct {
	call  F
	isNil bool
	// output is the type of the function's result.
	output *erased.Type
}

// validate adds a validation error to job if the user passed nil to the method.
func (f function[F]) validate(job *graph.Job, method string) { validateNotNil(job, method, f.isNil) }

func validateNotNil(job *graph.Job, method string, isNil bool) {
	if isNil {
		job.AddValidationError("%s: a function is nil", method)
	}
}

// mapFunction writes its result to out.
type mapFunction = function[func(in, out erased.Pointer)]

//go:noinline
func eraseMap[A, B any](f func(A) B) mapFunction {
	return mapFunction{func(in, out erased.Pointer) { *out.(*B) = f(*in.(*A)) }, f == nil, erased.TypeAt((*B)(nil))}
}

// binaryFunction is mapFunction for two arguments.
type binaryFunction = function[func(first, second, out erased.Pointer)]

//go:noinline
func eraseBinary[A, B, Out any](f func(A, B) Out) binaryFunction {
	call := func(first, second, out erased.Pointer) { *out.(*Out) = f(*first.(*A), *second.(*B)) }
	return binaryFunction{call, f == nil, erased.TypeAt((*Out)(nil))}
}

// eraseOptionalSecond is eraseBinary for a function whose second argument may be nil.
//
//go:noinline
func eraseOptionalSecond[A, B, Out any](f func(A, *B) Out) binaryFunction {
	call := func(first, second, out erased.Pointer) { *out.(*Out) = f(*first.(*A), copyOptional[B](second)) }
	return binaryFunction{call, f == nil, erased.TypeAt((*Out)(nil))}
}

// eraseOptionalBoth is eraseBinary for a function whose arguments may be nil.
//
//go:noinline
func eraseOptionalBoth[A, B, Out any](f func(*A, *B) Out) binaryFunction {
	call := func(first, second, out erased.Pointer) {
		*out.(*Out) = f(copyOptional[A](first), copyOptional[B](second))
	}
	return binaryFunction{call, f == nil, erased.TypeAt((*Out)(nil))}
}

// copyOptional returns nil, or a pointer that the user may keep.
func copyOptional[T any](value erased.Pointer) *T {
	if value == nil {
		return nil
	}
	return new(*value.(*T))
}

// tryFunction is mapFunction for a function that can fail.
type tryFunction = function[func(in, out erased.Pointer) error]

//go:noinline
func eraseTry[A, B any](f func(A) (B, error)) tryFunction {
	call := func(in, out erased.Pointer) (err error) {
		*out.(*B), err = f(*in.(*A))
		return err
	}
	return tryFunction{call, f == nil, erased.TypeAt((*B)(nil))}
}

// asyncFunction is tryFunction with a context.
type asyncFunction = function[func(ctx context.Context, in, out erased.Pointer) error]

//go:noinline
func eraseAsync[A, B any](f func(context.Context, A) (B, error)) asyncFunction {
	call := func(ctx context.Context, in, out erased.Pointer) (err error) {
		*out.(*B), err = f(ctx, *in.(*A))
		return err
	}
	return asyncFunction{call, f == nil, erased.TypeAt((*B)(nil))}
}

// flatMapFunction returns, for one task, the function that passes each result of a record to emit.
type flatMapFunction = function[func(emit func(erased.Pointer)) func(in erased.Pointer)]

//go:noinline
func eraseFlatMap[A, B any](f func(A) iter.Seq[B]) flatMapFunction {
	open := func(emit func(erased.Pointer)) func(erased.Pointer) {
		// One yield function serves every record; a range loop would allocate one each time.
		out := new(B)
		yield := func(value B) bool {
			*out = value
			emit(out)
			return true
		}
		return func(in erased.Pointer) {
			if seq := f(*in.(*A)); seq != nil {
				seq(yield)
			}
		}
	}
	return flatMapFunction{open, f == nil, erased.TypeAt((*B)(nil))}
}

type predicate = function[func(erased.Pointer) bool]

//go:noinline
func erasePredicate[T any](f func(T) bool) predicate {
	return predicate{call: func(value erased.Pointer) bool { return f(*value.(*T)) }, isNil: f == nil}
}

// timeFunction returns Unix milliseconds.
type timeFunction = function[func(erased.Pointer) int64]

//go:noinline
func eraseTime[T any](f func(T) time.Time) timeFunction {
	return timeFunction{call: func(value erased.Pointer) int64 { return f(*value.(*T)).UnixMilli() }, isNil: f == nil}
}

type comparator = function[func(first, second erased.Pointer) int]

// eraseComparator sets output to the type A.
//
//go:noinline
func eraseComparator[A, B any](f func(A, B) int) comparator {
	return comparator{func(first, second erased.Pointer) int { return f(*first.(*A), *second.(*B)) }, f == nil, erased.TypeAt((*A)(nil))}
}

// accumulator adds value to acc, in place.
type accumulator = function[func(acc, value erased.Pointer)]

//go:noinline
func eraseAccumulator[A, T any](f func(A, T) A) accumulator {
	call := func(acc, value erased.Pointer) {
		typed := acc.(*A)
		*typed = f(*typed, *value.(*T))
	}
	return accumulator{call, f == nil, erased.TypeAt((*A)(nil))}
}

// recordHandler is a process function's handler of records. It is nil if the user's is.
type recordHandler = func(erased.Pointer) error

//go:noinline
func eraseHandler[T any](f func(T) error) recordHandler {
	if f == nil {
		return nil
	}
	return func(value erased.Pointer) error { return f(*value.(*T)) }
}
