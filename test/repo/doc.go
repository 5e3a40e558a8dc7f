// Package repo tests the repository itself: its docs, and what its packages
// import.
package repo
