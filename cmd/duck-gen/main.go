// Command duck-gen writes, for each type marked +genduck, an injection package
// with typed, tracked reads, a sibling fake, and an aggregated ClusterRole.
//
//	go tool duck-gen --output-dir client/ducks --output-pkg example.com/op/client/ducks \
//		--rbac-dir config/ducks --label-domain duck.example.com ./apis/duck
//
// "duck-gen init" instead writes a new module with a controller:
//
//	duck-gen init --module example.com/shop --group shop.example.com --kind Order
//
// See README.md and docs/tutorial.md.
package main

import (
	"errors"
	"fmt"
	"os"

	"github.com/spf13/pflag"

	"github.com/duckwatch/duckwatch/internal/gen/duckgen"
)

func main() {
	run, args := generate, os.Args[1:]
	if len(args) > 0 && args[0] == "init" {
		run, args = initModule, args[1:]
	}
	if err := run(args); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func generate(args []string) error {
	var o duckgen.Options
	flags := pflag.NewFlagSet("duck-gen", pflag.ContinueOnError)
	flags.StringVar(&o.OutputDir, "output-dir", "", "directory under which each duck type gets a package (required)")
	flags.StringVar(&o.OutputPkg, "output-pkg", "", "import path of --output-dir (required)")
	flags.StringVar(&o.HeaderFile, "go-header-file", "", "file whose text opens every Go file")
	flags.StringSliceVar(&o.Types, "types", nil, "the marked types to generate (default: all)")
	flags.StringVar(&o.RBACDir, "rbac-dir", "", "directory for the ClusterRoles and their kustomization.yaml (default: write none)")
	flags.StringVar(&o.LabelDomain, "label-domain", "", "a role opts in to type Foo with the label DOMAIN/foo (required with --rbac-dir)")
	flags.StringToStringVar(&o.Labels, "label", nil, "Type=key gives one type another label")
	flags.StringVar(&o.RolePrefix, "role-prefix", "", `start of each ClusterRole's name (default "DOMAIN:")`)
	parse(flags, args, "Usage: duck-gen [flags] PACKAGE...\n       duck-gen init --help\n\n"+
		"Writes an injection package, a fake and a ClusterRole for each +genduck type.")
	return duckgen.Run(o, flags.Args())
}

// parse exits after printing the help, or on a bad flag.
func parse(flags *pflag.FlagSet, args []string, usage string) {
	flags.Usage = func() { fmt.Print(usage + "\n\n" + flags.FlagUsages()) }
	switch err := flags.Parse(args); {
	case errors.Is(err, pflag.ErrHelp):
		os.Exit(0)
	case err != nil:
		fmt.Fprintf(os.Stderr, "%s: %v; see %[1]s --help\n", flags.Name(), err)
		os.Exit(2)
	}
}
