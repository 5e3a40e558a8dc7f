// Package children cleans up the objects that a reconciler creates, of any
// kind, so that no result is lost, no finalizer is stuck and nothing is deleted
// early.
//
// A [Controller] runs beside its parent's controller.Impl, with a queue and
// workers of its own, and acts on a child only while this replica leads the
// child's parent. The parent marks a new child with [Controller.Claim], reads
// its children with [Controller.List], is woken when they change, and asks for
// a clean-up when it has what it needs. The controller guarantees that:
//
//   - A request takes effect only after the status write of the pass that made
//     it has succeeded.
//   - A deletion is recorded on the child before it is acted on, so a restart
//     neither loses it nor runs it early. It is retried until it is confirmed.
//   - A child whose parent is gone, or was created again with another UID, is
//     released, and its recorded deletion is honoured. Only a live read proves a
//     parent gone.
//   - Only an object whose controller is of the parent kind is ever deleted.
//   - A child that loses the label is released, even if that happened while no
//     controller ran. So is a terminating child of a parent that is being
//     deleted in the foreground; see [WithParentFinalizer].
//   - Every write has the child's UID and resourceVersion as preconditions, and
//     changes only the label, finalizer and annotation named by [Config].
//
// A request that was not yet recorded when the process ended is gone, so a
// parent asks in every pass for as long as it sees the child. Asking again
// writes nothing.
package children
