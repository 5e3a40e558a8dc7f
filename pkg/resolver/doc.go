// Package resolver turns a Knative Destination into an address with tracked
// reads.
//
// It gives the addresses that knative.dev/pkg/resolver gives, and fails where
// that fails. It needs no informer of its own and no cluster-wide rights, never
// waits, and has the guarantees of package tracker.
package resolver
