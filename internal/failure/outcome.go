package failure

import (
	"reflect"
	"slices"

	"knative.dev/pkg/controller"
)

// Knative's predicates match an error that merely wraps one of these, so a leaf
// is told by its type.
var (
	skipKeyType    = reflect.TypeOf(controller.NewSkipKey(""))
	requeueKeyType = reflect.TypeOf(controller.NewRequeueImmediately())
)

// AllTracked reports whether err is not nil and each of its leaves is the
// error of a tracked read.
func AllTracked(err error) bool { return err != nil && len(untracked(err)) == 0 }

// Failures returns the leaves of a reconcile's error that ask for more than a
// wake will bring: all but skip keys and the errors of tracked reads.
func Failures(err error) []error {
	return slices.DeleteFunc(untracked(err), func(leaf error) bool { return reflect.TypeOf(leaf) == skipKeyType })
}

// Completed reports whether a reconcile that returned err got through all of its
// writes. A generated reconciler returns the error of a failed status write in
// place of any other, and a hand-written one may join the two.
func Completed(err error) bool {
	return !slices.ContainsFunc(untracked(err), func(leaf error) bool { return reflect.TypeOf(leaf) != requeueKeyType })
}

// untracked returns the leaves of err that are not errors of tracked reads.
func untracked(err error) []error {
	if err == nil {
		return nil
	}
	var branches []error
	switch e := err.(type) { //nolint:errorlint // this walks the tree itself
	case *Error:
		if e.tracked {
			return nil
		}
	case interface{ Unwrap() error }:
		if inner := e.Unwrap(); inner != nil {
			branches = []error{inner}
		}
	case interface{ Unwrap() []error }:
		branches = e.Unwrap()
	case interface{ Errors() []error }: // apimachinery's Aggregate
		branches = e.Errors()
	}
	if len(branches) == 0 {
		return []error{err}
	}
	var leaves []error
	for _, branch := range branches {
		leaves = append(leaves, untracked(branch)...)
	}
	return leaves
}
