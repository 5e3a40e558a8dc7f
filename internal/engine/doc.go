// Package engine serves queries from caches that follow what is referenced, and
// keeps those current with watches that it starts, sizes, repairs and stops.
//
// A Factory (factory.go) has an Engine for each connection (connections.go). Those of one
// cluster (cluster.go) share its sockets, its discovery and its turns, and nothing that has
// been read. All share the quotas, and the count of cached bytes (bytes.go).
//
// A kind (kind.go) routes each query to a cache. A cache serves one resource, and
// either the shapes that need only metadata or all the others. Its route never
// changes: when discovery, a limit or a restored server changes where a query
// belongs, its subscription is moved to another cache.
//
// A live cache (livecache.go) is a cache with its updater, which is one of:
//
//	remote        the API server: watches (watches.go, watcher.go, denial.go) and fills (fills.go, bulk.go)
//	fromInformer  a registered informer (registration.go, frominformer.go)
//	none          nothing, for a cache whose every read fails or is pending
//
// The process's own writes go to every cache of their resource (writes.go).
//
// The mutexes are taken in this order: a watch's, a live cache's, the Factory's, an Engine's,
// a cache's. A reader takes only the last three, and nothing slow is done under
// those. Tests run all of it on synctest's clock.
package engine
