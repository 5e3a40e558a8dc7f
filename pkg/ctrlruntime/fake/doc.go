// Package fake lets a unit test run a reconciler that makes tracked reads, with
// controller-runtime's fake client as the home of every object. It has no goroutines,
// and a read never waits or returns duck.ErrPending unless the test asks for that.
// The sets of package apply work too.
package fake
