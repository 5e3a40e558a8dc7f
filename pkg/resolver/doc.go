// Package resolver turns a Knative Destination into an address with tracked
// reads.
//
// It gives the addresses that knative.dev/pkg/resolver gives, and fails where
// that fails. It needs no informer of its own and no cluster-wide rights. [Resolve]
// never waits, and has the guarantees of package tracker. [ResolveLive] asks the
// server instead, for finalizers and webhooks.
package resolver
