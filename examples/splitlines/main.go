// Splitlines parses lines such as "kitchen,21.5" from the topic "lines". It writes the good ones to "readings"
// and, through a side output, the bad ones to "bad-lines" with the reason.
//
//	go run ./examples/splitlines -dev -feed lines=examples/splitlines/lines.txt
package main

import (
	"math"
	"strconv"
	"strings"

	"github.com/millrace-go/millrace"
	"github.com/millrace-go/millrace/codec"
	"github.com/millrace-go/millrace/kafkaio"
	"github.com/millrace-go/millrace/topology"
)

type reading struct {
	Sensor  string  `json:"sensor"`
	Celsius float64 `json:"celsius"`
}

type badLine struct {
	Line   string `json:"line"`
	Reason string `json:"reason"`
}

const badLines topology.Tag[badLine] = "bad-lines"

func main() { millrace.Main("split-lines", build) }

func build(job *topology.Job) {
	readings := kafkaio.Read(job, "lines", codec.String).Process(parseReading)
	kafkaio.Write(readings, "readings", codec.JSON)
	kafkaio.Write(readings.Side(badLines), "bad-lines", codec.JSON)
}

func parseReading(c *topology.Context[reading]) func(string) error {
	reject := badLines.Bind(c)
	return func(line string) error {
		sensor, number, found := strings.Cut(line, ",")
		celsius, err := strconv.ParseFloat(strings.TrimSpace(number), 64)
		switch {
		case !found || sensor == "":
			reject(badLine{line, "not SENSOR,CELSIUS"})
		case err != nil || math.IsNaN(celsius) || math.IsInf(celsius, 0):
			reject(badLine{line, "not a number"})
		default:
			c.Emit(reading{sensor, celsius})
		}
		return nil
	}
}
