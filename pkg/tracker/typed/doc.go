// Package typed binds the reads of package tracker to one duck type. The
// packages that duck-gen writes return its Reader.
package typed
