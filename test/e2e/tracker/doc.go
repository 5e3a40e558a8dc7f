// Package tracker tests pkg/duck and pkg/tracker on a real API server, through
// their exported API alone.
package tracker
