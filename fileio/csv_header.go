package fileio

import (
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/jszwec/csvutil"

	"github.com/millrace-go/millrace/internal/graph"
	"github.com/millrace-go/millrace/internal/operator/files"
)

func listColumns(job *graph.Job, rowType reflect.Type) []string {
	columns, err := csvutil.Header(reflect.Zero(rowType).Interface(), "")
	if err == nil && (len(columns) == 0 || rowType.Kind() != reflect.Struct) {
		err = errors.New("it is not a struct with exported fields")
	}
	if err != nil {
		job.AddValidationError("%v cannot be a row of CSV: %w", rowType, err)
	}
	return columns
}

// csvSchema describes the columns that ReadCSV expects in every file.
type csvSchema struct {
	csvConfig
	rowType reflect.Type
	columns []string
	kinds   map[string]cellKind // by column
}

// classifyColumns finds each column's Go type by decoding one cell, since csvutil exposes its binding only to Map.
func (s *csvSchema) classifyColumns() {
	s.kinds = map[string]cellKind{}
	for _, column := range s.columns {
		decoder, _ := csvutil.NewDecoder(&cellSource{cells: []string{"0"}}, column) // it fails only with no header
		decoder.Map = func(cell, _ string, zero any) string {
			s.kinds[column] = classifyCell(reflect.TypeOf(zero))
			return cell
		}
		_ = decoder.Decode(reflect.New(s.rowType).Interface())
	}
}

// cellSource is a csvutil.Reader of one row.
type cellSource struct{ cells []string }

func (s *cellSource) Read() ([]string, error) { return s.cells, nil }

var ignoredNameCharacters = strings.NewReplacer(" ", "", "_", "", "-", "", "\u00a0", "")

// parseHeader returns the splitter of a file's rows, and its header's names. Those that match a column are spelled as
// the column is.
func (s *csvSchema) parseHeader(header, separator string) (rowSplitter, []string) {
	paddedCount := strings.Count(header, separator+" ")
	// Tabs are white space too, so trimming would remove their empty cells.
	isPadded := paddedCount > 0 && paddedCount == strings.Count(header, separator) && separator != "\t"
	splitter := rowSplitter{separator: separator, quoting: s.quoting, isPadded: isPadded}
	names, _ := splitter.split(nil, header) // a malformed line names no column
	for i, name := range names {
		j := slices.IndexFunc(s.columns, func(column string) bool {
			return strings.EqualFold(ignoredNameCharacters.Replace(column), ignoredNameCharacters.Replace(name))
		})
		if j >= 0 && !slices.Contains(s.columns, name) {
			names[i] = s.columns[j]
		}
	}
	return splitter, trimEmptyCells(names, 0)
}

// trimEmptyCells removes the empty cells beyond minLength that separators at the end of a line produce.
func trimEmptyCells(cells []string, minLength int) []string {
	for len(cells) > minLength && cells[len(cells)-1] == "" {
		cells = cells[:len(cells)-1]
	}
	return cells
}

// findSeparator returns the separator with which a line names every column once.
func (s *csvSchema) findSeparator(line []byte) (byte, error) {
	if !utf8.Valid(line) {
		return 0, fmt.Errorf("%w, as it is not UTF-8; save the file in that encoding", files.ErrNoHeader)
	}
	var (
		bestSeparator byte
		names         []string
		missing       = s.columns
	)
	for _, separator := range []byte(files.Separators) {
		_, bound := s.parseHeader(string(line), string(separator))
		unbound := slices.DeleteFunc(slices.Clone(s.columns), func(column string) bool { return slices.Contains(bound, column) })
		if len(unbound) < len(missing) {
			bestSeparator = separator
			names = bound
			missing = unbound
		}
	}
	switch {
	case bestSeparator == 0:
		return 0, fmt.Errorf("%w, as it names none of the columns %q", files.ErrNoHeader, s.columns)
	case len(missing) > 0:
		return 0, fmt.Errorf("the header has no column for %q; its columns are %q", missing, names)
	}
	for i, name := range names {
		if slices.Contains(s.columns, name) && slices.Contains(names[:i], name) {
			return 0, fmt.Errorf("the header has two columns for %q; rename one", name)
		}
	}
	return bestSeparator, nil
}

// The decimal marks that inferDecimalMarks reports, besides '.' and ','.
const (
	unknownMark     = '?'
	conflictingMark = '!'
)

// inferDecimalMarks returns one byte for each of a file's columns: the decimal mark that its sampled cells have.
func (s *csvSchema) inferDecimalMarks(header []byte, separator byte, sample [][]byte) []byte {
	splitter, names := s.parseHeader(string(header), string(separator))
	marks := slices.Repeat([]byte{unknownMark}, len(names))
	for _, row := range sample {
		cells, _ := splitter.split(nil, string(row)) // a malformed row fails when it is read
		cells = trimEmptyCells(cells, len(names))
		if len(cells) != len(names) {
			continue
		}
		for i, cell := range cells {
			if s.kinds[names[i]].isNumber() && strings.ContainsAny(cell, ".,") {
				marks[i] = mergeMarks(marks[i], detectDecimalMark(strings.TrimSpace(cell)))
			}
		}
	}
	return marks
}

func mergeMarks(a, b byte) byte {
	switch {
	case b == 0, b == unknownMark, a == b:
		return a
	case a == unknownMark:
		return b
	}
	return conflictingMark
}

// newNumberFormats returns each column's format, given the result of inferDecimalMarks.
func (s *csvSchema) newNumberFormats(separator string, names []string, marks []byte) []numberFormat {
	fileMark := byte(unknownMark)
	for _, mark := range marks {
		fileMark = mergeMarks(fileMark, mark)
	}
	assumed := fileMark
	// Semicolons are the separator of the locales that have a decimal comma.
	if fileMark == unknownMark && separator != ";" {
		assumed = '.'
	}
	formats := make([]numberFormat, len(marks))
	for i, mark := range marks {
		formats[i] = numberFormat{required: s.decimalMark, assumed: assumed}
		// A column of integers rarely shows a decimal mark of its own.
		if mark == unknownMark && s.kinds[names[i]] == integerCell {
			mark = fileMark
		}
		if mark == '.' || mark == ',' {
			formats[i].inferred = mark
		}
	}
	return formats
}
