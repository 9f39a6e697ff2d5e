package diagnosis

import (
	"log/slog"
	"time"

	"github.com/millrace-go/millrace/internal/record"
	"github.com/millrace-go/millrace/internal/runtime/kafkajob"
)

// A task's warning is repeated after repeatInterval, or after StallThreshold if its cause has changed.
const repeatInterval = 30 * time.Second

// StallLog writes rate-limited lines about stalls.
type StallLog struct {
	Logger *slog.Logger
	warned map[record.TaskID]warning
}

type warning struct {
	at    time.Time
	cause kafkajob.StallCause
}

// Update logs the stalls that are new or due again, and those that have ended. errs has any error behind a stall.
func (l *StallLog) Update(now time.Time, stalls map[record.TaskID]kafkajob.Stall, errs map[record.TaskID]error) {
	warned := map[record.TaskID]warning{}
	for id, stall := range stalls {
		last, hasWarned := l.warned[id]
		elapsed := now.Sub(last.at)
		if !hasWarned || elapsed >= repeatInterval || elapsed >= StallThreshold && stall.Cause != last.cause {
			last = warning{now, stall.Cause}
			attributes := []any{"task", id.String(), "cause", string(stall.Cause), "detail", stall.Detail, "duration", now.Sub(time.UnixMilli(stall.Since)).Round(time.Second)}
			if err := errs[id]; err != nil {
				attributes = append(attributes, "error", err)
			}
			message := "a task has input and makes no progress"
			if stall.Cause == BlockedOutput {
				message = "an output of the job is blocked"
			}
			l.Logger.Warn(message, attributes...)
		}
		warned[id] = last
	}
	for id := range l.warned {
		if _, isStalled := stalls[id]; !isStalled {
			l.Logger.Info("a task is no longer stalled on this instance", "task", id.String())
		}
	}
	l.warned = warned
}
