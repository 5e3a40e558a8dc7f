// Package bridge implements Knative's duck.InformerFactory on duckwatch, so that its
// resolver, psbinding and generated duck injection run unchanged, and cache only what
// they read.
//
// A lister reads on demand, and waits for the answer. It needs rights only on the
// namespace or the name that it reads. What it has read stays cached and current until
// controller.GetTrackerLease has passed with no read of it.
//
// An informer holds what the listers have read, and its handlers hear of changes to that
// and to nothing else. By the time that a handler runs, or a tracker from reconciler.Attach
// enqueues an object, the listers have the change.
package bridge
