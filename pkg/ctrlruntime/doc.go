// Package ctrlruntime runs a controller-runtime operator on duckwatch.
//
// [NewManager] replaces ctrl.NewManager. The manager then keeps almost nothing of what nobody
// reads, and its client sees its own writes. After [Attach], the reconciled object is enqueued
// again whenever a read that its reconcile made would give another answer, with no Watches,
// index or map function. Such a reconcile is called a pass, and the reads of package tracker
// work in it too.
//
// Attach also works with a manager from ctrl.NewManager, for the reads of package tracker
// alone. Its controllers then share one informer factory, which stops with them. To
// configure that factory, put one into the manager's BaseContext with
// duck.WithInformerFactory.
//
// Package fake runs a reconciler's passes on controller-runtime's fake client.
package ctrlruntime
