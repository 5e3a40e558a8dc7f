package testenv

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
)

// Root returns the top of the repository, which must hold the working
// directory.
func Root() (string, error) {
	dir, err := os.Getwd()
	if err != nil {
		return "", err
	}
	// The nearest go.mod would not do: it may be a nested module's.
	for ; dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
		if _, err := os.Stat(filepath.Join(dir, "hack", "controlplane", "go.mod")); err == nil {
			return dir, nil
		}
	}
	return "", errors.New("the working directory is outside the duckwatch repository")
}

// asset returns the absolute path of a program of the control plane.
func asset(name string) (string, error) {
	cure := "run `make controlplane`, or point KUBEBUILDER_ASSETS at a directory with kube-apiserver and etcd"
	dir := os.Getenv("KUBEBUILDER_ASSETS")
	if _, err := os.Stat(filepath.Join(dir, name)); err != nil && name == controllerManager {
		cure, dir = "run `make controller-manager`", "" // envtest's downloads do not have it
	}
	if dir == "" {
		root, err := Root()
		if err != nil {
			return "", fmt.Errorf("cannot find %s: %w; from inside it, %s", name, err, cure)
		}
		dir = filepath.Join(root, "bin")
	}
	path, err := filepath.Abs(filepath.Join(dir, name))
	if err == nil {
		_, err = exec.LookPath(path)
	}
	if err != nil {
		return "", fmt.Errorf("cannot find %s: %w; %s", name, err, cure)
	}
	return path, nil
}
