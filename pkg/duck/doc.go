// Package duck provides the informer factory behind tracked reads: a kind and a
// scope go in, and a cache in the reader's shape comes out, with its state.
//
// One factory serves every controller in a process. It is lazy, never blocks a
// reader, and stops a watch that has had no dependents for the idle grace. It
// watches one name at a time until demand makes a namespace, or the cluster,
// cheaper, and steps back down when demand shrinks or a wider scope is
// forbidden. It needs no rights beyond get, list and watch on what is read.
//
// Under Knative's sharedmain, importing this package, or package tracker, is
// enough: injection provides the factory, and [WithOptions] configures it.
// Elsewhere, use [NewInformerFactory] and [WithInformerFactory]. Package tracker
// makes the reads, and states the guarantees.
package duck
