// Wordcount reads lines of text from the topic "lines", and writes each word's running count to "counts".
//
//	go run ./examples/wordcount -dev -feed lines=README.md
package main

import (
	"strings"

	"github.com/millrace-go/millrace"
	"github.com/millrace-go/millrace/codec"
	"github.com/millrace-go/millrace/kafkaio"
	"github.com/millrace-go/millrace/topology"
)

func main() {
	millrace.Main("word-count", func(job *topology.Job) {
		counts := kafkaio.Read(job, "lines", codec.String).FlatMap(strings.FieldsSeq).KeyBy(strings.ToLower).Count()
		kafkaio.Write(counts, "counts", codec.JSON)
	})
}
