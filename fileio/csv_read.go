package fileio

import (
	"bytes"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/jszwec/csvutil"

	"github.com/millrace-go/millrace/internal/erased"
	"github.com/millrace-go/millrace/internal/graph"
	"github.com/millrace-go/millrace/internal/operator"
	"github.com/millrace-go/millrace/internal/operator/files"
	"github.com/millrace-go/millrace/internal/record"
	"github.com/millrace-go/millrace/topology"
)

// ReadCSV is [Read] for CSV and TSV files with a header, whose columns are bound to the fields of the struct T by name:
// the field's own, or the one in its `csv:"name"` tag. Letter case, spaces, '_' and '-' are ignored, and other
// columns are skipped. Each field needs a column. An empty cell is an error for a number, unless the field is a
// pointer or is tagged omitempty.
//
// The separator is whichever of comma, semicolon, tab and '|' matches the header. If the header has a space after each,
// spaces there are not part of a cell. Title lines above the header, repeats of it and rows of empty cells are skipped.
//
// Numbers may have a decimal point or comma and thousands separators, and an integer may be written as 3.0. Times are in
// RFC 3339 or a form such as 2026-03-04 09:15:00+00. A row whose quotes, numbers or times are ambiguous is a failure that
// names the [CSVOption] that resolves it. For other forms, give the field a type with an UnmarshalText method.
func ReadCSV[T any](job *topology.Job, glob string, options ...CSVOption) topology.Stream[T] {
	var stream topology.Stream[T]
	graph.Bind(&stream, addCSVSource(job, glob, erased.TypeFor[T](), options))
	return stream
}

func addCSVSource(job *topology.Job, glob string, rowType *erased.Type, options []CSVOption) *graph.Node {
	schema := &csvSchema{rowType: rowType.Go, columns: listColumns((*graph.Job)(job), rowType.Go)}
	for _, option := range options {
		option.apply(&schema.csvConfig)
	}
	schema.classifyColumns()
	source := &files.Source{
		Glob:          glob,
		FindSeparator: schema.findSeparator,
		DescribeRows:  schema.inferDecimalMarks,
		LiteralQuotes: schema.quoting == literalQuotes,
	}
	return addSource(job, source, rowType, func(*operator.Context) operator.RecordDecoder {
		var (
			header  *record.Header
			decoder *rowDecoder
			row     = rowType.New()
		)
		return func(r *record.Record) (erased.Pointer, error) {
			if header != &r.Headers[0] {
				header = &r.Headers[0]
				decoder = newRowDecoder(schema, header.Key, header.Value, r.Headers[1].Value)
			}
			rowType.Clear(row)
			return row, decoder.decode(r.Value, row)
		}
	})
}

// rowDecoder decodes the rows of one file.
type rowDecoder struct {
	schema   *csvSchema
	splitter rowSplitter
	// These have an element for each of the file's columns.
	names         []string
	kinds         []cellKind
	numberFormats []numberFormat

	cells      []string
	normalized cellSource
	binder     *csvutil.Decoder
}

func newRowDecoder(schema *csvSchema, separator string, header, decimalMarks []byte) *rowDecoder {
	d := &rowDecoder{schema: schema}
	d.splitter, d.names = schema.parseHeader(string(header), separator)
	d.numberFormats = schema.newNumberFormats(separator, d.names, decimalMarks)
	for _, name := range d.names {
		d.kinds = append(d.kinds, schema.kinds[name])
	}
	d.normalized.cells = make([]string, len(d.names))
	d.binder, _ = csvutil.NewDecoder(&d.normalized, d.names...) // it fails only with no header
	d.binder.WithUnmarshalers(csvutil.UnmarshalFunc(func(cell []byte, t *time.Time) (err error) {
		*t, err = schema.parseTime(string(cell))
		return err
	}))
	return d
}

