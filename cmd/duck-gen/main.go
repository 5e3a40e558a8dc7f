// Command duck-gen writes, for each type marked +genduck, an injection package
// with typed, tracked reads, a sibling fake, and an aggregated ClusterRole.
//
//	go tool duck-gen --output-dir client/ducks --output-pkg example.com/op/client/ducks \
//		--rbac-dir config/ducks --label-domain duck.example.com ./apis/duck
//
// See docs/duck-types.md.
package main

import (
	"errors"
	"fmt"
	"os"

	"github.com/spf13/pflag"

	"github.com/duckwatch/duckwatch/internal/duckgen"
)

func main() {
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
	flags.Usage = func() {
		fmt.Print("Usage: duck-gen [flags] PACKAGE...\n\n" +
			"Writes an injection package, a fake and a ClusterRole for each +genduck type.\n\n" + flags.FlagUsages())
	}

	switch err := flags.Parse(os.Args[1:]); {
	case errors.Is(err, pflag.ErrHelp):
		return
	case err != nil:
		fmt.Fprintf(os.Stderr, "duck-gen: %v; see duck-gen --help\n", err)
		os.Exit(2)
	}
	if err := duckgen.Run(o, flags.Args()); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}
