package main

import (
	"context"
	"fmt"
	"os"
	"runtime/debug"

	"github.com/spf13/pflag"

	"github.com/duckwatch/duckwatch/internal/gen/scaffold"
)

// initModule is "duck-gen init".
func initModule(args []string) error {
	var o scaffold.Options
	flags := pflag.NewFlagSet("duck-gen init", pflag.ContinueOnError)
	flags.StringVar(&o.Module, "module", "", "path of the new module, such as example.com/shop (required)")
	flags.StringVar(&o.Group, "group", "", "API group of the kind, such as shop.example.com (required)")
	flags.StringVar(&o.Kind, "kind", "", "the kind to reconcile, such as Order (required)")
	flags.StringVar(&o.Replace, "replace", "", "a checkout of duckwatch to use (default: the release that this command is from)")
	parse(flags, args, "Usage: duck-gen init --module PATH --group GROUP --kind KIND\n\n"+
		"Writes a module with a controller and its test into the current folder. It overwrites nothing.")
	if flags.NArg() > 0 {
		return fmt.Errorf("duck-gen init writes into the current folder and takes only flags, but got %q", flags.Args())
	}
	if build, ok := debug.ReadBuildInfo(); ok {
		o.Version = build.Main.Version
	}

	if err := scaffold.Write(".", o); err != nil {
		return err
	}
	fmt.Println("Generating the clients, the CRD and the roles. The first time, this builds the generators.")
	if err := scaffold.Generate(context.Background(), ".", os.Stderr); err != nil {
		return err
	}
	fmt.Println("Done. Try `make test`, and then edit pkg/apis and pkg/reconciler.")
	return nil
}
