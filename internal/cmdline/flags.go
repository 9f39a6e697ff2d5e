package cmdline

import (
	"cmp"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"io"
	"log/slog"
	"slices"
	"strconv"
	"strings"

	"github.com/peterbourgon/ff/v3"

	"github.com/millrace-go/millrace/internal/dev/broker"
	"github.com/millrace-go/millrace/internal/plan"
	"github.com/millrace-go/millrace/internal/runtime/instance"
	"github.com/millrace-go/millrace/internal/suggest"
)

// command is a parsed command line.
type command struct {
	extensions    Extensions
	config        instance.Config
	isDev         bool
	feeds         []broker.Feed
	savePlanPath  string
	checkPlanPath string
	// renderPlan is set by -plan, which prints the plan in place of running the job.
	renderPlan func(plan.Outline) string
	logLevel   *slog.Level // nil if -log-level is not given
}

var planRenderers = map[string]func(plan.Outline) string{
	"text":    plan.Outline.Text,
	"mermaid": plan.Outline.Mermaid,
	"json": func(outline plan.Outline) string {
		encoded, _ := json.MarshalIndent(outline, "", "  ") // strings and integers cannot fail
		return string(encoded) + "\n"
	},
}

func (c *command) usesPlanFile() bool { return c.savePlanPath != "" || c.checkPlanPath != "" }

// parse fills c from args and the environment, validates it, and applies the log level.
func (c *command) parse(fs *flag.FlagSet, args []string, getConfig func() instance.Config) error {
	c.registerFlags(fs)
	if err := parseFlags(fs, args); err != nil {
		return err
	}
	c.config = getConfig()
	if err := c.checkPositionalArgs(args, fs.Args()); err != nil {
		return err
	}
	if err := c.checkFlagConflicts(); err != nil {
		return err
	}
	if err := c.config.WithDefaults().Validate(); err != nil {
		return err
	}
	// The default logger writes to standard error, unless the program has set another.
	switch {
	case c.logLevel != nil:
		slog.SetLogLoggerLevel(*c.logLevel)
	case c.isDev:
		slog.SetLogLoggerLevel(slog.LevelWarn)
	}
	return nil
}

// registerFlags adds the flags that are not part of millrace.Config.
func (c *command) registerFlags(fs *flag.FlagSet) {
	fs.BoolVar(&c.isDev, "dev", false, "run on a temporary in-process broker, and print the output")
	fs.Func("feed", "with -dev, send each line of a file to a topic and exit when all are processed, "+
		"as `TOPIC=FILE` (repeatable; - is standard input)", c.addFeed)
	fs.Func("plan", "print the job's stages and operators in this `format` and exit: text, mermaid or json", c.setPlanFormat)
	fs.StringVar(&c.savePlanPath, "save-plan", "", "write what the job stores to this `file` and exit, for a later release's -check-plan")
	fs.StringVar(&c.checkPlanPath, "check-plan", "",
		"check, without a cluster, that the job can take over from the release saved in this `file`, and exit")
	fs.Func("log-level", "the minimum `level` logged: debug, info, warn or error (default info, or warn with -dev)", c.setLogLevel)
}

func (c *command) addFeed(value string) error {
	topic, file, _ := strings.Cut(value, "=")
	if topic == "" || file == "" {
		return errors.New("give TOPIC=FILE")
	}
	if file == "-" && slices.ContainsFunc(c.feeds, func(f broker.Feed) bool { return f.File == "-" }) {
		return errors.New("standard input can feed only one topic; give the others a file")
	}
	c.feeds = append(c.feeds, broker.Feed{Topic: topic, File: file})
	return nil
}

func (c *command) setPlanFormat(format string) error {
	c.renderPlan = planRenderers[format]
	if c.renderPlan == nil {
		return errors.New("give text, mermaid or json")
	}
	return nil
}

func (c *command) setLogLevel(name string) error {
	c.logLevel = new(slog.Level)
	if err := c.logLevel.UnmarshalText([]byte(name)); err != nil {
		return errors.New("give debug, info, warn or error")
	}
	return nil
}

