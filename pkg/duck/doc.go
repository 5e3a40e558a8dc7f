// Package duck provides the informer factory behind tracked reads. It caches the
// objects that are referenced, in their readers' shapes, and runs the watches that
// keep them current.
//
// One factory serves every controller in a process. It is lazy, never blocks a
// reader, and lets go of what has had no reference for the idle grace. It watches
// one name at a time until there are many. Then it watches the metadata of a
// namespace, or of the cluster, and fetches only the referenced objects. It goes
// back to narrower watches when demand shrinks or a wider scope is forbidden, and
// needs no rights beyond get, list and watch on what is read.
//
// Under Knative's sharedmain, importing this package, or package tracker, is
// enough: injection provides the factory, and [WithOptions] configures it.
// Elsewhere, use [NewInformerFactory] and [WithInformerFactory]. Package tracker
// makes the reads, and states the guarantees.
package duck
