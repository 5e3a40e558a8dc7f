// Package envbinding is the controller for EnvBindings: it feeds fields of any
// resources into any workload's environment, and rolls the workload when they
// change.
//
// The values go into an immutable ConfigMap that is named by their hash, and
// the containers of each subject get entries that refer to it. Three rules
// make that safe to interrupt at any point:
//
//   - A subject is patched only after status.subjectKinds says where to find it,
//     and only at the resourceVersion that was read.
//   - The controller knows its own entries by the ConfigMap's name. Those that
//     refer to Secrets are listed twice, in an annotation of the pod template and
//     in status.secretEntries, since either can be lost.
//   - A ConfigMap's deletion is first requested only after a live read has shown
//     that no subject or old template uses it and that the status does not name it.
//
// The package uses only what duckwatch exports, so it also serves as a
// full-size example. Start with reconcile.go.
package envbinding
