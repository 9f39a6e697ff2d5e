package window

import (
	"reflect"

	"github.com/millrace-go/millrace/codec"
	"github.com/millrace-go/millrace/internal/encoding/serde"
	"github.com/millrace-go/millrace/internal/encoding/wire"
	"github.com/millrace-go/millrace/internal/erased"
)

// This file defines the stored state of a key's sessions. Its Go type is built around the accumulator's:
//
//	struct {
//		sessionListHeader
//		Sessions []struct { sessionHeader; Acc ACCUMULATOR } // sorted by time
//	}

type sessionListHeader struct {
	Timer int64 `stored:"Timer"`
}

type sessionHeader struct {
	Start int64 `stored:"Start"`
	End   int64 `stored:"End"`
	Fired bool  `stored:"Fired"`
	// Revises is true if the session includes the records of a session that has fired.
	Revises bool `stored:"Revises"`
}

// sessionListType is the type of the session lists that have one type of accumulator.
type sessionListType struct {
	*erased.Type
	listHeader, sessions       erased.Field
	sessionType                *erased.Type
	sessionHeader, accumulator erased.Field
}

func newSessionListType(accumulatorType *erased.Type) *sessionListType {
	newStruct := func(header reflect.Type, fieldName string, fieldType reflect.Type) *erased.Type {
		return erased.TypeOf(reflect.StructOf([]reflect.StructField{
			{Name: "Header", Type: header, Anonymous: true, Tag: wire.InlineTag},
			{Name: fieldName, Type: fieldType},
		}))
	}
	sessionType := newStruct(reflect.TypeFor[sessionHeader](), "Acc", accumulatorType.Go)
	listType := newStruct(reflect.TypeFor[sessionListHeader](), "Sessions", reflect.SliceOf(sessionType.Go))
	return &sessionListType{
		Type: listType, listHeader: listType.Field(0), sessions: listType.Field(1),
		sessionType: sessionType, sessionHeader: sessionType.Field(0), accumulator: sessionType.Field(1),
	}
}

// sessionList points into a value of a sessionListType.
type sessionList struct {
	*sessionListHeader
	sessions erased.Slice
	listType *sessionListType
}

// session points into a sessionList. It is valid until the list's length changes.
type session struct {
	*sessionHeader
	accumulator erased.Pointer
}

func (t *sessionListType) getList(value erased.Pointer) sessionList {
	sessions := erased.Slice{Element: t.sessionType, Pointer: t.sessions.In(value)}
	return sessionList{t.listHeader.In(value).(*sessionListHeader), sessions, t}
}

func (l sessionList) getSession(index int) session {
	element := l.sessions.At(index)
	return session{l.listType.sessionHeader.In(element).(*sessionHeader), l.listType.accumulator.In(element)}
}

// newSessionListFormat returns the format of the session lists whose accumulators have accumulatorFormat.
func newSessionListFormat(listType *sessionListType, accumulatorFormat serde.Format) serde.Format {
	if accumulatorFormat.New == nil {
		return serde.Format{Type: listType.Type}
	}
	return serde.Format{Type: listType.Type, New: func(env codec.Env) (erased.Codec, error) {
		accumulatorCodec, err := accumulatorFormat.New(env)
		if err != nil {
			return nil, err
		}
		encodedType := newSessionListType(erased.TypeFor[[]byte]())
		listCodec, err := wire.New(encodedType.Type)
		return &sessionListCodec{accumulatorCodec, listCodec, listType, encodedType, listType.New(), encodedType.New()}, err
	}}
}

// sessionListCodec encodes each accumulator, and stores the list of the resulting byte slices with the default codec.
type sessionListCodec struct {
	accumulatorCodec, listCodec erased.Codec
	listType, encodedType       *sessionListType
	// These are scratch values of the two types.
	decoded, encoded erased.Pointer
}

func (c *sessionListCodec) Append(dst []byte, list erased.Pointer) ([]byte, error) {
	err := convertSessions(c.encodedType.getList(c.encoded), c.listType.getList(list), func(encoded, acc erased.Pointer) (err error) {
		*encoded.(*[]byte), err = c.accumulatorCodec.Append(nil, acc)
		return err
	})
	if err != nil {
		return dst, err
	}
	return c.listCodec.Append(dst, c.encoded)
}

func (c *sessionListCodec) Decode(src []byte) (erased.Pointer, error) {
	encodedList, err := c.listCodec.Decode(src)
	if err != nil {
		return nil, err
	}
	return c.decoded, convertSessions(c.listType.getList(c.decoded), c.encodedType.getList(encodedList), func(acc, encoded erased.Pointer) error {
		decoded, err := c.accumulatorCodec.Decode(*encoded.(*[]byte))
		if err == nil {
			c.listType.accumulator.Type.Assign(acc, decoded)
		}
		return err
	})
}

// convertSessions gives dst a new slice with the sessions of src.
func convertSessions(dst, src sessionList, convertAccumulator func(dst, src erased.Pointer) error) error {
	dst.Timer = src.Timer
	dst.sessions.Release()
	for i := range src.sessions.Len() {
		dst.sessions.Extend()
		converted := dst.getSession(i)
		original := src.getSession(i)
		*converted.sessionHeader = *original.sessionHeader
		if err := convertAccumulator(converted.accumulator, original.accumulator); err != nil {
			return err
		}
	}
	return nil
}

// unusedAccumulatorFormat is for sessions that store their records. It encodes no bytes.
var unusedAccumulatorFormat = serde.Format{
	Type: erased.TypeFor[struct{}](),
	New:  func(codec.Env) (erased.Codec, error) { return new(emptyCodec), nil },
}

type emptyCodec struct{}

func (*emptyCodec) Append(dst []byte, _ erased.Pointer) ([]byte, error) { return dst, nil }
func (*emptyCodec) Decode([]byte) (erased.Pointer, error)               { return new(struct{}), nil }
