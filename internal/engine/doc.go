// Package engine serves queries from watches that it starts, sizes, repairs
// and stops by itself.
//
// Queries for one kind in one shape form a family, and each family is a tree:
//
//	root space      the cluster
//	  space         one namespace
//	    leaf        one name or one selector, with its subscriptions
//
// Any node may have a watch. The planner (plan.go) decides which do, and each
// leaf holds the one answer (answer.go) that its readers get: a watch's cache,
// an error, or nothing yet. Subscribers are woken in two places only: when an
// event changes the cache that their leaf holds, and when their leaf is given
// another answer that differs for them.
//
// A family's mutex guards its whole tree, caches included. No I/O is done and
// no subscriber is called under it: wakes are queued and sent by unlock. The
// mutexes of the Engine, its discovery and its prober may be taken under a
// family's, and never the other way round.
//
// A watch (watch.go) is a state machine that is told what happened
// (transitions.go). Its I/O is done by one goroutine, a runner (runner.go) or a
// borrower (registered.go). Tests run all of it on synctest's clock.
package engine
