package join

import (
	"reflect"

	"github.com/millrace-go/millrace/internal/encoding/serde"
	"github.com/millrace-go/millrace/internal/erased"
	"github.com/millrace-go/millrace/internal/operator/window"
	"github.com/millrace-go/millrace/internal/record"
)

// SameWindow pairs every left record with every right record of its key and window, when the window fires.
func SameWindow(config Config, spec window.Spec) Join {
	emitter := newPairEmitter(config)
	recordType := newEitherType(config.LeftFormat.Type, config.RightFormat.Type)
	function := window.Function{
		CollectsRecords: true,
		RecordFormat:    recordType.newFormat(config.LeftFormat, config.RightFormat),
		Format:          serde.Format{Type: erased.TypeOf(reflect.SliceOf(recordType.Go))},
	}
	windows := window.New(config.Context, spec, function, func(m *record.Meta, _ window.Firing, result erased.Pointer) {
		records := erased.Slice{Element: recordType.Type, Pointer: result}
		var lefts, rights []erased.Pointer
		for i := range records.Len() {
			if tag, value := recordType.unwrap(records.At(i)); tag == leftTag {
				lefts = append(lefts, value)
			} else {
				rights = append(rights, value)
			}
		}
		emitter.emitWindow(*m, lefts, rights)
	})
	return Join{
		Operator: windows.Operator,
		AddLeft: func(m *record.Meta, value erased.Pointer) window.AssignResult {
			return windows.Add(m, recordType.wrap(leftTag, value))
		},
		AddRight: func(m *record.Meta, value erased.Pointer) window.AssignResult {
			return windows.Add(m, recordType.wrap(rightTag, value))
		},
	}
}

// emitWindow emits the results of one key and window.
func (p *pairEmitter) emitWindow(m record.Meta, lefts, rights []erased.Pointer) {
	for _, left := range lefts {
		if p.Left && len(rights) == 0 {
			p.emit(m, left, nil)
		}
		for _, right := range rights {
			p.emit(m, p.leftCloner.Clone(left), p.rightCloner.Clone(right))
		}
	}
	if p.Right && len(lefts) == 0 {
		for _, right := range rights {
			p.emit(m, nil, right)
		}
	}
}
