package plan

const (
	// minBulk is the fewest fills that a bulk read may replace. So few reads by name
	// take a round trip or two.
	minBulk = 32
	// The size of an object is taken to be guessedSize until one has been measured,
	// and never less than leastSize, for the server's work on each.
	guessedSize, leastSize = 4 << 10, 1 << 10
	// SpareBytes is the budget of a kind's spare entries, in bytes received.
	SpareBytes = 4 << 20
	// SelectorFills is how many reads by name a read by selector counts for, since
	// the server goes through the whole namespace for it.
	SelectorFills = 4
)

// A bulk read goes through every reference of its scope, to find those whose objects
// are absent. So many of them take less CPU than one read by name.
const referencesPerFill = 64

// A Backlog is the fills of a namespace or the cluster.
type Backlog struct {
	// Waiting counts the fills to be made, and Made those lately made for new
	// references, which suggest that more will come.
	Waiting, Made int
	// Count is how many objects the scope holds, and Size their mean size. Either is
	// zero if it has not been measured.
	Count, Size int
	// References is how many the scope has, served or not.
	References int
}

func (b Backlog) size() int {
	if b.Size == 0 {
		return guessedSize
	}
	return max(b.Size, leastSize)
}

// Fills is how many reads by name a bulk read would save. It saves those of later
// references only if the scope's objects fit among the spare entries.
func (b Backlog) Fills() int {
	if b.Count*b.size() <= SpareBytes {
		return b.Waiting + b.Made
	}
	return b.Waiting
}

// Bulk reports whether one read of the scope is cheaper than going by name. The
// wanted objects are received either way, so it sets the requests that are saved
// against the objects that nobody wants, and against the walk over the references.
func Bulk(b Backlog) bool {
	fills := b.Fills()
	return fills >= max(minBulk, b.References/referencesPerFill) && (b.Count-fills)*b.size() <= fills*RequestCost
}

// Progress is how far a bulk read has come.
type Progress struct {
	// Fills is how many it was begun to save.
	Fills                           int
	Wanted, Unwanted, UnwantedBytes int
	// Remaining is the server's count of the objects still to come, or zero.
	Remaining int
}

// Abandon reports whether a bulk read has turned out dearer than going by name.
// It allows twice the cost that Bulk does, so that one large object ends nothing.
func Abandon(p Progress) bool {
	if p.Unwanted == 0 {
		return false
	}
	unwantedToCome := max(p.Remaining-max(p.Fills-p.Wanted, 0), 0)
	return p.UnwantedBytes+unwantedToCome*(p.UnwantedBytes/p.Unwanted) > 2*p.Fills*RequestCost
}
