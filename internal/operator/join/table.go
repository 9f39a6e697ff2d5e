package join

import (
	"github.com/millrace-go/millrace/internal/encoding/serde"
	"github.com/millrace-go/millrace/internal/erased"
	"github.com/millrace-go/millrace/internal/operator"
	"github.com/millrace-go/millrace/internal/operator/window"
	"github.com/millrace-go/millrace/internal/record"
	"github.com/millrace-go/millrace/internal/state/store"
)

// table stores the current value of each key.
type table struct{ *store.CachedValueStore }

func newTable(c *operator.Context, name string, format serde.Format) table {
	return table{store.NewCachedValueStore(c.Scope, name, "table", c.Node.Site, format)}
}

// get returns the value of key, or nil.
func (t table) get(key []byte) erased.Pointer {
	if cell := t.At(key, nil); cell.IsPresent() {
		return cell.Value
	}
	return nil
}

// put sets the value of key, or deletes it if value is nil. It reports whether the key had a value before.
func (t table) put(key []byte, value erased.Pointer) (existed bool) {
	cell := t.At(key, nil)
	existed = cell.IsPresent()
	if value == nil {
		t.Clear(cell)
	} else {
		t.Assign(cell, value)
	}
	return existed
}

// getRow returns the value of a table's change, or nil if the change is a deletion.
func getRow(m *record.Meta, value erased.Pointer) erased.Pointer {
	if m.IsTombstone {
		return nil
	}
	return value
}

// emitLookup emits left with the row of its key. If there is no row, it emits left only for a left outer join.
func (p *pairEmitter) emitLookup(m record.Meta, left erased.Pointer, rows table) {
	row := rows.get(m.Key)
	if row != nil || p.Left {
		p.emit(m, left, p.rightCloner.Clone(row))
	}
}

// Latest pairs each left record with the row that its key has when the record arrives.
func Latest(config Config) Join {
	emitter := newPairEmitter(config)
	rows := newTable(config.Context, "table", config.RightFormat)
	return Join{
		Operator: new(operator.Base),
		AddLeft: func(m *record.Meta, value erased.Pointer) window.AssignResult {
			emitter.emitLookup(*m, value, rows)
			return window.Assigned
		},
		AddRight: func(m *record.Meta, value erased.Pointer) window.AssignResult {
			rows.put(m.Key, getRow(m, value))
			return window.Assigned
		},
	}
}

// Tables joins two tables by key. emitDeletion is called for a key that had a result and has none now.
func Tables(config Config, emitDeletion func(*record.Meta)) Join {
	emitter := newPairEmitter(config)
	leftRows := newTable(config.Context, "left", config.LeftFormat)
	rightRows := newTable(config.Context, "right", config.RightFormat)
	hasResult := func(hasLeft, hasRight bool) bool {
		return hasLeft && (hasRight || config.Left) || hasRight && config.Right
	}
	emitChange := func(m *record.Meta, hadResult bool, left, right erased.Pointer) window.AssignResult {
		if hasResult(left != nil, right != nil) {
			emitter.emit(*m, emitter.leftCloner.Clone(left), emitter.rightCloner.Clone(right))
		} else if hadResult {
			emitDeletion(m)
		}
		return window.Assigned
	}
	return Join{
		Operator: new(operator.Base),
		AddLeft: func(m *record.Meta, value erased.Pointer) window.AssignResult {
			left := getRow(m, value)
			existed := leftRows.put(m.Key, left)
			right := rightRows.get(m.Key)
			return emitChange(m, hasResult(existed, right != nil), left, right)
		},
		AddRight: func(m *record.Meta, value erased.Pointer) window.AssignResult {
			right := getRow(m, value)
			existed := rightRows.put(m.Key, right)
			left := leftRows.get(m.Key)
			return emitChange(m, hasResult(left != nil, existed), left, right)
		},
	}
}
