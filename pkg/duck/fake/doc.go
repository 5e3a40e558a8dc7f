// Package fake runs the real tracker on an in-memory informer factory, with no
// API server, no goroutines and no waiting.
//
// Importing it makes Knative's SetupFakeContext provide the factory; [With] does
// the same for any context. Its objects are those of Knative's fake dynamic
// client. The first read of one has its answer, a write through the client wakes
// observers before it returns, and reads record no actions, so one reconcile in
// a TableTest shows the whole behaviour.
//
// [Cluster.Share] brings in what a typed fake clientset writes.
//
// An apply is a server-side one, so the sets of package apply work, provided that
// the fake dynamic client has their parent.
//
// A test may replace the client with fakedynamicclient.With at any time before
// it gives the context to tracker.New or reconciler.Attach.
//
// Kubernetes' stable kinds are served from the start, as are the kinds of the
// client's scheme and of its objects. Everything is allowed. A [Cluster]
// changes both, and tells what was tracked and who was woken.
//
// Wakes are delivered inside the client's lock, so the function given to
// tracker.New must not call the client.
package fake
