package backend

import (
	"bytes"
	"iter"
	"slices"

	"github.com/tidwall/btree"

	"github.com/millrace-go/millrace/changelog"
)

// Scan yields, in order, the entries whose keys begin with prefix. It starts at the key from, unless that is nil.
// The bytes are valid until the next entry. As with a Go map, the loop may change the store: an entry that is
// deleted before it is reached is not yielded, and one that is added may or may not be.
func (s *Store) Scan(prefix, from []byte) iter.Seq2[[]byte, []byte] {
	if from == nil {
		from = prefix
	}
	return s.ScanRange(from, PrefixEnd(prefix))
}

// ScanRange is Scan for the keys in [from, upper).
func (s *Store) ScanRange(from, upper []byte) iter.Seq2[[]byte, []byte] {
	return func(yield func(key, value []byte) bool) { s.visitRange(from, upper, yield) }
}

// visitRange is the iterator of ScanRange. A function literal with a defer is not inlined, so as one it would make the
// body of each caller's loop escape to the heap.
func (s *Store) visitRange(from, upper []byte, yield func(key, value []byte) bool) {
	page := s.acquirePage()
	defer s.releasePage(page)
	lower := from
	// Pages grow, so that a loop that stops early has read little.
	for maxEntries := 16; lower != nil; maxEntries = min(4*maxEntries, 1024) {
		lower = s.readPage(page, lower, upper, maxEntries)
		writeCount := s.writeCount
		erasedCount := s.erasedCount
		for key, value := range page.All() {
			if s.writeCount != writeCount {
				value = s.refreshValue(key, value, s.erasedCount != erasedCount)
			}
			if value != nil && !yield(key, value) {
				return
			}
		}
	}
}

// refreshValue returns key's current value, given the value that it had when its page was read.
func (s *Store) refreshValue(key, value []byte, mayBeErased bool) []byte {
	if w, ok := getOverlay(s).Get(UnsafeString(key)); ok {
		return w.value
	}
	if mayBeErased && s.Get(key) == nil {
		return nil
	}
	return value
}

// acquirePage returns a page buffer from s.freePages, or a new one.
func (s *Store) acquirePage() *Changes {
	last := len(s.freePages) - 1
	if last < 0 {
		return new(Changes)
	}
	page := s.freePages[last]
	s.freePages = slices.Delete(s.freePages, last, last+1)
	return page
}

func (s *Store) releasePage(page *Changes) { s.freePages = append(s.freePages, page) }

const maxPageBytes = 256 << 10

// readPage merges up to maxEntries entries in [lower, upper) from the overlay, the sorted runs and Pebble into page.
// It returns the key at which to resume, or nil at the end of the range.
func (s *Store) readPage(page *Changes, lower, upper []byte, maxEntries int) (resumeAt []byte) {
	page.Reset()
	if !s.prepareIterator(lower, upper) {
		return nil
	}
	s.merger.reset(lower, s.loadRuns()...)
	s.merger.addRuns(lower, s.sealed)
	overlayIter := getOverlay(s).Iter()
	// Each layer's next entry, oldest layer first. Its key is nil past the last.
	fromPebble := s.readPebbleEntry(s.iter.First())
	fromRuns := s.nextRunEntry()
	fromOverlay := readOverlayEntry(&overlayIter, overlayIter.Seek(UnsafeString(lower)))
	for s.err == nil {
		least := fromPebble
		for _, newer := range [...]*entry{&fromRuns, &fromOverlay} {
			if newer.key != nil && (least.key == nil || UnsafeString(newer.key) <= UnsafeString(least.key)) {
				least = *newer
			}
		}
		if least.key == nil || UnsafeString(least.key) >= UnsafeString(upper) {
			break
		}
		if len(page.index) >= maxEntries || len(page.data) >= maxPageBytes {
			return bytes.Clone(least.key)
		}
		if least.value != nil {
			page.Add(least.key, least.value)
		}
		if bytes.Equal(fromOverlay.key, least.key) {
			fromOverlay = readOverlayEntry(&overlayIter, overlayIter.Next())
		}
		if bytes.Equal(fromRuns.key, least.key) {
			fromRuns = s.nextRunEntry()
		}
		if bytes.Equal(fromPebble.key, least.key) { // last, since this overwrites least.key
			fromPebble = s.readPebbleEntry(s.iter.Next())
		}
	}
	return nil
}

// DeleteState deletes the entries of state id, starting at the key from. If shouldYield stops it, it returns the key at
// which to resume, and otherwise nil.
func (s *Store) DeleteState(id changelog.StateID, from []byte, shouldYield func() bool) (resumeAt []byte) {
	for _, layout := range []changelog.Layout{changelog.ByKey, changelog.ByTime} {
		prefix := (&changelog.Key{Layout: layout, State: id}).AppendPrefix(nil)
		if UnsafeString(from) >= UnsafeString(PrefixEnd(prefix)) {
			continue
		}
		start := UnsafeBytes(max(UnsafeString(prefix), UnsafeString(from)))
		for key := range s.Scan(prefix, start) {
			if shouldYield() {
				return bytes.Clone(key)
			}
			s.Put(key, nil)
		}
	}
	return nil
}

// entry is a layer's current entry in readPage.
type entry struct{ key, value []byte }

func (s *Store) readPebbleEntry(valid bool) entry {
	if !valid {
		s.checkPebbleError(s.iter.Error())
		return entry{}
	}
	value, err := s.iter.ValueAndErr()
	s.checkPebbleError(err)
	return entry{s.iter.Key()[len(s.prefix):], value}
}

func (s *Store) nextRunEntry() entry {
	key, value, _ := s.merger.next()
	return entry{key, value}
}

func readOverlayEntry(iter *btree.MapIter[string, overlayWrite], valid bool) entry {
	if !valid {
		return entry{}
	}
	return entry{UnsafeBytes(iter.Key()), iter.Value().value}
}
