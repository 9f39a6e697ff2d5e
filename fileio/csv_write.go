package fileio

import (
	"bytes"
	"encoding/csv"
	"slices"
	"strconv"
	"strings"

	"github.com/jszwec/csvutil"

	"github.com/millrace-go/millrace/internal/erased"
	"github.com/millrace-go/millrace/internal/graph"
	"github.com/millrace-go/millrace/internal/operator"
	"github.com/millrace-go/millrace/internal/operator/files"
	"github.com/millrace-go/millrace/topology"
)

// WriteCSV is [Write] for CSV files with a header, whose columns are the fields of the struct T. A cell that a
// spreadsheet would run as a formula gets an apostrophe before it: one that begins with '=', '+', '-', '@', a tab
// or a carriage return, and is not a number.
func WriteCSV[T any](in topology.Flow[T], dir string, options ...Option) topology.Sink {
	return addCSVSink(graph.GetRef(in).Port, dir, options)
}

func addCSVSink(port *graph.Port, dir string, options []Option) topology.Sink {
	columns := listColumns(port.Node.Job, port.Type.Go)
	return addSink(port, dir, func(c *operator.Context) (*files.Sink, func(erased.Pointer) error) {
		writer := new(rowWriter)
		writer.csv = csv.NewWriter(&writer.buffer)
		c.AddValidationError(writer.Write(slices.Clone(columns)))
		writer.header = bytes.Clone(writer.buffer.Bytes())
		sink := files.NewSink(c, applyOptions(files.Layout{Extension: ".csv", Header: writer.header}, options))
		encoder := csvutil.NewEncoder(writer)
		encoder.AutoHeader = false
		c.AddValidationError(encoder.Encode(port.Type.New())) // detects a field that cannot be encoded as text
		return sink, func(v erased.Pointer) error {
			if err := encoder.Encode(v); err != nil {
				return err
			}
			sink.Write(writer.buffer.Bytes())
			return nil
		}
	})
}

// rowWriter is a csvutil.Writer that retains only the last encoded row.
type rowWriter struct {
	buffer bytes.Buffer
	csv    *csv.Writer
	header []byte
}

func (w *rowWriter) Write(row []string) error {
	for i, cell := range row {
		if cell != "" && strings.IndexByte("=+-@\t\r", cell[0]) >= 0 && !isNegativeNumber(cell) {
			row[i] = "'" + cell
		}
	}
	w.buffer.Reset()
	err := w.csv.Write(row)
	w.csv.Flush()
	if err != nil {
		return err
	}
	// Quoting the first cell prevents ReadCSV from skipping the row as blank or as a repeated header.
	encoded := w.buffer.Bytes()
	if encoded[0] != '"' && (len(bytes.Trim(encoded, ",\n")) == 0 || bytes.Equal(encoded, w.header)) {
		rest := string(encoded[len(row[0]):])
		w.buffer.Reset()
		w.buffer.WriteString(`"` + row[0] + `"` + rest)
	}
	return nil
}

func isNegativeNumber(cell string) bool {
	_, err := strconv.ParseFloat(cell, 64)
	return err == nil && cell[0] == '-' && strings.Trim(cell, "0123456789.-+eE") == ""
}
