package main

import (
	"errors"
	"regexp"
	"strconv"
	"time"
)

type request struct {
	At     time.Time
	Path   string
	Status int
	Bytes  int64
}

func (r request) path() string    { return r.Path }
func (r request) time() time.Time { return r.At }

// logLine matches the Common Log Format, and the combined one that extends it.
var logLine = regexp.MustCompile(`^\S+ \S+ \S+ \[([^]]+)\] "[A-Z]+ ([^ ?"]+)[^"]*" (\d{3}) (\d{1,18}|-)(?: |$)`)

func parseRequest(line string) (r request, err error) {
	m := logLine.FindStringSubmatch(line)
	if m == nil {
		return r, errors.New("the line is not in the Common Log Format")
	}
	r.Path = m[2]
	r.Status, _ = strconv.Atoi(m[3])
	r.Bytes, _ = strconv.ParseInt(m[4], 10, 64) // "-" means none
	r.At, err = time.Parse("02/Jan/2006:15:04:05 -0700", m[1])
	return r, err
}
