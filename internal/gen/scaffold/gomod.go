package scaffold

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/mod/modfile"
	"golang.org/x/mod/semver"
)

const (
	duckwatch = "github.com/duckwatch/duckwatch"
	goVersion = "1.26.0"
	// controllerTools is no requirement of duckwatch's, so a new module gets one of its own.
	controllerTools, controllerToolsVersion = "sigs.k8s.io/controller-tools", "v0.21.0"
)

// The other tools get no requirement, so they have the versions that duckwatch builds with.
var tools = []string{
	duckwatch + "/cmd/duck-gen",
	"k8s.io/code-generator/cmd/client-gen", "k8s.io/code-generator/cmd/deepcopy-gen",
	"k8s.io/code-generator/cmd/informer-gen", "k8s.io/code-generator/cmd/lister-gen",
	"knative.dev/pkg/codegen/cmd/injection-gen", controllerTools + "/cmd/controller-gen",
}

// goModFor returns the text of the module's go.mod. "go run" with no version needs a go.mod
// that requires duckwatch, so such a file is added to. Any other is in the way.
func goModFor(dir string, o Options) ([]byte, error) {
	path := strings.TrimSpace(o.Module)
	file, err := readGoMod(dir)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		version := o.Version
		if o.Replace != "" {
			version = "v0.0.0"
		} else if !semver.IsValid(version) || semver.Build(version) != "" {
			return nil, fmt.Errorf("this duck-gen was built from a checkout, and not from a release: pass --replace with that folder, or run %s/cmd/duck-gen@latest", duckwatch)
		}
		file = &modfile.File{}
		err = errors.Join(file.AddModuleStmt(path), file.AddGoStmt(goVersion), file.AddRequire(duckwatch, version))
	case err != nil:
	case file.Module.Mod.Path != path:
		err = fmt.Errorf("nothing was written, since go.mod is that of the module %s; use an empty folder", file.Module.Mod.Path)
	case !requires(file, duckwatch):
		err = fmt.Errorf("nothing was written, since go.mod is in the way; use an empty folder, or first run go get %s", duckwatch)
	}
	if err != nil {
		return nil, err
	}

	if o.Replace != "" {
		if checkout, err := readGoMod(o.Replace); err != nil || checkout.Module.Mod.Path != duckwatch {
			return nil, fmt.Errorf("--replace %q is not a checkout of duckwatch: it has no go.mod of the module %s", o.Replace, duckwatch)
		}
		checkout, err := filepath.Abs(o.Replace)
		if err := errors.Join(err, file.AddReplace(duckwatch, "", checkout, "")); err != nil {
			return nil, err
		}
	}
	if !requires(file, controllerTools) {
		file.AddNewRequire(controllerTools, controllerToolsVersion, true)
	}
	for _, tool := range tools {
		if err := file.AddTool(tool); err != nil {
			return nil, err
		}
	}
	file.Cleanup()
	return file.Format()
}

func requires(file *modfile.File, module string) bool {
	return slices.ContainsFunc(file.Require, func(r *modfile.Require) bool { return r.Mod.Path == module })
}

func readGoMod(dir string) (*modfile.File, error) {
	name := filepath.Join(dir, "go.mod")
	text, err := os.ReadFile(name)
	if err != nil {
		return nil, err
	}
	file, err := modfile.Parse(name, text, nil)
	if err == nil && file.Module == nil {
		return nil, fmt.Errorf("%s names no module", name)
	}
	return file, err
}
