// Package debug serves what a process watches and why its objects were
// reconciled, as one page and as JSON.
//
// It shows kinds, namespaces, names, selectors and errors, and never the contents
// of an object. It has no authentication, and those names come from every tenant:
// serve it on loopback, and reach it with kubectl port-forward.
package debug
