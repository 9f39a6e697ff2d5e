// Package join implements interval, window, as-of, table and unbounded joins. Each constructor declares its state and
// returns an operator.
package join

import (
	"github.com/millrace-go/millrace/internal/clone"
	"github.com/millrace-go/millrace/internal/encoding/serde"
	"github.com/millrace-go/millrace/internal/erased"
	"github.com/millrace-go/millrace/internal/operator"
	"github.com/millrace-go/millrace/internal/operator/window"
	"github.com/millrace-go/millrace/internal/record"
)

// Outer specifies the sides whose unmatched records are emitted.
type Outer struct{ Left, Right bool }

// Config holds the parameters that all joins share.
type Config struct {
	*operator.Context
	Outer
	LeftFormat, RightFormat serde.Format
	// Emit receives a pair, or an unmatched record and nil. The pointers are valid only during the call.
	Emit func(m *record.Meta, left, right erased.Pointer)
}

// Join is a join operator in one task.
type Join struct {
	// Operator has no handlers: the caller wraps it with handlers that call the two functions below.
	operator.Operator
	AddLeft  window.AddFunc
	AddRight window.AddFunc
}

// pairEmitter emits a join's results.
type pairEmitter struct {
	Config
	meta record.Meta
	// A record that is stored, or that has several matches, is copied for each pair.
	leftCloner, rightCloner *clone.Cloner
}

func newPairEmitter(config Config) *pairEmitter {
	return &pairEmitter{Config: config, leftCloner: clone.For(config.LeftFormat.Type), rightCloner: clone.For(config.RightFormat.Type)}
}

// emitFunc emits a record that has just arrived, with a decoded record of the other side.
type emitFunc func(m record.Meta, arrived, stored erased.Pointer)

// emitForLeft is the emitFunc of the left input.
func (p *pairEmitter) emitForLeft(m record.Meta, arrived, stored erased.Pointer) {
	p.emit(m, p.leftCloner.Clone(arrived), stored)
}

// emitForRight is the emitFunc of the right input.
func (p *pairEmitter) emitForRight(m record.Meta, arrived, stored erased.Pointer) {
	p.emit(m, stored, p.rightCloner.Clone(arrived))
}

// skipEarly wraps the handler of an input that a join stores. An early result would otherwise be joined in addition
// to its final result.
func skipEarly(add window.AddFunc) window.AddFunc {
	return func(m *record.Meta, v erased.Pointer) window.AssignResult {
		if m.Flags&record.Early != 0 {
			return window.Assigned
		}
		return add(m, v)
	}
}

// emit emits a pair. An absent side is nil.
func (p *pairEmitter) emit(m record.Meta, left, right erased.Pointer) {
	p.meta = m
	p.meta.IsTombstone = false
	p.Emit(&p.meta, left, right)
	p.EnterUserCode()
}
