package main

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"github.com/millrace-go/millrace/cmd/millrace/internal/inspect"
	"github.com/millrace-go/millrace/internal/plan"
	"github.com/millrace-go/millrace/internal/record"
	"github.com/millrace-go/millrace/internal/runtime/diagnosis"
	"github.com/millrace-go/millrace/internal/runtime/kafkajob"
)

func newStatusCommand(c *connection) *cobra.Command {
	return &cobra.Command{
		Use:   "status JOB",
		Short: "Show a job's instances, tasks, lag and watermarks",
		Long: `Show a job's instances and tasks, their lag in records, their watermarks, the source partition that
holds back the watermark, and the cause of each stall. It reads only from Kafka, so it also works while the job is stopped.`,
		Args:              checkArgCount,
		ValidArgsFunction: c.completeArgs(listJobNames),
		RunE:              c.withCluster(runStatus),
	}
}

type jobStatus struct {
	*kafkajob.Status
	HeldBy []inspect.WatermarkHolder `json:"heldBy"`
}

func runStatus(cmd *cobra.Command, client cluster, args []string) error {
	m, err := readManifestOrStalls(cmd, client, args[0])
	if err != nil {
		return err
	}
	s, err := diagnosis.ReadStatus(cmd.Context(), func(ctx context.Context) (*kafkajob.Status, error) {
		return client.ReadStatus(ctx, args[0], m)
	})
	if err != nil {
		return err
	}
	return printResult(cmd, jobStatus{s, inspect.FindWatermarkHolders(s, m)}, printStatus)
}

// manifestTimeout is how long status waits for the manifest before it shows the stalls alone.
const manifestTimeout = 5 * time.Second

type stallReport struct {
	Job    string                    `json:"job"`
	Stalls map[string]kafkajob.Stall `json:"stalls"` // by task
}

// readManifestOrStalls prints the job's stalls if the manifest cannot be fetched, since the cause of a stall may also block that fetch.
func readManifestOrStalls(cmd *cobra.Command, client cluster, job string) (*plan.Manifest, error) {
	for timeout := manifestTimeout; ; timeout *= 2 {
		ctx, cancel := context.WithTimeout(cmd.Context(), timeout)
		m, _, err := client.LoadManifest(ctx, job)
		cancel()
		if !errors.Is(err, context.DeadlineExceeded) || cmd.Context().Err() != nil {
			return m, err
		}
		stalls, err := client.ReadStalls(cmd.Context(), job)
		if err != nil {
			return nil, fmt.Errorf("reading the heartbeats of job %q: %w", job, err)
		}
		if len(stalls) == 0 {
			continue
		}
		err = printResult(cmd, stallReport{job, stalls}, func(w *bufio.Writer, r stallReport) {
			for _, id := range slices.Sorted(maps.Keys(r.Stalls)) {
				printStall(w, id, r.Stalls[id], time.Now().UnixMilli())
			}
		})
		return nil, cmp.Or(err, fmt.Errorf("the manifest of job %q could not be fetched in %v, so only its stalls are shown", job, timeout))
	}
}

func printStall(w *bufio.Writer, taskID string, stall kafkajob.Stall, now int64) {
	duration := (time.Duration(now-stall.Since) * time.Millisecond).Round(time.Second)
	summary := "makes no progress"
	if stall.Cause == diagnosis.BlockedOutput {
		summary = "has a blocked output"
	}
	fmt.Fprintf(w, "Task %s %s (%s%s): %s.\n",
		escapeControls(taskID), summary, escapeControls(string(stall.Cause)), textIf(duration > 0,
			", "+duration.String()), escapeControls(stall.Detail))
}

