package plan

const (
	// minBulk is the fewest fills that a bulk read may replace. So few reads by name
	// take a round trip or two.
	minBulk = 32
	// minStarting is the fewest blocking requests that suggest a start.
	minStarting = 4
	// The size of an object is taken to be guessedSize until one has been measured,
	// and never less than leastSize, for the server's work on each.
	guessedSize, leastSize = 4 << 10, 512
	// SelectorFills is how many reads by name a read by selector counts for, since
	// the server goes through the whole namespace for it.
	SelectorFills = 4
	// blockingCost is added to the cost of a request that blocked a worker. It is about what a
	// bulk read brings in the time of one round trip.
	blockingCost = 256 << 10
)

// A bulk read goes through every reference of its scope, to find those whose objects
// are absent. So many of them take less CPU than one read by name.
const referencesPerFill = 64

// A Backlog is the fills of a namespace or the cluster.
type Backlog struct {
	// Waiting counts the fills to be made, and Made the requests lately made for new
	// references, which suggest that more will come.
	Waiting, Made int
	// Blocked counts those of the requests made that the manager's client waited for, where
	// controller-runtime's cache would have downloaded the scope.
	Blocked int
	// Room is how many bytes a bulk read could leave as spare entries.
	Room int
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

// A Saving is what a bulk read would save: so many reads by name, of which so many would block.
type Saving struct{ Fills, Blocking int }

func (s Saving) bytes() int { return s.Fills*RequestCost + s.Blocking*blockingCost }

// Saving counts the requests of later references only if the scope's objects fit among the
// spare entries.
func (b Backlog) Saving() Saving {
	if b.Count*max(b.Size, leastSize) < b.Room {
		return Saving{b.Waiting + b.Made, b.Blocked}
	}
	return Saving{Fills: b.Waiting}
}

// Starting reports whether a scope should be watched wide at once, since more first reads are
// likely to follow. Each narrow watch would block a worker for a consistent read, and a controller
// that meets one namespace after another would pay for those in each. The cluster needs references
// in several namespaces.
func Starting(b Backlog, width Width, namespaces int) bool {
	return b.Blocked >= minStarting && (width == Namespace || namespaces > 1)
}

// Bulk reports whether one read of the scope is cheaper than going by name. The
// objects that are waited for are received either way, so it sets the requests that
// are saved against the other objects, and against the walk over the references.
func Bulk(b Backlog) bool {
	saving := b.Saving()
	return saving.Fills >= max(minBulk, b.References/referencesPerFill) && (b.Count-b.Waiting)*b.size() <= saving.bytes()
}

// Progress is how far a bulk read has come.
type Progress struct {
	// Saving is what it was begun for.
	Saving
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
	return p.UnwantedBytes+unwantedToCome*(p.UnwantedBytes/p.Unwanted) > 2*p.bytes()
}