// checkPositionalArgs rejects positional arguments that indicate a mistake. Parsing stops at the first one, so any
// flags after it would be ignored.
func (c *command) checkPositionalArgs(args, positional []string) error {
	hasTerminator := slices.Contains(args, "--")
	for _, arg := range positional {
		isBool := arg == "true" || arg == "false"
		isIgnoredFlag := len(arg) > 1 && arg[0] == '-' && !hasTerminator
		if len(c.feeds) > 0 || isBool || isIgnoredFlag {
			return fmt.Errorf("the argument %s is not a flag; put flags first, repeat a flag for each value, and write a switch as -name=false",
				describeArg(args, len(args)-len(positional)))
		}
	}
	return nil
}

// describeArg quotes args[index], unless it may be the remainder of a secret that contains a space.
func describeArg(args []string, index int) string {
	preceding := strings.Join(args[max(index-2, 0):index], " ")
	if strings.Contains(preceding, "-password") || strings.Contains(preceding, "-token") {
		return "after the secret"
	}
	return strconv.Quote(args[index])
}

func (c *command) checkFlagConflicts() error {
	config := &c.config
	switch {
	case len(c.feeds) > 0 && !c.isDev:
		return errors.New("-feed requires -dev; to send records to a real broker, use a Kafka producer")
	case c.isDev && len(config.Kafka.Brokers) > 0:
		return errors.New("-dev starts its own broker, so it cannot go with -brokers or MILLRACE_BROKERS")
	case c.isDev && (config.Kafka.Properties != "" || len(config.Kafka.Registry.URLs) > 0):
		return errors.New("-dev starts its own broker and registry, so it cannot go with -properties or -registry, or their variables")
	case c.renderPlan != nil && c.usesPlanFile():
		return errors.New("-plan cannot go with -save-plan or -check-plan; run the program once for each")
	case (config.Drain || len(c.feeds) > 0) && (c.renderPlan != nil || c.usesPlanFile()):
		return errors.New("-plan, -save-plan and -check-plan do not run the job, so they cannot go with -drain or -feed")
	case config.Drain && c.isDev:
		return errors.New("-dev starts an empty broker, so there is nothing for -drain to finish; give -brokers instead")
	case config.HTTP.URL != "" && config.HTTP.Addr == "" && len(c.extensions.Services) == 0: // a service can serve Instance.Handler
		return fmt.Errorf("-http-url %s requires -http, without which the instance serves nothing", config.HTTP.URL)
	case c.hasUnservedHandlers() && !c.isDev && !config.Drain && c.renderPlan == nil && !c.usesPlanFile():
		return errors.New("the program has HTTP handlers, and no address to serve them on; set -http HOST:PORT or MILLRACE_HTTP")
	}
	return nil
}

// parseFlags parses args and the MILLRACE_ environment variables. It prints the usage only for -help, since the
// usage would obscure the error about an invalid flag.
func parseFlags(fs *flag.FlagSet, args []string) error {
	usage := fs.Usage
	output := fs.Output()
	handling := fs.ErrorHandling()
	fs.Usage = func() {}
	fs.SetOutput(io.Discard)
	fs.Init(fs.Name(), flag.ContinueOnError)
	err := ff.Parse(fs, args, ff.WithEnvVarPrefix("MILLRACE"))
	fs.Usage = usage
	fs.SetOutput(output)
	fs.Init(fs.Name(), handling)
	if err == nil {
		return nil
	}
	if errors.Is(err, flag.ErrHelp) {
		return fs.Parse([]string{"-help"})
	}
	err = cmp.Or(errors.Unwrap(err), err)
	flagName, isUnknown := strings.CutPrefix(err.Error(), "flag provided but not defined: ") // package flag has no error type for it
	if !isUnknown {
		return err
	}
	var names []string
	fs.VisitAll(func(f *flag.Flag) { names = append(names, f.Name) })
	if nearest, ok := suggest.FindNearest(flagName[1:], names); ok {
		return fmt.Errorf("there is no flag %q; did you mean -%s?", flagName, nearest)
	}
	return fmt.Errorf("there is no flag %q; -help lists them", flagName)
}
