// Package tracker lets a reconciler read any object of any kind by reference.
// Reading subscribes: the watch behind the read is started, sized, repaired and
// stopped for it, and the reconciled object is enqueued when the answer changes.
//
// The reconciled object is the observer, one reconcile of it is a pass, and to
// wake it is to enqueue it. What a read sees of an object is its shape: metadata
// for [Track], a struct for [Get] and [List], one path for [Field].
// reconciler.Attach makes each reconcile a pass; without it, call
// [Tracker.Observe].
//
// # Guarantees
//
//  1. No lost wake. Once a pass has read or tracked something, a later change to
//     it wakes the observer at least once: creation, update, deletion,
//     re-creation, entering or leaving a selector. This holds across relists,
//     changes of scope and restarts of the API server. As with any watch, a
//     change that is made and undone within a gap in it goes unseen.
//  2. No stale answer. Get, List and Field never return what is older than the
//     change that caused the wake through that reference and shape, nor older
//     than an earlier read of it, unless the server itself has gone back in time.
//     A wake from Track can run ahead of a cache of your own: read live, or
//     register that informer with the factory. Two references, two shapes, or two objects
//     of one list may be at different moments.
//  3. No blocking. Only [GetLive] and [ListLive] wait on the network, unless you
//     ask for [WithWait]. A read that has no answer yet returns duck.ErrPending,
//     and the observer is woken when it has one, even if that is absence.
//  4. No needless wake. A read wakes its observer only when its shape's value
//     changed. A new resourceVersion alone is no change, though reads return the
//     newest; a new UID always is. Track wakes on every new resourceVersion.
//     managedFields are never kept. A read that has its answer causes no extra pass,
//     unless the answer arrived in the instant between subscribing and reading.
//  5. Failure is a state of one reference, with a typed error that says what to
//     do. Every change of state wakes the observer, so it need not poll. One bad
//     kind, namespace or object harms no other.
//  6. Nothing outlives its use. An observer depends on what its last complete pass
//     read. A pass is complete if it succeeds, requeues, or ends on waits or errors of tracked
//     reads other than duck.ErrPending. The reads of any other pass are added to those
//     of the last complete one. A cached object and its watch go once they have had no
//     reference for the idle grace. A reference made through Knative's interface
//     behaves as in Knative: a new one wakes its observer at once, and it expires when
//     its lease runs out.
//  7. Memory and bytes follow what is referenced, whatever else the cluster holds.
//     After many first reads in one scope, its other objects stay packed for the idle grace.
//     The data of a Secret that nothing references is never asked for. All controllers of the
//     process that read an object over one connection share its cached value and its watch.
//  8. A read is never older than a write that the factory has seen: see
//     duck.ObserveWrites. It has the write, or is duck.ErrPending until it has.
//
// # References
//
// A kind is identified by its group and name. Track ignores the version. A read
// uses the version that the reference names, or the preferred one if it names
// only a group. An empty namespace means the observer's; on a cluster-scoped
// kind the namespace is ignored.
//
// # Namespaces
//
// Whoever writes a reference should not gain the controller's rights by it. So the reads
// that return data, live ones too, stay in a namespaced observer's own namespace and in
// cluster-scoped kinds. Any other is duck.ErrRefused, and no request is made for it, unless
// [WithNamespaces] or [WithReferenceGrants] allows it, or its context is from
// duck.WithImpersonation or duck.WithCluster. [Track] returns no data, and a cluster-scoped
// observer belongs to no tenant, so neither is confined.
//
// # Errors
//
// Return the error of a tracked read from the reconciler, wrapped or not. It is
// neither logged nor retried, since a wake will follow when it no longer holds.
// A missing object satisfies apierrors.IsNotFound, and no other error does. The
// rest match one of [ErrInvalidReference], [ErrFieldMissing] and the errors of
// package duck, and [Reason] names them. Package conditions sets a condition from one.
package tracker
