// Bench measures duckwatch against its peers on a real control plane, checks
// that they all give the same answers, and prints medians with ratios.
//
//	bench                       every work but those of the scale group
//	bench -only names,list      some works, or groups of works
//	bench -publish ../..        also rewrite those works' figures in the docs
//	bench -smoke                everything, once, at a tiny size
//
// README.md describes the method. It needs Linux.
package main

import (
	"errors"
	"flag"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/duckwatch/duckwatch/internal/testenv"
)

// options are the command's flags.
type options struct {
	only, contenders []string
	objects, runs    int
	smoke, render    bool
	publish, profile string
}

const (
	fullSize  = 20_000
	smokeSize = 500
	// minRuns is how many runs a published median needs.
	minRuns = 3
)

func main() {
	if len(os.Args) == 3 && os.Args[1] == contendArgument {
		contend(os.Args[2])
		return
	}
	o, err := parseOptions(os.Args[1:])
	if errors.Is(err, flag.ErrHelp) {
		return
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(2)
	}
	os.Exit(testenv.Run(func(t testenv.TB) {
		if err := run(t, o); err != nil {
			t.Fatalf("%v", err)
		}
	}))
}

func parseOptions(args []string) (options, error) {
	var o options
	list := func(into *[]string) func(string) error {
		return func(text string) error { *into = strings.Split(text, ","); return nil }
	}
	flags := flag.NewFlagSet("bench", flag.ContinueOnError)
	flags.Func("only", "run only these `works` or groups, separated by commas: "+strings.Join(selectable(), ", "), list(&o.only))
	flags.Func("contenders", "run only the contenders whose `names` start with one of these", list(&o.contenders))
	flags.IntVar(&o.objects, "objects", fullSize, "pods, and custom objects, to seed; every other count follows it")
	flags.IntVar(&o.runs, "runs", minRuns, "runs to take the median of")
	flags.BoolVar(&o.smoke, "smoke", false, "run everything once at a tiny size")
	flags.BoolVar(&o.render, "render", false, "measure nothing; with -publish, rewrite the page from the stored figures")
	flags.StringVar(&o.publish, "publish", "", "merge the figures into figures.json, README.md and the chart of the repository at this `directory`")
	flags.StringVar(&o.profile, "profile", "", "write each contender's CPU and heap profiles to this `directory`")
	if err := flags.Parse(args); err != nil {
		return o, err
	}
	if o.smoke {
		o.objects, o.runs = smokeSize, 1
	}
	for _, name := range o.only {
		if !slices.Contains(selectable(), name) {
			return o, fmt.Errorf("-only: there is no work %q; choose from %s", name, strings.Join(selectable(), ", "))
		}
	}
	switch {
	case flags.NArg() > 0:
		return o, fmt.Errorf("unexpected argument %q", flags.Arg(0))
	case o.objects < smokeSize || o.objects%smokeSize != 0:
		return o, fmt.Errorf("-objects must be a positive multiple of %d", smokeSize)
	case o.runs < 1:
		return o, errors.New("-runs must be at least 1")
	case o.publish != "" && (o.objects != fullSize || o.runs < minRuns || o.contenders != nil || o.profile != ""):
		return o, fmt.Errorf("-publish needs the full size, %d runs or more, every contender and no profiling", minRuns)
	case !o.render && len(o.works()) == 0:
		return o, errors.New("-contenders matches no contender of the chosen works")
	}
	return o, nil
}

func selectable() []string {
	var names []string
	for _, w := range works(size(fullSize)) {
		for _, name := range []string{w.group, w.name} {
			if !slices.Contains(names, name) {
				names = append(names, name)
			}
		}
	}
	return names
}

// works returns the works that the flags choose.
func (o options) works() []work {
	var chosen []work
	for _, w := range works(size(o.objects)) {
		w.contenders = slices.DeleteFunc(w.contenders, func(c contender) bool {
			return o.contenders != nil && !slices.ContainsFunc(o.contenders, func(p string) bool { return strings.HasPrefix(c.name, p) })
		})
		byDefault := o.only == nil && (w.group != scaleGroup || o.smoke)
		if !o.render && len(w.contenders) > 0 && (byDefault || slices.Contains(o.only, w.group) || slices.Contains(o.only, w.name)) {
			chosen = append(chosen, w)
		}
	}
	return chosen
}

func run(t testenv.TB, o options) error {
	if o.publish != "" {
		// Find out now, and not after ten minutes, if the page cannot be written.
		if err := publish(o.publish, nil); err != nil {
			return err
		}
	}
	if o.profile != "" {
		if err := os.MkdirAll(o.profile, 0o755); err != nil {
			return err
		}
	}
	measured := results{}
	var c *cluster
	var plane string
	for _, w := range o.works() {
		if c != nil && w.plane != plane {
			c.stop()
			c = nil
		}
		if plane = w.plane; c == nil && w.alone == nil {
			c = newCluster(t)
		}
		r, err := measure(t, c, w, o)
		if err != nil {
			return fmt.Errorf("%s: %w", w.name, err)
		}
		measured[w.name] = r
		if o.publish != "" {
			if err := publish(o.publish, measured); err != nil {
				return err
			}
		}
	}
	for _, s := range sections(measured, size(o.objects)) {
		if s.text != "" {
			fmt.Printf("\n%s", s.text)
		}
	}
	return nil
}