func printStatus(w *bufio.Writer, s jobStatus) {
	if len(s.Instances) == 0 {
		fmt.Fprintf(w, "Job %q is not running.\n", s.Job)
	} else {
		fmt.Fprintf(w, "Job %q has %s, and its group is %s.\n\n", s.Job, formatCount(int64(len(s.Instances)), "instance"),
			escapeControls(s.Group))
	}
	printTable(w, s.Instances, "INSTANCE,HOST,RACK,URL,TASKS,WARMING,STANDBY,NOTE", formatInstanceCells)
	var tasks []taskRow
	for _, stage := range s.Stages {
		for p, t := range stage.Tasks {
			tasks = append(tasks, taskRow{record.TaskID{Stage: stage.Name, Partition: int32(p)}, t})
		}
	}
	fmt.Fprintln(w)
	printTable(w, tasks, "TASK,INSTANCE,LAG,IN,OUT,FAILED,LATE,WATERMARK,NOTE", func(t taskRow) []string {
		return formatTaskCells(s.Status, t)
	})
	stalls := map[record.TaskID]*kafkajob.Stall{}
	for _, t := range tasks {
		if formatStallNote(s.Status, t.Stall) == "" {
			continue
		}
		if len(stalls) == 0 {
			fmt.Fprintln(w)
		}
		stalls[t.TaskID] = t.Stall
		printStall(w, t.String(), *t.Stall, s.At)
	}
	for _, h := range s.HeldBy {
		stall := stalls[record.TaskID{Stage: h.Stage, Partition: h.Partition}]
		isStalled := stall != nil && stall.Cause != diagnosis.BlockedOutput
		fmt.Fprintf(w, "\nEvent time in %s is held back by %s.\n", escapeControls(strings.Join(h.HeldStages, ", ")),
			describeHolder(h, isStalled))
	}
}

type taskRow struct {
	record.TaskID
	kafkajob.TaskStatus
}

func formatInstanceCells(m kafkajob.Member) []string {
	note := cmp.Or(
		textIf(m.Unresponsive, "not responding"),
		textIf(m.Leaving, "leaving"),
		textIf(m.Waiting, "waiting for another release to stop"))
	return []string{
		m.ID, m.Host, m.Rack, m.URL,
		strconv.Itoa(len(m.Active)), formatNonZero(int64(len(m.Warming))), formatNonZero(int64(len(m.Standby))),
		note,
	}
}

func formatTaskCells(s *kafkajob.Status, t taskRow) []string {
	lag := textIf(t.LagEstimated, "~") + humanize.Comma(t.Lag)
	if t.LagUnknown {
		lag = "unknown"
	}
	watermark := cmp.Or(formatOptionalTime(t.Watermark), textIf(t.HasEventTime, "none yet"))
	note := cmp.Or(formatStallNote(s, t.Stall), textIf(t.Ended, "ended"), textIf(t.Idle, "idle"))
	return []string{
		t.String(), t.Instance, lag,
		formatNonZero(t.In), formatNonZero(t.Out), formatNonZero(t.Failed), formatNonZero(t.Late),
		watermark, note,
	}
}

// formatStallNote is empty for a job that is not running, since none of its tasks has an owner.
func formatStallNote(s *kafkajob.Status, stall *kafkajob.Stall) string {
	if stall == nil || len(s.Instances) == 0 {
		return ""
	}
	return "stalled: " + string(stall.Cause)
}

func describeHolder(h inspect.WatermarkHolder, isStalled bool) string {
	subject := fmt.Sprintf("topic %q partition %d", h.Topic, h.Partition)
	watermarkText := "has no watermark yet"
	reason := "has nothing more to read"
	if h.Topic == "" {
		subject = "task " + record.TaskID{Stage: h.Stage, Partition: h.Partition}.String()
	}
	if h.Watermark != nil {
		watermarkText = "is at " + formatTime(*h.Watermark)
	}
	switch {
	case isStalled:
		reason = "is stalled"
	case h.IsIdle:
		reason = "is idle"
	case h.Lag > 0:
		reason = "is " + formatCount(h.Lag, "record") + " behind"
	}
	return fmt.Sprintf("%s, which %s and %s", subject, watermarkText, reason)
}

// textIf returns text if condition is true, and otherwise "".
func textIf(condition bool, text string) string {
	if condition {
		return text
	}
	return ""
}

func formatNonZero(n int64) string { return textIf(n != 0, humanize.Comma(n)) }
