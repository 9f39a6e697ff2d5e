package topology

import (
	"cmp"
	"math"
	"reflect"

	"github.com/millrace-go/millrace/internal/encoding/serde"
	"github.com/millrace-go/millrace/internal/erased"
	"github.com/millrace-go/millrace/internal/operator"
	"github.com/millrace-go/millrace/internal/operator/window"
)

// Number is what can be summed. An integer sum that overflows its type stops the job, naming the operator and the key.
type Number interface {
	~int | ~int8 | ~int16 | ~int32 | ~int64 | ~uint | ~uint8 | ~uint16 | ~uint32 | ~uint64 | ~float32 | ~float64
}

const minimumSign, maximumSign = -1, 1

func addChecked[N Number](a, b N) N {
	total := a + b
	if b > 0 && total < a || b < 0 && total > a {
		operator.FailAggregate("the sum of %v and %v overflows %T; sum a wider type, which keeps the stored totals", a, b, a)
	}
	return total
}

// compareAsJava is Java's comparison. Unlike cmp.Compare, it puts NaN above everything and -0 below 0.
func compareAsJava[N cmp.Ordered](a, b N) int {
	var zero N
	switch {
	case a != a || b != b: //nolint:gocritic // only NaN differs from itself
		return -cmp.Compare(a, b)
	case a == zero && b == zero:
		if kind := reflect.TypeFor[N]().Kind(); kind == reflect.Float32 || kind == reflect.Float64 {
			sign := func(v N) float64 { return math.Copysign(1, reflect.ValueOf(v).Float()) }
			return cmp.Compare(sign(a), sign(b))
		}
	}
	return cmp.Compare(a, b)
}

func selectMinimum[N cmp.Ordered](old, value N) N {
	if compareAsJava(value, old) < 0 {
		return value
	}
	return old
}

func selectMaximum[N cmp.Ordered](old, value N) N {
	if compareAsJava(value, old) > 0 {
		return value
	}
	return old
}

// eraseValueComparator returns the comparator of records by what getValue returns for them.
//
//go:noinline
func eraseValueComparator[T any, N cmp.Ordered](getValue func(T) N) comparator {
	call := func(first, second erased.Pointer) int {
		return compareAsJava(getValue(*first.(*T)), getValue(*second.(*T)))
	}
	return comparator{call, getValue == nil, erased.TypeAt((*T)(nil))}
}

// newExtremumReducer returns a reducer that keeps the least record for minimumSign, or the greatest for maximumSign.
func newExtremumReducer(compare comparator, sign int, keepsNewer bool) accumulator {
	call := func(acc, value erased.Pointer) {
		order := compare.call(value, acc)
		if cmp.Compare(order, 0) == sign || order == 0 && keepsNewer {
			compare.output.Assign(acc, value)
		}
	}
	return accumulator{call, compare.isNil, compare.output}
}

// eraseFieldReducer returns a reducer that changes one field of the first record.
//
//go:noinline
func eraseFieldReducer[T, N any](getField func(*T) *N, combine func(N, N) N) accumulator {
	call := func(acc, value erased.Pointer) {
		field := getField(acc.(*T))
		*field = combine(*field, *getField(value.(*T)))
	}
	return accumulator{call, getField == nil, erased.TypeAt((*T)(nil))}
}

// newReduceFunction returns the window function whose accumulator starts as the first record.
func newReduceFunction(reduce accumulator) window.Function {
	add := func(acc erased.Pointer, exists bool, value erased.Pointer) {
		if exists {
			reduce.call(acc, value)
		} else {
			reduce.output.Assign(acc, value)
		}
	}
	return window.Function{Format: serde.Format{Type: reduce.output}, Add: add, Merge: reduce.call}
}

// newFoldFunction returns the window function whose accumulator starts as zero.
func newFoldFunction(add accumulator) window.Function {
	return window.Function{
		Format: serde.Format{Type: add.output},
		Add:    func(acc erased.Pointer, _ bool, value erased.Pointer) { add.call(acc, value) },
	}
}

var countFunction = window.Function{
	Format:        serde.DefaultFor[int64](),
	Add:           func(acc erased.Pointer, _ bool, _ erased.Pointer) { *acc.(*int64)++ },
	Merge:         eraseAccumulator(addChecked[int64]).call,
	IsCommutative: true,
	IgnoresRecord: true,
}
