// Package ctrlruntime gives a controller-runtime reconciler the tracked reads of
// package tracker, with no Watches for the kinds that it refers to.
//
// The controllers of one manager share one informer factory, which stops with
// the manager. To configure the factory, or to use a fake one, put it into the
// manager's BaseContext with duck.WithInformerFactory.
package ctrlruntime
