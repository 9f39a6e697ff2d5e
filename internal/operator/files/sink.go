package files

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/klauspost/compress/gzip"

	"github.com/millrace-go/millrace/internal/encoding/serde"
	"github.com/millrace-go/millrace/internal/operator"
	"github.com/millrace-go/millrace/internal/record"
)

const (
	// A part is finished when its size reaches maxPartBytes or, in an unbounded job, its age reaches maxPartAgeMillis.
	maxPartBytes     = 256 << 20
	maxPartAgeMillis = 60_000
	bufferBytes      = 256 << 10
	// maxBlockRecords keeps a block of zero-length records below the record count that a reader accepts.
	maxBlockRecords = 1 << 13
)

// Layout specifies the format of a sink's files.
type Layout struct {
	Extension string
	Gzip      bool
	Header    []byte // written at the start of each file
	// Pack, if set, encodes count concatenated records as one block, and appends it to dst.
	Pack func(dst, records []byte, count int) ([]byte, error)
}

// Sink writes one task's records to a directory, exactly once. Each output file is called a part.
//
// Steps:
//  1. Write buffers records, and appends them to the open part, which is a hidden file.
//  2. Before each commit, Flush syncs that file and Save puts its name and length in the checkpoint.
//  3. finishPart closes the part when it reaches its maximum size or age, or at the end of input.
//  4. Committed publishes the finished parts that the committed checkpoint lists, by renaming them.
//
// On recovery, Open repeats the renames of the last checkpoint. It copies the committed length of the open part to a
// new hidden file, because a zombie may still append to the old one.
//
// Invariants:
//   - A published part contains only committed records, and never changes.
//   - The bytes that a checkpoint counts are synced before it commits. A job without Kafka restarts from the
//     beginning after a crash, so it syncs only finished parts.
//   - Hidden files of earlier owners are deleted only after a commit, which proves that this instance owns the task.
type Sink struct {
	operator.Base
	*operator.Context
	Layout
	prefix string // the file name prefix of this task's parts
	sinkCheckpoint

	file          *os.File
	gzipWriter    *gzip.Writer
	buffer        []byte
	bufferedCount int      // the number of records in buffer
	createdAt     int64    // the wall-clock time at which file was created
	needsSync     bool     // the file has bytes that are not synced
	sealedParts   []part   // finished in the epoch being committed
	orphanedFiles []string // hidden files of earlier owners, to delete after the next commit
}

// sinkCheckpoint is the sink's part of the checkpoint.
type sinkCheckpoint struct {
	PartCount int    `json:"parts"` // also the number of the next part
	Current   *part  `json:"current,omitempty"`
	Finished  []part `json:"finished,omitempty"` // and perhaps not yet renamed
}

// part describes one output file.
type part struct {
	Name       string `json:"name"`
	HiddenName string `json:"hidden"`
	Size       int64  `json:"size"`
	// HeaderHash is a hash of Layout.Header. The first release did not record it.
	HeaderHash []byte `json:"header,omitempty"`
}

// NewSink returns the sink for c.OutputDirectory. It has no handler: the caller wraps it with one that calls Write or
// WriteLine.
func NewSink(c *operator.Context, layout Layout) *Sink {
	s := &Sink{Context: c, Layout: layout, prefix: formatPrefix(c.Stage, c.Partition)}
	if layout.Gzip {
		s.Extension += ".gz"
	}
	s.Description.IsCheckpointed = true
	return s
}

// WriteLine writes a line, which must not have a line break in it.
func (s *Sink) WriteLine(line []byte) error {
	if bytes.IndexByte(line, '\n') >= 0 || bytes.IndexByte(line, '\r') >= 0 {
		return errors.New("the record has a line break in it, so it would be read back as two; write it as JSON or CSV")
	}
	s.buffer = append(s.buffer, line...)
	s.Write([]byte{'\n'})
	return nil
}

// Write writes one record with its line ending.
func (s *Sink) Write(encoded []byte) {
	s.buffer = append(s.buffer, encoded...)
	s.bufferedCount++
	if len(s.buffer) >= bufferBytes || s.Pack != nil && s.bufferedCount >= maxBlockRecords {
		s.stopOnError(s.writeBuffer())
	}
	s.Host.CountWrite()
}

func (s *Sink) stopOnError(err error) {
	if err != nil {
		s.Host.Stop(s.Context, fmt.Errorf("writing to %s: %w", s.OutputDirectory, err))
	}
}

func (s *Sink) getPath(name string) string { return filepath.Join(s.OutputDirectory, name) }

// Open implements operator.Operator.
func (s *Sink) Open(context.Context) error {
	if err := os.MkdirAll(s.OutputDirectory, 0o777); err != nil {
		return err
	}
	if s.Saved != nil {
		if err := json.Unmarshal(s.Saved, &s.sinkCheckpoint); err != nil {
			return fmt.Errorf("decoding the checkpoint of the sink for %s: %w", s.OutputDirectory, err)
		}
	}
	if err := renameParts(s.OutputDirectory, s.Finished); err != nil {
		return err
	}
	hidden, published, err := listParts(s.OutputDirectory, s.prefix)
	if err != nil {
		return err
	}
	if len(published) > 0 && s.Saved == nil {
		return newExistingOutputError(s.OutputDirectory)
	}
	s.orphanedFiles = hidden
	s.Finished = nil
	if s.Current == nil {
		s.skipPublishedNumbers(published)
		return nil
	}
	committed := *s.Current
	if err := s.createPartFile(); err != nil {
		return err
	}
	if err := copyCommittedBytes(s.file, s.OutputDirectory, committed); err != nil {
		return fmt.Errorf("%w; every instance must see the same directory, and no other process may change its hidden files", err)
	}
	// A release with another format, compression or header must not append to the part.
	hasHeaderChanged := committed.HeaderHash != nil && !bytes.Equal(committed.HeaderHash, s.hashHeader())
	if committed.Name != s.formatName(s.PartCount-1) || hasHeaderChanged {
		return s.finishPart()
	}
	return nil
}

