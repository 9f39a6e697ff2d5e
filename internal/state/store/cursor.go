package store

import "github.com/millrace-go/millrace/internal/encoding/serde"

// NewCursor declares a task's position in a resumable scan. T must be a struct; see LayoutCursor.
func NewCursor[T any](s *Scope, name, site string) *CachedValueStore {
	cursor := NewCachedValueStore(s, name, CursorKind, site, serde.DefaultFor[T]())
	cursor.Layout = LayoutCursor
	return cursor
}
