// Package reconciler connects a Knative controller to the tracker.
//
// One call to [Attach] makes each reconcile a pass, in which the reads of
// package tracker work. It guarantees that:
//
//   - An error made only of conditions.Wait and the errors of tracked reads is not
//     retried, logged or reported as an event: the object is woken when the answer
//     changes. Any other error is handled as Knative would handle it, even when
//     it is joined with one of those.
//   - An object's references are released when it is deleted, and when this
//     replica stops leading it.
//   - An object with a deletion timestamp is reconciled ahead of the backlog of
//     ordinary keys. The two share the controller's workers, neither starves the
//     other, and no key is reconciled twice at once.
//
// Package children cleans up what a reconciler creates.
package reconciler
