package plan

// RequestCost is what one request is taken to cost, in bytes of objects. A read
// by name takes as much of the server's CPU as sending some tens of kilobytes.
const RequestCost = 32 << 10

// Window is how many events are counted before a wide watch is judged.
const Window = 20

// Traffic counts a wide watch's latest events, by whether some entry wanted them.
type Traffic struct {
	Wanted, Unwanted int
	UnwantedBytes    int
}

// Whole reports whether a wide watch should carry whole objects, which saves a
// fill for each wanted event. Metadata does not tell how large an unwanted object
// is, so nearly all events must be wanted before the watch finds out.
func Whole(t Traffic, previous bool) bool {
	if previous {
		return t.UnwantedBytes <= max(t.Wanted, 1)*RequestCost
	}
	return t.Wanted+t.Unwanted >= Window && t.Unwanted <= Window/10
}

// Noisy reports whether the unwanted events of the last minute cost more than the
// watches that the wide one replaces would. Each of those costs a request a minute,
// and memory besides.
func Noisy(unwantedBytes, replaced int) bool {
	return replaced <= noisyAbove && unwantedBytes > 2*max(replaced, namespaceAbove)*RequestCost
}
