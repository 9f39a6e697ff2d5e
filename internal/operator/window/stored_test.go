package window

import (
	"testing"

	"github.com/millrace-go/millrace/codec"
	"github.com/millrace-go/millrace/internal/encoding/serde"
	"github.com/millrace-go/millrace/internal/erased"
	"github.com/millrace-go/millrace/internal/operator/operatortest"
)

func TestCursorBytesAreStable(t *testing.T) {
	value := cursor{Window: 7, SortKey: []byte("key")}
	const wantHex = "0b77f6e9ba046b6579321f63780e00"
	operatortest.AssertStoredBytes(t, codec.Default, value, wantHex)
}

func TestSessionListBytesAreStable(t *testing.T) {
	listType := newSessionListType(erased.TypeFor[string]())
	value := listType.New()
	list := listType.getList(value)
	list.Timer = 30
	list.sessions.Extend()
	first := list.getSession(0)
	*first.sessionHeader = sessionHeader{Start: 10, End: 20, Fired: true, Revises: true}
	*first.accumulator.(*string) = "abc"

	t.Run("default format", func(t *testing.T) {
		const wantHex = "0b78aea869020b06e34f4d03616263626437f92881d203a101519e71d701f29780ae1400c25c3ab53c00"
		format := newSessionListFormat(listType, serde.DefaultFor[string]())
		operatortest.AssertErasedStoredBytes(t, format, value, wantHex)
	})
	t.Run("accumulator format", func(t *testing.T) {
		const wantHex = "0b78aea869020b07e34f4d062261626322626437f92881d203a101519e71d701f29780ae1400c25c3ab53c00"
		format := newSessionListFormat(listType, serde.Erase(codec.JSON[string]))
		operatortest.AssertErasedStoredBytes(t, format, value, wantHex)
	})
}
