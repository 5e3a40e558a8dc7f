// Package apply decides the writes of a set, and carries them out. Package pkg/apply documents
// what users can rely on.
//
// These files do no I/O: identity.go says what marks a child, declared.go turns a caller's object
// into what is applied, live.go holds what is cached, drift.go compares the two, decide.go chooses
// a child's next write, and inventory.go is the record on the parent. The others make requests.
//
// The cache may lag, and so may the parent that the caller has read. No write relies on either:
//
//   - A create cannot take over, and any other write to a child has the UID and the version that
//     it was decided on as preconditions. When one fails, the child is read from the server.
//   - The parent is read or written before a child is created, adopted, deleted or given an owner
//     reference, and before one stops being kept. What it has to record is then checked again.
//   - A place, which is a kind in a namespace, leaves the inventory only after a consistent list of it.
package apply
