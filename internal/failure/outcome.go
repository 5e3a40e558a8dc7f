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

// AllTracked reports whether err is not nil and each of its leaves is a wait or the
// error of a tracked read.
func AllTracked(err error) bool { return err != nil && len(untracked(err)) == 0 }

// Failures returns the leaves of a reconcile's error that ask for more than a
// wake will bring: all but skip keys, waits and the errors of tracked reads.
func Failures(err error) []error {
	return slices.DeleteFunc(untracked(err), func(leaf error) bool { return reflect.TypeOf(leaf) == skipKeyType })
}

// Completed reports whether a reconcile that returned err got through all of its
// writes. A generated reconciler returns the error of a failed status write in
// place of any other, and a hand-written one may join the two.
func Completed(err error) bool {
	return !slices.ContainsFunc(untracked(err), func(leaf error) bool { return reflect.TypeOf(leaf) != requeueKeyType })
}

// untracked returns the leaves of err that are neither waits nor errors of tracked reads.
func untracked(err error) []error {
	return slices.DeleteFunc(leaves(err), func(leaf error) bool {
		switch e := leaf.(type) { //nolint:errorlint // a leaf wraps nothing that counts
		case *Error:
			return e.tracked
		case *waitError:
			return true
		}
		return false
	})
}

// leaves returns the errors that err is made of, in the order of its text.
func leaves(err error) []error {
	branches := branchesOf(err)
	if err != nil && len(branches) == 0 {
		return []error{err}
	}
	var all []error
	for _, branch := range branches {
		all = append(all, leaves(branch)...)
	}
	return all
}

// branchesOf returns what err wraps or joins. What this package's errors wrap only classifies them.
func branchesOf(err error) []error {
	switch e := err.(type) { //nolint:errorlint // this walks the tree itself
	case *Error, *waitError:
	case interface{ Unwrap() error }:
		if inner := e.Unwrap(); inner != nil {
			return []error{inner}
		}
	case interface{ Unwrap() []error }:
		return e.Unwrap()
	case interface{ Errors() []error }: // apimachinery's Aggregate
		return e.Errors()
	}
	return nil
}