// skipPublishedNumbers prevents the sink from overwriting a part if it was restored from another sink's checkpoint.
func (s *Sink) skipPublishedNumbers(published []string) {
	for _, name := range published {
		digits, _, _ := strings.Cut(strings.TrimPrefix(name, s.prefix), ".")
		number, _ := strconv.Atoi(digits) // listParts has matched them
		s.PartCount = max(s.PartCount, number+1)
	}
}

func (s *Sink) formatName(number int) string {
	return fmt.Sprintf("%s%06d%s", s.prefix, number, s.Extension)
}

func (s *Sink) hashHeader() []byte {
	sum := sha256.Sum256(s.Header)
	return sum[:8]
}

func (s *Sink) createPartFile() (err error) {
	s.createdAt = *s.Scope.Clock
	s.needsSync = true
	s.file, err = createHiddenFile(s.OutputDirectory, s.Current)
	return err
}

// writeBuffer appends the buffered records to the open part, which it creates if necessary.
func (s *Sink) writeBuffer() (err error) {
	if s.bufferedCount == 0 {
		return nil
	}
	if s.Pack != nil {
		s.buffer, err = s.Pack(nil, s.buffer, s.bufferedCount)
		if err != nil {
			return err
		}
	}
	s.bufferedCount = 0
	if s.Current == nil {
		s.Current = &part{Name: s.formatName(s.PartCount), HeaderHash: s.hashHeader()}
		s.PartCount++
		s.buffer = slices.Concat(s.Header, s.buffer)
		if err := s.createPartFile(); err != nil {
			return err
		}
	}
	data := s.buffer
	if s.Gzip {
		data, err = s.compress(data)
	}
	if err == nil {
		_, err = s.file.Write(data)
	}
	s.buffer = s.buffer[:0]
	s.needsSync = true
	s.Current.Size += int64(len(data))
	if err == nil && s.Current.Size >= maxPartBytes {
		return s.finishPart()
	}
	return err
}

// compress returns data as one complete gzip member, so that any committed length of a part is a valid gzip file.
func (s *Sink) compress(data []byte) ([]byte, error) {
	if s.gzipWriter == nil {
		s.gzipWriter = gzip.NewWriter(nil)
	}
	var compressed bytes.Buffer
	s.gzipWriter.Reset(&compressed)
	_, writeErr := s.gzipWriter.Write(data)
	closeErr := s.gzipWriter.Close()
	return compressed.Bytes(), errors.Join(writeErr, closeErr)
}

func (s *Sink) finishPart() error {
	if err := s.writeBuffer(); err != nil || s.Current == nil {
		return err
	}
	err := errors.Join(s.file.Sync(), s.file.Close())
	s.Finished = append(s.Finished, *s.Current)
	s.Current = nil
	s.file = nil
	s.needsSync = false
	return err
}

// Flush implements operator.Operator.
func (s *Sink) Flush() {
	s.stopOnError(s.writeBuffer())
	// A job without Kafka restarts from the beginning after a crash, so only its finished parts must be durable.
	if s.needsSync && !s.IsBrokerless {
		s.stopOnError(s.file.Sync())
		s.needsSync = false
	}
}

// Save implements operator.Operator.
func (s *Sink) Save() []byte {
	checkpoint, _ := json.Marshal(s.sinkCheckpoint) // strings and integers cannot fail
	s.sealedParts = slices.Clone(s.Finished)
	return checkpoint
}

// Committed implements operator.Operator.
func (s *Sink) Committed() {
	s.stopOnError(renameParts(s.OutputDirectory, s.sealedParts))
	s.Finished = s.Finished[len(s.sealedParts):]
	s.sealedParts = nil
	for _, name := range s.orphanedFiles {
		_ = os.Remove(s.getPath(name)) // at worst it stays hidden
	}
	s.orphanedFiles = nil
}

// Tick implements operator.Operator.
func (s *Sink) Tick(now int64) int64 {
	if s.Current == nil || slices.Contains(s.IsBounded, true) {
		return record.MaxTime
	}
	deadline := s.createdAt + maxPartAgeMillis
	if now < deadline {
		return deadline
	}
	s.stopOnError(s.finishPart())
	s.Host.AwaitCommit()
	return record.MaxTime
}

// End implements operator.Operator.
// It is not done until the last part is published, so that a job never finishes before its output is visible.
func (s *Sink) End(int) bool {
	s.stopOnError(s.finishPart())
	if len(s.Finished) > 0 {
		s.Host.AwaitCommit()
	}
	return len(s.Finished) == 0
}

// Close implements operator.Operator.
func (s *Sink) Close() error {
	if s.file == nil {
		return nil
	}
	return s.file.Close()
}

// GetExtension returns the file name extension for lines in the given format.
func GetExtension(format serde.Format) string {
	if format.IsJSONLines() {
		return ".jsonl"
	}
	return ".txt"
}
