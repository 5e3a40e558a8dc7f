// Package cache holds the referenced objects of one resource, and wakes the
// subscribers that can see a change to them. It does no I/O and has no goroutine:
// its owner feeds it the events of watches and the results of reads, and takes
// from it the references that need one or the other.
//
// A reference is a name or a selector with its subscriptions. An entry exists
// while some reference names or selects its object. These rules keep the answers
// right however watches and reads overlap:
//
//   - An entry only moves forward in version, and absence has a version too. News
//     that is older is ignored. When an entry goes, its version is remembered
//     until every watch and read has passed it.
//   - An entry moves forward in all its shapes at once. News that lacks the content
//     for them is an announcement: the entry stays as it is, and a fill is due.
//   - A reference is served only once a watch covers it and its content is no
//     older than anything the cache had seen of it when the reference was made.
//   - A watch that is attached delivers all later changes to every reference that
//     it covers. Attach makes a fill due for each that has a gap before that.
//   - The answer to a write of this process is news too. While the cache is behind
//     one, the reads that would show it are pending.
//   - Spare entries are no entries. They are a packed copy of a scope, and fill a
//     reference as the server would.
//
// One mutex guards a Cache. Decoding, comparing and waking happen outside it, and
// a walk over many references lets go of it every few hundred steps.
package cache
