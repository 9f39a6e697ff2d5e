package main

import (
	"bufio"
	"cmp"
	"context"
	"fmt"
	"hash/maphash"
	"maps"
	"slices"

	"github.com/spf13/cobra"

	"github.com/millrace-go/millrace/cmd/millrace/internal/inspect"
	"github.com/millrace-go/millrace/internal/record"
	"github.com/millrace-go/millrace/internal/runtime/kafkajob"
	"github.com/millrace-go/millrace/internal/transport/kafka/admin"
)

type deadLettersCommand struct {
	recordFormatFlags
	shouldReplay, includesReplayed bool
	operator, topic                string
	offsets                        []int64
	limit                          uint
	// newestOffsets maps the hashRecord of each source record to the offset of its last dead letter. Only --again sets it.
	newestOffsets map[uint64]int64
}

func newDeadLettersCommand(c *connection) *cobra.Command {
	d := new(deadLettersCommand)
	cmd := &cobra.Command{
		Use:   "dead-letters JOB",
		Short: "List a job's dead letters, or replay them",
		Long: `List a job's dead letters, oldest first.

With --replay, write them back to their source topics, with their keys, headers and timestamps, after
a summary and a confirmation prompt. Each is replayed once, unless you add --again. A dead letter
that holds an operator's input, as after a repartition or a branch, cannot be replayed.`,
		Example: `  millrace dead-letters billing --step parse
  millrace dead-letters billing --replay --topic orders`,
		Args:              checkArgCount,
		ValidArgsFunction: c.completeArgs(listJobNames),
		RunE:              c.withCluster(d.run),
	}
	d.addReadFlags(cmd)
	f := cmd.Flags()
	f.BoolVar(&d.shouldReplay, "replay", false, "write the dead letters back to their source topics")
	f.BoolVar(&d.includesReplayed, "again", false, "with --replay, include dead letters that were replayed before")
	f.StringVar(&d.operator, "step", "", "only the dead letters of the operator with this `name`")
	f.StringVar(&d.topic, "topic", "", "only the dead letters from the source topic with this `name`")
	f.Int64SliceVar(&d.offsets, "offset", nil, "only the dead letters at these `offsets`, as they are listed")
	f.UintVar(&d.limit, "limit", 0, "the maximum `number` of dead letters to list or replay")
	addYesFlag(cmd)
	return cmd
}

func (d *deadLettersCommand) matches(deadLetter *inspect.DeadLetter) bool {
	return (d.operator == "" || deadLetter.Operator == d.operator) &&
		(d.topic == "" || deadLetter.Origin.Topic == d.topic) &&
		(d.offsets == nil || slices.Contains(d.offsets, deadLetter.Offset))
}

func (d *deadLettersCommand) run(cmd *cobra.Command, client cluster, args []string) error {
	if d.includesReplayed && !d.shouldReplay {
		return usageErrorf("--again requires --replay")
	}
	if d.shouldReplay {
		if err := client.FinishReplayRewrites(cmd.Context(), args[0]); err != nil {
			return err
		}
	}
	deadLetters, err := client.OpenDeadLetters(cmd.Context(), args[0])
	if err != nil {
		return err
	}
	if d.shouldReplay {
		return d.replayMatches(cmd, deadLetters, args[0])
	}
	return d.printMatches(cmd, client, deadLetters, args[0])
}

func (d *deadLettersCommand) printMatches(cmd *cobra.Command, client cluster, deadLetters *kafkajob.DeadLetterLog, job string) error {
	keys, values, err := d.newDecoders(client)
	if err != nil {
		return err
	}
	out := newPrinter(cmd, printDeadLetter)
	totalCount := int64(0)
	listedCount := uint(0)
	err = deadLetters.ForEach(cmd.Context(), func(r *record.Record, isReplayed bool) error {
		deadLetter := inspect.ParseDeadLetter(r, isReplayed)
		totalCount++
		if !d.matches(deadLetter) {
			return nil
		}
		if err := deadLetter.Decode(keys, values); err != nil {
			return err
		}
		err := out.print(deadLetter)
		listedCount++
		if err == nil && listedCount == d.limit {
			return admin.ErrStopScan
		}
		return err
	})
	if err == nil && listedCount == 0 {
		fmt.Fprintf(cmd.ErrOrStderr(), "Job %q has %s%s.\n", job, formatCount(totalCount, "dead letter"),
			textIf(totalCount > 0, ", and none matches"))
	}
	return cmp.Or(out.Flush(), err)
}

func printDeadLetter(w *bufio.Writer, deadLetter *inspect.DeadLetter) {
	position := record.Position{Topic: deadLetter.Origin.Topic, Index: deadLetter.Origin.Partition, Offset: deadLetter.Origin.Offset}.String()
	if deadLetter.Origin.File != "" {
		position = fmt.Sprintf("file %q line %d", deadLetter.Origin.File, deadLetter.Origin.Line)
	}
	origin := textIf(deadLetter.Origin.Topic != "" || deadLetter.Origin.File != "", ", "+position)
	note := cmp.Or(textIf(deadLetter.IsReplayed, " (replayed)"), textIf(deadLetter.SourceRecord() == nil, " (cannot be replayed)"))
	fmt.Fprintf(w, "%d  %s  step %q%s%s\n",
		deadLetter.Offset, formatTime(deadLetter.Time), deadLetter.Operator, origin, note)
	printField := func(label, text string) {
		if text != "" {
			fmt.Fprintf(w, "    %-8s %s\n", label, escapeControls(text))
		}
	}
	printField("reason", deadLetter.Reason)
	printField("key", deadLetter.Key.String())
	printField("value", cmp.Or(deadLetter.Value.String(), textIf(deadLetter.Value.Bytes == nil, "(tombstone)")))
	for _, h := range deadLetter.Headers {
		printField("header", h.Key+"="+h.Value.String())
	}
	printField("problem", deadLetter.Problem)
}