// decode stores a row in the struct that v points to.
func (d *rowDecoder) decode(data []byte, v any) error {
	if !utf8.Valid(data) {
		return errors.New("the row is not UTF-8; save the file in that encoding")
	}
	if bytes.IndexByte(data, 0) >= 0 {
		return errors.New("the row has a NUL byte, so it is not text")
	}
	row := string(data)
	hasInferredQuotes := d.splitter.quoting == inferredQuotes && strings.Contains(row, `"`)
	if hasInferredQuotes {
		if err := d.checkMergedLines(row); err != nil {
			return err
		}
	}
	cells, err := d.splitter.split(d.cells[:0], row)
	if err != nil {
		return err
	}
	d.cells = cells
	err = d.bindCells(cells, v)
	if hasInferredQuotes && errors.Is(err, errCellCount) {
		return fmt.Errorf("%w%s", err, literalQuotesHint)
	}
	return err
}

// checkMergedLines returns an error if a row spans lines that would be rows if quotes were ordinary characters.
func (d *rowDecoder) checkMergedLines(row string) error {
	if !strings.ContainsAny(row, "\r\n") {
		return nil
	}
	lines := strings.FieldsFunc(row, func(r rune) bool { return r == '\r' || r == '\n' })
	// Without tabs or a typed column, any text with a separator parses as a row. The error then requires more than
	// two lines, all of which parse.
	hasEvidence := d.splitter.separator == "\t" || slices.ContainsFunc(d.kinds, func(k cellKind) bool { return k != verbatimCell })
	if !hasEvidence && len(lines) <= 2 {
		return nil
	}
	for i, line := range lines {
		isInner := i > 0 && i < len(lines)-1
		if (!isInner || !hasEvidence) && !d.couldBeRow(line) {
			return nil
		}
	}
	return fmt.Errorf("a quoted cell spans %d lines that could be rows; pass fileio.LiteralQuotes() to read them as rows, or fileio.StandardQuotes() to read them as one", len(lines))
}

func (d *rowDecoder) couldBeRow(line string) bool {
	cells := d.splitter.splitLiterally(nil, line)
	// Text within a cell often has commas, but rarely tabs, so the cell count alone is sufficient only for tabs.
	if d.splitter.separator == "\t" && len(cells) >= len(d.names) {
		return true
	}
	return d.bindCells(cells, reflect.New(d.schema.rowType).Interface()) == nil
}

var errCellCount = errors.New("wrong number of cells")

func (d *rowDecoder) bindCells(cells []string, v any) error {
	cells = trimEmptyCells(cells, len(d.names))
	if len(cells) != len(d.names) {
		return fmt.Errorf("%w: the row has %d cells, and the header has %d", errCellCount, len(cells), len(d.names))
	}
	for i, cell := range cells {
		var err error
		d.normalized.cells[i], err = d.normalizeCell(i, cell)
		if err != nil {
			return newCellError(d.names[i], cell, err)
		}
	}
	err := d.binder.Decode(v)
	decodeErr, ok := errors.AsType[*csvutil.DecodeError](err)
	if !ok {
		return err
	}
	err = decodeErr.Err
	if typeErr, ok := errors.AsType[*csvutil.UnmarshalTypeError](err); ok {
		err = fmt.Errorf("it is not a valid %v", typeErr.Type)
	}
	return newCellError(decodeErr.Field, cells[slices.Index(d.names, decodeErr.Field)], err)
}

func (d *rowDecoder) normalizeCell(index int, cell string) (string, error) {
	kind := d.kinds[index]
	if kind == verbatimCell {
		return cell, nil
	}
	cell = strings.TrimSpace(cell)
	switch {
	case kind == boolCell:
		return normalizeBool(cell), nil
	case kind.isNumber():
		return d.numberFormats[index].normalize(cell, kind)
	}
	return cell, nil
}

func newCellError(column, cell string, err error) error {
	return fmt.Errorf("column %q holds %.200q: %w", column, cell, err)
}
