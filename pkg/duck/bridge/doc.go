// Package bridge implements Knative's duck.InformerFactory on duckwatch, so that its
// resolver, psbinding and generated duck injection run unchanged, and cache only what
// they read.
//
// A lister reads on demand, and waits for the answer. It needs rights only on the
// namespace or the name that it reads. What it has read stays cached and current until
// controller.GetTrackerLease has passed with no read of it.
//
// An informer downloads nothing until it is given a handler or asked for its store. It then
// holds every object, packed, and its handlers hear of them all. The handlers of Knative's
// resolver and psbinding cause no download: they hear of what the listers have read, as any
// handler does while the informer is forbidden. By the time that a handler runs, or a tracker
// from reconciler.Attach enqueues an object, the listers have the change.
package bridge