// replaySummary counts the matching dead letters of a replay, by outcome.
type replaySummary struct {
	Job      string           `json:"job"`
	Replayed int64            `json:"replayed"`
	Topics   map[string]int64 `json:"topics"`
	// ReplayedBefore and Unreplayable count the dead letters that were skipped.
	ReplayedBefore int64 `json:"replayedBefore"`
	Unreplayable   int64 `json:"unreplayable"`

	lastOffset int64 // of the last dead letter that was selected
}

// selectForReplay returns the record to write for deadLetter, or nil if it is skipped, and counts it in summary.
func (d *deadLettersCommand) selectForReplay(summary *replaySummary, deadLetter *inspect.DeadLetter) *record.Outgoing {
	isLimitReached := d.limit > 0 && uint(summary.Replayed) == d.limit
	if !d.matches(deadLetter) || isLimitReached {
		return nil
	}
	original := deadLetter.SourceRecord()
	if original == nil {
		summary.Unreplayable++
		return nil
	}
	// If a replayed record failed again, its later dead letter supersedes this one.
	if deadLetter.IsReplayed && (!d.includesReplayed || d.newestOffsets[hashRecord(original)] > deadLetter.Offset) {
		summary.ReplayedBefore++
		return nil
	}
	summary.Topics[original.Topic]++
	summary.Replayed++
	summary.lastOffset = deadLetter.Offset
	return original
}

var recordHashSeed = maphash.MakeSeed()

// hashRecord returns the same hash for a record and for its replayed copy.
func hashRecord(o *record.Outgoing) uint64 {
	return maphash.Comparable(recordHashSeed, [4]string{o.Topic, string(o.Key), string(o.Value), fmt.Sprint(o.Time)})
}

func (d *deadLettersCommand) indexNewestOffsets(ctx context.Context, deadLetters *kafkajob.DeadLetterLog) error {
	d.newestOffsets = map[uint64]int64{}
	return deadLetters.ForEach(ctx, func(r *record.Record, isReplayed bool) error {
		if original := inspect.ParseDeadLetter(r, isReplayed).SourceRecord(); original != nil {
			d.newestOffsets[hashRecord(original)] = r.Offset
		}
		return nil
	})
}

// replayMatches scans the dead letters once to print a preview, prompts for confirmation, and scans again to replay them.
func (d *deadLettersCommand) replayMatches(cmd *cobra.Command, deadLetters *kafkajob.DeadLetterLog, job string) error {
	if d.includesReplayed {
		if err := d.indexNewestOffsets(cmd.Context(), deadLetters); err != nil {
			return err
		}
	}
	preview := replaySummary{Job: job, Topics: map[string]int64{}}
	err := deadLetters.ForEach(cmd.Context(), func(r *record.Record, isReplayed bool) error {
		d.selectForReplay(&preview, inspect.ParseDeadLetter(r, isReplayed))
		return nil
	})
	if err != nil {
		return err
	}
	out := getMessageWriter(cmd)
	topics := slices.Sorted(maps.Keys(preview.Topics))
	if preview.ReplayedBefore > 0 {
		fmt.Fprintf(out, "Skipping %s replayed before; --again includes those that have not failed since.\n",
			formatCount(preview.ReplayedBefore, "dead letter"))
	}
	if preview.Unreplayable > 0 {
		fmt.Fprintf(out, "Skipping %s with an operator's input or a line of a file instead of a source record.\n",
			formatCount(preview.Unreplayable, "dead letter"))
	}
	if preview.Replayed == 0 {
		return printResultf(cmd, preview, "There is nothing to replay.")
	}
	fmt.Fprintln(out, "This writes dead letters to these topics, where every consumer will see them again:")
	for _, topic := range topics {
		fmt.Fprintf(out, "  %q  %s\n", topic, formatCount(preview.Topics[topic], "record"))
	}
	if err := confirmJobName(cmd, job); err != nil {
		return err
	}
	result := replaySummary{Job: job, Topics: map[string]int64{}}
	committedCount, err := deadLetters.Replay(cmd.Context(), topics, func(r *record.Record, isReplayed bool) *record.Outgoing {
		// If a concurrent replay has handled some of the preview, --limit must not select dead letters beyond it.
		if d.limit > 0 && r.Offset > preview.lastOffset {
			return nil
		}
		return d.selectForReplay(&result, inspect.ParseDeadLetter(r, isReplayed))
	})
	if err != nil {
		return fmt.Errorf("%w; replayed %s, which another --replay will skip", err, formatCount(committedCount, "dead letter"))
	}
	return printResultf(cmd, result, "Replayed %s.", formatCount(result.Replayed, "letter"))
}
