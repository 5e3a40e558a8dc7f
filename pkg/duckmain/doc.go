// Package duckmain starts Knative-style controllers. It is Knative's sharedmain, with three things set up:
//
//   - Tracked reads see the process's own writes, as with duck.ObserveWrites.
//   - Knative's duck informers keep almost nothing of what nobody reads, as with bridge.With.
//   - It starts on Kubernetes 1.30 and later, as with duck.AllowSupportedServers.
package duckmain
